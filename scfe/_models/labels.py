"""The labels of a model that has no `classes_`, learnt from what it returns on training rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from scfe._typing import Floats, Ints

_FEW_LABELS = 20  # more distinct outputs are labels only if they repeat
_ROWS_A_LABEL = 10


def as_labels(output: Any, n_rows: int) -> NDArray[Any] | None:
    """An output as one text or whole number a row, or None if it is anything else."""
    if hasattr(output, "detach"):
        output = output.detach().cpu()
        output = output.double() if output.is_floating_point() else output
    try:
        labels = np.asarray(output)
        if labels.dtype == object:
            cells = labels.ravel().tolist()
            if len({isinstance(cell, str) for cell in cells}) > 1:
                return None
            labels = np.array(labels.tolist())
    except (TypeError, ValueError, RuntimeError):
        return None
    if labels.shape not in ((n_rows,), (n_rows, 1)) and (n_rows, labels.shape) != (1, ()):
        return None
    kind = labels.dtype.kind
    is_whole = kind == "f" and np.isfinite(labels).all() and (labels == np.rint(labels)).all()
    return labels.ravel() if is_whole or kind in "biuUST" else None


def are_few(labels: NDArray[Any]) -> bool:
    """Whether outputs repeat as labels do, and unlike counts or prices."""
    return len(np.unique(labels)) <= max(_FEW_LABELS, len(labels) // _ROWS_A_LABEL)


def _known_labels(predicted: NDArray[Any], y: Any) -> NDArray[Any]:
    """The sorted labels. `y` adds those that the model gives to no training row."""
    seen = np.unique(predicted)
    given = None if y is None else as_labels(y, len(predicted))
    if given is not None and set(seen.tolist()) < set(given.tolist()):
        return np.unique(given)
    return seen


def several_labels(predicted: NDArray[Any], y: Any) -> NDArray[Any]:
    classes = _known_labels(predicted, y)
    if len(classes) < 2:
        raise ValueError(
            f"The model gives every training row the label {classes.tolist()[0]!r}. Pass rows of "
            "every class to fit, or y, so that scfe can learn the other labels."
        )
    return classes


def column_labels(predicted: NDArray[Any], probabilities: Floats, y: Any) -> NDArray[Any]:
    """The label that each column of `predict_proba` stands for."""
    width = probabilities.shape[1]
    seen, classes = np.unique(predicted), _known_labels(predicted, y)
    if len(classes) < width and set(classes.tolist()) <= set(range(width)):
        classes = np.arange(width).astype(predicted.dtype)
    if len(classes) == width:
        # Means, and not each row's highest column, since `predict` may cut anywhere.
        means = np.nan_to_num([probabilities[predicted == label].mean(axis=0) for label in seen])
        columns = linear_sum_assignment(means, maximize=True)[1]
        if len(seen) == width:
            return np.asarray(seen[np.argsort(columns)])
        if len(seen) == 1 or (classes[columns] == seen).all():
            return classes
    raise ValueError(
        f"The model's predict gives {len(seen)} labels on the training rows, which do not match "
        f"the {width} columns of its predict_proba. Give it a classes_ that lists their labels."
    )


def label_positions(labels: NDArray[Any], classes: NDArray[Any]) -> Ints:
    """Each label's position in `classes`, or −1."""
    # Rows go along the last axis, since NumPy is slow to reduce a short one.
    matches = labels.ravel() == classes[:, None]
    numbers = np.arange(1, len(classes) + 1)[:, None]
    return np.asarray(np.where(matches, numbers, 0).max(axis=0) - 1)


def one_hot(positions: Ints, n_classes: int) -> Floats:
    """Scores for a model that gives only labels."""
    return np.asarray(positions[:, None] == np.arange(n_classes), dtype=np.float64)
