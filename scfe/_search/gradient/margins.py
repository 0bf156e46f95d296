"""A model's margin and its gradient, as a term of the APG loop."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from scfe import _core
from scfe._densities.fitted import Term
from scfe._goal import ClassGoal, Goal
from scfe._kernels.block import Block, Stage
from scfe._kernels.dispatch import kernels
from scfe._models.forms import ACTIVATIONS, Differentiable, Layer, Network
from scfe._typing import Floats


class NetworkMargin:
    """A network for one goal, with the fold multiplied into its first layer."""

    compiled = True

    def __init__(self, network: Network, goal: Goal) -> None:
        (first, *rest), self.soft = network.shortfalls(goal)
        fold, self._entry = network.fold, first.weights
        folded = first._replace(
            weights=np.asarray(fold.matrix @ first.weights),
            biases=fold.intercept @ first.weights + first.biases,
        )
        self.layers = [folded, *rest]
        self.has_rivals = isinstance(goal, ClassGoal) and len(self.layers[-1].biases) > 1
        self.work = sum(2 * layer.weights.size + 8 * len(layer.biases) for layer in self.layers)
        self._packed: dict[Any, tuple[Any, ...]] = {}

    @property
    def is_linear(self) -> bool:
        return len(self.layers) == 1 and self.layers[0].activation == "identity"

    def offsets(self, of_inputs: Floats) -> Floats:
        """What a row's `offsets` field must hold, given what its odd cells add to the inputs."""
        return np.asarray(np.einsum("ij,jk->ik", of_inputs, self._entry))  # BLAS varies by batch

    def term(self, dtype: DTypeLike, has_offsets: bool) -> Term:
        dtype = np.dtype(dtype)
        if dtype not in self._packed:
            self._packed[dtype] = tuple(_pack(layer, dtype) for layer in self.layers)
        compiled = _core.NetworkStage(kernels(dtype), self._packed[dtype], self.soft, has_offsets)
        stages = [Stage(compiled, self.work)]
        return lambda _: stages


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
    has_rivals: bool = True  # for all that is known
    work: int = 0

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
        margins, gradients = np.zeros(len(points)), np.zeros_like(points)
        margins[active], slopes = self.model.margin_and_grad(inputs, self.goal)
        gradients[active] = (fold.matrix @ slopes.T).T
        block.write("margin", margins)
        block.write("margin_grad", gradients)
        return []


Margin = NetworkMargin | SuppliedMargin


def margin_of(model: Network | Differentiable, goal: Goal) -> Margin:
    return NetworkMargin(model, goal) if isinstance(model, Network) else SuppliedMargin(model, goal)
