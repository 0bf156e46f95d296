"""Pairs of columns whose levels determine each other, or never occur together."""

from __future__ import annotations

from itertools import combinations

import numpy as np

from scfe._features.feature import Kind
from scfe._suggest.evidence import Evidence, log_chance_apart, log_threshold
from scfe._typing import Bools, Floats, Ints

_MOST_VALUES = 100  # of a number that may stand for levels
_MOST_CELLS = 1_000_000  # of a table of two features' levels
# The share of rows that would hold an absent pair of levels if the columns were shuffled.
_LEAST_ABSENT = 0.05
# A combination forbids every absent pair, so this much of that share must not be chance.
_CERTAIN = 0.8
# The share of rows with a pair of their own, which is about the share of new rows with a new pair.
_MOST_UNIQUE = 0.01


def linked_levels(
    evidence: Evidence, related: list[set[int]], *, exclusions: bool = True
) -> list[tuple[int, int]]:
    """`related` has the features of each formula, which need no more.

    Without `exclusions`, one of each pair determines the other.
    """
    levels = {at: held for at in evidence.varying if (held := _levels(evidence, at)) is not None}
    sample = {at: _places(evidence.sample[at], values) for at, values in levels.items()}
    whole: dict[int, Ints] = {}
    flags, found = set(evidence.flags), []
    amounts = {at for at in levels if evidence.features[at].kind is Kind.NUMBER} - flags
    for a, b in combinations(levels, 2):
        shape, pair = (len(levels[a]), len(levels[b])), {a, b}
        if pair <= flags or shape[0] * shape[1] > _MOST_CELLS or any(pair <= r for r in related):
            continue
        # Amounts that merely rise together leave corners empty, so one must determine the other.
        may_exclude = exclusions and not pair & amounts
        counts = _crossed(sample[a], sample[b], shape)
        has_gaps = may_exclude and _share(counts, counts == 0) >= _LEAST_ABSENT / 2
        if not (has_gaps or _is_function(counts) or _is_function(counts.T)):
            continue
        for at in pair - whole.keys():
            whole[at] = _places(evidence.columns[at], levels[at])
        counts = _crossed(whole[a], whole[b], shape)
        absent, is_function = _absent(counts, may_exclude, len(levels) ** 2, len(evidence.table))
        if absent.any():
            found.append((not is_function, -round(_share(counts, absent), 9), a, b, counts, absent))
    possible: dict[int, dict[int, Bools]] = {at: {} for at in levels}
    pairs = []
    for *_, a, b, counts, absent in sorted(found, key=lambda each: each[:4]):
        if (absent & _reachable(possible, a, b, absent.shape)).any():
            possible[a][b], possible[b][a] = counts > 0, counts.T > 0
            pairs.append((a, b))
    return sorted(pairs)


def _levels(evidence: Evidence, at: int) -> Floats | None:
    """The codes that a feature holds, or None for a number with many."""
    if evidence.features[at].kind is not Kind.NUMBER:
        return evidence.space.seen[at]
    for column in (evidence.sample[at], evidence.columns[at]):
        values = np.unique(column[~np.isnan(column)])
        if len(values) > _MOST_VALUES:
            return None
    return values


def _places(codes: Floats, values: Floats) -> Ints:
    return np.searchsorted(values, codes)  # a missing cell comes after them all


def _crossed(first: Ints, second: Ints, shape: tuple[int, int]) -> Floats:
    """The rows that hold each pair of levels."""
    rows, columns = shape[0] + 1, shape[1] + 1
    counts = np.bincount(first * columns + second, minlength=rows * columns)
    return counts.reshape(rows, columns)[:-1, :-1].astype(np.float64)


def _is_function(counts: Floats) -> bool:
    """Whether the first feature determines the second."""
    return bool(np.count_nonzero(counts) == np.count_nonzero(counts.any(axis=1)))


def _share(counts: Floats, cells: Bools) -> float:
    """The share of rows that independent features would have in these cells."""
    return float(counts.sum(axis=1) @ cells @ counts.sum(axis=0) / max(counts.sum(), 1) ** 2)


def _absent(counts: Floats, may_exclude: bool, n_pairs: int, n_table: int) -> tuple[Bools, bool]:
    """The pairs of levels that are not absent by chance, and whether that is by determination."""
    n_rows = counts.sum()
    for table in (counts, counts.T):
        if n_rows and _is_function(table):
            # Each row after a level's first must draw the same partner again.
            shares = table.sum(axis=0) / n_rows
            repeats = np.maximum(table - 1, 0).sum(axis=0)
            is_repeated = repeats.sum() >= n_rows / 2
            chance = repeats[shares > 0] @ np.log(shares[shares > 0])
            if is_repeated and chance < 2 * log_threshold(n_pairs):
                return (counts == 0) & np.outer(counts.any(axis=1), counts.any(axis=0)), True
    chances = log_chance_apart(counts.sum(axis=1)[:, None], counts.sum(axis=0), n_rows)
    absent = (counts == 0) & (chances < log_threshold(n_pairs * counts.size))
    is_complete = (counts == 1).sum() <= _MOST_UNIQUE * n_rows
    least = max(_LEAST_ABSENT * n_table / max(n_rows, 1), _CERTAIN * _share(counts, counts == 0))
    return absent & (may_exclude and is_complete and _share(counts, absent) >= least), False


def _reachable(
    possible: dict[int, dict[int, Bools]], start: int, end: int, shape: tuple[int, ...]
) -> Bools:
    """The pairs of two features' levels that the combinations so far leave open."""
    reached, pending = {start: np.eye(shape[0], dtype=bool)}, [start]
    while pending:
        at = pending.pop()
        for other, allowed in possible[at].items():
            levels = reached[at].astype(np.float32) @ allowed.astype(np.float32) > 0
            if other not in reached or (reached[other] & ~levels).any():
                reached[other] = levels & reached.get(other, True)
                pending.append(other)
    return reached.get(end, np.ones(shape, dtype=bool))
