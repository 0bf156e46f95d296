"""One pandas column, a NumPy or an extension array: its dtype, edits and lossless casts."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from scfe._space.storage import (
    Cells,
    Storage,
    missing_cells,
    numpy_storage,
    objects,
    recast,
)
from scfe._space.table import FEW_ROWS, Edit, Table
from scfe._typing import Ints


def storage_of(dtype: Any) -> Storage:
    if isinstance(dtype, np.dtype):
        return numpy_storage(dtype)
    if isinstance(dtype, pd.CategoricalDtype):
        return Storage("category", None, tuple(dtype.categories.tolist()), bool(dtype.ordered))
    if isinstance(dtype, pd.SparseDtype):
        return numpy_storage(dtype.subtype)
    if dtype.kind in "fiub" and hasattr(dtype, "numpy_dtype"):
        return numpy_storage(dtype.numpy_dtype)
    return Storage("text" if dtype.type is str else "other")


def is_short_arrow_text(array: Any) -> bool:
    return isinstance(array, pd.arrays.ArrowStringArray) and len(array) <= FEW_ROWS


def same_dtype(ours: Any, theirs: Any) -> bool:
    if ours is theirs:
        return True
    if type(ours) is not type(theirs) or ours != theirs:
        return False
    # pandas calls categories equal in any order, but a booster reads their codes.
    return not isinstance(ours, pd.CategoricalDtype) or ours.categories.equals(theirs.categories)


def edited_array(array: Any, edit: Edit) -> Any:
    rows, values, picks = edit
    if isinstance(array, np.ndarray):
        array = array.copy()
        array[rows] = values.astype(array.dtype)[picks]
        return array
    if is_short_arrow_text(array):
        cells = objects(array.__arrow_array__().to_pylist())
        cells[rows] = values[picks]
        return array._from_sequence(cells, dtype=array.dtype)
    if (dtype := storage_of(array.dtype).dtype) is not None:
        values = values.astype(dtype)
    # Appending and gathering suits every extension array, even those that refuse assignment.
    source = np.arange(len(array))
    source[rows] = len(array) + picks
    return array._concat_same_type([array, pd.array(values, dtype=array.dtype)]).take(source)


def cast_column(table: Table, position: int, dtype: Any) -> Any:
    """A column as `dtype`, or None if that would alter a cell."""
    storage = storage_of(dtype)
    if storage.kind in ("text", "category"):
        return _cast_levels(*table.distinct(position), dtype, storage)
    cells = table.column(position)
    if storage.kind == "other":
        return _cast_other(cells, dtype)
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
    return pd.array(objects(values), dtype=dtype).take(places, allow_fill=True)


def _cast_other(cells: Cells, dtype: Any) -> Any:
    """Dates and the like, as a dict or an object array holds them."""
    try:
        cast = pd.Series(cells).astype(dtype)
        same = (
            cast.to_numpy(dtype=object) == pd.Series(cells).to_numpy(dtype=object)
        ) | cast.isna()
    except (TypeError, ValueError):
        return None
    if not same.all():
        return None
    return cast.to_numpy() if isinstance(dtype, np.dtype) else cast.array
