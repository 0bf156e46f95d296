"""Rows with some columns from other rows, whatever those hold: a missing cell, or a new level."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from scfe._libraries import is_instance
from scfe._tables import as_table
from scfe._tables.array_table import ArrayTable
from scfe._tables.sparse_table import SparseTable
from scfe._tables.table import Table


def spliced(rows: Table, donors: Table, columns: Sequence[int]) -> Table:
    """`rows`, with these columns from `donors`, which are as many and came from `rows.imitate`.

    A column takes the donors' dtype, since its own may not hold their cells.
    """
    is_taken = np.zeros(rows.n_columns, dtype=bool)
    is_taken[list(columns)] = True
    if isinstance(rows, SparseTable) and isinstance(donors, SparseTable):
        parts = rows.rows[:, ~is_taken], donors.rows[:, is_taken]
        order = np.argsort(np.argsort(is_taken, kind="stable"))
        return rows._like(sparse.hstack(parts, format="csr")[:, order].sorted_indices())
    if isinstance(rows, ArrayTable) and isinstance(donors, ArrayTable):
        return rows._like(np.where(is_taken.reshape(rows.row_shape), donors.values, rows.values))
    if is_instance(rows.native, "polars", "DataFrame"):
        pairs = zip(rows.native.get_columns(), donors.native.get_columns(), is_taken, strict=True)
        series = [theirs if taken else own for own, theirs, taken in pairs]
        return as_table(type(rows.native)(series))
    from scfe._tables.pandas_table import PandasTable, frame_of  # pandas is optional

    assert isinstance(rows, PandasTable) and isinstance(donors, PandasTable)
    pairs = zip(rows.arrays, donors.arrays, is_taken, strict=True)
    arrays = [theirs if taken else own for own, theirs, taken in pairs]
    return PandasTable(frame_of(arrays, rows.frame.columns, rows.frame.index))
