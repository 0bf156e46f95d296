"""The user's containers and dtypes, behind one interface."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from scfe._libraries import is_instance
from scfe._limits import MAX_FEATURES, check_limit
from scfe._tables.array_table import array_table, tensor_table
from scfe._tables.dicts import DictRows
from scfe._tables.sparse_table import from_scipy
from scfe._tables.storage import all_instances, missing_cells
from scfe._tables.table import Table


def as_table(X: Any) -> Table:
    """Wrap a frame, an array, a sparse matrix, a tensor or a list. One row is a batch of one."""
    if isinstance(X, Table):
        return X
    if type(X) is np.ndarray:
        return array_table(X)
    # The frames' modules import their library, which is optional.
    if is_instance(X, "pandas", "DataFrame", "Series"):
        from scfe._tables.pandas_table import pandas_table

        return pandas_table(X)
    if is_instance(X, "polars", "DataFrame"):
        from scfe._tables.polars_table import PolarsTable

        return PolarsTable(X)
    if is_instance(X, "scipy.sparse", "spmatrix", "sparray"):
        return from_scipy(X)
    if isinstance(X, Mapping) or (isinstance(X, list | tuple) and X and isinstance(X[0], Mapping)):
        return DictRows(X)
    if is_instance(X, "polars", "LazyFrame"):
        raise TypeError("X is a LazyFrame. Pass X.collect().")
    return tensor_table(X) if is_instance(X, "torch", "Tensor") else array_table(X)


def check_training(table: Table) -> None:
    """Refuse what `as_table` takes for the sake of `explain`, but is no training table."""
    if isinstance(table, DictRows) and table.is_list:
        raise TypeError("X is a list of dicts, which has no dtypes. Pass fit a DataFrame of them.")
    if not len(table) or not table.n_columns:
        raise ValueError("The training table is empty. Pass the model's training rows.")
    check_limit(table.n_columns, MAX_FEATURES, "columns", "Explain a model of fewer inputs.")
    refuse_documents(table)


def refuse_documents(table: Table) -> None:
    """Raise if the table is a flat sequence of strings, which `as_table` read as one row."""
    if len(table) != 1 or table.dtype is not None or not (table.untyped or table.names is None):
        return
    columns = (table.column(position) for position in range(table.n_columns))
    if all(all_instances(cells[~missing_cells(cells)], (str, bytes)) for cells in columns):
        raise TypeError(
            "X looks like raw text documents, and scfe explains only tables of numbers and "
            "categories. Vectorize the text, and explain the rest of the model on that matrix."
        )
