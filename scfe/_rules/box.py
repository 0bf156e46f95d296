"""Where each cell of a batch may go, and rounding to the values that it may take there."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from scfe._tables.table import groups_of
from scfe._typing import Bools, Floats, Ints


class ChoiceList(NamedTuple):
    """The `choices` of all features, end to end."""

    start: Ints  # of each feature's, and then their count
    codes: Floats
    features: Ints

    def find(self, features: Ints, codes: Floats) -> Ints:
        """The positions of some features' codes, which must be listed."""
        return np.searchsorted(self.features + 1j * self.codes, features + 1j * codes)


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
    fillable: Bools  # the missing cells that may be given a value. They are not `movable`

    @property
    def step(self) -> Floats:
        """Each number's grid: 0 if it is continuous or listed, and 1 for whole numbers."""
        return self.grid.step

    @property
    def continuous(self) -> Bools:
        """The features that have neither a grid nor a list of values."""
        continuous = self.step == 0
        continuous[list(self.choices)] = False
        return np.asarray(continuous)

    @cached_property
    def choice_list(self) -> ChoiceList:
        listed = sorted(self.choices)
        counts = np.zeros(self.own.shape[1] + 1, dtype=np.int64)
        counts[1:][listed] = [len(self.choices[feature]) for feature in listed]
        codes = np.concatenate([np.zeros(0), *(self.choices[feature] for feature in listed)])
        return ChoiceList(
            np.cumsum(counts), codes, np.repeat(np.arange(len(counts) - 1), counts[1:])
        )

    def take(self, index: Ints) -> Box:
        arrays = ("lower", "upper", "movable", "forced", "own", "fillable")
        return replace(self, **{name: getattr(self, name)[index] for name in arrays})

    def without(self, mask: Bools) -> Box:
        """The same box, with the cells in `mask` immovable."""
        lower, upper = np.where(mask, self.own, self.lower), np.where(mask, self.own, self.upper)
        movable, fillable = self.movable & ~mask, self.fillable & ~mask
        return replace(self, lower=lower, upper=upper, movable=movable, fillable=fillable)

    def on(self, grid: Grid) -> Box:
        """The same box, with only those values that are on a coarser grid."""
        at = np.flatnonzero(grid.step != self.step)
        lower, upper, is_empty = self.lower.copy(), self.upper.copy(), np.zeros_like(self.movable)
        lower[:, at], upper[:, at] = (
            grid.round(lower[:, at], at, 1),
            grid.round(upper[:, at], at, -1),
        )
        has_one = (lower == upper) & (lower != self.own)
        is_empty[:, at] = ~((lower < upper) | has_one)[:, at]
        box = replace(self, lower=lower, upper=upper, grid=grid).without(is_empty)
        return replace(box, fillable=self.fillable)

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


def common_step(steps: Iterable[float]) -> tuple[float, float]:
    """The finest grid within all of `steps`, as a numerator and a denominator.

    Dividing last gives the nearest float to the decimal: 51 / 100, where 51 × 0.01 may miss it.
    """
    ratios = [_ratio(step) for step in steps]
    numerator = math.lcm(*(ratio.numerator for ratio in ratios))
    denominator = math.gcd(*(ratio.denominator for ratio in ratios))
    if max(numerator, denominator) < 2**53:
        return numerator, denominator
    return float(min(Fraction(numerator, denominator), Fraction(sys.float_info.max))), 1.0


def _ratio(step: float) -> Fraction:
    simple = Fraction(step).limit_denominator(10_000)  # finds 1/3 and 1/12
    return simple if float(simple) == step else Fraction(repr(step))


@dataclass(frozen=True)
class Grid:
    """One entry a feature. A numerator of 0 is no grid, and `bits` is the width of its floats."""

    numerator: Floats
    denominator: Floats
    bits: Ints

    @property
    def step(self) -> Floats:
        return self.numerator / self.denominator

    @cached_property
    def _narrow(self) -> list[int]:
        return [bits for bits in (32, 16) if (self.bits == bits).any()]

    def stored(self, values: Floats, features: Any, direction: Any = 0) -> Floats:
        """The nearest values that the dtype holds. A direction of +1 is up, and −1 down."""
        for bits in self._narrow:
            dtype = np.dtype(f"float{bits}")
            with np.errstate(over="ignore"):
                near = values.astype(dtype)
                if np.any(short := _falls_short(near, values, direction)):
                    onward = np.where(direction > 0, np.inf, -np.inf).astype(dtype)
                    np.nextafter(near, onward, out=near, where=short)
            values = np.where(self.bits[features] == bits, near, values)
        return values

    def round(self, values: Floats, features: Any, direction: Any = 0) -> Floats:
        """As `stored`, and on the grid. `features` indexes the last axis of `values`."""
        held = self.stored(values, features, direction)
        numerator, denominator = self.numerator[features], self.denominator[features]
        if not numerator.any():
            return held
        if (numerator == 1).all() and (denominator == 1).all():
            return _whole(held, direction)
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            count = np.rint(values * denominator / numerator)
            near = self.stored(count * numerator / denominator, features)
            count += direction * _falls_short(near, values, direction)
            near = self.stored(count * numerator / denominator, features) + 0.0  # never −0.0
        # Far from zero the floats are coarser than the grid, and any of them will do.
        usable = np.isfinite(near) & ~_falls_short(near, values, direction)
        return np.where(usable, near, held)


def _whole(values: Floats, direction: Any) -> Floats:
    if isinstance(direction, int):
        return np.asarray((np.rint, np.ceil, np.floor)[direction](values) + 0.0)
    near = np.rint(values)
    return np.asarray(near + direction * _falls_short(near, values, direction) + 0.0)


def _falls_short(near: Floats, values: Floats, direction: Any) -> Any:
    if isinstance(direction, int):
        return direction != 0 and (near < values if direction > 0 else near > values)
    return ((direction > 0) & (near < values)) | ((direction < 0) & (near > values))


class LegalLevels:
    """The legal levels of all features in one array, so that no cell needs a loop."""

    def __init__(self, n_levels: Ints, choices: Mapping[int, Floats]) -> None:
        self._n_levels = n_levels
        self._start = np.cumsum(n_levels) - n_levels
        self._legal = np.zeros(
            int(n_levels.sum()) + 1, dtype=bool
        )  # the last stands for non-levels
        for at, codes in choices.items():
            if n_levels[at]:
                self._legal[self._start[at] + codes.astype(np.intp)] = True

    def has(self, features: Ints, codes: Floats) -> Bools:
        is_level = (codes >= 0) & (codes < self._n_levels[features]) & (codes == np.rint(codes))
        return self._legal[np.where(is_level, self._start[features] + codes, -1).astype(np.intp)]


def nearest_listed(choices: Floats, values: Floats, direction: Any = 0) -> Floats:
    """The nearest of the sorted `choices`. It is infinite if none lies in that direction."""
    padded = np.concatenate([[-np.inf], choices, [np.inf]])
    above = padded[np.searchsorted(choices, values, side="left") + 1]
    below = padded[np.searchsorted(choices, values, side="right")]
    if isinstance(direction, int) and direction:
        return np.asarray(above if direction > 0 else below)
    with np.errstate(invalid="ignore"):
        nearer_above = (above - values < values - below) | np.isinf(below)
    return np.where((direction > 0) | ((direction == 0) & nearer_above), above, below)
