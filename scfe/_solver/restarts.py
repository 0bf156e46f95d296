"""Many short runs from different starts.

Most poor answers change the wrong variables, so the steps go on finding supports, and only the best
few are refined. Each row keeps its best valid iterate. The phases start from:

1. First run: the row itself, and on a mixed table also with its levels pinned.
2. Screening: the best so far without each of its largest moves and without all of them, the
   nearest target rows, and steps along coarse grids.
3. Refinement: the best supports that may still win, with steps that shrink.
4. Second round: a new best without its moves.
5. Corners, with several rival classes: a mixture of the last two linearisations.
6. Swaps, which give one of the largest moves to another number at the same cost. A tangent would
   misjudge so long a move, so the model scores them, and their steps then keep their support.
7. Polish: the best supports after swaps.
8. Retry, for unsolved rows: the ends of the box, more target rows, and feasibility steps.
9. Grid neighbours: the best answer with one move a little longer or shorter.

At one or two changes of continuous features and two classes, swaps replace most of the other work,
which leaves about 35 gradients a row. A very wide table, a network on curves, or a model's own
gradients of over 64 numbers, gets no swaps.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scfe import _starts
from scfe._rows import slices
from scfe._solver import starts
from scfe._solver.problem import Problem
from scfe._solver.runs import CompiledProblem, RunResults, Runs, Starts, best_of
from scfe._solver.steps import OVERSHOOT, TOLERANCE, Step, StepKind
from scfe._solver.two_planes import TwoPlanes
from scfe._typing import Floats, Ints

# Schedules of the restarts. In each, more steps give closer answers, at one gradient a start.
# They are too short for momentum to build up, so only the feasibility steps have any.
_FULL_STEP = Step(tolerance=TOLERANCE)
_SCREENING = [_FULL_STEP] * 3  # enough to rank the starts by merit
# A step that may change its support often leaves the best one, which its tangent underrates.
_HELD_STEP = Step(StepKind.FIXED_SUPPORT, tolerance=TOLERANCE)
_ON_SUPPORT = [_HELD_STEP] * 2
# After a step of under this length, the density's bound is as good as q̂. More lengthens answers.
_SHORT = 0.3


def _shrinking(first: float, last: float, count: int, free_above: float = 1.0) -> list[Step]:
    """An optimum often lies on a kink of the boundary, which full steps jump across."""
    steps = []
    for length in np.geomspace(first, last, count).tolist():
        kind = StepKind.SOLVE_GAMMA if length > free_above else StepKind.FIXED_SUPPORT
        step = Step(kind, length, OVERSHOOT, tolerance=TOLERANCE * length)
        steps.append(step._replace(keeps_bound=length < _SHORT))
    return steps


REFINEMENT = [_FULL_STEP] * 2 + _shrinking(0.5, 0.05, 5, free_above=0.2)
# On one support. The last steps only land on the boundary, and no run goes on from there.
_POLISH = [*_shrinking(0.7, 0.029, 4), Step(StepKind.EVALUATE)]
_TWO_PLANE_STEPS = [_FULL_STEP] * 8
# Steps so short that the objective hardly pulls on them, so they only raise the margin. They enter
# a narrow wedge of valid rows between rival classes, across which longer steps zigzag.
_FEASIBILITY_STEPS = [Step(length=0.002, overshoot=OVERSHOOT, momentum=1.0, tolerance=1e-6)] * 40
_FEASIBILITY_AT_CORNERS = _FEASIBILITY_STEPS[:6]  # few, since a corner is nearly valid already

# Numbers of starts for a row. In each, more miss the best support less often, at one run a start.
_NEIGHBOURS, _FURTHER_NEIGHBOURS = 6, 16  # target rows: for every row, and more for an unsolved one
_NEIGHBOURS_WITH_SWAPS = 3  # fewer, where swaps find most of the other supports
_SECOND_SWAPS = 3
_REFINED, _REFINED_AGAIN, _REFINED_UNSOLVED = 5, 2, 6  # supports: in each round, and in a retry
_PROBED, _HELD = 2, 4  # supports: probed for swaps, and held before that
# Up to this cap, the swaps of a few supports cover most others, and steps need not look for any.
_FEW_CHANGES = 2
_CAPS_WITHOUT_PENALTY = 2, 3, 4, 8  # tried in turn, for an unsolved row

# A result goes on unless its merit is worse than the row's best by this share of its squared
# distance. More spends steps on more results that go on to lose.
_EXPECTED_GAIN, _GAIN_OF_POLISH = 0.5, 0.15
_GAIN_OF_SWAP, _GAIN_OF_SECOND_SWAP = 0.2, 0.1
# For distance alone, many supports are nearly as good as the best, so more swaps are tried.
_BREADTH_WITHOUT_DENSITY = 1.6
# The rows that are searched at once. More save Python calls, and their starts outgrow the cache.
_CELLS_AT_ONCE, _LEAST_ROWS = 1 << 14, 256
_RETRY_CELLS = 1 << 15  # in the unsolved rows retried at once: more saves calls, and costs memory


class _Phases(NamedTuple):
    """The steps and the counts that depend on the kind of problem."""

    first_run: list[Step]  # enough to find a first support
    screening: list[Step]
    n_swaps: int
    n_polished: int  # supports


_USUAL = _Phases([_FULL_STEP] * 2, _SCREENING, n_swaps=5, n_polished=3)
# A KDE is most of a step's work. Where it balances the distance and swaps suffice, screening ends
# on its bound, and more swaps make up for that. Elsewhere these would lengthen the answers.
_UNDER_KDE = _Phases(
    [_FULL_STEP, _HELD_STEP],
    [_FULL_STEP, _FULL_STEP._replace(keeps_bound=True), _HELD_STEP],
    n_swaps=7,
    n_polished=2,
)


def restart_search(runs: Runs) -> None:
    n, d = runs.best.shape
    for part in slices(n, max(_CELLS_AT_ONCE // d, _LEAST_ROWS)):
        _restart(runs, np.arange(part.start, part.stop))
    unsolved = runs.unsolved
    for part in slices(len(unsolved), _RETRY_CELLS // d):
        _retry(runs, unsolved[part])
    if runs.variables.any_grid or runs.variables.any_ordered_levels:
        runs.run(starts.grid_neighbours(runs), _SCREENING)


def _restart(runs: Runs, rows: Ints) -> None:
    swaps_suffice = _swaps_suffice(runs)
    phases = _UNDER_KDE if swaps_suffice and _kde_balances_distance(runs.problem) else _USUAL
    first = runs.run([runs.unchanged(rows), starts.numbers_only(runs, rows)], phases.first_run)
    first_best = best_of([first], 1)

    others = [
        starts.without_moves(runs, rows, first_best, and_all=not swaps_suffice),
        starts.coarse_steps(runs, rows),
        starts.target_neighbours(runs, rows, 0, _first_neighbours(runs)),
    ]
    results = [first, runs.run(others, phases.screening)]
    if swaps_suffice:
        results = [_refine(runs, rows, best_of(results, _times(runs, _HELD)), _ON_SUPPORT)]
    else:
        results = [_refine(runs, rows, best_of(results, _times(runs, _REFINED)))]
        results += _second_round(runs, rows, best_of(results, 1), first_best.support_hash)
    if runs.compiled.has_swaps:
        _refine(runs, rows, _after_swaps(runs, rows, results, phases), _POLISH, _GAIN_OF_POLISH)


def _after_swaps(runs: Runs, rows: Ints, results: list[RunResults], phases: _Phases) -> RunResults:
    """The best results, once the swaps of the best few have been run, and then their swaps."""
    breadth = 1.0 if runs.problem.density is not None else _BREADTH_WITHOUT_DENSITY
    probed = best_of(results, _times(runs, breadth * _PROBED))
    n_swaps, gain = _times(runs, breadth * phases.n_swaps), breadth**2 * _GAIN_OF_SWAP
    swaps = starts.swaps(runs, rows, probed, probed.merit < np.inf, n_swaps, gain)
    best = best_of([*results, runs.run(swaps, _ON_SUPPORT)], _times(runs, phases.n_polished))
    is_new = _starts.newcomers(best, probed, _GAIN_OF_SECOND_SWAP)
    at = np.flatnonzero(is_new.any(axis=0))
    if len(at):
        some = best.of_rows(at)
        swaps = starts.swaps(runs, rows[at], some, is_new.take(at, axis=1), _SECOND_SWAPS, gain)
        some = best_of([some, runs.run(swaps, _ON_SUPPORT)], len(best.delta))
        best.delta[:, at], best.ranks[..., at] = some
    return best


def _first_neighbours(runs: Runs) -> int:
    """How many target rows every row starts from."""
    has_density, margin = runs.problem.density is not None, runs.problem.margin
    if margin.is_linear and not has_density:  # the gradient is the same everywhere
        return 0
    is_plain = runs.compiled.has_swaps and not (has_density or margin.has_rivals)
    count = _NEIGHBOURS_WITH_SWAPS if is_plain or _swaps_suffice(runs) else _NEIGHBOURS
    return _times(runs, count)


def _times(runs: Runs, count: float) -> int:
    """The counts of the phases multiply each other, so each takes the root of the effort."""
    return max(round(count * math.sqrt(runs.budget.effort)), 1)


def _swaps_suffice(runs: Runs) -> bool:
    """Whether any support is a few swaps from another, with no level, grid or price to weigh."""
    problem, variables = runs.problem, runs.variables
    return (
        runs.compiled.has_swaps
        and problem.max_changes <= _FEW_CHANGES
        and not (variables.n_listed or variables.any_grid)
        and problem.penalty is None
        and problem.ball is None
        and not problem.margin.has_rivals
    )


def _kde_balances_distance(problem: Problem) -> bool:
    """Whether the two terms curve about alike, as they do at the default weight."""
    density = problem.density
    if density is None or density.floor is not None or not density.term.is_kde:
        return False
    ratio = density.weight * density.curvature.mean() / (2 * (problem.costs**2).mean())
    return bool(1 <= ratio <= 2)


def _refine(
    runs: Runs,
    rows: Ints,
    results: RunResults,
    schedule: list[Step] = REFINEMENT,
    gain: float = _EXPECTED_GAIN,
) -> RunResults:
    """Go on from the results that may yet beat the row's best valid iterate."""
    wanted = _starts.promising(results, rows, runs.score, gain)
    return runs.run(Starts(rows, results.delta, wanted=wanted), schedule)


def _second_round(runs: Runs, rows: Ints, best: RunResults, tried: Floats) -> list[RunResults]:
    """Runs from `best` without its moves, unless it has the support `tried`, and to corners."""
    results = []
    again = starts.without_moves(runs, rows, best)
    wanted = again.wanted & (best.support_hash != tried)
    if np.count_nonzero(wanted):
        screened = runs.run(again._replace(wanted=wanted), _SCREENING)
        results.append(_refine(runs, rows, best_of([screened], _REFINED_AGAIN)))
    if runs.problem.margin.has_rivals:
        both = [Starts(rows, best.delta), runs.unchanged(rows)]
        corners = runs.run(both, _TWO_PLANE_STEPS, TwoPlanes(runs.margin, runs.problem))
        results.append(runs.run(Starts(rows, corners.delta), _FEASIBILITY_AT_CORNERS))
    return results


def _retry(runs: Runs, rows: Ints) -> None:
    """More starts, from further away, for unsolved rows."""
    tried = _first_neighbours(runs)
    far = starts.target_neighbours(runs, rows, tried, _NEIGHBOURS + _FURTHER_NEIGHBOURS)
    screened = runs.run([starts.box_ends(runs, rows), far], _SCREENING)
    refined = _refine(runs, rows, best_of([screened], _REFINED_UNSOLVED))
    _seek_feasibility(runs, rows, best_of([refined], 1).delta)
    if runs.problem.penalty is not None:
        _retry_without_penalty(runs, rows)


def _retry_without_penalty(runs: Runs, rows: Ints) -> None:
    """Find a valid row under a cap in the penalty's place, and then refine it with the penalty.

    Where too few changes almost reach the boundary, the linearised margin says that they will, so
    no step pays the penalty for the further change that is needed.
    """
    most = runs.problem.max_changes
    for cap in sorted({min(cap, most) for cap in (*_CAPS_WITHOUT_PENALTY, most)}):
        rows = rows[~runs.has_valid[rows]]
        able = rows[runs.batch.forced[rows].sum(axis=1) <= cap]
        if not len(able):
            continue
        problem = replace(runs.problem, penalty=None, max_changes=cap)
        capped = Runs(CompiledProblem(problem, runs.compiled.dtype), runs.batch, runs.budget)
        results = capped.run(capped.unchanged(able), _SCREENING + REFINEMENT)
        _seek_feasibility(capped, able, results.delta)
        valid = Starts(able, capped.best[None, able], wanted=capped.has_valid[None, able])
        runs.run(valid, REFINEMENT)


def _seek_feasibility(runs: Runs, rows: Ints, delta: Floats) -> None:
    """Seek validity alone, for the rows that still lack it."""
    runs.run(Starts(rows, delta, wanted=~runs.has_valid[None, rows]), _FEASIBILITY_STEPS)
