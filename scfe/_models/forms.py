"""The forms of a model that the gradient search can drive."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from scfe._goal import Goal
from scfe._typing import Floats

if TYPE_CHECKING:
    from scfe._models.fold import Fold

ACTIVATIONS = ("identity", "relu", "tanh", "logistic")


class Layer(NamedTuple):
    """activation(x @ weights + biases), in float64."""

    weights: Floats
    biases: Floats
    activation: str = "identity"
    leak: float = 0.0  # a relu's slope below 0


@dataclass(frozen=True)
class Network:
    """A linear model or a perceptron on the fold's inputs.

    `shortfalls(goal)` gives its layers with the goal folded into the last, so that each output
    is a shortfall: the goal is met when all are negative. The margin is then −max(outputs), or
    −logsumexp(outputs) where the second result is True (a threshold on a softmax).
    """

    fold: Fold
    shortfalls: Callable[[Goal], tuple[list[Layer], bool]]


@dataclass(frozen=True)
class Differentiable:
    """A model that supplies its own gradients, on the fold's inputs.

    `margin_and_grad(inputs, goal)` takes (n, inputs) in float64, and gives (n,) and (n, inputs).
    """

    fold: Fold
    margin_and_grad: Callable[[Floats, Goal], tuple[Floats, Floats]]
