"""The strategy for wide problems with many changes, such as images.

There are too many supports to race, and a linearised margin holds only for a short way. So one
long run follows a running mean of the gradients. Where that fails, further runs begin with several
times the changes allowed and shed them slowly. That finds features which help only together, as a
stroke's pixels do.
"""

from __future__ import annotations

import numpy as np

from scfe._search.gradient.apg import Rule, Step
from scfe._search.gradient.leads import Starts
from scfe._search.gradient.restarts import restart_search
from scfe._search.gradient.solver import Solver
from scfe._search.gradient.starts import unchanged
from scfe._typing import Ints

_WIDE = 48  # numbers that may move freely or on a grid
_MANY = 5  # changes


def _narrowing(widest: float, n_steps: int, memory: float) -> list[Step]:
    """The cap falls from `widest` times its size, and stays there for the last sixth of the run."""
    widths = np.maximum(widest ** np.linspace(1, -0.2, n_steps), 1).tolist()
    return [Step(Rule.NUDGE, overshoot=width - 1, memory=memory, growth=1.005) for width in widths]


_SETTLING = [
    Step(Rule.NUDGE, memory=0.93, growth=1 + rate) for rate in np.geomspace(0.25, 0.03, 90).tolist()
]
_RESCUES = _narrowing(2, 60, 0.95), _narrowing(6, 300, 0.95), _narrowing(10, 400, 0.96)
_FULL_FORCE = 1e12  # a first γ that the kernel cuts down to the greatest that is of any use
_POLISH = [
    Step(length=length, overshoot=0.5, tolerance=1e-3 * length)
    for length in np.geomspace(0.2, 0.01, 25).tolist()
]


def search_by_width(solver: Solver) -> None:
    """Restarts, and long runs for the rows of a wide problem that need many changes."""
    task, objective = solver.task, solver.task.objective
    n, d = task.codes.shape
    if not _suits_long_runs(solver):
        restart_search(solver)
    elif task.rules.max_changes < d and objective.floor is None and not solver.margin.compiled:
        long_search(solver, np.arange(n))  # each of this model's passes is dear
    else:
        restart_search(solver)
        changes = np.count_nonzero(solver.best, axis=1)
        long_search(solver, np.union1d(solver.unsolved, np.flatnonzero(changes >= _MANY)))


def _suits_long_runs(solver: Solver) -> bool:
    """A linear margin needs no mean, and only solved steps keep to a ball or a user's penalty."""
    task, objective = solver.task, solver.task.objective
    n_numbers = task.codes.shape[1] - len(task.box.choices)
    return (
        n_numbers >= max(_WIDE, 2 * len(task.box.choices))
        and task.rules.max_changes >= _MANY
        and objective.own_penalty is None
        and task.rules.ball is None
        and not solver.margin.is_linear
    )


def long_search(solver: Solver, rows: Ints) -> None:
    """One run that seeks the least γ, then ever longer ones that seek only a valid answer."""
    _run(solver, unchanged(solver, rows), _SETTLING)
    for schedule in _RESCUES:
        rows = rows[np.isinf(solver.score[rows])]
        _run(solver, unchanged(solver, rows)._replace(gamma=_FULL_FORCE), schedule)


def _run(solver: Solver, starts: Starts, schedule: list[Step]) -> None:
    """A long run, and then short solved steps that settle on the boundary and heed the floor."""
    if not len(starts.rows):
        return
    leads = solver.run(starts, schedule)
    if not solver.task.overdue:  # a run that was cut short may still be over the cap
        solver.run(Starts(starts.rows, leads.delta), _POLISH)
