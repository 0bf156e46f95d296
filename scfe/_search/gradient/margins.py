"""A model's margin: as a term of the APG loop, and as a proof for a linear model."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from scfe import _core
from scfe._features.embedding import SLOT
from scfe._goal import Goal, Range
from scfe._kernels.block import Block, Stage, Term
from scfe._kernels.dispatch import MOST_WORK, kernels
from scfe._memo import Memo
from scfe._models.compile import Differentiable, Network
from scfe._models.head import ACTIVATIONS, Layer
from scfe._problem.objective import Objective
from scfe._problem.task import Task
from scfe._rows import slices
from scfe._search.gradient.curves import CurveInputs
from scfe._typing import Bools, Floats

# The most that an old tangent plane may outweigh the new. More would round the new away in float32.
_MOST_OLD_SLOPE = 1e6
# A proof must hold by this share of its terms' sizes, since the model may work in float32. Less
# proves more rows, and risks a false proof.
_ROUNDING = 1e-6
# As a share of a network's sums: how far the model's own rounding may move its margin, in float32.
MODEL_ROUNDING = 1e-5
_CURVE_WORK = 300  # of a search among its knots in each lane, in vector operations


class NetworkMargin:
    """A network for one goal, with its preprocessing (the fold) multiplied into layer one."""

    compiled = True

    def __init__(self, network: Network, goal: Goal) -> None:
        (first, *rest), self.soft = network.shortfalls(goal)
        fold, self._entry = network.fold, first.weights
        folded = first._replace(
            weights=np.asarray(fold.matrix @ first.weights),
            biases=fold.intercept @ first.weights + first.biases,
        )
        self.layers = [folded, *rest]
        n_shortfalls = len(self.layers[-1].biases)
        self._has_two_ends = network.has_two_ends(goal)
        # Whether the target must beat several other classes, or satisfy several models.
        self.has_rivals = n_shortfalls > 1 + self._has_two_ends
        self.work = sum(2 * layer.weights.size + 8 * len(layer.biases) for layer in self.layers)
        self.curves = [CurveInputs.of(curve, first.weights) for curve in fold.curves]
        self.mixed_weights = first.weights[fold.mixed_inputs]
        self._fold, self._smooth = (
            fold,
            [c for c in self.curves if fold.has_slopes[c.curve.feature]],
        )
        self.work += _CURVE_WORK * len(self._smooth)
        self._stages = Memo()

    @property
    def is_linear(self) -> bool:
        """In the features that gradients follow."""
        is_plain = len(self.layers) == 1 and self.layers[0].activation == "identity"
        return is_plain and not self._smooth

    @property
    def greatest(self) -> float:
        """For a Range, the margin in its middle. Each model's two shortfalls sum to a constant."""
        biases = self.layers[-1].biases
        return -float(biases.reshape(-1, 2).mean(axis=1).max()) if self._has_two_ends else np.inf

    def offsets(self, of_inputs: Floats) -> Floats:
        """What a row's `offsets` field must hold, given what its missing or unseen cells add."""
        # Not BLAS, whose rounding of a row depends on the batch.
        return np.asarray(np.einsum("ij,jk->ik", of_inputs, self._entry))

    def term(self, dtype: DTypeLike, has_offsets: bool) -> Term:
        stages = [self.stage(dtype, has_offsets)]
        return lambda _: stages

    def stage(self, dtype: DTypeLike, has_offsets: bool) -> Stage:
        return self._stages.get((kernels(dtype), has_offsets), self._compile, dtype, has_offsets)

    @property
    def probe_work(self) -> float:
        """Of scoring one swap. It is infinite where a tangent does as well, or a probe cannot."""
        first, *rest = self.layers
        if self._smooth or self.is_linear:
            return np.inf
        return 4 * len(first.biases) + sum(
            each.weights.size + 4 * len(each.biases) for each in rest
        )

    def _compile(self, dtype: DTypeLike, has_offsets: bool) -> Stage:
        first, *rest = self.layers
        weights = np.vstack([first.weights, *(each.weights for each in self._smooth)])
        layers = tuple(_pack(layer, dtype) for layer in (first._replace(weights=weights), *rest))
        curves = tuple(each.packed(self._fold.space.embedding, dtype) for each in self._smooth)
        compiled = _core.NetworkStage(kernels(dtype), layers, self.soft, has_offsets, curves)
        return Stage(compiled, self.work)

    def at(self, points: Floats, offsets: Floats | None) -> tuple[Floats, Floats]:
        """The margin at each point, and the size of its first layer's sums. It needs no curves."""
        network = self.stage(np.float64, offsets is not None).compiled
        assert isinstance(network, _core.NetworkStage)
        if len(points) * self.work <= MOST_WORK:
            return network.margins(points, offsets)
        parts = [
            network.margins(points[part], None if offsets is None else offsets[part])
            for part in slices(len(points), MOST_WORK // self.work)
        ]
        margins, sizes = map(np.concatenate, zip(*parts, strict=True))
        return margins, sizes


def _pack(layer: Layer, dtype: DTypeLike) -> tuple[Any, ...]:
    arrays = (layer.weights, layer.weights.T, layer.biases)
    packed = [np.array(array, dtype=dtype, order="C") for array in arrays]
    for array in packed:  # weight decay leaves dead weights subnormal, and a hundred times slower
        array[np.abs(array) < np.sqrt(np.finfo(array.dtype).tiny) * np.abs(array).max()] = 0
    return *packed, ACTIVATIONS.index(layer.activation), layer.leak


class SuppliedMargin(NamedTuple):
    """A model that computes its own gradients, which is asked about active starts only."""

    model: Differentiable
    goal: Goal
    compiled: bool = False
    is_linear: bool = False
    has_rivals: bool = True  # it may have, and there is no way to ask
    work: int = 0

    @property
    def greatest(self) -> float:
        """For a Range, the margin in its middle."""
        assert isinstance(self.goal, Range)
        return (self.goal.high - self.goal.low) / 2

    def offsets(self, of_inputs: Floats) -> Floats:
        return of_inputs

    def term(self, dtype: DTypeLike, has_offsets: bool) -> Term:
        return self._fill

    def _fill(self, block: Block) -> list[Stage]:
        fold, active = self.model.fold, np.flatnonzero(block.scalars("active"))
        points, offsets = block.read("point"), block.read("offsets")
        inputs = points[active].astype(np.float64) @ fold.matrix + fold.intercept
        if offsets.size:
            inputs += offsets[active]
        embedding, slopes_of = fold.space.embedding, []
        for curve in fold.curves:
            coordinate, scale = embedding.coordinate[curve.feature], embedding.scale[curve.feature]
            codes = embedding.centre[curve.feature] + scale * points[active, coordinate]
            inputs[:, curve.inputs] += curve.at(codes)
            slopes_of.append((coordinate, curve.inputs, scale * curve.slopes_at(codes)))
        margins, gradients = np.zeros(len(points)), np.zeros_like(points)
        margins[active], slopes = self.model.margin_and_grad(inputs, self.goal)
        gradients[active] = (fold.matrix @ slopes.T).T
        for coordinate, which, curve_slopes in slopes_of:
            gradients[active, coordinate] += _row_sums(slopes[:, which] * curve_slopes)
        block.write("margin", margins)
        block.write("margin_grad", gradients)
        return []


Margin = NetworkMargin | SuppliedMargin


class ShiftedTerm:
    """A margin's term, less `Requirement.shift`. `shifts` are those of the block in use."""

    def __init__(self, margin: Term) -> None:
        self._margin = margin
        self.shifts: Floats = np.empty(0)

    def __call__(self, block: Block) -> list[Stage]:
        block.run(self._margin(block))
        block.write("margin", block.scalars("margin") - self.shifts)
        return []


class TwoPlaneTerm:
    """A margin's term that finds the corner where two rival classes both just lose.

    A step linearises the margin over one rival, and meeting it may let the other win. So after a
    step that ends invalid, the slope becomes a mixture of the old tangent plane and the new, chosen
    so that the next step ends on both (Haugazeau's method). It suits steps of full length only.
    """

    def __init__(self, margin: Term, objective: Objective) -> None:
        self._margin, embedding = margin, objective.embedding
        self._numbers = np.flatnonzero(embedding.is_number)
        self._coordinates = embedding.coordinate[self._numbers]
        self._hessian = 2 * objective.costs[self._numbers] ** 2
        if objective.density is not None:
            self._hessian += objective.weight * objective.density.curvature[self._coordinates]
        self._block: Block | None = None
        self._old: Floats = np.empty(0)

    def __call__(self, block: Block) -> list[Stage]:
        block.run(self._margin(block), only_active=True)
        slope = block.read("margin_grad").astype(np.float64)
        if block is self._block:
            slope += self._share_of_old(block, slope)[:, None] * self._old
            block.write("margin_grad", slope)
        self._block, self._old = block, slope
        return []

    def _share_of_old(self, block: Block, slope: Floats) -> Floats:
        """The ratio of the two planes' multipliers, on the numbers that are free to move."""
        delta, lower, upper = (block.read(f)[:, self._numbers] for f in ("delta", "lower", "upper"))
        inverse = ((delta != 0) & (lower < delta) & (delta < upper)) / self._hessian
        old, new = self._old[:, self._coordinates], slope[:, self._coordinates]
        a, b, c = (_row_sums(inverse * x * y) for x, y in ((old, old), (old, new), (new, new)))
        clearance = block.scalars("clearance").astype(np.float64)
        shortfall = clearance - block.scalars("margin").astype(np.float64)
        failed = (shortfall > clearance / 2) & (a > 0) & (block.scalars("active") != 0)
        with np.errstate(all="ignore"):
            share = block.scalars("gamma") * (c - b * b / a) / shortfall - b / a
            most = _MOST_OLD_SLOPE * np.sqrt(_row_sums(slope**2) / _row_sums(self._old**2))
            return np.where(failed & (share > 0), np.minimum(share, most), 0)


def _row_sums(terms: Floats) -> Floats:
    """In C order, so that a row's sum is the same in any batch."""
    return np.asarray(np.ascontiguousarray(terms).sum(axis=1))


def out_of_reach(task: Task, layer: Layer, offsets: Floats) -> Bools:
    """Which rows of a linear model provably have no answer.

    That is so if some shortfall stays positive even after the m moves that lower it most.
    """
    box, m = task.box, task.rules.max_changes
    points = task.objective.embedding.points(task.codes)
    proved = np.zeros(len(task), bool)
    for k, (weights, bias) in enumerate(zip(layer.weights.T, layer.biases, strict=True)):
        falls = np.where(box.movable, _greatest_falls(task, points, weights), 0)
        falls = np.where(box.forced, falls, np.maximum(falls, 0))
        order = np.argsort(np.where(box.forced, -np.inf, -falls), axis=1)[:, :m]
        fall = np.take_along_axis(falls, order, axis=1).sum(axis=1)
        terms = points * weights
        shortfall = terms.sum(axis=1) + bias + (offsets[:, k] if offsets.size else 0)
        proved |= shortfall - fall > _ROUNDING * (np.abs(terms).sum(1) + abs(bias) + np.abs(fall))
    return proved


def _greatest_falls(task: Task, points: Floats, weights: Floats) -> Floats:
    """How far a move of each cell can lower points @ weights."""
    box, embedding = task.box, task.objective.embedding
    rate = np.where(embedding.is_category, 0, weights[embedding.coordinate]) / embedding.scale
    falls = -np.minimum(rate * (box.lower - box.own), rate * (box.upper - box.own))
    for j, levels in box.choices.items():
        if embedding.is_number[j] or not len(levels):
            continue
        slots = slice(embedding.first_slot[j], embedding.first_slot[j] + embedding.n_levels[j])
        own = (points[:, slots] * weights[slots]).sum(axis=1, keepdims=True)
        rises = SLOT * weights[slots][levels.astype(int)] - own
        rises += rate[j] * (levels - box.own[:, [j]])
        inside = (box.lower[:, [j]] <= levels) & (levels <= box.upper[:, [j]])
        falls[:, j] = -np.where(inside, rises, np.inf).min(axis=1)
    return np.asarray(falls)
