"""Ordinary row-major arrays for the kernels: checks on a user's, and their nearest neighbours."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from scfe._solver.dispatch import kernels, threads_for
from scfe._typing import Bools, Floats, Ints


def real_array(name: str, values: ArrayLike) -> Floats:
    """A C-ordered, aligned array: float32 if it came so, and float64 otherwise."""
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked cells. Fill them first.")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers.") from error
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{name} must hold real numbers, not values of dtype {array.dtype}.")
    single = array.dtype.kind == "f" and array.dtype.itemsize == 4
    return np.require(array, np.float32 if single else np.float64, ["C", "A", "E"])


def finite_array(name: str, values: ArrayLike) -> Floats:
    array = real_array(name, values)
    # NaN and infinities reach the extremes, which need no array of flags.
    if array.size and not (np.isfinite(array.min()) and np.isfinite(array.max())):
        raise ValueError(f"{name} must be finite, but is not{where(~np.isfinite(array))}.")
    return array


def finite_matrix(name: str, values: ArrayLike, width: int | None = None) -> Floats:
    array = finite_array(name, values)
    if array.ndim != 2 or array.shape[1] == 0:
        raise ValueError(f"{name} must have the shape (rows, features), not {array.shape}.")
    if width is not None and array.shape[1] != width:
        raise ValueError(f"{name} has {array.shape[1]} features, but fit saw {width}.")
    return array


def values_and_gradients(name: str, result: Any, shape: tuple[int, ...]) -> tuple[Floats, Floats]:
    """Copies of what a user's function gave for points of this shape. It may reuse its arrays."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(f"{name} must return a pair: (values, gradients).")
    values, gradients = (np.array(part, dtype=np.float64) for part in result)
    if values.shape != shape[:1] or gradients.shape != shape:
        raise ValueError(
            f"{name} returned the shapes {values.shape} and {gradients.shape}. "
            f"It must return {shape[:1]} and {shape}."
        )
    return values, gradients


def held_in(dtype: DTypeLike, values: Floats, gradients: Floats) -> tuple[Floats, Floats]:
    """A density's results in the dtype of the user's rows, unless they overflow it."""
    with np.errstate(over="ignore"):
        values, gradients = values.astype(dtype, copy=False), gradients.astype(dtype, copy=False)
    if not (np.isfinite(values).all() and np.isfinite(gradients).all()):
        row = (np.isfinite(values) & np.isfinite(gradients).all(axis=1)).argmin()
        raise ValueError(
            f"Row {row} is so far from the data that its density overflows {values.dtype}."
        )
    return values, gradients


def row_sums(matrix: Floats) -> Floats:
    """In C order, so that a row's sum is the same in any batch."""
    return np.asarray(np.ascontiguousarray(matrix).sum(axis=1))


def where(faults: Bools) -> str:
    """The first fault's place, for a message."""
    return f" at index {np.argwhere(faults)[0].tolist()}" if faults.ndim else ""


class Centres:
    """Points among which to find nearest neighbours.

    It is brute force, so that a query's answer does not depend on its batch.
    """

    def __init__(self, centres: Floats, dtype: DTypeLike) -> None:
        self._transposed = np.ascontiguousarray(centres.T, dtype=dtype)
        self._biases = (-0.5 * np.einsum("ij,ij->i", centres, centres)).astype(dtype)

    def nearest(self, queries: Floats, k: int, threads: int | None = None) -> Ints:
        """The positions of each query's `k` nearest centres, nearest first."""
        dtype = self._biases.dtype
        table, out = kernels(dtype), np.empty((len(queries), k), np.int64)
        threads = threads_for(len(queries) * self._transposed.size / table.lanes, threads)
        queries = np.ascontiguousarray(queries, dtype)
        table.nearest(queries, self._transposed, self._biases, out, threads)
        return out
