"""The training rows that `fit` keeps, where a sparse table is too large to be made dense."""

from __future__ import annotations

import numpy as np

from scfe._limits import MAX_DENSITY_CELLS
from scfe._rows import evenly_spaced
from scfe._tables.table import Table, groups_of
from scfe._typing import Ints

_LEAST_ROWS = 32  # of a class, however wide the table


def rows_to_encode(table: Table, classes: Ints | None) -> Ints | None:
    """Evenly spaced rows of each class, or None for all the rows."""
    if not table.is_sparse or len(table) * table.n_columns <= MAX_DENSITY_CELLS:
        return None
    members = [np.arange(len(table))] if classes is None else [r for _, r in groups_of(classes)]
    share = max(MAX_DENSITY_CELLS // table.n_columns // len(members), _LEAST_ROWS)
    picks = [r[evenly_spaced(len(r), share)] for r in members]
    return np.sort(np.concatenate(picks))
