"""What a model's outputs mean: values, probabilities, logits or labels."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from scfe._models.head import Decision
from scfe._models.labels import (
    are_few,
    as_labels,
    column_labels,
    label_positions,
    one_hot,
    several_labels,
)
from scfe._models.verdict import Verdict, log_odds, log_probability
from scfe._typing import Floats, Ints

ONE_LABEL = "scfe explains one label a row: wrap the model in a function that returns one output."
_ROUNDING = 1e-6  # how far outside [0, 1] float32 arithmetic may leave a probability
_SURE_LOGIT = 1e300  # stands for infinity, so that differences of logits stay finite
_SUM_TOLERANCE = 0.02  # half precision, or rounding to two decimals, leaves a sum this far from 1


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
    is_one_choice: bool = False  # whether a row has one class, whatever its probabilities sum to
    decision: Decision | None = None  # a threshold wrapper's cut
    n_columns: int = 0  # of probabilities or logits

    def verdict(self, outputs: Outputs) -> Verdict:
        """Check the outputs, and say what they mean."""
        if self.kind == "labels":
            return self._read_labels(outputs)
        columns = as_columns(outputs.main, outputs.n_rows)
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
        predicted = self._positions(outputs)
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
            scores = one_hot(predicted, len(self.classes))
        if self.decision is not None:  # so that the two classes tie exactly at the cut
            method, cut, positive = self.decision
            scores[:, positive] -= log_odds(cut) if method == "predict_proba" else cut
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
    probabilities = _for_each_class(_as_probabilities(columns, advice))
    return log_probability(probabilities), probabilities


def _read_predict_proba(outputs: Outputs, n_classes: int) -> Floats:
    columns = _for_each_class(as_columns(outputs.probabilities, outputs.n_rows))
    if columns.shape[1] != n_classes:
        raise ValueError(
            f"The model's predict_proba returned shape {columns.shape}. "
            f"It must return one column for each of its {n_classes} classes."
        )
    return _as_probabilities(columns, "Its predict_proba must stay from 0 to 1.")


def _for_each_class(probabilities: Floats) -> Floats:
    """A single column stands for the second of two classes."""
    if probabilities.shape[1] == 1:
        return np.hstack([1 - probabilities, probabilities])
    return probabilities


Training = Callable[[], Iterable[Outputs]]  # calls the model on the training rows, batch by batch


def learn_reading(
    declared: Reading, first: Outputs, training: Training, far: Iterable[Outputs], y: Any
) -> Reading:
    """Complete a reading from the outputs on the first training rows, on all, and far from them."""
    if declared.kind == "value":
        return replace(declared, classes=None, has_probabilities=False)
    if declared.kind == "labels":
        return declared if declared.classes is not None else _with_labels(declared, training, y)

    labels = None
    if declared.kind != "probabilities" and as_labels(first.main, first.n_rows) is not None:
        labels = _all_labels(training())
    if declared.kind == "auto" and labels is not None and _are_labels(labels, declared.usual):
        seen = several_labels(labels, y)
        return Reading("labels", classes=seen, may_lack_classes=True, has_probabilities=False)

    columns = as_columns(first.main, first.n_rows)
    kind = declared.kind
    if kind == "auto":
        kind = _kind_of_numbers(declared.usual, columns, training, far)
    if kind == "value":
        return Reading("value", has_probabilities=False)
    if kind == "logits" and labels is not None and are_few(labels):
        warnings.warn(
            "The model returns a few whole numbers, which look like class labels but are read "
            "as logits: any above 0 means class 1. If they are labels, leave model_output at "
            "'auto' and return them from a function.",
            stacklevel=2,
        )
    may_be_independent = kind == "probabilities" and not declared.is_one_choice
    if may_be_independent and _are_probabilities(columns) and not _sum_to_one(columns):
        warnings.warn(
            "The model's probabilities do not sum to 1. They are read as one choice: a row's "
            "class is its highest column, however low. If each column is a label of its own, "
            "wrap the model in a function that returns the one to explain. If they are "
            "one-vs-rest scores, divide them by their sum.",
            stacklevel=2,
        )
    n_columns, classes = columns.shape[1], declared.classes
    if classes is None or len(classes) != n_columns:
        classes = np.arange(max(2, n_columns))
    return replace(declared, kind=kind, classes=classes, n_columns=n_columns)


def _with_labels(declared: Reading, training: Training, y: Any) -> Reading:
    """For a model whose `predict` gives labels that it does not list."""
    batches = list(training())
    labels = _all_labels(batches)
    if labels is None:
        raise ValueError(
            "The model is a clusterer or has a predict_proba, so its predict must return one label "
            "a row: text or a whole number. Otherwise pass its predict_proba as the model."
        )
    if not declared.has_probabilities:
        return replace(declared, classes=several_labels(labels, y), may_lack_classes=True)
    columns = np.concatenate([as_columns(each.probabilities, each.n_rows) for each in batches])
    return replace(declared, classes=column_labels(labels, _for_each_class(columns), y))


def _all_labels(batches: Iterable[Outputs]) -> NDArray[Any] | None:
    """Every row's output, if all could be labels. The first rows may be of one class."""
    parts = []
    for batch in batches:
        labels = as_labels(batch.main, batch.n_rows)
        if labels is None:
            return None
        parts.append(labels)
    return np.concatenate(parts)


def _are_labels(labels: NDArray[Any], usual: str) -> bool:
    """Whether to read texts or whole numbers as labels."""
    if labels.dtype.kind not in "biuf":
        return True
    # A whole float may be a logit by chance, and so may a negative integer.
    if usual == "logits" and (labels.dtype.kind == "f" or labels.min() < 0):
        return False
    # 0 and 1 do as probabilities, except from a `predict`.
    return are_few(labels) and (usual == "value" or not _are_probabilities(labels))


def _kind_of_numbers(
    usual: str, columns: Floats, training: Training, far: Iterable[Outputs]
) -> str:
    """What "auto" stands for, given the outputs on the first rows."""
    if usual == "value" and columns.shape[1] == 1:
        return "value"
    if usual != "logits":
        return "probabilities"
    if not (_are_probabilities(columns) and _all_probabilities(training())):
        return "logits"
    # Logits may lie from 0 to 1 on the training rows, but not far from them.
    kind = "probabilities" if _all_probabilities(far) else "logits"
    if kind == "probabilities" or _sum_to_one(columns):
        warnings.warn(
            f"The module's outputs look like probabilities on the training rows, and are read "
            f"as {kind}, going by rows far from those. Pass model_output='probabilities' or "
            "model_output='logits' to say which they are.",
            stacklevel=2,
        )
    return kind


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


def _are_probabilities(columns: Floats) -> bool:
    """Whether all outputs but NaN are from 0 to 1."""
    return not ((columns < -_ROUNDING) | (columns > 1 + _ROUNDING)).any()


def _all_probabilities(batches: Iterable[Outputs]) -> bool:
    return all(_are_probabilities(as_columns(each.main, each.n_rows)) for each in batches)


def _sum_to_one(columns: Floats) -> bool:
    """Whether each row's probabilities are those of one choice. A single column always is."""
    return columns.shape[1] == 1 or not (np.abs(columns.sum(axis=1) - 1) > _SUM_TOLERANCE).any()


def _as_probabilities(columns: Floats, advice: str) -> Floats:
    """`columns` from 0 to 1, or an error that names one outside."""
    outside = (columns < -_ROUNDING) | (columns > 1 + _ROUNDING)
    if outside.any():
        raise ValueError(
            f"The model returned {columns[outside][0]:.6g}, which is not a probability. {advice}"
        )
    return columns.clip(0, 1)
