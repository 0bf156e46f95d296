"""Where each cell of a batch may go."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scfe._space.grid import Grid, nearest_listed
from scfe._space.table import groups_of
from scfe._typing import Bools, Floats, Ints


@dataclass(frozen=True)
class Box:
    """A cell may stay, unless it is forced, or move to a legal value in [lower, upper].

    Legal values are on the feature's grid or among its `choices`. Both ends are finite, and legal
    too, except that a category's span all its levels. Where a cell cannot move, both are its own
    code. A cell that is forced and not movable makes its row infeasible.
    """

    lower: Floats
    upper: Floats
    movable: Bools
    forced: Bools
    own: Floats  # the rows' codes, with 0 for a missing cell
    grid: Grid
    choices: dict[int, Floats]  # sorted codes, for levels and for numbers with a list

    @property
    def step(self) -> Floats:
        """Each number's grid: 0 if it is continuous or listed, and 1 for whole numbers."""
        return self.grid.step

    def take(self, index: Ints) -> Box:
        arrays = ("lower", "upper", "movable", "forced", "own")
        return replace(self, **{name: getattr(self, name)[index] for name in arrays})

    def without(self, mask: Bools) -> Box:
        """The same box, with the cells in `mask` immovable."""
        lower, upper = np.where(mask, self.own, self.lower), np.where(mask, self.own, self.upper)
        return replace(self, lower=lower, upper=upper, movable=self.movable & ~mask)

    def snap(self, features: Ints, rows: Ints, values: Floats, direction: Any = 0) -> Floats:
        """The nearest legal value for each cell: upward for a direction of +1, downward for −1.

        A value with nothing legal in its direction gets the end of the box.
        """
        features = np.asarray(features)
        lower, upper = self.lower[rows, features], self.upper[rows, features]
        values = np.clip(np.asarray(values, dtype=np.float64), lower, upper)
        direction = np.broadcast_to(np.sign(direction), values.shape)
        snapped = self.grid.round(values, features, direction)
        is_listed = np.zeros(self.lower.shape[1], dtype=bool)
        is_listed[[at for at, choices in self.choices.items() if len(choices)]] = True
        listed = np.flatnonzero(is_listed[features])
        for feature, part in groups_of(features[listed]):
            at, choices = listed[part], self.choices[feature]
            inside = np.clip(values[at], choices[0], choices[-1])
            snapped[at] = nearest_listed(choices, inside, direction[at])
        return np.clip(snapped, lower, upper)
