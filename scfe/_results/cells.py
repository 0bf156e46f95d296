"""The user's own values behind a record's changes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scfe._results.record import Record
from scfe._space.feature import Feature, Kind
from scfe._typing import Ints

if TYPE_CHECKING:
    from scfe._space.table import Table


class Moves(NamedTuple):
    """All the changes of one feature."""

    feature: Feature
    entries: Ints  # positions in the record's changes
    old: NDArray[Any]
    new: NDArray[Any]


def objects(items: Any) -> NDArray[np.object_]:
    """A 1-D object array of the items, even where they are tuples."""
    return np.fromiter(items, dtype=object)


def is_group(feature: Feature) -> bool:
    """Whether the feature is a group of one-hot columns."""
    return len(feature.columns) > 1


def values_of(table: Table, feature: Feature) -> NDArray[Any]:
    """A feature's cells. A one-hot group gives the name of its hot column, or None."""
    if not is_group(feature):
        return np.asarray(table.column(feature.columns[0]))
    hot = np.full(len(table), len(feature.columns))
    for level, position in enumerate(feature.columns):
        hot[table.column(position) == 1] = level
    return objects([*feature.levels[: len(feature.columns)], None])[hot]


def moves_by_feature(record: Record) -> Iterator[Moves]:
    """The changes of each feature that has any, read from the tables and so exact."""
    rows, features, _ = record.changes
    order = np.argsort(features, kind="stable")
    changed, starts = np.unique(features[order], return_index=True)
    for position, entries in zip(changed, np.split(order, starts[1:]), strict=False):
        feature = record.features[position]
        old = values_of(record.factuals, feature)[rows[entries]]
        new = values_of(record.counterfactuals, feature)[rows[entries]]
        yield Moves(feature, entries, old, new)


def all_numbers(record: Record) -> bool:
    return all(feature.kind is Kind.NUMBER for feature in record.features)
