"""Runs schedules from many starts a row, and keeps each row's best valid iterate."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from scfe._kernels.block import Block, Shape, batches
from scfe._problem.objective import BELOW_FLOOR, VALUE, best_in_groups, precedes
from scfe._problem.task import Found, Task
from scfe._search.gradient.apg import Prox, Step, descend
from scfe._search.gradient.margins import Margin, ShiftedTerm, TwoPlaneTerm
from scfe._search.gradient.problem import CompiledProblem, CustomProx, DeltaSpace
from scfe._typing import Bools, Floats, Ints

# More starts in a block save Python calls, until it outgrows the second-level cache.
_STARTS_A_BLOCK = 1536
WORST_MERIT = 1e300  # stands in for an infinite merit, which `best` uses to mark what it has taken


class Starts(NamedTuple):
    """`delta` is (starts, rows, d). `pinned` broadcasts to that, and the rest to (starts, rows)."""

    rows: Ints
    delta: Floats
    pinned: Bools | bool = False  # features that keep their starting δ, even if that is 0
    legal: Bools | bool = True  # whether δ keeps to the grids and the cap
    wanted: Bools | bool = True  # the others are not run
    gamma: Floats | float = 0.0  # for the kinds of step that do not solve for it

    @staticmethod
    def join(groups: Sequence[Starts]) -> Starts:
        """Groups of starts for the same rows, as one."""
        groups = [group for group in groups if len(group.delta)] or groups[:1]
        if len(groups) == 1:
            return groups[0]
        delta = np.concatenate([group.delta for group in groups])
        pinned, first = np.empty(delta.shape, bool), 0
        legal, wanted = np.empty((2, *delta.shape[:2]), bool)
        for group in groups:
            part = slice(first, first := first + len(group.delta))
            pinned[part], legal[part], wanted[part] = group.pinned, group.legal, group.wanted
        return Starts(groups[0].rows, delta, pinned, legal, wanted)


class RunResults(NamedTuple):
    """Where starts ended, valid or not, as (starts, rows, ...)."""

    delta: Floats
    merit: Floats  # the objective plus a price on each violation: lower is better
    support_hash: Floats  # equal where the same features change, to the same levels
    value: Floats  # the objective of the start's best valid iterate, or infinity

    def best(self, count: int) -> RunResults:
        """Each row's best results that differ in support. Where they run out, merit is infinite."""
        merit, rows = np.minimum(self.merit, WORST_MERIT), np.arange(self.merit.shape[1])
        picks, merits = [], []
        for _ in range(min(count, len(merit))):
            picks.append(at := merit.argmin(axis=0) * len(rows) + rows)
            merits.append(merit.take(at))
            merit[self.support_hash == self.support_hash.take(at)] = np.inf
        at, flat = np.array(picks), self.delta.reshape(merit.size, -1)
        delta = flat.take(at, axis=0)
        return RunResults(delta, np.array(merits), self.support_hash.take(at), self.value.take(at))


class _Flat(NamedTuple):
    """`Starts` with one line for each start, in the search's dtype."""

    rows: Ints
    delta: Floats
    pinned: Floats
    legal: Floats
    gamma: Floats


class Solver:
    """One task's APG runs.

    `best` holds each row's best valid δ, and `score` its score as `Objective` defines one. The
    score is infinite until there is such a δ. `clearance` is the margin that each row aims at.
    """

    def __init__(
        self,
        task: Task,
        margin: Margin,
        offsets: Floats | None,
        dtype: DTypeLike,
        clearance: Floats,
        unit: float,
    ) -> None:
        self.task, self.margin, self.dtype, self.unit = task, margin, np.dtype(dtype), unit
        objective, n = task.objective, len(task)
        embedding, density = objective.embedding, objective.density
        self.deltas = deltas = DeltaSpace(task)
        self.points = embedding.points(task.codes)
        self.offsets = np.empty((n, 0)) if offsets is None else margin.offsets(offsets)
        centres = np.empty((n, 0)) if density is None else density.centres(task.codes)
        box = deltas.lower, deltas.upper, task.box.forced
        fields = self.points, *box, clearance[:, None], deltas.start_level  # in the order of a tile
        with np.errstate(over="ignore"):
            self._rows = np.concatenate([*fields, centres, self.offsets], axis=1, dtype=dtype)
        widths = embedding.width, embedding.density_width, centres.shape[1], self.offsets.shape[1]
        self._shape = Shape(task.codes.shape[1], *widths)

        self.problem = CompiledProblem(task, deltas, dtype, unit)
        self._initialise = [self.problem.stage("initialise")]
        self._collect = [self.problem.stage("collect")]
        self.terms = [margin.term(dtype, offsets is not None)]
        self._shifted = None
        if np.any(task.requirement.shift):
            self.terms[0] = self._shifted = ShiftedTerm(self.terms[0])
        self._work = margin.work + self.problem.work
        if density is not None:
            self.terms.append(density.term(dtype, exact=objective.floor is not None))
            self._work += density.work(exact=objective.floor is not None)
        self.prox: Prox = self.problem
        if objective.own_penalty is not None:
            self.prox = CustomProx(objective.own_penalty, task, self.problem, unit)
        self.best: Floats = np.zeros(task.codes.shape, dtype)
        self.score: Floats = np.full((n, 2), np.inf)

    @property
    def has_valid(self) -> Bools:
        """Which rows have a valid iterate, though it may be below the floor."""
        return np.isfinite(self.score[:, VALUE])

    @property
    def unsolved(self) -> Ints:
        """The rows with no valid iterate yet, or none that meets the floor."""
        return np.flatnonzero(self.score[:, BELOW_FLOOR] > 0)

    def without_penalty(self, max_changes: int) -> Solver:
        """A solver for the same rows with no penalty and this cap, which keeps its own answers."""
        other = copy(self)
        objective = replace(self.task.objective, lp=None, own_penalty=None)
        other.task = replace(
            self.task, objective=objective, rules=self.task.rules.with_cap(max_changes)
        )
        other.prox = other.problem = CompiledProblem(other.task, self.deltas, self.dtype, self.unit)
        other.best, other.score = np.zeros_like(self.best), np.full_like(self.score, np.inf)
        return other

    def with_two_planes(self) -> Solver:
        """A solver whose steps use `TwoPlaneTerm`, and which keeps its answers in this one."""
        other = copy(self)
        other.terms = [TwoPlaneTerm(self.terms[0], self.task.objective), *self.terms[1:]]
        return other

    def initialise(self, starts: Starts) -> Block:
        """One block of all the starts, ready for its first step."""
        flat = self._flattened(starts)
        return self._block(flat, np.arange(len(flat.rows)))

    def slopes(self, rows: Ints) -> Floats:
        """The margin's slope along each number of the unchanged rows, and 0 for other features."""
        embedding = self.task.objective.embedding
        block = self.initialise(Starts(rows, np.zeros_like(self.best[None, rows])))
        block.run(self.terms[0](block))
        return np.where(embedding.is_number, block.read("margin_grad")[:, embedding.coordinate], 0)

    def run(self, starts: Starts, schedule: Sequence[Step]) -> RunResults:
        """Descend from every start that is wanted."""
        grid, flat = starts.delta.shape[:2], self._flattened(starts)
        live = self._live(flat, np.full(grid, starts.wanted, bool).ravel())
        best, ranks = np.empty_like(flat.delta), np.full((len(flat.rows), 4), np.inf, self.dtype)
        for part in batches(len(live), self._shape, self.dtype, self._work, _STARTS_A_BLOCK):
            block = self._block(flat, at := live[part])
            in_time = takewhile(lambda _: not self.task.overdue, schedule)
            descend(block, self.terms, self.prox, in_time)
            block.run(self._collect)
            block.gather(
                ("delta", flat.delta, at), ("best", best, at), ("best_below_floor", ranks, at)
            )

        columns = ranks.T.astype(np.float64, order="C")
        if len(live):
            self._keep(starts.rows, best, columns[:2].T)
        value, merit, support_hash = columns[1:].reshape(3, *grid)
        return RunResults(flat.delta.reshape(starts.delta.shape), merit, support_hash, value)

    def _flattened(self, starts: Starts) -> _Flat:
        shape, dtype = starts.delta.shape, self.dtype
        rows = np.full(shape[:2], starts.rows, np.int64).ravel()
        delta = np.full(shape, starts.delta, dtype).reshape(len(rows), shape[2])
        pinned = np.full(shape, starts.pinned, dtype).reshape(delta.shape)
        legal = np.full(shape[:2], starts.legal, dtype).reshape(-1, 1)
        if (forced := self.task.box.forced).any():
            legal[(forced[rows] & (delta == 0)).any(axis=1)] = 0
        gamma = np.full(shape[:2], starts.gamma, dtype).reshape(-1, 1)
        return _Flat(rows, delta, pinned, legal, gamma)

    def _live(self, flat: _Flat, wanted: Bools) -> Ints:
        """The wanted starts, except those whose pinned and forced moves together exceed the cap."""
        if (forced := self.task.box.forced).any():
            moving = forced[flat.rows] | ((flat.pinned != 0) & (flat.delta != 0))
            wanted = wanted & (moving.sum(axis=1) <= self.task.rules.max_changes)
        return np.flatnonzero(wanted)

    def _block(self, flat: _Flat, at: Ints) -> Block:
        block = Block(self._shape, self.dtype, len(at), self.task.threads)
        block.scatter(
            ("origin", self._rows, flat.rows[at]),
            ("delta", flat.delta, at),
            ("pinned", flat.pinned, at),
            ("legal", flat.legal, at),
            ("gamma", flat.gamma, at),
        )
        block.run(self._initialise)
        if self._shifted is not None:
            self._shifted.shifts = np.take(self.task.requirement.shift, flat.rows[at])
        return block

    def _keep(self, rows: Ints, best: Floats, scores: Floats) -> None:
        """Keep each row's best start, if it beats the row's best so far."""
        n = len(rows)
        if self.task.objective.floor is None:  # the value alone decides, which needs no sort
            winners = scores[:, VALUE].reshape(-1, n).argmin(axis=0) * n + np.arange(n)
        else:
            winners = best_in_groups(np.arange(len(scores)) % n, scores)
        better = precedes(scores[winners], self.score.take(rows, axis=0))
        rows, winners = rows[better], winners[better]
        self.best[rows], self.score[rows] = best.take(winners, axis=0), scores[winners]

    def found(self) -> Found:
        solved = self.has_valid
        return Found(self.deltas.codes(self.best, solved), solved, np.full(len(solved), -np.inf))


def unchanged(solver: Solver, rows: Ints, count: int = 1) -> Starts:
    return Starts(rows, np.zeros((count, len(rows), solver.best.shape[1]), solver.dtype))
