"""pandas frames. They are taken apart once, because each call into pandas costs microseconds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from scfe._tables import dictionaries
from scfe._tables.array_table import ArrayTable, as_numbers
from scfe._tables.decimals import as_decimals
from scfe._tables.short_texts import ShortTexts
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
from scfe._typing import Ints

try:
    from pandas.api.internals import create_dataframe_from_blocks
except ImportError:  # before pandas 3
    create_dataframe_from_blocks = None

_ARROW_TEXT = {pd.arrays.ArrowStringArray, *pd.arrays.ArrowStringArray.__subclasses__()}
_TEXT = Storage("text")
_NARROW = 32  # columns
_MOST_COPIED = 1 << 22  # cells; a larger frame is never copied just to make it one array


def pandas_table(X: Any) -> Table:
    if isinstance(X, pd.Series):
        cells = X.to_numpy(dtype=object)
        arrays = [narrowed(cells[at : at + 1]) for at in range(len(cells))]
        row = PandasTable(arrays, X.index, pd.Index([0 if X.name is None else X.name]))
        row.untyped = True
        return row
    # `dtypes` makes a Series, which takes longer than listing a narrow frame's arrays.
    listed = _column_arrays(X) if X.shape[1] <= _NARROW else None
    dtypes = X.dtypes.tolist() if listed is None else [array.dtype for array in listed]
    table: PandasMatrix | PandasTable
    if _is_matrix(X, dtypes):
        table = PandasMatrix(X.to_numpy(), X.columns, X.index)
    else:
        table = PandasTable(listed or _column_arrays(X), X.columns, X.index)
    table.native = X
    return table


def _column_arrays(frame: Any) -> list[Any]:
    """pandas has no public way to get them without making a Series of each, which is slow."""
    if hasattr(type(frame), "_iter_column_arrays"):
        arrays = frame._iter_column_arrays()
    else:
        arrays = (
            c.to_numpy() if isinstance(c.dtype, np.dtype) else c.array for _, c in frame.items()
        )
    return [np.asarray(array) if isinstance(array.dtype, np.dtype) else array for array in arrays]


def _is_matrix(frame: Any, dtypes: list[Any]) -> bool:
    """Whether it has one numeric dtype, and is either small or one block that needs no copy."""
    if not all(issubclass(kind, np.dtype) for kind in set(map(type, dtypes))):
        return False  # before hashing them, which is slow for pandas' own dtypes
    if len(set(dtypes)) != 1 or dtypes[0].kind not in "fiub":
        return False
    if frame.size <= _MOST_COPIED:
        return True
    head = frame.iloc[:1]
    return bool(np.may_share_memory(head.to_numpy(), head.iloc[:, 0].to_numpy()))


class PandasMatrix(ArrayTable):
    """A frame of one numeric dtype, which is as quick to work on as an array."""

    def __init__(self, values: Cells, labels: Any, index: Any) -> None:
        super().__init__(values, tuple(labels.tolist()))
        self.labels = labels
        self.index = index

    def _like(self, values: Cells) -> ArrayTable:
        return PandasMatrix(values, self.labels, self.index)

    @cached_property
    def native(self) -> Any:
        # Views of the labels, so that naming this frame's index does not rename the user's.
        return pd.DataFrame(self.values, self.index.view(), self.labels.view(), copy=False)

    def take(self, index: Ints) -> Table:
        return PandasMatrix(self.values[index], self.labels, self.index.take(index))

    def slice(self, start: int, stop: int) -> Table:
        return PandasMatrix(self.values[start:stop], self.labels, self.index[start:stop])

    def select(self, positions: Ints) -> Table:
        return PandasMatrix(self.values[:, positions], self.labels[positions], self.index)

    def imitate(self, table: Table, own_numbers: bool = False) -> Table:
        if (matrix := table.matrix) is not None:
            storages = numpy_storage(matrix.dtype), numpy_storage(self.values.dtype)
            kept = own_numbers and keeps_dtype(*storages, isinstance(table, PandasMatrix))
            values = matrix if kept else self._cast(matrix)
            if values is matrix and type(table) is PandasMatrix and table.names == self.names:
                return table
            if kept or values.dtype == self.values.dtype:
                return PandasMatrix(values, self.labels, _index_of(table))
        # Not every cell fits, but some columns may.
        return _converted(table, [self.values.dtype] * self.n_columns, self.labels, own_numbers)

    def adopt(self, table: Table) -> Table:
        return _adopted(table, dict.fromkeys(self.labels, self.values.dtype))


class PandasTable(Table):
    """A frame as one NumPy array, extension array or `ShortTexts` a column.

    It is put together on demand.
    """

    _lasting_storages: Sequence[Storage] | None = None  # those that any other rows would have too

    def __init__(
        self, arrays: list[Any], labels: Any, index: Any, names: tuple[Any, ...] | None = None
    ) -> None:
        if len(index) <= FEW_ROWS and not _ARROW_TEXT.isdisjoint(map(type, arrays)):
            arrays = [ShortTexts.of(a) if type(a) in _ARROW_TEXT else a for a in arrays]
        self.arrays = arrays
        self.labels = labels
        self.index = index
        self.names = names or tuple(labels.tolist())
        self.n_columns = len(arrays)

    def _like(self, arrays: list[Any], index: Any) -> PandasTable:
        """Other rows of the same columns."""
        table = PandasTable(arrays, self.labels, index, self.names)
        if (storages := self._lasting_storages) is not None:
            table.storages = table._lasting_storages = storages
        return table

    @cached_property
    def native(self) -> Any:
        index, labels = self.index.view(), self.labels.view()  # as in PandasMatrix
        if (frame := _from_blocks(self.arrays, index, labels)) is not None:
            return frame
        rows = pd.RangeIndex(len(self))
        columns = {
            # A bare object array would have its dtype inferred again.
            at: pd.Series(array, rows, object, copy=False) if array.dtype == object else array
            for at, array in enumerate(map(_for_pandas, self.arrays))
        }
        frame = pd.DataFrame(columns, index=rows, copy=False)
        frame.index, frame.columns = index, labels
        return frame

    @cached_property
    def storages(self) -> Sequence[Storage]:
        storages = tuple(map(_storage_of_array, self.arrays))
        # Arrow's levels are in the array, and may differ in other rows.
        if "category" not in {storage.kind for storage in storages}:
            self._lasting_storages = storages
        return storages

    @property
    def array_dtype(self) -> np.dtype[Any] | None:
        dtypes = {array.dtype for array in self.arrays}
        if all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes):
            return np.result_type(*dtypes)
        # scikit-learn reads nullable and Arrow numbers as float64, whatever their width.
        return np.dtype(np.float64) if all(s.is_numeric for s in self.storages) else None

    def __len__(self) -> int:
        return len(self.index)

    def take(self, index: Ints) -> Table:
        return self._like([array.take(index) for array in self.arrays], self.index.take(index))

    def slice(self, start: int, stop: int) -> Table:
        if start == 0 and stop == len(self):
            return self
        arrays = [array[start:stop] for array in self.arrays]
        return self._like(arrays, self.index[start:stop])

    def select(self, positions: Ints) -> Table:
        arrays = [self.arrays[at] for at in positions]
        return PandasTable(arrays, self.labels[positions], self.index)

    def column(self, position: int) -> Cells:
        array, storage = self.arrays[position], self.storages[position]
        if isinstance(array, np.ndarray):
            return array
        if storage.kind == "float":
            return np.asarray(array.to_numpy(dtype=storage.dtype, na_value=np.nan))
        if isinstance(array, ShortTexts):
            return array.cells.copy()
        if dictionaries.is_dictionary(array.dtype):
            codes, levels = dictionaries.codes_and_levels(array)
            return objects([*levels, None])[codes]
        missing = np.asarray(array.isna())
        if storage.is_numeric and not missing.any():
            return np.asarray(array.to_numpy(dtype=storage.dtype))
        cells = np.array(array.astype(object), dtype=object)
        cells[missing] = None
        return cells

    def few_texts(self, position: int) -> list[str | None] | None:
        array = self.arrays[position]
        return array.cells.tolist() if isinstance(array, ShortTexts) else None

    def distinct(self, position: int) -> tuple[Ints, list[Any]]:
        array = self.arrays[position]
        if (texts := self.few_texts(position)) is not None:
            return distinct_in(texts)
        if dictionaries.is_dictionary(array.dtype):  # pandas would list unused levels too
            return distinct_in(self.column(position).tolist())
        if array.dtype.kind in "mM":  # NumPy would list them as bare integers
            array = pd.array(array)
        places, values = pd.factorize(array) if isinstance(array, np.ndarray) else array.factorize()
        return places, list(values.tolist())

    def edited(self, edits: Mapping[int, Edit]) -> Table:
        arrays = [
            _edited_array(array, edits[at]) if at in edits else array.copy()
            for at, array in enumerate(self.arrays)
        ]
        return self._like(arrays, self.index)

    def with_rows(self, parts: Sequence[tuple[Ints, Any]]) -> Table:
        if len(parts) == 1 and len(parts[0][0]) == len(self):
            return self._like(parts[0][1].arrays, self.index)
        order = stacking_order(len(self), parts)
        columns = zip(self.arrays, *(table.arrays for _, table in parts), strict=True)
        return self._like([_concatenated(c).take(order) for c in columns], self.index)

    def imitate(self, table: Table, own_numbers: bool = False) -> Table:
        dtypes = [array.dtype for array in self.arrays]
        if isinstance(table, PandasTable) and table.names == self.names:
            theirs = (array.dtype for array in table.arrays)
            if all(map(_same_dtype, dtypes, theirs)):
                return table
        return _converted(table, dtypes, self.labels, own_numbers)

    def adopt(self, table: Table) -> Table:
        dtypes = (array.dtype for array in self.arrays)
        adopted = _adopted(table, dict(zip(self.labels, dtypes, strict=True)))
        if isinstance(adopted, PandasTable):  # Arrow keeps the levels in the array, not the dtype
            ours = dict(zip(self.labels, self.arrays, strict=True))
            for at, (name, array) in enumerate(zip(adopted.labels, adopted.arrays, strict=True)):
                if dictionaries.is_dictionary(array.dtype):
                    adopted.arrays[at] = dictionaries.recoded(array, ours[name])
        return adopted


def quicken_lookups(frame: Any, names: tuple[Any, ...]) -> None:
    """Hold a frame's text labels, which are `names`, as objects.

    pandas 3 holds them in Arrow, and then takes a tenth of a millisecond longer to select columns.
    """
    if isinstance(frame.columns.dtype, pd.StringDtype):
        frame.columns = _object_labels(names, frame.columns.name).view()


@lru_cache(maxsize=8)
def _object_labels(names: tuple[Any, ...], title: Any) -> Any:
    return pd.Index(names, dtype=object, name=title)


def _from_blocks(arrays: list[Any], index: Any, labels: Any) -> Any:
    """A frame with a block for each numeric dtype, if it is short and its other columns are text.

    It is quicker to make, and for a model to read, than one with a block for each column.
    """
    if create_dataframe_from_blocks is None or len(index) > FEW_ROWS:
        return None
    blocks, places, numbers = [], np.arange(len(arrays)), defaultdict(list)
    for at, array in enumerate(arrays):
        if isinstance(array, ShortTexts):
            blocks.append((array.to_pandas(), places[at : at + 1]))
        elif isinstance(array, np.ndarray) and array.dtype.kind in "fiub":
            numbers[array.dtype].append(at)
        else:
            return None
    for columns in numbers.values():
        blocks.append((np.array([arrays[at] for at in columns]), places[columns]))
    return create_dataframe_from_blocks(blocks, index, labels)


def _concatenated(arrays: Sequence[Any]) -> Any:
    if isinstance(arrays[0], np.ndarray):
        return np.concatenate(arrays)
    if all(isinstance(array, ShortTexts) for array in arrays):
        return ShortTexts(arrays[0].dtype, np.concatenate([array.cells for array in arrays]))
    arrays = list(map(_for_pandas, arrays))
    return arrays[0]._concat_same_type(arrays)


def _for_pandas(array: Any) -> Any:
    return array.to_pandas() if isinstance(array, ShortTexts) else array


def _index_of(table: Table) -> Any:
    if isinstance(table, PandasTable | PandasMatrix):
        return table.index
    return pd.RangeIndex(len(table))


def _adopted(table: Table, dtypes: Mapping[Any, Any]) -> Table:
    if table.names is None:
        return as_numbers(table)
    labels = table.labels if isinstance(table, PandasTable) else pd.Index(table.names)
    return _converted(table, [dtypes.get(name) for name in table.names], labels)


def _converted(table: Table, dtypes: list[Any], labels: Any, own_numbers: bool = False) -> Table:
    arrays = []
    storages, is_pandas = table.storages, isinstance(table, PandasTable | PandasMatrix)
    for position, dtype in enumerate(dtypes):
        own = table.arrays[position] if isinstance(table, PandasTable) else None
        if own is not None and _same_dtype(own.dtype, dtype):
            arrays.append(own)
        elif own_numbers and keeps_dtype(storages[position], _storage_of(dtype), is_pandas):
            arrays.append(narrowed(table.column(position)) if own is None else own)
        elif dtype is not None and (cast := _cast_column(table, position, dtype)) is not None:
            arrays.append(cast)
        else:
            arrays.append(narrowed(table.column(position)) if own is None else own)
    return PandasTable(arrays, labels, _index_of(table))


def _storage_of_array(array: Any) -> Storage:
    if isinstance(array, ShortTexts):
        return _TEXT
    storage = _storage_of(array.dtype)
    if dictionaries.is_dictionary(array.dtype) and array.dtype.pyarrow_dtype.ordered:
        return storage._replace(levels=tuple(dictionaries.codes_and_levels(array)[1]), ordered=True)
    return storage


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
    if isinstance(array, ShortTexts):
        return array.edited(edit)
    if dictionaries.is_dictionary(array.dtype):
        return dictionaries.edited(array, edit)
    if (dtype := _storage_of(array.dtype).dtype) is not None:
        values = values.astype(dtype)
    # Appending and gathering suits every extension array, even those that refuse assignment.
    source = np.arange(len(array))
    source[rows] = len(array) + picks
    return _concatenated([array, pd.array(values, dtype=array.dtype)]).take(source)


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
    if (present := recast(cells[~missing], storage.dtype)) is None:
        return None
    places = np.where(missing, -1, np.cumsum(~missing) - 1)
    return pd.array(present, dtype=dtype).take(places, allow_fill=True)


def _cast_levels(places: Ints, values: list[Any], dtype: Any, storage: Storage) -> Any:
    held = storage.holds(tuple(values))
    if unseen := [value for value, fits in zip(values, held, strict=True) if not fits]:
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
