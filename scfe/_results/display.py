"""A batch of answers on a terminal and in a notebook."""

from __future__ import annotations

import math

import numpy as np
from narwhals.dependencies import is_pandas_dataframe

from scfe._results.layout import html_table
from scfe._results.record import STATUSES, Record
from scfe._results.sentences import sentences
from scfe._results.wording import counted, plain

_ROWS_SHOWN = 10


def headline(record: Record) -> str:
    """Such as '12 rows: 11 found, 1 infeasible'."""
    counts = np.bincount(record.status_codes, minlength=len(STATUSES)).tolist()
    parts = [f"{n:,} {status}" for status, n in zip(STATUSES, counts, strict=True) if n]
    return counted(len(record), "row") + (f": {', '.join(parts)}" if parts else "")


def as_text(record: Record) -> str:
    head = _head(record)
    lines = [f"{label}: {text}" for label, text in zip(_labels(head), sentences(head), strict=True)]
    if len(record) > len(head):
        lines.append(f"... and {counted(len(record) - len(head), 'more row')}")
    return "\n".join([headline(record), *lines])


def as_html(record: Record, first_row: int = 0) -> str:
    head = _head(record)
    columns = [
        _labels(head, first_row),
        [STATUSES[code] for code in head.status_codes],
        [str(count) for count in head.n_changes],
        [
            "" if math.isnan(distance) else f"{distance:.3g}"
            for distance in head.figures["distance"]
        ],
        sentences(head),
    ]
    caption = headline(record) + (f" (the first {len(head)})" if len(record) > len(head) else "")
    header = ["row", "status", "changes", "distance", "advice"]
    return html_table(header, list(zip(*columns, strict=True)), caption)


def _head(record: Record) -> Record:
    return record.take(np.arange(min(len(record), _ROWS_SHOWN)))


def _labels(record: Record, first_row: int = 0) -> list[str]:
    native = record.factuals.native
    if is_pandas_dataframe(native):
        return [plain(label) for label in native.index]
    return [str(first_row + position) for position in range(len(record))]
