"""The figure in which a shortfall is measured."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scfe._goal import ClassGoal, Goal, Range
from scfe._models.verdict import Verdict
from scfe._typing import Bools, Floats

_LEAST_PROBABILITY = 1e-12  # a forest's 0 and 1 have no finite log-odds


def bounded_log_odds(probabilities: Floats) -> Floats:
    held = np.clip(probabilities, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    return np.asarray(np.log(held / (1 - held)))


class Outcome(NamedTuple):
    """What the model says of some rows. A level is NaN where that is not known."""

    levels: Floats  # the target's log-odds, or else its lead in score, or a regressor's value
    meets: Bools

    @classmethod
    def of(cls, verdict: Verdict, goal: Goal) -> Outcome:
        if isinstance(goal, Range):
            return cls(verdict.predicted, verdict.meets(goal))
        if verdict.probabilities is None:
            levels = verdict.raw_margin(ClassGoal(goal.index))
        else:
            levels = bounded_log_odds(verdict.probability(goal))
        return cls(np.where(verdict.predicted < 0, np.nan, levels), verdict.meets(goal))
