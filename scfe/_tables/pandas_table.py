"""pandas frames."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scfe._limits import FEW_LEVELS
from scfe._tables import dictionaries
from scfe._tables.array_table import as_numbers
from scfe._tables.decimals import as_decimals
from scfe._tables.storage import (
    Cells,
    Storage,
    missing_cells,
    narrowed,
    numpy_storage,
    objects,
    recast,
)
from scfe._tables.table import FEW_ROWS, Edit, Table, distinct_in, keeps_dtype, stacking_order
from scfe._typing import Bools, Floats, Ints

_FEW_COLUMNS = 4  # up to this many are quicker to replace in a frame than to build a new one


def pandas_table(X: Any) -> Table:
    if isinstance(X, pd.Series):
        cells = X.to_numpy(dtype=object)
        arrays = [narrowed(cells[at : at + 1]) for at in range(len(cells))]
        row = PandasTable(frame_of(arrays, X.index, pd.Index([0 if X.name is None else X.name])))
        row.untyped = True
        return row
    table = PandasTable(pd.DataFrame(X, copy=False))  # without a subclass's behaviour, or flags
    table.native = X
    return table


def frame_of(arrays: Sequence[Any], labels: Any, index: Any) -> Any:
    """A frame of copies of these arrays, in exactly their dtypes."""
    rows = pd.RangeIndex(len(index))
    columns = {at: _as_column(array, rows) for at, array in enumerate(arrays)}
    frame = pd.DataFrame(columns, index=rows)
    # Views, so that naming this frame's index does not rename the user's.
    frame.index, frame.columns = index.view(), labels.view()
    return frame


class _Header(NamedTuple):
    """A frame's columns. Tables of other rows share it, since pandas is slow to list them."""

    names: tuple[Hashable, ...]
    dtypes: list[Any]
    number_dtypes: set[np.dtype[Any]]  # empty unless every column is of NumPy's numbers

    @classmethod
    def of(cls, frame: Any) -> _Header:
        dtypes = frame.dtypes.tolist()
        are_numbers = all(isinstance(d, np.dtype) and d.kind in "fiub" for d in dtypes)
        return cls(tuple(frame.columns.tolist()), dtypes, set(dtypes) if are_numbers else set())


class PandasTable(Table):
    def __init__(self, frame: Any, header: _Header | None = None) -> None:
        self.frame = frame
        self._header = header or _Header.of(frame)
        self.names, self.dtypes = self._header.names, self._header.dtypes
        self.n_columns = len(self.dtypes)
        if len(self._header.number_dtypes) == 1:
            self.dtype = self.dtypes[0]

    def _like(self, frame: Any) -> PandasTable:
        """Other rows of the same columns."""
        return PandasTable(frame, self._header)

    @cached_property
    def native(self) -> Any:
        return self.frame

    @property
    def matrix(self) -> Cells | None:
        return None if self.dtype is None else np.asarray(self.frame.to_numpy())

    def numbers(self) -> Cells | None:
        if not self._header.number_dtypes:
            return None
        return np.asarray(self.frame.to_numpy(self.array_dtype))

    @cached_property
    def arrays(self) -> list[Any]:
        """Each column as a NumPy array or an extension array."""
        return [_array_of(column) for _, column in self.frame.items()]

    @cached_property
    def storages(self) -> Sequence[Storage]:
        storages = list(map(_storage_of, self.dtypes))
        for at, dtype in enumerate(self.dtypes):
            # Arrow keeps the levels in the array, not the dtype.
            if dictionaries.is_dictionary(dtype) and dtype.pyarrow_dtype.ordered:
                _, levels = dictionaries.codes_and_levels(self.arrays[at])
                storages[at] = storages[at]._replace(levels=tuple(levels), ordered=True)
        return tuple(storages)

    @property
    def array_dtype(self) -> np.dtype[Any] | None:
        if self._header.number_dtypes:
            return np.result_type(*self._header.number_dtypes)
        # scikit-learn reads nullable and Arrow numbers as float64, whatever their width.
        return np.dtype(np.float64) if all(s.is_numeric for s in self.storages) else None

    def __len__(self) -> int:
        return len(self.frame)

    def take(self, index: Ints) -> Table:
        return self._like(self.frame.take(index))

    def slice(self, start: int, stop: int) -> Table:
        if start == 0 and stop == len(self):
            return self
        return self._like(self.frame.iloc[start:stop])

    def select(self, positions: Ints) -> Table:
        return PandasTable(self.frame.iloc[:, positions])

    def column(self, position: int) -> Cells:
        array = self.arrays[position]
        if isinstance(array, np.ndarray):
            return array
        storage = self.storages[position]
        if storage.kind == "float":
            return np.asarray(array.to_numpy(dtype=storage.dtype, na_value=np.nan))
        if dictionaries.is_dictionary(array.dtype):
            codes, levels = dictionaries.codes_and_levels(array)
            return objects([*levels, None])[codes]
        missing = np.asarray(array.isna())
        if storage.is_numeric and not missing.any():
            return np.asarray(array.to_numpy(dtype=storage.dtype))
        cells = np.array(array.astype(object), dtype=object)
        cells[missing] = None
        return cells

    def distinct(self, position: int) -> tuple[Ints, list[Any]]:
        array = self.arrays[position]
        if dictionaries.is_dictionary(array.dtype):  # pandas would list unused levels too
            return distinct_in(self.column(position).tolist())
        if array.dtype.kind in "mM":  # NumPy would list them as bare integers
            array = pd.array(array)
        elif len(array) <= FEW_ROWS:
            return distinct_in(array.tolist())
        places, values = pd.factorize(array) if isinstance(array, np.ndarray) else array.factorize()
        return places, list(values.tolist())

    def edited(self, edits: Mapping[int, Edit]) -> Table:
        if len(edits) > _FEW_COLUMNS:
            arrays = list(self.arrays)
            for at, edit in edits.items():
                arrays[at] = _edited_array(arrays[at], edit)
            return self._like(frame_of(arrays, self.frame.columns, self.frame.index))
        frame = self.frame.copy()
        for at, edit in edits.items():
            array = _edited_array(_array_of(self.frame.iloc[:, at]), edit)
            frame.isetitem(at, _as_column(array, frame.index))
        return self._like(frame)

    def with_numbers(self, rows: Ints, columns: Ints, values: Floats) -> Table:
        if self.dtype is None:
            return super().with_numbers(rows, columns, values)
        matrix = self.frame.to_numpy(copy=True)
        matrix[rows, columns] = values
        return self._like(_frame_of_matrix(matrix, self.frame.columns, self.frame.index))

    def blanked(self, positions: Sequence[int]) -> Table:
        frame = self.frame.copy(deep=False)
        for at in positions:
            dtype = self.dtypes[at]
            if self.storages[at].is_numeric:
                blank = pd.Series(np.zeros(len(self), dtype=np.int8), frame.index).astype(dtype)
            else:  # a category's dtype would list its cells
                dtype = object if self.storages[at].kind == "category" else dtype
                blank = pd.Series(np.nan, frame.index, object).astype(dtype)
            frame.isetitem(at, blank)
        return PandasTable(frame)

    def without_index(self) -> Table:
        if isinstance(self.frame.index, pd.RangeIndex):
            return self
        return self._like(self.frame.reset_index(drop=True))

    def without_unused_levels(self, positions: Sequence[int]) -> Table:
        frame = self.frame.copy(deep=False)
        for at in positions:
            if isinstance(self.dtypes[at], pd.CategoricalDtype):
                frame.isetitem(at, self.arrays[at].remove_unused_categories())
            elif dictionaries.is_dictionary(self.dtypes[at]):
                frame.isetitem(at, dictionaries.from_codes(*self.distinct(at), self.dtypes[at]))
        frame.index = _without_unused_labels(frame.index)
        return PandasTable(frame)

    def with_rows(self, parts: Sequence[tuple[Ints, Any]]) -> Table:
        if not parts:
            return self.copy()
        if len(parts) == 1 and len(parts[0][0]) == len(self):
            frame = parts[0][1].frame.copy(deep=False)
        else:
            frames = [self.frame, *(table.frame for _, table in parts)]
            frame = pd.concat(frames, ignore_index=True).take(stacking_order(len(self), parts))
        frame.index, frame.columns = self.frame.index.view(), self.frame.columns.view()
        return self._like(frame)

    def spliced(self, donors: Any, is_taken: Bools) -> Table:
        arrays = [(donors if taken else self).arrays[at] for at, taken in enumerate(is_taken)]
        return PandasTable(frame_of(arrays, self.frame.columns, self.frame.index))

    def imitate(self, table: Table, keep_input_dtypes: bool = False) -> Table:
        if isinstance(table, PandasTable) and self._has_columns_of(table):
            return table
        matrix = None if self.dtype is None else table.matrix
        if matrix is not None:  # one cast, where a wide table would take hundreds
            own, ours = numpy_storage(matrix.dtype), numpy_storage(self.dtypes[0])
            if not (keep_input_dtypes and keeps_dtype(own, ours, isinstance(table, PandasTable))):
                matrix = recast(matrix, self.dtypes[0])
            if matrix is not None:
                return PandasTable(_frame_of_matrix(matrix, self.frame.columns, _index_of(table)))
        arrays = _converted_arrays(table, self.dtypes, keep_input_dtypes)
        return PandasTable(frame_of(arrays, self.frame.columns, _index_of(table)))

    def _has_columns_of(self, other: PandasTable) -> bool:
        return other.names == self.names and all(map(_same_dtype, self.dtypes, other.dtypes))

    def adopt(self, table: Table) -> Table:
        if table.names is None:
            return as_numbers(table)
        place_of = {name: at for at, name in enumerate(self.frame.columns)}
        places = [place_of.get(name) for name in table.names]
        dtypes = [None if at is None else self.dtypes[at] for at in places]
        arrays = _converted_arrays(table, dtypes)
        for position, at in enumerate(places):
            # Arrow keeps the levels in the array, not the dtype.
            if at is not None and dictionaries.is_dictionary(arrays[position].dtype):
                arrays[position] = dictionaries.recoded(arrays[position], self.arrays[at])
        labels = table.frame.columns if isinstance(table, PandasTable) else pd.Index(table.names)
        return PandasTable(frame_of(arrays, labels, _index_of(table)))


def _without_unused_labels(index: Any) -> Any:
    if isinstance(index, pd.MultiIndex):
        index = index.remove_unused_levels()
        return index.set_levels([_without_unused_labels(level) for level in index.levels])
    has_many = isinstance(index, pd.CategoricalIndex) and len(index.categories) > FEW_LEVELS
    return index.remove_unused_categories() if has_many else index


def _array_of(column: Any) -> Any:
    return column.values if isinstance(column.dtype, np.dtype) else column.array


def _as_column(array: Any, index: Any) -> Any:
    """pandas would infer the dtype of a bare object array again."""
    return pd.Series(array, index, object, copy=False) if array.dtype == object else array


def _frame_of_matrix(matrix: Cells, labels: Any, index: Any) -> Any:
    return pd.DataFrame(matrix, index.view(), labels.view(), copy=False)


def _index_of(table: Table) -> Any:
    return table.frame.index if isinstance(table, PandasTable) else pd.RangeIndex(len(table))


def _converted_arrays(
    table: Table, dtypes: list[Any], keep_input_dtypes: bool = False
) -> list[Any]:
    """Each column in its entry of `dtypes`, unless that is None or would alter a cell."""
    arrays = []
    storages, is_pandas = table.storages, isinstance(table, PandasTable)
    for position, dtype in enumerate(dtypes):
        own = table.arrays[position] if isinstance(table, PandasTable) else None
        stays = dtype is None or (own is not None and _same_dtype(own.dtype, dtype))
        if keep_input_dtypes and not stays:
            stays = keeps_dtype(storages[position], _storage_of(dtype), is_pandas)
        array = None if stays else _cast_column(table, position, dtype)
        if array is None:
            array = narrowed(table.column(position)) if own is None else own
        arrays.append(array)
    return arrays


def _storage_of(dtype: Any) -> Storage:
    if isinstance(dtype, np.dtype):
        return numpy_storage(dtype)
    if isinstance(dtype, pd.CategoricalDtype):
        return Storage("category", None, tuple(dtype.categories.tolist()), bool(dtype.ordered))
    if isinstance(dtype, pd.SparseDtype):
        return numpy_storage(dtype.subtype)
    if dictionaries.is_dictionary(dtype):
        values = _storage_of(pd.ArrowDtype(dtype.pyarrow_dtype.value_type))
        if values.is_numeric or values.kind == "text":
            return Storage("category", values.dtype)
        return Storage("other")
    if isinstance(dtype, pd.ArrowDtype) and dtype.type is Decimal:
        kind = dtype.pyarrow_dtype
        return Storage("decimal", digits=kind.precision, places=kind.scale)
    if dtype.kind in "fiub" and hasattr(dtype, "numpy_dtype"):
        return numpy_storage(dtype.numpy_dtype)
    return Storage("text" if dtype.type is str else "other")


def _same_dtype(ours: Any, theirs: Any) -> bool:
    if ours is theirs:
        return True
    if type(ours) is not type(theirs) or ours != theirs:
        return False
    # pandas calls categories equal in any order, but a booster reads their codes.
    return not isinstance(ours, pd.CategoricalDtype) or ours.categories.equals(theirs.categories)


def _edited_array(array: Any, edit: Edit) -> Any:
    rows, values, picks = edit
    if isinstance(array, np.ndarray):
        array = array.copy()
        array[rows] = values.astype(array.dtype)[picks]
        return array
    if dictionaries.is_dictionary(array.dtype):
        return dictionaries.edited(array, edit)
    dtype = _storage_of(array.dtype).dtype
    if dtype is not None:
        values = values.astype(dtype)
    # Appending and gathering suits every extension array, even those that refuse assignment.
    source = np.arange(len(array))
    source[rows] = len(array) + picks
    return array._concat_same_type([array, pd.array(values, dtype=array.dtype)]).take(source)


def _cast_column(table: Table, position: int, dtype: Any) -> Any:
    """A column as `dtype`, or None if that would alter a cell."""
    storage = _storage_of(dtype)
    if storage.kind in ("text", "category"):
        return _cast_levels(*table.distinct(position), dtype, storage)
    cells = table.column(position)
    if storage.kind == "other":
        return _cast_other(cells, dtype)
    if storage.kind == "decimal":
        decimals = as_decimals(cells, storage)
        return None if decimals is None else pd.array(decimals, dtype=dtype)
    missing = missing_cells(cells)
    if storage.kind == "object":
        if table.storages[position].kind == "object":
            return cells
        return np.where(missing, np.nan, cells.astype(object))  # an imputer looks for NaN, not None
    if isinstance(dtype, np.dtype):
        return recast(cells, dtype)
    assert storage.dtype is not None
    present = recast(cells[~missing], storage.dtype)
    if present is None:
        return None
    places = np.where(missing, -1, np.cumsum(~missing) - 1)
    return pd.array(present, dtype=dtype).take(places, allow_fill=True)


def _cast_levels(places: Ints, values: list[Any], dtype: Any, storage: Storage) -> Any:
    held = storage.holds(tuple(values))
    unseen = [value for value, fits in zip(values, held, strict=True) if not fits]
    if unseen:
        if storage.levels is None:
            return None
        dtype = pd.CategoricalDtype([*storage.levels, *unseen], storage.ordered)
    elif storage.levels is not None:
        own = {level: level for level in storage.levels}  # so that 1.0 becomes 1
        values = [own[value] for value in values]
    if dictionaries.is_dictionary(dtype):
        return dictionaries.from_codes(places, values, dtype)
    return pd.array(objects(values), dtype=dtype).take(places, allow_fill=True)


def _cast_other(cells: Cells, dtype: Any) -> Any:
    """Dates and the like, as a dict or an object array holds them."""
    try:
        given = pd.Series(cells)
        cast = given.astype(dtype)
        same = (cast.to_numpy(dtype=object) == given.to_numpy(dtype=object)) | cast.isna()
    except (TypeError, ValueError):
        return None
    if not same.all():
        return None
    return cast.to_numpy() if isinstance(dtype, np.dtype) else cast.array
