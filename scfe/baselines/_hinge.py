"""FISTA on a hinge loss, whose weight c is sought for each row from outside."""

from __future__ import annotations

from dataclasses import dataclass

from scfe._checks import positive, whole_number
from scfe._problem.search import SearchContext
from scfe._search.gradient.search import GradientSearch
from scfe._solver.apg import search_gamma
from scfe._solver.problem import Batch, Budget, Solution
from scfe._solver.runs import CompiledProblem, Runs

_MOST_ROUNDS, _MOST_STEPS = 30, 100_000


@dataclass(frozen=True)
class HingeOptions:
    initial_weight: float
    n_rounds: int
    n_steps: int

    def __post_init__(self) -> None:
        positive("initial_weight", self.initial_weight)
        whole_number("n_rounds", self.n_rounds, least=1, most=_MOST_ROUNDS)
        whole_number("n_steps", self.n_steps, least=2, most=_MOST_STEPS)


class HingeSearch(GradientSearch):
    """A gradient search with the published starts and steps."""

    def __init__(self, context: SearchContext, options: HingeOptions) -> None:
        super().__init__(context)
        self._options = options

    def solve(self, compiled: CompiledProblem, batch: Batch, budget: Budget) -> Solution:
        runs, options = Runs(compiled, batch, budget), self._options
        search_gamma(runs, options.initial_weight, options.n_rounds, options.n_steps)
        return runs.solution()
