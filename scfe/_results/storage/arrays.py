"""NumPy arrays and tensors in the result file."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scfe._libraries import optional_module
from scfe._results.storage.faults import Damage, expect, field, inside
from scfe._results.storage.values import read_values, write_values
from scfe._tables.storage import objects

_DTYPE = re.compile(r"[<>|](b1|[iuf]\d\d?|[US]\d{1,6}|O|[Mm]8(\[\w+\])?)|T")
_NOT_A_TIME = np.iinfo(np.int64).min


def write_column(values: NDArray[Any]) -> dict[str, Any]:
    """A 1-D array as its dtype and a list, in which null stands for NaN and NaT."""
    kind = values.dtype.kind
    name = "T" if kind == "T" else values.dtype.str
    if not _DTYPE.fullmatch(name):
        raise TypeError(f"its dtype is {values.dtype}")
    if kind == "f":
        items = write_floats(values)
    elif kind in "Mm":
        ticks = values.astype(np.int64).tolist()
        items = write_values(None if tick == _NOT_A_TIME else tick for tick in ticks)
    else:
        items = write_values(values.tolist())
    return {"dtype": name, "values": items}


def write_floats(values: NDArray[Any]) -> list[Any]:
    if values.dtype.itemsize > 8:  # a JSON number would lose the extra digits
        return [str(value) for value in values]
    items: list[Any] = values.tolist()
    for position in np.flatnonzero(~np.isfinite(values)).tolist():
        items[position] = None if math.isnan(items[position]) else {"$float": str(items[position])}
    return items


def read_column(node: Any) -> NDArray[Any]:
    name = field(node, "dtype", str)
    if not _DTYPE.fullmatch(name):
        raise Damage(f"{name!r:.60} is not a known dtype")
    items = field(node, "values", list)
    with inside("values"):
        return _typed(read_values(items), np.dtype(name))


def _typed(items: list[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The items as an array. NumPy alone would cut, wrap or parse what does not belong."""
    if dtype.kind == "O":
        return objects(items)
    if dtype.kind == "f":
        return read_floats(items, dtype)
    if dtype.kind in "Mm":
        ticks = [_NOT_A_TIME if tick is None else tick for tick in items]
        return np.array(expect(ticks, int), dtype=np.int64).astype(dtype)
    kind = {"b": bool, "i": int, "u": int, "S": bytes}.get(dtype.kind, str)
    values = np.array(expect(items, kind), dtype=dtype)
    if values.tolist() != items:
        raise Damage(f"some do not fit the dtype {dtype}")
    return values


def read_floats(items: list[Any], dtype: Any = np.float64) -> NDArray[Any]:
    if np.dtype(dtype).itemsize > 8:
        return np.array(expect(items, str), dtype=dtype)
    with np.errstate(over="raise"):
        return np.array(expect(items, float, int, type(None)), dtype=np.float64).astype(dtype)


def write_array(array: NDArray[Any]) -> dict[str, Any]:
    return {"shape": list(array.shape), **write_column(array.ravel())}


def read_array(node: Any) -> NDArray[Any]:
    shape, values = field(node, "shape", list), read_column(node)
    with inside("shape"):
        if len(expect(shape, int)) < 2 or min(shape) < 0 or math.prod(shape) != len(values):
            raise Damage(f"{shape!r:.60} does not describe rows of {len(values):,} values in all")
    return values.reshape(shape)


def read_tensor(node: Any) -> Any:
    return optional_module("torch", "torch").from_numpy(read_array(node))
