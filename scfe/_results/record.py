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
from scfe._features.feature import Changes, Feature, Kind
from scfe._goal import Goal, Range
from scfe._models.verdict import Verdict
from scfe._rows import ragged, take
from scfe._tables.storage import as_floats, missing_cells, objects
from scfe._tables.table import Table, groups_of
from scfe._typing import Bools, Floats, Ints

STATUSES = ("found", "already", "implausible", "not_found", "infeasible", "fragile")


class Termination(IntEnum):
    """How a row's search ended. Several ways share one public status.

    Those with an answer come first, then those that prove nothing, and then the proofs.
    """

    FOUND = 0
    ALREADY = 1
    IMPLAUSIBLE = 2
    FRAGILE = 3  # the model's decision was reached, but not what `Robust` asks
    NOT_FOUND = 4
    OUT_OF_TIME = 5
    NO_MORE = 6  # the alternatives ran out
    UNCONFIRMED = 7  # the model rejected the search's answer
    NO_MOVE = 8  # the constraints let no feature change
    STUCK = 9  # a value is outside its bounds, and may not move inside
    TOO_MANY_FORCED = 10  # moving the values inside their bounds takes more change than is allowed
    PROVED = 11  # the search proved that no legal row is valid

    @property
    def status(self) -> str:
        if self <= LAST_VALID:
            return self.name.lower()
        return "not_found" if self <= Termination.UNCONFIRMED else "infeasible"


LAST_VALID = Termination.FRAGILE  # a row has an answer if its termination is no greater
_STATUS_OF_TERMINATION = np.array([STATUSES.index(each.status) for each in Termination], np.int8)

# The figures of an answer, each with its value where nothing is known. To add one, add it here:
# the engine and the result files then carry it, and older files open with that value.
FIGURES = {
    "probability": np.nan,
    "prediction": np.nan,  # a regressor's
    "distance": np.nan,
    "plausibility": np.nan,
    "lower_bound": -np.inf,  # on the objective of any legal, valid row
    "least_distance": 0.0,  # the same on its distance, for a row that has an answer
    "optimal": 0.0,  # 1 if the answer is proved to be the best
    # For a row without an answer: a relation in its way, as a position in `Record.relations`,
    "obstacle": np.nan,
    "nearest": np.nan,  # and the best probability or prediction that the search met
}
Figures: TypeAlias = NDArray[np.void]  # a structured array, with a float64 field for each figure
_BLANK = np.array([tuple(FIGURES.values())], dtype=[(name, np.float64) for name in FIGURES])


def blank_figures(n_rows: int) -> Figures:
    return _BLANK.repeat(n_rows)


# The figures of a change's range: its ends as codes, and 1 or 0 for whether it is proved and for
# whether each end runs as far as values go. A side effect has only the ends, which bound it.
LOW, HIGH, PROVED, OPEN_LOW, OPEN_HIGH = range(5)


def blank_ranges(*shape: int) -> Floats:
    return np.full((*shape, OPEN_HIGH + 1), np.nan)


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
    # For each of the changes, how far the model's margin falls when it alone is undone.
    importance: Floats | None = None
    ranges: Floats | None = None  # for each of the changes: see `LOW`. NaN where it has none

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

    @cached_property
    def is_filled(self) -> Bools:
        """Which of the changes give a value to a cell that had none."""
        filled = np.zeros(len(self.changes.rows), dtype=bool)
        for position, entries in groups_of(self.changes.features):
            absent = self.absent_cells(self.features[position])
            filled[entries] = absent[self.changes.rows[entries]]
        return filled

    def absent_cells(self, feature: Feature) -> Bools:
        """The rows in which a feature's old cell is missing, or a sentinel."""
        cells = self.factuals.column(feature.columns[0])
        absent = np.array(missing_cells(cells))
        if codes := (self.options.get("sentinels") or {}).get(str(feature.name)):
            present = ~absent
            for code in codes:  # NumPy compares a Python number in the column's own precision
                absent[present] |= cells[present] == code
        return absent

    @property
    def valid(self) -> Bools:
        return np.asarray(self.termination <= LAST_VALID)

    @property
    def optimal(self) -> Bools:
        return np.asarray(self.figures["optimal"] == 1)

    @property
    def lower_bound(self) -> Floats:
        is_infeasible = self.termination >= Termination.NO_MOVE
        return np.where(is_infeasible, np.inf, self.figures["least_distance"])

    def without_side_effects(self) -> Record:
        """For counting the person's own changes. Its tables still hold the side effects."""
        if not self.derived:
            return self
        return self._with_changes(~self.is_side_effect)

    def _with_changes(self, entries: Ints | Bools) -> Record:
        return replace(
            self,
            changes=take(self.changes, entries),
            importance=None if self.importance is None else self.importance[entries],
            ranges=None if self.ranges is None else self.ranges[entries],
        )

    def head(self, most: int) -> Record:
        return self.take(np.arange(min(len(self), most)))

    def take(self, index: Ints) -> Record:
        """The rows at the positions `index`, which may repeat but not be negative."""
        rows, kept = _entries_of_rows(self.changes, index)
        record = self._with_changes(kept)
        return replace(
            record,
            factuals=self.factuals.take(index),
            counterfactuals=self.counterfactuals.take(index),
            changes=record.changes._replace(rows=rows),
            termination=self.termination[index],
            target=self.target[index],
            figures=self.figures[index],
        )


def _entries_of_rows(changes: Changes, index: Ints) -> tuple[Ints, Ints]:
    """For each change of those rows, its row's place in `index`, and its own in `changes`."""
    starts = np.searchsorted(changes.rows, index, side="left")
    counts = np.searchsorted(changes.rows, index, side="right") - starts
    rows, places = ragged(counts)
    return rows, starts[rows] + places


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
    columns = [as_floats(table.column(position)) for position in feature.columns]
    is_on = feature.indicators(np.column_stack(columns)) == 1
    hot = np.where(is_on.any(axis=1), is_on.argmax(axis=1), len(columns))
    return objects([*feature.levels[: len(feature.columns)], None]).take(hot)


def changes_by_feature(record: Record) -> Iterator[FeatureChanges]:
    """The changes of each feature that has any, read from the tables and so exact."""
    rows, features, _ = record.changes
    for position, entries in groups_of(features):
        feature = record.features[position]
        old = values_of(record.factuals, feature)[rows[entries]]
        new = values_of(record.counterfactuals, feature)[rows[entries]]
        yield FeatureChanges(feature, entries, old, new)


def range_ends(record: Record, move: FeatureChanges) -> tuple[NDArray[Any], NDArray[Any]]:
    """The ends of a feature's ranges in the user's own values, or the new value without one."""
    assert record.ranges is not None
    ends = []
    for side in (LOW, HIGH):
        codes, values = record.ranges[move.entries, side], move.new.copy()
        is_other = np.abs(codes - record.changes.codes[move.entries]) > 0
        if move.feature.kind is not Kind.NUMBER:
            values = values.astype(object)
            values[is_other] = objects(move.feature.levels)[codes[is_other].astype(np.intp)]
        elif values.dtype.kind in "fiu":
            values[is_other] = codes[is_other]
        else:
            values = values.astype(object)
            values[is_other] = codes[is_other]
        ends.append(values)
    return ends[0], ends[1]


def scaled_sizes(record: Record) -> Floats:
    """The size of each change in scaled units. A switch of category, or a filled cell, has 1."""
    sizes = np.ones(len(record.changes.rows))
    for feature, entries, old, new in changes_by_feature(record):
        moved = ~record.is_filled[entries]
        old, new = old[moved], new[moved]
        if feature.kind is Kind.CATEGORY:
            continue
        if feature.kind is Kind.ORDINAL:
            rank = {level: at for at, level in enumerate(feature.levels)}
            old, new = (np.array([rank.get(cell, np.nan) for cell in side]) for side in (old, new))
        with np.errstate(all="ignore"):
            moves = new.astype(np.float64) - old.astype(np.float64)
            sizes[entries[moved]] = np.abs(moves) / feature.scale
    return sizes


def in_order_of_importance(record: Record) -> Ints:
    """The positions of the changes, row by row, with side effects last.

    Size settles ties, and orders the changes whose importance is not known.
    """
    known = () if record.importance is None else (-record.importance,)
    return np.lexsort((-scaled_sizes(record), *known, record.is_side_effect, record.changes.rows))
