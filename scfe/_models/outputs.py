"""What a model's outputs mean: values, probabilities, logits or labels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from scfe._models.head import Decision
from scfe._models.labels import label_positions, one_hot
from scfe._models.verdict import Verdict, log_odds, log_probability
from scfe._typing import Floats, Ints

ONE_LABEL = "scfe explains one label a row: wrap the model in a function that returns one output."
_ROUNDING = 1e-6  # how far outside [0, 1] float32 arithmetic may leave a probability
_SURE_LOGIT = 1e300  # stands for infinity, so that differences of logits stay finite


class OutputError(TypeError):
    """What the model returns is of the wrong type, whatever the rows."""


class Outputs(NamedTuple):
    """What a model returned for some rows, unchecked. The last two only go with labels."""

    n_rows: int
    main: Any  # from the function, the module or `predict`
    probabilities: Any = None  # from `predict_proba`
    decisions: Any = None  # from `decision_function`


@dataclass(frozen=True, eq=False)
class Reading:
    """How to read `Outputs`. An adapter says what it knows, and `learn_reading` adds the rest."""

    kind: str  # of the main output: "value", "probabilities", "logits", "labels", or as yet "auto"
    usual: str = "probabilities"  # the kind that such models return, which "auto" leans to
    classes: NDArray[Any] | None = None
    may_lack_classes: bool = False  # whether `classes` are only those that training rows got
    has_probabilities: bool = True
    has_labels: bool = True  # if they are not asked for, the best score stands in for them
    is_one_choice: bool = False  # whether a row has one class, whatever its probabilities sum to
    decision: Decision | None = None  # a threshold wrapper's cut
    n_columns: int = 0  # of probabilities or logits
    keys: tuple[Any, ...] = ()  # of those columns, if the model returns a dict for each row
    # A single number a row may be a classifier's or a regressor's, and the target then decides.
    may_be_value: bool = False
    class_kind: str | None = None  # what such a number is if the target is a label, if anything
    span: tuple[float, float] = 0.0, 0.0  # of such numbers on the training rows

    def kind_for(self, asks_for_range: bool, has_target: bool) -> str:
        if not self.may_be_value:
            return self.kind
        if asks_for_range:
            return "value"
        if self.kind != "value":
            return self.kind
        if has_target and self.class_kind is not None:
            return self.class_kind
        raise ValueError(
            f"The model returns one number a row, from {self.span[0]:.4g} to {self.span[1]:.4g} on "
            "the training rows. If it is a regressor, give target=scfe.Range(low, high). If it is "
            "a classifier, give a label as the target"
            + ("." if self.class_kind else ", and say what it returns with model_output.")
        )

    def as_kind(self, kind: str) -> Reading:
        if kind == "value":
            return replace(self, kind=kind, classes=None, has_probabilities=False)
        return replace(self, kind=kind, classes=np.arange(2), has_probabilities=True, n_columns=1)

    def verdict(self, outputs: Outputs) -> Verdict:
        """Check the outputs, and say what they mean."""
        if self.kind == "labels":
            return self._read_labels(outputs)
        columns = as_columns(in_order(outputs.main, self.keys), outputs.n_rows)
        if self.kind == "value":
            return _read_values(columns)
        if columns.shape[1] != self.n_columns:
            raise ValueError(
                f"The model returned {columns.shape[1]} columns, and {self.n_columns} before. "
                "It must always return the same number."
            )
        reader = _read_logits if self.kind == "logits" else _read_probabilities
        scores, probabilities = reader(columns)
        return _class_verdict(scores.argmax(axis=1), scores, probabilities)

    def empty_verdict(self) -> Verdict:
        if self.classes is None:
            return Verdict(np.empty(0))
        scores = np.empty((0, len(self.classes)))
        return Verdict(np.empty(0, np.intp), scores, scores if self.has_probabilities else None)

    def _positions(self, outputs: Outputs) -> Ints:
        assert self.classes is not None
        labels = np.asarray(outputs.main)
        if labels.size != outputs.n_rows:
            raise ValueError(
                f"The model returned labels of shape {labels.shape} for {outputs.n_rows} rows. "
                f"{ONE_LABEL}"
            )
        positions = label_positions(labels, self.classes)
        is_unknown = positions < 0
        if is_unknown.any() and not self.may_lack_classes:
            raise ValueError(
                f"The model predicted {labels.ravel()[is_unknown].tolist()[0]!r}, which is not in "
                "its classes_. Its predict must return labels, not positions or probabilities."
            )
        return positions

    def _read_labels(self, outputs: Outputs) -> Verdict:
        assert self.classes is not None
        predicted = self._positions(outputs) if self.has_labels else None
        probabilities = None
        if self.has_probabilities:
            probabilities = _read_predict_proba(outputs, len(self.classes))
        if outputs.decisions is not None:
            scores = as_columns(outputs.decisions, outputs.n_rows)
            if scores.shape[1] == 1:
                scores = np.hstack([-scores, scores]) / 2
        elif probabilities is not None:
            scores = log_probability(probabilities)
        else:
            assert predicted is not None
            scores = one_hot(predicted, len(self.classes))
        if self.decision is not None:  # so that the two classes tie exactly at the cut
            method, cut, positive = self.decision
            scores[:, positive] -= log_odds(cut) if method == "predict_proba" else cut
        if predicted is None:
            predicted = scores.argmax(axis=1)
        return _class_verdict(predicted, scores, probabilities)


def _class_verdict(predicted: Ints, scores: Floats, probabilities: Floats | None) -> Verdict:
    """A row with a NaN score or an unknown label has no class, and no probabilities."""
    if np.isnan(scores).any():
        predicted[np.isnan(scores).any(axis=1)] = -1
    if probabilities is not None and (predicted < 0).any():
        probabilities[predicted < 0] = np.nan
    return Verdict(predicted, scores, probabilities)


def _read_values(columns: Floats) -> Verdict:
    if columns.shape[1] != 1:
        raise ValueError(
            f"The model returns {columns.shape[1]} values a row, and scfe explains one. "
            "Wrap it in a function that returns one, and pass model_output='value'."
        )
    return Verdict(np.where(np.isfinite(columns[:, 0]), columns[:, 0], np.nan))


def _read_logits(columns: Floats) -> tuple[Floats, Floats]:
    if columns.shape[1] == 1:
        columns = np.hstack([np.zeros_like(columns), columns])
    # −inf is the log of a probability of 0, but +inf is an overflow.
    scores = np.where(columns == np.inf, np.nan, np.maximum(columns, -_SURE_LOGIT))
    return scores, softmax(scores, axis=1)


def _read_probabilities(columns: Floats) -> tuple[Floats, Floats]:
    advice = (
        "Pass model_output='logits' for scores, or model_output='value' for a regressor. Class "
        "labels need model_output='auto', and training rows of every class."
    )
    probabilities = for_each_class(_as_probabilities(columns, advice))
    return log_probability(probabilities), probabilities


def _read_predict_proba(outputs: Outputs, n_classes: int) -> Floats:
    columns = for_each_class(as_columns(outputs.probabilities, outputs.n_rows))
    if columns.shape[1] != n_classes:
        raise ValueError(
            f"The model's predict_proba returned shape {columns.shape}. "
            f"It must return one column for each of its {n_classes} classes."
        )
    return _as_probabilities(columns, "Its predict_proba must stay from 0 to 1.")


def for_each_class(probabilities: Floats) -> Floats:
    """A single column stands for the second of two classes."""
    if probabilities.shape[1] == 1:
        return np.hstack([1 - probabilities, probabilities])
    return probabilities


def in_order(output: Any, keys: tuple[Any, ...]) -> Any:
    """A dict for each row, as a list of its values for these keys."""
    if not keys:
        return output
    if not all(isinstance(row, Mapping) and row.keys() == set(keys) for row in output):
        raise OutputError(f"The model must give every row a dict with the keys {list(keys)}.")
    return [[row[key] for key in keys] for row in output]


def as_columns(output: Any, n_rows: int) -> Floats:
    """A model's output as an (n_rows, k) float64 array, or an error that says what it is."""
    _check_one_output(output, n_rows)
    if hasattr(output, "detach"):
        output = output.detach().cpu().double()
    try:
        if output is None or np.iscomplexobj(output):
            raise TypeError("not real numbers")
        array = np.asarray(output).astype(np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise OutputError(
            f"The model must return one array of numbers, and its {type(output).__name__} is not. "
            "Text is read as labels only if model_output is 'auto' and no label is missing."
        ) from error
    if n_rows == 1 and array.ndim < 2:  # a model that squeezes its output
        array = array.reshape(1, -1)
    if array.ndim not in (1, 2) or len(array) != n_rows or not array.size:
        raise ValueError(
            f"The model returned shape {array.shape} for {n_rows} rows. "
            "It must return (n,), (n, 1) or (n, classes)."
        )
    return array.reshape(n_rows, -1)


def _check_one_output(output: Any, n_rows: int) -> None:
    if isinstance(output, Mapping):
        found, pick = f"a dict with the keys {list(output)!r:.80}", "[key]"
    elif (
        isinstance(output, tuple | list)
        and len(output) != n_rows
        and any(getattr(part, "ndim", 0) for part in output)
    ):
        found, pick = f"a {type(output).__name__} of {len(output)} outputs", "[0]"
    else:
        return
    raise OutputError(
        f"The model returns {found}, and scfe explains one array of numbers. Wrap it in a "
        f"function or module that returns that one, such as model(rows){pick}."
    )


def are_probabilities(columns: Floats) -> bool:
    """Whether all outputs but NaN are from 0 to 1."""
    return not ((columns < -_ROUNDING) | (columns > 1 + _ROUNDING)).any()


def _as_probabilities(columns: Floats, advice: str) -> Floats:
    """`columns` from 0 to 1, or an error that names one outside."""
    outside = (columns < -_ROUNDING) | (columns > 1 + _ROUNDING)
    if outside.any():
        raise ValueError(
            f"The model returned {columns[outside][0]:.6g}, which is not a probability. {advice}"
        )
    return columns.clip(0, 1)
