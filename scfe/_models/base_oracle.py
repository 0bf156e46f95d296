"""The oracle, which asks the user's own model about rows, and the checks on what it returns.

Adapters build on these classes. `oracle.py` chooses the oracle for a model.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from scfe._models.verdict import Verdict, log_probability
from scfe._rows import join, slices
from scfe._tables.table import Table
from scfe._typing import Floats

_ROUNDING = 1e-6  # how far outside [0, 1] float32 arithmetic may leave a probability
_SURE_LOGIT = 1e300  # stands for infinity, so that differences of logits stay finite
_BATCH_CELLS = 4_000_000  # these two bound the memory of one call of the model
_BATCH_ROWS = 16_384
_SAMPLE_ROWS = 64  # of the training table, on which `prepare` tries the model
_ABOUT_MISSING = re.compile(r"(?i)\b(nans?|na|natype|nonetype|none|null|missing|finite)\b")


class Oracle(ABC):
    """Asks the user's own model about rows, and changes neither."""

    classes: NDArray[Any] | None = None  # None for a regressor
    has_probabilities: bool = False
    widest = 1  # the most columns that a row takes up on its way through the model

    def prepare(self, train: Table) -> None:
        """Learn how to call the model on tables like `train`, and check that it takes them."""
        if not len(train):
            raise ValueError("X has no rows. Pass the model's training rows, or a sample of them.")
        sample = train.slice(0, min(len(train), _SAMPLE_ROWS))
        self._learn(sample)
        self.judge(sample)

    def judge(self, table: Table, first_row: int = 0, *, trial: bool = False) -> Verdict:
        """The model's verdict on a table that has been through `FeatureSpace.for_model`.

        Errors count rows from `first_row`. A NaN output is an error, except on a search's `trial`
        rows, where it just meets no goal.
        """
        if not len(table):
            return self._empty()
        size = min(_BATCH_ROWS, _BATCH_CELLS // max(self.widest, table.n_columns))
        parts = []
        for rows in slices(len(table), size):
            batch = table.slice(rows.start, rows.stop)
            output = self._call_naming_rows(batch, first_row + rows.start)
            parts.append(self._read(output, len(batch)))
        verdict = join(parts)
        unusable = np.isnan(verdict.predicted) if self.classes is None else verdict.predicted < 0
        if unusable.any() and not trial:
            row = int(unusable.argmax())
            cause = _missing_cells(table.slice(row, row + 1)) or ". It must return finite numbers."
            raise ValueError(f"The model returned NaN or infinity for row {first_row + row}{cause}")
        return verdict

    @abstractmethod
    def _learn(self, sample: Table) -> None:
        """Set whatever depends on the training table."""

    @abstractmethod
    def _call(self, table: Table) -> Any:
        """The model's raw output."""

    @abstractmethod
    def _read(self, output: Any, n_rows: int) -> Verdict:
        """Check a raw output, and say what it means."""

    def _empty(self) -> Verdict:
        if self.classes is None:
            return Verdict(np.empty(0))
        scores = np.empty((0, len(self.classes)))
        return Verdict(np.empty(0, np.intp), scores, scores if self.has_probabilities else None)

    def _call_naming_rows(self, table: Table, first_row: int = 0) -> Any:
        """`_call`, but if the model refuses the table, bisect to name the first row at fault."""
        try:
            return self._call(table)
        except (ValueError, TypeError) as error:
            row = self._first_refused(table)
            alone = table.slice(row, row + 1)
            refusal = self._refusal(alone)
            if refusal is None:
                raise
            said = str(refusal).partition("\n")[0]
            cause = _missing_cells(alone) if _ABOUT_MISSING.search(said) else ""
            raise ValueError(
                f"The model cannot take row {first_row + row}{cause or '.'} It said: {said}"
            ) from error

    def _first_refused(self, table: Table) -> int:
        start, stop = 0, len(table)
        while stop - start > 1:
            middle = (start + stop) // 2
            if self._refusal(table.slice(start, middle)) is None:
                start = middle
            else:
                stop = middle
        return start

    def _refusal(self, table: Table) -> Exception | None:
        try:
            self._call(table)
        except (ValueError, TypeError) as error:
            return error
        return None


def _missing_cells(row: Table) -> str:
    """The end of a sentence on one row's missing cells, or nothing if it has none."""
    names = row.names or range(row.n_columns)
    cells = ((name, row.column(position)[0]) for position, name in enumerate(names))
    missing = [repr(name) for name, cell in cells if cell is None or cell != cell]
    if not missing:
        return ""
    return (
        f", which has a missing value (NaN) in feature {', '.join(missing[:5])}. "
        "Fill it in, drop the row, or put an imputer in the model."
    )


class OutputOracle(Oracle):
    """A model that returns only logits, probabilities or values. Its labels are 0, 1, ..."""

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
