"""pandas frames in the result file, with their index and dtypes."""

from __future__ import annotations

from typing import Any

import numpy as np

from scfe._libraries import optional_module
from scfe._results.storage.arrays import read_column, write_column
from scfe._results.storage.faults import Damage, expect, field, inside, one_of, storing
from scfe._results.storage.values import (
    in_zone,
    pandas,
    read_value,
    read_values,
    write_value,
    write_values,
    write_zone,
)

_NULL = type(None)


def write_pandas(frame: Any) -> dict[str, Any]:
    with storing("the index"):
        index = _write_index(frame.index)
    with storing("the column names"):
        names = _write_index(frame.columns)
    columns = []
    for name, series in frame.items():
        with storing(f"column {name!r}"):
            columns.append(_write_cells(series))
    return {"index": index, "names": names, "columns": columns}


def read_pandas(node: Any) -> Any:
    pd, stored = pandas(), field(node, "columns", list)
    index, names = (_read_part(node, key, _read_index) for key in ("index", "names"))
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


def _read_part(node: Any, key: str, read: Any) -> Any:
    part = field(node, key, dict)
    with inside(key):
        return read(part)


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
    """The index's regular step, unless its name leaves something out, such as holidays."""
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
    return _write_rarer_cells(pd, dtype, cells)


def _write_rarer_cells(pd: Any, dtype: Any, cells: Any) -> dict[str, Any]:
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
        kind = _write_arrow_type(dtype.pyarrow_dtype)
        values = _arrow().array(cells).to_pylist()
        return {"type": "arrow", "dtype": kind, "values": write_values(values)}
    raise TypeError(f"its dtype is {dtype}")


def _read_cells(node: Any) -> Any:
    return one_of(field(node, "type"), _READERS)(node)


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
    categories = _read_part(node, "categories", _read_index)
    return pandas().Categorical.from_codes(codes, categories, field(node, "ordered", bool))


def _read_nullable(node: Any) -> Any:
    arrays, values = pandas().arrays, read_column(node)
    positions = expect(field(node, "missing", list), int)
    if not all(0 <= position < len(values) for position in positions):
        raise Damage("'missing' names a row that does not exist")
    mask = np.zeros(len(values), dtype=bool)
    mask[positions] = True
    build = {"b": arrays.BooleanArray, "f": arrays.FloatingArray}
    return build.get(values.dtype.kind, arrays.IntegerArray)(values, mask)


def _read_zoned(node: Any) -> Any:
    return in_zone(pandas().DatetimeIndex(read_column(node)), field(node, "zone")).array


def _read_periods(node: Any) -> Any:
    pd = pandas()
    return pd.arrays.PeriodArray(read_column(node), pd.PeriodDtype(field(node, "period", str)))


def _read_intervals(node: Any) -> Any:
    left, right = (_read_part(node, end, _read_index) for end in ("left", "right"))
    return pandas().arrays.IntervalArray.from_arrays(left, right, field(node, "closed", str))


def _read_sparse(node: Any) -> Any:
    fill = read_value(field(node, "fill"))
    return pandas().arrays.SparseArray(read_column(node), fill_value=fill)


def _read_arrow(node: Any) -> Any:
    kind = _read_arrow_type(field(node, "dtype", list))
    values = _arrow().array(read_values(field(node, "values", list)), type=kind)
    return pandas().arrays.ArrowExtensionArray(values)


def _arrow() -> Any:
    return optional_module("pyarrow", "cli")


def _write_arrow_type(kind: Any) -> list[Any]:
    pa = _arrow()
    if pa.types.is_timestamp(kind):
        return ["timestamp", kind.unit, kind.tz]
    if pa.types.is_decimal128(kind):
        return ["decimal128", kind.precision, kind.scale]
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
        return one_of(name, {"timestamp": pa.timestamp, "decimal128": pa.decimal128})(*arguments)
    return pa.type_for_alias(name)


_READERS = {
    "numpy": read_column,
    "string": _read_strings,
    "category": _read_categories,
    "nullable": _read_nullable,
    "zoned": _read_zoned,
    "period": _read_periods,
    "interval": _read_intervals,
    "sparse": _read_sparse,
    "arrow": _read_arrow,
}
