"""How many decimals each column's training values have."""

from __future__ import annotations

import numpy as np

from scfe._typing import Bools, Floats, Ints

ANY = -1  # in place of a count of decimals, for a column that has no precision of its own
LEAST_ROWS = 50  # fewer could be round by chance
_MOST_DECIMALS = 6
_SCREENED_ROWS = 64  # most continuous columns show it this soon, and need no more reading


def decimals_of(values: Floats, is_single: Bools | bool) -> Ints:
    """The fewest decimals that hold each value, or one over the most. A missing value has none."""
    decimals = np.full(values.shape, _MOST_DECIMALS + 1)
    with np.errstate(over="ignore", invalid="ignore"):
        for count in reversed(range(_MOST_DECIMALS + 1)):
            near = np.round(values, count)
            error = np.abs(np.where(is_single, near.astype(np.float32), near) - values)
            decimals[~(error > 0)] = count
    return decimals


def precision_of(codes: Floats, is_single: Bools, wanted: Bools) -> Ints:
    """The decimals of each `wanted` column. `is_single` marks those that are stored in float32."""
    precision = decimals_of(codes[:_SCREENED_ROWS], is_single).max(axis=0)
    for at in np.flatnonzero(wanted & (precision <= _MOST_DECIMALS)).tolist():
        column = codes[:, at]
        others = column[np.round(column, precision[at]) != column]
        precision[at] = decimals_of(others, bool(is_single[at])).max(initial=precision[at])
    return known(precision, wanted)


def known(decimals: Ints, wanted: Bools) -> Ints:
    """`decimals`, with `ANY` for a column that is not wanted or has too many."""
    return np.where(wanted & (decimals <= _MOST_DECIMALS), decimals, ANY)
