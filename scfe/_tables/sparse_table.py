"""SciPy's sparse matrices and arrays.

XGBoost reads an absent cell as missing, and a stored zero as 0. So the user's stored zeros are
kept, and none is ever added.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from scfe._limits import MAX_DENSE_CELLS, check_limit
from scfe._tables.array_table import ArrayTable, as_numbers
from scfe._tables.storage import Cells, Storage, numpy_storage, recast
from scfe._tables.table import Edit, Flag, Table, stacking_order
from scfe._typing import Bools, Floats, Ints

FORMATS = ("csr", "csc", "coo", "bsr", "lil", "dok", "dia")
_COMPUTING_FORMATS = FORMATS[:3]  # libraries turn the others into CSR before they use them


def from_scipy(X: Any) -> SparseTable:
    if X.ndim > 2 or X.dtype.kind not in "fiub":
        raise TypeError(
            f"X is a sparse array of {X.ndim} axes and dtype {X.dtype}. "
            "Pass one of real numbers, with rows and columns."
        )
    rows = sparse.csr_matrix(X.reshape((1, -1)) if X.ndim == 1 else X)
    if not rows.has_canonical_format:
        rows = rows.copy()  # it may share the user's memory
        rows.sum_duplicates()
    return SparseTable(rows, X.format, isinstance(X, sparse.sparray))


class SparseTable(Table):
    """The rows as a CSR matrix without repeated cells, whatever the user's format."""

    names = None
    is_sparse = True
    dtype: np.dtype[Any]

    def __init__(self, rows: Any, format: str, is_array: bool) -> None:
        self.rows, self.format, self.is_array = rows, format, is_array
        self.n_columns, self.dtype = rows.shape[1], rows.dtype

    def _like(self, rows: Any) -> SparseTable:
        return SparseTable(rows, self.format, self.is_array)

    @cached_property
    def native(self) -> Any:
        kind = getattr(sparse, f"{self.format}_{'array' if self.is_array else 'matrix'}")
        if self.format == "bsr":  # a larger block would be padded with stored zeros
            return kind(self.rows, blocksize=(1, 1))
        if self.format == "dia":  # SciPy's own conversion warns of many diagonals
            cells = self.rows.tocoo()
            offsets, places = np.unique(cells.col - cells.row, return_inverse=True)
            diagonals = np.zeros((len(offsets), self.n_columns), cells.dtype)
            diagonals[places, cells.col] = cells.data
            return kind((diagonals, offsets), shape=cells.shape)
        return kind(self.rows)

    @cached_property
    def by_column(self) -> Any:
        return self.rows.tocsc()

    @property
    def storages(self) -> Sequence[Storage]:
        return (numpy_storage(self.rows.dtype),) * self.n_columns

    @property
    def matrix(self) -> Cells:
        self.check_fits_densely()
        return np.asarray(self.rows.toarray())

    @property
    def stores_zeros(self) -> bool:
        return not self.rows.data.all()

    def check_fits_densely(self) -> None:
        what = "cells of a sparse matrix to make dense"
        check_limit(len(self) * self.n_columns, MAX_DENSE_CELLS, what, "Take fewer rows at a time.")

    def __len__(self) -> int:
        return int(self.rows.shape[0])

    def take(self, index: Ints) -> Table:
        return self._like(self.rows[index])

    def slice(self, start: int, stop: int) -> Table:
        return self._like(self.rows[start:stop])

    def select(self, positions: Ints) -> Table:
        return self._like(self.rows[:, positions].sorted_indices())

    def stored(self, position: int) -> tuple[Ints, Cells]:
        """The rows in which a column has a stored cell, and those cells."""
        start, stop = self.by_column.indptr[position : position + 2]
        return self.by_column.indices[start:stop], self.by_column.data[start:stop]

    def column(self, position: int) -> Cells:
        cells = np.zeros(len(self), self.dtype)
        rows, values = self.stored(position)
        cells[rows] = values
        return cells

    def flag(self, position: int) -> Flag | None:
        rows, values = self.stored(position)
        rows, values = rows[values != 0], values[values != 0]
        if not len(rows) or (values == 1).all():
            return Flag(rows)
        is_flag = len(rows) < len(self) and 0 < values[0] < np.inf and (values == values[0]).all()
        return Flag(rows, 0.0, float(values[0])) if is_flag else None

    def infinite_rows(self) -> Ints:
        return np.unique(self.by_column.indices[np.isinf(self.by_column.data)]).astype(np.intp)

    def blanked(self, positions: Sequence[int]) -> Table:
        rows = self.rows.copy()
        rows.data[np.isin(rows.indices, positions)] = 0
        rows.eliminate_zeros()
        return self._like(rows)

    def edited(self, edits: Mapping[int, Edit]) -> Table:
        if not edits:
            return self._like(self.rows.copy())
        rows = np.concatenate([edit.rows for edit in edits.values()])
        columns = np.repeat(list(edits), [len(edit.rows) for edit in edits.values()])
        values = [edit.values.astype(self.dtype)[edit.picks] for edit in edits.values()]
        return self.with_numbers(rows, columns, np.concatenate(values))

    def with_numbers(self, rows: Ints, columns: Ints, values: Floats) -> Table:
        old, new = self.rows.tocoo(), values.astype(self.dtype)
        # Each cell is known by its place in the flattened table.
        had = old.row.astype(np.int64) * self.n_columns + old.col
        written = rows.astype(np.int64) * self.n_columns + columns
        stays, is_stored = ~np.isin(had, written), new != 0
        places = np.divmod(np.concatenate([had[stays], written[is_stored]]), self.n_columns)
        cells = np.concatenate([old.data[stays], new[is_stored]])
        return self._like(sparse.csr_matrix((cells, places), shape=old.shape))

    def with_rows(self, parts: Sequence[tuple[Ints, Any]]) -> Table:
        stacked = sparse.vstack([self.rows, *(table.rows for _, table in parts)], format="csr")
        return self._like(stacked[stacking_order(len(self), parts)])

    def spliced(self, donors: Any, is_taken: Bools) -> Table:
        parts = self.rows[:, ~is_taken], donors.rows[:, is_taken]
        order = np.argsort(np.argsort(is_taken, kind="stable"))
        return self._like(sparse.hstack(parts, format="csr")[:, order].sorted_indices())

    def imitate(self, table: Table, keep_input_dtypes: bool = False) -> Table:
        if isinstance(table, SparseTable):
            rows = table.rows
            if not keep_input_dtypes and recast(rows.data, self.dtype) is not None:
                rows = rows.astype(self.dtype, copy=False)
        else:
            like = ArrayTable(np.empty((0, self.n_columns), self.dtype))
            dense = like.imitate(table, keep_input_dtypes)
            if keep_input_dtypes or dense.dtype is None:
                return dense
            rows = sparse.csr_matrix(dense.native)
        format = self.format if self.format in _COMPUTING_FORMATS else "csr"
        return SparseTable(rows, format, self.is_array)

    def adopt(self, table: Table) -> Table:
        return as_numbers(table)
