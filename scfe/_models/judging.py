"""What all oracles share: bounded batches, and errors that name the row."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scfe._models.verdict import Verdict
from scfe._tables.table import Table

_BATCH_CELLS = 4_000_000
_BATCH_ROWS = 16_384
_SAMPLE_ROWS = 64
_ABOUT_GAPS = re.compile(r"\b(nans?|na|natype|nonetype|none|null|missing|finite)\b", re.IGNORECASE)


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
        size = max(1, min(_BATCH_ROWS, _BATCH_CELLS // max(self.widest, table.n_columns)))
        parts = []
        for start in range(0, len(table), size):
            batch = table.slice(start, min(start + size, len(table)))
            parts.append(self._read(self._call_naming_rows(batch, first_row + start), len(batch)))
        verdict = Verdict.join(parts)
        blank = np.isnan(verdict.predicted) if self.classes is None else verdict.predicted < 0
        if blank.any() and not trial:
            row = int(blank.argmax())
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
        try:
            return self._call(table)
        except (ValueError, TypeError) as error:
            row = self._first_refused(table)
            alone = table.slice(row, row + 1)
            refusal = self._refusal(alone)
            if refusal is None:
                raise
            said = str(refusal).partition("\n")[0]
            cause = _missing_cells(alone) if _ABOUT_GAPS.search(said) else ""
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
