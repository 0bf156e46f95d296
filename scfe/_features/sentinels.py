"""Noticing numbers that are codes and no amounts, such as −9 for "no record"."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from scfe._tables.storage import as_floats
from scfe._tables.table import Table
from scfe._typing import Bools, Floats, Ints

_MOST_ROWS, _MOST_CELLS, _LEAST_ROWS = 5000, 500_000, 200  # of the sample
_LEAST_REPEATS = 3
_LEAST_AMOUNTS = 3  # distinct ones; fewer make a flag or a sign
_MOST_SENTINELS = 4  # at one end of a column
_LEAST_PIXELS = 16  # columns that may share a background
_NINES = [10.0**digits - less for digits in range(2, 11) for less in (1, 2, 3)]


def sentinels_in(table: Table, columns: Sequence[int]) -> dict[int, list[float]]:
    """`likely_sentinels` for those of these columns that hold numbers, by their positions."""
    numbers = [at for at in columns if table.storages[at].kind in ("int", "float")]
    if not numbers or table.is_sparse or len(table.row_shape) > 1:
        return {}
    sample = table.take(_sample_of(len(table), len(numbers)))
    codes = np.column_stack([as_floats(sample.column(at)) for at in numbers])
    found = likely_sentinels(codes, np.ones(len(numbers), dtype=bool))
    return {numbers[at]: values for at, values in found.items()}


def likely_sentinels(codes: Floats, is_number: Bools) -> dict[int, list[float]]:
    """For each numeric feature that seems to have any, its sentinels in rising order."""
    numbers = np.flatnonzero(is_number)
    sample = codes[_sample_of(len(codes), len(numbers))][:, numbers]
    sample[np.isinf(sample)] = np.nan
    may_have = ((sample < 0) & (sample == np.rint(sample))) | np.isin(sample, _NINES)
    found = {}
    for at in np.flatnonzero(may_have.sum(axis=0) >= _LEAST_REPEATS).tolist():
        column = sample[:, at]
        values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        is_sentinel = (
            _isolated_nines(values, counts) | _isolated_nines(-values[::-1], counts[::-1])[::-1]
        )
        is_sentinel[~is_sentinel] = _isolated_negatives(values[~is_sentinel], counts[~is_sentinel])
        if is_sentinel.any():
            found[at] = set(values[is_sentinel].tolist())
    _drop_backgrounds(sample, found)
    _share_negatives(sample, found)
    return {int(numbers[at]): sorted(found[at]) for at in sorted(found) if found[at]}


def _sample_of(n_rows: int, n_columns: int) -> Ints:
    """At random, since a stride may fall in step with the rows."""
    size = min(_MOST_ROWS, max(_MOST_CELLS // max(n_columns, 1), _LEAST_ROWS))
    if n_rows <= size:
        return np.arange(n_rows)
    return np.random.default_rng(0).choice(n_rows, size, replace=False)


def _drop_backgrounds(sample: Floats, found: dict[int, set[float]]) -> None:
    """A value at which many columns end, with amounts next to it in most, only ends their scale.

    It stands apart by chance in the others, as an image's background does in a rare pixel.
    """
    low, high = np.fmin.reduce(sample, axis=0), np.fmax.reduce(sample, axis=0)
    for value in set().union(*found.values()):
        n_ending = np.count_nonzero(((low == value) | (high == value)) & (low < high))
        n_apart = sum(value in codes for codes in found.values())
        if n_ending >= max(_LEAST_PIXELS, 2 * n_apart):
            for codes in found.values():
                codes.discard(value)


def _share_negatives(sample: Floats, found: dict[int, set[float]]) -> None:
    """A table has one set of codes, of which some are too rare in a column to show there."""
    shared = {value for codes in found.values() for value in codes if value < -1}
    for at in np.flatnonzero(np.isin(sample, list(shared)).any(axis=0)).tolist():
        if shared.union(found.get(at, ())).issuperset(sample[sample[:, at] < 0, at].tolist()):
            found[at] = shared.union(found.get(at, ()))


def _isolated_nines(values: Floats, counts: Ints) -> Bools:
    """Repeated top values such as 999 or 998, too far above the rest to be a cap on amounts."""
    first = len(values)
    while first and values[first - 1] in _NINES:
        first -= 1
    for start in range(max(first, 2), len(values)):
        gap, span = values[start] - values[start - 1], values[start - 1] - values[0]
        # A thin tail that is cut off at 999 leaves a gap too, but one like those below it.
        widest = np.diff(values[:start]).max()
        if gap > 0.5 * span and gap > 3 * widest and counts[start:].sum() >= _LEAST_REPEATS:
            return np.arange(len(values)) >= start
    return np.zeros(len(values), dtype=bool)


def _isolated_negatives(values: Floats, counts: Ints) -> Bools:
    """A few whole negative values that do not continue the run of the amounts above them."""
    is_negative = values < 0
    negatives, amounts, repeats = values[is_negative], values[~is_negative], counts[is_negative]
    if (
        not 0 < len(negatives) <= _MOST_SENTINELS
        or len(amounts) < _LEAST_AMOUNTS
        or repeats.max() < _LEAST_REPEATS
        or (negatives % 1).any()
    ):
        return np.zeros(len(values), dtype=bool)
    step = np.median(np.diff(amounts[:10]))
    is_apart = amounts[0] - negatives[-1] > 2.5 * step
    # Next to 0, −1 may be the last of a signed count's tail, or the low end of a short scale.
    is_spike = len(negatives) == 1 and len(amounts) > 10
    is_spike = is_spike and repeats[0] > 10 + 3 * np.median(counts[~is_negative][:5])
    is_usual = all(value > -10 or -value in _NINES for value in negatives)
    return is_negative & is_usual & (is_apart or is_spike)
