"""Heads that apply a monotonic function to a score: a calibrator, or a target's transform.

With one score, those that meet a goal form one interval, whose ends the function itself is asked
for. A sum of several such functions is tabulated.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from scfe._goal import Goal, Range
from scfe._memo import Memo
from scfe._models import NotCompilable
from scfe._models.head import Decision, Head, Layer, spread_of
from scfe._models.probing import probing
from scfe._typing import Bools, Floats

# The function is tried at this many even steps around the training rows' scores, and at steps that
# grow from there to so many times their range.
_STEPS, _FAR_STEPS, _FURTHEST = 2001, 200, 1e6
_ROUNDING = 1e-6  # relative: a float32 function may step back by so much
_SECTIONS, _NARROWINGS = 256, 7  # together, enough to reach neighbouring floats
# A table samples so many scores, and keeps the knots that hold it within this share of its height.
_SAMPLES, _TABLE_ERROR = 20_001, 1e-4


@dataclass(frozen=True, kw_only=True)
class MonotoneHead(Head):
    """`function` gives a regressor's value or the second class's probability.

    It is monotonic over `grid`, and is taken to go on so beyond its ends.
    """

    function: Callable[[Floats], Floats]
    grid: Floats
    _layers: Memo = field(default_factory=Memo, init=False, repr=False)

    @classmethod
    def of(
        cls, function: Callable[[Floats], Floats], scores: Floats, decision: Decision | None
    ) -> tuple[MonotoneHead, bool]:
        """The head, and whether the function is also monotonic far from these usual scores."""
        low, high = float(scores.min()), float(scores.max())
        span = high - low or 1.0
        far = span * np.geomspace(1.01, _FURTHEST, _FAR_STEPS)
        even = np.linspace(low - span, high + span, _STEPS)
        grid = np.unique(np.concatenate([low - far, even, [low, high], high + far]))
        values = _tried(function, grid)
        if values is None:
            grid = np.linspace(low, high, _STEPS)
            values = _tried(function, grid)
        if values is None:
            raise NotCompilable("its wrapper fails on scores in the training range")
        first, last = np.searchsorted(grid, [low, high])
        with np.errstate(invalid="ignore", over="ignore"):
            steps = np.diff(values) * (1 if values[last] >= values[first] else -1)
            breaks = np.flatnonzero(~(np.isfinite(steps) & (steps >= -_ROUNDING * abs(values[1:]))))
        if ((first <= breaks) & (breaks < last)).any():
            raise NotCompilable("its wrapper's output is not monotonic in its member's score")
        run = slice(
            breaks[breaks < first].max(initial=-1) + 1,
            breaks[breaks >= last].min(initial=len(grid)) + 1,
        )
        # A row with no finite output meets no goal, so a proof loses nothing by including it.
        is_exact = grid[0] < low and not np.isfinite(np.delete(values, run)).any()
        head = cls(1, "identity", decision, spread_of(scores), function=function, grid=grid[run])
        return head, bool(is_exact)

    def outputs(self, scores: Floats) -> Floats:
        values = self._at(scores[:, 0])
        return np.column_stack([1 - values, values])

    def shortfalls(self, goal: Goal) -> tuple[Layer, bool]:
        return self._layers.get(goal, self._interval, goal), False

    def _at(self, scores: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self.function(scores)

    def _interval(self, goal: Goal) -> Layer:
        ends, unit = [], self.spread if isinstance(goal, Range) else 1.0
        for holds in self._conditions(goal):
            met = holds(self._at(self.grid))
            if not met.any():
                return Layer(np.zeros((1, 1)), np.ones(1))
            if not met.all():
                inside, step = (met.argmax(), -1) if met[-1] else (met.argmin() - 1, 1)
                end = self._end(holds, self.grid[inside], self.grid[inside + step])
                ends.append((step, -step * end))
        if not ends:
            return Layer(np.zeros((1, 1)), -np.ones(1))
        weights, biases = np.array(ends).T / unit
        return Layer(weights[None, :], biases)

    def _conditions(self, goal: Goal) -> list[Callable[[Floats], Bools]]:
        """Tests of the output, each of which holds on one side of some score."""
        if isinstance(goal, Range):
            return [lambda value: value >= goal.low, lambda value: value <= goal.high]

        def of_class(index: object, p: Floats) -> Floats:
            return p if index == 1 else 1 - p

        least = goal.threshold
        if least is not None:
            return [lambda p: of_class(goal.index, p) >= least]
        # Without a wrapper's cut, a tie goes to the first class.
        _, cut, positive = self.decision or Decision("predict_proba", 0.5, 0)
        return [lambda p: (of_class(positive, p) >= cut) == (goal.index == positive)]

    def _end(self, holds: Callable[[Floats], Bools], inside: float, outside: float) -> float:
        for _ in range(_NARROWINGS):
            scores = np.linspace(inside, outside, _SECTIONS + 1)
            met = holds(self._at(scores))
            met[0], met[-1] = True, False
            inside, outside = scores[met.argmin() - 1], scores[met.argmin()]
        return float(inside)


def _tried(function: Callable[[Floats], Floats], scores: Floats) -> Floats | None:
    try:
        with probing():
            return function(scores)
    except NotCompilable:
        return None


def tabulate(function: Callable[[Floats], Floats], centre: float, reach: float) -> Floats:
    """A curve of `Head.curves`, over the scores within `reach` of `centre`."""
    # Finest around 0, where a classifier's probabilities change fastest.
    ends = np.arcsinh(centre + np.array([-1, 1]) * (reach or 1.0))
    scores = np.sinh(np.linspace(ends[0], ends[1], _SAMPLES))
    values = function(scores)
    kept, spans = [0, _SAMPLES - 1], [(0, _SAMPLES - 1)]
    allowed = _TABLE_ERROR * np.ptp(values)
    for first, last in spans:  # Douglas and Peucker's simplification
        part, pair = slice(first, last + 1), [first, last]
        errors = np.abs(values[part] - np.interp(scores[part], scores[pair], values[pair]))
        if last - first > 1 and errors[1:-1].max() > allowed:
            worst = first + 1 + int(errors[1:-1].argmax())
            kept.append(worst)
            spans += [(first, worst), (worst, last)]
    return np.column_stack([scores, values])[sorted(kept)]
