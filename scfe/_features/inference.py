"""Which features a training table has, from its dtypes and the user's options."""

from __future__ import annotations

import re
import warnings
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from numbers import Integral
from typing import Any

import numpy as np

from scfe._features.codec import one_hot_cells
from scfe._features.feature import Feature, Kind
from scfe._limits import MAX_COORDINATES, MAX_LEVELS, check_limit
from scfe._tables.names import Directory, listing, name_list, plain
from scfe._tables.storage import NUMBER_TYPES, Storage, all_instances, is_missing, missing_cells
from scfe._tables.table import Table

# Two kinds of text column are left unchanged, and not taken for a category. One is an identifier:
# it has over FEW_LEVELS values, and NEARLY_ALL rows have their own. The other is numbers stored as
# text: it has over MANY_LEVELS of them, some with decimals.
FEW_LEVELS = 20
NEARLY_ALL = 0.9
MANY_LEVELS = 100
_NUMBER_OR_BLANK = re.compile(r"\s*([-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?)?\s*")


@dataclass(frozen=True)
class Declared:
    """What the user said of the columns, by position."""

    categorical: frozenset[int]
    integer: frozenset[int]
    ordinal: dict[int, tuple[Any, ...]]
    groups: dict[Hashable, tuple[int, ...]]

    @classmethod
    def read(
        cls, columns: Directory, categorical: Any, integer: Any, ordinal: Any, groups: Any
    ) -> Declared:
        def positions(option: str, names: Any) -> tuple[int, ...]:
            return tuple(columns.find(name, option) for name in name_list(option, names))

        return cls(
            frozenset(positions("categorical", categorical)),
            frozenset(positions("integer", integer)),
            {
                columns.find(name, "ordinal"): _ordered_levels(name, levels)
                for name, levels in _mapping("ordinal", ordinal, "column: levels").items()
            },
            {
                name: positions(f"one_hot_groups[{name!r}]", members)
                for name, members in _mapping("one_hot_groups", groups, "name: columns").items()
            },
        )


def _mapping(option: str, value: Any, form: str) -> Mapping[Any, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise TypeError(f"{option} must be a dict of {{{form}}}, not {value!r}.")
    return value or {}


def _ordered_levels(name: Hashable, given: Any) -> tuple[Any, ...]:
    if isinstance(given, str | set | frozenset) or not isinstance(given, Collection):
        raise TypeError(f"ordinal[{name!r}] must list its levels from low to high, not {given!r}.")
    levels = tuple(plain(level) for level in given)
    usable = all(isinstance(level, Hashable) and not is_missing(level) for level in levels)
    if not levels or not usable or len(set(levels)) < len(levels):
        raise ValueError(f"ordinal[{name!r}] must list each level once, and no missing value.")
    return levels


def infer_features(
    table: Table, declared: Declared, ignored: Collection[int], also_categorical: Collection[int]
) -> list[Feature]:
    """The features in column order, as yet without ranges or scales."""
    labels: Sequence[Hashable] = table.names or range(table.n_columns)
    grouped = _grouped_columns(declared, labels)
    features = [
        _group(table, name, columns, labels)
        for name, columns in declared.groups.items()
        if any(column not in ignored for column in columns)
    ]
    storages = table.storages
    for position, name in enumerate(labels):
        if position not in grouped and position not in ignored:
            column = _Column(table, position, name, storages[position])
            if feature := column.feature(declared, position in also_categorical):
                features.append(feature)
    if not features:
        raise ValueError(
            "X has no column that can change. scfe needs numbers or categories that the model uses."
        )
    _check_size(features)
    return sorted(features, key=lambda feature: min(feature.columns))


def _check_size(features: list[Feature]) -> None:
    advice = "Merge its rare levels, or leave the column out of the model."
    for feature in features:
        if feature.levels:
            check_limit(len(feature.levels), MAX_LEVELS, f"levels of {feature.name!r}", advice)
    width = sum(len(feature.levels) + (feature.kind is not Kind.CATEGORY) for feature in features)
    check_limit(width, MAX_COORDINATES, "numbers and levels", "Merge rare levels, or drop columns.")


def _grouped_columns(declared: Declared, labels: Sequence[Hashable]) -> set[int]:
    grouped: set[int] = set()
    for name, columns in declared.groups.items():
        if not columns:
            raise ValueError(f"one_hot_groups[{name!r}] is empty. List its columns.")
        if name in labels:
            raise ValueError(f"The one-hot group {name!r} has a column's name. Give it another.")
        for column in columns:
            if column in grouped or column in declared.ordinal:
                raise ValueError(
                    f"Column {labels[column]!r} is declared twice, in one_hot_groups[{name!r}] "
                    "and elsewhere. Keep one."
                )
            grouped.add(column)
    return grouped


def _group(
    table: Table, name: Hashable, columns: tuple[int, ...], labels: Sequence[Hashable]
) -> Feature:
    """Rows of all zeros are one more level, None, as when an encoder drops the first."""
    cells = one_hot_cells(table, name, columns, 0)
    dropped = (None,) if (cells.sum(axis=1) == 0).any() else ()
    return Feature(name, columns, Kind.CATEGORY, (*(labels[at] for at in columns), *dropped))


@dataclass(frozen=True)
class _Column:
    table: Table
    position: int
    name: Hashable
    storage: Storage

    def feature(self, declared: Declared, encoded: bool) -> Feature | None:
        """The column's feature, or None if it only passes through."""
        at = self.position
        if at in declared.ordinal:
            if at in declared.categorical:
                raise ValueError(f"{self.name!r} is in both categorical and ordinal. Keep one.")
            return self._ordinal(declared.ordinal[at])
        if at in declared.categorical:
            return self._category(asked=True)
        kind = self._kind()
        if at in declared.integer and kind not in ("int", "float", "bool"):
            raise ValueError(f"integer names {self.name!r}, which does not hold numbers.")
        if self.storage.ordered and self.storage.levels:
            return self._ordinal(self.storage.levels)
        if kind in ("int", "float") and not encoded:
            return Feature(
                self.name, (at,), Kind.NUMBER, (), kind == "int" or at in declared.integer
            )
        return None if kind == "other" else self._category(asked=False)

    def _kind(self) -> str:
        """The storage's kind. An object column goes by what is in it."""
        if self.storage.kind != "object":
            return self.storage.kind
        cells = self.table.column(self.position)
        if all_instances(cells, str):
            return "text"
        cells = cells[~missing_cells(cells)]
        for kind, types in (
            ("bool", (bool, np.bool_)),
            ("int", (Integral,)),
            ("float", NUMBER_TYPES),
            ("text", (str, bytes, Enum, *NUMBER_TYPES)),
        ):
            if all_instances(cells, types):
                return kind
        return "other"

    def _distinct(self) -> tuple[int, list[Any]]:
        """How many cells are not missing, and their distinct values."""
        try:
            places, values = self.table.distinct(self.position)
        except TypeError as error:
            raise TypeError(f"The cells of {self.name!r} cannot be levels: {error}.") from error
        return int((places >= 0).sum()), [plain(value) for value in values]

    def _ordinal(self, levels: tuple[Any, ...]) -> Feature:
        listed = set(levels)
        if unlisted := [value for value in self._distinct()[1] if value not in listed]:
            raise ValueError(
                f"ordinal[{self.name!r}] lacks {listing(unlisted)}, which the training rows hold. "
                "List every level."
            )
        return Feature(self.name, (self.position,), Kind.ORDINAL, levels)

    def _category(self, asked: bool) -> Feature | None:
        n_present, values = self._distinct()
        if not values:
            return None
        if not asked and _are_numbers_as_text(values):
            warnings.warn(
                f"Column {self.name!r} holds numbers as text, so scfe leaves it unchanged. "
                "To let it change, convert it to numbers before training the model.",
                stacklevel=2,
            )
            return None
        if not asked and len(values) > max(FEW_LEVELS, NEARLY_ALL * n_present):
            return None
        # Sorted, so that codes do not depend on the order of the rows or on the container.
        values.sort(
            key=lambda v: ("", v) if isinstance(v, NUMBER_TYPES) else (str(type(v)), str(v))
        )
        return Feature(self.name, (self.position,), Kind.CATEGORY, tuple(values))


def _are_numbers_as_text(values: list[Any]) -> bool:
    return (
        len(values) > MANY_LEVELS
        and any(isinstance(value, str) for value in values)
        and all(_NUMBER_OR_BLANK.fullmatch(str(value)) for value in values)
        and any("." in str(value) or "," in str(value) for value in values)
    )
