"""Each feature's interval: from its dtype, the training range and the user's bounds."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from scfe._cells import nearest_listed
from scfe._features.space import FeatureSpace
from scfe._rules.box import Grid
from scfe._rules.resolved import ResolvedConstraints
from scfe._tables.decimals import largest, places_in
from scfe._tables.storage import NUMBER_TYPES, Storage, number_limits, numpy_storage
from scfe._tables.table import Table
from scfe._typing import Bools, Floats, Ints

_FLOAT64 = np.dtype(np.float64)


class DtypeLimits(NamedTuple):
    """What a batch's dtypes let each feature hold. Only `listed` covers features with levels."""

    least: Floats
    most: Floats
    whole: Bools
    bits: Ints  # the width of its floats; 64 for whole numbers
    listed: dict[int, Floats]  # all the codes that it can hold, if they are few
    steps: dict[int, list[float]]  # of decimals


def dtypes_key(space: FeatureSpace, table: Table) -> Hashable | None:
    """Equal for tables of the same `dtype_limits`. It is None if those depend on the cells too."""
    if table.dtype is not None:
        return table.names, table.dtype
    storages = tuple(table.storages)
    if any(storage.kind == "object" for storage in storages):
        numbers = space.columns_in(table)[space.embedding.is_number].tolist()
        if any(storages[column].kind == "object" for column in numbers):
            return None
    return table.names, storages


def dtype_limits(space: FeatureSpace, table: Table) -> DtypeLimits:
    columns, is_number = space.columns_in(table), space.embedding.is_number
    if table.dtype is not None:
        own = np.array(number_limits(table.dtype))
        storages = [numpy_storage(table.dtype)] * len(columns)
    else:
        every = table.storages
        storages = [every[column] for column in columns.tolist()]
        own = np.array([number_limits(s.dtype if s.is_numeric else _FLOAT64) for s in storages])
    free = np.array(number_limits(_FLOAT64))[:, None]
    least, most, whole, bits = np.where(is_number, own.reshape(-1, 4).T, free)
    listed = {
        at: _levels_held(space.features[at].levels, storages[at], space.is_group(at))
        for at in space.seen
    }
    for at in np.flatnonzero(is_number).tolist() if table.dtype is None else ():
        levels = storages[at].levels
        if levels is not None:  # numbers in a category column
            listed[at] = np.unique([float(v) for v in levels if isinstance(v, NUMBER_TYPES)])
    steps = {}
    for at in np.flatnonzero(is_number).tolist() if table.dtype is None else space.decimals:
        feature, storage = space.features[at], storages[at]
        places = [feature.places, storage.places]
        if storage.kind == "decimal":
            most[at] = float(largest(storage))
            least[at] = -most[at]
        elif storage.kind == "object" and feature.places is None:
            places.append(places_in(table.column(int(columns[at]))))
        if known := [count for count in places if count is not None and count <= _MOST_PLACES]:
            steps[at] = [float(f"1e{-min(known)}")]
    return DtypeLimits(least, most, whole > 0, bits.astype(np.intp), listed, steps)


def _levels_held(levels: tuple[Any, ...], storage: Storage, is_group: bool) -> Floats:
    held = [True] * len(levels) if is_group else storage.holds(levels)
    return np.flatnonzero(held).astype(np.float64)


_MOST_PLACES = 15  # a decimal with more is as good as continuous
_FAR = 1e6  # an open end lies this many training ranges away, since a search needs finite ends
_ALL = slice(None)
_INWARD = np.array([[1], [-1]])
_OPEN = np.array([[-np.inf], [np.inf]])


class FeatureBounds(NamedTuple):
    """Each feature's interval. Every array is (2, d): the low ends, then the high ends."""

    stay: Floats  # the user's bounds: a cell outside them must move. NaN where there is none
    hard: Floats  # the user's bounds and the dtype's: no cell may move outside them
    default: Floats  # the training range where the user gave no bound. A row's own value widens it
    soft: Floats  # `default` made finite, within `hard`, in values that the dtype holds


def feature_bounds(
    space: FeatureSpace,
    asked: ResolvedConstraints,
    dtypes: DtypeLimits,
    grid: Grid,
    choices: Mapping[int, Floats],
    decimal: Bools,
) -> FeatureBounds:
    given = np.array([asked.low, asked.high])
    held = np.array([dtypes.least, dtypes.most])
    default = np.array([space.low, space.high])
    for at in asked.allowed:
        codes = choices[at]
        if len(codes):
            default[:, at] = min(default[0, at], codes[0]), max(default[1, at], codes[-1])
    stay, hard, soft = given, held, default
    if not np.isnan(given).all():
        stay, hard = _as_stored(given, grid, decimal)
        # A bound beyond the training range stretches the other end to its first legal value.
        first = _first_legal(hard, grid, choices)
        default = np.array([np.fmin(default[0], first[1]), np.fmax(default[1], first[0])])
        with np.errstate(over="ignore"):
            far = default - _INWARD * _FAR * np.maximum(
                space.high - space.low, space.embedding.scale
            )
        default = np.where(np.isnan(given), default, _OPEN)
        soft = np.where(np.isinf(given), far, default)
        hard = np.array([np.maximum(hard[0], held[0]), np.minimum(hard[1], held[1])])
    soft = np.minimum(np.maximum(soft, hard[0]), hard[1])
    return FeatureBounds(stay, hard, default, grid.stored(soft, _ALL, _INWARD))


def _as_stored(given: Floats, grid: Grid, decimal: Bools) -> tuple[Floats, Floats]:
    """The bounds on cells that stay and on cells that move, which differ in narrow floats.

    A float32 cell that reads 0.6 is within a bound of 0.6, on whichever side of it that falls.
    A moved cell is within it in float64 too, unless it has to be that very decimal.
    """
    near, exact = grid.stored(given, _ALL), grid.stored(given, _ALL, _INWARD)
    stay = np.array([np.minimum(given[0], near[0]), np.maximum(given[1], near[1])])
    move = np.where(decimal | (exact[0] > exact[1]), near, exact)
    return stay, np.where(np.isfinite(given), move, _OPEN)


def _first_legal(bounds: Floats, grid: Grid, choices: Mapping[int, Floats]) -> Floats:
    """The legal value just inside each bound, or NaN."""
    first = grid.round(bounds, _ALL, _INWARD).copy()
    bounded = np.isfinite(bounds)
    for at, codes in choices.items():
        if bounded[:, at].any():
            first[:, at] = nearest_listed(codes, bounds[:, at], _INWARD[:, 0])
    return np.where(bounded & np.isfinite(first), first, np.nan)
