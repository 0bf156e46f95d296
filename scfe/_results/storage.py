"""The result file, which docs/formats.md specifies: writing it, and reading it with checks.

Every later release must open every format. The names are therefore spelled out here, and never
taken from the classes they fill. Nothing in a file is evaluated, unpickled or used to import.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from scfe._features.feature import UNSEEN, Changes, Kind
from scfe._goal import Range
from scfe._results.record import (
    FIGURES,
    HIGH,
    LOW,
    STATUSES,
    Limit,
    Record,
    Termination,
    blank_figures,
    blank_ranges,
    changes_by_feature,
)
from scfe._storage.documents import KindOfFile, dumps, read_document
from scfe._storage.features import read_features, write_feature
from scfe._storage.tables import (
    as_list,
    read_column,
    read_floats,
    read_table,
    write_column,
    write_floats,
    write_table,
)
from scfe._storage.values import (
    Damage,
    expect,
    field,
    inside,
    one_of,
    read_part,
    read_value,
    read_values,
    storing,
    write_value,
)
from scfe._tables.storage import NUMBER_TYPES, Cells, all_instances, missing_cells
from scfe._tables.table import Table, groups_of
from scfe._typing import Bools, Floats, Ints

_KIND_OF_FILE = KindOfFile("scfe explanations", "an scfe result", newest_format=4)

# The file calls a termination a "reason".
_TERMINATIONS = {
    "found": Termination.FOUND,
    "already": Termination.ALREADY,
    "implausible": Termination.IMPLAUSIBLE,
    "fragile": Termination.FRAGILE,
    "not_found": Termination.NOT_FOUND,
    "out_of_time": Termination.OUT_OF_TIME,
    "no_more": Termination.NO_MORE,
    "unconfirmed": Termination.UNCONFIRMED,
    "no_move": Termination.NO_MOVE,
    "stuck": Termination.STUCK,
    "too_many_forced": Termination.TOO_MANY_FORCED,
    "proved": Termination.PROVED,
}
_LIMITS = {"ball": Limit.BALL, "model_calls": Limit.MODEL_CALLS}
# Every file has these. Any other figure is optional, and written only if some row has it.
_REQUIRED_FIGURES = ("probability", "prediction", "distance", "plausibility")


_TERMINATION_WORDS = {end: word for word, end in _TERMINATIONS.items()}
_LIMIT_WORDS = {limit: word for word, limit in _LIMITS.items()}


def to_text(records: Sequence[Record]) -> str:
    """The best answers and then their alternatives, as one JSON document."""
    first = records[0]
    with storing("the options"):
        options = write_value(first.options)
    relations = {"relations": list(first.relations), "derived": list(first.derived)}
    document = {
        **_KIND_OF_FILE.heading(first.version),
        "options": options,
        "limits": sorted(_LIMIT_WORDS[limit] for limit in first.limits),
        **{key: items for key, items in relations.items() if items},
        "factuals": write_table(first.factuals.native),
        "features": [write_feature(feature) for feature in first.features],
        "answers": [_write_answers(record) for record in records],
    }
    return dumps(document, as_list) + "\n"


def _write_answers(record: Record) -> dict[str, Any]:
    starts = np.searchsorted(record.changes.rows, np.arange(len(record) + 1)).tolist()
    features = record.changes.features.tolist()
    figures, blank = record.figures, blank_figures(len(record))
    with storing("the target"):
        target = write_column(record.target)
    by_change: dict[str, list[Any]] = {"changed": features}
    if record.importance is not None:
        by_change["importance"] = write_floats(record.importance)
    if record.ranges is not None:
        by_change["ranges"] = list(map(_write_range, record.ranges.tolist()))
    return {
        "status": [STATUSES[code] for code in record.status_codes.tolist()],
        "reason": [_TERMINATION_WORDS[end] for end in record.termination.tolist()],
        "target": target,
        **{
            name: write_floats(figures[name])
            for name in FIGURES
            if name in _REQUIRED_FIGURES
            or not np.array_equal(figures[name], blank[name], equal_nan=True)
        },
        **{
            key: [items[start:stop] for start, stop in pairwise(starts)]
            for key, items in by_change.items()
        },
        "counterfactuals": write_table(record.counterfactuals.native),
    }


def _write_range(figures: list[float]) -> list[float] | None:
    """A side effect has only its two ends."""
    return [figure for figure in figures if not math.isnan(figure)] or None


def from_text(text: str | bytes, source: str) -> list[Record]:
    """The best answers and then their alternatives. Errors call the text `source`."""
    return read_document(text, source, _KIND_OF_FILE, _read_document)


def _read_document(document: dict[str, Any]) -> list[Record]:
    """Each format only adds to the one before, so one reader takes them all."""
    factuals = read_part(document, "factuals", read_table)
    options = _read_options(field(document, "options", dict))
    features = read_features(field(document, "features", list), factuals.n_columns)
    shared = {
        "factuals": factuals,
        "features": features,
        **_read_relations(document, len(features)),
        "options": options,
        "limits": _read_limits(document, options),
        "version": field(document, "scfe_version", str),
    }
    records = []
    for rank, node in enumerate(field(document, "answers", list)):
        with inside(f"answers[{rank}]"):
            records.append(_read_answers(node, shared))
    if not records:
        raise Damage("'answers' is empty")
    return records


def _read_options(node: dict[str, Any]) -> dict[str, Any]:
    with inside("options"):
        options: dict[str, Any] = expect([read_value(node)], dict)[0]
    with inside("options.constraints"):
        expect(list(options.get("constraints") or []), dict)
    with inside("options.inferred"):
        expect([options.get("inferred") or {}], dict)
    with inside("options.sentinels"):
        for codes in expect([options.get("sentinels") or {}], dict)[0].values():
            expect(expect([codes], list)[0], int, float, str, bool)
    return options


def _read_relations(document: dict[str, Any], n_features: int) -> dict[str, tuple[Any, ...]]:
    with inside("relations"):
        texts = expect(expect([document.get("relations", [])], list)[0], str)
    with inside("derived"):
        derived = expect(expect([document.get("derived", [])], list)[0], int)
        if not all(a < b for a, b in pairwise([-1, *derived, n_features])):
            raise Damage(f"it must list rising positions among the {n_features:,} features")
        if len(derived) > len(texts):
            raise Damage("each derived feature needs an entry in 'relations'")
    return {"relations": tuple(texts), "derived": tuple(derived)}


def _read_limits(document: dict[str, Any], options: dict[str, Any]) -> frozenset[Limit]:
    if "limits" in document:
        words = field(document, "limits", list)
        with inside("limits"):
            return frozenset(one_of(word, _LIMITS) for word in words)
    # Files from before this key record them only in the options' display text. Those files
    # never change, so the words to look for are fixed.
    in_force = {
        Limit.BALL: "LpBall" in str(options.get("penalty")),
        Limit.MODEL_CALLS: str(options.get("search")).startswith("black"),
    }
    return frozenset(limit for limit, holds in in_force.items() if holds)


def _read_answers(node: Any, shared: dict[str, Any]) -> Record:
    size = len(shared["factuals"])
    counterfactuals = read_part(node, "counterfactuals", read_table)
    figures = blank_figures(size)
    for name, blank in FIGURES.items():
        if name in _REQUIRED_FIGURES or name in node:
            items = _per_row(node, name, size)
            with inside(name):
                values = read_floats(read_values(items))
            figures[name] = np.where(np.isnan(values), blank, values)  # null means not known
    obstacles, n_relations = figures["obstacle"], len(shared["relations"])
    if not np.isin(obstacles[~np.isnan(obstacles)], np.arange(n_relations)).all():
        raise Damage(f"'obstacle' must hold positions among the {n_relations:,} relations")
    if not np.isin(figures["optimal"], (0, 1)).all():
        raise Damage("'optimal' must hold 0 or 1 for each row")
    changes = _read_changes(_per_row(node, "changed", size), len(shared["features"]))
    record = Record(
        counterfactuals=counterfactuals,
        changes=changes,
        termination=_read_terminations(node, size),
        target=_read_target(node, ~np.isnan(figures["prediction"])),
        figures=figures,
        importance=_read_importance(node, size) if "importance" in node else None,
        ranges=_read_ranges(node, size) if "ranges" in node else None,
        **shared,
    )
    _check_tables(record)
    _fill_codes(record)
    _check_ranges(record)
    return record


def _per_row(node: Any, key: str, size: int) -> list[Any]:
    items: list[Any] = field(node, key, list)
    if len(items) != size:
        raise Damage(f"{key!r} has {len(items):,} entries for {size:,} rows")
    return items


def _read_terminations(node: Any, size: int) -> Ints:
    words, statuses = _per_row(node, "reason", size), _per_row(node, "status", size)
    with inside("reason"):
        reasons = [one_of(word, _TERMINATIONS) for word in words]
    expected = {reason: reason.status for reason in Termination}
    for row, (reason, status) in enumerate(zip(reasons, statuses, strict=True)):
        if status != expected[reason]:
            raise Damage(f"row {row} has status {status!r:.60}, but reason {words[row]!r}")
    return np.array(reasons, dtype=np.int8)


def _read_target(node: Any, regressed: Any) -> Any:
    stored = field(node, "target", dict)
    with inside("target"):
        _per_row(stored, "values", len(regressed))
        target = read_column(stored)
        set(target.tolist())  # labels must be hashable
        expect(target[regressed].tolist(), Range)
    return target


def _read_changes(changed: list[Any], n_features: int) -> Changes:
    with inside("changed"):
        rows = np.repeat(np.arange(len(changed)), [len(row) for row in expect(changed, list)])
        features = np.array(expect([f for row in changed for f in row], int), dtype=np.intp)
        in_range = ((features >= 0) & (features < n_features)).all()
        if not in_range or (np.diff(rows * n_features + features) <= 0).any():
            raise Damage(f"each row must list rising positions among the {n_features:,} features")
    return Changes(rows, features, np.empty(len(rows)))


def _per_change(node: Any, key: str, size: int) -> list[Any]:
    rows = _per_row(node, key, size)
    with inside(key):
        if list(map(len, expect(rows, list))) != list(map(len, node["changed"])):
            raise Damage("each row needs one entry for each of its entries in 'changed'")
    return [value for row in rows for value in row]


def _read_importance(node: Any, size: int) -> Floats:
    items = _per_change(node, "importance", size)
    with inside("importance"):
        return read_floats(read_values(items))


def _read_ranges(node: Any, size: int) -> Floats:
    items = _per_change(node, "ranges", size)
    ranges = blank_ranges(len(items))
    with inside("ranges"):
        for figures, item in zip(ranges, expect(items, list, type(None)), strict=True):
            if item is not None:
                if len(item) not in (2, len(figures)) or not {*expect(item, int, float)[2:]} <= {
                    0,
                    1,
                }:
                    raise Damage("a range is two ends, and then three flags or none")
                figures[: len(item)] = item
    return ranges


def _check_ranges(record: Record) -> None:
    if record.ranges is None:
        return
    for position, entries in groups_of(record.changes.features):
        feature, ranges = record.features[position], record.ranges[entries]
        ends = ranges[~np.isnan(ranges[:, LOW])][:, [LOW, HIGH]]
        is_sound = np.isfinite(ends).all() and (ends[:, 0] <= ends[:, 1]).all()
        if feature.kind is not Kind.NUMBER:
            n_ranks = len(feature.levels) if feature.kind is Kind.ORDINAL else 0
            is_sound = is_sound and np.isin(ends, np.arange(n_ranks)).all()
        if not is_sound:
            raise Damage(f"'ranges' has ends that {feature.name!r} cannot have")


def _check_tables(record: Record) -> None:
    """The two tables may differ only in the listed features."""
    old, new = record.factuals, record.counterfactuals
    if _layout(old) != _layout(new):
        raise Damage("'counterfactuals' and 'factuals' differ in container, shape or names")
    rows, features, _ = record.changes
    if not record.valid[rows].all():
        raise Damage(f"row {rows[~record.valid[rows]][0]} has changes, but no answer")
    listed = np.zeros((len(record.features), len(record)), dtype=bool)
    listed[features, rows] = True
    for position, feature in enumerate(record.features):
        for column in feature.columns:
            unlisted = _differ(old.column(column), new.column(column)) & ~listed[position]
            if unlisted.any():
                raise Damage(
                    f"the tables differ on {feature.name!r} in row {unlisted.argmax()}, "
                    "which 'changed' does not list"
                )


def _differ(old: Cells, new: Cells) -> Bools:
    missing = missing_cells(old), missing_cells(new)
    differ = missing[0] != missing[1]
    both = ~(missing[0] | missing[1])
    differ[both] = (old[both] != new[both]) & (old[both] == old[both])  # NaT differs from itself
    return np.asarray(differ)


def _layout(table: Table) -> tuple[Any, ...]:
    return type(table.native), tuple(table.native.shape), repr(table.names)


def _fill_codes(record: Record) -> None:
    """The file lists only which features changed. Their new codes come from the tables."""
    for feature, entries, old, new in changes_by_feature(record):
        with inside(f"feature {feature.name!r}"):
            if feature.kind is not Kind.NUMBER:
                code_of = {level: code for code, level in enumerate(feature.levels)}
                record.changes.codes[entries] = [code_of.get(level, UNSEEN) for level in new]
            elif all(all_instances(c, NUMBER_TYPES) for c in (old[~missing_cells(old)], new)):
                record.changes.codes[entries] = new
                if not np.isfinite(record.changes.codes[entries]).all():
                    raise Damage("a changed cell is not a number")
            else:
                raise Damage("a changed cell is not a number")
