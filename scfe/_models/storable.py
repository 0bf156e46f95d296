"""The values that each number's training column can hold."""

from __future__ import annotations

import numpy as np

from scfe._features.space import FeatureSpace
from scfe._tables.storage import number_limits
from scfe._tables.table import Table
from scfe._typing import Floats, Ints

_LARGEST_INTEGER = 2.0**62  # short of where a float would overflow an int64 when cast
_LARGEST_FRACTION = 2.0**52  # any larger float64 is whole
_EPSILON = {bits: float(np.finfo(f"float{bits}").eps) for bits in (16, 32, 64)}


class Storable:
    """Each attribute has one entry a feature."""

    def __init__(self, space: FeatureSpace, rows: Table) -> None:
        if rows.dtype is None:
            dtypes = [rows.column(feature.columns[0]).dtype for feature in space.features]
        else:
            dtypes = [rows.dtype] * len(space.features)
        least, most, is_integer, self._bits = np.array(list(map(number_limits, dtypes))).T
        largest = np.where(is_integer, _LARGEST_INTEGER, np.inf)
        self.least, self.most = np.maximum(least, -largest), np.minimum(most, largest)
        self._epsilon = np.array([_EPSILON[bits] for bits in self._bits])
        self.is_narrow = self._bits < 64
        self.can_be_blank = space.embedding.is_number & [dtype.kind == "f" for dtype in dtypes]
        places = [0 if feature.whole else feature.places for feature in space.features]
        # How many whole numbers or decimals lie in one unit. A plain float has no such grid.
        self._per_unit = 10.0 ** np.array(places, dtype=np.float64)
        self.is_coarse = self.is_narrow | ~np.isnan(self._per_unit)

    def nearest(self, features: Ints | int, values: Floats) -> Floats:
        """The nearest to each value that its feature can hold."""
        values = np.clip(values, self.least[features], self.most[features])
        per_unit = self._per_unit[features]
        with np.errstate(over="ignore", invalid="ignore"):
            counts = values * per_unit
            rounds = np.abs(counts) < _LARGEST_FRACTION
            values = np.where(rounds, np.rint(counts) / per_unit, values)
            for dtype in (np.float16, np.float32):
                has_dtype = self._bits[features] == np.finfo(dtype).bits
                if has_dtype.any():
                    values = np.where(has_dtype, values.astype(dtype), values)
        return values

    def spacing(self, features: Ints, sizes: Floats) -> Floats:
        """A step that takes a value of each size to another that its feature can hold."""
        # Three quarters of a step round to the next whole number or decimal.
        return np.asarray(np.fmax(sizes * self._epsilon[features], 0.75 / self._per_unit[features]))
