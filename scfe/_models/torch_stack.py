"""A plain stack of PyTorch layers, as layers that the kernels can run."""

from __future__ import annotations

from typing import Any

import numpy as np

from scfe._libraries import optional_module
from scfe._limits import MAX_WEIGHTS
from scfe._models.errors import NotFoldable
from scfe._models.forms import Layer
from scfe._models.head import Head, Perceptron
from scfe._typing import Floats

_ACTIVATIONS = {"ReLU": "relu", "LeakyReLU": "relu", "Tanh": "tanh", "Sigmoid": "logistic"}
_IDLE = ("Identity", "Dropout", "AlphaDropout")  # in eval mode
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")


def is_plain_sequence(module: Any) -> bool:
    """Whether a module just runs its children in turn."""
    return _kind(module) == "Sequential"


def final_link(module: Any) -> str | None:
    """The link by which a stack's last layer makes probabilities, if it does."""
    last = (_leaves(module) or [None])[-1]
    if _kind(last) == "Softmax" and last.dim in (1, -1, None):
        return "softmax"
    return "logistic" if _kind(last) == "Sigmoid" else None


def read_stack(module: Any, shape: tuple[int, ...], output: str) -> Perceptron:
    """The layers and head of a module that takes rows of `shape`, or `NotFoldable`."""
    if sum(tensor.numel() for tensor in module.parameters()) > MAX_WEIGHTS:
        raise NotFoldable("it is too large to copy")
    leaves = _leaves(module)
    link = final_link(module) if output == "probabilities" else None
    if output == "probabilities" and link is None:
        raise NotFoldable("its probabilities do not come from a last Softmax or Sigmoid")
    if link or (output == "logits" and leaves and _is_log_softmax(leaves[-1])):
        leaves.pop()
    layers = _layers(leaves, shape)
    width = len(layers[-1].biases)
    if output == "logits":
        link = "softmax" if width > 1 else "logistic"
    return Perceptron(tuple(layers), Head(width, link or "identity"))


def _kind(module: Any) -> str | None:
    """The name of the torch.nn class that a module is, if nothing has changed what it does."""
    nn = optional_module("torch", "torch").nn
    if not isinstance(module, nn.Module) or "forward" in vars(module):
        return None
    everywhere = nn.modules.module
    if any(getattr(module, hooks) or getattr(everywhere, f"_global{hooks}") for hooks in _HOOKS):
        return None
    cls = type(module)
    if cls.forward is nn.Sequential.forward and cls.__call__ is nn.Module.__call__:
        return "Sequential"
    return cls.__name__ if getattr(nn, cls.__name__, None) is cls else None


def _leaves(module: Any) -> list[Any]:
    if is_plain_sequence(module):
        return [leaf for child in module for leaf in _leaves(child)]
    return [module]


def _is_log_softmax(module: Any) -> bool:
    return _kind(module) == "LogSoftmax" and module.dim in (1, -1, None)


def _layers(leaves: list[Any], shape: tuple[int, ...]) -> list[Layer]:
    layers: list[Layer] = []
    flat, pending = len(shape) == 1, None  # `pending` is a BatchNorm1d that waits for a Linear
    for leaf in leaves:
        kind = _kind(leaf)
        is_open = bool(layers) and layers[-1].activation == "identity"
        if kind == "Flatten" and (leaf.start_dim, leaf.end_dim) == (1, -1):
            flat = True
        elif kind == "Linear" and flat:
            layers.append(_linear(leaf, pending))
            pending = None
        elif kind in _ACTIVATIONS and is_open and pending is None:
            leak = float(getattr(leaf, "negative_slope", 0))
            layers[-1] = layers[-1]._replace(activation=_ACTIVATIONS[kind], leak=leak)
        elif kind == "BatchNorm1d" and flat and pending is None and leaf.running_var is not None:
            factor, shift = _batch_norm(leaf)
            if is_open:
                layers[-1] = Layer(layers[-1].weights * factor, layers[-1].biases * factor + shift)
            else:
                pending = factor, shift
        elif kind not in _IDLE:
            raise NotFoldable(f"its {type(leaf).__name__} is not part of a plain stack")
    if not layers or pending is not None:
        raise NotFoldable("it does not end in a Linear layer")
    return layers


def _linear(leaf: Any, before: tuple[Floats, Floats] | None) -> Layer:
    weights = np.ascontiguousarray(_array(leaf.weight).T)
    biases = np.zeros(weights.shape[1]) if leaf.bias is None else _array(leaf.bias)
    if before is None:
        return Layer(weights, biases)
    factor, shift = before
    return Layer(factor[:, None] * weights, shift @ weights + biases)


def _batch_norm(leaf: Any) -> tuple[Floats, Floats]:
    factor = 1 / np.sqrt(_array(leaf.running_var) + leaf.eps)
    if leaf.weight is not None:
        factor *= _array(leaf.weight)
    shift = -factor * _array(leaf.running_mean)
    return factor, shift if leaf.bias is None else shift + _array(leaf.bias)


def _array(tensor: Any) -> Floats:
    return np.array(tensor.detach().cpu().double().numpy())
