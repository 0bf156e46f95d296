"""A batch's statuses, distances and changed features, counted by group."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scfe._features.feature import Feature
from scfe._results.frames import Column, frame_like, is_misaligned, labels, pick
from scfe._results.record import STATUSES, Record, values_of
from scfe._results.sentences import headline
from scfe._results.wording import (
    Rows,
    counted,
    feature_name,
    html_table,
    percent,
    short_number,
    text_table,
    unquoted,
)
from scfe._tables.names import suggestion
from scfe._tables.storage import is_missing, objects
from scfe._tables.table import Table
from scfe._typing import Floats, Ints

_GROUPS_SHOWN = 30
_GROUPS_ACROSS = 6  # up to this many groups each get a column in the printed table of features
_FEATURES_SHOWN = 10


class Summary:
    """Counts and distances for a batch, as `Explanations.summary` returns them.

    Print it, or read its two tables. They are frames of the input's library, or dicts of arrays.

    Attributes
    ----------
    groups
        One line a group: `group`, `rows`, a count for each status, and `mean_changes`,
        `mean_distance` and `max_distance` over the rows whose answer changes something.
        There is a column `fragile` only if some row is.
    features
        One line for each group and each feature that it changes, commonest first: `group`,
        `feature`, `count`, and its `share` of the group's answers that change something.
        A derived column that only follows is not counted.
    """

    def __init__(self, record: Record, by: Any = None) -> None:
        self._record = record = record.without_side_effects()
        self._names, group = grouping(record.factuals, record.features, by)
        self._n_changed = np.bincount(group[record.n_changes > 0], minlength=len(self._names))
        self._statistics = _statistics(record, group, self._n_changed)
        pairs = group[record.changes.rows] * len(record.features) + record.changes.features
        pairs, counts = np.unique(pairs, return_counts=True)
        groups, features = np.divmod(pairs, max(len(record.features), 1))
        order = np.lexsort((-counts, groups))
        self._feature_counts = groups[order], features[order], counts[order]

    @property
    def groups(self) -> Any:
        return frame_like(self._record.factuals.native, {"group": self._names, **self._statistics})

    @property
    def features(self) -> Any:
        groups, features, counts = self._feature_counts
        columns = {
            "group": pick(self._names, groups),
            "feature": pick(labels(f.name for f in self._record.features), features),
            "count": counts,
            "share": counts / self._n_changed[groups],
        }
        return frame_like(self._record.factuals.native, columns)

    def __repr__(self) -> str:
        return "\n\n".join(
            f"{caption}\n{text_table(header, rows)}" for header, rows, caption in self._tables()
        )

    def _repr_html_(self) -> str:
        return "\n".join(html_table(*table) for table in self._tables())

    def _tables(self) -> list[tuple[list[str], Rows, str]]:
        tables = [self._group_table()]
        if self._n_changed.any():
            tables.append(self._feature_table())
        return tables

    def _group_table(self) -> tuple[list[str], Rows, str]:
        shown = {
            name: column
            for name, column in self._statistics.items()
            if name not in STATUSES or column.any()
        }
        rows = [
            [group_name(name), *(short_number(column[position]) for column in shown.values())]
            for position, name in enumerate(self._names[:_GROUPS_SHOWN])
        ]
        caption = headline(self._record) + _left_out(len(self._names), len(rows), "group")
        return ["group", *shown], rows, caption

    def _feature_table(self) -> tuple[list[str], Rows, str]:
        groups, features, counts = self._feature_counts
        totals = np.bincount(self._record.changes.features)
        changed = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
        across = range(len(self._names)) if 1 < len(self._names) <= _GROUPS_ACROSS else range(0)
        rows = []
        for feature in changed[:_FEATURES_SHOWN]:
            shares = [totals[feature] / self._n_changed.sum()]
            for group in across:
                count = counts[(groups == group) & (features == feature)].sum()
                shares.append(
                    count / self._n_changed[group] if self._n_changed[group] else math.nan
                )
            cells = ["" if math.isnan(share) else percent(share, 0) for share in shares]
            rows.append([feature_name(self._record.features[feature].name), *cells])
        header = ["feature", "all", *(group_name(self._names[group]) for group in across)]
        caption = "Share of the answers that change each feature"
        return header, rows, caption + _left_out(len(changed), len(rows), "feature")


def _left_out(total: int, shown: int, noun: str) -> str:
    return f" (the first {shown} of {counted(total, noun)})" if total > shown else ""


def group_name(name: Any) -> str:
    return "(missing)" if name is None else unquoted(name)


def _statistics(record: Record, group: Ints, n_changed: Ints) -> dict[str, NDArray[Any]]:
    size, codes, changed = len(n_changed), record.status_codes, record.n_changes > 0

    def mean(values: Floats | Ints) -> Floats:
        totals = np.bincount(group[changed], weights=values[changed], minlength=size)
        return np.where(n_changed > 0, totals / np.maximum(n_changed, 1), np.nan)

    counts = {s: np.bincount(group[codes == i], minlength=size) for i, s in enumerate(STATUSES)}
    if not counts["fragile"].any():  # only `Robust` gives it
        del counts["fragile"]
    furthest = np.full(size, np.nan)
    np.fmax.at(furthest, group[changed], record.figures["distance"][changed])
    return {
        "rows": np.bincount(group, minlength=size),
        **counts,
        "mean_changes": mean(record.n_changes),
        "mean_distance": mean(record.figures["distance"]),
        "max_distance": furthest,
    }


def grouping(table: Table, features: Sequence[Feature], by: Any) -> tuple[Column, Ints]:
    """The groups' names in order, with missing values last, and each row's group."""
    if by is None:
        return ["all"], np.zeros(len(table), dtype=np.intp)
    is_name = isinstance(by, tuple) or not np.ndim(by)
    values = _column(table, features, by) if is_name else _given(table, by)
    keys = [None if is_missing(value) or value != value else value for value in values]
    distinct = dict.fromkeys(keys)
    present = [key for key in distinct if key is not None]
    try:
        present.sort()
    except TypeError:
        present.sort(key=str)
    names = [*present, None] if None in distinct else present
    position = {name: index for index, name in enumerate(names)}
    return labels(names), np.array([position[key] for key in keys], dtype=np.intp)


def _column(table: Table, features: Sequence[Feature], by: Hashable) -> NDArray[Any]:
    names = list(table.labels)
    if by in names:
        return np.asarray(table.column(names.index(by)))
    for feature in features:
        if feature.name == by:
            return values_of(table, feature)
    raise ValueError(f"by={by!r} is not a column of the explained rows. {suggestion(by, names)}")


def _given(table: Table, by: Any) -> NDArray[Any]:
    if np.shape(by) != (len(table),):
        raise ValueError(
            f"by must name one column, or hold one label for each of the {len(table):,} rows, "
            f"but its shape is {np.shape(by)}."
        )
    if is_misaligned(by, table.native):
        raise ValueError(
            "by has another index than the explained rows. Align it with "
            "by.loc[result.factuals.index], or pass by.to_numpy() to match by position."
        )
    return objects(by)
