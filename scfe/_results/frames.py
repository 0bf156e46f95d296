"""Results as tables in the library of the user's input."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series, is_polars_dataframe
from numpy.typing import NDArray

from scfe._features.feature import Kind
from scfe._results.letter import Wording
from scfe._results.record import HIGH, LOW, PROVED, STATUSES, Record, changes_by_feature, range_ends
from scfe._results.sentences import sentences
from scfe._results.wording import as_text
from scfe._tables.names import plain
from scfe._tables.storage import as_floats, missing_cells, objects
from scfe._typing import Ints

# A list is a column of text, so that an empty one still has a type.
Column: TypeAlias = NDArray[Any] | list[str]

_EXACT_IN_FLOAT64 = 2**53


def frame_like(native: Any, columns: dict[str, Column]) -> Any:
    """The columns as a frame of `native`'s library, or as a dict of arrays."""
    if is_pandas_dataframe(native):
        import pandas as pd

        series = {
            name: pd.Series(column, dtype="string" if isinstance(column, list) else column.dtype)
            for name, column in columns.items()
        }
        return pd.DataFrame(series)
    if is_polars_dataframe(native):
        import polars as pl

        return pl.DataFrame([_polars_series(pl, name, column) for name, column in columns.items()])
    return {name: _as_array(column) for name, column in columns.items()}


def _polars_series(pl: Any, name: str, column: Column) -> Any:
    if isinstance(column, list) or column.dtype == object:
        # Polars can do next to nothing with a column of mixed objects.
        return pl.Series(name, [None if v is None else as_text(v) for v in column], pl.String)
    return pl.Series(name, column)


def is_misaligned(given: Any, rows: Any) -> bool:
    """Whether `given` is a pandas Series with another index than the pandas frame `rows`."""
    both_pandas = is_pandas_series(given) and is_pandas_dataframe(rows)
    return both_pandas and not given.index.equals(rows.index)


def _as_array(column: Column) -> NDArray[Any]:
    return objects(column) if isinstance(column, list) else column


def labels(items: Iterable[Any]) -> Column:
    """Names or levels as a column of the one type that they share, if any."""
    values = [plain(item) for item in items]
    kinds = {str if isinstance(value, str) else type(value) for value in values}
    if kinds <= {str}:
        return [str(value) for value in values]
    return np.array(values) if kinds in ({int}, {bool}, {float}) else objects(values)


def pick(column: Column, index: NDArray[Any]) -> Column:
    picked = _as_array(column).take(index)
    return list(picked) if isinstance(column, list) else picked


def long_table(native: Any, rows: Ints, columns: dict[str, Column]) -> Any:
    """`frame_like`, for lines on these rows of `native`. In pandas, `row` is their index label."""
    table = frame_like(native, columns)
    if is_pandas_dataframe(native):
        table["row"] = native.index[rows].to_flat_index()
    return table


def changes_table(record: Record, first_row: int = 0) -> Any:
    """The long table: one line for each changed cell."""
    rows, features, _ = record.changes
    old, new = _old_and_new(record)
    names = labels(feature.name for feature in record.features)
    columns = {"row": rows + first_row, "feature": pick(names, features), "old": old, "new": new}
    if record.derived:
        columns["derived"] = record.is_side_effect
    return long_table(record.factuals.native, rows, columns)


def ranges_table(record: Record, first_row: int = 0) -> Any:
    """The long table: one line for each changed number or ordinal."""
    if record.ranges is None:
        raise ValueError("These answers have no ranges. Explain the rows with ranges=True.")
    rows, features, _ = record.changes
    lines = np.flatnonzero(~np.isnan(record.ranges[:, PROVED]))
    low, high = record.ranges[:, LOW], record.ranges[:, HIGH]
    if any(feature.kind is Kind.ORDINAL for feature in record.features):
        low, high = low.astype(object), high.astype(object)
        for move in changes_by_feature(record):
            if move.feature.kind is Kind.ORDINAL:
                low[move.entries], high[move.entries] = range_ends(record, move)
    columns = {
        "row": rows[lines] + first_row,
        "feature": pick(labels(feature.name for feature in record.features), features[lines]),
        "low": low[lines],
        "high": high[lines],
        "proved": record.ranges[lines, PROVED] == 1,
    }
    return long_table(record.factuals.native, rows[lines], columns)


def _old_and_new(record: Record) -> tuple[NDArray[Any], NDArray[Any]]:
    """Floats where every feature is a number that floats hold exactly, and otherwise objects."""
    moves = list(changes_by_feature(record))
    numbers = all(feature.kind is Kind.NUMBER for feature in record.features)
    floats = numbers and all(_fit_floats(m.old) and _fit_floats(m.new) for m in moves)
    old, new = np.empty((2, len(record.changes.rows)), dtype=np.float64 if floats else object)
    for move in moves:
        old[move.entries] = as_floats(move.old) if floats else _scalars(move.old)
        new[move.entries] = move.new if floats else _scalars(move.new)
    return old, new


def _fit_floats(values: NDArray[Any]) -> bool:
    if values.dtype.kind == "f":
        return True
    values = values[~missing_cells(values)]
    return bool(((values >= -_EXACT_IN_FLOAT64) & (values <= _EXACT_IN_FLOAT64)).all())


def _scalars(values: NDArray[Any]) -> NDArray[Any]:
    # NumPy would turn nanosecond times into bare integers.
    return objects(values) if values.dtype.kind in "mM" else values.astype(object)


def flat_table(records: Sequence[Record], letter: Wording | None = None) -> Any:
    """One line for each row and alternative, with each row's lines together."""
    first = records[0]
    native = first.counterfactuals.native
    order = np.arange(len(records) * len(first)).reshape(len(records), len(first)).T.ravel()
    parts = [_added_columns(record, rank, letter) for rank, record in enumerate(records)]
    ours = {name: pick(_joined([part[name] for part in parts]), order) for name in parts[0]}

    if is_pandas_dataframe(native):
        del ours["row"]  # the index already identifies each row
        return _beside_pandas([record.counterfactuals.native for record in records], order, ours)
    if is_polars_dataframe(native):
        frames = [nw.from_native(record.counterfactuals.native) for record in records]
        rows = nw.concat(frames).to_native()[order]
        return rows.hstack(frame_like(native, _without_clashes(native.columns, ours)))
    first.counterfactuals.check_fits_densely()
    cells = {
        f"x{position}": np.concatenate([r.counterfactuals.column(position) for r in records])[order]
        for position in range(first.counterfactuals.n_columns)
    }
    return frame_like(native, {**cells, **ours})


def _beside_pandas(frames: list[Any], order: NDArray[Any], ours: dict[str, Column]) -> Any:
    import pandas as pd

    rows = frames[0] if len(frames) == 1 else pd.concat(frames).iloc[order]
    added = frame_like(rows, _without_clashes([*rows.columns, *rows.index.names], ours))
    # Joining on the user's index would go wrong where it repeats a label.
    return pd.concat([rows.reset_index(drop=True), added], axis=1).set_axis(rows.index)


def _added_columns(record: Record, rank: int, letter: Wording | None) -> dict[str, Column]:
    """The columns that `to_frame` puts after the user's own, in order."""
    target = record.target
    return {
        "row": np.arange(len(record), dtype=np.int64),
        "alternative": np.full(len(record), rank, dtype=np.int64),
        "status": pick(list(STATUSES), record.status_codes),
        "target": target if target.dtype.kind in "biuf" else [as_text(label) for label in target],
        **{name: record.figures[name] for name in ("probability", "prediction")},
        "n_changes": record.n_changes.astype(np.int64),
        **{name: record.figures[name] for name in ("distance", "plausibility")},
        "advice": sentences(record, letter),
    }


def _joined(columns: list[Column]) -> Column:
    if isinstance(columns[0], list):
        return [text for column in columns for text in column]
    return np.concatenate(columns)


def _without_clashes(taken: Iterable[Any], ours: dict[str, Column]) -> dict[str, Column]:
    theirs = set(taken)
    return {free_name(name, theirs): column for name, column in ours.items()}


def free_name(name: str, taken: Container[Any]) -> str:
    """The name for one of our columns, with "scfe_" before it if the user's table has it."""
    return free_name(f"scfe_{name}", taken) if name in taken else name
