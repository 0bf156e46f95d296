"""A scikit-learn model without its wrappers."""

from __future__ import annotations

from typing import Any, NamedTuple

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from scfe._libraries import defining_class


class Decision(NamedTuple):
    """A threshold wrapper predicts the class at `positive` where its response is `cut` or more.

    The response is that class's probability, or the decision function signed in its favour.
    """

    response_method: str
    cut: float
    positive: int


class Parts(NamedTuple):
    """The transformers in order, the estimator that they feed, and a wrapper's cut on it."""

    steps: tuple[Any, ...]
    estimator: Any
    decision: Decision | None = None

    @property
    def first(self) -> Any:
        """Whatever receives the user's table."""
        return self.steps[0] if self.steps else self.estimator


def unwrap(model: Any) -> Parts:
    """Look through pipelines, searches over parameters, frozen models and threshold wrappers."""
    _check_fitted(model)
    if _behaves_as(model, Pipeline):
        inner = unwrap(model.steps[-1][1])
        steps = [part for _, step in model.steps[:-1] for part in flatten(step)]
        return inner._replace(steps=(*steps, *inner.steps))
    if _behaves_as(model, BaseSearchCV) and hasattr(model, "best_estimator_"):
        return unwrap(model.best_estimator_)
    if type(model) is FrozenEstimator:
        return unwrap(model.estimator)
    if type(model) in (FixedThresholdClassifier, TunedThresholdClassifierCV):
        inner = unwrap(getattr(model, "estimator_", model.estimator))
        return inner._replace(decision=_decision(model, inner.estimator))
    return Parts((), model)


def flatten(step: Any) -> list[Any]:
    """A transformer as a flat list of steps, without those that stand for doing nothing."""
    if step is None or step == "passthrough":
        return []
    if type(step) is FrozenEstimator:
        return flatten(step.estimator)
    if type(step) is Pipeline:
        return [part for _, inner in step.steps for part in flatten(inner)]
    return [step]


def branches(transformer: Any) -> list[tuple[str, list[Any], list[int]]]:
    """The name, steps and input positions of each live branch of a ColumnTransformer."""
    inputs = transformer._transformer_to_input_indices
    return [
        (name, flatten(branch), inputs[name])
        for name, branch, _ in transformer.transformers_
        if len(inputs[name]) and branch != "drop"
    ]


def union_branches(union: Any) -> list[list[Any]]:
    """The steps of each live branch of a FeatureUnion."""
    return [flatten(branch) for _, branch in union.transformer_list if branch != "drop"]


def is_from_library(model: Any) -> bool:
    """Whether a model's class is a well-known library's own, and not the user's."""
    return type(model).__module__.startswith(("sklearn.", "xgboost.", "lightgbm."))


def _check_fitted(model: Any) -> None:
    # These two may wrap a fitted model without a fit of their own. The user's own estimator may
    # have nothing to learn, and so no sign of having been fitted.
    if type(model) in (Pipeline, FixedThresholdClassifier) or not is_from_library(model):
        return
    try:
        if isinstance(model, BaseEstimator):
            check_is_fitted(model)
    except NotFittedError as error:
        raise NotFittedError(
            f"The {type(model).__name__} is not fitted. Call its fit first: scfe never does."
        ) from error


def _behaves_as(model: Any, kind: type) -> bool:
    """Whether `model` is a `kind` whose class has not replaced the way that it predicts."""
    return defining_class(type(model), "predict", "predict_proba") is kind


def _decision(wrapper: Any, estimator: Any) -> Decision:
    method = wrapper.response_method
    if method == "auto":
        method = "predict_proba" if hasattr(estimator, "predict_proba") else "decision_function"
    if isinstance(wrapper, TunedThresholdClassifierCV):
        cut, label = wrapper.best_threshold_, wrapper._curve_scorer._get_pos_label()
    else:
        cut, label = wrapper.threshold, wrapper.pos_label
    if isinstance(cut, str):
        cut = 0.5 if method == "predict_proba" else 0.0
    return Decision(method, float(cut), 1 if label is None else list(wrapper.classes_).index(label))
