"""The way into the solver."""

from __future__ import annotations

import numpy as np

from scfe._solver.long_runs import MANY_CHANGES, long_search, suits_long_runs
from scfe._solver.problem import Batch, Budget, Solution
from scfe._solver.restarts import REFINEMENT, restart_search
from scfe._solver.runs import CompiledProblem, Runs, Starts
from scfe._solver.starts import towards


def solve(compiled: CompiledProblem, batch: Batch, budget: Budget) -> Solution:
    """Restarts, and long runs for the rows of a wide problem that need many changes.

    A row's answer does not depend on its batch, unless time runs out.
    """
    problem, runs = compiled.problem, Runs(compiled, batch, budget)
    n, d = batch.lower.shape
    if batch.start is not None:
        every = np.arange(n)
        runs.run(Starts(every, towards(runs, every, batch.start, every[:, None])), REFINEMENT)
    elif not suits_long_runs(problem):
        restart_search(runs)
    elif problem.max_changes < d and problem.floor is None and not problem.margin.is_compiled:
        long_search(runs, np.arange(n))  # restarts would call a slow model too often
    else:
        restart_search(runs)
        has_many = np.count_nonzero(runs.best, axis=1) >= MANY_CHANGES
        long_search(runs, np.union1d(runs.unsolved, np.flatnonzero(has_many)))
    return runs.solution()
