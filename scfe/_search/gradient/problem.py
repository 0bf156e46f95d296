"""A task in the kernels' terms: each row's possible δ, and the prox step."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike

from scfe import _core
from scfe._kernels.block import Block, Stage
from scfe._kernels.dispatch import kernels
from scfe._penalties import POWERS, Penalty
from scfe._problem.task import Task
from scfe._search.gradient.apg import Step, StepKind
from scfe._typing import Bools, Floats, Ints

ON_GRID = 1e-6  # a number within this share of a step from a grid point is on it
# A step aims above the floor by the first, plus the second times the floor's rounding error. More
# survives more rounding in the log density, and lengthens the answers.
_FLOOR_CLEARANCE, _FLOOR_ROUNDINGS = 4e-4, 84
# With a user's own penalty, γ is sought this many doublings to either side of the one that moves δ
# by a unit. Each further bisection ends nearer the boundary, and calls the user's prox once more.
_DOUBLINGS, _BISECTIONS = 16, 22


class DeltaSpace:
    """Each row's possible δ, and the conversion between δ and codes.

    A number's δ is its scaled move. On a grid, it is `grid_offset` plus whole steps. A *listed*
    feature has a finite list of `levels`: a category, an ordinal or a number with allowed values.
    Its δ is its new level less its `start_level`, which ends in a half for a number that starts
    between two allowed values.
    """

    def __init__(self, task: Task) -> None:
        self._task, box, embedding = task, task.box, task.objective.embedding
        self.levels = {
            j: choices if embedding.is_number[j] else np.arange(embedding.n_levels[j], dtype=float)
            for j, choices in box.choices.items()
        }
        # No feature needs both, so they share one array, and one field of a tile.
        self.start_level = self.grid_offset = np.zeros(box.own.shape)
        if len(grids := np.flatnonzero(box.step)):
            own, step = box.own[:, grids], box.step[grids]
            offset = np.rint(own / step) * step - own
            offset[np.abs(offset) < ON_GRID * step] = 0
            self.grid_offset[:, grids] = offset / embedding.scale[grids]
        for j in self.levels:
            self.start_level[:, j] = self._level(j, box.own[:, j])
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
            delta[:, j] = self._level(j, codes[:, j]) - self.start_level[:, j]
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
            values[at] = self.levels[j][
                np.rint(moves[at] + self.start_level[rows[at], j]).astype(int)
            ]
        codes[cells] = box.snap(features, rows, values)
        return codes


class CompiledProblem:
    """What all the starts of a task share, compiled. Calling it takes the prox step."""

    def __init__(self, task: Task, deltas: DeltaSpace, dtype: DTypeLike, unit: float) -> None:
        objective, embedding = task.objective, task.objective.embedding
        lp, density, floor = objective.lp, objective.density, objective.floor
        features, positions, allowed = _describe_levels(task, deltas)
        curvature = np.zeros(embedding.density_width) if density is None else density.curvature
        ball = task.rules.ball
        self._steps: dict[Step, Stage] = {}
        self._compiled = _core.ProblemData(
            kernels(dtype),
            features=features.astype(np.int64),
            squared_costs=(objective.costs**2).astype(dtype),
            grids=(task.box.step / embedding.scale).astype(dtype),
            hash_weights=_hash_weights(len(features)).astype(dtype),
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
            floor_clearance=_floor_clearance(floor or 0, curvature, unit, dtype),
            unit=unit,
        )
        # A rough count of vector operations. A floor or a ball repeats the search for γ 8 times.
        searches = 8 ** ((floor is not None) + (ball is not None))
        self.work = searches * (200 * len(features) + 60 * len(positions))

    def stage(self, name: str) -> Stage:
        """The stage "initialise", "embed" or "collect": see src/apg/iterate.h."""
        return Stage(_core.ProblemStage(self._compiled, name), 0)

    def step_stage(self, step: Step) -> Stage:
        if step not in self._steps:
            self._steps[step] = Stage(_core.ProblemStage(self._compiled, "step", *step), self.work)
        return self._steps[step]

    def __call__(self, block: Block, pending: list[Stage], step: Step) -> None:
        block.run([*pending, self.step_stage(step)], only_active=True)


def _floor_clearance(floor: float, curvature: Floats, unit: float, dtype: DTypeLike) -> float:
    """It shrinks with a density that varies little over the data, as a very wide KDE does."""
    variation = min(1.0, 2 * float(curvature.max(initial=0)) * unit**2)
    rounding = float(np.finfo(np.dtype(dtype).name).eps) * abs(floor)
    return _FLOOR_CLEARANCE * variation + _FLOOR_ROUNDINGS * rounding


@lru_cache(maxsize=16)
def _hash_weights(n_features: int) -> Floats:
    """A random number for each feature. Their sum over a support is its hash."""
    return np.random.default_rng(0).uniform(1, 2, n_features)


def _describe_levels(task: Task, deltas: DeltaSpace) -> tuple[Floats, Floats, Floats]:
    """Each feature's FeatureSpec, and each level's position and whether it is allowed."""
    embedding, listed = task.objective.embedding, sorted(deltas.levels)
    n_levels = np.zeros(len(embedding.scale), np.int64)
    positions, allowed = [np.empty(0)], [np.empty(0)]
    for j in listed:
        levels = deltas.levels[j]
        n_levels[j] = len(levels)
        positions.append((levels - embedding.centre[j]) / embedding.scale[j])
        allowed.append(np.zeros(len(levels)))
        allowed[-1][np.searchsorted(levels, task.box.choices[j])] = 1
    columns = embedding.coordinate, embedding.first_slot, np.cumsum(n_levels) - n_levels, n_levels
    return np.column_stack(columns), np.concatenate(positions), np.concatenate(allowed)


class CustomProx:
    """The prox step for a user's own penalty, on continuous features. It bisects γ too."""

    def __init__(self, penalty: Penalty, task: Task, problem: CompiledProblem, unit: float):
        objective, self._max_changes = task.objective, task.rules.max_changes
        self._penalty, self._objective, self._problem = penalty, objective, problem
        curvature = 0.0 if objective.density is None else float(objective.density.curvature.max())
        self._lipschitz = 2 * float(objective.costs.max()) ** 2 + objective.weight * curvature
        self._unit = unit

    def __call__(self, block: Block, pending: list[Stage], step: Step) -> None:
        delta = block.read("delta").astype(np.float64)
        extra_penalty = self._checked("value", self._penalty.value(delta), delta.shape[:1])
        block.write("extra_penalty", extra_penalty)
        self._problem(block, pending, Step(StepKind.EVALUATE))

        costs, tau = self._objective.costs, self._objective.weight
        slope, size = block.read("margin_grad").astype(np.float64), step.length / self._lipschitz
        base_move = delta - size * (2 * costs**2 * delta - tau * block.read("log_density_grad"))
        shortfall = block.scalars("clearance").astype(np.float64) - block.scalars("margin")
        required = (
            shortfall + step.overshoot * np.maximum(shortfall, 0) + (slope * delta).sum(axis=1)
        )
        prox = self._prox(block, size)

        typical = self._unit / size / np.maximum(np.linalg.norm(slope, axis=1), 1e-100)
        low, high = np.full(len(delta), -float(_DOUBLINGS)), np.full(len(delta), float(_DOUBLINGS))
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            moves = prox(base_move + (size * typical * 2**middle)[:, None] * slope)
            enough = (slope * moves).sum(axis=1) >= required
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        gamma = typical * 2**high

        value = (
            ((costs * delta) ** 2).sum(axis=1) + extra_penalty - tau * block.scalars("log_density")
        )
        merit = value + gamma * np.maximum(shortfall, 0)
        with np.errstate(over="ignore"):
            block.write("merit", np.where(block.scalars("legal") != 0, merit, np.inf))
        block.write("delta", prox(base_move + (size * gamma)[:, None] * slope))
        block.write("legal", np.ones(len(delta)))
        block.run([self._problem.stage("embed")])

    def _prox(self, block: Block, size: float) -> Callable[[Floats], Floats]:
        lower, upper = (block.read(end).astype(np.float64) for end in ("lower", "upper"))
        forced, m = block.read("forced") != 0, self._max_changes

        def within(z: Floats, low: Floats, high: Floats) -> Floats:
            moves = self._penalty.prox(z.copy(), size, low.copy(), high.copy())
            return np.clip(self._checked("prox", moves, z.shape), low, high)

        def prox(z: Floats) -> Floats:
            moves = within(z, lower, upper)
            if m >= z.shape[1]:
                return moves
            gains = np.where(forced, np.inf, moves * (2 * z - moves))
            kept = np.argsort(np.argsort(-gains, axis=1, kind="stable"), axis=1) < m
            return within(z, lower * kept, upper * kept)

        return prox

    def _checked(self, method: str, result: Floats, shape: tuple[int, ...]) -> Floats:
        array, name = np.asarray(result, dtype=np.float64), type(self._penalty).__name__
        if array.shape != shape:
            raise ValueError(f"{name}.{method} must return the shape {shape}, not {array.shape}.")
        if np.isnan(array).any():
            raise ValueError(f"{name}.{method} returned NaN.")
        return array
