"""The forms of a model that the gradient search can drive."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from scfe._goal import Goal
from scfe._models.adapter import MarginAndGrad
from scfe._models.fold import Fold
from scfe._models.head import ACTIVATIONS, Layer

__all__ = ["ACTIVATIONS", "Differentiable", "Layer", "Network"]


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
    margin_and_grad: MarginAndGrad
