"""The driver of src/prox/groups.h: thresholds with an array of weights, and top-m of groups."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from scfe._penalties import POWERS
from scfe._solver.arrays import finite_array, where
from scfe._solver.dispatch import kernels, threads_for
from scfe._solver.operators import MOST_WORK, Bound, checked_box
from scfe._typing import Bools, Floats, Ints

_WORK = 80  # rough operations an element


def group_numbers(groups: ArrayLike | None, d: int) -> Ints:
    """Each column's group, numbered in order of first appearance. By default each is its own."""
    if groups is None:
        return np.arange(d)
    labels = np.asarray(groups, dtype=object)
    if labels.shape != (d,):
        raise ValueError(f"groups needs one label for each of {d} columns, not {labels.shape}.")
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(label, len(numbers)) for label in labels], dtype=np.int64)


def any_in_group(flags: Bools, groups: Ints) -> Bools:
    """(rows, groups): whether some column of the group has its flag set."""
    found = np.zeros((len(flags), groups.max() + 1), dtype=bool)
    rows, columns = np.nonzero(flags)
    found[rows, groups[columns]] = True
    return found


def thresholded(z: ArrayLike, p: float, weight: ArrayLike, lower: Bound, upper: Bound) -> Floats:
    z = finite_array("z", z)
    cells = (each.reshape(-1, 1) for each in _cells(z, weight, lower, upper))
    return _project(*cells, p=p, m=1, groups=np.arange(1)).astype(z.dtype).reshape(z.shape)


def projected(
    z: ArrayLike,
    m: int,
    p: float,
    weight: ArrayLike,
    lower: Bound,
    upper: Bound,
    groups: ArrayLike | None,
) -> Floats:
    z = finite_array("z", z)
    if z.ndim == 0:
        raise ValueError("z must have at least one dimension: its last holds the features.")
    numbers, cells = group_numbers(groups, z.shape[-1]), _cells(z, weight, lower, upper)
    if not z.size:
        return np.empty_like(z)
    rows, weights, low, high = (each.reshape(-1, z.shape[-1]) for each in cells)
    is_over = any_in_group((low > 0) | (high < 0), numbers).sum(axis=1) > m
    if is_over.any():
        raise ValueError(
            f"The box forces more than m={m} changes in row {is_over.argmax()}. Widen it."
        )
    x = _project(rows, weights, low, high, p=p, m=m, groups=numbers)
    return x.astype(z.dtype).reshape(z.shape)


def _cells(z: Floats, weight: ArrayLike, lower: Bound, upper: Bound) -> list[Floats]:
    """z, the weights and the box, in z's shape. float64 holds the squares of any float32."""
    weights = finite_array("weight", weight)
    if (weights < 0).any():
        raise ValueError(f"weight must be 0 or more, but is not{where(np.asarray(weights < 0))}.")
    try:
        weights = np.broadcast_to(weights, z.shape)
    except ValueError:
        raise ValueError(f"weight of shape {weights.shape} does not fit z's {z.shape}.") from None
    given = z, weights, *checked_box(z, lower, upper)
    return [np.ascontiguousarray(np.broadcast_to(each, z.shape), np.float64) for each in given]


def _project(
    z: Floats, weights: Floats, lower: Floats, upper: Floats, *, p: float, m: int, groups: Ints
) -> Floats:
    out = np.empty_like(z)
    if z.size:
        kernels(np.float64).project_groups(
            z,
            weights,
            lower,
            upper,
            groups,
            out,
            POWERS.index(p),
            min(m, len(groups)),
            _WORK,
            MOST_WORK,
            threads_for,
        )
    return out
