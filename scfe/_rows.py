"""Rows in blocks, and rows of a NamedTuple whose arrays each have one entry a row."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from scfe._typing import Bools, Ints

T = TypeVar("T")
Arrays = TypeVar("Arrays", bound=tuple[Any, ...])  # a field may be None


def cells_at(matrix: NDArray[Any], rows: Ints, columns: Any) -> NDArray[Any]:
    """`matrix[rows, columns]`, for columns from 0 up. One index is several times as fast as two."""
    flat = matrix.reshape(matrix.shape[0] * matrix.shape[1], *matrix.shape[2:])
    return np.asarray(flat.take(rows * matrix.shape[1] + columns, axis=0))


def slices(n_rows: int, size: int) -> Iterable[slice]:
    """Consecutive blocks of at most `size` rows. A `size` of 0 gives one row a block."""
    size = max(size, 1)
    if n_rows <= size:
        return (slice(0, n_rows),) if n_rows else ()
    return (slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size))


def accepted_parts(
    run: Callable[[slice], T],
    parts: Iterable[slice],
    refusal: type[Exception],
    most_failures: float = math.inf,
) -> Iterator[tuple[slice, T]]:
    """The parts that `run` takes, with its results. One that it refuses is tried by halves."""
    pending, failures = list(parts), 0
    while pending and failures < most_failures:
        part = pending.pop(0)
        try:
            result = run(part)
        except refusal:
            failures += 1
            middle = (part.start + part.stop) // 2
            if middle > part.start:
                pending += [slice(part.start, middle), slice(middle, part.stop)]
        else:
            yield part, result


def evenly_spaced(n_rows: int, most: int) -> Ints:
    """Up to `most` distinct positions, from the first row to the last."""
    return np.linspace(0, n_rows - 1, min(n_rows, most)).astype(np.intp)


def mask_of(rows: Ints | list[int], n_rows: int) -> Bools:
    """True at these positions, which may repeat."""
    mask = np.zeros(n_rows, dtype=bool)
    mask[rows] = True
    return mask


def copy_of(record: T) -> T:
    """A shallow copy of a dataclass, in a tenth of the time of `copy` or `replace`."""
    other = object.__new__(type(record))
    other.__dict__ = record.__dict__.copy()
    return other


def take(arrays: Arrays, index: Ints | Bools | slice) -> Arrays:
    fields: Any
    if isinstance(index, slice):
        fields = [None if field is None else field[index] for field in arrays]
    else:  # NumPy's `take` is several times as fast as its indexing, on matrices and records
        rows = index.nonzero()[0] if index.dtype == bool else index
        fields = [None if field is None else field.take(rows, axis=0) for field in arrays]
    return type(arrays)(*fields)


def put(arrays: Arrays, index: Ints, part: Arrays) -> None:
    """Overwrite the rows at `index` with `part`."""
    for ours, theirs in zip(arrays, part, strict=True):
        if ours is None:
            continue
        if ours.dtype.names:  # indexing would copy records one field at a time
            ours.put(index, theirs)
        else:
            ours[index] = theirs


def join(parts: Sequence[Arrays]) -> Arrays:
    """The rows of all the parts, in order. A single part is not copied."""
    if len(parts) == 1:
        return parts[0]
    fields: Any = [None if f[0] is None else np.concatenate(f) for f in zip(*parts, strict=True)]
    return type(parts[0])(*fields)


def ragged(counts: Ints) -> tuple[Ints, Ints]:
    """For runs of these lengths: each item's run, and its place in that run."""
    runs = np.repeat(np.arange(len(counts)), counts)
    return runs, np.arange(len(runs)) - (np.cumsum(counts) - counts)[runs]


def starts_of_runs(values: Ints) -> Ints:
    """The positions at which each run of equal values starts."""
    is_new = np.ones(len(values), dtype=bool)
    is_new[1:] = values[1:] != values[:-1]
    return is_new.nonzero()[0]


def distinct_keys(keys: Sequence[NDArray[Any]]) -> tuple[Ints, Ints]:
    """The first position of each distinct combination of keys, and each position's combination.

    They are in the order of `np.lexsort`, whose last key counts most.
    """
    order = np.lexsort(keys)
    is_new = np.arange(len(order)) == 0
    for key in keys:
        is_new[1:] |= key[order[1:]] != key[order[:-1]]
    combinations = np.empty(len(order), dtype=np.intp)
    combinations[order] = np.cumsum(is_new) - 1
    return order[is_new], combinations
