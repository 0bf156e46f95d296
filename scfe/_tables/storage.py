"""What a column's dtype can hold, and conversions that lose nothing."""

from __future__ import annotations

import math
import sys
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from scfe._typing import Bools, Floats

Cells: TypeAlias = NDArray[Any]
NUMBER_TYPES = (Real, Decimal, np.bool_)


class Storage(NamedTuple):
    """A column's dtype, in terms common to all containers."""

    kind: Literal["float", "int", "bool", "decimal", "text", "category", "object", "other"]
    dtype: np.dtype[Any] | None = None  # of numbers, and of text of a fixed width
    levels: tuple[Any, ...] | None = None  # the only values that it takes, if it lists them
    ordered: bool = False
    digits: int | None = None  # of a decimal, in all
    places: int | None = None  # of a decimal, after the point

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("float", "int", "bool")

    def holds(self, values: tuple[Any, ...]) -> list[bool]:
        """Whether a cell can hold each value exactly."""
        if self.levels is not None:
            listed = set(self.levels)
            return [value in listed for value in values]
        if self.dtype is not None:
            if recast(objects(values), self.dtype) is not None:
                return [True] * len(values)
            return [recast(objects([value]), self.dtype) is not None for value in values]
        if self.kind in ("text", "category"):
            return [isinstance(value, str) for value in values]
        return [True] * len(values)


@lru_cache(maxsize=256)
def numpy_storage(dtype: np.dtype[Any]) -> Storage:
    if dtype.kind == "f":
        return Storage("float", dtype)
    if dtype.kind in "iu":
        return Storage("int", dtype)
    if dtype.kind == "b":
        return Storage("bool", dtype)
    if dtype.kind in "UST":
        return Storage("text", dtype)
    return Storage("object" if dtype.kind == "O" else "other")


@lru_cache(maxsize=64)
def number_limits(dtype: np.dtype[Any]) -> tuple[float, float, bool, int]:
    """The least and most that `dtype` holds, whether it is whole, and its floats' width.

    Any other dtype than one of numbers holds what float64 does.
    """
    if dtype.kind == "b":
        return 0, 1, True, 64
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        most = float(info.max)
        return float(info.min), most if most <= info.max else math.nextafter(most, 0), True, 64
    bits = min(8 * dtype.itemsize, 64) if dtype.kind == "f" else 64
    most = float(np.finfo(f"float{bits}").max)
    return -most, most, False, bits


def objects(values: Any) -> Cells:
    """A 1-D object array of `values`, even if they are tuples."""
    return np.fromiter(values, dtype=object, count=len(values))


def is_missing(value: object) -> bool:
    """Whether one cell is None, NaN or one of pandas' markers."""
    if isinstance(value, float | np.floating | Decimal):
        return bool(value != value)
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and (value is pandas.NA or value is pandas.NaT))


def missing_cells(values: Cells) -> Bools:
    if values.dtype.kind == "f":
        return np.asarray(np.isnan(values))
    if values.dtype.kind != "O":
        return np.zeros(values.shape, dtype=bool)
    pandas = sys.modules.get("pandas")
    if pandas is not None:
        return np.asarray(pandas.isna(values))
    return np.fromiter(map(is_missing, values.flat), bool, values.size).reshape(values.shape)


def as_floats(values: Cells) -> Floats:
    """Cells that hold numbers, with NaN for a missing one."""
    return np.where(missing_cells(values), np.nan, values).astype(np.float64)


def all_instances(values: Cells, types: type | tuple[type, ...]) -> bool:
    """Whether every cell of an object array is one of `types`."""
    return all(issubclass(kind, types) for kind in set(map(type, values.flat)))


def recast(values: Cells, dtype: np.dtype[Any]) -> Cells | None:
    """`values` as `dtype`, or None if that would alter a cell. Text never becomes a number."""
    if values.dtype == dtype:
        return values
    if dtype.kind == "O":
        return values.astype(object)
    if dtype.kind in "UST":
        text = values.astype(object)
        if not all_instances(text, bytes if dtype.kind == "S" else str):
            return None
        cast = text.astype(dtype)
        return cast if (cast.astype(object) == text).all() else None
    if dtype.kind not in "fiub" or values.dtype.kind not in "fiubO":
        return None
    return _recast_numbers(values, dtype)


def _recast_numbers(values: Cells, dtype: np.dtype[Any]) -> Cells | None:
    missing = missing_cells(values)
    if dtype.kind != "f" and missing.any():
        return None
    if values.dtype.kind == "O":
        values = np.where(missing, np.nan, values)
        if not all_instances(values, NUMBER_TYPES):
            return None
        if dtype.kind == "f" and has_decimals(values):
            values = np.frompyfunc(_float_of_decimal, 1, 1)(values)
    try:
        with np.errstate(invalid="ignore", over="ignore"):
            cast = values.astype(dtype)
            # Each test alone can miss a change: casting back can undo an integer overflow, and
            # comparing an integer with a float rounds the integer.
            same = (cast.astype(values.dtype) == values) & (cast == values)
    except OverflowError:
        return None
    return cast if (same | missing).all() else None


def has_decimals(values: Cells) -> bool:
    return values.dtype.kind == "O" and Decimal in set(map(type, values.flat))


def _float_of_decimal(cell: Any) -> Any:
    """The float that prints as a Decimal does, if there is one. Otherwise the cell."""
    if isinstance(cell, Decimal) and Decimal(repr(float(cell))) == cell:
        return float(cell)
    return cell


def narrowed(values: Cells) -> Cells:
    """An object array in the plainest dtype that holds it exactly."""
    if values.dtype.kind != "O" or has_decimals(values):
        return values
    if all_instances(values, (bool, np.bool_)):
        return values.astype(bool)
    whole = all_instances(values, (int, np.integer))
    cast = recast(values, np.dtype(np.int64 if whole else np.float64))
    return values if cast is None else cast
