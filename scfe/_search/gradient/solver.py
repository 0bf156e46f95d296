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
from scfe._search.gradient.margins import Margin
from scfe._search.gradient.problem import Moves, Problem
from scfe._search.task import Found, Task
from scfe._typing import Bools, Floats, Ints

_STARTS_A_BLOCK = 2048  # about what the second-level cache holds of a small table
_UNDER_FLOOR = 1e200  # ranks any row that meets the floor ahead of any that does not


class Starts(NamedTuple):
    """Some starts for each of some rows. The other fields broadcast to (starts, rows, d)."""

    rows: Ints
    delta: Floats
    hold: Bools | bool = False  # features pinned at their starting δ, which bans those at 0
    legal: Bools | bool = True  # (starts, rows, 1): whether δ keeps to the grids and the cap
    gamma: Floats | float = 0.0  # (starts, rows, 1), for the rules that do not solve for it

    @staticmethod
    def join(groups: Sequence[Starts]) -> Starts:
        """Groups of starts for the same rows, as one."""

        def joined(field: str, width: int) -> Any:
            shapes = ((*group.delta.shape[:2], width) for group in groups)
            fields = (getattr(group, field) for group in groups)
            return np.concatenate(list(map(np.broadcast_to, fields, shapes)))

        d = groups[0].delta.shape[2]
        return Starts(groups[0].rows, joined("delta", d), joined("hold", d), joined("legal", 1))


class Leads(NamedTuple):
    """Where starts got to, valid or not, as (starts, rows, ...). Lower merit is better."""

    delta: Floats
    merit: Floats
    signature: Floats  # equal where the same features change, to the same levels
    score: Floats  # the objective of the start's best valid iterate, or infinity

    def plus(self, others: Leads) -> Leads:
        return Leads(*map(np.concatenate, zip(self, others, strict=True)))

    def best(self, count: int) -> Floats:
        """The δ of each row's best leads that differ in support."""
        merit, rows = np.minimum(self.merit, 1e300), np.arange(self.merit.shape[1])
        picks = []
        for _ in range(min(count, len(merit))):
            picks.append(pick := merit.argmin(axis=0))
            merit[self.signature == self.signature[pick, rows]] = np.inf
        return np.asarray(self.delta[np.array(picks), rows])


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
        block.run([self.problem.stage("launch")])
        return block

    def slopes(self, rows: Ints) -> Floats:
        """The margin's slope along each number of the unchanged rows, and 0 for other features."""
        embedding, zeros = self.task.objective.embedding, np.zeros((len(rows), self.best.shape[1]))
        block = self.launch(rows.astype(np.int64), zeros, zeros != 0, zeros[:, 0] == 0, zeros[:, 0])
        block.run(self.terms[0](block))
        return np.where(embedding.is_number, block.read("margin_grad")[:, embedding.coordinate], 0)

    def run(self, starts: Starts, schedule: Sequence[Step]) -> Leads:
        """Descend from every start."""
        shape = starts.delta.shape
        n_starts, d = shape[0] * shape[1], shape[2]
        rows = np.tile(starts.rows.astype(np.int64), shape[0])
        delta = starts.delta.reshape(n_starts, d)
        hold = np.broadcast_to(starts.hold, shape).reshape(n_starts, d)
        legal = np.broadcast_to(starts.legal, (*shape[:2], 1)).ravel()
        if (forced := self.task.box.forced).any():
            legal = legal & ~(forced[rows] & (delta == 0)).any(axis=1)
        gamma = np.broadcast_to(starts.gamma, (*shape[:2], 1)).ravel()

        ends, best = np.empty((2, n_starts, d), self.dtype)
        merit, signature, value, under = np.empty((4, n_starts))
        harvest = [self.problem.stage("harvest")]
        for part in batches(n_starts, self._shape, self.dtype, self._work, _STARTS_A_BLOCK):
            block = self.launch(rows[part], delta[part], hold[part], legal[part], gamma[part])
            in_time = takewhile(lambda _: not self.task.overdue, schedule)
            descend(block, self.terms, self.prox, in_time)
            block.run(harvest)
            block.read("delta", ends[part])
            block.read("best", best[part])
            merit[part], signature[part] = block.scalars("merit"), block.scalars("signature")
            value[part], under[part] = block.scalars("best_value"), block.scalars("best_under")

        score = np.where(under > 0, _UNDER_FLOOR * (1 + under), value).reshape(shape[:2])
        self._keep(starts.rows, best.reshape(shape), score)
        return Leads(
            ends.reshape(shape), merit.reshape(shape[:2]), signature.reshape(shape[:2]), score
        )

    def _keep(self, rows: Ints, best: Floats, score: Floats) -> None:
        winner = score.argmin(axis=0)
        better = np.flatnonzero(score.min(axis=0) < self.score[rows])
        self.best[rows[better]] = best[winner[better], better]
        self.score[rows[better]] = score[winner[better], better]

    def found(self) -> Found:
        solved = np.isfinite(self.score)
        return Found(self.moves.codes(self.best, solved), solved, np.zeros(len(solved), bool))
