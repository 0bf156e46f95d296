"""scikit-learn's kernel machines, as networks with one unit for each support vector.

libsvm works in float64. Its classifiers of several classes score each pair, and count the wins.
"""

from __future__ import annotations

import math
from itertools import combinations
from typing import Any

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM

from scfe._models import NotCompilable
from scfe._models.head import Head, Layer, Perceptron
from scfe._typing import Floats

KERNEL_MACHINES = (SVC, NuSVC, SVR, NuSVR, OneClassSVM, KernelRidge)
_MOST_WEIGHTS = 20_000_000  # past this, a dense copy of sparse support vectors is too large


def read_kernel_machine(machine: Any) -> tuple[Perceptron, str]:
    """Its layers, and the clause that follows its name in `search_`."""
    is_ridge, kernel = isinstance(machine, KernelRidge), machine.kernel
    if kernel not in ("linear", "rbf", "poly", "polynomial", "sigmoid"):
        raise NotCompilable("its kernel is not linear, rbf, poly or sigmoid")
    vectors = machine.X_fit_ if is_ridge else machine.support_vectors_
    (n_vectors, n_inputs), n_classes = vectors.shape, len(getattr(machine, "classes_", ()))
    if not n_vectors:
        raise NotCompilable("it has no support vectors")
    n_pairs = n_classes * (n_classes - 1) // 2
    if n_vectors * (n_inputs + n_pairs) + (kernel == "rbf") * n_inputs**2 > _MOST_WEIGHTS:
        raise NotCompilable(f"its support vectors need over {_MOST_WEIGHTS:,} weights")
    vectors, dual = _dense(vectors), _dense(machine.dual_coef_)
    if is_ridge:
        gamma = 1 / n_inputs if machine.gamma is None else machine.gamma
        last = Layer(dual.reshape(n_vectors, 1), np.zeros(1))
    else:
        gamma = machine._gamma  # the number that "scale" or "auto" stood for
        weights = _by_pairs(dual, machine.n_support_) if n_classes > 2 else dual.T
        last = Layer(np.ascontiguousarray(weights), np.array(machine.intercept_, dtype=np.float64))

    if kernel == "linear":
        layers: tuple[Layer, ...] = (last._replace(weights=vectors.T @ last.weights),)
    else:
        layers = *_kernel_layers(machine, vectors, float(gamma)), last
    clause = f"is a sum of {n_vectors:,} {kernel} kernels"
    if n_classes > 2:
        clause += ". The search has the target beat every other class, which is more than a vote "
        clause += "needs, so it proves nothing"
        return Perceptron(layers, Head(n_pairs, None, n_voting=n_classes), is_exact=False), clause
    is_regressor = not n_classes and not isinstance(machine, OneClassSVM)
    return Perceptron(layers, Head(1, "identity" if is_regressor else None)), clause


def _kernel_layers(machine: Any, vectors: Floats, gamma: float) -> tuple[Layer, ...]:
    if machine.kernel == "rbf":
        # Centring keeps the squares small, whose difference is the squared distance.
        centre, scale = vectors.mean(axis=0), math.sqrt(gamma)
        centres = scale * (vectors - centre)
        return (
            Layer(scale * np.eye(len(centre)), -scale * centre),
            Layer(2 * centres.T, -(centres**2).sum(axis=1), "gaussian"),
        )
    products = Layer(gamma * vectors.T, np.full(len(vectors), float(machine.coef0)))
    if machine.kernel == "sigmoid":
        return (products._replace(activation="tanh"),)
    if machine.degree < 1 or machine.degree % 1:
        raise NotCompilable(f"its kernel's degree is {machine.degree}")
    return (products._replace(activation="power", leak=float(machine.degree)),)


def _by_pairs(dual: Floats, n_support: Any) -> Floats:
    """Each vector's weight in each pair's score. `dual` has a row for each of its other classes."""
    own = np.repeat(np.arange(len(n_support)), n_support)
    pairs = combinations(range(len(n_support)), 2)
    return np.column_stack([(own == i) * dual[j - 1] + (own == j) * dual[i] for i, j in pairs])


def _dense(matrix: Any) -> Floats:
    return np.array(matrix.toarray() if hasattr(matrix, "toarray") else matrix, dtype=np.float64)
