"""A feed-forward network's margin, on the compiled kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from scfe import _core
from scfe._memo import Memo
from scfe._rows import slices
from scfe._solver.dispatch import MOST_WORK, kernels
from scfe._solver.terms import Evaluate, Margin
from scfe._solver.tiles import Stage, TileFormat
from scfe._typing import Floats

ACTIVATIONS = ("identity", "relu", "tanh", "logistic", "gaussian", "power")  # as in src/kernels.h
_CURVE_WORK = 300  # of a search among its knots in each lane, in vector operations

# Weights, biases, the activation's name, and its leak or power.
Layer = tuple[Floats, Floats, str, float]


class InputCurve(NamedTuple):
    """Further inputs of the first layer, which are piecewise linear in one coordinate."""

    coordinate: int
    knots: Floats
    pieces: Floats  # for each knot but the last: the inputs' values, and then their slopes
    weights: Floats  # of the first layer, on those inputs


class Perceptron(Margin):
    """The last layer gives shortfalls, and M is minus the greatest, or their logsumexp if `soft`.

    A row's offsets, if there are any, are added to the first layer's sums.
    """

    is_compiled = True

    def __init__(
        self,
        layers: Sequence[Layer],
        soft: bool = False,
        curves: Sequence[InputCurve] = (),
    ) -> None:
        self._layers, self.soft, self._curves = layers, soft, curves
        _, last_biases, last_activation, _ = layers[-1]
        self.is_linear = len(layers) == 1 and last_activation == "identity" and not curves
        self.has_rivals = len(last_biases) > 1
        self._work = sum(2 * weights.size + 8 * len(biases) for weights, biases, _, _ in layers)
        self._work += _CURVE_WORK * len(curves)
        self._stages = Memo()

    @property
    def work(self) -> int:
        return self._work

    @property
    def probe_work(self) -> float:
        """Of scoring one swap. It is infinite where a tangent does as well, or a probe cannot."""
        if self._curves or self.is_linear:
            return np.inf
        products = sum(weights.size for weights, _, _, _ in self._layers[1:])
        return products + sum(4 * len(biases) for _, biases, _, _ in self._layers)

    def bind(self, format: TileFormat) -> Evaluate:
        return Stage(self.compiled(format.dtype, format.shape.n_offsets > 0), self.work)

    def compiled(self, dtype: DTypeLike, has_offsets: bool) -> _core.NetworkStage:
        return self._stages.get((kernels(dtype), has_offsets), self._compile, dtype, has_offsets)

    def _compile(self, dtype: DTypeLike, has_offsets: bool) -> _core.NetworkStage:
        (weights, biases, activation, leak), *rest = self._layers
        weights = np.vstack([weights, *(curve.weights for curve in self._curves)])
        first = weights, biases, activation, leak
        layers = tuple(_packed(layer, dtype) for layer in [first, *rest])
        curves = tuple(
            (curve.coordinate, curve.knots.astype(dtype), curve.pieces.astype(dtype, order="C"))
            for curve in self._curves
        )
        return _core.NetworkStage(kernels(dtype), layers, self.soft, has_offsets, curves)

    def at(
        self, points: Floats, offsets: Floats | None, outputs: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """The margin at each point, and the size of its first layer's sums. It takes no curves.

        It fills in any `outputs` with those of the last layer.
        """
        network = self.compiled(np.float64, offsets is not None)
        margins, sizes = np.empty(len(points)), np.empty(len(points))
        for part in slices(len(points), MOST_WORK // self._work):
            margins[part], sizes[part] = network.margins(
                points[part],
                None if offsets is None else offsets[part],
                None if outputs is None else outputs[part],
            )
        return margins, sizes


def _packed(layer: Layer, dtype: DTypeLike) -> tuple[Any, ...]:
    weights, biases, activation, leak = layer
    arrays = [np.array(array, dtype=dtype, order="C") for array in (weights, weights.T, biases)]
    for array in arrays:  # weight decay leaves dead weights subnormal, and a hundred times slower
        array[np.abs(array) < np.sqrt(np.finfo(array.dtype).tiny) * np.abs(array).max()] = 0
    return *arrays, ACTIVATIONS.index(activation), leak
