"""The values that a column of numbers really takes: a few of them, a grid, or dates."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scfe._features.precision import decimals_of
from scfe._limits import FEW_LEVELS
from scfe._typing import Bools, Floats, Ints

_COMMON = 10  # rows on each side of a gap, which make it unlikely that a value between was missed
_MOST_UNIQUE = 0.05  # of the rows off the commonest value: about the share of new rows not listed
_NEARLY_ALL = 0.95  # of the cells that are not 0
_LEAST_DISTINCT = 10  # values on a grid, or dates. Fewer could be so by chance
_NOISE = 5e-7  # relative: a few of float32's last bits
_LEAST_STEP = 20  # times the noise, which in a finer step would pass any value for a multiple
_NEAR_MEAN = 0.1  # standard deviations: an imputer may have been fitted on other rows
_STEPS = sorted(
    (float(f"{digits}e{power}") for digits in (1, 2.5, 5) for power in range(-6, 10)), reverse=True
)
_FIRST_YEAR, _LAST_YEAR = 1900, 2100
# Where the year, the month and the day end, as powers of ten: 20261231, 31122026, 12312026, 202612.
_LAYOUTS = (4, 2, 0), (0, 4, 6), (0, 6, 4), (2, 0, None)


class Values(NamedTuple):
    """A column's distinct values in rising order, and how many rows hold each."""

    distinct: Floats
    counts: Ints

    @classmethod
    def of(cls, column: Floats) -> Values:
        """Without the mean that blanks were filled with, which is no real value."""
        distinct, counts = np.unique(column[np.isfinite(column)], return_counts=True)
        is_real = ~_is_filled_mean(distinct, counts)
        return cls(distinct[is_real], counts[is_real])


def _is_filled_mean(distinct: Floats, counts: Ints) -> Bools:
    """The one value near the mean, if it repeats and has more decimals than the others."""
    is_mean = np.zeros(len(distinct), dtype=bool)
    if len(distinct) < 3:
        return is_mean
    mean = np.average(distinct, weights=counts)
    spread = np.sqrt(np.average((distinct - mean) ** 2, weights=counts))
    at = int(np.where(np.abs(distinct - mean) < _NEAR_MEAN * spread, counts, 0).argmax())
    if counts[at] < 2 or abs(distinct[at] - mean) >= _NEAR_MEAN * spread:
        return is_mean
    decimals = decimals_of(distinct, is_single=False)
    is_finest = decimals[at] > max(np.delete(decimals, at).max(), 1)
    # A scaled flag has no decimals to go by. Its mean is exact, and is not simply its middle.
    is_middle = np.isclose(distinct[1], (distinct[0] + distinct[-1]) / 2)
    is_exact = abs(distinct[at] - mean) < 1e-6 * spread and len(distinct) == 3 and not is_middle
    is_mean[at] = is_finest or is_exact
    return is_mean


def are_few_with_gaps(values: Values, step: float) -> bool:
    """Whether these are all the column's values. `step` is that of its decimals, or 0."""
    distinct, counts = values
    if not 2 <= len(distinct) <= FEW_LEVELS:
        return False
    if np.count_nonzero(counts == 1) > _MOST_UNIQUE * (counts.sum() - counts.max()):
        return False
    is_gap = np.diff(distinct) > 1.5 * step
    return bool((is_gap & (np.minimum(counts[1:], counts[:-1]) >= _COMMON)).any())


def coarser_step(values: Values, step: float) -> float | None:
    """The coarsest round step that nearly all cells keep to, if it is coarser than `step`."""
    is_telling = values.distinct != 0
    distinct, counts = values.distinct[is_telling], values.counts[is_telling]
    if len(distinct) < _LEAST_DISTINCT:
        return None
    sizes = np.abs(distinct)
    noise = _NOISE * sizes * (distinct != np.rint(distinct))
    widest = (distinct[-1] - distinct[0]) / (_LEAST_DISTINCT - 1)
    for candidate in _STEPS:
        if candidate <= 1.5 * step or candidate < _LEAST_STEP * noise.max():
            return None
        if candidate > widest:
            continue
        is_on = np.abs(distinct - candidate * np.rint(distinct / candidate)) <= noise
        # A few heaps, such as a cap or a default, may hold most cells of any column.
        is_usual = is_on.mean() >= 0.5 and np.count_nonzero(is_on) >= _LEAST_DISTINCT
        if is_usual and counts[is_on].sum() >= _NEARLY_ALL * counts.sum():
            return candidate
    return None


def are_dates(values: Values) -> bool:
    """Whether each is a day or a month of the calendar, written as one number."""
    distinct = values.distinct[values.distinct > 0]  # 0 and below stand for no date
    if len(distinct) < _LEAST_DISTINCT or distinct[0] < 100 * _FIRST_YEAR or distinct[-1] >= 1e8:
        return False
    if (distinct % 1).any():
        return False
    return any(_fit_layout(distinct, *layout) for layout in _LAYOUTS)


def _fit_layout(numbers: Floats, year_at: int, month_at: int, day_at: int | None) -> bool:
    years, months = numbers // 10**year_at % 10_000, numbers // 10**month_at % 100
    days = np.ones(len(numbers)) if day_at is None else numbers // 10**day_at % 100
    is_date = (years >= _FIRST_YEAR) & (years <= _LAST_YEAR) & (months >= 1) & (months <= 12)
    is_date &= (days >= 1) & (days <= 31) & (numbers < (1e6 if day_at is None else 1e8))
    return bool(is_date.all())
