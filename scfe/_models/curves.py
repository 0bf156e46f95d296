"""Curves: what one number adds to the estimator's inputs, as a table to interpolate.

The table is refined wherever it bends, and so closes in on a jump until no value that the column
can hold lies between its two sides.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from scfe._models import NotCompilable
from scfe._models.probing import Prober
from scfe._rows import evenly_spaced
from scfe._typing import Bools, Floats, Ints

# The error of a table, in standard deviations of the input. Less takes more knots, and lets answers
# end nearer the boundary.
TOLERANCE = 2e-5
# How much further past the boundary a row aims on inexact tables, as a share of the margin's
# spread. It covers the errors of several tables, so that the model seldom refuses an answer.
TABLE_CLEARANCE = 5 * TOLERANCE
_NOISE = 4e-7  # relative: a step may work in float32
_CELLS = 40_000_000  # in all the probes together, which bounds their time
_LEAST_KNOTS, _MOST_KNOTS, _MOST_FIRST_KNOTS = 400, 6000, 768  # of one feature
# Of an interval that bends, and of one with a jump. More take fewer calls, of more rows.
_MOST_PARTS, _PARTS_OF_JUMP = 16, 128
_ROUNDS = 20  # enough to narrow any interval to neighbouring floats
_RESOLUTION = 1e-19  # of the training range: near 0, floats are far closer than could matter
_OUTSIDE = 2.0 ** np.arange(-8, 11)  # training ranges past each end
_LOOSER_OUTSIDE = 300  # the tolerance grows by this factor for each range past the end
_MOST_FAILURES = 48  # calls outside the training range that may fail
_STEEPER = 8  # than both its neighbours: a step between whole numbers that counts as a jump


@dataclass(frozen=True)
class Curve:
    """Straight between the knots, and level beyond them. An *interval* joins two knots."""

    feature: int
    inputs: Ints
    knots: Floats  # rising codes
    values: Floats  # (knots, inputs)
    is_gapless: Bools  # for each interval: whether the column can hold no value inside it
    trained: slice  # the intervals within the training range

    def at(self, codes: Floats) -> Floats:
        return interpolate(self.knots, self.values, codes)

    def slopes_at(self, codes: Floats) -> Floats:
        slopes = np.diff(self.values, axis=0) / np.diff(self.knots)[:, None]
        return np.asarray(np.pad(slopes, ((1, 1), (0, 0)))[self.knots.searchsorted(codes, "right")])

    @cached_property
    def _is_level(self) -> Bools:
        return np.asarray((self.values[1:] == self.values[:-1]).all(axis=1))

    @cached_property
    def is_staircase(self) -> bool:
        """Whether it is level between its jumps, as a binned column is."""
        level = self._is_level
        return bool((level | self.is_gapless).all() and level[self.trained].any())

    @cached_property
    def jumps(self) -> Floats:
        """Codes up to each of these lie on one side of a jump. A smooth curve has none."""
        rises = np.abs(np.diff(self.values, axis=0)) / np.ptp(
            self.values[self._inner], axis=0
        ).clip(TOLERANCE * np.abs(self.values).max(axis=0))
        rises, widths = rises.max(axis=1), np.diff(self.knots)
        slopes = np.pad(rises / widths, 1, mode="edge")
        is_steep = slopes[1:-1] > _STEEPER * np.maximum(slopes[:-2], slopes[2:])
        # A value that stands apart from those around it has a jump on each side.
        is_steep |= widths < 1e-9 * (self.knots[self._inner][-1] - self.knots[self._inner][0])
        is_step = self.is_gapless & (rises > 10 * TOLERANCE)
        if not (self.is_staircase or (is_step & is_steep)[self.trained].any()):
            return np.empty(0)
        at = np.flatnonzero(self.is_gapless & ~self._is_level if self.is_staircase else is_step)
        return between(self.knots[at], self.knots[at + 1])

    @property
    def _inner(self) -> slice:
        return slice(self.trained.start, self.trained.stop + 1)

    @cached_property
    def exact_range(self) -> tuple[float, float]:
        """The codes for which the table is the step itself."""
        return self._range(self._is_level | self.is_gapless)

    @cached_property
    def ordered_range(self) -> tuple[float, float]:
        """The codes for which the table shows each crossing of any threshold."""
        rises = np.diff(self.values, axis=0)
        way = np.sign(rises[self.trained].sum(axis=0))
        is_monotonic = (rises * way >= 0).all(axis=1) & (rises[:, way == 0] == 0).all(axis=1)
        low, high = self._range(is_monotonic)
        return min(low, self.exact_range[0]), max(high, self.exact_range[1])

    def _range(self, holds: Bools) -> tuple[float, float]:
        """The run of such intervals around the training range, or an empty range."""
        if not holds[self.trained].all():
            return np.inf, -np.inf
        run = _run_around(holds, self.trained)
        return float(self.knots[run.start]), float(self.knots[run.stop])


def interpolate(knots: Floats, values: Floats, codes: Floats) -> Floats:
    codes = codes.clip(knots[0], knots[-1])
    at = np.minimum(knots.searchsorted(codes, "right"), len(knots) - 1) - 1
    share = (codes - knots[at]) / (knots[at + 1] - knots[at])
    return np.asarray(values[at] + share[:, None] * (values[at + 1] - values[at]))


def between(below: Floats, above: Floats) -> Floats:
    """An edge between neighbouring values, such that those up to it are on the lower side."""
    middle = below + (above - below) / 2
    return np.where(middle < above, middle, below)


def _run_around(holds: Bools, inner: slice) -> slice:
    before, after = np.flatnonzero(~holds[: inner.start]), np.flatnonzero(~holds[inner.stop :])
    start = int(before[-1]) + 1 if len(before) else 0
    return slice(start, inner.stop + int(after[0]) if len(after) else len(holds))


class Tabulation:
    """One number's table while it grows."""

    def __init__(self, prober: Prober, feature: int, markers: Floats, spread: Floats) -> None:
        self.feature = feature
        self._prober = prober
        self._markers = markers
        self._spread = spread
        self._low, self._high = prober.space.low[feature], prober.space.high[feature]
        self._span = float(prober.spans[feature])
        self.knots: Floats = np.empty(0)
        self.values: Floats = np.empty((0, 0))
        self.inputs: Ints = np.empty(0, dtype=np.intp)

    def first_knots(self, column: Floats, count: int) -> Floats:
        """Training values, with the commonest among them, and an even grid."""
        seen, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        spaced = seen[evenly_spaced(len(seen), count)]
        common = seen[np.argsort(-counts, kind="stable")[: count // 8]]
        even = np.linspace(self._low, self._high, max(count // 4, 2))
        marks = self._markers.clip(self._low, self._high)
        return self._new(np.concatenate([spaced, common, even, marks]))

    def outer_knots(self, asked: list[int]) -> Floats:
        """Above the range, from 0 up to it, or under both: a step may refuse any of the three."""
        reach, low = self._span * _OUTSIDE, self._low
        near_zero = max(low, 0) * _OUTSIDE[_OUTSIDE < 1]
        codes = self._new(
            np.concatenate([self._high + reach, low - reach, near_zero, self._markers])
        )
        zones = np.select([codes > self._high, codes >= low, codes > 0], [0, -1, 1], 2)
        return np.asarray(codes[np.isin(zones, asked)])

    def _new(self, codes: Floats) -> Floats:
        known = np.append(self.knots, self._prober.space.sentinels.get(self.feature, []))
        return np.setdiff1d(self._prober.storable.nearest(self.feature, codes), known)

    def add(self, codes: Floats, effects: Any) -> None:
        inputs = np.union1d(self.inputs, effects.indices).astype(np.intp)
        old = np.zeros((len(self.knots), len(inputs)))
        old[:, inputs.searchsorted(self.inputs)] = self.values
        knots, values = np.append(self.knots, codes), np.vstack([old, effects[:, inputs].toarray()])
        order = knots.argsort()
        self.inputs, self.knots, self.values = inputs, knots[order], values[order]
        # An input that is not finite inside the range has no table. Outside, the table just ends.
        inner = self._inner
        self.values[:, ~np.isfinite(self.values[inner]).all(axis=0)] = 0
        run = _run_around(np.asarray(np.isfinite(self.values).all(axis=1)), inner)
        self.knots, self.values = self.knots[run], self.values[run]
        self._drop_level_knots()

    def _drop_level_knots(self) -> None:
        """Keep the ends of a level run, and one knot inside it, which shows that it is level."""
        is_level = (self.values[1:] == self.values[:-1]).all(axis=1)
        is_inside = np.pad(is_level[1:] & is_level[:-1], 1)[: len(self.knots)]
        is_needed = ~(is_inside & np.roll(is_inside, 1)) | np.isin(
            self.knots, [self._low, self._high]
        )
        self.knots, self.values = self.knots[is_needed], self.values[is_needed]

    @property
    def _inner(self) -> slice:
        low, high = self.knots.searchsorted([self._low, self._high])
        return slice(int(low), int(high) + 1)

    def _is_gapless(self) -> Bools:
        low, high = self.knots[:-1], self.knots[1:]
        middle = self._prober.storable.nearest(self.feature, low + (high - low) / 2)
        is_tiny = high - low <= _RESOLUTION * self._span
        return np.asarray((middle <= low) | (middle >= high) | is_tiny)

    def _noise(self) -> Floats:
        return np.asarray(
            _NOISE * (np.abs(self.values) + np.abs(self._prober.base_inputs[self.inputs]))
        )

    def further_knots(self, most: int) -> Floats:
        """Codes that divide the intervals whose error, judged by the bend at each end, is large."""
        if len(self.knots) < 3 or not len(self.inputs):
            return np.empty(0)
        widths, rises = np.diff(self.knots)[:, None], np.diff(self.values, axis=0)
        noise, left, right = self._noise()[1:], widths[:-1], widths[1:]
        bends = np.abs(np.diff(rises / widths, axis=0)) - noise[:-1] * (1 / left + 1 / right)
        bends = np.pad(bends.clip(0) / (left + right), ((1, 1), (0, 0)))
        errors = np.minimum(np.maximum(bends[:-1], bends[1:]) * widths**2 / 4, np.abs(rises))
        outside = np.maximum(self._low - self.knots[:-1], self.knots[1:] - self._high).clip(0)
        allowed = TOLERANCE * self._spread[self.inputs] + noise
        excess = (errors / allowed).max(axis=1) / (1 + _LOOSER_OUTSIDE * outside / self._span) ** 2
        # However small, a rise next to a level interval may be a jump.
        is_level = np.pad(~rises.any(axis=1), 1)
        is_lone = ~is_level[1:-1] & is_level[:-2] & is_level[2:]
        excess[is_lone & (np.abs(rises) > noise).any(axis=1)] = np.inf
        at = np.flatnonzero((excess > 1) & ~self._is_gapless())
        at = at[np.argsort(-excess[at], kind="stable")]
        parts = np.ceil(np.sqrt(excess[at]).clip(2, _MOST_PARTS))
        parts[is_lone[at]] = np.clip((most - len(self.knots)) // max(len(at), 1), 2, _PARTS_OF_JUMP)
        fits = np.cumsum(parts - 1) <= most - len(self.knots)
        shares = np.arange(1, parts.max(initial=1)) / parts[fits, None]
        return self._new((self.knots[at[fits], None] + shares * widths[at[fits]])[shares < 1])

    def split(self) -> tuple[Ints, Floats, Curve | None]:
        """The inputs that move in proportion and their slopes, and the curve of the others."""
        inner, knots = self._inner, self.knots
        used = self.values.any(axis=0)
        first, last = (inner.start, inner.stop - 1) if self._high > self._low else (0, -1)
        if not used.any():
            return self.inputs[:0], knots[:0], None
        shares = ((knots - knots[first]) / (knots[last] - knots[first]))[:, None]
        rise = self.values[last] - self.values[first]
        noise = self._noise()[[first, last]].sum(axis=0) * (1 + np.abs(shares))
        errors = np.abs(self.values - self.values[first] - shares * rise)
        is_straight = (errors <= 2 * noise).all(axis=0)
        straight, bent = used & is_straight, used & ~is_straight
        slopes = rise[straight] / (knots[last] - knots[first])
        return self.inputs[straight], slopes, self._curve(bent) if bent.any() else None

    def _curve(self, columns: Bools) -> Curve:
        inputs, trained = self.inputs[columns], slice(self._inner.start, self._inner.stop - 1)
        values = self.values[:, columns]
        return Curve(self.feature, inputs, self.knots, values, self._is_gapless(), trained)


def most_knots(prober: Prober) -> int:
    """How many each number may have. It raises `NotCompilable` if that is too few."""
    n_numbers = int(np.count_nonzero(prober.space.embedding.is_number))
    most = _CELLS // (prober.width * max(n_numbers, 1))
    if most < _LEAST_KNOTS:
        raise NotCompilable("its steps are not affine, and it has too many columns to tabulate")
    return min(most, _MOST_KNOTS)


def tabulate(prober: Prober, training: Floats, markers: Floats, spread: Floats) -> list[Tabulation]:
    """Each number's table, with knots at some `training` codes and at all the `markers`.

    `spread` is each input's standard deviation.
    """
    numbers = np.flatnonzero(prober.space.embedding.is_number).tolist()
    tables = [Tabulation(prober, at, markers, spread) for at in numbers]
    most = most_knots(prober)
    count = min(most // 3, _MOST_FIRST_KNOTS)
    first = {table: table.first_knots(training[:, table.feature], count) for table in tables}
    _extend(prober, first)
    _extend_outside(prober, tables)
    growing = tables
    for _ in range(_ROUNDS):
        growing = _extend(prober, {table: table.further_knots(most) for table in growing})
    return tables


def _extend(prober: Prober, knots: dict[Tabulation, Floats]) -> list[Tabulation]:
    """Probe all of these knots together, and return the tables that got any."""
    knots = {table: codes for table, codes in knots.items() if len(codes)}
    if not knots:
        return []
    features = np.concatenate([np.full(len(codes), t.feature) for t, codes in knots.items()])
    effects = prober.effects(features, np.concatenate(list(knots.values())))
    start = 0
    for table, codes in knots.items():
        table.add(codes, effects[start : start + len(codes)])
        start += len(codes)
    return list(knots)


def _extend_outside(prober: Prober, tables: list[Tabulation]) -> None:
    """Add the outer knots that the steps take: a zone at a time, then fewer tables, if need be."""
    pending, failures = [([0, 1, 2], tables)], 0
    while pending and failures < _MOST_FAILURES:
        zones, group = pending.pop(0)
        try:
            _extend(prober, {table: table.outer_knots(zones) for table in group})
        except Exception:  # each library refuses a value in its own way
            failures += 1
            half = len(group) // 2
            if len(zones) > 1:
                pending += [([zone], group) for zone in zones]
            elif half:
                pending += [(zones, group[:half]), (zones, group[half:])]
