"""Oracles for models that only return numbers, whose labels are 0, 1, ..."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import softmax

from scfe._models.judging import Oracle
from scfe._models.verdict import Verdict, log_probability
from scfe._tables.table import Table
from scfe._typing import Floats

_ROUNDING = 1e-6  # how far outside [0, 1] float32 arithmetic may leave a probability
_SURE_LOGIT = 1e300


def as_columns(output: Any, n_rows: int) -> Floats:
    """A model's output as an (n_rows, k) float64 array, or an error that says what it is."""
    if hasattr(output, "detach"):
        output = output.detach().cpu().double()
    try:
        if output is None or np.iscomplexobj(output):
            raise TypeError("not real numbers")
        array = np.asarray(output).astype(np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(
            f"The model must return one array of numbers, and its {type(output).__name__} is not."
        ) from error
    if n_rows == 1 and array.ndim < 2:  # a model that squeezes its output
        array = array.reshape(1, -1)
    if array.ndim not in (1, 2) or len(array) != n_rows or not array.size:
        raise ValueError(
            f"The model returned shape {array.shape} for {n_rows} rows. "
            "It must return (n,), (n, 1) or (n, classes)."
        )
    return array.reshape(n_rows, -1)


def as_probabilities(columns: Floats, advice: str) -> Floats:
    """`columns` from 0 to 1, or an error that names one outside."""
    outside = (columns < -_ROUNDING) | (columns > 1 + _ROUNDING)
    if outside.any():
        raise ValueError(
            f"The model returned {columns[outside][0]:.6g}, which is not a probability. {advice}"
        )
    return columns.clip(0, 1)


def read_values(columns: Floats) -> Verdict:
    """A regressor's verdict."""
    if columns.shape[1] != 1:
        raise ValueError(
            f"The model returns {columns.shape[1]} values a row, and scfe explains one. "
            "Wrap it in a function that returns one, and pass model_output='value'."
        )
    return Verdict(np.where(np.isfinite(columns[:, 0]), columns[:, 0], np.nan))


class OutputOracle(Oracle):
    """Reads a model's numbers as logits, probabilities or values."""

    def __init__(self, model: Any, output: str) -> None:
        self.model = model
        self.output = output
        self.has_probabilities = output != "value"
        self.n_outputs = 0

    def _learn(self, sample: Table) -> None:
        self.n_outputs = as_columns(self._call_naming_rows(sample), len(sample)).shape[1]
        if self.output != "value":
            self.classes = np.arange(max(2, self.n_outputs))

    def _read(self, output: Any, n_rows: int) -> Verdict:
        columns = as_columns(output, n_rows)
        if columns.shape[1] != self.n_outputs:
            raise ValueError(
                f"The model returned {columns.shape[1]} columns, and {self.n_outputs} before. "
                "It must always return the same number."
            )
        if self.output == "value":
            return read_values(columns)
        reader = _read_logits if self.output == "logits" else _read_probabilities
        scores, probabilities = reader(columns)
        predicted = np.where(np.isnan(scores).any(axis=1), -1, scores.argmax(axis=1))
        probabilities[predicted < 0] = np.nan
        return Verdict(predicted, scores, probabilities)


class FunctionOracle(OutputOracle):
    """A plain function of a table."""

    def _call(self, table: Table) -> Any:
        return self.model(table.copy().native)


def _read_logits(columns: Floats) -> tuple[Floats, Floats]:
    if columns.shape[1] == 1:
        columns = np.hstack([np.zeros_like(columns), columns])
    # −inf is the log of a probability of 0, but +inf is an overflow.
    scores = np.where(columns == np.inf, np.nan, np.maximum(columns, -_SURE_LOGIT))
    return scores, softmax(scores, axis=1)


def _read_probabilities(columns: Floats) -> tuple[Floats, Floats]:
    advice = "Pass model_output='logits' for scores, or model_output='value' for a regressor."
    columns = as_probabilities(columns, advice)
    if columns.shape[1] == 1:
        columns = np.hstack([1 - columns, columns])
    return log_probability(columns), columns
