"""The user's containers and dtypes, behind one interface."""

from __future__ import annotations

from typing import Any

from scfe._libraries import is_instance
from scfe._tables.array_table import array_table, tensor_table
from scfe._tables.table import Table


def as_table(X: Any) -> Table:
    """Wrap a frame, an array, a tensor or a list. One row is a batch of one."""
    if isinstance(X, Table):
        return X
    # The frames' modules import their library, which is optional.
    if is_instance(X, "pandas", "DataFrame", "Series"):
        from scfe._tables.pandas_table import pandas_table

        return pandas_table(X)
    if is_instance(X, "polars", "DataFrame"):
        from scfe._tables.polars_table import PolarsTable

        return PolarsTable(X)
    if is_instance(X, "scipy.sparse", "spmatrix", "sparray"):
        raise TypeError("X is a sparse matrix, and scfe needs dense rows. Pass X.toarray().")
    if is_instance(X, "polars", "LazyFrame"):
        raise TypeError("X is a LazyFrame. Pass X.collect().")
    return tensor_table(X) if is_instance(X, "torch", "Tensor") else array_table(X)
