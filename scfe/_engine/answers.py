"""Answers that the user's own model has confirmed, or the reasons for their absence."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from scfe._results.record import Termination
from scfe._search.task import Task
from scfe._typing import Bools, Floats, Ints


class Answers(NamedTuple):
    codes: Floats  # the row's own where it has no answer
    reason: Ints
    probability: Floats
    prediction: Floats
    plausibility: Floats

    @classmethod
    def none(cls, codes: Floats, reason: Termination = Termination.NOT_FOUND) -> Answers:
        probability, prediction, plausibility = np.full((3, len(codes)), np.nan)
        reasons = np.full(len(codes), reason, np.int8)
        return cls(codes.copy(), reasons, probability, prediction, plausibility)

    @property
    def valid(self) -> Bools:
        return np.asarray(self.reason <= Termination.IMPLAUSIBLE)

    def take(self, index: Ints | Bools) -> Answers:
        fields: Any = (field[index] for field in self)
        return Answers(*fields)

    def put(self, index: Ints, part: Answers) -> None:
        fields: Any = zip(self, part, strict=True)
        for ours, theirs in fields:
            ours[index] = theirs


Solve = Callable[[Task], Answers]
