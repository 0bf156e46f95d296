"""scikit-learn's wrappers around fitted models, each read as a sum of one term for each member."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.preprocessing import FunctionTransformer

from scfe._models import NotCompilable
from scfe._models.libraries import adapter_of
from scfe._models.oracle import Oracle
from scfe._models.pipelines import runs_own_code
from scfe._typing import Floats, Ints


class Term(NamedTuple):
    """`weight` times `curve` of what a member's `method` gives. Of two classes, for the second."""

    model: Any
    method: str
    weight: float
    curve: Callable[[Floats], Floats] | None = None
    columns: Ints | None = None  # the wrapper's inputs that it takes, if not all as they come


class Wrapper(NamedTuple):
    """Its score is `constant` plus the terms, and `link` reads that score, as in `Head`.

    With more than two classes that holds for each class's probability, and only if `is_mean`.
    """

    verb: str  # what it does with its members, for `search_`
    terms: list[Term]
    constant: float
    link: str | None
    is_mean: bool = False  # of the members' own probabilities or values
    has_steps: bool = False  # whether its terms' curves are isotonic fits, flat between jumps
    runs_own_code: bool = False  # in a curve, which may then do anything between the scores tried


def read_wrapper(estimator: Any, oracle: Oracle) -> Wrapper | None:
    """None for any other estimator, a subclass included. It may raise `NotCompilable`."""
    read = _READERS.get(type(estimator))
    return None if read is None else read(estimator, oracle)


def _mean(verb: str, terms: list[Term], oracle: Oracle) -> Wrapper:
    """A classifier's score is 2p − 1."""
    span, constant, link = (1, 0.0, "identity") if oracle.classes is None else (2, -1.0, "ramp")
    unit = span / sum(term.weight for term in terms)
    terms = [term._replace(weight=unit * term.weight) for term in terms if term.weight]
    return Wrapper(verb, terms, constant, link, is_mean=all(term.curve is None for term in terms))


def _output_method(oracle: Oracle) -> str:
    return "predict" if oracle.classes is None else "predict_proba"


def _calibrated(model: Any, oracle: Oracle) -> Wrapper:
    terms = []
    for member in model.calibrated_classifiers_:
        has_scores = hasattr(member.estimator, "decision_function")
        method = "decision_function" if has_scores else "predict_proba"
        curve = _Calibration(member.calibrators[0], member.method == "temperature", has_scores)
        terms.append(Term(member.estimator, method, 1.0, curve))
    return _mean("calibrates", terms, oracle)._replace(has_steps=model.method == "isotonic")


@dataclass(frozen=True)
class _Calibration:
    calibrator: Any
    gives_both: bool  # classes' probabilities, as temperature scaling does
    takes_scores: bool

    def __call__(self, values: Floats) -> Floats:
        if not self.gives_both:
            return np.asarray(self.calibrator.predict(values), dtype=np.float64)
        given = values if self.takes_scores else np.column_stack([1 - values, values])
        return np.asarray(self.calibrator.predict(given)[:, 1], dtype=np.float64)


def _transformed_target(model: Any, oracle: Oracle) -> Wrapper:
    term = Term(model.regressor_, "predict", 1.0, _InverseTransform(model.transformer_))
    inverse = FunctionTransformer(getattr(model.transformer_, "inverse_func", None))
    is_own = runs_own_code([model.transformer_, inverse])
    return _mean("transforms the target of", [term], oracle)._replace(runs_own_code=is_own)


@dataclass(frozen=True)
class _InverseTransform:
    transformer: Any

    def __call__(self, values: Floats) -> Floats:
        column = self.transformer.inverse_transform(values.reshape(-1, 1).copy())
        return np.asarray(column, dtype=np.float64).reshape(len(values))


def _voting(model: Any, oracle: Oracle) -> Wrapper:
    if getattr(model, "voting", "soft") != "soft":
        raise NotCompilable("its VotingClassifier counts hard votes")
    weights = np.ones(len(model.estimators)) if model.weights is None else model.weights
    kept = [w for (_, each), w in zip(model.estimators, weights, strict=True) if each != "drop"]
    pairs = zip(model.estimators_, kept, strict=True)
    return _mean("averages", [Term(m, _output_method(oracle), float(w)) for m, w in pairs], oracle)


def _bagging(model: Any, oracle: Oracle) -> Wrapper:
    method = _output_method(oracle)
    if not hasattr(model.estimators_[0], method):
        raise NotCompilable("its BaggingClassifier counts hard votes")
    pairs = zip(model.estimators_, model.estimators_features_, strict=True)
    return _mean("averages", [Term(m, method, 1.0, columns=at) for m, at in pairs], oracle)


def _stacking(model: Any, oracle: Oracle) -> Wrapper:
    final, n_members = model.final_estimator_, len(model.estimators_)
    try:
        network, _ = adapter_of(final).read_network(final, oracle)
    except NotCompilable:
        network = None
    if network is None or len(network.layers) > 1:
        raise NotCompilable(f"its final {type(final).__name__} is not linear")
    if oracle.classes is not None and "predict" in model.stack_method_:
        raise NotCompilable("it stacks its members' labels")
    (layer,), is_sum = network.layers, network.head.n_scores == 1
    weights = layer.weights[:n_members, 0] if is_sum else np.ones(n_members)
    terms = list(map(Term, model.estimators_, model.stack_method_, weights.tolist()))
    if model.passthrough:
        n_inputs = final.n_features_in_ - sum(model._n_feature_outs)
        direct = copy(final)
        direct.coef_, direct.n_features_in_ = final.coef_[..., -n_inputs:], n_inputs
        direct.intercept_ = 0 * final.intercept_
        method = "predict" if oracle.classes is None else "decision_function"
        terms.append(Term(direct, method, 1.0, columns=np.arange(n_inputs)))
    return Wrapper("stacks", terms, float(layer.biases[0]), network.head.link)


_READERS: dict[type, Callable[[Any, Oracle], Wrapper]] = {
    CalibratedClassifierCV: _calibrated,
    TransformedTargetRegressor: _transformed_target,
    ensemble.VotingClassifier: _voting,
    ensemble.VotingRegressor: _voting,
    ensemble.BaggingClassifier: _bagging,
    ensemble.BaggingRegressor: _bagging,
    ensemble.StackingClassifier: _stacking,
    ensemble.StackingRegressor: _stacking,
}
