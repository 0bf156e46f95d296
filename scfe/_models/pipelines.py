"""The structure of a scikit-learn model: its wrappers and its steps."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn import preprocessing as prep
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.validation import check_is_fitted

from scfe._libraries import comes_from, defining_class, loaded_class
from scfe._models.head import Decision

ENCODERS = (prep.OneHotEncoder, prep.OrdinalEncoder, prep.TargetEncoder)
SCALERS = (prep.StandardScaler, prep.MinMaxScaler, prep.MaxAbsScaler, prep.RobustScaler)
_LIBRARIES_OF_STEPS = ("sklearn", "category_encoders", "feature_engine")


class Parts(NamedTuple):
    """The transformers in order, the estimator that follows them, and a wrapper's cut on it."""

    steps: tuple[Any, ...]
    estimator: Any
    decision: Decision | None = None

    @property
    def first(self) -> Any:
        """Whatever receives the user's table."""
        return self.steps[0] if self.steps else self.estimator


def unwrap(model: Any) -> Parts:
    """Look through pipelines, searches over parameters, frozen models and threshold wrappers."""
    # The user's own estimator may have nothing to learn, and so no sign of having been fitted.
    if type(model).__module__.startswith("sklearn."):
        check_fitted(model)
    if any(_behaves_as(model, kind) for kind in _pipeline_classes()):
        return pipeline_parts(model)
    if _behaves_as(model, BaseSearchCV) and hasattr(model, "best_estimator_"):
        return unwrap(model.best_estimator_)
    if type(model) is FrozenEstimator:
        return unwrap(model.estimator)
    if type(model) in (FixedThresholdClassifier, TunedThresholdClassifierCV):
        inner = unwrap(getattr(model, "estimator_", model.estimator))
        return inner._replace(decision=_decision(model, inner.estimator))
    if comes_from(model, "pyod") and hasattr(model, "threshold_"):
        return Parts((), model, Decision("decision_function", float(model.threshold_), 1))
    return Parts((), model)


def pipeline_parts(pipeline: Any) -> Parts:
    inner = unwrap(pipeline.steps[-1][1])
    return inner._replace(steps=(*_transformers(pipeline, pipeline.steps[:-1]), *inner.steps))


def _pipeline_classes() -> tuple[Any, ...]:
    return Pipeline, loaded_class("imblearn.pipeline.Pipeline")


def _transformers(pipeline: Any, steps: Iterable[tuple[str, Any]]) -> list[Any]:
    """The steps that act at prediction. imbalanced-learn's Pipeline skips its samplers then."""
    resamples = isinstance(pipeline, loaded_class("imblearn.pipeline.Pipeline"))
    acting = (step for _, step in steps if not (resamples and hasattr(step, "fit_resample")))
    return [part for step in acting for part in flatten(step)]


def flatten(step: Any) -> list[Any]:
    """A transformer as a flat list of steps, without those that stand for doing nothing."""
    if step is None or step == "passthrough":
        return []
    if type(step) is FrozenEstimator:
        return flatten(step.estimator)
    if type(step) in _pipeline_classes():
        return _transformers(step, step.steps)
    return [step]


def branches(transformer: Any) -> list[tuple[str, list[Any], list[int]]]:
    """The name, steps and input positions of each ColumnTransformer branch that is in use."""
    inputs = transformer._transformer_to_input_indices
    return [
        (name, flatten(branch), inputs[name])
        for name, branch, _ in transformer.transformers_
        if len(inputs[name]) and branch != "drop"
    ]


def union_branches(union: Any) -> list[list[Any]]:
    """The steps of each FeatureUnion branch that is in use."""
    return [flatten(branch) for _, branch in union.transformer_list if branch != "drop"]


def check_fitted(model: Any) -> None:
    # These two may wrap a fitted model without a fit of their own.
    if type(model) in (Pipeline, FixedThresholdClassifier):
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


def keeps_columns(step: Any) -> bool:
    """Whether each output of a step stands for the input in the same place."""
    return type(step) in SCALERS or (type(step) is prep.FunctionTransformer and step.func is None)


def is_selector(step: Any) -> bool:
    return isinstance(step, SelectorMixin) and type(step).__module__.startswith("sklearn.")


def leaves(steps: Iterable[Any]) -> Iterator[Any]:
    """Every transformer that does work, however deeply it is nested."""
    for step in steps:
        if type(step) is ColumnTransformer:
            for _, branch, _ in branches(step):
                yield from leaves(branch)
        elif type(step) is FeatureUnion:
            for branch in union_branches(step):
                yield from leaves(branch)
        else:
            yield step


def runs_own_code(steps: Iterable[Any]) -> bool:
    """Whether a step may do anything at all between the values that were probed."""

    return any(map(_runs_own_code, leaves(steps)))


def _runs_own_code(step: Any) -> bool:
    if comes_from(step, "scfe"):  # an adapter's own, which says whether it knows what it runs
        return not getattr(step, "is_known", False)
    if type(step).__module__.partition(".")[0] not in _LIBRARIES_OF_STEPS:
        return True
    given = getattr(step, "func", None)
    for function in given if isinstance(given, list) else [given]:
        is_numpys = isinstance(function, np.ufunc) and getattr(np, function.__name__, 0) is function
        if callable(function) and not is_numpys:
            return True
    # A selector's model only chose the columns. Any other transformer inside a step may be run.
    inner = [] if is_selector(step) else list(vars(step).values())
    wrapped = [part for part in inner if hasattr(part, "transform") and hasattr(part, "fit")]
    return any(runs_own_code(flatten(part)) for part in wrapped if not isinstance(part, type))


def is_columnwise(steps: Iterable[Any]) -> bool:
    """Whether every step is known to work on each column by itself."""
    known = (*SCALERS, *ENCODERS, SimpleImputer)
    return all(type(step) in known or keeps_columns(step) for step in leaves(steps))


def fill_values(step: Any) -> list[Any]:
    """What a step puts in place of a missing cell, or of a rare level."""
    if type(step) is SimpleImputer:
        return step.statistics_.tolist() if step.strategy == "constant" else []
    given = (getattr(step, name, None) for name in ("fill_value", "replace_with"))
    return [value for value in given if isinstance(value, str | Real)]


def numeric_parameters(steps: Iterable[Any]) -> list[float]:
    """The finite numbers that the steps were given as options."""
    options = (item for step in leaves(steps) for item in getattr(step, "__dict__", {}).items())
    numbers = (v for name, v in options if isinstance(v, Real) and "_" not in (name[0], name[-1]))
    return [float(number) for number in numbers if math.isfinite(number)]
