"""Each feature's training range, centre and unit."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from scfe._features.feature import Feature, Kind
from scfe._rows import slices
from scfe._typing import Floats

SCALES = ("std", "range", "mad")
_BLOCK_CELLS = 1 << 16  # temporaries of this size stay in the cache


class ColumnStatistics(NamedTuple):
    """Of each column's cells that are not missing. All are 0 for a column with none."""

    low: Floats
    high: Floats
    mean: Floats
    std: Floats


def summarise(codes: Floats) -> ColumnStatistics:
    low = np.nan_to_num(np.fmin.reduce(codes, axis=0))
    high = np.nan_to_num(np.fmax.reduce(codes, axis=0))
    # Subtract the lowest value and divide by a power of two near the range. The sums then cannot
    # overflow, and a small spread is not rounded away beside a large offset.
    unit = np.ldexp(0.5, np.frexp(high / 2 - low / 2)[1])
    unit[low == high] = np.maximum(np.abs(low), 1)[low == high]
    origin = low / unit
    blocks = [codes[rows] for rows in slices(len(codes), _BLOCK_CELLS // codes.shape[1])]
    count, total, squares = np.zeros((3, codes.shape[1]))
    for block in blocks:
        count += len(block) - np.isnan(block).sum(axis=0)
        total += np.nansum(block / unit - origin, axis=0)
    count = np.maximum(count, 1)
    shift = total / count
    for block in blocks:
        squares += np.nansum((block / unit - origin - shift) ** 2, axis=0)
    mean = np.clip((origin + shift) * unit, low, high)
    return ColumnStatistics(low, high, mean, np.sqrt(squares / count) * unit)


def summarise_sparse(by_column: Any) -> ColumnStatistics:
    """`summarise` for a CSC matrix, from its stored cells alone."""
    (n_rows, width), n_stored = by_column.shape, np.diff(by_column.indptr)
    present = np.isfinite(by_column.data)
    columns = np.repeat(np.arange(width), n_stored)[present]
    values, n_zeros = by_column.data[present].astype(np.float64), n_rows - n_stored
    low, high = np.tile(np.where(n_zeros > 0, 0.0, np.nan), (2, 1))
    np.fmin.at(low, columns, values)
    np.fmax.at(high, columns, values)
    low, high = np.nan_to_num(low), np.nan_to_num(high)
    unit = np.ldexp(0.5, np.frexp(np.maximum(-low, high))[1])  # so that no sum overflows
    values /= unit[columns]
    count = np.maximum(np.bincount(columns, minlength=width) + n_zeros, 1)
    mean = np.clip(np.bincount(columns, values, width) / count, low / unit, high / unit)
    squares = np.bincount(columns, (values - mean[columns]) ** 2, width) + n_zeros * mean**2
    return ColumnStatistics(low, high, mean * unit, np.sqrt(squares / count) * unit)


def named_spread(scale: str, columns: Iterable[Floats], stats: ColumnStatistics) -> Floats:
    if scale not in SCALES:
        raise ValueError(
            f"scale must be 'std', 'range', 'mad', None or one number a feature, not {scale!r}."
        )
    if scale == "mad":
        return np.array([_mad(column) for column in columns])
    with np.errstate(over="ignore"):
        return stats.std if scale == "std" else stats.high - stats.low


def _mad(column: Floats) -> float:
    """The median absolute deviation from the median."""
    present = column[~np.isnan(column)]
    return float(np.median(np.abs(present - np.median(present)))) if len(present) else 0.0


def units(
    spread: Floats, stats: ColumnStatistics, features: Sequence[Feature], given: bool
) -> Floats:
    """`spread`, or where that is zero the standard deviation, the constant's size, or 1."""
    is_category = np.array([feature.kind is Kind.CATEGORY for feature in features])
    is_number = np.array([feature.kind is Kind.NUMBER for feature in features])
    may_be_zero = (stats.std == 0) | (not given)
    usable = np.isfinite(spread) & ((spread > 0) | ((spread == 0) & may_be_zero))
    bad = ~usable & ~is_category
    if bad.any():
        at = int(bad.argmax())
        raise ValueError(
            f"The scale of feature {features[at].name!r} must be finite and above 0, "
            f"not {spread[at]}."
        )
    for fallback in (stats.std, np.abs(stats.low) * is_number, 1.0):
        spread = np.where(spread == 0, fallback, spread)
    return np.where(is_category, 1.0, spread)
