"""Long runs, for wide problems with many changes, such as images.

They have too many supports to compare, and a linearised margin holds only for a short way. So one
long run follows a running mean of the gradients. Where that fails, further runs begin with several
times the changes allowed and drop them slowly. That finds variables which help only together, as a
stroke's pixels do. The rows that remain go to relaxation.py.

They serve 48 or more numbers, a model that is not linear, and room for 5 or more changes, but not
a ball or the user's own penalty. A PyTorch module under a cap gets these runs alone.
"""

from __future__ import annotations

import numpy as np

from scfe._solver.problem import Problem
from scfe._solver.relaxation import valid_ends
from scfe._solver.runs import Runs, Starts
from scfe._solver.steps import OVERSHOOT, TOLERANCE, Step, StepKind
from scfe._typing import Floats, Ints

# Long runs need this many numbers that are not listed, and this many changes. Lower limits give
# closer answers to more problems, at over a hundred gradients a row.
_WIDE, MANY_CHANGES = 48, 5
# The steps at the true cap, for each step in which it shrinks. More leaves longer to recover from
# the last dropped change, and drops the others faster.
_TIME_AT_CAP = 0.2
_SLOW_GROWTH = 1.005  # of γ, while the cap shrinks: more reaches validity sooner, and less steadily


def _shrinking_cap(widest: float, n_steps: int, memory: float) -> list[Step]:
    """The cap falls from `widest` times its size, and stays there for the end of the run."""
    widths = np.maximum(widest ** np.linspace(1, -_TIME_AT_CAP, n_steps), 1).tolist()
    return [
        Step(StepKind.ADAPTIVE_GAMMA, overshoot=width - 1, memory=memory, growth=_SLOW_GROWTH)
        for width in widths
    ]


# More memory smooths a rougher model, and follows it more slowly. γ changes fast at first, to find
# the boundary, and then slowly, to stay near it.
_LONG_RUN = [
    Step(StepKind.ADAPTIVE_GAMMA, memory=0.93, growth=1 + rate)
    for rate in np.geomspace(0.25, 0.03, 90).tolist()
]
# Each is wider and longer than the last, so only the hardest rows pay for the dearest.
_LONG_RETRIES = (
    _shrinking_cap(2, 60, 0.95),
    _shrinking_cap(6, 300, 0.95),
    _shrinking_cap(10, 400, 0.96),
)
_HUGE_GAMMA = 1e12  # a first γ that the kernel cuts down to the greatest that is of any use
# Shorter than the restarts' refinement steps, since the linearised margin holds less far.
_LONG_REFINEMENT = [
    Step(length=length, overshoot=OVERSHOOT, tolerance=TOLERANCE * length)
    for length in np.geomspace(0.2, 0.01, 25).tolist()
]


def suits_long_runs(problem: Problem) -> bool:
    """A linear margin's gradient needs no averaging, and long runs know no ball or own penalty."""
    n_listed = problem.variables.n_listed
    return (
        len(problem.costs) - n_listed >= max(_WIDE, 2 * n_listed)
        and problem.max_changes >= MANY_CHANGES
        and problem.own_penalty is None
        and problem.ball is None
        and not problem.margin.is_linear
    )


def long_search(runs: Runs, rows: Ints) -> None:
    """One run that seeks the least γ, then ever longer ones that seek only a valid answer."""
    delta = _long_run(runs, runs.unchanged(rows), _LONG_RUN)
    for schedule in _LONG_RETRIES:
        rows = rows[~runs.has_valid[rows]]
        delta = _long_run(runs, runs.unchanged(rows)._replace(gamma=_HUGE_GAMMA), schedule)
    failed = ~runs.has_valid[rows]
    is_capped = runs.problem.max_changes < delta.shape[1]
    if failed.any() and is_capped and runs.budget.is_last_resort and not runs.is_overdue():
        starts = valid_ends(runs, rows[failed], delta[failed])
        if len(starts.rows):
            runs.run(starts, _LONG_REFINEMENT)


def _long_run(runs: Runs, starts: Starts, schedule: list[Step]) -> Floats:
    """A long run, and then short steps that solve for γ, to end on the boundary and the floor.

    Returns each row's last δ.
    """
    delta = starts.delta
    if len(starts.rows):
        delta = runs.run(starts, schedule).delta
        if not runs.is_overdue():  # a run that was cut short may still be over the cap
            delta = runs.run(Starts(starts.rows, delta), _LONG_REFINEMENT).delta
    return np.asarray(delta[0], np.float64)
