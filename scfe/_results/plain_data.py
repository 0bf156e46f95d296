"""One row's result in the types that JSON has, as a web service returns it."""

from __future__ import annotations

import math
from decimal import Decimal
from typing import Any

import numpy as np

from scfe._goal import Range
from scfe._results.letter import Wording
from scfe._results.record import (
    PROVED,
    Record,
    Termination,
    changes_by_feature,
    in_order_of_importance,
    range_ends,
)
from scfe._results.sentences import sentences
from scfe._tables.storage import is_missing


def row_as_dict(record: Record, letter: Wording) -> dict[str, Any]:
    """`record` has one row."""
    changes = {}
    for move in changes_by_feature(record):
        feature, (entry,), (old,), (new,) = move
        changes[entry] = {
            "feature": _plain(feature.name),
            "old": _plain(old),
            "new": _plain(new),
            "derived": bool(record.is_side_effect[entry]),
            "filled": bool(record.is_filled[entry]),
        }
        if record.ranges is not None and not np.isnan(record.ranges[entry, PROVED]):
            (low,), (high,) = range_ends(record, move)
            changes[entry] |= {"low": _plain(low), "high": _plain(high)}
    figures = ("probability", "prediction", "distance", "plausibility")
    return {
        "status": Termination(record.termination[0]).status,
        "valid": bool(record.valid[0]),
        "optimal": bool(record.optimal[0]),
        "target": _plain(record.target[0]),
        "n_changes": int(record.n_changes[0]),
        **{name: _plain(record.figures[name][0]) for name in figures},
        "changes": [changes[entry] for entry in in_order_of_importance(record)],
        "advice": sentences(record, letter)[0],
    }


def _plain(value: Any) -> Any:
    if isinstance(value, Range):
        return {"low": _plain(value.low), "high": _plain(value.high)}
    if is_missing(value):
        return None
    if isinstance(value, float | np.floating | Decimal):
        number = float(str(value))  # by way of text, float32's 0.1 stays 0.1
        return number if math.isfinite(number) else None
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64):
        return int(value)
    return str(value)
