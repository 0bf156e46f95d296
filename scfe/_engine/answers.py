"""Answers that the user's own model has confirmed, or the reasons for their absence."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from scfe._problem.task import Task
from scfe._results.record import Figures, Termination, blank_figures
from scfe._typing import Bools, Floats, Ints


class Answers(NamedTuple):
    """One entry for each row of a task."""

    codes: Floats  # the row's own where it has no answer
    termination: Ints
    figures: Figures
    confirmed_row: Ints  # its place among the rows that `LastCheck` has kept, or −1

    @classmethod
    def none(cls, codes: Floats, termination: Termination = Termination.NOT_FOUND) -> Answers:
        n = len(codes)
        return cls(codes.copy(), np.full(n, termination, np.int8), blank_figures(n), np.full(n, -1))

    @property
    def valid(self) -> Bools:
        return np.asarray(self.termination <= Termination.IMPLAUSIBLE)

    def take(self, index: Ints | Bools) -> Answers:
        fields: Any = (field[index] for field in self)
        return Answers(*fields)

    def put(self, index: Ints, part: Answers) -> None:
        fields: Any = zip(self, part, strict=True)
        for ours, theirs in fields:
            ours[index] = theirs


Solve = Callable[[Task], Answers]
