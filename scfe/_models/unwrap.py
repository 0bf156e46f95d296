"""A scikit-learn model without its wrappers."""

from __future__ import annotations

from typing import Any, NamedTuple

from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline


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
    if step is None or (isinstance(step, str) and step == "passthrough"):
        return []
    if type(step) is FrozenEstimator:
        return flatten(step.estimator)
    if type(step) is Pipeline:
        return [part for _, inner in step.steps for part in flatten(inner)]
    return [step]


def _behaves_as(model: Any, kind: type) -> bool:
    """Whether `model` is a `kind` whose class has not replaced the way that it predicts."""
    owners = (cls for cls in type(model).__mro__ if {"predict", "predict_proba"} & set(vars(cls)))
    return next(owners, None) is kind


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
