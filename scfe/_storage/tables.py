"""Arrays, sparse matrices, tensors and frames in a file, with their dtypes."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_polars_dataframe
from numpy.typing import NDArray
from scipy import sparse

from scfe._libraries import optional_module
from scfe._limits import MAX_FEATURES
from scfe._rows import mask_of
from scfe._storage.values import (
    Damage,
    expect,
    field,
    in_zone,
    inside,
    one_of,
    pandas,
    read_part,
    read_value,
    read_values,
    storing,
    write_value,
    write_values,
    write_zone,
)
from scfe._tables import as_table
from scfe._tables.sparse_table import FORMATS, SparseTable, from_scipy
from scfe._tables.storage import objects
from scfe._tables.table import Table

_DTYPE = re.compile(r"[<>|](b1|[iuf]\d\d?|[US]\d{1,6}|O|[Mm]8(\[\w+\])?)|T")
_NOT_A_TIME = np.iinfo(np.int64).min
_NULL = type(None)
_POLARS_INTEGERS = [f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64, 128)]
# The Polars dtypes without arguments, and the types that their stored cells may have.
_POLARS_PLAIN: dict[str, tuple[type, ...]] = {
    **dict.fromkeys([*_POLARS_INTEGERS, "Date", "Time"], (int,)),
    **dict.fromkeys(["Float16", "Float32", "Float64"], (float, int)),
    **dict.fromkeys(["String", "Categorical"], (str,)),
    "Boolean": (bool,),
    "Binary": (bytes,),
    "Null": (),
}


class StoredArray(NamedTuple):
    """Stands in a document for numbers that are kept beside it."""

    read: Callable[[], NDArray[Any]]


def write_table(native: Any) -> dict[str, Any]:
    if is_pandas_dataframe(native):
        return {"container": "pandas", **_write_pandas(native)}
    if is_polars_dataframe(native):
        return {"container": "polars", **_write_polars(native)}
    if sparse.issparse(native):
        return {"container": "scipy", **_write_sparse_table(from_scipy(native))}
    container = "numpy" if isinstance(native, np.ndarray) else "torch"
    with storing("the rows"):
        array = np.asarray(native)
        return {"container": container, "shape": list(array.shape), **write_column(array.ravel())}


def read_table(node: Any) -> Table:
    readers = {
        "numpy": _read_array,
        "torch": _read_tensor,
        "scipy": _read_sparse_table,
        "pandas": _read_pandas,
        "polars": _read_polars,
    }
    return as_table(one_of(field(node, "container"), readers)(node))


def write_column(values: NDArray[Any]) -> dict[str, Any]:
    """A 1-D array as its dtype and values. Numbers stay an array, which each file has its own way
    to hold. In a list, null stands for NaN and NaT."""
    kind = values.dtype.kind
    name = "T" if kind == "T" else values.dtype.str
    if not _DTYPE.fullmatch(name):
        raise TypeError(f"its dtype is {values.dtype}")
    items: Any
    if kind in "fiub":
        items = values
    elif kind in "Mm":
        ticks = values.astype(np.int64).tolist()
        items = write_values(None if tick == _NOT_A_TIME else tick for tick in ticks)
    else:
        items = write_values(values.tolist())
    return {"dtype": name, "values": items}


def as_list(numbers: NDArray[Any]) -> list[Any]:
    return write_floats(numbers) if numbers.dtype.kind == "f" else write_values(numbers.tolist())


def write_floats(values: NDArray[Any]) -> list[Any]:
    if values.dtype.itemsize > 8:  # a JSON number would lose the extra digits
        return [str(value) for value in values]
    items: list[Any] = values.tolist()
    for position in np.flatnonzero(~np.isfinite(values)).tolist():
        items[position] = None if math.isnan(items[position]) else write_value(items[position])
    return items


def read_column(node: Any) -> NDArray[Any]:
    name = field(node, "dtype", str)
    if not _DTYPE.fullmatch(name):
        raise Damage(f"{name!r:.60} is not a known dtype")
    items = field(node, "values")
    with inside("values"):
        if not isinstance(items, StoredArray):
            return _typed(read_values(expect([items], list)[0]), np.dtype(name))
        values = items.read()
        if values.dtype != np.dtype(name) or values.ndim != 1:
            raise Damage(f"the array is not a list of {name}")
        return values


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
        return np.array(expect(items, float, int, _NULL), dtype=np.float64).astype(dtype)


def _read_array(node: Any) -> NDArray[Any]:
    shape, values = field(node, "shape", list), read_column(node)
    with inside("shape"):
        if len(expect(shape, int)) < 2 or min(shape) < 0 or math.prod(shape) != len(values):
            raise Damage(f"{shape!r:.60} does not describe rows of {len(values):,} values in all")
    return values.reshape(shape)


def _read_tensor(node: Any) -> Any:
    return optional_module("torch", "torch").from_numpy(_read_array(node))


def _write_sparse_table(table: SparseTable) -> dict[str, Any]:
    return {
        "format": table.format,
        "class": "array" if table.is_array else "matrix",
        "shape": [len(table), table.n_columns],
        "indptr": table.rows.indptr.tolist(),
        "indices": table.rows.indices.tolist(),
        **write_column(table.rows.data),
    }


def _read_sparse_table(node: Any) -> Table:
    format = one_of(field(node, "format"), {name: name for name in FORMATS})
    is_array = one_of(field(node, "class"), {"array": True, "matrix": False})
    shape, starts, columns = (
        np.array(expect(field(node, key, list), int), dtype=np.int64)
        for key in ("shape", "indptr", "indices")
    )
    values = read_column(node)
    # SciPy's compiled code follows these numbers without checking them.
    if len(shape) != 2 or shape.min() < 0 or shape[1] > MAX_FEATURES or len(starts) != shape[0] + 1:
        raise Damage(f"'shape' {shape.tolist()!r:.60} does not describe the stored rows")
    if starts[0] or (np.diff(starts) < 0).any() or not starts[-1] == len(columns) == len(values):
        raise Damage("'indptr' must rise from 0 to the number of 'indices' and of 'values'")
    if ((columns < 0) | (columns >= shape[1])).any():
        raise Damage(f"'indices' must be positions among the {shape[1]:,} columns")
    rows = sparse.csr_matrix((values, columns, starts), shape=tuple(shape.tolist()))
    if not rows.has_canonical_format or values.dtype.kind not in "fiub":
        raise Damage("each row must have rising 'indices', and numbers as its 'values'")
    return SparseTable(rows, format, is_array)


def _write_pandas(frame: Any) -> dict[str, Any]:
    with storing("the index"):
        index = _write_index(frame.index)
    with storing("the column names"):
        names = _write_index(frame.columns)
    columns = []
    for name, series in frame.items():
        with storing(f"column {name!r}"):
            columns.append(_write_cells(series))
    return {"index": index, "names": names, "columns": columns}


def _read_pandas(node: Any) -> Any:
    pd, stored = pandas(), field(node, "columns", list)
    index, names = (read_part(node, key, _read_index) for key in ("index", "names"))
    if len(names) != len(stored):
        raise Damage(f"there are {len(names):,} names for {len(stored):,} columns")
    columns = {}
    for position, column in enumerate(stored):
        with inside(f"columns[{position}]"):
            cells = _read_cells(column)
            if len(cells) != len(index):
                raise Damage(f"there are {len(cells):,} values for {len(index):,} rows")
            columns[position] = pd.Series(cells, dtype=cells.dtype)
    return pd.DataFrame(columns).set_axis(index).set_axis(names, axis=1)


def _write_index(index: Any) -> dict[str, Any]:
    pd = pandas()
    if isinstance(index, pd.MultiIndex):
        levels = [_write_index(index.get_level_values(level)) for level in range(index.nlevels)]
        return {"levels": levels}
    name = write_value(index.name)
    if isinstance(index, pd.RangeIndex):
        return {"name": name, "range": write_values([index.start, index.stop, index.step])}
    return {"name": name, "frequency": _frequency(index), **_write_cells(index)}


def _frequency(index: Any) -> str | None:
    """The index's frequency as text, or None if text would lose part of it, such as holidays."""
    pd = pandas()
    if not isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) or index.freq is None:
        return None
    try:
        named = pd.tseries.frequencies.to_offset(index.freqstr) == index.freq
    except ValueError:
        return None
    return str(index.freqstr) if named else None


def _read_index(node: Any) -> Any:
    pd = pandas()
    if "levels" in node:
        return pd.MultiIndex.from_arrays([_read_index(n) for n in field(node, "levels", list)])
    name = read_value(field(node, "name"))
    if "range" in node:
        start, stop, step = expect(read_values(field(node, "range", list)), int)
        return pd.RangeIndex(start, stop, step, name=name)
    cells = _read_cells(node)
    index = pd.Index(cells, dtype=cells.dtype, name=name, tupleize_cols=False)
    frequency = field(node, "frequency", str, _NULL)
    return index if frequency is None else type(index)(index, freq=frequency)


def _write_cells(holder: Any) -> dict[str, Any]:
    """The cells of a Series or an Index."""
    pd, dtype, cells = pandas(), holder.dtype, holder.array
    if isinstance(dtype, np.dtype):
        return {"type": "numpy", **write_column(holder.to_numpy())}
    if isinstance(dtype, pd.StringDtype):
        return {
            "type": "string",
            "storage": "python" if dtype.storage == "python" else "pyarrow",
            "missing": "NA" if dtype.na_value is pd.NA else "NaN",
            "values": cells.to_numpy(dtype=object, na_value=None).tolist(),
        }
    if isinstance(dtype, pd.CategoricalDtype):
        return {
            "type": "category",
            "categories": _write_index(dtype.categories),
            "ordered": bool(dtype.ordered),
            "codes": cells.codes.tolist(),
        }
    if isinstance(cells, pd.arrays.IntegerArray | pd.arrays.FloatingArray | pd.arrays.BooleanArray):
        filled = cells.to_numpy(dtype=dtype.numpy_dtype, na_value=0)
        missing = np.flatnonzero(cells.isna()).tolist()
        return {"type": "nullable", "missing": missing, **write_column(filled)}
    if isinstance(dtype, pd.DatetimeTZDtype):
        utc = cells.tz_convert(None).to_numpy()
        return {"type": "zoned", "zone": write_zone(dtype.tz), **write_column(utc)}
    if isinstance(dtype, pd.PeriodDtype):
        return {"type": "period", "period": cells.freqstr, **write_column(cells.asi8)}
    if isinstance(dtype, pd.IntervalDtype):
        ends = {"left": _write_index(cells.left), "right": _write_index(cells.right)}
        return {"type": "interval", "closed": cells.closed, **ends}
    if isinstance(dtype, pd.SparseDtype):
        dense = write_column(cells.to_dense())
        return {"type": "sparse", "fill": write_value(dtype.fill_value), **dense}
    if isinstance(dtype, pd.ArrowDtype):
        if getattr(dtype.pyarrow_dtype, "ordered", False):
            return _write_ordered_dictionary(cells)
        kind = _write_arrow_type(dtype.pyarrow_dtype)
        values = _arrow().array(cells).to_pylist()
        return {"type": "arrow", "dtype": kind, "values": write_values(values)}
    raise TypeError(f"its dtype is {dtype}")


def _read_cells(node: Any) -> Any:
    return one_of(field(node, "type"), _PANDAS_READERS)(node)


def _read_strings(node: Any) -> Any:
    pd, values = pandas(), expect(field(node, "values", list), str, _NULL)
    storage = one_of(field(node, "storage"), {"python": "python", "pyarrow": "pyarrow"})
    missing = one_of(field(node, "missing"), {"NA": pd.NA, "NaN": np.nan})
    if storage == "pyarrow":
        try:
            _arrow()
        except ImportError:
            storage = "python"
    if missing is pd.NA:
        return pd.array(values, dtype=pd.StringDtype(storage))
    try:
        return pd.array(values, dtype=pd.StringDtype(storage, na_value=missing))
    except TypeError:  # pandas 2.2 keeps such text in object columns
        return np.array([missing if text is None else text for text in values], dtype=object)


def _read_categories(node: Any) -> Any:
    codes = np.array(expect(field(node, "codes", list), int), dtype=np.int64)
    categories = read_part(node, "categories", _read_index)
    return pandas().Categorical.from_codes(codes, categories, field(node, "ordered", bool))


def _read_nullable(node: Any) -> Any:
    arrays, values = pandas().arrays, read_column(node)
    positions = expect(field(node, "missing", list), int)
    if not all(0 <= position < len(values) for position in positions):
        raise Damage("'missing' names a row that does not exist")
    mask = mask_of(positions, len(values))
    build = {"b": arrays.BooleanArray, "f": arrays.FloatingArray}
    return build.get(values.dtype.kind, arrays.IntegerArray)(values, mask)


def _read_zoned(node: Any) -> Any:
    return in_zone(pandas().DatetimeIndex(read_column(node)), field(node, "zone")).array


def _read_periods(node: Any) -> Any:
    pd = pandas()
    return pd.arrays.PeriodArray(read_column(node), pd.PeriodDtype(field(node, "period", str)))


def _read_intervals(node: Any) -> Any:
    left, right = (read_part(node, end, _read_index) for end in ("left", "right"))
    return pandas().arrays.IntervalArray.from_arrays(left, right, field(node, "closed", str))


def _read_sparse(node: Any) -> Any:
    fill = read_value(field(node, "fill"))
    return pandas().arrays.SparseArray(read_column(node), fill_value=fill)


def _read_arrow(node: Any) -> Any:
    kind = _read_arrow_type(field(node, "dtype", list))
    values = _arrow().array(read_values(field(node, "values", list)), type=kind)
    return pandas().arrays.ArrowExtensionArray(values)


def _write_ordered_dictionary(cells: Any) -> dict[str, Any]:
    whole = cells.__arrow_array__().unify_dictionaries().combine_chunks()
    arrays = (pandas().arrays.ArrowExtensionArray(a) for a in (whole.indices, whole.dictionary))
    codes, levels = (_write_cells(pandas().Series(array)) for array in arrays)
    return {"type": "ordered dictionary", "codes": codes, "levels": levels}


def _read_ordered_dictionary(node: Any) -> Any:
    pa = _arrow()
    parts = (pa.array(read_part(node, key, _read_arrow)) for key in ("codes", "levels"))
    return pandas().arrays.ArrowExtensionArray(pa.DictionaryArray.from_arrays(*parts, ordered=True))


def _arrow() -> Any:
    return optional_module("pyarrow", "cli")


def _write_arrow_type(kind: Any) -> list[Any]:
    pa = _arrow()
    if pa.types.is_timestamp(kind):
        return ["timestamp", kind.unit, kind.tz]
    if pa.types.is_decimal(kind):
        return [f"decimal{kind.bit_width}", kind.precision, kind.scale]
    if pa.types.is_dictionary(kind) and not kind.ordered:
        return ["dictionary", *map(_write_arrow_type, (kind.index_type, kind.value_type))]
    try:
        pa.type_for_alias(str(kind))
    except ValueError:
        raise TypeError(f"its Arrow type is {kind}") from None
    return [str(kind)]


def _read_arrow_type(node: list[Any]) -> Any:
    pa, (name, *arguments) = _arrow(), node
    if name == "dictionary":
        return pa.dictionary(*map(_read_arrow_type, arguments))
    if arguments:
        names = ("timestamp", "decimal32", "decimal64", "decimal128", "decimal256")
        return getattr(pa, one_of(name, {known: known for known in names}))(*arguments)
    return pa.type_for_alias(name)


_PANDAS_READERS = {
    "numpy": read_column,
    "string": _read_strings,
    "category": _read_categories,
    "nullable": _read_nullable,
    "zoned": _read_zoned,
    "period": _read_periods,
    "interval": _read_intervals,
    "sparse": _read_sparse,
    "arrow": _read_arrow,
    "ordered dictionary": _read_ordered_dictionary,
}


def _polars() -> Any:
    try:
        import polars
    except ImportError as error:
        raise ImportError("This file holds Polars frames. Install polars to open it.") from error
    return polars


def _write_polars(frame: Any) -> dict[str, Any]:
    columns = []
    for series in frame.get_columns():
        with storing(f"column {series.name!r}"):
            dtype = _write_polars_dtype(series.dtype)
            values = write_values(series.cast(_stored_as(series.dtype)).to_list())
        columns.append({"name": series.name, "dtype": dtype, "values": values})
    return {"columns": columns}


def _read_polars(node: Any) -> Any:
    pl = _polars()
    columns: list[Any] = []
    for position, column in enumerate(field(node, "columns", list)):
        with inside(f"columns[{position}]"):
            stored = field(column, "dtype", list)
            dtype, values = _read_polars_dtype(stored), read_values(field(column, "values", list))
            if stored[0] in _POLARS_PLAIN:
                expect(values, *_POLARS_PLAIN[stored[0]], _NULL)
            series = pl.Series(field(column, "name", str), values, dtype=_stored_as(dtype))
            if columns and len(series) != len(columns[0]):
                raise Damage(f"there are {len(series):,} values for {len(columns[0]):,} rows")
            columns.append(series.cast(dtype))
    return pl.DataFrame(columns)


def _stored_as(dtype: Any) -> Any:
    """The dtype with integers in place of times, since Python's own times lack nanoseconds."""
    pl = _polars()
    if dtype.is_temporal():
        return pl.Int32 if dtype == pl.Date else pl.Int64
    if isinstance(dtype, pl.List):
        return pl.List(_stored_as(dtype.inner))
    if isinstance(dtype, pl.Array):
        return pl.Array(_stored_as(dtype.inner), dtype.size)
    if isinstance(dtype, pl.Struct):
        return pl.Struct({part.name: _stored_as(part.dtype) for part in dtype.fields})
    return dtype


def _write_polars_dtype(dtype: Any) -> list[Any]:
    """A dtype as a list: its name, then its arguments."""
    name = dtype.base_type().__name__
    match name:
        case "Datetime":
            return [name, dtype.time_unit, dtype.time_zone]
        case "Duration":
            return [name, dtype.time_unit]
        case "Decimal":
            return [name, dtype.precision, dtype.scale]
        case "Enum":
            return [name, dtype.categories.to_list()]
        case "List":
            return [name, _write_polars_dtype(dtype.inner)]
        case "Array":
            return [name, _write_polars_dtype(dtype.inner), dtype.size]
        case "Struct":
            return [name, [[part.name, _write_polars_dtype(part.dtype)] for part in dtype.fields]]
    if name not in _POLARS_PLAIN:
        raise TypeError(f"its dtype is {dtype}")
    return [name]


def _read_polars_dtype(node: Any) -> Any:
    pl = _polars()
    match node:
        case ["Datetime", str(unit), str() | None as zone]:
            return pl.Datetime(unit, zone)
        case ["Duration", str(unit)]:
            return pl.Duration(unit)
        case ["Decimal", int() | None as precision, int(scale)]:
            return pl.Decimal(precision, scale)
        case ["Enum", list(levels)]:
            return pl.Enum(expect(levels, str))
        case ["List", inner]:
            return pl.List(_read_polars_dtype(inner))
        case ["Array", inner, int(size)] if size >= 0:
            return pl.Array(_read_polars_dtype(inner), size)
        case ["Struct", list(parts)]:
            return pl.Struct({name: _read_polars_dtype(inner) for name, inner in parts})
        case [str(name)] if name in _POLARS_PLAIN:
            return getattr(pl, name)()
    raise Damage(f"{node!r:.60} is not a known dtype")
