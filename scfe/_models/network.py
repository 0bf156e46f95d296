"""The forms that have gradients: a network of layers, and a model that supplies its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from scfe import _forest
from scfe._features.embedding import SLOT
from scfe._goal import Goal
from scfe._models.adapter import MarginAndGrad
from scfe._models.curves import TABLE_CLEARANCE
from scfe._models.form import Anchor, Boxes, Can, Form
from scfe._models.head import Head, Layer, spread_of
from scfe._models.layers import backpropagate, merged, product, side_by_side
from scfe._models.preprocessing import Preprocessing
from scfe._solver.network import ACTIVATIONS, Perceptron
from scfe._typing import Bools, Floats, Ints

# As a share of a network's sums: how far the model's own rounding may move its margin, in float32.
MODEL_ROUNDING = 1e-5
# Bounds taken to prove one box, and to move one end. More prove more, and take longer to give up.
_MOST_PARTS, _MOST_PARTS_AN_END = 300, 48
_KERNELS_AN_END = 70_000  # over all its parts, where that allows more of them


class Folded(NamedTuple):
    """Layers on points: the preprocessing's affine map is multiplied into the first."""

    layers: list[Layer]
    soft: bool  # whether its outputs, as shortfalls, combine by logsumexp
    entry: Floats  # the first layer's weights on the preprocessing's inputs, for curves and offsets
    greatest: float  # the margin in the middle of a Range, or infinity
    kernel: Perceptron  # which runs those layers
    dense: list[tuple[Floats, Floats, int, float]]  # and the same as `_forest` takes them


class FirstEffects(NamedTuple):
    """The fields of `FirstLayer` in src/boxes/boxes.h that hold for all rows."""

    slopes: Floats
    knot_start: Ints
    knots: Floats
    at_knots: Floats


@dataclass(frozen=True, kw_only=True)
class Network(Form):
    """A linear model, a perceptron or a kernel machine on the preprocessing's inputs."""

    head: Head
    layers: tuple[Layer, ...]
    sample: Floats  # codes of a few training rows, which measure the spread

    @property
    def abilities(self) -> Can:
        abilities = self._abilities_of_copy | Can.GRADIENTS | Can.LAYERS
        if self.is_linear and not self.preprocessing.interactions:
            abilities |= Can.ADDITIVE
        return abilities

    @cached_property
    def is_linear(self) -> bool:
        """In the preprocessing's inputs."""
        return all(layer.activation == "identity" for layer in self.layers)

    def shortfalls(self, goal: Goal) -> tuple[list[Layer], bool]:
        """Its layers with the goal folded into the last, so that each output is a shortfall.

        The goal is met when all are negative. The margin is then −max(outputs), or
        −logsumexp(outputs) where the second result is True (a threshold on a softmax).
        """
        last, soft = self.head.shortfalls(goal)
        return merged([*self.layers, last]), soft

    def margin_and_grad(self, inputs: Floats, goal: Goal) -> tuple[Floats, Floats]:
        """As in `Differentiable`. The gradient search runs a compiled stage instead."""
        layers, soft = self.shortfalls(goal)
        return backpropagate(layers, soft, inputs)

    def folded(self, goal: Goal | None) -> Folded:
        """The layers that give the goal's shortfalls, or the scores if there is no goal."""
        return self._memo.get(("folded", goal), self._fold_in, goal)

    def first_sums(self, anchor: Anchor, codes: Floats, goal: Goal) -> Floats:
        """Those of the first layer of `folded`, before its activation."""
        folded = self.folded(goal)
        first = folded.layers[0]
        sums = (
            product(self.preprocessing.space.embedding.points(codes), first.weights) + first.biases
        )
        offsets = self._first_offsets(anchor, codes, folded.entry)
        return sums if offsets is None else sums + offsets

    def first_effects(self, goal: Goal) -> FirstEffects:
        """How each feature moves those sums."""
        return self._memo.get(("effects", goal), self._first_effects, self.folded(goal))

    def spread(self, goal: Goal) -> float:
        return self._memo.get(("spread", goal), self._measure_spread, goal)

    @classmethod
    def concatenate(cls, forms: Sequence[Form], head: Head) -> Network:
        networks = cast(Sequence[Network], forms)
        return replace(
            networks[0],
            preprocessing=Preprocessing.side_by_side([form.preprocessing for form in forms]),
            head=head,
            layers=tuple(side_by_side([network.layers for network in networks])),
            is_exact=all(form.is_exact for form in forms),
        )

    def mapped(self, layer: Layer, head: Head) -> Network:
        return replace(self, layers=tuple(merged([*self.layers, layer])), head=head)

    def _fold_in(self, goal: Goal | None) -> Folded:
        layers, soft = (merged(self.layers), False) if goal is None else self.shortfalls(goal)
        entry = layers[0].weights
        layers[0] = layers[0]._replace(
            weights=np.asarray(self.preprocessing.matrix @ entry),
            biases=self.preprocessing.intercept @ entry + layers[0].biases,
        )
        greatest = np.inf
        if goal is not None and self.head.has_two_ends(goal):
            # Each model's two shortfalls sum to a constant.
            greatest = -float(layers[-1].biases.reshape(-1, 2).mean(axis=1).max())
        dense = [
            (
                np.array(weights, float, order="C"),
                np.array(biases, float),
                ACTIVATIONS.index(name),
                leak,
            )
            for weights, biases, name, leak in layers
        ]
        return Folded(layers, soft, entry, greatest, Perceptron(layers, soft), dense)

    def _measure_spread(self, goal: Goal) -> float:
        anchor = Anchor(self.sample, np.arange(len(self.sample)), self.is_exact)
        return spread_of(self._run(anchor, self.sample, goal)[0])

    def _scores(self, anchor: Anchor, codes: Floats) -> Floats:
        scores = np.empty((len(codes), len(self.layers[-1].biases)))
        self._run(anchor, codes, None, scores)
        return scores

    def _margins(self, anchor: Anchor, codes: Floats, goal: Goal) -> tuple[Floats, Floats]:
        margins, sizes = self._run(anchor, codes, goal)
        return margins, MODEL_ROUNDING * (self.spread(goal) + sizes)

    def _run(
        self, anchor: Anchor, codes: Floats, goal: Goal | None, outputs: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """The margins, and the size of each row's largest first sum. It fills in `outputs`."""
        folded = self.folded(goal)
        points = self.preprocessing.space.embedding.points(codes)
        offsets = self._first_offsets(anchor, codes, folded.entry)
        return folded.kernel.at(points, offsets, outputs)

    def _first_offsets(self, anchor: Anchor, codes: Floats, entry: Floats) -> Floats | None:
        """What the rows' offsets and the curves add to the first layer's sums, if anything."""
        sums = None
        if anchor.offsets is not None and len(anchor.offsets) < len(codes):
            sums = product(anchor.offsets, entry)[anchor.origin]
        elif anchor.offsets is not None:
            sums = product(anchor.offsets[anchor.origin], entry)
        for curve in self.preprocessing.curves:
            effects = product(self.preprocessing.on_curve(curve, codes), entry[curve.inputs])
            sums = effects if sums is None else sums + effects
        return sums

    def _check(self, anchor: Anchor, codes: Floats, boxes: Boxes, goal: Goal) -> None:
        folded, sums = self.folded(goal), self.first_sums(anchor, codes, goal)
        effects = self.first_effects(goal)
        required = MODEL_ROUNDING * (self.spread(goal) + np.abs(sums).max(axis=1))
        if not self.preprocessing.is_exact:
            required += TABLE_CLEARANCE * self.spread(goal)
        # A kernel machine's large weights nearly cancel, and the errors of its bounds do not.
        kernels = (layer for layer in folded.layers if layer.activation in ("gaussian", "power"))
        n_kernels, budget = sum(len(layer.biases) for layer in kernels), _MOST_PARTS
        if boxes.ends is not None:
            affordable = _KERNELS_AN_END // n_kernels if n_kernels else 0
            budget = int(np.clip(affordable, _MOST_PARTS_AN_END, _MOST_PARTS))
        _forest.check_network_boxes(
            folded.dense, folded.soft, effects, codes, sums, required, boxes, budget
        )

    def _first_effects(self, folded: Folded) -> FirstEffects:
        embedding, weights = self.preprocessing.space.embedding, folded.layers[0].weights
        slopes = weights[embedding.coordinate] / embedding.scale[:, None]
        slopes[embedding.is_category] = 0
        curves, knots, tables = self.preprocessing.curves, [np.zeros(0)], [weights[:0]]
        counts = np.zeros(len(slopes) + 1, dtype=np.int64)
        for feature in sorted(
            {*np.flatnonzero(~embedding.is_number), *(c.feature for c in curves)}
        ):
            levels = np.arange(embedding.n_levels[feature])
            own = [curve for curve in curves if curve.feature == feature]
            codes = np.unique(np.concatenate([levels, *(curve.knots for curve in own)]))
            table = np.zeros((len(codes), weights.shape[1]))
            if len(levels):
                table += SLOT * weights[embedding.first_slot[feature] + codes.astype(np.intp)]
            for curve in own:
                table += product(curve.at(codes), folded.entry[curve.inputs])
            counts[feature + 1] = len(codes)
            knots.append(codes)
            tables.append(table)
        return FirstEffects(slopes, counts.cumsum(), np.concatenate(knots), np.concatenate(tables))

    @property
    def reads(self) -> Bools:
        return self._memo.get("reads", self._find_read)

    def _find_read(self) -> Bools:
        is_used = self.layers[0].weights.any(axis=1)
        return np.asarray(self.preprocessing.sources()[:, is_used].getnnz(axis=1) > 0)


@dataclass(frozen=True, kw_only=True)
class Differentiable(Form):
    """A model that supplies its own gradients, on the preprocessing's inputs. It proves nothing."""

    head: None = None
    margin_and_grad: MarginAndGrad
    sample: Floats  # as in `Network`
    has_rivals: bool = True  # whether its margin may be the least of several
    measured: tuple[int, ...] = ()  # features whose levels have no gradient, and take a pass each
    code_inputs: tuple[int, ...] = ()  # inputs that hold the whole code of a level

    @property
    def abilities(self) -> Can:
        return Can.GRADIENTS

    def spread(self, goal: Goal) -> float:
        return self._memo.get(goal, self._measure_spread, goal)

    def with_whole_codes(self, inputs: Floats) -> Floats:
        """In C order. It may change `inputs`."""
        if self.code_inputs:
            inputs[:, self.code_inputs] = np.rint(inputs[:, self.code_inputs])
        return np.ascontiguousarray(inputs)

    def _measure_spread(self, goal: Goal) -> float:
        inputs = self.with_whole_codes(self.preprocessing.inputs(self.sample))
        return spread_of(self.margin_and_grad.margins(inputs, goal))

    def _margins(self, anchor: Anchor, codes: Floats, goal: Goal) -> tuple[Floats, float]:
        inputs = self.preprocessing.inputs(codes)
        if anchor.offsets is not None:
            inputs += anchor.offsets[anchor.origin]
        inputs = self.with_whole_codes(inputs)
        margins = np.array(self.margin_and_grad.margins(inputs, goal), dtype=np.float64)
        return margins, MODEL_ROUNDING * self.spread(goal)
