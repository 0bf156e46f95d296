"""The model's *response*: the figure in which a shortfall is measured."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scfe._goal import ClassGoal, Goal, Range
from scfe._models.head import Head
from scfe._models.verdict import Verdict
from scfe._typing import Bools, Floats

_LEAST_PROBABILITY = 1e-12  # a forest's 0 and 1 have no finite log-odds
_ROUNDING = 1e-5  # of a score's size: the model may put a row this near on either side


def _log(probabilities: Floats) -> Floats:
    """A tiny probability counts in full, unless it is 0 or is what is left of 1 after rounding."""
    is_remainder = 1 - (1 - probabilities) == probabilities
    return np.log(np.maximum(probabilities, np.where(is_remainder, _LEAST_PROBABILITY, 0)))


def _log_odds(probabilities: Floats, goal: ClassGoal) -> Floats:
    others = np.delete(probabilities, goal.index, axis=1).sum(axis=1)
    return np.asarray(_log(probabilities[:, goal.index]) - _log(others))


class Responses(NamedTuple):
    """What the model says of some rows. A value is NaN where that is not known."""

    values: Floats  # the target's log-odds, or else its lead in score, or a regressor's value
    meets: Bools

    @classmethod
    def of(cls, verdict: Verdict, goal: Goal) -> Responses:
        if isinstance(goal, Range):
            return cls(verdict.predicted, verdict.meets(goal))
        if verdict.probabilities is None:
            values = verdict.raw_margin(ClassGoal(goal.index))
        else:
            values = _log_odds(verdict.probabilities, goal)
        return cls(np.where(verdict.predicted < 0, np.nan, values), verdict.meets(goal))

    @classmethod
    def of_scores(
        cls, head: Head, scores: Floats, goal: Goal, has_probabilities: bool, decides: bool
    ) -> Responses:
        """If `decides`, a row so near the boundary that only the model can place it gets NaN."""
        if isinstance(goal, Range):
            values = head.outputs(scores)[:, -1]
        elif has_probabilities and head.link in ("logistic", "softmax"):
            values = head.margin(scores, ClassGoal(goal.index, 0.5))  # which no rounding clips
        elif has_probabilities:
            values = _log_odds(head.outputs(scores).clip(0, 1), goal)
        else:
            values = head.margin(scores, goal)
        if not decides:
            return cls(values, np.zeros(len(values), dtype=bool))
        margins, cuts = head.margin(scores, goal), head.shortfalls(goal)[0].biases
        size = 1 + np.abs(cuts).max() + np.abs(scores).max(axis=1) / head.spread
        return cls(np.where(np.abs(margins) > _ROUNDING * size, values, np.nan), margins > 0)
