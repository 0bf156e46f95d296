"""Runs schedules from many starts a row, and keeps each row's best valid iterate."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from scfe._kernels.block import Block, Shape, batches
from scfe._penalties import Lp, LpBall
from scfe._search.gradient.apg import Prox, Step, descend
from scfe._search.gradient.custom_penalty import CustomProx
from scfe._search.gradient.leads import Leads, Starts
from scfe._search.gradient.margins import Margin
from scfe._search.gradient.problem import Moves, Problem
from scfe._search.task import Found, Task
from scfe._typing import Bools, Floats, Ints

_STARTS_A_BLOCK = 1024  # about what the second-level cache holds of a small table
_UNDER_FLOOR = 1e200  # ranks any row that meets the floor ahead of any that does not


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
        self._launch, self._harvest = [self.problem.stage("launch")], [self.problem.stage("harvest")]
        self.terms = [margin.term(dtype, offsets is not None)]
        self._work = margin.work + self.problem.work
        if density is not None:
            self.terms.append(density.term(dtype, exact=objective.floor is not None))
            self._work += density.work(exact=objective.floor is not None)
        self.prox: Prox = self.problem
        if not isinstance(objective.penalty, Lp | LpBall | None):
            self.prox = CustomProx(objective.penalty, objective, self.problem, unit)
        self.best: Floats = np.zeros(task.codes.shape, dtype)
        self.score: Floats = np.full(n, np.inf)

    @property
    def unsolved(self) -> Ints:
        """The rows with no valid iterate yet, or none that meets the floor."""
        return np.flatnonzero(self.score >= _UNDER_FLOOR)

    def launch(self, rows: Ints, delta: Floats, hold: Bools, legal: Bools, gamma: Floats) -> Block:
        """A block with one start for each entry of `rows`."""
        block = Block(self._shape, self.dtype, len(rows), self.task.threads)
        block.write("origin", self._rows, rows)
        block.write("delta", delta)
        block.write("hold", hold)
        block.write("legal", legal)
        block.write("gamma", gamma)
        block.run(self._launch)
        return block

    def slopes(self, rows: Ints) -> Floats:
        """The margin's slope along each number of the unchanged rows, and 0 for other features."""
        embedding, zeros = self.task.objective.embedding, np.zeros((len(rows), self.best.shape[1]))
        block = self.launch(rows.astype(np.int64), zeros, zeros != 0, zeros[:, 0] == 0, zeros[:, 0])
        block.run(self.terms[0](block))
        return np.where(embedding.is_number, block.read("margin_grad")[:, embedding.coordinate], 0)

    def run(self, starts: Starts, schedule: Sequence[Step]) -> Leads:
        """Descend from every start that is wanted."""
        grid, d = starts.delta.shape[:2], starts.delta.shape[2]
        live = np.flatnonzero(_spread(starts.wanted, grid))
        rows = _spread(starts.rows.astype(np.int64), grid)[live]
        ends, best = starts.delta.reshape(-1, d).copy(), np.empty((grid[0] * grid[1], d), self.dtype)
        hold = _spread(starts.hold, starts.delta.shape).reshape(-1, d)
        legal, gamma = _spread(starts.legal, grid)[live], _spread(starts.gamma, grid)[live]
        if (forced := self.task.box.forced).any():
            legal &= ~(forced[rows] & (ends[live] == 0)).any(axis=1)

        merit, signature, value, under = np.full((4, len(ends)), np.inf)
        for part in batches(len(live), self._shape, self.dtype, self._work, _STARTS_A_BLOCK):
            at = part if len(live) == len(ends) else live[part]
            block = self.launch(rows[part], ends[at], hold[at], legal[part], gamma[part])
            in_time = takewhile(lambda _: not self.task.overdue, schedule)
            descend(block, self.terms, self.prox, in_time)
            block.run(self._harvest)
            ends[at], best[at] = block.read("delta"), block.read("best")
            merit[at], signature[at] = block.scalars("merit"), block.scalars("signature")
            value[at], under[at] = block.scalars("best_value"), block.scalars("best_under")

        score = np.where(under > 0, _UNDER_FLOOR * (1 + under), value).reshape(grid)
        if len(live):
            self._keep(starts.rows, best, score)
        return Leads(ends.reshape(*grid, d), merit.reshape(grid), signature.reshape(grid), score)

    def _keep(self, rows: Ints, best: Floats, score: Floats) -> None:
        better = np.flatnonzero(score.min(axis=0) < self.score[rows])
        winners = score[:, better].argmin(axis=0) * len(rows) + better
        self.best[rows[better]] = best.take(winners, axis=0)
        self.score[rows[better]] = score.take(winners)

    def found(self) -> Found:
        solved = np.isfinite(self.score)
        return Found(self.moves.codes(self.best, solved), solved, np.zeros(len(solved), bool))


def _spread(values: Any, shape: tuple[int, ...]) -> Any:
    """`values`, broadcast to `shape` and flat."""
    values = np.asarray(values)
    if values.shape == shape:
        return values.ravel()
    out = np.empty(shape, values.dtype)
    out[...] = values
    return out.ravel()
