"""Noticing one-hot columns that the user has not declared, such as those of `get_dummies`.

They are columns of two values that are never on in the same row. Rare flags do that by chance, so a
group counts only if independent flags would be unlikely to.
"""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np

from scfe._tables.table import Table
from scfe._typing import Ints

# The chance under which a group counts: of columns whose names share a prefix, and of any one run
# of neighbouring columns in the whole table.
_CHANCE_BY_NAME, _CHANCE_BY_PLACE = 0.02, 1e-4
_SEPARATOR = re.compile(r"[_=.:\- ]+")
_FLAG_PREFIXES = ("is", "has", "had", "was", "can", "flag")  # these name no category


def dummy_groups(table: Table, columns: Iterable[int]) -> list[list[int]]:
    """The groups among these columns, in the order of the table."""
    if len(table.row_shape) > 1:
        return []
    flags = {at: table.flag(at) for at in columns}
    ones = {at: flag.rows for at, flag in flags.items() if flag is not None}
    if len(ones) < 2:
        return []
    labels = table.labels
    groups = list(_by_name(ones, labels, len(table)))
    named = {at for group in groups for at in group}
    groups += _by_place({at: rows for at, rows in ones.items() if at not in named}, len(table))
    return sorted(groups)


def named_groups(
    table: Table, groups: list[list[int]], taken: Iterable[Hashable]
) -> dict[str, list[Hashable]]:
    """The groups as `one_hot_groups` takes them, each named after what its columns share."""
    labels = table.labels
    names, named = {*labels, *taken}, {}
    for group in groups:
        members = [labels[at] for at in group]
        name = _free_name(members, names)
        named[name] = members
        names.add(name)
    return named


def _prefixes(name: Hashable) -> list[str]:
    if not isinstance(name, str):
        return []
    return [name[: separator.start()] for separator in _SEPARATOR.finditer(name)]


def _by_name(ones: dict[int, Ints], labels: Sequence[Hashable], n_rows: int) -> Iterator[list[int]]:
    sharing: dict[str, list[int]] = {}
    for at in ones:
        for prefix in _prefixes(labels[at]):
            sharing.setdefault(prefix, []).append(at)
    used: set[int] = set()
    for prefix in sorted(sharing, key=len):
        group = sharing[prefix]
        counts = [len(ones[at]) for at in group]
        if prefix.lower() in _FLAG_PREFIXES or np.count_nonzero(counts) < 2 or used & set(group):
            continue
        unlikely = sum(counts) == n_rows or (
            sum(counts) < n_rows and _chance(counts, n_rows) < _CHANCE_BY_NAME
        )
        if unlikely and np.bincount(np.concatenate([ones[at] for at in group])).max() == 1:
            used.update(group)
            yield group


def _by_place(ones: dict[int, Ints], n_rows: int) -> list[list[int]]:
    groups: list[list[int]] = []
    run: list[int] = []
    latest = np.full(n_rows, -1)  # for each row, the last column so far in which it has a 1

    def counts_as_group() -> bool:
        counts = [len(ones[at]) for at in run]
        if len(run) < 2 or _chance(counts, n_rows) >= _CHANCE_BY_PLACE / len(ones):
            return False
        held = np.flatnonzero(counts)
        groups.append(run[held[0] : held[-1] + 1])
        return True

    for at, rows in ones.items():
        # A column cannot be in a group with this one, or with any before it.
        clash = latest[rows].max(initial=-1) if at - 1 in ones else at
        if run and clash >= run[0]:
            run = [] if counts_as_group() else [other for other in run if other > clash]
        run.append(at)
        latest[rows] = at
    counts_as_group()
    return groups


def _chance(counts: list[int], n_rows: int) -> float:
    """The probability that independent flags, with these counts of ones, never share a row."""
    log_chance, free = 0.0, n_rows
    for count in counts:
        log_chance += _log_orders(free, count) - _log_orders(n_rows, count)
        free -= count
    return math.exp(log_chance)


def _log_orders(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(n - k + 1)


def _free_name(members: list[Hashable], taken: set[Hashable]) -> str:
    shared = set.intersection(*(set(_prefixes(name)) for name in members))
    stem = max(shared, key=len, default="") or "group"
    name, count = stem, 1
    while name in taken:
        count += 1
        name = f"{stem}_{count}"
    return name
