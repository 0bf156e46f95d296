"""The oracle, which asks the user's own model about rows, and the checks on what it returns.

Adapters build on these classes. `oracle.py` chooses the oracle for a model.
"""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from scfe._models.labels import (
    are_few,
    as_labels,
    check_several,
    known_labels,
    label_positions,
    one_hot,
)
from scfe._models.refusals import describe_refusal, missing_cells
from scfe._models.verdict import Verdict, log_probability
from scfe._rows import join, slices
from scfe._tables.table import Table
from scfe._typing import Floats

_ROUNDING = 1e-6  # how far outside [0, 1] float32 arithmetic may leave a probability
_SURE_LOGIT = 1e300  # stands for infinity, so that differences of logits stay finite
_BATCH_CELLS = 4_000_000  # these two bound the memory of one call of the model
_BATCH_ROWS = 16_384
_SAMPLE_ROWS = 64  # of the training table, on which `prepare` tries the model
_SUM_TOLERANCE = 0.02  # half precision, or rounding to two decimals, leaves a sum this far from 1


class OutputError(TypeError):
    """What the model returns is of the wrong type, whatever the rows."""


class Oracle(ABC):
    """Asks the user's own model about rows, and changes neither."""

    classes: NDArray[Any] | None = None  # None for a regressor
    has_probabilities: bool = False
    widest = 1  # the most columns that a row takes up on its way through the model
    code_columns: tuple[int, ...] = ()  # numbers that `prepare` found the model to read as levels
    _refusals: tuple[type[Exception], ...] = (ValueError, TypeError)  # how it turns a row down
    _accepted: Table | None = None  # a row that the model takes

    def prepare(self, train: Table, y: Any = None) -> None:
        """Learn how to call the model on tables like `train`, and check that it takes them.

        `y` helps to list the labels of a model that has no `classes_`.
        """
        if not len(train):
            raise ValueError("X has no rows. Pass the model's training rows, or a sample of them.")
        sample = train.slice(0, min(len(train), _SAMPLE_ROWS))
        self._learn(sample)
        self._learn_outputs(sample, train, y)
        self.judge(sample)
        self._accepted = sample.take(np.zeros(1, np.intp))

    def judge(self, table: Table, first_row: int = 0, *, trial: bool = False) -> Verdict:
        """The model's verdict on a table that has been through `FeatureSpace.for_model`.

        Errors count rows from `first_row`. A NaN output is an error, except on a search's `trial`
        rows, where it just meets no goal.
        """
        if not len(table):
            return self._empty()
        verdict = join([self._read(*batch) for batch in self._outputs(table, first_row)])
        unusable = np.isnan(verdict.predicted) if self.classes is None else verdict.predicted < 0
        if not trial and np.count_nonzero(unusable):
            row = int(unusable.argmax())
            raise ValueError(self._unusable(table.slice(row, row + 1), first_row + row))
        return verdict

    @abstractmethod
    def _learn(self, sample: Table) -> None:
        """Set whatever depends on the training table."""

    @abstractmethod
    def _learn_outputs(self, sample: Table, train: Table, y: Any) -> None:
        """Work out what the outputs mean, where the model does not say."""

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

    def _outputs(self, table: Table, first_row: int = 0) -> Iterator[tuple[Any, int]]:
        """The raw output of each batch, and its number of rows."""
        size = min(_BATCH_ROWS, _BATCH_CELLS // max(self.widest, table.n_columns))
        for rows in slices(len(table), size):
            batch = table.slice(rows.start, rows.stop)
            yield self._call_naming_rows(batch, first_row + rows.start), len(batch)

    def _unusable(self, row: Table, number: int) -> str:
        cause = missing_cells(row) or ". It must return finite numbers."
        return f"The model returned NaN or infinity for row {number}{cause}"

    def _call_naming_rows(self, table: Table, first_row: int = 0) -> Any:
        """`_call`, but if the model refuses the table, name the first row and column at fault."""
        try:
            return self._call(table)
        except OutputError:
            raise
        except self._refusals as error:
            message = describe_refusal(table, first_row, self._refusal, self._accepted)
            if message is None:
                raise
            raise ValueError(message) from error

    def _refusal(self, table: Table) -> Exception | None:
        try:
            self._call(table)
        except self._refusals as error:
            return error
        return None


class OutputOracle(Oracle):
    """A model with one output: logits, probabilities, values or labels.

    With "auto", labels are told by their look, and anything else is read as `_guess` says.
    """

    _one_class_a_row = False  # whether that is known, even if its probabilities do not sum to 1

    def __init__(self, model: Any, output: str) -> None:
        self.model = model
        self.output = output
        self.has_probabilities = output != "value"
        self.n_outputs = 0

    def _learn(self, sample: Table) -> None:
        """Nothing, for a model that takes the table as it is."""

    def _learn_outputs(self, sample: Table, train: Table, y: Any) -> None:
        output, labels = self._call_naming_rows(sample), None
        if self.output in ("auto", "logits") and as_labels(output, len(sample)) is not None:
            labels = self._training_labels(train)
        if self.output == "auto" and labels is not None and self._are_labels(labels):
            self.output, self.has_probabilities, self.n_outputs = "labels", False, 1
            self.classes = check_several(known_labels(labels, y))
            return
        columns = as_columns(output, len(sample))
        self.n_outputs = columns.shape[1]
        if self.output == "auto":
            self.output = self._guess(columns, train)
            self.has_probabilities = self.output != "value"
        if self.output != "value":
            self.classes = np.arange(max(2, self.n_outputs))
        if self.output == "logits" and labels is not None and are_few(labels):
            warnings.warn(
                "The model returns a few whole numbers, which look like class labels but are read "
                "as logits: any above 0 means class 1. If they are labels, leave model_output at "
                "'auto' and return them from a function.",
                stacklevel=2,
            )
        independent = self.output == "probabilities" and not self._one_class_a_row
        if independent and are_probabilities(columns) and not sum_to_one(columns):
            warnings.warn(
                "The model's probabilities do not sum to 1. They are read as one choice: a row's "
                "class is its highest column, however low. If each column is a label of its own, "
                "wrap the model in a function that returns the one to explain. If they are "
                "one-vs-rest scores, divide them by their sum.",
                stacklevel=2,
            )

    def _training_labels(self, train: Table) -> NDArray[Any] | None:
        """Every row's output, if all could be labels. The first rows may be of one class."""
        parts = []
        for batch in self._outputs(train):
            if (labels := as_labels(*batch)) is None:
                return None
            parts.append(labels)
        return np.concatenate(parts)

    def _are_labels(self, labels: NDArray[Any]) -> bool:
        """Whether to read texts or whole numbers as labels. 0 and 1 do as probabilities."""
        if labels.dtype.kind not in "biuf":
            return True
        return are_few(labels) and not are_probabilities(labels)

    def _guess(self, columns: Floats, train: Table) -> str:
        """What "auto" stands for, given the outputs on the first rows."""
        return "probabilities"

    def _unusable(self, row: Table, number: int) -> str:
        if self.output != "labels":
            return super()._unusable(row, number)
        label = np.ravel(self._call(row)).tolist()[0]
        return (
            f"The model gave row {number} the label {label!r}, which no training row has. "
            "Pass rows of every class to fit, or y."
        )

    def _read(self, output: Any, n_rows: int) -> Verdict:
        if self.output == "labels":
            assert self.classes is not None
            labels = np.asarray(output)
            if labels.size != n_rows:
                raise ValueError(f"The model returned {labels.size} labels for {n_rows} rows.")
            positions = label_positions(labels, self.classes)
            return Verdict(positions, one_hot(positions, len(self.classes)))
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


def sum_to_one(columns: Floats) -> bool:
    """Whether each row's probabilities are those of one choice. A single column always is."""
    return columns.shape[1] == 1 or not (np.abs(columns.sum(axis=1) - 1) > _SUM_TOLERANCE).any()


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
    advice = (
        "Pass model_output='logits' for scores, or model_output='value' for a regressor. Class "
        "labels need model_output='auto', and training rows of every class."
    )
    columns = as_probabilities(columns, advice)
    if columns.shape[1] == 1:
        columns = np.hstack([1 - columns, columns])
    return log_probability(columns), columns
