"""The plain data behind a batch of answers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scfe import __version__
from scfe._features.feature import Changes, Feature
from scfe._tables.table import Table
from scfe._typing import Bools, Floats, Ints

STATUSES = ("found", "already", "implausible", "not_found", "infeasible")


class Termination(IntEnum):
    """How a row's search ended. Several reasons share one public status."""

    FOUND = 0
    ALREADY = 1
    IMPLAUSIBLE = 2
    NOT_FOUND = 3
    OUT_OF_TIME = 4
    NO_MORE = 5  # the alternatives ran out
    UNCONFIRMED = 6  # the model rejected the search's answer
    NO_MOVE = 7  # the constraints leave none
    STUCK = 8  # outside its bounds, and may not move
    TOO_MANY_FORCED = 9
    PROVED = 10

    @property
    def status(self) -> str:
        return STATUSES[int(_STATUS_OF_REASON[self])]


_STATUS_OF_REASON = np.array([0, 1, 2, 3, 3, 3, 3, 4, 4, 4, 4], dtype=np.int8)
_ROW_ARRAYS = (
    "reason",
    "target",
    "probability",
    "prediction",
    "n_changes",
    "distance",
    "plausibility",
)


@dataclass(frozen=True, eq=False)
class Record:
    """One answer for each row. Building it copies and checks nothing."""

    factuals: Table
    counterfactuals: Table
    features: tuple[Feature, ...]  # with `columns` as positions in these tables
    changes: Changes  # sorted by row, then by feature
    reason: Ints
    target: NDArray[Any]  # the model's labels, or Range objects
    probability: Floats
    prediction: Floats  # a regressor's new value
    n_changes: Ints
    distance: Floats
    plausibility: Floats
    options: dict[str, Any]  # the explainer's settings, ready for JSON
    version: str = __version__  # of the scfe that found these answers

    def __len__(self) -> int:
        return len(self.reason)

    @property
    def status_codes(self) -> Ints:
        """Each row's position in `STATUSES`."""
        return _STATUS_OF_REASON[self.reason]

    @property
    def valid(self) -> Bools:
        return np.asarray(self.reason <= Termination.IMPLAUSIBLE)

    def take(self, index: Ints) -> Record:
        """The rows at the positions `index`, which may repeat but not be negative."""
        return replace(
            self,
            factuals=self.factuals.take(index),
            counterfactuals=self.counterfactuals.take(index),
            changes=_take_changes(self.changes, index),
            **{name: getattr(self, name)[index] for name in _ROW_ARRAYS},
        )


def _take_changes(changes: Changes, index: Ints) -> Changes:
    starts = np.searchsorted(changes.rows, index, side="left")
    counts = np.searchsorted(changes.rows, index, side="right") - starts
    rows = np.repeat(np.arange(len(index)), counts)
    kept = np.arange(len(rows)) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
    return Changes(rows, changes.features[kept], changes.codes[kept])
