"""A task in the kernels' terms, and their answers back as codes."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike

from scfe import _core
from scfe._kernels.block import Block, Stage
from scfe._kernels.dispatch import kernels
from scfe._penalties import POWERS
from scfe._problem.task import Task
from scfe._search.gradient.apg import Step
from scfe._typing import Bools, Floats, Ints


class Moves:
    """Each row's possible δ.

    A number's δ is its scaled move. A listed feature's δ is its new level less its anchor: the
    level that it starts at, or a half-way one for a number that starts between its allowed values.
    """

    def __init__(self, task: Task) -> None:
        self._task, box, embedding = task, task.box, task.objective.embedding
        self.levels = {
            j: choices if embedding.is_number[j] else np.arange(embedding.n_levels[j], dtype=float)
            for j, choices in box.choices.items()
        }
        self.anchor = np.zeros(box.own.shape)
        if len(grids := np.flatnonzero(box.step)):
            own, step = box.own[:, grids], box.step[grids]
            offset = np.rint(own / step) * step - own
            offset[np.abs(offset) < 1e-6 * step] = 0
            self.anchor[:, grids] = offset / embedding.scale[grids]
        for j in self.levels:
            self.anchor[:, j] = self._level(j, box.own[:, j])
        self.lower, self.upper = self._towards(box.lower), self._towards(box.upper)

    def _level(self, j: int, codes: Floats) -> Floats:
        if not self._task.objective.embedding.is_number[j]:
            return codes
        values = self.levels[j]
        return (np.searchsorted(values, codes) + np.searchsorted(values, codes, "right") - 1) / 2

    def _positions(self, codes: Floats) -> Floats:
        """Rows on the axes that δ is measured along."""
        embedding = self._task.objective.embedding
        positions: Floats = (codes - embedding.centre) / embedding.scale
        for j in self.levels:
            positions[:, j] = self._level(j, codes[:, j])
        return positions

    def _towards(self, codes: Floats) -> Floats:
        """The δ that takes each row to its row of `codes`."""
        delta: Floats = (codes - self._task.box.own) / self._task.objective.embedding.scale
        for j in self.levels:
            delta[:, j] = self._level(j, codes[:, j]) - self.anchor[:, j]
        return delta

    def to_rows(self, codes: Floats, picks: Ints, rows: Ints, dtype: DTypeLike) -> Floats:
        """The δ from `rows` towards the rows `picks` of `codes`: in the box, if not legal."""
        delta: Floats = self._positions(codes).astype(dtype).take(picks, axis=0)
        delta -= self._positions(self._task.box.own[rows]).astype(dtype)
        if np.isnan(codes).any():
            delta[np.isnan(delta)] = 0
        np.maximum(delta, self.lower[rows].astype(dtype), out=delta)
        np.minimum(delta, self.upper[rows].astype(dtype), out=delta)
        return delta

    def codes(self, delta: Floats, solved: Bools) -> Floats:
        """The rows after `delta`, each changed cell on a value that its column can hold."""
        box, codes = self._task.box, self._task.codes.copy()
        rows, features = np.nonzero((delta != 0) & solved[:, None])
        moves, cells = delta[rows, features], (rows, features)
        values = box.own[cells] + moves * self._task.objective.embedding.scale[features]
        # A move that the box stopped ends exactly on its bound.
        values[moves >= self.upper[cells].astype(delta.dtype)] = np.inf
        values[moves <= self.lower[cells].astype(delta.dtype)] = -np.inf
        for j in self.levels.keys() & set(np.unique(features).tolist()) if self.levels else ():
            at = features == j
            values[at] = self.levels[j][np.rint(moves[at] + self.anchor[rows[at], j]).astype(int)]
        codes[cells] = box.snap(features, rows, values)
        return codes


class Problem:
    """What all the starts of a task share, compiled. Calling it takes the prox step."""

    def __init__(
        self, task: Task, moves: Moves, dtype: DTypeLike, clearance: float, unit: float
    ) -> None:
        objective, embedding = task.objective, task.objective.embedding
        lp, density, floor = objective.lp, objective.density, objective.floor
        features, positions, allowed = _describe_levels(task, moves)
        curvature = np.zeros(embedding.density_width) if density is None else density.curvature
        ball = task.rules.ball
        self.clearance, self._steps = clearance, dict[Step, Stage]()
        self._compiled = _core.Problem(
            kernels(dtype),
            features=features.astype(np.int64),
            squared_costs=(objective.costs**2).astype(dtype),
            grids=(task.box.step / embedding.scale).astype(dtype),
            tags=_tags(len(features)).astype(dtype),
            positions=positions.astype(dtype),
            allowed=allowed.astype(dtype),
            curvature=curvature.astype(dtype),
            width=embedding.width,
            max_changes=task.rules.max_changes,
            power=POWERS.index(term.p) if (term := lp or ball) else 0,
            penalty=0.0 if lp is None else lp.weight,
            radius=None if ball is None else ball.radius,
            density_weight=objective.weight,
            floor=floor,
            floor_clearance=(4e-4 + 1e-5 * abs(floor or 0)),
            clearance=clearance,
            unit=unit,
        )
        searches = 8 ** ((floor is not None) + (ball is not None))
        self.work = searches * (200 * len(features) + 60 * len(positions))

    def stage(self, name: str) -> Stage:
        """The stage "launch", "expand" or "harvest": see src/apg/iterate.h."""
        return Stage(_core.ProblemStage(self._compiled, name), 0)

    def step_stage(self, step: Step) -> Stage:
        if step not in self._steps:
            self._steps[step] = Stage(_core.ProblemStage(self._compiled, "step", *step), self.work)
        return self._steps[step]

    def __call__(self, block: Block, pending: list[Stage], step: Step) -> None:
        block.run([*pending, self.step_stage(step)], only_active=True)


@lru_cache(maxsize=16)
def _tags(n_features: int) -> Floats:
    """Unrelated numbers, whose sums tell supports apart."""
    return np.random.default_rng(0).uniform(1, 2, n_features)


def _describe_levels(task: Task, moves: Moves) -> tuple[Floats, Floats, Floats]:
    """Each feature's FeatureSpec, and each level's position and whether it is open."""
    embedding, listed = task.objective.embedding, sorted(moves.levels)
    n_levels = np.zeros(len(embedding.scale), np.int64)
    positions, allowed = [np.empty(0)], [np.empty(0)]
    for j in listed:
        levels = moves.levels[j]
        n_levels[j] = len(levels)
        positions.append((levels - embedding.centre[j]) / embedding.scale[j])
        allowed.append(np.zeros(len(levels)))
        allowed[-1][np.searchsorted(levels, task.box.choices[j])] = 1
    columns = embedding.coordinate, embedding.first_slot, np.cumsum(n_levels) - n_levels, n_levels
    return np.column_stack(columns), np.concatenate(positions), np.concatenate(allowed)
