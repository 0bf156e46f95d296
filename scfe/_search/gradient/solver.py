"""Runs schedules from many starts a row, and keeps each row's best valid iterate."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from scfe import _core, _starts
from scfe._kernels.arrays import Centres
from scfe._kernels.block import Block, Format, Shape, Stage
from scfe._problem.objective import BELOW_FLOOR, VALUE
from scfe._problem.task import Found, Task
from scfe._search.gradient.apg import Prox, Step, descend
from scfe._search.gradient.margins import Margin, NetworkMargin, ShiftedTerm, TwoPlaneTerm
from scfe._search.gradient.problem import CompiledProblem, CustomProx, DeltaSpace
from scfe._typing import Bools, Floats, Ints

# More starts in a block save Python calls, until it outgrows the second-level cache.
_STARTS_A_BLOCK = 1536
_NO_SCORE, _NO_BOUND = np.full((1, 2), np.inf), np.array([-np.inf])
# Swaps are probed if giving one move to every other number takes the work of fewer steps than this.
_MOST_STEPS_PROBING = 16


class Starts(NamedTuple):
    """`delta` is (starts, rows, d). `pinned` broadcasts to that, and the rest to (starts, rows)."""

    rows: Ints
    delta: Floats
    pinned: Bools | bool = False  # features that keep their starting δ, even if that is 0
    legal: Bools | bool = True  # whether δ keeps to the grids and the cap
    wanted: Bools | bool = True  # the others are not run
    gamma: Floats | float = 0.0  # for the kinds of step that do not solve for it


NO_STARTS = Starts(np.empty(0, np.int64), np.empty((0, 0, 0)))


class RunResults(NamedTuple):
    """Where starts ended, valid or not, as (starts, rows, ...)."""

    delta: Floats
    ranks: Floats  # `value`, `merit` and `support_hash`, on a first axis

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
        """Equal where the same features change, to the same levels."""
        return self.ranks[2]  # type: ignore[no-any-return]


def best_of(groups: Sequence[RunResults], count: int) -> RunResults:
    """Each row's best results that differ in support. Where they run out, merit is infinite."""
    return RunResults(*_starts.best_results(groups, count))


class Setup:
    """What a solver needs that no row affects, so that calls can share it."""

    def __init__(
        self, task: Task, margin: Margin, n_offsets: int, dtype: DTypeLike, unit: float
    ) -> None:
        objective, exact = task.objective, task.objective.floor is not None
        has_offsets = n_offsets > 0
        self.margin, self.dtype, self.unit = margin, np.dtype(dtype), unit
        self.problem = CompiledProblem(task, dtype, unit)
        self.metric = objective.costs**2, self.problem.axes.is_listed  # gives δ's squared distance
        self.terms = [margin.term(dtype, has_offsets)]
        self.work = margin.work + self.problem.work
        if objective.density is not None:
            self.terms.append(objective.density.term(dtype, exact=exact))
            self.work += objective.density.work(exact=exact)
        embedding, density = objective.embedding, objective.density
        n_centre = 0 if density is None else density.centres(task.codes[:1]).shape[1]
        widths = embedding.width, embedding.density_width, n_centre, n_offsets
        self.format = Format.of(Shape(task.codes.shape[1], *widths), dtype)
        self.block_size = self.format.block_size(self.work, _STARTS_A_BLOCK)
        self.swaps: Stage | None = None
        if isinstance(margin, NetworkMargin) and objective.own_penalty is None:
            n_numbers = int(np.count_nonzero(~self.problem.axes.is_listed))
            work = 2 * n_numbers * margin.probe_work
            if n_numbers > 1 and work < _MOST_STEPS_PROBING * self.work:
                self.swaps = self.problem.swaps_stage(
                    margin.stage(dtype, has_offsets), 3 * int(work)
                )
                self.probe_size = self.format.block_size(self.swaps.work, _STARTS_A_BLOCK)
        self.target_rows, self._embedding = task.target_rows, objective.embedding

    @cached_property
    def targets(self) -> tuple[Centres, Floats]:
        """The target rows as neighbours, and as `DeltaSpace.to_rows` takes them."""
        points = self._embedding.density_points(self.target_rows)
        return Centres(points, self.dtype), self.problem.axes.with_levels(self.target_rows)


class Solver:
    """One task's APG runs.

    `best` holds each row's best valid δ, and `score` its score as `Objective` defines one. The
    score is infinite until there is such a δ. `clearance` is the margin that each row aims at.
    """

    def __init__(self, task: Task, setup: Setup, offsets: Floats, clearance: Floats) -> None:
        self.task, self.setup, self.problem = task, setup, setup.problem
        self.margin, self.dtype, self.unit = setup.margin, setup.dtype, setup.unit
        objective, (n, d) = task.objective, task.codes.shape
        embedding, density = objective.embedding, objective.density
        self.deltas = deltas = DeltaSpace(task, self.problem.axes)
        self.points = embedding.points(task.codes)
        self.offsets = offsets
        centres = np.empty((n, 0)) if density is None else density.centres(task.codes)
        box = deltas.lower, deltas.upper, task.box.forced
        fields = self.points, *box, clearance[:, None], deltas.start_level  # in the order of a tile
        self._rows = _starts.side_by_side([*fields, centres, offsets], self.dtype)

        self._forced = np.ascontiguousarray(task.box.forced)
        self.terms, self._shifted = setup.terms, None
        if np.count_nonzero(task.requirement.shift):
            self._shifted = ShiftedTerm(self.terms[0])
            self.terms = [self._shifted, *self.terms[1:]]
        self.prox: Prox = self.problem
        if objective.own_penalty is not None:
            self.prox = CustomProx(objective.own_penalty, task, self.problem, self.unit)
        self.best: Floats = np.zeros((n, d))
        self.score: Floats = _NO_SCORE.repeat(n, axis=0)

    @property
    def has_valid(self) -> Bools:
        """Which rows have a valid iterate, though it may be below the floor."""
        return np.isfinite(self.score[:, VALUE])

    @property
    def unsolved(self) -> Ints:
        """The rows with no valid iterate yet, or none that meets the floor."""
        return self.score[:, BELOW_FLOOR].nonzero()[0]

    def without_penalty(self, max_changes: int) -> Solver:
        """A solver for the same rows with no penalty and this cap, which keeps its own answers."""
        other = copy(self)
        objective = replace(self.task.objective, lp=None, own_penalty=None)
        other.task = replace(
            self.task, objective=objective, rules=self.task.rules.with_cap(max_changes)
        )
        other.prox = other.problem = CompiledProblem(other.task, self.dtype, self.unit)
        other.best, other.score = np.zeros_like(self.best), np.full_like(self.score, np.inf)
        return other

    def with_two_planes(self) -> Solver:
        """A solver whose steps use `TwoPlaneTerm`, and which keeps its answers in this one."""
        other = copy(self)
        other.terms = [TwoPlaneTerm(self.terms[0], self.task.objective), *self.terms[1:]]
        return other

    def initialise(self, starts: Starts) -> Block:
        """One block of all the starts, ready for its first step."""
        parts = self._listed([starts]).parts(max(starts.delta.size, 1))
        return self._block(*parts[0][:2]) if parts else Block(self.setup.format, 0, 1)

    def slopes(self, rows: Ints) -> Floats:
        """The margin's slope along each number of the unchanged rows, and 0 for other features."""
        embedding = self.task.objective.embedding
        block = self.initialise(unchanged(self, rows))
        block.run(self.terms[0](block))
        slopes = block.read("margin_grad").take(embedding.coordinate, axis=1)
        return np.where(embedding.is_number, slopes, 0).astype(np.float64, copy=False)

    def run(self, starts: Starts | list[Starts], schedule: Sequence[Step]) -> RunResults:
        """Descend from every start that is wanted. A list holds groups of them for the same rows.

        A start whose pinned and forced moves together exceed the cap is not run.
        """
        run = self._listed(starts if isinstance(starts, list) else [starts])
        for rows, lines, ends, _ in run.parts(self.setup.block_size):
            block = self._block(rows, lines)
            descend(block, self.terms, self.prox, self._while_in_time(schedule))
            block.run(self.problem.collect)
            block.gather(("delta", ends, None))
        run.finish(self.best, self.score)
        return RunResults(run.delta, run.ranks)

    def probe_swaps(self, starts: Starts) -> Floats:
        """The field `swaps` at each start, as (starts, rows, ...). It needs `Setup.swaps`."""
        run, probe = self._listed([starts]), self.setup.swaps
        assert probe is not None
        swaps = np.empty((*starts.delta.shape[:2], _core.SWAPS_SIZE), self.dtype)
        swaps.fill(np.inf)
        for rows, lines, _, places in [] if self.task.overdue else run.parts(self.setup.probe_size):
            block = self._block(rows, lines)
            block.run([*[stage for term in self.terms for stage in term(block)], probe])
            block.gather(("swaps", swaps.reshape(-1, _core.SWAPS_SIZE), places))
        return swaps.astype(np.float64, copy=False)

    def _while_in_time(self, schedule: Sequence[Step]) -> Iterable[Step]:
        task = self.task
        if task.deadline == np.inf and task.cancelled is None:
            return schedule
        return takewhile(lambda _: not task.overdue, schedule)

    def _listed(self, groups: list[Starts]) -> _starts.Run:
        return _starts.Run(groups, self._forced, self.task.rules.max_changes, self.dtype)

    def _block(self, rows: Ints, lines: Floats) -> Block:
        block = Block(self.setup.format, len(rows), self.task.threads)
        block.scatter(("origin", self._rows, rows), ("pinned", lines, None))
        block.run(self.problem.initialise)
        if self._shifted is not None:
            self._shifted.shifts = np.take(self.task.requirement.shift, rows)
        return block

    def found(self) -> Found:
        codes = self.deltas.codes(self.best, is_single=self.dtype.itemsize == 4)
        return Found(codes, self.has_valid, _NO_BOUND.repeat(len(codes)))


def unchanged(solver: Solver, rows: Ints) -> Starts:
    return Starts(rows, np.zeros((1, len(rows), solver.best.shape[1])))
