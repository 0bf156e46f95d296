"""The groups that `by` makes of the rows."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from scfe._features.feature import Feature
from scfe._limits import MAX_AUDIT_GROUPS, check_limit
from scfe._results.frames import Column, pick
from scfe._results.letter import Wording
from scfe._results.summary import group_name, grouping
from scfe._results.wording import listed
from scfe._tables.names import suggestion
from scfe._tables.table import Table
from scfe._typing import Bools, Ints


class Groups:
    """The groups that have rows, in order. `of_rows` has each row's.

    `reference` is the position of the one that the others are compared with.
    """

    def __init__(
        self, table: Table, features: Sequence[Feature], by: Any, reference: Any, wording: Wording
    ) -> None:
        keys, self.wording = _keys(table, features, by), wording
        # The names in `by`. A Series of labels is taken for the column of its name.
        self.keys = [name for name, key in keys.items() if name is key or hasattr(key, "name")]
        parts = {name: grouping(table, features, key) for name, key in keys.items()}
        self.of_rows: Ints = np.zeros(len(table), dtype=np.intp)
        for values, places in parts.values():
            joint = self.of_rows * len(values) + places
            _, first, self.of_rows = np.unique(joint, return_index=True, return_inverse=True)
        advice = "Put a column of amounts into bands first."
        check_limit(len(first), MAX_AUDIT_GROUPS, "groups", advice)
        self.columns: dict[Any, Column] = {
            name: pick(values, places[first]) for name, (values, places) in parts.items()
        }
        self.title = ", ".join(wording.names.get(str(key)) or group_name(key) for key in keys)
        lines = list(zip(*self.columns.values(), strict=True))
        self.names = [", ".join(map(self._level_name, keys, line)) for line in lines]
        self.is_reference_given = reference is not None
        self.reference = int(np.bincount(self.of_rows).argmax())
        if reference is not None:
            self.reference = _position(reference, lines)

    def _level_name(self, key: Hashable, level: Any) -> str:
        return self.wording.level(key, level) or group_name(level)

    def __len__(self) -> int:
        return len(self.names)

    def listing(self, chosen: Bools) -> str:
        """The names of some groups, for a sentence."""
        names = [self.names[at] for at in np.flatnonzero(chosen)]
        return listed(names, separator="; " if any("," in name for name in names) else ", ")


def _position(given: Any, lines: list[tuple[Any, ...]]) -> int:
    """By its levels, or else by their text, since that is all that a command line has."""
    levels = tuple(given) if isinstance(given, list | tuple) else (given,)
    if levels in lines:
        return lines.index(levels)
    texts = [", ".join(map(group_name, line)) for line in [*lines, levels]]
    if texts.index(texts[-1]) == len(lines):
        hint = suggestion(texts[-1], texts[:-1])
        raise ValueError(f"The reference {given!r} is not one of the groups. {hint}")
    return texts.index(texts[-1])


def _keys(table: Table, features: Sequence[Feature], by: Any) -> dict[Hashable, Any]:
    """What `grouping` takes, under the name of each column that it will give."""
    if by is None:
        return {"group": None}
    parts = by if isinstance(by, list | tuple) else () if np.ndim(by) else [by]
    if not all(isinstance(part, Hashable) for part in parts):
        raise TypeError(
            f"by must be a column's name, a list of names, or one label a row, not {by!r:.60}. "
            "To cross several sets of labels, add them to X as columns."
        )
    known = {*table.labels, *(feature.name for feature in features)}
    if isinstance(by, list | tuple):
        if isinstance(by, tuple) and by in known:  # a column of a MultiIndex
            return {by: by}
        could_be_labels = len(by) == len(table)
        if not could_be_labels and 0 < len(by) <= len(known):
            return {name: name for name in by}
        if by and len(set(by)) == len(by) and known.issuperset(by):
            return {name: name for name in by}
        return {"group": list(by)}
    if not np.ndim(by):
        return {by: by}
    return {getattr(by, "name", None) or "group": by}
