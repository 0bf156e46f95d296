"""The oracle, which asks the user's own model about rows. `calls.py` makes one for any model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scfe._models.outputs import OutputError, Outputs, Reading
from scfe._models.readings import learn_reading
from scfe._models.refusals import describe_refusal, missing_cells
from scfe._models.verdict import Verdict
from scfe._rows import join, slices
from scfe._tables.table import Table

_BATCH_CELLS = 4_000_000  # these two bound the memory of one call of the model
_BATCH_ROWS = 16_384
_SAMPLE_ROWS = 64  # of the training table, on which `prepare` tries the model


class Call(ABC):
    """How to call a model on a table, and change neither."""

    refusals: tuple[type[Exception], ...] = (ValueError, TypeError)  # how it turns a row down
    widest = 1  # the most columns that a row takes up on its way through the model
    code_columns: tuple[int, ...] = ()  # numbers that `prepare` found the model to read as levels

    @abstractmethod
    def __call__(self, table: Table) -> Outputs: ...

    def prepare(self, sample: Table, train: Table) -> None:  # noqa: B027
        """Set whatever depends on the training table, of which `sample` is the first rows."""

    def far_outputs(self, train: Table) -> Iterator[Outputs]:
        """Outputs for rows far from the training rows, if it can make any up."""
        return iter(())

    def without_labels(self) -> Call | None:
        """The same call for its probabilities alone, if the labels take a call of their own."""
        return None


class Oracle:
    """Judges rows, given how to call a model and what the model declares of its outputs."""

    def __init__(self, call: Call, declared: Reading) -> None:
        self.call = call
        self.reading = declared
        self._declared = declared
        self._accepted: Table | None = None  # a row that the model takes

    @property
    def classes(self) -> NDArray[Any] | None:
        """None for a regressor."""
        return self.reading.classes

    @property
    def has_probabilities(self) -> bool:
        return self.reading.has_probabilities

    @property
    def widest(self) -> int:
        return self.call.widest

    @property
    def code_columns(self) -> tuple[int, ...]:
        return self.call.code_columns

    def prepare(self, train: Table, y: Any = None) -> None:
        """Learn how to call the model on tables like `train`, and check that it takes them.

        `y` helps to list the labels of a model that has no `classes_`.
        """
        if not len(train):
            raise ValueError("X has no rows. Pass the model's training rows, or a sample of them.")
        sample = train.slice(0, min(len(train), _SAMPLE_ROWS))
        self.call.prepare(sample, train)
        first = self._ask(sample, 0)
        training = partial(self._batches, train, 0)
        far = self.call.far_outputs(train)
        self.reading = learn_reading(self._declared, first, training, far, y)
        self._check_usable(self.reading.verdict(first), sample, 0)
        self.adopt_sample(sample)

    def adopt_sample(self, rows: Table) -> None:
        """Keep a row that the model takes, to find the cell at fault in one that it refuses."""
        self._accepted = rows.take(np.zeros(1, np.intp))

    def read_as(self, kind: str) -> Oracle:
        """The same model, with its one output taken for what `Reading.kind_for` says."""
        if kind == self.reading.kind:
            return self
        other = copy(self)
        other.reading = self.reading.as_kind(kind)
        return other

    def for_threshold(self) -> Oracle:
        """A quicker oracle for goals that have a threshold, which no predicted class decides."""
        call = self.call.without_labels()
        if call is None or self.reading.may_lack_classes:
            return self
        other = copy(self)
        other.call, other.reading = call, replace(self.reading, has_labels=False)
        return other

    def check_threshold(self, threshold: float | None) -> None:
        if threshold is not None and not self.has_probabilities:
            advice = "Give a Range as the target" if self.classes is None else "Calibrate the model"
            raise ValueError(
                f"threshold needs probabilities, and this model gives none. {advice}, or leave "
                "threshold at None."
            )

    def judge(self, table: Table, first_row: int = 0, *, trial: bool = False) -> Verdict:
        """The model's verdict on a table that has been through `FeatureSpace.for_model`.

        Errors count rows from `first_row`. A NaN output is an error, except on a search's `trial`
        rows, where it just meets no goal.
        """
        if not len(table):
            return self.reading.empty_verdict()
        verdict = join([self.reading.verdict(batch) for batch in self._batches(table, first_row)])
        if not trial:
            self._check_usable(verdict, table, first_row)
        return verdict

    def _batches(self, table: Table, first_row: int) -> Iterator[Outputs]:
        size = min(_BATCH_ROWS, _BATCH_CELLS // max(self.widest, table.n_columns))
        for rows in slices(len(table), size):
            yield self._ask(table.slice(rows.start, rows.stop), first_row + rows.start)

    def _ask(self, table: Table, first_row: int) -> Outputs:
        """Call the model. If it refuses the table, name the first row and column at fault."""
        try:
            return self.call(table)
        except OutputError:
            raise
        except self.call.refusals as error:
            message = describe_refusal(table, first_row, self._refusal, self._accepted)
            if message is None:
                raise
            raise ValueError(message) from error

    def _refusal(self, table: Table) -> Exception | None:
        try:
            self.call(table)
        except self.call.refusals as error:
            return error
        return None

    def _check_usable(self, verdict: Verdict, table: Table, first_row: int) -> None:
        unusable = ~verdict.is_usable
        if not unusable.any():
            return
        at = int(unusable.argmax())
        row, number = table.slice(at, at + 1), first_row + at
        if self.reading.may_lack_classes:
            label = np.ravel(self.call(row).main).tolist()[0]
            raise ValueError(
                f"The model gave row {number} the label {label!r}, which no training row has. "
                "Pass rows of every class to fit, or y."
            )
        cause = missing_cells(row) or ". It must return finite numbers."
        raise ValueError(f"The model returned NaN or infinity for row {number}{cause}")
