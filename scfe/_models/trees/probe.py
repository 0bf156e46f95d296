"""Ask the user's own pipeline what the estimator receives for chosen codes.

The fold's matrix is right only up to rounding, and a value can sit exactly on a threshold.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from scfe._features.feature import Changes
from scfe._features.space import FeatureSpace
from scfe._models.fold import Fold
from scfe._tables.table import Table
from scfe._typing import Floats, Ints

_CELLS_AT_ONCE = 4_000_000


class Probe:
    """Makes rows from one plain row, which has no missing cell."""

    def __init__(self, fold: Fold, space: FeatureSpace, train: Table) -> None:
        self.fold, self.space = fold, space
        features = np.arange(len(space.features))
        codes = space.low.copy()
        for feature, seen in space.seen.items():
            codes[feature] = seen[0] if len(seen) else 0
        self._row = space.decode(train.slice(0, 1), Changes(0 * features, features, codes))
        self.plain_inputs = fold.transform(self._row)
        self.is_sparse = sparse.issparse(fold.feed.inputs(space.for_model(self._row)))
        self.dtypes = [self._row.column(feature.columns[0]).dtype for feature in space.features]

    def inputs(self, features: Ints, codes: Floats, wanted: Ints) -> Floats:
        """For each feature and code, the value that the input in `wanted` then takes.

        Each input depends on one feature alone, so one row serves every feature at once.
        """
        order = np.lexsort((codes, features))
        features, codes, wanted = features[order], codes[order], wanted[order]
        is_new = np.append(True, (np.diff(features) != 0) | (np.diff(codes) != 0))
        rank = np.cumsum(is_new)
        rows = rank - rank[np.searchsorted(features, features)]

        values = np.empty(len(order))
        size = max(1, _CELLS_AT_ONCE // max(self.plain_inputs.size, self._row.n_columns))
        for start in range(0, int(rows.max(initial=-1)) + 1, size):
            here = (rows >= start) & (rows < start + size)
            once = here & is_new
            table = self._row.take(np.zeros(rows[here].max() - start + 1, dtype=np.intp))
            changes = Changes(rows[once] - start, features[once], codes[once])
            inputs = self.fold.transform(self.space.decode(table, changes))
            values[order[here]] = inputs[rows[here] - start, wanted[here]]
        return values
