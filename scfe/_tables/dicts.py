"""Rows given as dicts, as a web service receives them."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from scfe._tables.array_table import ArrayTable
from scfe._tables.names import listing, suggestion
from scfe._tables.storage import is_missing, objects
from scfe._tables.table import Table


class DictRows(ArrayTable):
    """One dict, or a list of them. `fitted_to` gives the rows the training table's columns."""

    untyped = True

    def __init__(self, X: Any) -> None:
        self.is_list = not isinstance(X, Mapping)
        self._dicts: Sequence[Mapping[Hashable, Any]] = X if self.is_list else [X]
        for at, row in enumerate(self._dicts):
            if not isinstance(row, Mapping):
                raise TypeError(f"Row {at} is a {type(row).__name__}, among dicts. Make it a dict.")
            for name, value in row.items():
                if not isinstance(value, str | int | float) and np.ndim(value):
                    raise TypeError(
                        f"A dict is one row, but {name!r} holds several values. Pass a DataFrame."
                    )
        keys = tuple(dict.fromkeys(key for row in self._dicts for key in row))
        super().__init__(self._with_columns(keys).values, keys)

    def _like(self, values: Any) -> ArrayTable:
        return ArrayTable(values, self.names)

    def _with_columns(self, names: tuple[Hashable, ...]) -> ArrayTable:
        cells = [row.get(name) for row in self._dicts for name in names]
        # An imputer looks for NaN, not None.
        values = objects([np.nan if is_missing(cell) else cell for cell in cells])
        return ArrayTable(values.reshape(len(self._dicts), len(names)), names)

    def fitted_to(self, training: Table) -> Table:
        """The rows with a missing cell for each absent key. A key that is no column is an error."""
        assert self.names is not None
        if training.names is None:
            if self.is_list:
                raise TypeError(
                    "X is a list of dicts, but the training rows had no column names. "
                    "Pass a list of lists, or call fit with a DataFrame."
                )
            return self._with_columns(self.names)
        known = set(training.names)
        unknown = [key for key in self.names if key not in known]
        if not self.is_list and known <= set(self.names):
            # No key can be a misspelt column here, so the rest pass through, as a Series' do.
            if unknown:
                warnings.warn(
                    f"The unknown key {listing(unknown)} is no training column, and is ignored.",
                    stacklevel=2,
                )
            return self._with_columns(self.names)
        if unknown:
            row = next(at for at, row in enumerate(self._dicts) if unknown[0] in row)
            raise ValueError(
                f"Row {row} has the unknown key {unknown[0]!r}, which is no training column. "
                + suggestion(unknown[0], training.names)
            )
        return self._with_columns(training.names)
