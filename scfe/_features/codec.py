"""Cells to codes, and changed codes back to cells."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from scfe._features.feature import UNSEEN, Changes, Feature, Kind
from scfe._tables.decimals import places_in, rounded
from scfe._tables.names import match_columns, plain
from scfe._tables.storage import NUMBER_TYPES, all_instances, missing_cells, objects
from scfe._tables.table import Edit, Table, groups_of
from scfe._typing import Floats, Ints


class Codec:
    """Converts between a table's cells and codes.

    `positions` says where each training column is in that table. None means the same places.
    """

    def __init__(self, table: Table, features: Sequence[Feature], groups: frozenset[int]) -> None:
        self._training = table.take(np.empty(0, dtype=np.intp))
        self.features = tuple(features)
        self._groups = groups  # the features that are one-hot groups
        self._column = np.array([feature.columns[0] for feature in features], dtype=np.intp)
        self._is_number = np.array([feature.kind is Kind.NUMBER for feature in features])
        self._numbers = np.flatnonzero(self._is_number)
        self._n_levels = np.array([len(feature.levels) for feature in features])
        self.sentinels: dict[int, Floats] = {}
        self._level_codes = {
            at: {level: float(code) for code, level in enumerate(feature.levels)}
            for at, feature in enumerate(features)
            if feature.levels
        }

    def is_group(self, feature: int) -> bool:
        return feature in self._groups

    def code_of(self, feature: int, level: Hashable) -> float | None:
        """A level's code, or None if the feature has no such level."""
        return self._level_codes[feature].get(level)

    def columns_in(self, table: Table) -> Ints:
        """Where each feature's first column is in `table`."""
        positions = match_columns(self._training, table)
        return self._column if positions is None else positions[self._column]

    def encode(self, table: Table, first_row: int = 0) -> Floats:
        """A new (n, d) array of codes. Errors count rows from `first_row`."""
        codes = self._codes(table, first_row)
        if np.count_nonzero(np.isinf(codes)):
            row, at = np.argwhere(np.isinf(codes))[0].tolist()
            raise ValueError(
                f"Row {first_row + row} has an infinite value for feature "
                f"{self.features[at].name!r}. Replace it with a number, or with NaN."
            )
        return codes

    def _codes(self, table: Table, first_row: int) -> Floats:
        positions = match_columns(self._training, table)
        columns = self._column if positions is None else positions[self._column]
        matrix = table.numbers()
        if matrix is None:
            codes = np.empty((len(table), len(columns)))
            for at in self._numbers.tolist():
                codes[:, at] = _numbers(table, columns[at], self.features[at].name, first_row)
        else:
            in_place = positions is None and len(columns) == table.n_columns and not self._groups
            codes = np.empty((len(table), len(columns)))  # in the machine's own byte order
            codes[:] = matrix if in_place else matrix[:, columns]
        for at in self._level_codes:
            codes[:, at] = self._codes_of(table, at, positions, first_row)
        for at, values in self.sentinels.items():
            codes[np.isin(codes[:, at], values), at] = np.nan
        return codes

    def _codes_of(self, table: Table, at: int, positions: Ints | None, first_row: int) -> Floats:
        """The codes of one feature that has levels."""
        if at in self._groups:
            return self._group_codes(table, at, positions, first_row)
        return self._codes_of_levels(table, at, placed(self.features[at], positions)[0])

    def _codes_of_levels(self, table: Table, at: int, column: int) -> Floats:
        feature, code_of = self.features[at], self._level_codes[at]
        # An unknown level has no rank, so an ordinal's stays as it is, like a missing one.
        unknown = UNSEEN if feature.kind is Kind.CATEGORY else np.nan
        try:
            places, values = table.distinct(column)
        except TypeError as error:
            raise TypeError(f"The cells of {feature.name!r} cannot be levels: {error}.") from error
        return np.array([*(code_of.get(value, unknown) for value in values), np.nan])[places]

    def _group_codes(self, table: Table, at: int, positions: Ints | None, first_row: int) -> Floats:
        feature = self.features[at]
        cells = one_hot_cells(table, feature, placed(feature, positions), first_row)
        all_zero = len(feature.columns) if len(feature.levels) > len(feature.columns) else UNSEEN
        total = cells.sum(axis=1)
        return np.select([total == 1, total == 0], [cells.argmax(axis=1), all_zero], np.nan)

    def decode(self, table: Table, changes: Changes) -> Table:
        """A copy of `table` with the changed cells set, and all others bit-identical."""
        rows, features, codes = changes
        positions = match_columns(self._training, table)
        columns = self._column if positions is None else positions[self._column]
        if table.dtype is not None and (not self._level_codes or self._is_number[features].all()):
            return table.with_numbers(rows, columns[features], codes)
        self._check_levels(features, codes)
        edits: dict[int, Edit] = {}
        for at, cells in groups_of(features):
            feature, column = self.features[at], int(columns[at])
            if feature.kind is Kind.NUMBER:
                values = codes[cells]
                storage = table.storages[column]
                places = decimal_places(table, column, feature)
                if places is not None:
                    values = rounded(values, places, storage)
                elif feature.whole and not storage.is_numeric:
                    values = objects([int(value) for value in values.tolist()])
                edits[column] = Edit(rows[cells], values, np.arange(len(cells)))
                continue
            levels = codes[cells].astype(np.intp)
            if at in self._groups:
                for level, member in enumerate(placed(feature, positions)):
                    is_hot = (levels == level).astype(np.intp)
                    states = feature.states[level] if feature.states else (0, 1)
                    edits[member] = Edit(rows[cells], np.array(states), is_hot)
            else:  # only the levels in use, since the column may not hold the others
                in_use = np.bincount(levels).nonzero()[0]
                values = objects([feature.levels[level] for level in in_use.tolist()])
                edits[column] = Edit(rows[cells], values, in_use.searchsorted(levels))
        return table.edited(edits)

    def _check_levels(self, features: Ints, codes: Floats) -> None:
        is_known = (codes >= 0) & (codes < self._n_levels[features]) & (codes == np.rint(codes))
        unknown = (~(is_known | self._is_number[features])).nonzero()[0]
        if len(unknown):
            name, code = self.features[features[unknown[0]]].name, codes[unknown[0]]
            raise ValueError(f"Feature {name!r} has no level with code {code}.")


def decimal_places(table: Table, column: int, feature: Feature) -> int | None:
    """The places of a number's new cells, or None if the column does not hold decimals."""
    storage = table.storages[column]
    if storage.kind != "object":
        return storage.places
    own = places_in(table.column(column))
    return max((places for places in (own, feature.places) if places is not None), default=None)


def placed(feature: Feature, positions: Ints | None) -> tuple[int, ...]:
    """A feature's columns in the table at hand."""
    if positions is None:
        return feature.columns
    return tuple(int(positions[column]) for column in feature.columns)


def _numbers(table: Table, column: int, name: Hashable, first_row: int) -> Floats:
    cells = table.column(column)
    if cells.dtype.kind in "fiub":
        return cells
    if cells.dtype.kind in "mM":  # as objects, times could become integers and pass for numbers
        cells = cells.astype(str)
    cells = np.where(missing_cells(cells), np.nan, cells.astype(object))
    if not all_instances(cells, NUMBER_TYPES):
        row = next(row for row, cell in enumerate(cells) if not isinstance(cell, NUMBER_TYPES))
        raise ValueError(
            f"Row {first_row + row} has {plain(cells[row])!r} for feature {name!r}, which needs "
            "a number. Convert the column to numbers, with NaN for blanks."
        )
    try:
        return cells.astype(np.float64)
    except OverflowError as error:
        raise ValueError(f"Feature {name!r} has a number too large for a float.") from error


def one_hot_cells(table: Table, group: Feature, columns: Sequence[int], first_row: int) -> Floats:
    """A group's cells. Each row has at most one 1 among zeros, or is all missing."""
    given = np.empty((len(table), len(columns)))
    for at, column in enumerate(columns):
        given[:, at] = _numbers(table, column, group.name, first_row)
    cells = group.indicators(given)
    n_ones = (cells == 1).sum(axis=1)
    sound = (n_ones <= 1) & (n_ones + (cells == 0).sum(axis=1) == len(columns))
    broken = ~sound & ~np.isnan(cells).all(axis=1)
    if broken.any():
        row = int(broken.argmax())
        raise ValueError(
            f"Row {first_row + row} has {given[row].tolist()} in the one-hot group {group.name!r}. "
            "Each of its columns is on or off, and at most one is on."
        )
    return cells
