"""The default strategy. Most misses change the wrong features, so the effort goes on many short
runs from different starts, and only the best few supports are finished."""

from __future__ import annotations

import numpy as np

from scfe._search.gradient import starts as make
from scfe._search.gradient.apg import Step
from scfe._search.gradient.solver import Leads, Solver, Starts
from scfe._typing import Ints


def _schedule(full: int, shrinking: int = 0) -> list[Step]:
    """Full steps, and then ever shorter ones that settle on a kink of the boundary."""
    lengths = np.geomspace(0.5, 0.03, shrinking).tolist()
    return [Step(momentum=1.0, tolerance=1e-3)] * full + [
        Step(length=length, overshoot=0.5, tolerance=1e-3 * length) for length in lengths
    ]


_PROBE, _RACE, _FINISH = _schedule(4), _schedule(4), _schedule(4, 5)
_NEIGHBOURS, _RESCUE_NEIGHBOURS = 6, 16
_FINALISTS = (3, 2)  # of each round
_RESCUE_FINALISTS = 6


def restart_search(solver: Solver) -> None:
    rows = np.arange(len(solver.task))
    leads = solver.run(make.unchanged(solver, rows), _PROBE)
    for round_number, finalists in enumerate(_FINALISTS):
        starts = [make.bans(solver, rows, leads.best(1)[0])]
        if round_number == 0:
            starts.append(make.neighbours(solver, rows, 0, _NEIGHBOURS))
        raced = solver.run(Starts.join(starts), _RACE)
        finished = _finish(solver, rows, raced if round_number else leads.plus(raced), finalists)
        leads = leads.plus(finished) if round_number else finished
    if len(rows := solver.unsolved):
        far = make.neighbours(solver, rows, _NEIGHBOURS, _RESCUE_NEIGHBOURS)
        raced = solver.run(Starts.join([make.ends(solver, rows), far]), _RACE)
        _finish(solver, rows, raced, _RESCUE_FINALISTS)


def _finish(solver: Solver, rows: Ints, leads: Leads, count: int) -> Leads:
    return solver.run(Starts(rows, leads.best(count)), _FINISH)
