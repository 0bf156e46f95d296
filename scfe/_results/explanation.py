"""One row's answer."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from scfe._results.display import as_html
from scfe._results.frames import changes_table
from scfe._results.record import Record, Termination
from scfe._results.sentences import sentences


class Explanation:
    """One row of `Explanations`, as `result[i]` gives it. Print it to read the advice.

    Attributes
    ----------
    counterfactuals, factuals
        A frame of one row, which keeps the dtypes, or for an array its row `X[i]`.
    status, valid, target, probability, prediction, n_changes, distance, plausibility
        This row's entry in the member of `Explanations`.
    alternatives : list of Explanation
        This row's further answers.
    """

    def __init__(self, batches: tuple[Record, ...], position: int) -> None:
        # Looping over a result should not cut a table for each row, so that waits for `_record`.
        self._batch, self._further = batches[0], batches[1:]
        self._position = position

    @cached_property
    def _record(self) -> Record:
        return self._batch.take(np.array([self._position]))

    @property
    def counterfactuals(self) -> Any:
        return _single(self._record.counterfactuals.native)

    @property
    def factuals(self) -> Any:
        return _single(self._record.factuals.native)

    @property
    def status(self) -> str:
        return Termination(self._batch.termination[self._position]).status

    @property
    def valid(self) -> bool:
        return bool(self._batch.termination[self._position] <= Termination.IMPLAUSIBLE)

    @property
    def target(self) -> Any:
        label = self._batch.target[self._position]
        return label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label

    @property
    def probability(self) -> float:
        return float(self._batch.figures["probability"][self._position])

    @property
    def prediction(self) -> float:
        return float(self._batch.figures["prediction"][self._position])

    @property
    def n_changes(self) -> int:
        return int(self._batch.n_changes[self._position])

    @property
    def distance(self) -> float:
        return float(self._batch.figures["distance"][self._position])

    @property
    def plausibility(self) -> float:
        return float(self._batch.figures["plausibility"][self._position])

    @property
    def alternatives(self) -> list[Explanation]:
        return [Explanation((batch,), self._position) for batch in self._further]

    def changes(self) -> Any:
        """This row's lines of `Explanations.changes`."""
        return changes_table(self._record, first_row=self._position)

    def __str__(self) -> str:
        return sentences(self._record)[0]

    def __repr__(self) -> str:
        return f"<Explanation ({self.status}): {self}>"

    def _repr_html_(self) -> str:
        return as_html(self._record, first_row=self._position)


def _single(batch_of_one: Any) -> Any:
    return batch_of_one if hasattr(batch_of_one, "columns") else batch_of_one[0]
