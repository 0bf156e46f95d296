"""What the user's own model says of some rows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scfe._goal import Goal, Range
from scfe._typing import Bools, Floats, Ints

_TINY = float(np.finfo(np.float32).tiny)
_HUGE = 1e300


def log_probability(probabilities: Floats | float) -> Floats:
    """The logarithm, finite at 0."""
    return np.asarray(np.log(np.maximum(probabilities, _TINY)))


def log_odds(probabilities: Floats | float) -> Floats:
    """The logit, finite at 0 and 1."""
    return log_probability(probabilities) - log_probability(1 - probabilities)


class Verdict(NamedTuple):
    """Predictions, and how strongly the model holds them.

    A row for which the model gave no usable output meets no goal. Its prediction is NaN for a
    regressor and −1 for a classifier.
    """

    predicted: NDArray[Any]  # class positions, or a regressor's values
    scores: Floats | None = None  # (n, classes): log probabilities, logits or decision values
    probabilities: Floats | None = None  # (n, classes)

    @property
    def is_usable(self) -> Bools:
        return ~np.isnan(self.predicted) if self.scores is None else self.predicted >= 0

    def unusable(self) -> Verdict:
        """The verdict on as many rows, had the model given no usable output for them."""
        nothing = (None if part is None else np.full(part.shape, np.nan) for part in self[1:])
        predicted = np.full(len(self.predicted), np.nan if self.scores is None else -1)
        return Verdict(predicted, next(nothing), next(nothing))

    def meets(self, goal: Goal) -> Bools:
        """Which rows the model puts in the goal."""
        if isinstance(goal, Range):
            return (goal.low <= self.predicted) & (self.predicted <= goal.high)
        if goal.threshold is None:
            return np.asarray(self.predicted == goal.index)
        return self.probability(goal) >= goal.threshold

    def margin(self, goal: Goal) -> Floats:
        """How far each row is inside the goal: finite, and positive just where it is met."""
        raw, met = self.raw_margin(goal), self.meets(goal)
        # At a tie, or where `predict` departs from the scores, `predict` has the last word.
        return np.asarray(np.where(met, np.maximum(raw, _TINY), np.minimum(raw, -_TINY)))

    def raw_margin(self, goal: Goal) -> Floats:
        """The margin by the scores alone, which is 0 at a tie."""
        if isinstance(goal, Range):
            raw = np.minimum(self.predicted - goal.low, goal.high - self.predicted)
        elif goal.threshold is None:
            assert self.scores is not None
            own = self.scores[np.arange(len(self.scores)), goal.index]
            raw = own - self._without(goal.index).max(axis=0)
        else:
            raw = log_odds(self.probability(goal)) - log_odds(goal.threshold)
        return np.asarray(np.nan_to_num(raw, nan=-_HUGE, posinf=_HUGE, neginf=-_HUGE))

    def probability(self, goal: Goal) -> Floats:
        """P(target) for each row, or NaN where the model has none."""
        if isinstance(goal, Range) or self.probabilities is None:
            return np.full(len(self.predicted), np.nan)
        if isinstance(goal.index, int):
            return self.probabilities[:, goal.index]
        return np.asarray(self.probabilities[np.arange(len(self.predicted)), goal.index])

    def likeliest_other(self) -> Ints:
        """For each row, the position of the best class but the predicted one."""
        if self.scores is not None and self.scores.shape[1] == 2:
            return np.asarray(np.logical_not(self.predicted), np.intp)
        return np.asarray(self._without(self.predicted).argmax(axis=0))

    def _without(self, index: int | Ints) -> Floats:
        """The other classes' scores, as (classes, rows): NumPy is slow to reduce a short axis."""
        assert self.scores is not None
        others = self.scores.T.copy()
        others[index, np.arange(len(self.scores))] = -np.inf
        return others
