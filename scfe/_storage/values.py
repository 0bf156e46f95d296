"""Single values in strict JSON, and errors that say where in a file the fault lies.

A value that JSON lacks is an object with one key, such as "$date".
"""

from __future__ import annotations

import datetime as dt
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np

from scfe._goal import Range
from scfe._libraries import optional_module

_JSON_NAMES = {
    dict: "an object",
    list: "a list",
    str: "text",
    int: "a whole number",
    float: "a fraction",
    bool: "true or false",
    type(None): "null",
}


class Damage(ValueError):
    """A fault in a file. `place` holds the keys that lead to it."""

    def __init__(self, fault: str, place: tuple[str, ...] = ()) -> None:
        super().__init__(f"{'.'.join(place)}: {fault}" if place else fault)
        self.fault, self.place = fault, place


@contextmanager
def inside(place: str) -> Iterator[None]:
    """Turn any error in the block into `Damage`, with `place` put before its path."""
    try:
        yield
    except Damage as damage:
        raise Damage(damage.fault, (place, *damage.place)) from damage.__cause__
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # NumPy, pandas and Polars each refuse in many ways of their own
        raise Damage(str(error).partition("\n")[0][:200] or repr(error), (place,)) from error


def field(node: Any, key: str, *kinds: type) -> Any:
    """`node[key]`, which must exist and have one of the types `kinds`, if any are given."""
    expect([node], dict)
    if key not in node:
        raise Damage(f"{key!r} is missing")
    if kinds:
        with inside(key):
            expect([node[key]], *kinds)
    return node[key]


def read_part(node: Any, key: str, read: Callable[[Any], Any]) -> Any:
    """`read` applied to the object `node[key]`, with `key` named in any error."""
    part = field(node, key, dict)
    with inside(key):
        return read(part)


def expect(values: list[Any], *kinds: type) -> list[Any]:
    """`values`, each of which must have exactly one of the types `kinds`."""
    if set(map(type, values)) <= set(kinds):
        return values
    wrong = next(value for value in values if type(value) not in kinds)
    wanted = " or ".join(_JSON_NAMES.get(kind, kind.__name__) for kind in kinds)
    raise Damage(f"expected {wanted}, not {wrong!r:.60}")


def one_of(name: Any, known: dict[str, Any]) -> Any:
    if not isinstance(name, str) or name not in known:
        raise Damage(f"{name!r:.60} is not one of {', '.join(known)}")
    return known[name]


@contextmanager
def storing(what: str) -> Iterator[None]:
    """Put `what` in the message if the block meets a value that the format cannot store."""
    try:
        yield
    except TypeError as error:
        raise TypeError(
            f"Cannot store {what} as JSON: {error}. Convert it to text or numbers first."
        ) from error


# Most JSON readers hold numbers as float64, and would round a larger integer in silence.
_SAFE_INTEGER = 2**53


def write_value(value: Any) -> Any:
    if isinstance(value, np.datetime64 | np.timedelta64):
        tag = "$datetime64" if isinstance(value, np.datetime64) else "$timedelta64"
        return {tag: [write_value(int(value.astype(np.int64))), *np.datetime_data(value.dtype)]}
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, str):
        return value
    if type(value) is int:
        return value if abs(value) <= _SAFE_INTEGER else {"$int": str(value)}
    if type(value) is float:
        return value if math.isfinite(value) else {"$float": str(value)}
    if isinstance(value, list):
        return write_values(value)
    if isinstance(value, dict) and all(type(key) is str and key[:1] != "$" for key in value):
        return {key: write_value(item) for key, item in value.items()}
    tag, payload = _tagged_by_pandas(value) or _tagged(value)
    return {tag: write_value(payload)}


def write_values(values: Any) -> list[Any]:
    return [value if type(value) is str else write_value(value) for value in values]


def _tagged(value: Any) -> tuple[str, Any]:
    match value:
        case Range():
            return "$range", [value.low, value.high]
        case tuple():
            return "$tuple", list(value)
        case dict():
            return "$dict", [list(pair) for pair in value.items()]
        case bytes():
            return "$bytes", value.hex()
        case Decimal():
            return "$decimal", str(value)
        case UUID():
            return "$uuid", str(value)
        case dt.datetime():
            return "$datetime", [value.isoformat(), write_zone(value.tzinfo)]
        case dt.date():
            return "$date", value.isoformat()
        case dt.time():
            return "$time", value.isoformat()
        case dt.timedelta():
            return "$timedelta", [value.days, value.seconds, value.microseconds]
    raise TypeError(f"it holds {value!r:.60}, of type {type(value).__name__}")


def _tagged_by_pandas(value: Any) -> tuple[str, Any] | None:
    pd = sys.modules.get("pandas")
    if pd is None:
        return None
    if value is pd.NA or value is pd.NaT:
        return "$pandas.missing", "NA" if value is pd.NA else "NaT"
    if isinstance(value, pd.Timestamp):
        return "$pandas.timestamp", [value.asm8, write_zone(value.tzinfo)]
    if isinstance(value, pd.Timedelta):
        return "$pandas.timedelta", value.asm8
    if isinstance(value, pd.Interval):
        return "$pandas.interval", [value.left, value.right, value.closed]
    if isinstance(value, pd.Period):
        return "$pandas.period", [value.ordinal, value.freqstr]
    return None


def write_zone(zone: dt.tzinfo | None) -> str | int | None:
    """A time zone as its IANA name, or as a fixed offset in seconds."""
    if zone is None:
        return None
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)  # zoneinfo, pytz
    if name:
        return str(name)
    offset = zone.utcoffset(None)
    if offset is None:
        raise TypeError(f"its time zone {zone!r} has no IANA name")
    return int(offset.total_seconds())


def _read_zone(zone: Any) -> dt.tzinfo:
    expect([zone], str, int)
    return ZoneInfo(zone) if isinstance(zone, str) else dt.timezone(dt.timedelta(seconds=zone))


def in_zone(utc: Any, zone: Any) -> Any:
    """pandas times in a stored zone. pandas gets the name, so it uses its default zone class."""
    checked = _read_zone(zone)
    return utc.tz_localize("UTC").tz_convert(zone if isinstance(zone, str) else checked)


def read_value(node: Any) -> Any:
    if isinstance(node, list):
        return read_values(node)
    if not isinstance(node, dict):
        return node
    if not any(key.startswith("$") for key in node):
        return {key: read_value(item) for key, item in node.items()}
    if len(node) > 1:
        raise Damage(f"a tagged value has one key, not {list(node)!r:.60}")
    ((tag, stored),) = node.items()
    kind, build = one_of(tag, _READERS)
    (payload,) = expect([read_value(stored)], kind)
    return build(payload)


def read_values(nodes: list[Any]) -> list[Any]:
    if set(map(type, nodes)).isdisjoint((list, dict)):
        return nodes
    return [read_value(node) for node in nodes]


def pandas() -> Any:
    return optional_module("pandas", "cli")


def _datetime(text: str, zone: Any) -> dt.datetime:
    moment = dt.datetime.fromisoformat(text)
    return moment if zone is None else moment.astimezone(_read_zone(zone))


def _timestamp(utc: Any, zone: Any) -> Any:
    stamp = pandas().Timestamp(utc)
    return stamp if zone is None else in_zone(stamp, zone)


_READERS: dict[str, tuple[type, Callable[[Any], Any]]] = {
    "$int": (str, int),
    "$float": (str, float),
    "$range": (list, lambda ends: Range(ends[0], ends[1])),
    "$tuple": (list, tuple),
    "$dict": (list, dict),
    "$bytes": (str, bytes.fromhex),
    "$decimal": (str, Decimal),
    "$uuid": (str, UUID),
    "$datetime": (list, lambda parts: _datetime(*parts)),
    "$date": (str, dt.date.fromisoformat),
    "$time": (str, dt.time.fromisoformat),
    "$timedelta": (list, lambda parts: dt.timedelta(*parts)),
    "$datetime64": (list, lambda parts: np.datetime64(parts[0], (parts[1], parts[2]))),
    "$timedelta64": (list, lambda parts: np.timedelta64(parts[0], (parts[1], parts[2]))),
    "$pandas.missing": (str, lambda name: one_of(name, {"NA": pandas().NA, "NaT": pandas().NaT})),
    "$pandas.timestamp": (list, lambda parts: _timestamp(*parts)),
    "$pandas.timedelta": (np.timedelta64, lambda span: pandas().Timedelta(span)),
    "$pandas.interval": (list, lambda parts: pandas().Interval(*parts)),
    "$pandas.period": (list, lambda parts: pandas().Period(ordinal=parts[0], freq=parts[1])),
}
