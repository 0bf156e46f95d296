"""Choose the oracle for a model, and call the models whose columns are matched by name."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, is_regressor

from scfe._models.adapter import BoosterCall
from scfe._models.base_oracle import Oracle, OutputOracle, as_columns, as_probabilities, read_values
from scfe._models.columns import InputAdapter
from scfe._models.libraries import adapter_of, is_from_library
from scfe._models.pipelines import check_fitted, unwrap
from scfe._models.verdict import Verdict, log_odds, log_probability
from scfe._tables.table import Table
from scfe._typing import Floats, Ints

_OUTPUTS = ("auto", "logits", "probabilities", "value")
_ONE_OUTPUT = "scfe explains one label a row: wrap the model in a function that returns one output."


def make_oracle(model: Any, model_output: str = "auto") -> Oracle:
    """The oracle for any model that scfe takes. Call its `prepare` before `judge`."""
    if not isinstance(model_output, str) or model_output not in _OUTPUTS:
        raise ValueError(f"model_output must be one of {_OUTPUTS}, not {model_output!r}.")
    if isinstance(model, type):
        raise TypeError(f"model is the class {model.__name__}. Pass a fitted instance of it.")
    adapter = adapter_of(model)
    if (oracle := adapter.oracle(model, model_output)) is not None:
        return oracle
    try:
        call = adapter.booster_call(model)
    except ValueError as error:
        raise ValueError("The Booster is not fitted. Train it, or load a model file.") from error
    if call is not None:
        return BoosterOracle(model, model_output, call)
    if hasattr(model, "predict"):
        return EstimatorOracle(model, model_output)
    if getattr(model, "refit", None) is False:
        raise ValueError(f"The {type(model).__name__} kept no model. Fit it with refit=True.")
    raise TypeError(
        f"model is a {type(model).__name__}, which cannot predict. Pass a fitted estimator or "
        "Pipeline, a Booster, a PyTorch module, a scfe.models.Model or a function."
    )


class BoosterOracle(OutputOracle):
    """A bare Booster, whose objective says what it returns unless the user does."""

    def __init__(self, model: Any, output: str, call: BoosterCall) -> None:
        super().__init__(model, call.output if output == "auto" else output)
        if call.output != "value" and self.output not in (call.output, "value"):
            raise ValueError(
                f"A Booster with the objective {call.objective!r} returns {call.output}, "
                f"not {output}. Leave model_output at 'auto'."
            )
        self.has_probabilities &= call.has_probabilities
        self._predict = call.predict

    def _learn(self, sample: Table) -> None:
        self._inputs = InputAdapter.of(unwrap(self.model), sample)
        super()._learn(sample)

    def _call(self, table: Table) -> Any:
        return self._predict(self.model, self._inputs.for_model(table))


class EstimatorOracle(Oracle):
    """Anything with `predict`. A Pipeline's steps run once for all of its estimator's methods."""

    def __init__(self, model: Any, model_output: str) -> None:
        self._parts = unwrap(model)
        estimator, decision = self._parts.estimator, self._parts.decision
        if is_from_library(estimator):
            check_fitted(estimator)
        # A threshold wrapper's own `predict` must decide, so such a model is called whole.
        self._predictor = estimator if decision is None else model
        self.classes = _classes(estimator, model_output)
        self.widest = getattr(estimator, "n_features_in_", None) or 1
        self._use_decision_function = False
        if self.classes is None:
            return
        self.has_probabilities = hasattr(self._predictor, "predict_proba")
        if decision is not None:
            self._use_decision_function = decision.response_method == "decision_function"
        elif hasattr(estimator, "decision_function"):
            # A support vector machine fits its probabilities separately, so they can disagree with
            # its `predict`. Its decision function cannot, but may have a column for each pair.
            separate = not self.has_probabilities or hasattr(estimator, "support_vectors_")
            by_pairs = getattr(estimator, "decision_function_shape", None) == "ovo"
            self._use_decision_function = separate and not (by_pairs and len(self.classes) > 2)

    def _learn(self, sample: Table) -> None:
        self._inputs = InputAdapter.of(self._parts, sample)

    def _call(self, table: Table) -> tuple[Any, Any, Any]:
        whole = self._parts.decision is not None
        data = self._inputs.for_model(table) if whole else self._inputs.for_estimator(table)
        methods = [
            self._predictor.predict,
            self._predictor.predict_proba if self.has_probabilities else None,
            self._predictor.decision_function if self._use_decision_function else None,
        ]
        # A step, or the user's own code, may overwrite its input, so each call gets a copy.
        needs_copy = whole or not is_from_library(self._predictor)
        labels, probabilities, decisions = (
            method and method(copy.deepcopy(data) if needs_copy else data) for method in methods
        )
        return labels, probabilities, decisions

    def _read(self, output: tuple[Any, Any, Any], n_rows: int) -> Verdict:
        labels, probabilities, decisions = output
        if self.classes is None:
            return read_values(as_columns(labels, n_rows))
        predicted = _positions(labels, self.classes, n_rows)
        if probabilities is not None:
            probabilities = _checked(as_columns(probabilities, n_rows), len(self.classes))
        if decisions is not None:
            scores = as_columns(decisions, n_rows)
            scores = np.hstack([-scores, scores]) / 2 if scores.shape[1] == 1 else scores
        elif probabilities is not None:
            scores = log_probability(probabilities)
        else:
            scores = (predicted[:, None] == np.arange(len(self.classes))).astype(np.float64)
        predicted[np.isnan(scores).any(axis=1)] = -1
        return Verdict(predicted, self._shifted(scores), probabilities)

    def _shifted(self, scores: Floats) -> Floats:
        """Shift the scores so that the two classes tie exactly at a threshold wrapper's cut."""
        if self._parts.decision is not None:
            method, cut, positive = self._parts.decision
            scores[:, positive] -= log_odds(cut) if method == "predict_proba" else cut
        return scores


def _classes(estimator: Any, model_output: str) -> NDArray[Any] | None:
    """The estimator's labels, or None for a regressor."""
    name, classes = type(estimator).__name__, getattr(estimator, "classes_", None)
    if classes is None:
        if model_output in ("logits", "probabilities") and _is_regressor(estimator):
            raise ValueError(
                f"model_output={model_output!r} is for classifiers, but {name} is a regressor."
            )
        if model_output == "value" or _is_regressor(estimator):
            return None
        raise ValueError(
            f"The {name} has no classes_. If it is a classifier that is not fitted, fit it. If it "
            "is a regressor, pass model_output='value'. Otherwise wrap it in a function."
        )
    if model_output == "value":
        raise ValueError(f"model_output='value' is for regressors, but {name} is a classifier.")
    if any(np.ndim(label) for label in classes):
        raise ValueError(_ONE_OUTPUT)
    if len(classes) < 2:
        raise ValueError(f"The {name} knows only one class, so no row has a counterfactual.")
    return np.array(classes)


def _is_regressor(estimator: Any) -> bool:
    return isinstance(estimator, BaseEstimator) and bool(is_regressor(estimator))


def _checked(probabilities: Floats, n_classes: int) -> Floats:
    if probabilities.shape[1] != n_classes:
        raise ValueError(
            f"The model's predict_proba returned shape {probabilities.shape}. "
            f"It must return one column for each of its {n_classes} classes."
        )
    return as_probabilities(probabilities, "Its predict_proba must stay from 0 to 1.")


def _positions(labels: Any, classes: NDArray[Any], n_rows: int) -> Ints:
    labels = np.asarray(labels)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"The model's predict returned shape {labels.shape} for {n_rows} rows. {_ONE_OUTPUT}"
        )
    matches = labels.reshape(-1, 1) == classes
    known = matches.any(axis=1)
    if not known.all():
        raise ValueError(
            f"The model predicted {labels.ravel()[~known].tolist()[0]!r}, which is not in its "
            "classes_. Its predict must return labels, not positions or probabilities."
        )
    return np.asarray(matches.argmax(axis=1))
