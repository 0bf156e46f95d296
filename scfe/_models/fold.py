"""A pipeline's steps as one affine map, from scaled points to the final estimator's inputs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from scfe._features.feature import UNSEEN
from scfe._features.space import FeatureSpace
from scfe._models.feed import Feed
from scfe._models.native_categories import as_numbers
from scfe._tables.table import Table
from scfe._typing import Bools, Floats


@dataclass(frozen=True)
class Fold:
    """inputs = `embedding.points(codes)` @ `matrix` + `intercept`, plus a row's `offsets`.

    An ordinal acts through its slots alone. A category's empty slots stand for an unseen level
    if the steps take one, so a row's offsets still hold once it leaves that level.
    """

    space: FeatureSpace
    feed: Feed
    matrix: Any  # scipy.sparse CSR, (embedding.width, n_inputs)
    intercept: Floats
    has_fixed_columns: bool  # whether it takes a column that is no feature, such as an encoded ID

    @property
    def n_inputs(self) -> int:
        return len(self.intercept)

    def transform(self, rows: Table) -> Floats:
        """What the final estimator receives, from the user's own steps, dense and in float64."""
        if not len(rows):
            return np.empty((0, self.n_inputs))
        return run_steps(self.feed, self.space.for_model(rows))

    def linear(self, codes: Floats) -> Floats:
        """The inputs of rows, short of their offsets."""
        return np.asarray(self.space.embedding.points(codes) @ self.matrix + self.intercept)

    def offsets(self, rows: Table, codes: Floats) -> Floats | None:
        """What missing, unseen and fixed cells add to the inputs, or None if there are none."""
        odd = np.flatnonzero(odd_cells(self.space, codes).any(axis=1) | self.has_fixed_columns)
        if not len(odd):
            return None
        offsets = np.zeros((len(codes), self.n_inputs))
        offsets[odd] = self.transform(rows.take(odd)) - self.linear(codes[odd])
        return offsets


def odd_cells(space: FeatureSpace, codes: Floats) -> Bools:
    """Which cells are missing, or hold an unseen level."""
    return np.asarray(np.isnan(codes) | ((codes == UNSEEN) & ~space.embedding.is_number))


def run_steps(feed: Feed, table: Table) -> Floats:
    return as_numbers(feed.inputs(table), feed.parts.estimator)
