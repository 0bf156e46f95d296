"""Rows with a level that no encoder has seen, to learn what a pipeline makes of one."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from scfe._features.feature import Feature
from scfe._models.feed import is_frame, is_pandas
from scfe._tables import as_table
from scfe._tables.table import Table


def with_unseen_levels(rows: Table, features: Sequence[Feature]) -> Table:
    """A copy in which row i has a new level of `features[i]`, in a dtype that can hold it."""
    data = rows.copy().native
    for row, feature in enumerate(features):
        (position,) = feature.columns
        level = _new_level(feature.levels)
        cells = rows.column(position).astype(object if isinstance(level, str) else np.float64)
        cells[row] = level
        if is_pandas(data):
            data.isetitem(position, cells)
        elif is_frame(data):
            frame = nw.from_native(data, eager_only=True)
            name, backend = frame.columns[position], frame.implementation
            data = frame.with_columns(nw.new_series(name, list(cells), backend=backend)).to_native()
        else:
            data = np.asarray(data)
            data = data.astype(cells.dtype if data.dtype.kind in "biuf" else object)
            data[:, position] = cells
    return as_table(data)


def _new_level(levels: Sequence[Any]) -> str | float:
    if levels and all(isinstance(level, Real | np.bool_) for level in levels):
        return 2.0 * max(abs(float(level)) for level in levels) + 1_000_003
    return "\N{REPLACEMENT CHARACTER}unseen"
