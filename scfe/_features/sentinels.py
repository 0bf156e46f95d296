"""Noticing numbers that are codes and no amounts, such as −9 for "no record"."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import numpy as np

from scfe._features.feature import Feature, Kind
from scfe._typing import Bools, Floats, Ints

_MOST_ROWS, _MOST_CELLS, _LEAST_ROWS = 5000, 500_000, 200  # of the sample
_LEAST_REPEATS = 3
_LEAST_AMOUNTS = 3  # distinct ones; fewer make a flag or a sign
_MOST_SENTINELS = 4  # at one end of a column
_NINES = [10.0**digits - less for digits in range(2, 11) for less in (1, 2, 3)]


def likely_sentinels(codes: Floats, is_number: Bools) -> dict[int, list[float]]:
    """For each numeric feature that seems to have any, its sentinels in rising order."""
    numbers = np.flatnonzero(is_number)
    size = min(_MOST_ROWS, max(_MOST_CELLS // max(len(numbers), 1), _LEAST_ROWS))
    if len(codes) > size:  # at random, since a stride may fall in step with the rows
        codes = codes[np.random.default_rng(0).choice(len(codes), size, replace=False)]
    sample = codes[:, numbers]
    may_have = ((sample < 0) & (sample == np.rint(sample))) | np.isin(sample, _NINES)
    found = {}
    for at in np.flatnonzero(may_have.sum(axis=0) >= _LEAST_REPEATS):
        column = sample[:, at]
        values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        is_sentinel = (
            _isolated_nines(values, counts) | _isolated_nines(-values[::-1], counts[::-1])[::-1]
        )
        is_sentinel[~is_sentinel] = _isolated_negatives(values[~is_sentinel], counts[~is_sentinel])
        if is_sentinel.any():
            found[int(numbers[at])] = values[is_sentinel].tolist()
    return found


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


def warn_of_sentinels(codes: Floats, features: Sequence[Feature], movable: Bools) -> None:
    """Warn with the `sentinels` to pass, for the numbers that a search could move."""
    is_number = movable & [feature.kind is Kind.NUMBER for feature in features]
    option = {
        features[at].name: [int(value) if value.is_integer() else value for value in values]
        for at, values in likely_sentinels(codes, is_number).items()
    }
    if option:
        warnings.warn(
            "Some values look like codes and not amounts, and would be moved as amounts. Pass "
            f"sentinels={option!r}, or sentinels=[] if they are amounts.",
            stacklevel=2,
        )
