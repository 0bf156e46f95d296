"""One feature, and the codes that stand for its cells.

A batch is a float64 matrix of *codes*, one column a feature. A number is its own code, in the
user's units. A level's code is its position in `Feature.levels`. A missing cell is NaN, as is
one that holds a *sentinel*: a number, such as −9, that is no amount. A
category's level that `fit` never saw is `UNSEEN`.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from scfe import _codes
from scfe._typing import Bools, Floats, Ints

UNSEEN = -1.0
_SAME_STATE = 1e-4  # as a share of the gap between off and on: rows may come in float32


class Kind(Enum):
    NUMBER = "number"
    ORDINAL = "ordinal"
    CATEGORY = "category"


@dataclass(frozen=True)
class Feature:
    """One column, or one group of one-hot columns."""

    name: Hashable
    columns: tuple[int, ...]  # positions in the training table
    kind: Kind
    levels: tuple[Any, ...] = ()  # a group's levels are the names of its columns
    whole: bool = False
    low: float = 0.0  # the training range, in codes
    high: float = 0.0
    centre: float = 0.0
    scale: float = 1.0  # codes per scaled unit; 1 for a category
    places: int | None = None  # after the point, if the training column holds decimals
    states: tuple[tuple[float, float], ...] = ()  # each column's off and on, in a scaled group

    def indicators(self, cells: Floats) -> Floats:
        """A group's (rows, columns) of cells, as 0 for off and 1 for on."""
        if not self.states:
            return cells
        off, on = np.array(self.states).T
        shares = (cells - off) / (on - off)
        is_state = np.abs(shares - np.rint(shares)) < _SAME_STATE
        return np.asarray(np.where(is_state, np.rint(shares), shares))


def differs(old: Floats, new: Floats) -> Bools:
    """Which cells changed. One that stays missing did not."""
    return np.asarray((old != new) & ((old == old) | (new == new)))


class Changes(NamedTuple):
    """New codes for some cells of a batch, as three arrays of one length."""

    rows: Ints
    features: Ints
    codes: Floats

    @classmethod
    def between(cls, old: Floats, new: Floats) -> Changes:
        return cls(*_codes.changes(old, new))

    def applied_to(self, old: Floats) -> Floats:
        new = old.copy()
        new[self.rows, self.features] = self.codes
        return new
