"""Each feature's interval, from the user's bounds, the training range and the dtype.

Every array here is (2, d): the low ends, then the high ends.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from scfe._space.capacity import Capacity
from scfe._space.grid import Grid, nearest_listed
from scfe._space.merging import Merged
from scfe._space.space import FeatureSpace
from scfe._typing import Bools, Floats

FAR = 1e6  # an open end lies this many training ranges away, since a search needs finite ends
_ALL = slice(None)
_INWARD = np.array([[1], [-1]])
_OPEN = np.array([[-np.inf], [np.inf]])


class Ends(NamedTuple):
    stay: Floats  # a cell outside these must move; NaN where there is no bound
    hard: Floats  # no cell may move outside these
    default: Floats  # nor outside these, once they are widened to hold its row
    soft: Floats  # `default` made finite, within `hard`, in values that the dtype holds


def place_ends(
    space: FeatureSpace,
    asked: Merged,
    capacity: Capacity,
    grid: Grid,
    choices: Mapping[int, Floats],
    decimal: Bools,
) -> Ends:
    given = np.array([asked.low, asked.high])
    held = np.array([capacity.least, capacity.most])
    default = np.array([space.low, space.high])
    for at in asked.allowed:
        if len(codes := choices[at]):
            default[:, at] = min(default[0, at], codes[0]), max(default[1, at], codes[-1])
    stay, hard, soft = given, held, default
    if not np.isnan(given).all():
        stay, hard = _as_stored(given, grid, decimal)
        # A bound beyond the training range stretches the other end to its first legal value.
        first = _first_legal(hard, grid, choices)
        default = np.array([np.fmin(default[0], first[1]), np.fmax(default[1], first[0])])
        with np.errstate(over="ignore"):
            far = default - _INWARD * FAR * np.maximum(
                space.high - space.low, space.embedding.scale
            )
        default = np.where(np.isnan(given), default, _OPEN)
        soft = np.where(np.isinf(given), far, default)
        hard = np.array([np.maximum(hard[0], held[0]), np.minimum(hard[1], held[1])])
    soft = np.minimum(np.maximum(soft, hard[0]), hard[1])
    return Ends(stay, hard, default, grid.stored(soft, _ALL, _INWARD))


def _as_stored(given: Floats, grid: Grid, decimal: Bools) -> tuple[Floats, Floats]:
    """The bounds on cells that stay and on cells that move, which differ in narrow floats.

    A float32 cell that reads 0.6 is within a bound of 0.6, on whichever side of it that falls.
    A moved cell is within it in float64 too, unless it has to be that very decimal.
    """
    near, exact = grid.stored(given, _ALL), grid.stored(given, _ALL, _INWARD)
    stay = np.array([np.minimum(given[0], near[0]), np.maximum(given[1], near[1])])
    move = np.where(decimal | (exact[0] > exact[1]), near, exact)
    return stay, np.where(np.isfinite(given), move, _OPEN)


def _first_legal(bounds: Floats, grid: Grid, choices: Mapping[int, Floats]) -> Floats:
    """The legal value just inside each bound, or NaN."""
    first = grid.round(bounds, _ALL, _INWARD).copy()
    bounded = np.isfinite(bounds)
    for at, codes in choices.items():
        if bounded[:, at].any():
            first[:, at] = nearest_listed(codes, bounds[:, at], _INWARD[:, 0])
    return np.where(bounded & np.isfinite(first), first, np.nan)
