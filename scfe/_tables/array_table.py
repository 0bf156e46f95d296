"""Arrays of any rank and dtype, tensors, lists and dicts."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from scfe._libraries import optional_module
from scfe._tables.storage import Cells, Storage, has_decimals, narrowed, numpy_storage, recast
from scfe._tables.table import Edit, Table
from scfe._typing import Bools, Floats, Ints


class ArrayTable(Table):
    """One row along the first axis. The other axes are its columns, in C order."""

    def __init__(self, values: Cells, names: tuple[Hashable, ...] | None = None) -> None:
        self.values = values
        self.names = names
        self.row_shape = values.shape[1:]
        self.n_columns = prod(self.row_shape)
        self.dtype = values.dtype if values.dtype.kind in "fiub" else None

    def _like(self, values: Cells) -> ArrayTable:
        """Other values for the same rows and columns."""
        return type(self)(values, self.names)

    @property
    def _flat(self) -> Cells:
        return self.values.reshape(len(self.values), self.n_columns)

    @property
    def native(self) -> Any:
        return self.values

    @property
    def storages(self) -> Sequence[Storage]:
        return (numpy_storage(self.values.dtype),) * self.n_columns

    @property
    def matrix(self) -> Cells | None:
        return None if self.dtype is None else self._flat

    def __len__(self) -> int:
        return len(self.values)

    def take(self, index: Ints) -> Table:
        return self._like(self.values[index])

    def slice(self, start: int, stop: int) -> Table:
        is_whole = start == 0 and stop == len(self.values)
        return self if is_whole else self._like(self.values[start:stop])

    def select(self, positions: Ints) -> Table:
        names = None if self.names is None else tuple(self.names[at] for at in positions)
        return ArrayTable(self._flat[:, positions], names)

    def column(self, position: int) -> Cells:
        place: Any = (..., *np.unravel_index(position, self.row_shape))
        return np.asarray(self.values[place])

    def edited(self, edits: Mapping[int, Edit]) -> Table:
        flat = self.values.copy().reshape(len(self), self.n_columns)
        for position, (rows, values, picks) in edits.items():
            flat[rows, position] = values.astype(flat.dtype)[picks]
        return self._like(flat.reshape(self.values.shape))

    def copy(self) -> Table:
        return self._like(self.values.copy())

    def with_numbers(self, rows: Ints, columns: Ints, values: Floats) -> Table:
        flat = self.values.copy().reshape(len(self), self.n_columns)
        flat[rows, columns] = values
        return self._like(flat.reshape(self.values.shape))

    def with_rows(self, parts: Sequence[tuple[Ints, Any]]) -> Table:
        values = self.values.copy()
        for rows, table in parts:
            values[rows] = table.values
        return self._like(values)

    def shaped(self, row_shape: tuple[int, ...]) -> Table:
        if self.values.shape == row_shape:
            return self._like(self.values[None])
        if self.values.shape == (0, 0):
            return self._like(np.empty((0, *row_shape)))
        return self

    def spliced(self, donors: Any, is_taken: Bools) -> Table:
        return self._like(np.where(is_taken.reshape(self.row_shape), donors.values, self.values))

    def imitate(self, table: Table, keep_input_dtypes: bool = False) -> Table:
        values = table.values if isinstance(table, ArrayTable) else _stacked(table)
        own = table.array_dtype if keep_input_dtypes and self.dtype is not None else None
        kept = None if own is None else recast(values, own)
        cast = self._cast(values) if kept is None else kept
        if type(table) is type(self) and cast is values and values.shape[1:] == self.row_shape:
            return table
        return self._like(cast.reshape(len(table), *self.row_shape))

    def adopt(self, table: Table) -> Table:
        if type(table) is not ArrayTable:
            return table
        return ArrayTable(self._cast(table.values), table.names)

    def _cast(self, values: Cells) -> Cells:
        """In this table's dtype if that loses nothing, or failing that as float64."""
        dtype = self.values.dtype
        for option in (dtype, np.dtype(np.float64 if dtype.kind in "fiub" else object)):
            cast = recast(values, option)
            if cast is not None:
                return cast
        return values


class TensorTable(ArrayTable):
    """A CPU tensor, held as the array that shares its memory."""

    @property
    def native(self) -> Any:
        values = np.require(self.values, requirements="W")  # torch warns of read-only memory
        return optional_module("torch", "torch").from_numpy(values)

    def imitate(self, table: Table, keep_input_dtypes: bool = False) -> Table:
        imitation = super().imitate(table, keep_input_dtypes)
        assert isinstance(imitation, ArrayTable)
        if min(imitation.values.strides) < 0:  # which torch cannot share
            return imitation.copy()
        return imitation


def _stacked(table: Table) -> Cells:
    """A frame's cells as one array, of objects unless floats hold them all exactly."""
    matrix = table.matrix
    if matrix is not None:
        return matrix
    columns = [table.column(position) for position in range(table.n_columns)]
    floats = [recast(column, np.dtype(np.float64)) for column in columns]
    exact = [column for column in floats if column is not None]
    if len(exact) == len(columns) and not any(map(has_decimals, columns)):
        return np.stack(exact, axis=1)
    return np.stack([column.astype(object) for column in columns], axis=1)


def as_numbers(table: Table) -> Table:
    """A list of rows as floats, so that `[[1, 2]]` does not confine answers to whole numbers."""
    return ArrayTable(np.empty((0, 0))).adopt(table)


def tensor_table(tensor: Any) -> Table:
    try:
        values = tensor.detach().numpy()
    except (TypeError, RuntimeError) as error:
        raise TypeError(
            f"X is a {tensor.dtype} tensor on {tensor.device}, which NumPy cannot read. "
            "Pass a dense CPU tensor, such as X.float().cpu()."
        ) from error
    return TensorTable(_as_batch(values, tensor))


def array_table(X: Any) -> Table:
    if isinstance(X, list | tuple):
        table = _from_list(X)
    else:
        if np.ma.isMaskedArray(X) and np.ma.is_masked(X):
            raise TypeError("X has masked cells. Pass X.filled(np.nan).")
        return ArrayTable(_as_batch(np.asarray(X), X))
    table.untyped = True
    return table


def _from_list(rows: Sequence[Any]) -> ArrayTable:
    if not rows:
        return ArrayTable(np.empty((0, 0)))
    if all(isinstance(cell, str) for cell in rows):  # NumPy would pad each to the longest
        return ArrayTable(np.array(rows, dtype=object)[None])
    try:
        values = np.asarray(rows)
    except ValueError as error:
        raise ValueError("The rows of X differ in length. Give each the same columns.") from error
    # NumPy turns numbers beside text into text, and rounds large integers beside floats.
    if values.dtype.kind not in "fiub" or (np.abs(values.astype(np.float64)) >= 2**53).any():
        values = narrowed(np.array(rows, dtype=object))
    return ArrayTable(_as_batch(values, rows))


def _as_batch(values: Cells, X: object) -> Cells:
    if values.ndim == 0:
        raise TypeError(
            f"X must be a DataFrame, an array or a list of rows, not {type(X).__name__}."
        )
    if values.dtype.names is not None:
        raise TypeError("X is a structured array. Pass a DataFrame of it, or a plain array.")
    return values[None] if values.ndim == 1 else values
