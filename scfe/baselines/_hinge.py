"""FISTA on a hinge loss, whose weight c is sought for each row from outside."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from scfe._checks import positive, whole_number
from scfe._search.gradient.apg import Step, StepKind
from scfe._search.gradient.solver import Solver, unchanged

_MOST_ROUNDS, _MOST_STEPS = 30, 100_000
_MOST_WEIGHT = 1e24  # leaves float32 room for its product with a gradient
# Subgradient steps converge only if they shrink. A longer first step travels further, and a shorter
# last one ends nearer the boundary.
_FIRST_LENGTH, _LAST_LENGTH = 0.2, 0.002


@dataclass(frozen=True)
class HingeSearch:
    """c grows tenfold until a run is valid and shrinks tenfold until one fails, then bisects."""

    initial_weight: float
    n_rounds: int
    n_steps: int

    def __post_init__(self) -> None:
        positive("initial_weight", self.initial_weight)
        whole_number("n_rounds", self.n_rounds, least=1, most=_MOST_ROUNDS)
        whole_number("n_steps", self.n_steps, least=2, most=_MOST_STEPS)

    def __call__(self, solver: Solver) -> None:
        n = len(solver.task)
        lengths = np.geomspace(_FIRST_LENGTH, _LAST_LENGTH, self.n_steps).tolist()
        schedule = [Step(StepKind.HINGE, length, momentum=1.0) for length in lengths]
        starts = unchanged(solver, np.arange(n))
        weight, fails, works = np.full(n, float(self.initial_weight)), np.zeros(n), np.zeros(n)
        for _ in range(self.n_rounds):
            gamma = np.minimum(weight, _MOST_WEIGHT)
            valid = np.isfinite(solver.run(starts._replace(gamma=gamma), schedule).value[0])
            if solver.task.overdue:
                break
            fails, works = np.where(valid, fails, weight), np.where(valid, weight, works)
            weight = np.select(
                [works == 0, fails == 0], [10 * fails, works / 10], (fails + works) / 2
            )
