"""Make the oracle for any model, and call those whose columns are matched by name."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.metrics import euclidean_distances
from sklearn.utils import get_tags

from scfe._models.adapter import BoosterCall
from scfe._models.columns import InputAdapter
from scfe._models.eval_mode import evaluating
from scfe._models.libraries import adapter_of, is_from_library
from scfe._models.libraries.plain import FunctionCall
from scfe._models.oracle import Call, Oracle
from scfe._models.outputs import ONE_LABEL, Outputs, Reading
from scfe._models.pipelines import Parts, check_fitted, unwrap
from scfe._tables.table import Table

_OUTPUTS = ("auto", "logits", "probabilities", "value")
_METHODS = {  # and what each returns
    "predict": "labels",
    "predict_proba": "probabilities",
    "predict_log_proba": "logits",
    "decision_function": "logits",
}


def make_oracle(model: Any, model_output: str = "auto") -> Oracle:
    """The oracle for any model that scfe takes. Call its `prepare` before `judge`."""
    if not isinstance(model_output, str) or model_output not in _OUTPUTS:
        raise ValueError(f"model_output must be one of {_OUTPUTS}, not {model_output!r}.")
    if isinstance(model, type):
        raise TypeError(f"model is the class {model.__name__}. Pass a fitted instance of it.")
    adapter = adapter_of(model)
    model = adapter.as_estimator(model)
    if inspect.ismethod(model) and model.__name__ in _METHODS:
        return Oracle(FunctionCall(model), _method_reading(model, model_output))
    oracle = adapter.oracle(model, model_output)
    if oracle is not None:
        return oracle
    try:
        booster = adapter.booster_call(model)
    except ValueError as error:
        raise ValueError("The Booster is not fitted. Train it, or load a model file.") from error
    if booster is not None:
        call = EstimatorCall(unwrap(model), model, booster.predict)
        return Oracle(call, _booster_reading(booster, model_output))
    if hasattr(model, "predict"):
        return _estimator_oracle(model, model_output)
    if getattr(model, "novelty", None) is False:
        raise ValueError(f"The {type(model).__name__} cannot predict. Fit it with novelty=True.")
    if getattr(model, "refit", None) is False:
        raise ValueError(f"The {type(model).__name__} kept no model. Fit it with refit=True.")
    parts = model, *getattr(model, "__dict__", {}).values()  # it may pass calls on to one of them
    names = {name for part in parts for name in dir(part) if name.startswith("predict_")}
    methods = sorted(name for name in names if hasattr(model, name))
    if methods:
        raise TypeError(
            f"The {type(model).__name__} has no predict. Pass the method whose output to explain, "
            f"such as model.{methods[0]}. It has: {', '.join(methods)}."
        )
    raise TypeError(
        f"model is a {type(model).__name__}, which cannot predict. Pass a fitted estimator or "
        "Pipeline, a Booster, a network, an ONNX model, a scfe.models.Model or a function."
    )


def _method_reading(method: Any, output: str) -> Reading:
    """A bound method's owner says what its labels are, or that it has none."""
    owner, kind = method.__self__, _METHODS[method.__name__]
    classes = adapter_of(owner).classes(owner)
    is_outlier_score = kind == "logits" and _kind(owner) == "outlier_detector"
    if classes is None or not len(classes) or output == "value" or is_outlier_score:
        is_regressor = kind == "labels" and output == "auto" and _kind(owner) == "regressor"
        return Reading(
            "value" if is_regressor else output, usual="value" if kind == "labels" else kind
        )
    classes = _classes(owner, "auto")
    assert classes is not None
    if kind == "labels" and output == "auto":
        return Reading(kind, classes=classes, has_probabilities=False)
    if (
        getattr(unwrap(owner).estimator, "decision_function_shape", None) == "ovo"
        and kind == "logits"
    ):
        raise ValueError("That decision_function scores pairs of classes. Pass the model itself.")
    is_score = method.__name__ == "decision_function" and output == "auto"
    return Reading(
        kind if output == "auto" else output,
        classes=classes,
        may_be_value=is_score and len(classes) == 2,
    )


def _booster_reading(booster: BoosterCall, output: str) -> Reading:
    """A bare Booster's objective says what it returns, unless the user does."""
    kind = booster.output if output == "auto" else output
    if booster.output != "value" and kind not in (booster.output, "value"):
        raise ValueError(
            f"A Booster with the objective {booster.objective!r} returns {booster.output}, "
            f"not {output}. Leave model_output at 'auto'."
        )
    is_one_choice = booster.objective.startswith("multi")
    return Reading(kind, has_probabilities=booster.has_probabilities, is_one_choice=is_one_choice)


def _estimator_oracle(model: Any, output: str) -> Oracle:
    parts = unwrap(model)
    estimator, first = parts.estimator, type(parts.first).__name__
    if isinstance(parts.first, CountVectorizer | HashingVectorizer | DictVectorizer):
        takes = "dicts" if isinstance(parts.first, DictVectorizer) else "raw text documents"
        raise TypeError(
            f"The model starts with a {first}, which takes {takes}, and scfe changes the columns "
            "of a table. Explain the later steps, model[1:], on model[0].transform(X)."
        )
    if is_from_library(estimator):
        check_fitted(estimator)
    predictor = estimator if parts.decision is None else model
    reading = _estimator_reading(parts, predictor, output)
    if reading.kind != "labels":
        return Oracle(EstimatorCall(parts, predictor), reading)
    call = EstimatorCall(
        parts,
        predictor,
        asks_probabilities=reading.has_probabilities,
        asks_decisions=_decides_by_decision_function(parts, reading),
        centres=None if reading.classes is None else _centres(estimator),
    )
    return Oracle(call, reading)


def _estimator_reading(parts: Parts, predictor: Any, output: str) -> Reading:
    classes, kind = _classes(parts.estimator, output), _kind(parts.estimator)
    if classes is None and (output == "value" or kind in ("regressor", "ranker")):
        return Reading("value")
    has_probabilities = hasattr(predictor, "predict_proba")
    has_probabilities &= adapter_of(parts.estimator).gives_probabilities(parts.estimator)
    if classes is not None or has_probabilities or (kind == "clusterer" and output == "auto"):
        return Reading(
            "labels", classes=classes, has_probabilities=has_probabilities, decision=parts.decision
        )
    return Reading(output, usual="value")


def _decides_by_decision_function(parts: Parts, reading: Reading) -> bool:
    """Whether that, and not `predict_proba`, gives the scores that `predict` follows."""
    estimator = parts.estimator
    if parts.decision is not None:
        return parts.decision.response_method == "decision_function"
    if reading.classes is None or not hasattr(estimator, "decision_function"):
        return False
    if getattr(estimator, "decision_function_shape", None) == "ovo" and len(reading.classes) > 2:
        return False  # it has a column for each pair
    # A support vector machine fits its probabilities separately, so they can disagree with it.
    return not reading.has_probabilities or hasattr(estimator, "support_vectors_")


def _predict(estimator: Any, data: Any) -> Any:
    return estimator.predict(data)


@dataclass(eq=False)
class EstimatorCall(Call):
    """Anything with `predict`. A Pipeline's steps run once for all of its estimator's methods."""

    parts: Parts
    predictor: Any  # the final estimator, or the whole model if a threshold wrapper must decide
    predict: Callable[[Any, Any], Any] | None = _predict
    asks_probabilities: bool = False
    asks_decisions: bool = False
    centres: Any = None  # of a clusterer, whose scores are then the distances from them

    def prepare(self, sample: Table, train: Table) -> None:
        self._inputs = InputAdapter.of(self.parts, sample)
        self.widest = getattr(self.parts.estimator, "n_features_in_", None) or 1
        if self.asks_probabilities and not is_from_library(self.parts.estimator):
            try:
                self(sample)
            except Exception:  # some have the method whatever their task. `predict` is tried next
                self.asks_probabilities = False

    def without_labels(self) -> Call | None:
        if not self.asks_probabilities:
            return None
        other = copy.copy(self)
        other.predict = None
        return other

    def __call__(self, table: Table) -> Outputs:
        if self.parts.decision is None:
            data = self._inputs.for_estimator(table)
        else:
            data = self._inputs.for_model(table)
        main = probabilities = decisions = None
        with evaluating(self.predictor):
            if self.asks_probabilities:
                probabilities = self.predictor.predict_proba(_copied(data))
            if self.asks_decisions:
                decisions = self.predictor.decision_function(_copied(data))
            elif self.centres is not None:
                decisions = -euclidean_distances(data, self.centres, squared=True)
            if self.predict is not None:
                main = self.predict(self.predictor, data)
        return Outputs(len(table), main, probabilities, decisions)


def _copied(data: Any) -> Any:
    """For each method but the last, since any part of a model may overwrite its input."""
    return data.copy(order="K") if isinstance(data, np.ndarray) else copy.deepcopy(data)


def _classes(estimator: Any, model_output: str) -> NDArray[Any] | None:
    """The estimator's labels, or None if it has none or does not list them."""
    name, classes = type(estimator).__name__, adapter_of(estimator).classes(estimator)
    if classes is None or not len(classes):  # CatBoost's regressors have an empty list
        kind = _kind(estimator)
        if model_output in ("logits", "probabilities") and kind == "regressor":
            raise ValueError(
                f"model_output={model_output!r} is for classifiers, but {name} is a regressor."
            )
        if model_output == "value":
            return None
        if kind == "outlier_detector":
            return np.array([-1, 1])
        centres = _centres(estimator)
        return None if centres is None or len(centres) < 2 else np.arange(len(centres))
    if model_output == "value":
        raise ValueError(f"model_output='value' is for regressors, but {name} is a classifier.")
    if any(np.ndim(label) for label in classes):
        raise ValueError(ONE_LABEL)
    if len(classes) < 2:
        raise ValueError(f"The {name} knows only one class, so no row has a counterfactual.")
    return np.array(classes)


def _kind(estimator: Any) -> str | None:
    """What an estimator says that it is, in scikit-learn's words."""
    if hasattr(estimator, "__sklearn_tags__"):
        with suppress(AttributeError):  # a mixin without BaseEstimator has no tags to add to
            kind = get_tags(estimator).estimator_type
            if kind:
                return str(kind)
    return getattr(estimator, "_estimator_type", None)


def _centres(estimator: Any) -> Any:
    """The centres of one of scikit-learn's clusterers, in the order of its labels, or None."""
    return getattr(estimator, "cluster_centers_", None) if is_from_library(estimator) else None
