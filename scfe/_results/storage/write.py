"""Records to a result file."""

from __future__ import annotations

import json
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_polars_dataframe

from scfe._features.feature import Feature
from scfe._results.record import FIGURES, STATUSES, Record
from scfe._results.storage.arrays import write_array, write_column, write_floats
from scfe._results.storage.faults import storing
from scfe._results.storage.pandas_frames import write_pandas
from scfe._results.storage.polars_frames import write_polars
from scfe._results.storage.values import write_value, write_values
from scfe._results.storage.vocabulary import CONTENT, FIRST_FIGURES, FORMAT, KINDS, REASONS

_REASON_WORDS = {reason: word for word, reason in REASONS.items()}
_KIND_WORDS = {kind: word for word, kind in KINDS.items()}


def to_text(records: Sequence[Record]) -> str:
    """The best answers and then their alternatives, as one JSON document."""
    first = records[0]
    with storing("the options"):
        options = write_value(first.options)
    document = {
        "content": CONTENT,
        "format": FORMAT,
        "scfe_version": first.version,
        "options": options,
        "limits": sorted(limit.value for limit in first.limits),
        "factuals": _table(first.factuals.native),
        "features": [_feature(feature) for feature in first.features],
        "answers": [_answers(record) for record in records],
    }
    return json.dumps(document, allow_nan=False, separators=(",", ":")) + "\n"


def _all_are(values: Any, blank: float) -> bool:
    return np.array_equal(values, np.full(len(values), blank), equal_nan=True)


def _table(native: Any) -> dict[str, Any]:
    if is_pandas_dataframe(native):
        return {"container": "pandas", **write_pandas(native)}
    if is_polars_dataframe(native):
        return {"container": "polars", **write_polars(native)}
    with storing("the rows"):
        container = "numpy" if isinstance(native, np.ndarray) else "torch"
        return {"container": container, **write_array(np.asarray(native))}


def _feature(feature: Feature) -> dict[str, Any]:
    with storing(f"feature {feature.name!r}"):
        return {
            "name": write_value(feature.name),
            "kind": _KIND_WORDS[feature.kind],
            "columns": write_values(feature.columns),
            "levels": write_values(feature.levels),
            "scale": write_value(float(feature.scale)),
        }


def _answers(record: Record) -> dict[str, Any]:
    starts = np.searchsorted(record.changes.rows, np.arange(len(record) + 1)).tolist()
    features = record.changes.features.tolist()
    with storing("the target"):
        target = write_column(record.target)
    return {
        "status": [STATUSES[code] for code in record.status_codes.tolist()],
        "reason": [_REASON_WORDS[reason] for reason in record.termination.tolist()],
        "target": target,
        **{
            name: write_floats(record.figures[name])
            for name, blank in FIGURES.items()
            if name in FIRST_FIGURES or not _all_are(record.figures[name], blank)
        },
        "changed": [features[start:stop] for start, stop in pairwise(starts)],
        "counterfactuals": _table(record.counterfactuals.native),
    }
