"""A task in the kernels' terms: each row's possible δ, and the prox step."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike

from scfe import _core, _starts
from scfe._features.embedding import Embedding
from scfe._kernels.block import Block, Stage
from scfe._kernels.dispatch import kernels
from scfe._penalties import POWERS, Penalty
from scfe._problem.task import Task
from scfe._rules.box import Domain
from scfe._search.gradient.apg import Step, StepKind
from scfe._typing import Floats, Ints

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

    def __init__(self, task: Task, axes: Axes) -> None:
        self._task, self.axes, self.levels, box = task, axes, axes.levels, task.box
        self._own, lower, upper = map(axes.with_levels, (box.own, box.lower, box.upper))
        self.lower, self.upper, self.start_level = _starts.in_deltas(
            self._own, lower, upper, axes.unit, box.step, axes.is_listed, ON_GRID
        )
        self.grid_offset = self.start_level  # no feature needs both, so they share a tile's field

    def to_rows(self, ends: Floats, picks: Ints, rows: Ints) -> Floats:
        """The δ from `rows` towards their `picks` of `ends`, which are `Axes.with_levels`."""
        return _starts.towards(ends, picks, rows, self._own, self.axes.unit, self.lower, self.upper)

    def box_of(self, rows: Ints) -> tuple[Floats, Floats]:
        return self.lower.take(rows, axis=0), self.upper.take(rows, axis=0)

    def codes(self, delta: Floats, is_single: bool = False) -> Floats:
        """The rows after `delta`, which may be from float32, in values that their columns hold."""
        box, codes, axes = self._task.box, self._task.codes.copy(), self.axes
        ends = self.lower, self.upper
        rows, features, values = _starts.moves(delta, box.own, axes.unit, *ends, is_single)
        if axes.levels:
            at = axes.is_listed[features].nonzero()[0]
            cells = rows[at], features[at]
            levels = np.rint(delta[cells] + self.start_level[cells]).astype(int)
            values[at] = axes.level_codes[axes.first_level[cells[1]] + levels]
        codes[rows, features] = box.snap(features, rows, values)
        return codes


class Axes:
    """The axis along which each feature's δ is measured, whatever the rows."""

    def __init__(self, embedding: Embedding, domain: Domain) -> None:
        self.levels = {
            j: choices if embedding.is_number[j] else np.arange(embedding.n_levels[j], dtype=float)
            for j, choices in sorted(domain.choices.items())
        }
        self.is_listed, self.has_grids = domain.choice_list.is_listed, bool(domain.step.any())
        self.unit = np.where(self.is_listed, 1, embedding.scale)  # in codes, or else in levels
        self._listed_numbers = [j for j in self.levels if embedding.is_number[j]]
        self.n_levels = np.zeros(len(self.unit), np.int64)
        self.n_levels[self.is_listed] = [len(levels) for levels in self.levels.values()]
        self.first_level = np.cumsum(self.n_levels) - self.n_levels
        self.level_codes = np.concatenate([np.empty(0), *self.levels.values()])
        # The δ between neighbouring values: 1 for ordered levels, and 0 where there are none.
        self.steps = np.where(self.is_listed, ~embedding.is_category, domain.step / self.unit)
        self.has_steps = bool(self.steps.any())

    def with_levels(self, codes: Floats) -> Floats:
        """Rows in which each listed number has become its level, as other listed features are."""
        codes = codes.copy() if self._listed_numbers else codes
        for j in self._listed_numbers:
            ends = (self.levels[j].searchsorted(codes[:, j], side) for side in ("left", "right"))
            codes[:, j] = (sum(ends) - 1) / 2
        return codes


class CompiledProblem:
    """What the starts of any rows share, compiled. Calling it takes the prox step."""

    def __init__(self, task: Task, dtype: DTypeLike, unit: float) -> None:
        objective, embedding = task.objective, task.objective.embedding
        lp, density, floor = objective.lp, objective.density, objective.floor
        self.axes = axes = Axes(embedding, task.box.domain)
        features = embedding.coordinate, embedding.first_slot, axes.first_level, axes.n_levels
        owners = np.arange(len(axes.unit)).repeat(axes.n_levels)
        positions = (axes.level_codes - embedding.centre[owners]) / embedding.scale[owners]
        allowed = [np.isin(levels, task.box.choices[j]) for j, levels in axes.levels.items()]
        curvature = np.zeros(embedding.density_width) if density is None else density.curvature
        ball = task.rules.ball
        self._steps: dict[Step, Stage] = {}
        self._compiled = _core.ProblemData(
            kernels(dtype),
            features=np.column_stack(features).astype(np.int64),
            squared_costs=(objective.costs**2).astype(dtype),
            grids=(task.box.step / embedding.scale).astype(dtype),
            hash_weights=_hash_weights(len(axes.unit)).astype(dtype),
            positions=positions.astype(dtype),
            allowed=np.concatenate([np.empty(0), *allowed]).astype(dtype),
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
        self.work = searches * (200 * len(axes.unit) + 60 * len(positions))
        self.initialise, self.embed, self.collect = (  # see src/apg/iterate.h
            [Stage(_core.ProblemStage(self._compiled, name), 0)]
            for name in ("initialise", "embed", "collect")
        )

    def step_stage(self, step: Step) -> Stage:
        stage = Stage(_core.ProblemStage(self._compiled, "step", *step), self.work)
        self._steps[step] = stage
        return stage

    def swaps_stage(self, network: Stage, work: int) -> Stage:
        assert isinstance(network.compiled, _core.NetworkStage)
        return Stage(_core.SwapsStage(self._compiled, network.compiled), work)

    def __call__(self, block: Block, pending: list[Stage], step: Step) -> None:
        block.run([*pending, self._steps.get(step) or self.step_stage(step)], only_active=True)


def _floor_clearance(floor: float, curvature: Floats, unit: float, dtype: DTypeLike) -> float:
    """It shrinks with a density that varies little over the data, as a very wide KDE does."""
    variation = min(1.0, 2 * float(curvature.max(initial=0)) * unit**2)
    rounding = float(np.finfo(np.dtype(dtype).name).eps) * abs(floor)
    return _FLOOR_CLEARANCE * variation + _FLOOR_ROUNDINGS * rounding


@lru_cache(maxsize=16)
def _hash_weights(n_features: int) -> Floats:
    """A random number for each feature. Their sum over a support is its hash."""
    return np.random.default_rng(0).uniform(1, 2, n_features)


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
        block.run(self._problem.embed)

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
