"""Which starts to run, and on which schedules of steps.

`restart_search` is the default. Most poor answers change the wrong features, so it spends its steps
on many short runs from different starts, and refines only the best few supports. A compiled network
also scores swaps of one feature for another, which its tangent would misjudge.
"""

from __future__ import annotations

import numpy as np

from scfe import _starts
from scfe._rows import slices
from scfe._search.gradient.apg import OVERSHOOT, TOLERANCE, Step, StepKind
from scfe._search.gradient.long_runs import MANY_CHANGES, long_search, suits_long_runs
from scfe._search.gradient.problem import ON_GRID
from scfe._search.gradient.solver import NO_STARTS, RunResults, Solver, Starts, best_of, unchanged
from scfe._typing import Bools, Floats, Ints

# Schedules of the restarts. In each, more steps give closer answers, at one gradient a start.
# They are too short for momentum to build up, so only the feasibility steps have any.
_FULL_STEP = Step(tolerance=TOLERANCE)
_FIRST_RUN = [_FULL_STEP] * 2  # enough to find a first support
_SCREENING = [_FULL_STEP] * 3  # enough to rank the starts by merit
# A step that may change its support often leaves the best one, which its tangent underrates.
_ON_SUPPORT = [Step(StepKind.FIXED_SUPPORT, tolerance=TOLERANCE)] * 2


def _shrinking(first: float, last: float, count: int, free_above: float = 1.0) -> list[Step]:
    """An optimum often lies on a kink of the boundary, which full steps jump across."""
    kinds = StepKind.FIXED_SUPPORT, StepKind.SOLVE_GAMMA
    return [
        Step(kinds[length > free_above], length, OVERSHOOT, tolerance=TOLERANCE * length)
        for length in np.geomspace(first, last, count).tolist()
    ]


_REFINEMENT = [_FULL_STEP] * 2 + _shrinking(0.5, 0.05, 5, free_above=0.2)
_POLISH = _shrinking(0.7, 0.01, 5)  # on one support. The last steps only land on the boundary
_TWO_PLANE_STEPS = [_FULL_STEP] * 8
# Steps so short that the objective hardly pulls on them, so they only raise the margin. They enter
# a narrow wedge of valid rows between rival classes, across which longer steps zigzag.
_FEASIBILITY_STEPS = [Step(length=0.002, overshoot=OVERSHOOT, momentum=1.0, tolerance=1e-6)] * 40
_FEASIBILITY_AT_CORNERS = _FEASIBILITY_STEPS[:6]  # few, since a corner is nearly valid already

# Numbers of starts for a row. In each, more miss the best support less often, at one run a start.
_NEIGHBOURS, _FURTHER_NEIGHBOURS = 6, 16  # target rows: for every row, and more for an unsolved one
_NEIGHBOURS_WITH_SWAPS = 3  # fewer, where swaps find most of the other supports
_SWAPS, _SECOND_SWAPS = 5, 3
_MOST_DROPPED = 3  # of the best δ's moves, each left out in turn
_MOST_COARSE_STEPS = 3  # single steps along coarse grids
_MOST_ENDS = 48  # ends of the box, for an unsolved row
_MOST_SHIFTED = 2  # of the best δ's moves on grids, each shifted both ways
_REFINED, _REFINED_AGAIN, _REFINED_UNSOLVED = 5, 2, 6  # supports: in each round, and in a retry
_PROBED, _HELD, _POLISHED = 2, 4, 3  # supports: probed for swaps, held first, and polished last
# Up to this cap, the swaps of a few supports cover most others, and steps need not look for any.
_FEW_CHANGES = 2
_CAPS_WITHOUT_PENALTY = 2, 3, 4, 8  # tried in turn, for an unsolved row

# A result goes on unless its merit is worse than the row's best by this share of its squared
# distance. More spends steps on more results that go on to lose.
_EXPECTED_GAIN, _GAIN_OF_POLISH = 0.5, 0.15
_GAIN_OF_SWAP, _GAIN_OF_SECOND_SWAP = 0.2, 0.1
# A grid whose step is over this many units gets starts. Less gives them to more grids.
_COARSE = 0.3
_GRID_SHIFT = 0.1  # as a share of the move: more looks further, and skips more grid points
# The rows that are searched at once. More save Python calls, and their starts outgrow the cache.
_CELLS_AT_ONCE, _LEAST_ROWS = 1 << 14, 256
_RETRY_CELLS = 1 << 15  # in the unsolved rows retried at once: more saves calls, and costs memory


def search_by_width(solver: Solver) -> None:
    """Restarts, and long runs for the rows of a wide problem that need many changes."""
    task, objective = solver.task, solver.task.objective
    n, d = task.codes.shape
    if task.start is not None:
        every, ends = np.arange(n), solver.deltas.axes.with_levels(task.start)
        delta = solver.deltas.to_rows(ends, every[:, None], every)
        solver.run(Starts(every, delta), _REFINEMENT)
    elif not suits_long_runs(solver):
        restart_search(solver)
    elif task.rules.max_changes < d and objective.floor is None and not solver.margin.compiled:
        long_search(solver, np.arange(n))  # restarts would call a slow model too often
    else:
        restart_search(solver)
        changes = np.count_nonzero(solver.best, axis=1)
        long_search(solver, np.union1d(solver.unsolved, np.flatnonzero(changes >= MANY_CHANGES)))


def restart_search(solver: Solver) -> None:
    """Many short runs. docs/method.md has a table of the phases."""
    n, d = solver.best.shape
    for part in slices(n, max(_CELLS_AT_ONCE // d, _LEAST_ROWS)):
        _restart(solver, np.arange(part.start, part.stop))
    unsolved = solver.unsolved
    for part in slices(len(unsolved), _RETRY_CELLS // d):
        _retry(solver, unsolved[part])
    if solver.deltas.axes.has_steps:
        solver.run(_grid_neighbours(solver, np.arange(n)), _SCREENING)


def _restart(solver: Solver, rows: Ints) -> None:
    first = solver.run([unchanged(solver, rows), _numbers_only(solver, rows)], _FIRST_RUN)
    first_best, swaps_suffice = best_of([first], 1), _swaps_suffice(solver)

    starts = [
        _without_moves(solver, rows, first_best.delta[0], and_all=not swaps_suffice),
        _coarse_steps(solver, rows),
        _target_neighbours(solver, rows, 0, _first_neighbours(solver)),
    ]
    results = [first, solver.run(starts, _SCREENING)]
    if swaps_suffice:
        results = [_refine(solver, rows, best_of(results, _HELD), _ON_SUPPORT)]
    else:
        results = [_refine(solver, rows, best_of(results, _REFINED))]
        results += _second_round(solver, rows, best_of(results, 1), first_best.support_hash)
    if solver.setup.swaps is not None:
        _refine(solver, rows, _after_swaps(solver, rows, results), _POLISH, _GAIN_OF_POLISH)


def _after_swaps(solver: Solver, rows: Ints, results: list[RunResults]) -> RunResults:
    """The best results, once the swaps of the best few have been run, and then their swaps."""
    probed = best_of(results, _PROBED)
    swaps = _swaps(solver, rows, probed, probed.merit < np.inf, _SWAPS)
    best = best_of([*results, solver.run(swaps, _ON_SUPPORT)], _POLISHED)
    is_new = _starts.newcomers(best, probed, *solver.setup.metric, _GAIN_OF_SECOND_SWAP)
    if is_new is None:
        return best
    swaps = _swaps(solver, rows, best, is_new, _SECOND_SWAPS)
    return best_of([best, solver.run(swaps, _ON_SUPPORT)], _POLISHED)


def _first_neighbours(solver: Solver) -> int:
    """How many target rows every row starts from."""
    has_density, margin = solver.task.objective.density is not None, solver.margin
    if margin.is_linear and not has_density:  # the gradient is the same everywhere
        return 0
    is_plain = solver.setup.swaps is not None and not (has_density or margin.has_rivals)
    return _NEIGHBOURS_WITH_SWAPS if is_plain or _swaps_suffice(solver) else _NEIGHBOURS


def _swaps_suffice(solver: Solver) -> bool:
    """Whether any support is a few swaps from another, with no level, grid or price to weigh."""
    task = solver.task
    return (
        solver.setup.swaps is not None
        and task.rules.max_changes <= _FEW_CHANGES
        and task.box.domain.is_continuous
        and not (task.objective.lp or task.rules.ball or solver.margin.has_rivals)
    )


def _refine(
    solver: Solver,
    rows: Ints,
    results: RunResults,
    schedule: list[Step] = _REFINEMENT,
    gain: float = _EXPECTED_GAIN,
) -> RunResults:
    """Go on from the results that may yet beat the row's best valid iterate."""
    wanted = _starts.promising(results, rows, solver.score, *solver.setup.metric, gain)
    return solver.run(Starts(rows, results.delta, wanted=wanted), schedule)


def _second_round(solver: Solver, rows: Ints, best: RunResults, tried: Floats) -> list[RunResults]:
    """Runs from `best` without its moves, unless it has the support `tried`, and to corners."""
    results, again = [], _without_moves(solver, rows, best.delta[0])
    if np.count_nonzero(wanted := again.wanted & (best.support_hash != tried)):
        screened = solver.run(again._replace(wanted=wanted), _SCREENING)
        results.append(_refine(solver, rows, best_of([screened], _REFINED_AGAIN)))
    if solver.margin.has_rivals:
        starts = [Starts(rows, best.delta), unchanged(solver, rows)]
        corners = solver.with_two_planes().run(starts, _TWO_PLANE_STEPS)
        results.append(solver.run(Starts(rows, corners.delta), _FEASIBILITY_AT_CORNERS))
    return results


def _retry(solver: Solver, rows: Ints) -> None:
    """More starts, from further away, for unsolved rows."""
    tried = _first_neighbours(solver)
    far = _target_neighbours(solver, rows, tried, _NEIGHBOURS + _FURTHER_NEIGHBOURS - tried)
    screened = solver.run([_box_ends(solver, rows), far], _SCREENING)
    refined = _refine(solver, rows, best_of([screened], _REFINED_UNSOLVED))
    _seek_feasibility(solver, rows, best_of([refined], 1).delta)
    if solver.task.objective.lp or solver.task.objective.own_penalty is not None:
        _retry_without_penalty(solver, rows)


def _retry_without_penalty(solver: Solver, rows: Ints) -> None:
    """Find a valid row under a cap in the penalty's place, and then refine it with the penalty.

    Where too few changes almost reach the boundary, the linearised margin says that they will, so
    no step pays the penalty for the further change that is needed.
    """
    most = solver.task.rules.max_changes
    for cap in sorted({min(cap, most) for cap in (*_CAPS_WITHOUT_PENALTY, most)}):
        rows = rows[~solver.has_valid[rows]]
        able = rows[solver.task.box.forced[rows].sum(axis=1) <= cap]
        if len(able):
            capped = solver.without_penalty(cap)
            results = capped.run(unchanged(capped, able), _SCREENING + _REFINEMENT)
            _seek_feasibility(capped, able, results.delta)
            starts = Starts(able, capped.best[None, able], wanted=capped.has_valid[None, able])
            solver.run(starts, _REFINEMENT)


def _seek_feasibility(solver: Solver, rows: Ints, delta: Floats) -> None:
    """Seek validity alone, for the rows that still lack it."""
    solver.run(Starts(rows, delta, wanted=~solver.has_valid[None, rows]), _FEASIBILITY_STEPS)


# The kinds of start.


def _numbers_only(solver: Solver, rows: Ints) -> Starts:
    """The row with its levels pinned. Otherwise one large change of level can hide small moves."""
    embedding = solver.task.objective.embedding
    if embedding.width == embedding.n_ranked:
        return NO_STARTS
    return unchanged(solver, rows)._replace(pinned=~embedding.is_number)


def _without_moves(solver: Solver, rows: Ints, best: Floats, and_all: bool = True) -> Starts:
    """`best` with each of its largest moves pinned at 0 in turn, and perhaps with all of them."""
    count = min(solver.task.rules.max_changes, _MOST_DROPPED)
    delta, pinned, wanted = _starts.without_moves(best, count, and_all)
    return Starts(rows, delta, pinned, wanted=wanted)


def _swaps(solver: Solver, rows: Ints, results: RunResults, which: Bools, count: int) -> Starts:
    """Some results with one move given to another feature, where the model favours that most."""
    if (axes := solver.deltas.axes).levels:  # only a number's move is swapped
        which = which & results.delta.any(axis=2, where=~axes.is_listed)
    probed = solver.probe_swaps(Starts(rows, results.delta, wanted=which))
    delta, pinned, wanted = _starts.swapped(
        results, probed, *solver.setup.metric, _GAIN_OF_SWAP, count
    )
    return Starts(rows, delta, pinned, not solver.deltas.axes.has_grids, wanted)


def _target_neighbours(solver: Solver, rows: Ints, skip: int, count: int) -> Starts:
    """The nearest target rows, where the gradients see another part of the boundary."""
    task, deltas = solver.task, solver.deltas
    count = min(skip + count, len(task.target_rows))
    if count <= skip:
        return NO_STARTS
    centres, ends = solver.setup.targets
    queries = solver.points.take(rows, axis=0)[:, : task.objective.embedding.density_width]
    picks = np.ascontiguousarray(centres.nearest(queries, count, task.threads)[:, skip:])
    return Starts(rows, deltas.to_rows(ends, picks, rows), legal=False)


def _box_ends(solver: Solver, rows: Ints) -> Starts:
    """One feature pinned at an end of its box."""
    d = solver.best.shape[1]
    return _single_moves(solver, rows, np.full(d, np.inf), min(_MOST_ENDS, 2 * d))


def _coarse_steps(solver: Solver, rows: Ints) -> Starts:
    """One feature pinned a step along a coarse grid, a move that the prox can miss at every γ."""
    if not solver.deltas.axes.has_grids:
        return NO_STARTS
    steps = solver.task.box.step / solver.task.objective.embedding.scale
    steps[steps <= _COARSE * solver.unit] = 0
    count = min(_MOST_COARSE_STEPS, 2 * int(np.count_nonzero(steps)))
    return _single_moves(solver, rows, steps, count) if count else NO_STARTS


def _single_moves(solver: Solver, rows: Ints, steps: Floats, count: int) -> Starts:
    """Of the single moves by `steps`, those that the margin's slope favours most."""
    deltas = solver.deltas
    centres, box = deltas.grid_offset.take(rows, axis=0), deltas.box_of(rows)
    delta, pinned, wanted = _starts.single_moves(centres, steps, *box, solver.slopes(rows), count)
    return Starts(rows, delta, pinned, False, wanted)


def _grid_neighbours(solver: Solver, rows: Ints) -> Starts:
    """The best δ with one move on a grid pinned a little longer or shorter.

    A step picks a grid point by the linearised margin. These try nearby ones on the model itself.
    """
    deltas, is_category = solver.deltas, solver.task.objective.embedding.is_category
    best, box = solver.best.take(rows, axis=0), deltas.box_of(rows)
    delta, pinned, wanted = _starts.shifted_on_grids(
        best, deltas.axes.steps, *box, is_category, _MOST_SHIFTED, _GRID_SHIFT, ON_GRID
    )
    # A neighbouring level may be one that the constraints leave out.
    legal = not np.count_nonzero(deltas.axes.is_listed > is_category)
    return Starts(rows, delta, pinned, legal, wanted)
