"""The same sums in plain NumPy, for scale."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from bench.paper.cases import Case

_PUBLISHED_STEPS = 2000  # ten searches for γ, of 200 steps each
_ROWS, _STEPS = 400, 50


def network_gradient(model: Any, X: np.ndarray) -> np.ndarray:
    """Of a two-class ReLU perceptron's logit."""
    alive = []
    for weights, biases in zip(model.coefs_[:-1], model.intercepts_[:-1], strict=True):
        X = np.maximum(X @ weights + biases, 0)
        alive.append(X > 0)
    gradient = model.coefs_[-1].T
    for weights, mask in zip(model.coefs_[-2::-1], alive[::-1], strict=True):
        gradient = (gradient * mask) @ weights.T
    return gradient


def kde_gradient(centres: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Of the log KDE, at bandwidth 1."""
    scores = X @ centres.T - np.einsum("ij,ij->i", centres, centres) / 2
    kernels = np.exp(scores - scores.max(axis=1, keepdims=True))
    return kernels @ centres / kernels.sum(axis=1, keepdims=True) - X


def top_m(z: np.ndarray, m: int, lower: float, upper: float) -> np.ndarray:
    clipped = np.clip(z, lower, upper)
    dropped = np.argpartition(clipped * (clipped - 2 * z), m, axis=1)[:, m:]
    np.put_along_axis(clipped, dropped, 0, axis=1)
    return clipped


def hard(z: np.ndarray, weight: float, lower: float, upper: float) -> np.ndarray:
    clipped = np.clip(z, lower, upper)
    return np.where(clipped * (z - clipped / 2) > weight, clipped, 0)


def half(z: np.ndarray, weight: float, lower: float, upper: float) -> np.ndarray:
    angle = np.arccos(np.minimum(weight / 4 * (np.abs(z) / 3) ** -1.5, 1))
    clipped = np.clip(2 / 3 * z * (1 + np.cos(2 * (np.pi - angle) / 3)), lower, upper)
    return np.where(clipped * (z - clipped / 2) > weight * np.sqrt(np.abs(clipped)), clipped, 0)


def two_thirds(z: np.ndarray, weight: float, lower: float, upper: float) -> np.ndarray:
    angle = np.arccosh(np.maximum(27 / 16 * z * z * (2 * weight) ** -1.5, 1))
    a = 2 / 3**0.5 * (2 * weight) ** 0.25 * np.sqrt(np.cosh(angle / 3))
    root = (a + np.sqrt(np.maximum(2 * np.abs(z) / a - a * a, 0))) / 2
    clipped = np.clip(np.copysign(root * root * root, z), lower, upper)
    return np.where(clipped * (z - clipped / 2) > weight * np.cbrt(clipped * clipped), clipped, 0)


def yardstick(case: Case) -> tuple[Callable[[], None], float]:
    """A job, and how many rows it stands for: the published schedule's gradients, and no more."""
    picks = np.arange(_ROWS) % len(case.test.X)
    X, target = case.test.X[picks], case.test.target[picks]
    groups = [(X[target == label], case.X[case.y == label]) for label in (0, 1)]

    def job() -> None:
        for _ in range(_STEPS):
            for rows, centres in groups:
                network_gradient(case.model, rows)
                kde_gradient(centres, rows)

    return job, _ROWS * _STEPS / _PUBLISHED_STEPS
