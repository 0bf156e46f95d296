"""scikit-learn's linear models and perceptrons, as layers."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn import linear_model as linear
from sklearn.linear_model._base import LinearClassifierMixin, LinearModel
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.svm import SVC, SVR, NuSVC, NuSVR

from scfe._libraries import defining_class
from scfe._models.errors import NotFoldable
from scfe._models.forms import Layer
from scfe._models.head import Head, Perceptron

_GLMS = (linear.PoissonRegressor, linear.GammaRegressor, linear.TweedieRegressor)
_GLM_LINKS = {"IdentityLink": "identity", "LogLink": "exp"}


def read_estimator(estimator: Any) -> Perceptron:
    """An estimator's layers and head, or `NotFoldable`."""
    name = type(estimator).__name__
    is_mlp = isinstance(estimator, MLPClassifier | MLPRegressor)
    if not is_mlp and not _is_linear(estimator):
        raise NotFoldable(f"scfe has no compiled form of {name}")
    for method in ("predict", "predict_proba", "decision_function"):
        owner = defining_class(type(estimator), method)
        if method in vars(estimator) or (owner and not owner.__module__.startswith("sklearn.")):
            raise NotFoldable(f"{name} has a {method} of its own")
    return _read_mlp(estimator) if is_mlp else _read_linear(estimator)


def _is_linear(estimator: Any) -> bool:
    if isinstance(estimator, SVC | NuSVC | SVR | NuSVR):  # more classes would vote in pairs
        return estimator.kernel == "linear" and len(getattr(estimator, "classes_", ())) <= 2
    return isinstance(estimator, (LinearClassifierMixin, LinearModel, linear.SGDRegressor, *_GLMS))


def _read_mlp(mlp: Any) -> Perceptron:
    activations = [mlp.activation] * (len(mlp.coefs_) - 1) + ["identity"]
    layers = tuple(
        Layer(np.array(weights, dtype=np.float64), np.array(biases, dtype=np.float64), activation)
        for weights, biases, activation in zip(
            mlp.coefs_, mlp.intercepts_, activations, strict=True
        )
    )
    return Perceptron(layers, Head(len(layers[-1].biases), mlp.out_activation_))


def _read_linear(estimator: Any) -> Perceptron:
    coef = estimator.coef_.toarray() if hasattr(estimator.coef_, "toarray") else estimator.coef_
    weights = np.array(np.atleast_2d(coef).T, dtype=np.float64, order="C")
    n_scores = weights.shape[1]
    biases = np.zeros(n_scores) + np.ravel(estimator.intercept_)
    return Perceptron((Layer(weights, biases),), Head(n_scores, _link(estimator, n_scores)))


def _link(estimator: Any, n_scores: int) -> str | None:
    """The likely link. Compiling checks it against the estimator's own output."""
    if isinstance(estimator, _GLMS):
        return _GLM_LINKS.get(type(estimator._base_loss.link).__name__)
    if not hasattr(estimator, "classes_"):
        return "identity"
    if isinstance(estimator, SVC | NuSVC) or not hasattr(estimator, "predict_proba"):
        return None
    if isinstance(estimator, linear.SGDClassifier):
        return None if n_scores > 1 else "logistic" if estimator.loss == "log_loss" else "ramp"
    return "softmax" if n_scores > 1 else "logistic"
