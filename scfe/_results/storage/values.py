"""Single values in strict JSON. What JSON lacks is an object with one key, such as "$date"."""

from __future__ import annotations

import datetime as dt
import math
import sys
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np

from scfe._goal import Range
from scfe._libraries import optional_module
from scfe._results.storage.faults import Damage, expect, one_of

# Most JSON readers hold numbers as float64, and would round a larger integer in silence.
SAFE_INTEGER = 2**53


def write_value(value: Any) -> Any:
    if isinstance(value, np.datetime64 | np.timedelta64):
        tag = "$datetime64" if isinstance(value, np.datetime64) else "$timedelta64"
        return {tag: [write_value(int(value.astype(np.int64))), *np.datetime_data(value.dtype)]}
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, str):
        return value
    if type(value) is int:
        return value if abs(value) <= SAFE_INTEGER else {"$int": str(value)}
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


def read_zone(zone: Any) -> dt.tzinfo:
    expect([zone], str, int)
    return ZoneInfo(zone) if isinstance(zone, str) else dt.timezone(dt.timedelta(seconds=zone))


def in_zone(utc: Any, zone: Any) -> Any:
    """pandas times in a stored zone. Given its name, pandas picks the class that it would."""
    checked = read_zone(zone)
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
    return moment if zone is None else moment.astimezone(read_zone(zone))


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
