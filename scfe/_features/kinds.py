"""Which features a training table has, from its dtypes, the model and the user's options."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from numbers import Integral
from typing import Any

import numpy as np

from scfe._features.codec import one_hot_cells
from scfe._features.feature import Feature, Kind
from scfe._limits import FEW_LEVELS, MAX_COORDINATES, MAX_LEVELS, check_limit
from scfe._tables.decimals import places_in
from scfe._tables.names import Directory, listing, name_list, plain
from scfe._tables.storage import NUMBER_TYPES, Storage, all_instances, is_missing, missing_cells
from scfe._tables.table import Table

# Two kinds of text column of over FEW_LEVELS values are no category. One is an identifier, in which
# NEARLY_ALL rows have their own. The other is numbers stored as text.
NEARLY_ALL = 0.9
MANY_LEVELS = 100
_PLAIN_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}((,\d\d)*,\d{3}|([,.'\u2019\s]\d{3})+)([.,]\d+)?")
_UNIT = re.compile(r"[A-Z]{0,2}\$|%|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD")
_BLANKS = frozenset(["", "-", "--", "?", "na", "n/a", "nan", "none", "null", "unknown", "missing"])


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


def list_features(
    table: Table,
    declared: Declared,
    ignored: Collection[int],
    also_categorical: Collection[int],
    known_levels: Mapping[int, Sequence[Any]],
) -> list[Feature]:
    """The features in column order, as yet without ranges or scales."""
    labels = table.labels
    grouped = _grouped_columns(declared, labels)
    features = [
        _group(table, name, columns, labels)
        for name, columns in declared.groups.items()
        if any(column not in ignored for column in columns)
    ]
    storages = table.storages
    for position, name in enumerate(labels):
        if position not in grouped and position not in ignored:
            column = _Column(
                table, position, name, storages[position], known_levels.get(position, ())
            )
            if feature := column.feature(declared, position in also_categorical):
                features.append(feature)
    if not features:
        unread = [label for at, label in enumerate(labels) if at not in ignored]
        raise ValueError(
            "X has no column that can change. scfe needs numbers or categories that the model "
            "uses, and cannot change free text, numbers stored as text, identifiers or dates"
            + (f", such as {listing(unread)}." if unread else ".")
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
    group = Feature(name, columns, Kind.CATEGORY, tuple(labels[at] for at in columns))
    flags = [table.flag(column) for column in columns]
    states = tuple((flag.off, flag.on) if flag else (0.0, 1.0) for flag in flags)
    if set(states) != {(0.0, 1.0)}:
        group = replace(group, states=states)
    cells = one_hot_cells(table, group, columns, 0)
    return replace(group, levels=(*group.levels, None)) if (cells.sum(axis=1) == 0).any() else group


@dataclass(frozen=True)
class _Column:
    table: Table
    position: int
    name: Hashable
    storage: Storage
    known_levels: Sequence[Any]  # of the model, which the training rows may lack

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
        if at in declared.integer and kind not in ("int", "float", "decimal", "bool"):
            raise ValueError(f"integer names {self.name!r}, which does not hold numbers.")
        if self.storage.ordered and self.storage.levels:
            n_present, values = self._distinct()
            is_text = all(isinstance(value, str) for value in values)
            is_identifier = is_text and _is_identifier(values, n_present)
            return None if is_identifier else self._ordinal(self.storage.levels)
        if kind in ("int", "float", "decimal") and not encoded:
            places = self.storage.places
            if self.storage.kind == "object":
                places = places_in(self.table.column(at))
            whole = kind == "int" or at in declared.integer or places == 0
            return Feature(self.name, (at,), Kind.NUMBER, (), whole, places=places)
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
        if not asked and (_is_identifier(values, n_present) or _are_numbers(values, n_present)):
            return None
        held = self.storage.holds(tuple(self.known_levels))
        further = [level for level, so in zip(self.known_levels, held, strict=True) if so]
        values = list(dict.fromkeys([*values, *further]))
        # Sorted, so that codes do not depend on the order of the rows or on the container.
        values.sort(
            key=lambda v: ("", v) if isinstance(v, NUMBER_TYPES) else (str(type(v)), str(v))
        )
        return Feature(self.name, (self.position,), Kind.CATEGORY, tuple(values))


def holds_numbers_as_text(table: Table, position: int) -> bool:
    """Whether that is why a column is no feature."""
    if table.storages[position].kind not in ("text", "category", "object"):
        return False
    try:
        places, values = table.distinct(position)
    except TypeError:  # lists and the like
        return False
    return _are_numbers(values, int((places >= 0).sum()))


def _is_identifier(values: list[Any], n_present: int) -> bool:
    return len(values) > max(FEW_LEVELS, NEARLY_ALL * n_present)


def _are_numbers(values: list[Any], n_present: int) -> bool:
    """A few prices or rates are levels. So are some dozens of codes with a point in them."""
    style = _style_of_numbers(values) if len(values) > FEW_LEVELS else None
    if style == "decimals":
        return len(values) > MANY_LEVELS or _is_identifier(values, n_present)
    return style == "amounts"


def _style_of_numbers(values: list[Any]) -> str | None:
    """How text spells numbers, or None if it holds other text, or bare digits such as postcodes.

    It is "amounts" with a currency sign, a percent sign or thousands separators, else "decimals".
    """
    if not any(isinstance(value, str) for value in values):
        return None
    style = None
    for value in values:
        text = str(value).strip()
        if text.lower() in _BLANKS:
            continue
        signs = "".join("$" if unicodedata.category(c) == "Sc" else c for c in text)
        bare, n_units = _UNIT.subn("", signs.replace("\N{MINUS SIGN}", "-"))
        bare = re.sub(r"^([-+]?)\s+", r"\1", bare.strip("() \N{NO-BREAK SPACE}")).strip()
        is_plain = _PLAIN_NUMBER.fullmatch(bare)
        if not is_plain and not _GROUPED_NUMBER.fullmatch(bare):
            if n_units and bare in _BLANKS:  # a spreadsheet's "$ -" for zero
                continue
            return None
        if n_units or not is_plain or ("," in bare and _GROUPED_NUMBER.fullmatch(bare)):
            style = "amounts"
        elif "." in bare or "," in bare:
            style = style or "decimals"
    return style
