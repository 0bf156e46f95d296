"""The user's own values behind a record's changes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scfe._features.feature import Feature, Kind
from scfe._results.record import Record
from scfe._tables.storage import missing_cells, objects
from scfe._tables.table import Table, groups_of
from scfe._typing import Ints


class Moves(NamedTuple):
    """All the changes of one feature."""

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


def moves_by_feature(record: Record) -> Iterator[Moves]:
    """The changes of each feature that has any, read from the tables and so exact."""
    rows, features, _ = record.changes
    for position, entries in groups_of(features):
        feature = record.features[position]
        old = values_of(record.factuals, feature)[rows[entries]]
        new = values_of(record.counterfactuals, feature)[rows[entries]]
        yield Moves(feature, entries, old, new)


def all_numbers(record: Record) -> bool:
    return all(feature.kind is Kind.NUMBER for feature in record.features)
