"""The default strategy. Most misses change the wrong features, so the effort goes on many short
runs from different starts, and only the best few supports are finished."""

from __future__ import annotations

import numpy as np

from scfe._search.gradient import starts as make
from scfe._search.gradient.apg import Step
from scfe._search.gradient.solver import Leads, Solver, Starts
from scfe._typing import Ints

_STILL = 1e-3
_FULL = Step(momentum=1.0, tolerance=_STILL)
_PROBE, _RACE = [_FULL] * 2, [_FULL] * 3
# An optimum often lies on a kink of the boundary, which full steps only leap across.
_FINISH = [_FULL] * 2 + [
    Step(length=length, overshoot=0.5, tolerance=_STILL * length)
    for length in np.geomspace(0.5, 0.05, 5).tolist()
]
_NEIGHBOURS, _RESCUE_NEIGHBOURS = 6, 16
_FINALISTS, _LATE_FINALISTS, _RESCUE_FINALISTS = 3, 2, 6


def restart_search(solver: Solver) -> None:
    rows = np.arange(len(solver.task))
    first = [make.unchanged(solver, rows), make.numbers_only(solver, rows)]
    probed = solver.run(Starts.join(first), _PROBE)

    # Without a density, a linear model looks the same from everywhere.
    flat = solver.margin.is_linear and solver.task.objective.density is None
    field = [
        make.bans(solver, rows, probed.best(1)[0]),
        make.coarse_steps(solver, rows),
        make.neighbours(solver, rows, 0, 0 if flat else _NEIGHBOURS),
    ]
    finished = _finish(solver, rows, probed.plus(solver.run(Starts.join(field), _RACE)), _FINALISTS)
    challengers = solver.run(make.bans(solver, rows, finished.best(1)[0]), _RACE)
    _finish(solver, rows, challengers, _LATE_FINALISTS)

    if len(unsolved := solver.unsolved):
        _rescue(solver, unsolved)
    if len((nearby := make.grid_neighbours(solver, rows)).delta):
        solver.run(nearby, _RACE)


def _rescue(solver: Solver, rows: Ints) -> None:
    far = make.neighbours(solver, rows, _NEIGHBOURS, _RESCUE_NEIGHBOURS)
    raced = solver.run(Starts.join([make.ends(solver, rows), far]), _RACE)
    _finish(solver, rows, raced, _RESCUE_FINALISTS)


def _finish(solver: Solver, rows: Ints, leads: Leads, count: int) -> Leads:
    return solver.run(Starts(rows, leads.best(count)), _FINISH)
