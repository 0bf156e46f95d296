"""Finding the training table's columns: by the user's name for one, and in another table."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np

from scfe._tables.table import Table
from scfe._typing import Ints


class Directory:
    """The place of each name. Text also finds a number, since a TOML key cannot be one."""

    def __init__(self, names: Iterable[Hashable]) -> None:
        self._places: dict[Hashable, list[int]] = {}
        for place, name in enumerate(names):
            self._places.setdefault(name, []).append(place)

    def __contains__(self, name: Hashable) -> bool:
        return name in self._places

    def places(self, name: Hashable) -> list[int]:
        return self._places.get(name, [])

    def matches(self, name: Hashable) -> list[int]:
        """The places that an option may mean by a name."""
        places = self.places(name)
        if not places and isinstance(name, str) and name.isdecimal():
            return self.places(int(name))
        return places

    def find(self, name: Hashable, option: str) -> int:
        places = self.matches(name)
        if len(places) > 1:
            raise ValueError(
                f"{option} names {name!r}, but {len(places)} columns have that name. Rename them."
            )
        if not places:
            hint = suggestion(name, list(self._places))
            raise ValueError(f"{option} names {name!r}, which is not a feature. {hint}")
        return places[0]


def suggestion(name: object, known: Sequence[object]) -> str:
    """A sentence with the closest of `known`, or else the first few."""
    spelt = {str(option).strip().lower(): option for option in known}
    if isinstance(name, str) and (close := get_close_matches(name.strip().lower(), spelt, n=1)):
        return f"Did you mean {spelt[close[0]]!r}?"
    return f"Choose from {listing(known)}."


def listing(names: Sequence[object], most: int = 8) -> str:
    shown = ", ".join(repr(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def plain(value: Any) -> Any:
    """A NumPy scalar as the Python one, which prints and stores better."""
    return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value


def name_list(option: str, names: Any) -> tuple[Any, ...]:
    """The user's list of features, without repeats. One bare name is a list of one."""
    if names is None:
        return ()
    if isinstance(names, Mapping):
        raise TypeError(f"{option} must be a list of features, not {names!r}.")
    if isinstance(names, str | bytes) or not isinstance(names, Iterable):
        names = [names]
    listed = [plain(name) for name in names]
    for name in listed:
        if isinstance(name, bool) or not isinstance(name, Hashable):
            raise TypeError(f"{option} must list features by name or position, not {name!r}.")
    return tuple(dict.fromkeys(listed))


def match_columns(training: Table, table: Table) -> Ints | None:
    """Where each training column is in `table`, or None if they are in the same places."""
    ours, theirs = training.names, table.names
    if ours == theirs and (ours is not None or training.row_shape == table.row_shape):
        return None
    if ours is None or theirs is None or _is_unnamed(theirs, ours):
        _check_shape(training, table)
        return None
    wanted, offered = Directory(ours), Directory(theirs)
    if lacking := [name for name in dict.fromkeys(ours) if name not in offered]:
        extra = [name for name in theirs if name not in wanted]
        hint = f" It has {listing(extra)} instead." if extra else ""
        raise ValueError(f"X lacks the training column {listing(lacking)}.{hint}")
    positions = np.empty(len(ours), dtype=np.intp)
    for name in dict.fromkeys(ours):
        if len(wanted.places(name)) != len(offered.places(name)):
            raise ValueError(
                f"X has {len(offered.places(name))} columns named {name!r}, but the training "
                f"table had {len(wanted.places(name))}. Give each column its own name."
            )
        positions[wanted.places(name)] = offered.places(name)
    return positions


def _is_unnamed(names: tuple[Hashable, ...], training: tuple[Hashable, ...]) -> bool:
    """Whether `names` are only the numbers that pandas gives to an array's columns."""
    return names == tuple(range(len(names))) and set(names).isdisjoint(training)


def _check_shape(training: Table, table: Table) -> None:
    if table.n_columns != training.n_columns:
        raise ValueError(
            f"X has {table.n_columns:,} columns, but the training rows had {training.n_columns:,}. "
            "Pass rows of the same shape."
        )
    ours, theirs = ([size for size in t.row_shape if size != 1] for t in (training, table))
    if ours != theirs and min(len(ours), len(theirs)) > 1:
        raise ValueError(
            f"The rows of X have shape {table.row_shape}, but the training rows had "
            f"{training.row_shape}. Put their axes in the same order."
        )
