"""What is done with a network's layers: merging, joining and differentiating them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax

from scfe._limits import MAX_WEIGHTS
from scfe._models import NotCompilable
from scfe._models.head import Layer, forward, margin_of
from scfe._typing import Floats


def product(rows: Floats, weights: Floats) -> Floats:
    """rows @ weights. BLAS rounds a row otherwise in another batch, and wakes its own threads."""
    return np.asarray(np.einsum("ij,jk->ik", np.ascontiguousarray(rows), weights, order="C"))


def merged(layers: Sequence[Layer]) -> list[Layer]:
    """The same function in fewer layers, so that a linear model is a single one."""
    result = [layers[-1]]
    for layer in reversed(layers[:-1]):
        after = result[0]
        size = len(layer.weights) * len(after.biases)
        cheaper = size <= layer.weights.size + after.weights.size
        is_affine = layer.activation == "identity" and after.activation != "gaussian"
        if is_affine and (cheaper or len(result) == 1):
            weights, biases = layer.weights @ after.weights, layer.biases @ after.weights
            result[0] = after._replace(weights=weights, biases=biases + after.biases)
        else:
            result.insert(0, layer)
    return result


def side_by_side(networks: Sequence[Sequence[Layer]]) -> list[Layer]:
    """Layers that take each network's inputs in turn, and give each one's outputs in turn.

    A shallower network's outputs are carried through the further layers. This raises
    `NotCompilable` if one layer would need two activations, or would distort what it carries.
    """
    stacks = [merged(layers) for layers in networks]
    hidden = [(layer.activation, layer.leak) for layer in max(stacks, key=len)[:-1]]
    for stack in stacks:
        for activation, leak in hidden[len(stack) - 1 :]:
            stack[-1:] = _carried(stack[-1], activation, leak)
    depths = list(zip(*stacks, strict=True))
    if any(len({(layer.activation, layer.leak) for layer in layers}) > 1 for layers in depths):
        raise NotCompilable("its members have different activations")
    if len(stacks) > 1 and any(activation == "gaussian" for activation, _ in hidden):
        raise NotCompilable("a Gaussian unit would read the other members' inputs too")
    shapes = [np.sum([layer.weights.shape for layer in layers], axis=0) for layers in depths]
    if sum(shape.prod() for shape in shapes) > MAX_WEIGHTS:
        raise NotCompilable(f"its members would take over {MAX_WEIGHTS:,} weights side by side")
    return [
        layers[0]._replace(
            weights=block_diag(*(layer.weights for layer in layers)),
            biases=np.concatenate([layer.biases for layer in layers]),
        )
        for layers in depths
    ]


def _carried(last: Layer, activation: str, leak: float) -> list[Layer]:
    """Two layers that do what `last` does, by relu(x) − relu(−x) = (1 + leak) x."""
    if (last.activation, activation) != ("identity", "relu") or leak == -1:
        raise NotCompilable("its members have different activations")
    n = len(last.biases)
    both = np.hstack([np.eye(n), -np.eye(n)])
    return [
        Layer(last.weights @ both, last.biases @ both, activation, leak),
        Layer(both.T / (1 + leak), np.zeros(n)),
    ]


def backpropagate(layers: Sequence[Layer], soft: bool, inputs: Floats) -> tuple[Floats, Floats]:
    """The margins of layers that give shortfalls, and their gradients."""
    values = [inputs]
    for layer in layers:
        values.append(forward([layer], values[-1]))
    last = values[-1]
    slope = -(softmax(last, axis=1) if soft else np.eye(last.shape[1])[last.argmax(axis=1)])
    for at in reversed(range(len(layers))):
        layer, given, out = layers[at], values[at], values[at + 1]
        if layer.activation == "gaussian":
            slope = slope * out
            slope = slope @ layer.weights.T - 2 * slope.sum(axis=1, keepdims=True) * given
            continue
        if layer.activation == "power":
            sums = given @ layer.weights + layer.biases
            slope = slope * layer.leak * sums ** int(layer.leak - 1)
        elif layer.activation == "relu":
            slope = np.where(out > 0, slope, layer.leak * slope)
        elif layer.activation != "identity":
            slope = slope * (1 - out**2 if layer.activation == "tanh" else out * (1 - out))
        slope = slope @ layer.weights.T
    return margin_of(last, soft), slope
