"""The plain data behind a batch of answers, and its changes as the user's own values."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, IntEnum
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from scfe import __version__
from scfe._features.feature import Changes, Feature
from scfe._goal import Goal, Range
from scfe._models.verdict import Verdict
from scfe._rows import take
from scfe._tables.storage import missing_cells, objects
from scfe._tables.table import Table, groups_of
from scfe._typing import Bools, Ints

STATUSES = ("found", "already", "implausible", "not_found", "infeasible")


class Termination(IntEnum):
    """How a row's search ended. Several ways share one public status."""

    FOUND = 0
    ALREADY = 1
    IMPLAUSIBLE = 2
    NOT_FOUND = 3
    OUT_OF_TIME = 4
    NO_MORE = 5  # the alternatives ran out
    UNCONFIRMED = 6  # the model rejected the search's answer
    NO_MOVE = 7  # the constraints let no feature change
    STUCK = 8  # a value is outside its bounds, and may not move inside
    TOO_MANY_FORCED = 9  # moving the values inside their bounds takes more change than is allowed
    PROVED = 10  # the search proved that no legal row is valid

    @property
    def status(self) -> str:
        return STATUSES[int(_STATUS_OF_TERMINATION[self])]


_STATUS_OF_TERMINATION = np.array([0, 1, 2, 3, 3, 3, 3, 4, 4, 4, 4], dtype=np.int8)

# The figures of an answer, each with its value where nothing is known. To add one, add it here:
# the engine and the result files then carry it, and older files open with that value.
FIGURES = {
    "probability": np.nan,
    "prediction": np.nan,  # a regressor's
    "distance": np.nan,
    "plausibility": np.nan,
    "lower_bound": -np.inf,  # on the objective of any legal, valid row
    # For a row without an answer: a relation in its way, as a position in `Record.relations`,
    "obstacle": np.nan,
    "nearest": np.nan,  # and the best probability or prediction that the search met
}
Figures: TypeAlias = NDArray[np.void]  # a structured array, with a float64 field for each figure
_BLANK = np.array([tuple(FIGURES.values())], dtype=[(name, np.float64) for name in FIGURES])


def blank_figures(n_rows: int) -> Figures:
    return _BLANK.repeat(n_rows)


def enter_verdict(figures: Figures, rows: Ints | slice, verdict: Verdict, goal: Goal) -> None:
    """Fill in what the model said of some rows."""
    if isinstance(goal, Range):
        figures["prediction"][rows] = verdict.predicted
    else:
        figures["probability"][rows] = verdict.probability(goal)


class Limit(Enum):
    """A limit on the search, which the advice for a row without an answer suggests raising.

    These are recorded apart because `Record.options` has them only inside display text.
    """

    BALL = "ball"  # an LpBall
    MODEL_CALLS = "model_calls"  # max_model_calls


@dataclass(frozen=True, eq=False)
class Record:
    """One answer for each row. Building it copies and checks nothing."""

    factuals: Table
    counterfactuals: Table
    features: tuple[Feature, ...]  # with `columns` as positions in these tables
    changes: Changes  # sorted by row, then by feature
    termination: Ints
    target: NDArray[Any]  # the model's labels, or Range objects
    figures: Figures
    options: dict[str, Any]  # the explainer's settings, ready for JSON
    limits: frozenset[Limit] = frozenset()
    derived: tuple[int, ...] = ()  # the features that follow others, and are no change of their own
    relations: tuple[str, ...] = ()  # the text of each, derived features first
    version: str = __version__  # of the scfe that found these answers

    def __len__(self) -> int:
        return len(self.termination)

    @property
    def status_codes(self) -> Ints:
        """Each row's position in `STATUSES`."""
        return _STATUS_OF_TERMINATION[self.termination]

    @cached_property
    def n_changes(self) -> Ints:
        return np.bincount(self.changes.rows[~self.is_side_effect], minlength=len(self))

    @cached_property
    def is_side_effect(self) -> Bools:
        """Which of the changes are those of derived features."""
        return np.isin(self.changes.features, self.derived)

    @property
    def valid(self) -> Bools:
        return np.asarray(self.termination <= Termination.IMPLAUSIBLE)

    def without_side_effects(self) -> Record:
        """For counting the person's own changes. Its tables still hold the side effects."""
        own = ~self.is_side_effect
        return replace(self, changes=take(self.changes, own)) if self.derived else self

    def head(self, most: int) -> Record:
        return self.take(np.arange(min(len(self), most)))

    def take(self, index: Ints) -> Record:
        """The rows at the positions `index`, which may repeat but not be negative."""
        return replace(
            self,
            factuals=self.factuals.take(index),
            counterfactuals=self.counterfactuals.take(index),
            changes=_take_changes(self.changes, index),
            termination=self.termination[index],
            target=self.target[index],
            figures=self.figures[index],
        )


def _take_changes(changes: Changes, index: Ints) -> Changes:
    starts = np.searchsorted(changes.rows, index, side="left")
    counts = np.searchsorted(changes.rows, index, side="right") - starts
    rows = np.repeat(np.arange(len(index)), counts)
    kept = np.arange(len(rows)) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
    return Changes(rows, changes.features[kept], changes.codes[kept])


class FeatureChanges(NamedTuple):
    """All the changes of one feature, in the user's own values."""

    feature: Feature
    entries: Ints  # positions in the record's changes
    old: NDArray[Any]
    new: NDArray[Any]


def values_of(table: Table, feature: Feature) -> NDArray[Any]:
    """A feature's cells. A one-hot group gives the name of its hot column, or None."""
    if len(feature.columns) == 1 and None not in feature.levels:
        return table.column(feature.columns[0])
    hot = np.full(len(table), len(feature.columns))
    for level, position in enumerate(feature.columns):
        cells = table.column(position)
        present = np.flatnonzero(~missing_cells(cells))
        hot[present[cells[present] == 1]] = level
    return objects([*feature.levels[: len(feature.columns)], None]).take(hot)


def changes_by_feature(record: Record) -> Iterator[FeatureChanges]:
    """The changes of each feature that has any, read from the tables and so exact."""
    rows, features, _ = record.changes
    for position, entries in groups_of(features):
        feature = record.features[position]
        old = values_of(record.factuals, feature)[rows[entries]]
        new = values_of(record.counterfactuals, feature)[rows[entries]]
        yield FeatureChanges(feature, entries, old, new)
