"""What the dtypes of a batch let each feature hold."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from scfe._space.space import FeatureSpace
from scfe._space.storage import NUMBER_TYPES, Storage, numpy_storage
from scfe._space.table import Table
from scfe._typing import Bools, Floats, Ints

_FLOAT64 = np.dtype(np.float64)


class Capacity(NamedTuple):
    """One entry a feature. Only `listed` says anything of a feature with levels."""

    least: Floats
    most: Floats
    whole: Bools
    bits: Ints  # the width of its floats; 64 for whole numbers
    listed: dict[int, Floats]  # all the codes that it can hold, if they are few


def capacity_of(space: FeatureSpace, table: Table) -> Capacity:
    columns, is_number = space.columns_in(table), space.embedding.is_number
    if table.dtype is not None:
        own = np.array(_limits(table.dtype))
        storages = [numpy_storage(table.dtype)] * len(columns)
    else:
        every = table.storages
        storages = [every[column] for column in columns.tolist()]
        own = np.array([_limits(s.dtype if s.is_numeric else _FLOAT64) for s in storages])
    free = np.array(_limits(_FLOAT64))[:, None]
    least, most, whole, bits = np.where(is_number, own.reshape(-1, 4).T, free)
    listed = {
        at: _levels_held(space.features[at].levels, storages[at], space.is_group(at))
        for at in space.seen
    }
    for at in np.flatnonzero(is_number).tolist() if table.dtype is None else ():
        if (levels := storages[at].levels) is not None:  # numbers in a category column
            listed[at] = np.unique([float(v) for v in levels if isinstance(v, NUMBER_TYPES)])
    return Capacity(least, most, whole > 0, bits.astype(np.intp), listed)


def _levels_held(levels: tuple[Any, ...], storage: Storage, is_group: bool) -> Floats:
    held = [True] * len(levels) if is_group else storage.holds(levels)
    return np.flatnonzero(held).astype(np.float64)


@lru_cache(maxsize=64)
def _limits(dtype: np.dtype[Any]) -> tuple[float, float, float, float]:
    """The least and most that `dtype` holds, whether it is whole, and its floats' width."""
    if dtype.kind == "b":
        return 0, 1, True, 64
    if dtype.kind == "f":
        bits = min(8 * dtype.itemsize, 64)
        most = float(np.finfo(f"float{bits}").max)
        return -most, most, False, bits
    info = np.iinfo(dtype)
    most = float(info.max)
    return float(info.min), most if most <= info.max else math.nextafter(most, 0), True, 64
