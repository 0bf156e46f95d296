"""A plain stack of layers, built up one operation at a time from any framework's model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from scfe._limits import MAX_WEIGHTS
from scfe._models import NotCompilable
from scfe._models.head import Head, Layer, Perceptron
from scfe._models.outputs import Reading
from scfe._typing import Floats, Ints


@dataclass(frozen=True, eq=False)
class Stack:
    """What one tensor holds for a row, in C order: an affine map of the last of some layers.

    Each method gives the tensor after one more operation, or raises `NotCompilable`.
    """

    layers: tuple[Layer, ...]
    weights: Any  # sparse until a dense layer has been multiplied in
    biases: Floats
    link: str | None = None  # "softmax" or "log_softmax", which can only come last

    @classmethod
    def start(cls, width: int, layers: tuple[Layer, ...] = ()) -> Stack:
        return cls(layers, sparse.eye_array(width, format="csr"), np.zeros(width))

    @property
    def width(self) -> int:
        return len(self.biases)

    def times(self, weights: ArrayLike) -> Stack:
        """The product with a matrix of the shape (width, outputs)."""
        matrix = np.array(weights, dtype=np.float64).reshape(self._open().width, -1)
        if self.weights.shape[0] * matrix.shape[1] > MAX_WEIGHTS:
            raise NotCompilable("it is too large to copy")
        return Stack(self.layers, self.weights @ matrix, self.biases @ matrix)

    def scaled(self, factors: ArrayLike = 1.0, shifts: ArrayLike = 0.0) -> Stack:
        """Each cell times its factor, plus its shift."""
        by, plus = (np.asarray(each, dtype=np.float64).ravel() for each in (factors, shifts))
        if not {by.size, plus.size} <= {1, self._open().width}:
            raise NotCompilable("it broadcasts a row's cells to another shape")
        diagonal = sparse.diags_array(np.broadcast_to(by, self.width))
        return Stack(self.layers, self.weights @ diagonal, self.biases * by + plus)

    def normalised(
        self, mean: Floats, variance: Floats, gain: ArrayLike, shift: ArrayLike
    ) -> Stack:
        """Batch normalisation, as at prediction. `variance` includes its epsilon."""
        return self.scaled(1.0, -mean).scaled(np.asarray(gain) / np.sqrt(variance), shift)

    def cells(self, places: Ints) -> Stack:
        if np.array_equal(places, np.arange(self.width)):
            return self
        return Stack(self._open().layers, self.weights[:, places], self.biases[places])

    def plus(self, other: Stack) -> Stack:
        if other.width != self.width:
            raise NotCompilable("it broadcasts a row's cells to another shape")
        return Stack.joined([self, other]).times(np.vstack([np.eye(self.width)] * 2))

    @staticmethod
    def joined(parts: Sequence[Stack]) -> Stack:
        """The cells of each in turn."""
        first = parts[0]
        if len(parts) == 1:
            return first
        if any(part._open().layers is not first.layers for part in parts):
            raise NotCompilable("it joins different layers, as a residual connection does")
        weights = sparse.hstack([sparse.csr_array(part.weights) for part in parts], format="csr")
        return Stack(first.layers, weights, np.concatenate([part.biases for part in parts]))

    def activated(self, activation: str, leak: float = 0.0) -> Stack:
        """A `Layer`'s activation, or a link."""
        if activation in ("softmax", "log_softmax"):
            return replace(self._open(), link=activation)
        layer = self._open()._last_layer()._replace(activation=activation, leak=float(leak))
        return Stack.start(self.width, (*self.layers, layer))

    def perceptron(self, reading: Reading) -> Perceptron:
        """For a model whose outputs are this tensor, unless a wrapper turns it into labels."""
        layers, is_classifier = (*self.layers, self._last_layer()), reading.classes is not None
        may_be_probabilities = is_classifier and reading.kind != "logits"
        if may_be_probabilities and self._is_sigmoid():
            last = self.layers[-1]._replace(activation="identity")
            return Perceptron((*self.layers[:-1], last), Head(1, "logistic"))
        has_probabilities = self.link == "softmax"
        if self.link and not (may_be_probabilities if has_probabilities else is_classifier):
            raise NotCompilable(f"its {self.link} is read as {reading.kind}")
        if reading.kind == "probabilities" and not has_probabilities:
            raise NotCompilable("its probabilities do not come from a last softmax or sigmoid")
        link = "identity" if not is_classifier else "softmax" if self.width > 1 else "logistic"
        return Perceptron(layers, Head(self.width, link))

    def _is_sigmoid(self) -> bool:
        """Whether it is p, or 1 − p and p, where p is the sigmoid of one score."""
        if not self.layers or self.layers[-1].activation != "logistic" or self.link:
            return False
        last = self._last_layer()
        as_lists = last.weights.tolist(), last.biases.tolist()
        return as_lists in (([[1]], [0]), ([[-1, 1]], [1, 0]))

    def _last_layer(self) -> Layer:
        if self.weights.shape[0] * self.width > MAX_WEIGHTS:
            raise NotCompilable("it is too large to copy")
        dense = self.weights if isinstance(self.weights, np.ndarray) else self.weights.toarray()
        return Layer(np.ascontiguousarray(dense), self.biases)

    def _open(self) -> Stack:
        if self.link is not None:
            raise NotCompilable(f"it goes on after a {self.link}")
        return self


def not_plain(operation: str) -> NotCompilable:
    return NotCompilable(f"its {operation} is not part of a plain stack")


def combined(operation: str, left: Stack | Floats, right: Stack | Floats) -> Stack:
    """The result of "add", "sub", "mul" or "div", cell by cell. One side may be a constant."""
    sign = -1.0 if operation == "sub" else 1.0
    is_sum = operation in ("add", "sub")
    if isinstance(left, Stack) and not isinstance(right, Stack):
        if is_sum:
            return left.scaled(1.0, sign * right)
        return left.scaled(right if operation == "mul" else 1 / right)
    if isinstance(right, Stack) and isinstance(left, Stack) and is_sum:
        return left.plus(right.scaled(sign))
    if isinstance(right, Stack) and not isinstance(left, Stack) and operation != "div":
        return right.scaled(sign, left) if is_sum else right.scaled(left)
    raise not_plain(f"{operation} of a row's cells")
