"""A model's form and a goal, as the solver's margin."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from scfe._features.embedding import SLOT, Embedding
from scfe._goal import Goal, Range
from scfe._models.curves import Curve
from scfe._models.form import Can
from scfe._models.layers import product
from scfe._models.network import Differentiable, Network
from scfe._solver.arrays import row_sums
from scfe._solver.network import InputCurve, Perceptron
from scfe._solver.terms import CallbackMargin
from scfe._typing import Floats


class CurveInputs(NamedTuple):
    """`curve`'s values, and the first layer's weights on them."""

    curve: Curve
    weights: Floats

    @classmethod
    def of(cls, curve: Curve, first_weights: Floats) -> CurveInputs:
        """A curve of more inputs than the layer has outputs is multiplied into the layer."""
        weights = first_weights[curve.inputs]
        if len(weights) <= weights.shape[1]:
            return cls(curve, weights)
        return cls(replace(curve, values=curve.values @ weights), np.eye(weights.shape[1]))

    def in_scaled_units(self, embedding: Embedding) -> InputCurve:
        curve, at = self.curve, self.curve.feature
        knots = (curve.knots - embedding.centre[at]) / embedding.scale[at]
        slopes = curve.slopes_at(curve.knots[:-1]) * embedding.scale[at]
        pieces = np.hstack([curve.values[:-1], slopes]).clip(-1e30, 1e30)
        return InputCurve(int(embedding.coordinate[at]), knots, pieces, self.weights)


class NetworkMargin(Perceptron):
    """A network for one goal, with its preprocessing multiplied into layer one."""

    def __init__(self, network: Network, goal: Goal) -> None:
        folded, preprocessing = network.folded(goal), network.preprocessing
        self._entry = folded.entry
        self.greatest = folded.greatest  # for a Range, the margin in its middle
        smooth = [
            curve for curve in preprocessing.curves if preprocessing.has_slopes[curve.feature]
        ]
        inputs = [CurveInputs.of(curve, folded.entry) for curve in smooth]
        scaled = [each.in_scaled_units(preprocessing.space.embedding) for each in inputs]
        super().__init__(folded.layers, folded.soft, scaled)
        if network.head.has_two_ends(goal):  # the ends of one Range never compete
            self.has_rivals = len(folded.layers[-1].biases) > 2

    def offsets(self, of_inputs: Floats) -> Floats:
        """The rows' `Batch.offsets`, given what their missing or unseen cells add to the inputs."""
        return product(of_inputs, self._entry)


class SuppliedMargin(CallbackMargin):
    """A model that computes its own gradients, after its preprocessing."""

    def __init__(self, model: Differentiable, goal: Goal) -> None:
        super().__init__(self._through_preprocessing)
        self._model, self._goal = model, goal
        self.has_rivals = model.has_rivals
        # For a Range, the margin in its middle.
        self.greatest = (goal.high - goal.low) / 2 if isinstance(goal, Range) else np.inf

    def offsets(self, of_inputs: Floats) -> Floats:
        return of_inputs

    def values(self, points: Floats, offsets: Floats) -> Floats:
        return self._model.margin_and_grad.margins(self._inputs(points, offsets), self._goal)

    def _through_preprocessing(self, points: Floats, offsets: Floats) -> tuple[Floats, Floats]:
        preprocessing = self._model.preprocessing
        margins, slopes = self._model.margin_and_grad(self._inputs(points, offsets), self._goal)
        gradients = (preprocessing.matrix @ slopes.T).T.astype(points.dtype)
        embedding = preprocessing.space.embedding
        for curve in preprocessing.curves:
            own = embedding.scale[curve.feature] * curve.slopes_at(self._codes(points, curve))
            gradients[:, embedding.coordinate[curve.feature]] += row_sums(
                slopes[:, curve.inputs] * own
            )
        for feature in self._model.measured:
            slots = embedding.first_slot[feature] + np.arange(embedding.n_levels[feature])
            for slot in slots.tolist():
                moved = points.copy()
                moved[:, slots] = np.where(slots == slot, SLOT, 0)
                gradients[:, slot] = (self.values(moved, offsets) - margins) / SLOT
        return margins, gradients

    def _inputs(self, points: Floats, offsets: Floats) -> Floats:
        preprocessing = self._model.preprocessing
        inputs: Floats = points.astype(np.float64) @ preprocessing.matrix + preprocessing.intercept
        if offsets.size:
            inputs += offsets
        for curve in preprocessing.curves:
            inputs[:, curve.inputs] += curve.at(self._codes(points, curve))
        return self._model.with_whole_codes(inputs)

    def _codes(self, points: Floats, curve: Curve) -> Floats:
        embedding, at = self._model.preprocessing.space.embedding, curve.feature
        return np.asarray(
            embedding.centre[at] + embedding.scale[at] * points[:, embedding.coordinate[at]]
        )


Margin = NetworkMargin | SuppliedMargin


def margin_for(form: Network | Differentiable, goal: Goal) -> Margin:
    if form.can(Can.LAYERS):
        return NetworkMargin(cast(Network, form), goal)
    return SuppliedMargin(cast(Differentiable, form), goal)
