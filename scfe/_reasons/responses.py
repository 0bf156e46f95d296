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


def bounded_log_odds(probabilities: Floats) -> Floats:
    held = np.clip(probabilities, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    return np.asarray(np.log(held / (1 - held)))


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
            values = bounded_log_odds(verdict.probability(goal))
        return cls(np.where(verdict.predicted < 0, np.nan, values), verdict.meets(goal))

    @classmethod
    def of_scores(
        cls, head: Head, scores: Floats, goal: Goal, has_probabilities: bool, decides: bool
    ) -> Responses:
        """If `decides`, a row so near the boundary that only the model can place it gets NaN."""
        if isinstance(goal, Range):
            values = head.outputs(scores)[:, -1]
        elif has_probabilities:
            values = bounded_log_odds(head.outputs(scores)[:, goal.index])
        else:
            values = head.margin(scores, goal)
        if not decides:
            return cls(values, np.zeros(len(values), dtype=bool))
        margins, cuts = head.margin(scores, goal), head.shortfalls(goal)[0].biases
        size = 1 + np.abs(cuts).max() + np.abs(scores).max(axis=1) / head.spread
        return cls(np.where(np.abs(margins) > _ROUNDING * size, values, np.nan), margins > 0)
