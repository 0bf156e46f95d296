"""Where each cell of a batch may go, and rounding to the values that it may take there."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from scfe import _cells
from scfe._features.embedding import Embedding
from scfe._rows import mask_of
from scfe._typing import Bools, Floats, Ints

_FINE_STEP = 0.02  # in scaled units


class ChoiceList(NamedTuple):
    """The `choices` of all features, end to end."""

    is_listed: Bools  # which features have choices, if only an empty list of them
    start: Ints  # of each feature's, and then their count
    codes: Floats
    features: Ints

    @classmethod
    def of(cls, choices: Mapping[int, Floats], n_features: int) -> ChoiceList:
        listed, counts = sorted(choices), np.zeros(n_features + 1, dtype=np.int64)
        counts[1:][listed] = [len(choices[feature]) for feature in listed]
        codes = np.concatenate([np.zeros(0), *(choices[feature] for feature in listed)])
        is_listed = mask_of(listed, n_features)
        return cls(is_listed, np.cumsum(counts), codes, np.arange(n_features).repeat(counts[1:]))

    def items(self) -> list[tuple[int, Floats]]:
        listed = np.flatnonzero(self.is_listed).tolist()
        return [(at, self.codes[self.start[at] : self.start[at + 1]]) for at in listed]


class Domain:
    """The values that each feature may take: those on its grid, or among its `choices`."""

    def __init__(self, grid: Grid, choices: dict[int, Floats]) -> None:
        self.grid, self.choices = grid, choices
        self.choice_list = listed = ChoiceList.of(choices, len(grid.bits))
        self.step = grid.step
        self.continuous: Bools = (self.step == 0) & ~listed.is_listed
        self.is_continuous = bool(self.continuous.all())
        self.compiled = _cells.LegalValues(grid, listed)
        self._unlimited = np.full((1, len(self.step)), np.inf)

    def is_fine(self, embedding: Embedding) -> Bools:
        """The numbers that lose little by being rounded to their legal values."""
        has_small_steps = self.step <= _FINE_STEP * embedding.scale
        return np.asarray(embedding.is_number & has_small_steps & ~self.choice_list.is_listed)

    def nearest(self, features: Ints, values: Floats, direction: Any) -> Floats:
        """As `Box.snap`, with no ends but those of a list."""
        cells = np.ascontiguousarray(features, np.int64), np.zeros(len(features), np.int64)
        return self.compiled.snap(-self._unlimited, self._unlimited, *cells, values, direction)


@dataclass
class Box:
    """A cell may stay, unless it is forced, or move to a legal value in [lower, upper].

    Legal values are on the feature's grid or among its `choices`. Both ends are finite, and legal
    too, except that a category's span all its levels unless they hold it to one. Where a cell
    cannot move, both are its own code. A forced cell that is not movable makes its row infeasible.
    """

    lower: Floats
    upper: Floats
    movable: Bools
    forced: Bools
    own: Floats  # the rows' codes, with 0 for a missing cell
    domain: Domain
    fillable: Bools  # the missing cells that may be given a value. They are not `movable`

    @property
    def grid(self) -> Grid:
        return self.domain.grid

    @property
    def choices(self) -> dict[int, Floats]:
        """Sorted codes, for levels and for numbers with a list."""
        return self.domain.choices

    @property
    def choice_list(self) -> ChoiceList:
        return self.domain.choice_list

    @property
    def step(self) -> Floats:
        """Each number's grid: 0 if it is continuous or listed, and 1 for whole numbers."""
        return self.domain.step

    @property
    def continuous(self) -> Bools:
        """The features that have neither a grid nor a list of values."""
        return self.domain.continuous

    def take(self, index: Ints) -> Box:
        return Box(
            self.lower.take(index, axis=0),
            self.upper.take(index, axis=0),
            self.movable.take(index, axis=0),
            self.forced.take(index, axis=0),
            self.own.take(index, axis=0),
            self.domain,
            self.fillable.take(index, axis=0),
        )

    def without(self, mask: Bools) -> Box:
        """The same box, with the cells in `mask` immovable."""
        lower, upper = np.where(mask, self.own, self.lower), np.where(mask, self.own, self.upper)
        movable, fillable = self.movable & ~mask, self.fillable & ~mask
        return Box(lower, upper, movable, self.forced, self.own, self.domain, fillable)

    def on(self, domain: Domain) -> Box:
        """The same box, with only those values that are on a coarser grid."""
        grid, at = domain.grid, np.flatnonzero(domain.step != self.step)
        lower, upper, is_empty = self.lower.copy(), self.upper.copy(), np.zeros_like(self.movable)
        lower[:, at] = grid.round(lower[:, at], at, 1)
        upper[:, at] = grid.round(upper[:, at], at, -1)
        has_one = (lower == upper) & (lower != self.own)
        is_empty[:, at] = ~((lower < upper) | has_one)[:, at]
        box = replace(self, lower=lower, upper=upper, domain=domain).without(is_empty)
        return replace(box, fillable=self.fillable)

    def snap(self, features: Ints, rows: Ints, values: Floats, direction: Any = 0) -> Floats:
        """The nearest legal value for each cell: upward for a direction of +1, downward for −1.

        A value with nothing legal in its direction gets the end of the box.
        """
        cells = np.ascontiguousarray(features, np.int64), np.ascontiguousarray(rows, np.int64)
        return self.domain.compiled.snap(self.lower, self.upper, *cells, values, direction)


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


class Grid(NamedTuple):
    """One entry a feature. A numerator of 0 is no grid, and `bits` is the width of its floats."""

    numerator: Floats
    denominator: Floats
    bits: Ints

    @property
    def step(self) -> Floats:
        return self.numerator / self.denominator

    def stored(self, values: Floats, features: Any, direction: Any = 0) -> Floats:
        """The nearest values that the dtype holds. A direction of +1 is up, and −1 down."""
        return _cells.rounded(values, 0, 1, self.bits[features], direction)

    def round(self, values: Floats, features: Any, direction: Any = 0) -> Floats:
        """As `stored`, and on the grid. `features` indexes the last axis of `values`."""
        step = self.numerator[features], self.denominator[features]
        return _cells.rounded(values, *step, self.bits[features], direction)
