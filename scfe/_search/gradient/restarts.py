"""The default strategy. Most misses change the wrong features, so the effort goes on many short
runs from different starts, and only the best few supports are finished."""

from __future__ import annotations

import numpy as np

from scfe._search.gradient import starts as make
from scfe._search.gradient.apg import Rule, Step
from scfe._search.gradient.corners import with_two_planes
from scfe._search.gradient.leads import Leads, Starts
from scfe._search.gradient.solver import Solver
from scfe._typing import Floats, Ints

_STILL = 1e-3
_FULL = Step(momentum=1.0, tolerance=_STILL)
_PROBE, _RACE = [_FULL] * 2, [_FULL] * 3
# An optimum often lies on a kink of the boundary, which full steps only leap across.
_FINISH = [_FULL] * 2 + [
    Step(
        Rule.SOLVE if length > 0.2 else Rule.SETTLE,
        length,
        overshoot=0.5,
        tolerance=_STILL * length,
    )
    for length in np.geomspace(0.5, 0.05, 5).tolist()
]
_CORNER = [Step(tolerance=_STILL)] * 8
# Between rival classes the valid rows can form a narrow wedge, into which steps only zigzag.
_CREEP = [Step(length=0.002, overshoot=0.5, momentum=1.0, tolerance=1e-6)] * 40
_NEIGHBOURS, _RESCUE_NEIGHBOURS = 6, 16
_FINALISTS, _LATE_FINALISTS, _RESCUE_FINALISTS = 5, 2, 6
_UNPRICED_CAPS = 2, 3, 4, 8
_RESCUE_CELLS = 1 << 15  # of the rows rescued at once, since each has many starts
_CONTENTION = 0.5  # a lead that trails by more than this share of its distance² is not finished


def restart_search(solver: Solver) -> None:
    rows = np.arange(len(solver.task))
    first = [make.unchanged(solver, rows), make.numbers_only(solver, rows)]
    probed = solver.run(Starts.join(first), _PROBE)
    leader = probed.best(1)

    # Without a density, a linear model looks the same from everywhere.
    flat = solver.margin.is_linear and solver.task.objective.density is None
    field = [
        make.bans(solver, rows, leader.delta[0]),
        make.coarse_steps(solver, rows),
        make.neighbours(solver, rows, 0, 0 if flat else _NEIGHBOURS),
    ]
    raced = probed.plus(solver.run(Starts.join(field), _RACE))
    winner = _finish(solver, rows, raced.best(_FINALISTS)).best(1)

    challenges = make.bans(solver, rows, winner.delta[0])
    is_new = winner.signature != leader.signature
    raced = solver.run(challenges._replace(wanted=challenges.wanted & is_new), _RACE)
    _finish(solver, rows, raced.best(_LATE_FINALISTS))

    if solver.margin.has_rivals:
        _seek_corners(solver, rows, winner.delta)
    unsolved, at_once = solver.unsolved, max(_RESCUE_CELLS // solver.best.shape[1], 1)
    for first_row in range(0, len(unsolved), at_once):
        _rescue(solver, unsolved[first_row : first_row + at_once])
    if len((nearby := make.grid_neighbours(solver, rows)).delta):
        solver.run(nearby, _RACE)


def _seek_corners(solver: Solver, rows: Ints, winner: Floats) -> None:
    starts = Starts.join([Starts(rows, winner), make.unchanged(solver, rows)])
    leads = with_two_planes(solver).run(starts, _CORNER)
    solver.run(Starts(rows, leads.delta), _CREEP[:6])


def _rescue(solver: Solver, rows: Ints) -> None:
    far = make.neighbours(solver, rows, _NEIGHBOURS, _RESCUE_NEIGHBOURS)
    raced = solver.run(Starts.join([make.ends(solver, rows), far]), _RACE)
    finished = _finish(solver, rows, raced.best(_RESCUE_FINALISTS))
    _creep(solver, rows, finished.best(1).delta)
    if solver.task.objective.lp or solver.task.objective.own_penalty is not None:
        _rescue_unpriced(solver, rows)


def _rescue_unpriced(solver: Solver, rows: Ints) -> None:
    """Where too few changes only just miss, the linearised margin never pays for one more."""
    most = solver.task.rules.max_changes
    for cap in sorted({min(cap, most) for cap in (*_UNPRICED_CAPS, most)}):
        rows = rows[np.isinf(solver.score[rows])]
        able = rows[solver.task.box.forced[rows].sum(axis=1) <= cap]
        if len(able):
            twin = solver.unpriced(cap)
            _creep(twin, able, twin.run(make.unchanged(solver, able), _RACE + _FINISH).delta)
            solved = np.isfinite(twin.score[able])
            solver.run(Starts(able, twin.best[None, able], wanted=solved[None]), _FINISH)


def _creep(solver: Solver, rows: Ints, delta: Floats) -> None:
    """Seek validity alone, for the rows that still lack it."""
    solver.run(Starts(rows, delta, wanted=np.isinf(solver.score[None, rows])), _CREEP)


def _finish(solver: Solver, rows: Ints, leads: Leads) -> Leads:
    """Finish the leads that may yet beat the row's best valid iterate."""
    hope = leads.merit - _CONTENTION * _squared_sizes(solver, leads.delta)
    wanted = (hope <= solver.score[rows]) & (leads.merit < 1e300)
    return solver.run(Starts(rows, leads.delta, wanted=wanted), _FINISH)


def _squared_sizes(solver: Solver, delta: Floats) -> Floats:
    """About ‖costs·δ‖², with any change of level as 1."""
    if listed := list(solver.moves.levels):
        delta = delta.copy()
        delta[..., listed] = delta[..., listed] != 0
    return np.asarray(np.einsum("srj,srj,j->sr", delta, delta, solver.task.objective.costs**2))
