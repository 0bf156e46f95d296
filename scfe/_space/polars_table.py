"""Polars frames."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from scfe._space.array_table import as_numbers
from scfe._space.storage import Cells, Storage, missing_cells, numpy_storage, objects, recast
from scfe._space.table import Edit, Table
from scfe._typing import Ints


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
        return [_storage(dtype) for dtype in schema.values()]

    def __len__(self) -> int:
        return int(self.frame.height)

    def take(self, index: Ints) -> Table:
        return PolarsTable(self.frame[np.asarray(index, dtype=np.int64)])

    def slice(self, start: int, stop: int) -> Table:
        return PolarsTable(self.frame[start:stop])

    def select(self, positions: Ints) -> Table:
        return PolarsTable(pl.DataFrame([self.frame.to_series(at) for at in positions.tolist()]))

    def column(self, position: int) -> Cells:
        series, kind = self.frame.to_series(position), self.storages[position].kind
        if kind == "other" or (kind == "int" and series.null_count()):  # floats would round them
            return objects(series.to_list())
        return np.asarray(series.to_numpy())

    def distinct(self, position: int) -> tuple[Ints, list[Any]]:
        series = self.frame.to_series(position)
        if self.storages[position].kind not in ("text", "category"):
            return super().distinct(position)
        text = series.cast(pl.String)
        values = text.drop_nulls().unique(maintain_order=True)
        places = text.cast(pl.Enum(values)).to_physical().cast(pl.Int64).fill_null(-1)
        return places.to_numpy(), values.to_list()

    def edited(self, edits: Mapping[int, Edit]) -> Table:
        columns = self.frame.get_columns()
        for position, edit in edits.items():
            columns[position] = _edited(columns[position], self.storages[position], edit)
        # Polars copies shared memory before it writes, unless that memory is a NumPy array's.
        return PolarsTable(pl.DataFrame(columns))

    def imitate(self, table: Table) -> Table:
        if isinstance(table, PolarsTable) and table.frame.schema == self.frame.schema:
            return table
        return self._converted(table, self.frame.columns)

    def adopt(self, table: Table) -> Table:
        if table.names is None:
            return as_numbers(table)
        return self._converted(table, [str(name) for name in table.names])

    def _converted(self, table: Table, names: list[str]) -> Table:
        ours = {
            name: (dtype, storage)
            for (name, dtype), storage in zip(self.frame.schema.items(), self.storages, strict=True)
        }
        columns = []
        for position, name in enumerate(names):
            series = _series(table, position)
            if name in ours and series.dtype != ours[name][0]:
                series = _cast(series, *ours[name])
            columns.append(series.alias(name))
        return PolarsTable(pl.DataFrame(columns))


def _storage(dtype: Any) -> Storage:
    if dtype == nw.Enum:
        return Storage("category", None, tuple(dtype.categories), ordered=True)
    if dtype == nw.Categorical:
        return Storage("category")
    if dtype == nw.String:
        return Storage("text")
    if dtype == nw.Boolean:
        return numpy_storage(np.dtype(bool))
    if (dtype.is_integer() or dtype.is_float()) and "128" not in str(dtype):
        return numpy_storage(np.dtype(str(dtype).lower()))
    return Storage("other")


def _edited(series: Any, storage: Storage, edit: Edit) -> Any:
    rows, values, picks = edit
    source = np.arange(len(series))
    source[rows] = len(series) + picks
    if storage.dtype is not None:
        return pl.concat([series, pl.Series(values.astype(storage.dtype))]).gather(source)
    text = pl.concat([series.cast(pl.String), pl.Series(values.tolist(), dtype=pl.String)])
    return text.gather(source).cast(series.dtype)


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
