"""The results as Markdown."""

from __future__ import annotations

from typing import Any

_SCORES = {  # key: heading, format
    "case": ("Case", ""),
    "method": ("Method", ""),
    "rows": ("Rows", "d"),
    "rows_a_call": ("Rows a call", "d"),
    "usable_percent": ("Usable %", ".0f"),
    "changes": ("Changes", ".1f"),
    "distance": ("Distance", ".2f"),
    "lof": ("LOF", ".2f"),
    "ms_a_row": ("ms a row", ".3g"),
}
_RATIOS = {
    "case": ("Case", ""),
    "method": ("Method", ""),
    "peer": ("Fastest peer", ""),
    "speed_ratio": ("Times as fast", ".1f"),
    "rows_both_solved": ("Rows both solved", "d"),
    "distance": ("scfe's distance", ".2f"),
    "peer_distance": ("Peer's distance", ".2f"),
}
_NOTES = """\
Usable: valid, within the constraints and bounds, whole numbers kept whole, and at most 3 changes.
Changes, distance and LOF are means over usable answers. Distance is ℓ2 over standardised numbers,
where a changed category is a step of 1. Rows: how many the method reached within its time limit.
Time is CPU time on one thread, after a warm-up call and without fitting."""


def markdown(results: dict[str, Any]) -> str:
    parts = [_table(results["scores"], _SCORES), _NOTES, _table(results["ratios"], _RATIOS)]
    parts += ["{method} failed on {case}: {error}".format(**item) for item in results["failures"]]
    return "\n\n".join(filter(None, parts))


def _table(records: list[dict[str, Any]], columns: dict[str, tuple[str, str]]) -> str:
    lines = [[heading for heading, _ in columns.values()]]
    lines.append(["---:" if form else "---" for _, form in columns.values()])
    for record in records:
        cells = ((record[key], form) for key, (_, form) in columns.items())
        lines.append(["" if value is None else format(value, form) for value, form in cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if records else ""
