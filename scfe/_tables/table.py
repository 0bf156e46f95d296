"""The user's rows, in whichever container they came."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from scfe._rows import evenly_spaced
from scfe._tables.storage import NUMBER_TYPES, Cells, Storage, all_instances, is_missing, narrowed
from scfe._typing import Bools, Floats, Ints

FEW_ROWS = 256  # up to this many, a Python list is faster than a call into pandas or Polars


class Edit(NamedTuple):
    """New cells for one column: row `rows[i]` gets `values[picks[i]]`."""

    rows: Ints
    values: Cells
    picks: Ints


class Flag(NamedTuple):
    """A column of two values, of which the higher is on."""

    rows: Ints  # in which it is on
    off: float = 0.0
    on: float = 1.0


class Table(ABC):
    """A read-only view of rows. Columns go by position."""

    names: tuple[Hashable, ...] | None  # None for an array
    n_columns: int
    dtype: np.dtype[Any] | None = None  # of `matrix`, if there is one
    untyped = False  # a list, a dict or a Series, whose dtypes the user never chose
    is_sparse = False

    @property
    @abstractmethod
    def native(self) -> Any:
        """The rows in the user's container."""

    @property
    @abstractmethod
    def storages(self) -> Sequence[Storage]:
        """What each column can hold."""

    @property
    def labels(self) -> Sequence[Hashable]:
        """What the user calls each column: its name, or in an array its position."""
        return self.names or range(self.n_columns)

    @property
    def array_dtype(self) -> np.dtype[Any] | None:
        """The numeric dtype that a library gets when it makes the rows one array, if known."""
        return self.dtype

    @property
    def stores_zeros(self) -> bool:
        """Whether it is sparse, and yet stores a zero."""
        return False

    @property
    def matrix(self) -> Cells | None:
        """All cells as (n, n_columns), if they are numbers of one dtype. Do not write to it."""
        return None

    def numbers(self) -> Cells | None:
        """As `matrix`, but the columns may be of several numeric dtypes."""
        return self.matrix

    @cached_property
    def row_shape(self) -> tuple[int, ...]:
        return (self.n_columns,)

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, index: Ints) -> Table:
        """A copy of the rows at `index`, which may repeat."""

    @abstractmethod
    def slice(self, start: int, stop: int) -> Table:
        """A run of rows, which may share memory with this table."""

    @abstractmethod
    def select(self, positions: Ints) -> Table:
        """Some columns, which may share memory with this table."""

    @abstractmethod
    def column(self, position: int) -> Cells:
        """One column as a 1-D array. Missing cells are NaN or None."""

    @abstractmethod
    def edited(self, edits: Mapping[int, Edit]) -> Table:
        """A copy with new cells in some columns, in the same dtypes."""

    @abstractmethod
    def with_rows(self, parts: Sequence[tuple[Ints, Table]]) -> Table:
        """A copy with some rows replaced. A part is increasing positions, and their new rows.

        The parts' tables have this one's class and dtypes. The result may share memory with them,
        but never with this table.
        """

    @abstractmethod
    def spliced(self, donors: Any, is_taken: Bools) -> Table:
        """These rows with some columns from `donors`, which are as many and came from `imitate`.

        Such a column takes the donors' dtype, since its own may not hold their cells.
        """

    @abstractmethod
    def imitate(self, table: Table, keep_input_dtypes: bool = False) -> Table:
        """`table` in this one's container, names and shape, and its dtypes if no cell changes.

        With `keep_input_dtypes`, numbers keep their own dtypes, since a model may compute in those.
        """

    @abstractmethod
    def adopt(self, table: Table) -> Table:
        """An untyped table with this one's dtypes, where nothing is lost."""

    def copy(self) -> Table:
        return self.edited({})

    def thinned(self, most: int) -> Table:
        """Up to `most` rows, evenly spaced."""
        return self.take(evenly_spaced(len(self), most))

    def with_numbers(self, rows: Ints, columns: Ints, values: Floats) -> Table:
        """A copy with numbers written to some cells."""
        groups = groups_of(columns)
        return self.edited({c: Edit(rows[at], values[at], np.arange(len(at))) for c, at in groups})

    def shaped(self, row_shape: tuple[int, ...]) -> Table:
        """As a batch of one, if the whole table is a single row of that shape."""
        return self

    def distinct(self, position: int) -> tuple[Ints, list[Any]]:
        """A column's distinct values, and each cell's place among them: −1 if it is missing."""
        cells = self.column(position)
        if cells.dtype.kind not in "fiub" or len(cells) <= FEW_ROWS:
            return distinct_in(cells.tolist())
        values, places = np.unique(cells, return_inverse=True)
        missing = np.isnan(values)  # which sorts last
        return np.where(missing[places], -1, places), values[~missing].tolist()

    def flag(self, position: int) -> Flag | None:
        """None unless a column holds two numbers and no missing cell, or else only 0 or only 1."""
        cells = self.column(position)
        if cells.dtype == object and all_instances(cells[:FEW_ROWS], NUMBER_TYPES):
            cells = narrowed(cells)
        if cells.dtype.kind not in "fiub":
            return None
        for part in (cells[:FEW_ROWS], cells):  # most columns show it in their first rows
            off, on = part.min(), part.max()
            if not ((part == off) | (part == on)).all():
                return None
        if off < on and np.isfinite([off, on]).all():
            return Flag(np.flatnonzero(cells == on), float(off), float(on))
        return Flag(np.flatnonzero(cells)) if on in (0, 1) and off == on else None

    def infinite_rows(self) -> Ints:
        """The rows in which a float is infinite."""
        if self.matrix is not None:
            return np.flatnonzero(np.isinf(self.matrix).any(axis=1))
        found = np.zeros(len(self), dtype=bool)
        for position, storage in enumerate(self.storages):
            if storage.kind == "float":
                found |= np.isinf(self.column(position))
        return np.flatnonzero(found)

    def blanked(self, positions: Sequence[int]) -> Table:
        """A copy that holds nothing of some columns: numbers are 0, and other cells are missing."""
        every, first = np.arange(len(self)), np.zeros(len(self), dtype=np.intp)
        blank = np.zeros(1, self.column(positions[0]).dtype)
        return self.edited(dict.fromkeys(positions, Edit(every, blank, first)))

    def without_index(self) -> Table:
        """Itself, unless its rows have labels of their own."""
        return self

    def without_unused_levels(self, positions: Sequence[int]) -> Table:
        """The same cells, with no trace of other rows in the index or in these columns' dtypes."""
        return self

    def check_fits_densely(self) -> None:  # noqa: B027
        """Raise if the table is sparse, and too large to be made dense."""

    def to_floats(self) -> Floats:
        """A new (n, n_columns) float64 array of an all-numeric table."""
        matrix = self.numbers()
        if matrix is not None:
            return np.array(matrix, dtype=np.float64, order="C")
        floats = np.empty((len(self), self.n_columns))
        for position in range(self.n_columns):
            floats[:, position] = self.column(position)
        return floats


def keeps_dtype(own: Storage, training: Storage, same_library: bool) -> bool:
    """For `imitate` with `keep_input_dtypes`: whether a column stays in its own dtype."""
    if not all(storage.is_numeric or storage.kind == "decimal" for storage in (own, training)):
        return False
    if same_library:
        return True
    # An array has to hold a frame's integers and flags in its one dtype. They get theirs back,
    # unless the array's is narrow, and so would make the model compute less exactly.
    return own.dtype is not None and (training.kind == "float" or own.dtype.itemsize < 8)


def stacking_order(n_rows: int, parts: Sequence[tuple[Ints, Table]]) -> Ints:
    """For `with_rows`: where each row is found, once the parts are stacked under the table."""
    order = np.arange(n_rows)
    if parts:
        replaced = np.concatenate([rows for rows, _ in parts])
        order[replaced] = n_rows + np.arange(len(replaced))
    return order


def distinct_in(cells: list[Any]) -> tuple[Ints, list[Any]]:
    """`Table.distinct` for a list."""
    place_of = dict.fromkeys(cells, -1)
    values = [value for value in place_of if type(value) is str or not is_missing(value)]
    place_of.update(zip(values, range(len(values)), strict=True))
    return np.fromiter(map(place_of.__getitem__, cells), np.intp, len(cells)), values


def groups_of(keys: Ints) -> list[tuple[int, Ints]]:
    """Each distinct key, with the positions that hold it."""
    if not len(keys):
        return []
    is_short = len(keys) > FEW_ROWS and np.abs(keys).max() < 1 << 15  # NumPy sorts those by radix
    order = np.argsort(keys.astype(np.int16) if is_short else keys, kind="stable")
    keys = keys.take(order)
    starts = [0, *((keys[1:] != keys[:-1]).nonzero()[0] + 1).tolist(), len(keys)]
    return [(int(keys[a]), order[a:b]) for a, b in pairwise(starts)]
