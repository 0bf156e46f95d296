"""Runs schedules from many starts a row, and keeps each row's best valid iterate."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from scfe._kernels.block import Block, Shape, batches
from scfe._problem.task import Found, Task
from scfe._search.gradient.apg import Prox, Step, descend
from scfe._search.gradient.custom_penalty import CustomProx
from scfe._search.gradient.leads import Leads, Starts
from scfe._search.gradient.margins import Margin
from scfe._search.gradient.problem import Moves, Problem
from scfe._typing import Bools, Floats, Ints

_STARTS_A_BLOCK = 1536  # about what the second-level cache holds of a small table
_UNDER_FLOOR = 1e200  # ranks any row that meets the floor ahead of any that does not


class _Flat(NamedTuple):
    """`Starts` with one line for each start, in the search's dtype."""

    rows: Ints
    delta: Floats
    hold: Floats
    legal: Floats
    gamma: Floats


class Solver:
    """One task's APG runs. `best` and `score` hold each row's best valid δ and its objective."""

    def __init__(
        self,
        task: Task,
        margin: Margin,
        offsets: Floats | None,
        dtype: DTypeLike,
        clearance: float,
        unit: float,
    ) -> None:
        self.task, self.margin, self.dtype, self.unit = task, margin, np.dtype(dtype), unit
        objective, n = task.objective, len(task)
        embedding, density = objective.embedding, objective.density
        self.moves = moves = Moves(task)
        self.points = embedding.points(task.codes)
        self.offsets = np.empty((n, 0)) if offsets is None else margin.offsets(offsets)
        centres = np.empty((n, 0)) if density is None else density.centres(task.codes)
        fields = self.points, moves.lower, moves.upper, task.box.forced, moves.anchor
        with np.errstate(over="ignore"):
            self._rows = np.concatenate([*fields, centres, self.offsets], axis=1, dtype=dtype)
        widths = embedding.width, embedding.density_width, centres.shape[1], self.offsets.shape[1]
        self._shape = Shape(task.codes.shape[1], *widths)

        self.problem = Problem(task, moves, dtype, clearance, unit)
        self._launch, self._harvest = (
            [self.problem.stage("launch")],
            [self.problem.stage("harvest")],
        )
        self.terms = [margin.term(dtype, offsets is not None)]
        self._work = margin.work + self.problem.work
        if density is not None:
            self.terms.append(density.term(dtype, exact=objective.floor is not None))
            self._work += density.work(exact=objective.floor is not None)
        self.prox: Prox = self.problem
        if objective.own_penalty is not None:
            self.prox = CustomProx(objective.own_penalty, task, self.problem, unit)
        self.best: Floats = np.zeros(task.codes.shape, dtype)
        self.score: Floats = np.full(n, np.inf)

    @property
    def unsolved(self) -> Ints:
        """The rows with no valid iterate yet, or none that meets the floor."""
        return np.flatnonzero(self.score >= _UNDER_FLOOR)

    def unpriced(self, max_changes: int) -> Solver:
        """A twin whose changes cost only their distance, up to a cap."""
        twin = copy(self)
        objective = replace(self.task.objective, lp=None, own_penalty=None)
        twin.task = replace(
            self.task, objective=objective, rules=self.task.rules.with_cap(max_changes)
        )
        clearance = self.problem.clearance
        twin.prox = twin.problem = Problem(twin.task, self.moves, self.dtype, clearance, self.unit)
        twin.best, twin.score = np.zeros_like(self.best), np.full_like(self.score, np.inf)
        return twin

    def launch(self, starts: Starts) -> Block:
        """One block of all the starts, ready for its first step."""
        flat = self._flattened(starts)
        return self._block(flat, np.arange(len(flat.rows)))

    def slopes(self, rows: Ints) -> Floats:
        """The margin's slope along each number of the unchanged rows, and 0 for other features."""
        embedding = self.task.objective.embedding
        block = self.launch(Starts(rows, np.zeros_like(self.best[None, rows])))
        block.run(self.terms[0](block))
        return np.where(embedding.is_number, block.read("margin_grad")[:, embedding.coordinate], 0)

    def run(self, starts: Starts, schedule: Sequence[Step]) -> Leads:
        """Descend from every start that is wanted."""
        grid, flat = starts.delta.shape[:2], self._flattened(starts)
        live = self._live(flat, _spread(starts.wanted, grid, bool).ravel())
        best, ranks = np.empty_like(flat.delta), np.full((len(flat.rows), 4), np.inf, self.dtype)
        for part in batches(len(live), self._shape, self.dtype, self._work, _STARTS_A_BLOCK):
            block = self._block(flat, at := live[part])
            in_time = takewhile(lambda _: not self.task.overdue, schedule)
            descend(block, self.terms, self.prox, in_time)
            block.run(self._harvest)
            block.gather(("delta", flat.delta, at), ("best", best, at), ("best_value", ranks, at))

        value, under, merit, signature = ranks.T.astype(np.float64, order="C").reshape(4, *grid)
        score = np.where(under > 0, _UNDER_FLOOR * (1 + under), value)
        if len(live):
            self._keep(starts.rows, best, score)
        return Leads(flat.delta.reshape(starts.delta.shape), merit, signature, score)

    def _flattened(self, starts: Starts) -> _Flat:
        shape, dtype = starts.delta.shape, self.dtype
        rows = _spread(starts.rows, shape[:2], np.int64).ravel()
        delta = _spread(starts.delta, shape, dtype).reshape(len(rows), shape[2])
        hold = _spread(starts.hold, shape, dtype).reshape(delta.shape)
        legal = _spread(starts.legal, shape[:2], dtype).reshape(-1, 1)
        if (forced := self.task.box.forced).any():
            legal[(forced[rows] & (delta == 0)).any(axis=1)] = 0
        gamma = _spread(starts.gamma, shape[:2], dtype).reshape(-1, 1)
        return _Flat(rows, delta, hold, legal, gamma)

    def _live(self, flat: _Flat, wanted: Bools) -> Ints:
        """The wanted starts, but for those whose pinned moves would crowd out a forced one."""
        if (forced := self.task.box.forced).any():
            owed = forced[flat.rows] | ((flat.hold != 0) & (flat.delta != 0))
            wanted = wanted & (owed.sum(axis=1) <= self.task.rules.max_changes)
        return np.flatnonzero(wanted)

    def _block(self, flat: _Flat, at: Ints) -> Block:
        block = Block(self._shape, self.dtype, len(at), self.task.threads)
        block.scatter(
            ("origin", self._rows, flat.rows[at]),
            ("delta", flat.delta, at),
            ("hold", flat.hold, at),
            ("legal", flat.legal, at),
            ("gamma", flat.gamma, at),
        )
        block.run(self._launch)
        return block

    def _keep(self, rows: Ints, best: Floats, score: Floats) -> None:
        better = np.flatnonzero(score.min(axis=0) < self.score[rows])
        winners = score[:, better].argmin(axis=0) * len(rows) + better
        self.best[rows[better]] = best.take(winners, axis=0)
        self.score[rows[better]] = score.take(winners)

    def found(self) -> Found:
        solved = np.isfinite(self.score)
        return Found(self.moves.codes(self.best, solved), solved, np.full(len(solved), -np.inf))


def _spread(values: Any, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
    """A new array of `values`, broadcast to `shape`."""
    out = np.empty(shape, dtype)
    out[...] = values
    return out
