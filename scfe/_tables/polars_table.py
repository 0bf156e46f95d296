"""Polars frames."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from scfe._tables.array_table import as_numbers
from scfe._tables.decimals import as_decimals
from scfe._tables.storage import Cells, Storage, missing_cells, numpy_storage, objects, recast
from scfe._tables.table import FEW_ROWS, Edit, Table, distinct_in, keeps_dtype, stacking_order
from scfe._typing import Bools, Ints


class PolarsTable(Table):
    """narwhals classifies the dtypes. Polars itself moves the cells, which keeps them exact."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame
        self.names = tuple(frame.columns)
        self.n_columns = frame.width

    @property
    def native(self) -> Any:
        return self.frame

    @cached_property
    def storages(self) -> Sequence[Storage]:
        schema = nw.from_native(self.frame, eager_only=True).schema
        return list(map(_storage, schema.values(), self.frame.dtypes))

    @property
    def array_dtype(self) -> np.dtype[Any] | None:
        if not all(storage.is_numeric for storage in self.storages):
            return None
        return np.asarray(self.frame.head(1).to_numpy()).dtype

    def _like(self, frame: Any) -> PolarsTable:
        """Other rows of the same columns, whose dtypes need no second reading."""
        table = PolarsTable(frame)
        table.storages = self.storages
        return table

    def __len__(self) -> int:
        return int(self.frame.height)

    def take(self, index: Ints) -> Table:
        return self._like(self.frame[np.asarray(index, dtype=np.int64)])

    def slice(self, start: int, stop: int) -> Table:
        return self._like(self.frame[start:stop])

    def select(self, positions: Ints) -> Table:
        return PolarsTable(pl.DataFrame([self.frame.to_series(at) for at in positions.tolist()]))

    def column(self, position: int) -> Cells:
        series, kind = self.frame.to_series(position), self.storages[position].kind
        # Floats would round these.
        if kind in ("other", "decimal") or (kind == "int" and series.null_count()):
            return objects(series.to_list())
        return np.asarray(series.to_numpy())

    def distinct(self, position: int) -> tuple[Ints, list[Any]]:
        series = self.frame.to_series(position)
        if len(series) <= FEW_ROWS:
            return distinct_in(series.to_list())
        if self.storages[position].kind not in ("text", "category"):
            return super().distinct(position)
        text = series.cast(pl.String)
        values = text.drop_nulls().unique(maintain_order=True)
        places = text.cast(pl.Enum(values)).to_physical().cast(pl.Int64).fill_null(-1)
        return places.to_numpy(), values.to_list()

    def edited(self, edits: Mapping[int, Edit]) -> Table:
        columns = self.frame.get_columns()  # Polars copies on write, so these may be shared
        for position, edit in edits.items():
            columns[position] = _edited(columns[position], self.storages[position], edit)
        return self._like(pl.DataFrame(columns))

    def blanked(self, positions: Sequence[int]) -> Table:
        columns = self.frame.get_columns()
        for at in positions:
            name, storage = columns[at].name, self.storages[at]
            dtype = pl.String if storage.kind == "category" else columns[at].dtype
            if storage.is_numeric:
                columns[at] = pl.Series(name, np.zeros(len(self), np.int8)).cast(dtype)
            else:
                columns[at] = pl.Series(name, dtype=dtype).clear(len(self))
        return PolarsTable(pl.DataFrame(columns))

    def without_unused_levels(self, positions: Sequence[int]) -> Table:
        columns = self.frame.get_columns()
        for at, storage in enumerate(self.storages):
            if storage.kind in ("text", "category"):  # a taken row shares its text's whole buffer
                name, cells, dtype = columns[at].name, columns[at].to_list(), columns[at].dtype
                if storage.levels is not None and at in positions:
                    held = set(cells)
                    dtype = pl.Enum([level for level in storage.levels if level in held])
                columns[at] = pl.Series(name, cells, dtype)
        return PolarsTable(pl.DataFrame(columns))

    def with_rows(self, parts: Sequence[tuple[Ints, Any]]) -> Table:
        frames = [self.frame, *(table.frame for _, table in parts)]
        # Older Polars gives each Categorical its own codes, and warns when it has to merge them.
        coded = {at: kind for at, kind in enumerate(self.frame.dtypes) if kind == pl.Categorical}
        frame = pl.concat([_with_dtypes(f, dict.fromkeys(coded, pl.String)) for f in frames])
        return self._like(_with_dtypes(frame[stacking_order(len(self), parts)], coded))

    def spliced(self, donors: Any, is_taken: Bools) -> Table:
        frames = (donors.frame if taken else self.frame for taken in is_taken)
        return PolarsTable(pl.DataFrame([frame.to_series(at) for at, frame in enumerate(frames)]))

    def imitate(self, table: Table, keep_input_dtypes: bool = False) -> Table:
        is_polars = isinstance(table, PolarsTable)
        if is_polars and table.names == self.names and table.native.dtypes == self.frame.dtypes:
            return table
        return self._converted(table, self.frame.columns, keep_input_dtypes)

    def adopt(self, table: Table) -> Table:
        if table.names is None:
            return as_numbers(table)
        return self._converted(table, [str(name) for name in table.names])

    def _converted(self, table: Table, names: list[str], keep_input_dtypes: bool = False) -> Table:
        typed = zip(self.frame.dtypes, self.storages, strict=True)
        ours = dict(zip(self.frame.columns, typed, strict=True))
        columns, storages, is_polars = [], table.storages, isinstance(table, PolarsTable)
        for position, name in enumerate(names):
            series = _series(table, position)
            if name in ours and series.dtype != ours[name][0]:
                kept = keep_input_dtypes and keeps_dtype(
                    storages[position], ours[name][1], is_polars
                )
                series = series if kept else _cast(series, *ours[name])
            columns.append(series.alias(name))
        return PolarsTable(pl.DataFrame(columns))


def _with_dtypes(frame: Any, dtypes: Mapping[int, Any]) -> Any:
    """Cast columns by position, since `DataFrame.cast` reads a name such as "*" as a pattern."""
    if not dtypes:
        return frame
    columns = enumerate(frame.get_columns())
    return pl.DataFrame([s.cast(dtypes[at]) if at in dtypes else s for at, s in columns])


def _storage(dtype: Any, native: Any) -> Storage:
    if dtype == nw.Enum:
        return Storage("category", None, tuple(dtype.categories), ordered=True)
    if dtype == nw.Categorical:
        return Storage("category")
    if dtype == nw.String:
        return Storage("text")
    if dtype == nw.Decimal:
        return Storage("decimal", digits=native.precision or 38, places=native.scale)
    if dtype == nw.Boolean:
        return numpy_storage(np.dtype(bool))
    if (dtype.is_integer() or dtype.is_float()) and "128" not in str(dtype):
        return numpy_storage(np.dtype(str(dtype).lower()))
    return Storage("other")


def _edited(series: Any, storage: Storage, edit: Edit) -> Any:
    rows, values, picks = edit
    order = np.argsort(rows)  # Polars scatters text only to sorted rows
    rows, cells = rows[order], values[picks[order]]
    if storage.dtype is not None:
        return series.clone().scatter(rows, pl.Series(cells.astype(storage.dtype)))
    if storage.kind in ("other", "decimal"):
        every = objects(series.to_list())
        every[rows] = cells
        return pl.Series(series.name, every.tolist(), dtype=series.dtype)
    text = series.cast(pl.String).clone().scatter(rows, pl.Series(cells.tolist(), dtype=pl.String))
    return text.cast(series.dtype)


def _series(table: Table, position: int) -> Any:
    """A column of any table, with nulls for its missing cells."""
    if isinstance(table, PolarsTable):
        return table.frame.to_series(position)
    cells = table.column(position)
    if cells.dtype.kind != "O":
        return pl.Series(np.ascontiguousarray(cells), nan_to_null=True)
    return pl.Series(np.where(missing_cells(cells), np.array(None), cells).tolist(), strict=False)


def _cast(series: Any, dtype: Any, storage: Storage) -> Any:
    """`series` as `dtype`, or as it is if that would alter a cell."""
    if storage.kind == "decimal":
        decimals = as_decimals(objects(series.to_list()), storage)
        return series if decimals is None else pl.Series(decimals, dtype=dtype)
    present = series.drop_nulls()
    if storage.dtype is not None:
        fits = not len(present) or recast(present.to_numpy(), storage.dtype) is not None
    elif storage.kind == "other":
        fits = not len(present)
    else:
        fits = all(storage.holds(tuple(present.unique().to_list())))
    if not fits:
        return series
    return (series.cast(pl.String) if storage.kind == "category" else series).cast(dtype)
