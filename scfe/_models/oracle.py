"""Choose the oracle for a model, and call the models whose columns are matched by name."""

from __future__ import annotations

import copy
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.metrics import euclidean_distances
from sklearn.utils import get_tags

from scfe._models.adapter import BoosterCall
from scfe._models.base_oracle import Oracle, OutputOracle, as_columns, as_probabilities, read_values
from scfe._models.columns import InputAdapter
from scfe._models.eval_mode import evaluating
from scfe._models.labels import are_few, as_labels, column_labels, label_positions, one_hot
from scfe._models.libraries import adapter_of, is_from_library
from scfe._models.pipelines import Parts, check_fitted, unwrap
from scfe._models.verdict import Verdict, log_odds, log_probability
from scfe._tables.table import Table
from scfe._typing import Floats, Ints

_LIKELIEST = object()  # in place of labels, for the classes of highest probability
_TIE = {4: 1e-5, 8: 1e-12}  # by the bytes of a float: probabilities that rounding could swap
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
        return _estimator_oracle(model, model_output)
    if getattr(model, "novelty", None) is False:
        raise ValueError(f"The {type(model).__name__} cannot predict. Fit it with novelty=True.")
    if getattr(model, "refit", None) is False:
        raise ValueError(f"The {type(model).__name__} kept no model. Fit it with refit=True.")
    raise TypeError(
        f"model is a {type(model).__name__}, which cannot predict. Pass a fitted estimator or "
        "Pipeline, a Booster, a PyTorch module, a scfe.models.Model or a function."
    )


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
    classes = _classes(estimator, output)
    if classes is not None or output == "value" or _kind(estimator) in ("regressor", "ranker"):
        return EstimatorOracle(model, parts, classes)
    if hasattr(estimator, "predict_proba"):
        return UnlistedClassesOracle(model, parts)
    return PredictOracle(model, output)


class PredictOracle(OutputOracle):
    """An object with only `predict`, such as a ranker, which does not say what it returns."""

    def _learn(self, sample: Table) -> None:
        self._inputs = InputAdapter.of(unwrap(self.model), sample)

    def _call(self, table: Table) -> Any:
        with evaluating(self._inputs.parts.estimator):
            return self._inputs.parts.estimator.predict(self._inputs.for_estimator(table))

    def _are_labels(self, labels: NDArray[Any]) -> bool:
        clusters = _kind(self._inputs.parts.estimator) == "clusterer"
        return clusters or labels.dtype.kind not in "biuf" or are_few(labels)

    def _guess(self, columns: Floats, train: Table) -> str:
        return "value" if columns.shape[1] == 1 else "probabilities"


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
        self._one_class_a_row = call.objective.startswith("multi")

    def _learn(self, sample: Table) -> None:
        self._inputs = InputAdapter.of(unwrap(self.model), sample)

    def _call(self, table: Table) -> Any:
        return self._predict(self.model, self._inputs.for_model(table))


class EstimatorOracle(Oracle):
    """Anything with `predict`. A Pipeline's steps run once for all of its estimator's methods."""

    def __init__(self, model: Any, parts: Parts, classes: NDArray[Any] | None) -> None:
        self._parts = parts
        estimator, decision = parts.estimator, parts.decision
        # A threshold wrapper's own `predict` must decide, so such a model is called whole.
        self._predictor = estimator if decision is None else model
        self.classes, self._adapter = classes, adapter_of(self._predictor)
        self._own_classes = getattr(estimator, "classes_", None)
        self._centres = _centres(estimator)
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

    def _learn_outputs(self, sample: Table, train: Table, y: Any) -> None:
        """Nothing: the estimator says what it returns."""

    def _call(self, table: Table) -> tuple[Any, Any, Any]:
        whole = self._parts.decision is not None
        data = self._inputs.for_model(table) if whole else self._inputs.for_estimator(table)
        # While it prepares, it calls `predict` too, and so sees a model of several labels a row.
        if self._accepted is not None and self._adapter.predicts_likeliest(self._predictor):
            probabilities = self._predictor.predict_proba(_copied(data))
            if self._has_clear_winners(probabilities):
                return _LIKELIEST, probabilities, None
            return self._predictor.predict(data), probabilities, None
        methods = [
            self._predictor.predict,
            self._predictor.predict_proba if self.has_probabilities else None,
            self._predictor.decision_function if self._use_decision_function else None,
        ]
        with evaluating(self._predictor):
            labels, probabilities, decisions = (call and call(_copied(data)) for call in methods)
        if self._centres is not None and self.classes is not None and decisions is None:
            decisions = -euclidean_distances(data, self._centres, squared=True)
        return labels, probabilities, decisions

    def _has_clear_winners(self, probabilities: Any) -> bool:
        """Whether they show what `predict` gives, so that the model need not run again for it."""
        is_refitted = self._predictor.classes_ is not self._own_classes
        if is_refitted or not isinstance(probabilities, np.ndarray):
            return False
        ranked = probabilities if probabilities.shape[1] == 2 else np.sort(probabilities, axis=1)
        is_clear = np.abs(ranked[:, -1] - ranked[:, -2]) > _TIE.get(probabilities.itemsize, 1)
        return bool(np.count_nonzero(is_clear) == len(ranked))

    def _read(self, output: tuple[Any, Any, Any], n_rows: int) -> Verdict:
        labels, probabilities, decisions = output
        if self.classes is None:
            return read_values(as_columns(labels, n_rows))
        if labels is _LIKELIEST:
            probabilities = probabilities.astype(np.float64)
            return Verdict(probabilities.argmax(1), log_probability(probabilities), probabilities)
        predicted = _positions(labels, self.classes, n_rows)
        if probabilities is not None:
            probabilities = _checked(_class_columns(probabilities, n_rows), len(self.classes))
        if decisions is not None:
            scores = as_columns(decisions, n_rows)
            scores = np.hstack([-scores, scores]) / 2 if scores.shape[1] == 1 else scores
        elif probabilities is not None:
            scores = log_probability(probabilities)
        else:
            scores = one_hot(predicted, len(self.classes))
        predicted[np.isnan(scores).any(axis=1)] = -1
        return Verdict(predicted, self._shifted(scores), probabilities)

    def _shifted(self, scores: Floats) -> Floats:
        """Shift the scores so that the two classes tie exactly at a threshold wrapper's cut."""
        if self._parts.decision is not None:
            method, cut, positive = self._parts.decision
            scores[:, positive] -= log_odds(cut) if method == "predict_proba" else cut
        return scores


class UnlistedClassesOracle(EstimatorOracle):
    """An object with `predict` and `predict_proba`, whose labels the training rows must show."""

    def __init__(self, model: Any, parts: Parts) -> None:
        super().__init__(model, parts, None)
        self.has_probabilities = True

    def _learn_outputs(self, sample: Table, train: Table, y: Any) -> None:
        labels, probabilities = [], []
        for (predicted, columns, _), n_rows in self._outputs(train):
            if (found := as_labels(predicted, n_rows)) is None:
                raise ValueError(
                    "The model has a predict_proba, so its predict must return one label a row: "
                    "text or a whole number. Otherwise pass its predict_proba as the model."
                )
            labels.append(found)
            probabilities.append(_class_columns(columns, n_rows))
        self.classes = column_labels(np.concatenate(labels), np.concatenate(probabilities), y)


def _copied(data: Any) -> Any:
    """For each of an estimator's methods, since any part of a model may overwrite its input."""
    return data.copy(order="K") if isinstance(data, np.ndarray) else copy.deepcopy(data)


def _classes(estimator: Any, model_output: str) -> NDArray[Any] | None:
    """The estimator's labels, or None if it has none or does not list them."""
    name, classes = type(estimator).__name__, getattr(estimator, "classes_", None)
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
        raise ValueError(_ONE_OUTPUT)
    if len(classes) < 2:
        raise ValueError(f"The {name} knows only one class, so no row has a counterfactual.")
    return np.array(classes)


def _kind(estimator: Any) -> str | None:
    """What an estimator says that it is, in scikit-learn's words."""
    if hasattr(estimator, "__sklearn_tags__"):
        with suppress(AttributeError):  # a mixin without BaseEstimator has no tags to add to
            if kind := get_tags(estimator).estimator_type:
                return str(kind)
    return getattr(estimator, "_estimator_type", None)


def _centres(estimator: Any) -> Any:
    """The centres of one of scikit-learn's clusterers, in the order of its labels, or None."""
    return getattr(estimator, "cluster_centers_", None) if is_from_library(estimator) else None


def _class_columns(probabilities: Any, n_rows: int) -> Floats:
    """A column for each class. A single one stands for the second of two."""
    columns = as_columns(probabilities, n_rows)
    return np.hstack([1 - columns, columns]) if columns.shape[1] == 1 else columns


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
    positions = label_positions(labels, classes)
    known = positions >= 0
    if not known.all():
        raise ValueError(
            f"The model predicted {labels.ravel()[~known].tolist()[0]!r}, which is not in its "
            "classes_. Its predict must return labels, not positions or probabilities."
        )
    return positions
