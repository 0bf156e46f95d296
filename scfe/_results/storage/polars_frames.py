"""Polars frames in the result file. A dtype is a list: its name, then its arguments."""

from __future__ import annotations

from typing import Any

from scfe._results.storage.faults import Damage, expect, field, inside, storing
from scfe._results.storage.values import read_values, write_values

_INTEGERS = [f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64, 128)]
# The dtypes without arguments, and the types that their stored cells may have.
_PLAIN: dict[str, tuple[type, ...]] = {
    **dict.fromkeys([*_INTEGERS, "Date", "Time"], (int,)),
    **dict.fromkeys(["Float16", "Float32", "Float64"], (float, int)),
    **dict.fromkeys(["String", "Categorical"], (str,)),
    "Boolean": (bool,),
    "Binary": (bytes,),
    "Null": (),
}


def _polars() -> Any:
    try:
        import polars
    except ImportError as error:
        raise ImportError("This result holds Polars frames. Install polars to open it.") from error
    return polars


def write_polars(frame: Any) -> dict[str, Any]:
    columns = []
    for series in frame.get_columns():
        with storing(f"column {series.name!r}"):
            dtype = _write_dtype(series.dtype)
            values = write_values(series.cast(_stored_as(series.dtype)).to_list())
        columns.append({"name": series.name, "dtype": dtype, "values": values})
    return {"columns": columns}


def read_polars(node: Any) -> Any:
    pl = _polars()
    columns: list[Any] = []
    for position, column in enumerate(field(node, "columns", list)):
        with inside(f"columns[{position}]"):
            stored = field(column, "dtype", list)
            dtype, values = _read_dtype(stored), read_values(field(column, "values", list))
            if stored[0] in _PLAIN:
                expect(values, *_PLAIN[stored[0]], type(None))
            series = pl.Series(field(column, "name", str), values, dtype=_stored_as(dtype))
            if columns and len(series) != len(columns[0]):
                raise Damage(f"there are {len(series):,} values for {len(columns[0]):,} rows")
            columns.append(series.cast(dtype))
    return pl.DataFrame(columns)


def _stored_as(dtype: Any) -> Any:
    """The dtype with ticks in place of times, since Python's own times lack nanoseconds."""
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


def _write_dtype(dtype: Any) -> list[Any]:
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
            return [name, _write_dtype(dtype.inner)]
        case "Array":
            return [name, _write_dtype(dtype.inner), dtype.size]
        case "Struct":
            return [name, [[part.name, _write_dtype(part.dtype)] for part in dtype.fields]]
    if name not in _PLAIN:
        raise TypeError(f"its dtype is {dtype}")
    return [name]


def _read_dtype(node: Any) -> Any:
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
            return pl.List(_read_dtype(inner))
        case ["Array", inner, int(size)] if size >= 0:
            return pl.Array(_read_dtype(inner), size)
        case ["Struct", list(parts)]:
            return pl.Struct({name: _read_dtype(inner) for name, inner in parts})
        case [str(name)] if name in _PLAIN:
            return getattr(pl, name)()
    raise Damage(f"{node!r:.60} is not a known dtype")
