"""Runs APG from many starts a row, and keeps each row's best valid iterate."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from scfe import _core, _starts
from scfe._solver.apg import descend
from scfe._solver.arrays import Centres
from scfe._solver.network import Perceptron
from scfe._solver.own_penalty import OwnPenaltyStepper
from scfe._solver.passes import MOST_NUMBERS, scored_swaps
from scfe._solver.problem import Batch, Budget, Problem, Solution
from scfe._solver.steps import Step, Stepper
from scfe._solver.terms import CallbackMargin, Evaluate, Term
from scfe._solver.tiles import Shape, Stage, TileFormat, Tiles
from scfe._typing import Bools, Floats, Ints

# More starts at once save Python calls and turns of the GIL, until their tiles outgrow the cache.
_STARTS_AT_ONCE = 8192
# Swaps are probed if giving one move to every other number takes the work of fewer steps than this.
_MOST_STEPS_PROBING = 16
_BELOW_FLOOR, _VALUE = 0, 1  # the columns of a score
_NO_SCORE = np.full((1, 2), np.inf)


class Starts(NamedTuple):
    """`delta` is (starts, rows, d). `pinned` broadcasts to that, and the rest to (starts, rows)."""

    rows: Ints
    delta: Floats
    pinned: Bools | bool = False  # variables that keep their starting δ, even if that is 0
    legal: Bools | bool = True  # whether δ keeps to the grids and the cap
    wanted: Bools | bool = True  # the others are not run
    gamma: Floats | float = 0.0  # for the kinds of step that do not solve for it


NO_STARTS = Starts(np.empty(0, np.int64), np.empty((0, 0, 0)))


class RunResults(NamedTuple):
    """Where starts ended, valid or not, as (starts, rows, ...)."""

    delta: Floats
    ranks: Floats  # `value`, `merit`, `support_hash` and the tiles' `squared_size`, on a first axis

    @property
    def value(self) -> Floats:
        """The objective of the start's best valid iterate, or infinity."""
        return self.ranks[0]  # type: ignore[no-any-return]

    @property
    def merit(self) -> Floats:
        """The objective plus a price on each violation: lower is better."""
        return self.ranks[1]  # type: ignore[no-any-return]

    @property
    def support_hash(self) -> Floats:
        """Equal where the same variables change, to the same levels."""
        return self.ranks[2]  # type: ignore[no-any-return]

    def of_rows(self, index: Ints) -> RunResults:
        return RunResults(self.delta.take(index, axis=1), self.ranks.take(index, axis=2))


def best_of(groups: Sequence[RunResults], count: int) -> RunResults:
    """Each row's best results that differ in support. Where they run out, merit is infinite."""
    delta, ranks = _starts.best_results(groups, count)
    return RunResults(delta, ranks)


class CompiledProblem:
    """A problem in one precision, ready for any batch. Threads may share it."""

    def __init__(self, problem: Problem, dtype: DTypeLike) -> None:
        self.problem, self.dtype = problem, np.dtype(dtype)
        variables = problem.variables
        terms: list[Term] = [problem.margin]
        if problem.density is not None:
            terms.append(problem.density.term)
        shape = Shape(
            n_features=len(problem.costs),
            width=variables.width,
            density_width=variables.density_width,
            n_centre=terms[-1].n_centre,
            n_offsets=problem.n_offsets,
        )
        self.format = TileFormat.of(shape, dtype)
        self.terms = [term.bind(self.format) for term in terms]
        if problem.own_penalty is None:
            self.stepper = Stepper(problem, dtype)
        else:
            self.stepper = OwnPenaltyStepper(problem, problem.own_penalty, dtype)
        work = self.stepper.work + sum(term.work for term in terms)
        self.starts_at_once = self.format.capacity(work, _STARTS_AT_ONCE)
        self.swap_probe = self._swap_probe(work)
        n_numbers = shape.n_features - variables.n_listed
        takes_passes = isinstance(problem.margin, CallbackMargin) and problem.own_penalty is None
        self.has_swaps = self.swap_probe is not None or (
            takes_passes and 2 <= n_numbers <= MOST_NUMBERS
        )
        self.margin_tolerance = np.full((1, 1), problem.margin_tolerance)

    def _swap_probe(self, step_work: int) -> Stage | None:
        """The stage of src/apg/swaps.h, where it can run and repays its work."""
        problem, margin = self.problem, self.problem.margin
        n_numbers = len(problem.costs) - problem.variables.n_listed
        if not isinstance(margin, Perceptron) or problem.own_penalty is not None or n_numbers < 2:
            return None
        work = 2 * n_numbers * margin.probe_work
        if work >= _MOST_STEPS_PROBING * step_work:
            return None
        network = margin.compiled(self.dtype, problem.n_offsets > 0)
        return Stage(_core.SwapsStage(self.stepper.data, network), 3 * int(work))

    @cached_property
    def target_centres(self) -> Centres:
        assert self.problem.targets is not None
        return Centres(self.problem.targets.points, self.dtype)


@dataclass(frozen=True)
class _LessClearance:
    """Evaluates a margin less each row's clearance, so that every row aims just above 0."""

    margin: Evaluate
    clearance: Floats

    def __call__(self, tiles: Tiles) -> None:
        self.margin(tiles)
        tiles.write("margin", tiles.scalars("margin") - self.clearance[tiles.rows])


class Runs:
    """The state of one batch's runs.

    `best` holds each row's best valid δ. Its `score` is how far it is below the floor, and then its
    objective. Both are infinite until there is such a δ.
    """

    def __init__(self, compiled: CompiledProblem, batch: Batch, budget: Budget) -> None:
        self.compiled, self.batch, self.budget = compiled, batch, budget
        self.problem, self.variables = compiled.problem, compiled.problem.variables
        in_tile_order = [
            batch.points,
            batch.lower,
            batch.upper,
            batch.forced,
            compiled.margin_tolerance,
            batch.anchors,
            batch.centres,
            batch.offsets,
        ]
        self._row_fields = _starts.side_by_side(in_tile_order, compiled.dtype)
        self._forced = np.ascontiguousarray(batch.forced)
        self._any_forced = bool(np.count_nonzero(batch.forced))
        self.margin, *self._other_terms = compiled.terms
        if np.count_nonzero(batch.clearance):
            self.margin = _LessClearance(self.margin, batch.clearance)
        self.best: Floats = np.zeros(batch.lower.shape)
        self.score: Floats = _NO_SCORE.repeat(len(self.best), axis=0)

    @property
    def has_valid(self) -> Bools:
        """Which rows have a valid iterate, though it may be below the floor."""
        return np.isfinite(self.score[:, _VALUE])

    @property
    def unsolved(self) -> Ints:
        """The rows with no valid iterate yet, or none that meets the floor."""
        return self.score[:, _BELOW_FLOOR].nonzero()[0]

    def is_overdue(self) -> bool:
        return self.budget.is_overdue is not None and self.budget.is_overdue()

    def solution(self) -> Solution:
        objective = self.score[:, _VALUE]
        return Solution(self.best, objective, np.isfinite(objective))

    def unchanged(self, rows: Ints) -> Starts:
        """One start for each of the rows, at δ = 0."""
        return Starts(rows, np.zeros((1, len(rows), self.best.shape[1]), self.compiled.dtype))

    def run(
        self,
        starts: Starts | list[Starts],
        schedule: Sequence[Step],
        margin: Evaluate | None = None,
    ) -> RunResults:
        """Descend from every start that is wanted. A list holds groups of them for the same rows.

        A start whose pinned and forced moves together exceed the cap is not run. `margin` takes
        the place of the problem's own.
        """
        compiled, terms = self.compiled, [margin or self.margin, *self._other_terms]
        run = self._listed(starts if isinstance(starts, list) else [starts])
        for rows, lines, ends, _ in run.parts(compiled.starts_at_once):
            tiles = self._tiles(rows, lines)
            descend(tiles, terms, compiled.stepper, self._while_in_time(schedule))
            compiled.stepper.collect(tiles)
            tiles.gather("delta", ends, is_last=True)
        run.finish(self.best, self.score)
        return RunResults(run.delta, run.ranks)

    def probe_swaps(self, starts: Starts, merit: Floats) -> Floats:
        """The field `swaps` at each start, as (starts, rows, ...). It needs `has_swaps`."""
        compiled, probe, margin = self.compiled, self.compiled.swap_probe, self.problem.margin
        swaps = np.empty((*starts.delta.shape[:2], _core.SWAPS_SIZE), compiled.dtype)
        swaps.fill(np.inf)
        if not self.is_overdue():
            at_once = compiled.format.capacity(probe.work if probe else 0, _STARTS_AT_ONCE)
            for rows, lines, _, places in self._listed([starts]).parts(at_once):
                tiles = self._tiles(rows, lines)
                for evaluate in (self.margin, *self._other_terms):
                    evaluate(tiles)
                if probe is not None:
                    probe(tiles)
                if isinstance(margin, CallbackMargin):
                    aim = self.batch.clearance[rows] + self.problem.margin_tolerance
                    tiles.write(
                        "swaps",
                        scored_swaps(self.problem, margin, tiles, merit.ravel()[places], aim),
                    )
                tiles.gather("swaps", swaps.reshape(-1, _core.SWAPS_SIZE), places, is_last=True)
        return swaps

    def tangents(self, starts: Starts) -> tuple[Floats, Floats]:
        """How far each start's margin is short of its aim, and its slope along each variable.

        A variable with slots has a slope of 0.
        """
        tiles = self.initialise(starts)
        self.margin(tiles)
        slopes = tiles.read("margin_grad").take(self.variables.coordinate, axis=1)
        slopes[:, self.variables.has_slots] = 0
        return self.problem.margin_tolerance - tiles.scalars("margin"), slopes

    def initialise(self, starts: Starts) -> Tiles:
        """All the starts at once, ready for their first step."""
        parts = self._listed([starts]).parts(max(starts.delta.size, 1))
        if not parts:
            return Tiles(self.compiled.format, 0, threads=1)
        rows, lines, _, _ = parts[0]
        return self._tiles(rows, lines)

    def _while_in_time(self, schedule: Sequence[Step]) -> Iterable[Step]:
        if self.budget.is_overdue is None:
            return schedule
        return takewhile(lambda _: not self.is_overdue(), schedule)

    def _listed(self, groups: list[Starts]) -> _starts.Run:
        cap, dtype = self.problem.max_changes, self.compiled.dtype
        return _starts.Run(groups, self._forced, self._any_forced, cap, dtype)

    def _tiles(self, rows: Ints, lines: Floats) -> Tiles:
        tiles = Tiles(self.compiled.format, len(rows), self.budget.threads)
        tiles.rows = rows
        tiles.scatter("origin", self._row_fields, rows)
        tiles.scatter("pinned", lines)
        self.compiled.stepper.initialise(tiles)
        return tiles
