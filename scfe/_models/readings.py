"""Working out what a model's outputs mean, from what it returns on the training rows."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scfe._libraries import is_frame
from scfe._models.labels import are_few, as_labels, column_labels, several_labels
from scfe._models.outputs import (
    Outputs,
    Reading,
    are_probabilities,
    as_columns,
    for_each_class,
    in_order,
)
from scfe._typing import Floats

_SUM_TOLERANCE = 0.02  # half precision, or rounding to two decimals, leaves a sum this far from 1
_NUMBERED = re.compile(r"(\D*?)(-?\d+)")  # such as "p1" or "proba_1"

Training = Callable[[], Iterable[Outputs]]  # calls the model on the training rows, batch by batch


def learn_reading(
    declared: Reading, first: Outputs, training: Training, far: Iterable[Outputs], y: Any
) -> Reading:
    """Complete a reading from the outputs on the first training rows, on all, and far from them."""
    if declared.kind == "labels" and declared.has_probabilities and first.probabilities is None:
        declared = replace(declared, has_probabilities=False)  # its `predict_proba` only raises
        if declared.classes is None:
            declared = Reading("auto", usual="value")
    if declared.kind == "value":
        return declared.as_kind("value")
    if declared.kind == "labels":
        return declared if declared.classes is not None else _with_labels(declared, training, y)

    labels = None
    if declared.kind != "probabilities" and as_labels(first.main, first.n_rows) is not None:
        labels = _all_labels(training())
    if labels is not None and declared.kind == "auto" and _are_labels(labels, declared.usual):
        if (
            labels.dtype.kind in "iuf"
            and y is not None
            and as_labels(y, len(labels)) is None
            and np.asarray(y).dtype.kind == "f"
        ):
            return declared.as_kind("value")
        return Reading(
            "labels",
            classes=several_labels(labels, y),
            may_lack_classes=True,
            has_probabilities=False,
            may_be_value=labels.dtype.kind in "iuf",
        )
    if (
        labels is not None
        and declared.kind == "logits"
        and _are_labels(labels, "value")
        and labels.min() >= 0
    ):
        raise ValueError(
            "The model returns a few whole numbers, which are class labels and not logits. Leave "
            "model_output at 'auto'."
        )

    is_dicts = isinstance(first.main, list) and isinstance(first.main[0], Mapping)
    declared = replace(declared, keys=tuple(first.main[0]) if is_dicts else ())
    columns = as_columns(in_order(first.main, declared.keys), first.n_rows)
    if declared.kind == "auto":
        declared = _with_kind(declared, training, far, y)
        if declared.kind == "value":
            return declared
    names = list(first.main.columns) if is_frame(first.main) else list(declared.keys)
    if declared.kind == "probabilities" or names:
        _check_one_choice(declared, columns, names)
    n_columns = columns.shape[1]
    return replace(declared, classes=_classes(declared, names, n_columns), n_columns=n_columns)


def _with_kind(declared: Reading, training: Training, far: Iterable[Outputs], y: Any) -> Reading:
    """What "auto" stands for."""

    def stacked(batches: Iterable[Outputs]) -> list[Floats]:
        return [as_columns(in_order(each.main, declared.keys), each.n_rows) for each in batches]

    columns = np.concatenate(stacked(training()))
    kind = "probabilities" if are_probabilities(columns) else "logits"
    # A module's logits may lie from 0 to 1 on the training rows, but not far from them.
    if kind == "probabilities" and not all(map(are_probabilities, stacked(far))):
        if columns.shape[1] > 1 and _sum_to_one(columns):
            raise ValueError(
                "The module's outputs are probabilities on the training rows, and are not on rows "
                "far from those. Pass model_output='probabilities' or model_output='logits'."
            )
        kind = "logits"
    if columns.shape[1] > 1:
        # Percentages, or a regressor's several values, are refused as probabilities.
        may_be_logits = (columns < 0).any() and np.ptp(columns.argmax(axis=1)) > 0
        is_logits = kind == "logits" and (may_be_logits or declared.usual == "logits")
        return replace(declared, kind="logits" if is_logits else "probabilities")

    finite = columns[np.isfinite(columns)]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
    # Scores that never cross 0 would give every row one class: they are prices, points or logs.
    class_kind = kind if kind == "probabilities" or low < 0 < high else None
    declared = replace(declared, may_be_value=True, class_kind=class_kind, span=(low, high))
    labels = None if y is None else as_labels(y, len(columns))
    if y is None:
        is_classifier = declared.usual in (class_kind, "logits")
    else:
        is_classifier = labels is not None and len(np.unique(labels)) <= 2
    return declared.as_kind(class_kind if class_kind and is_classifier else "value")


def _check_one_choice(declared: Reading, columns: Floats, names: list[Any]) -> None:
    if declared.is_one_choice or _sum_to_one(columns):
        return
    for at, name in enumerate(names if len(names) > 2 else ()):
        if _sum_to_one(np.delete(columns, at, axis=1)):
            raise ValueError(
                f"The model returns the column {name!r} beside its probabilities. Wrap it in a "
                "function that returns the probabilities alone."
            )
    if declared.kind == "probabilities" and are_probabilities(columns):
        raise ValueError(
            "The model's probabilities do not sum to 1, so they are not those of one choice. If "
            "each column is a label of its own, wrap the model in a function that returns the one "
            "to explain. If they are one-vs-rest scores, divide them by their sum."
        )


def _sum_to_one(columns: Floats) -> bool:
    """Whether each row's probabilities are those of one choice. A single column always is."""
    return columns.shape[1] == 1 or not (np.abs(columns.sum(axis=1) - 1) > _SUM_TOLERANCE).any()


def _classes(declared: Reading, names: list[Any], n_columns: int) -> NDArray[Any]:
    """The labels of the columns: the model's own, or their names, or else their positions."""
    n_classes = max(2, n_columns)
    if declared.classes is not None and len(declared.classes) == n_classes:
        return declared.classes
    if len(set(names)) < n_classes:
        return np.arange(n_classes)
    numbered = [_NUMBERED.fullmatch(name) if isinstance(name, str) else None for name in names]
    matches = [match for match in numbered if match]
    if (
        len(matches) == n_classes
        and len({match[1] for match in matches}) == 1
        and not declared.keys
    ):
        return np.array([int(match[2]) for match in matches])
    return np.array(names, dtype=None if len(set(map(type, names))) == 1 else object)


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
    return replace(declared, classes=column_labels(labels, for_each_class(columns), y))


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
    if usual == "logits":  # few whole numbers can be logits too, but only with both signs
        is_flag = labels.dtype.kind == "f" and are_probabilities(labels)
        return bool(labels.min() >= 0 and are_few(labels) and not is_flag)
    # 0 and 1 do as probabilities, except from a `predict`.
    return are_few(labels) and (usual == "value" or not are_probabilities(labels))
