"""The structure of a scikit-learn model: its wrappers, its steps, and which steps fold."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from numbers import Real
from typing import Any, NamedTuple

from sklearn import preprocessing as prep
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA, IncrementalPCA, TruncatedSVD
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.validation import check_is_fitted

from scfe._libraries import defining_class, loaded_class
from scfe._models import NotCompilable
from scfe._models.head import Decision

ENCODERS = (prep.OneHotEncoder, prep.OrdinalEncoder, prep.TargetEncoder)
PROJECTIONS = (PCA, IncrementalPCA, TruncatedSVD)  # an output depends on more than one column
SCALERS = (prep.StandardScaler, prep.MinMaxScaler, prep.MaxAbsScaler, prep.RobustScaler)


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


def check_foldable(steps: Iterable[Any]) -> None:
    """Raise `NotCompilable` unless each step adds up over features and is affine in numbers."""
    for step in leaves(steps):
        name = type(step).__name__
        if type(step) in (SimpleImputer, MissingIndicator):
            marker = step.missing_values
            if isinstance(marker, Real) and marker == marker:
                raise NotCompilable(f"its {name} reads the number {marker} as missing")
        elif not (keeps_columns(step) or type(step) in ENCODERS + PROJECTIONS or is_selector(step)):
            raise NotCompilable(f"its {name} step is not one that scfe can fold")
        if getattr(step, "clip", False):
            raise NotCompilable(f"its {name} clips, which is not linear")


def takes_unseen_levels(steps: Iterable[Any]) -> bool:
    """Whether any encoder accepts a level that it was not fitted on."""
    encoders = (step for step in leaves(steps) if type(step) in ENCODERS)
    return any(getattr(step, "handle_unknown", None) != "error" for step in encoders)
