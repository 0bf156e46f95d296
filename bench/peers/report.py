"""The results as Markdown."""

from __future__ import annotations

from typing import Any

from bench.pages import markdown
from bench.peers.timing import BULK_ROWS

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
    "bulk_ratio": (f"At {BULK_ROWS:,} rows a call", ".1f"),
    "rows_both_solved": ("Rows both solved", "d"),
    "distance": ("scfe's distance", ".2f"),
    "peer_distance": ("Peer's distance", ".2f"),
}
_NOTES = """\
Usable: valid, within the constraints and bounds, whole numbers kept whole, and at most 3 changes.
Changes, distance and LOF are means over usable answers. Distance is ℓ2 over standardised numbers,
where a changed category is a step of 1. Rows: how many the method reached within its time limit.
Time is CPU time on one thread, after a warm-up call and without fitting."""


def full_report(results: dict[str, Any]) -> str:
    parts = [_table(results["scores"], _SCORES), _NOTES, _table(results["ratios"], _RATIOS)]
    parts += ["{method} failed on {case}: {error}".format(**item) for item in results["failures"]]
    return "\n\n".join(filter(None, parts))


def digest(results: dict[str, Any]) -> str:
    """One line a case, against its fastest peer. scfe's figures are "distance alone / defaults"."""
    ratios = {(ratio["case"], ratio["method"]): ratio for ratio in results["ratios"]}
    lines = []
    for case in dict.fromkeys(case for case, _ in ratios):
        pair = [ratios[case, f"scfe, {setting}"] for setting in ("distance", "defaults")]

        def both(key: str, form: str, pair: list[Any] = pair) -> str:
            return " / ".join(_cell(ratio[key], form) for ratio in pair)

        peer = f"{pair[0]['peer'].partition(',')[0]}, {pair[0]['peer_ms_a_row']:.1f} ms"
        usable = f"{both('usable_percent', '.0f')} ({pair[0]['peer_usable_percent']:.0f})"
        distance = f"{both('distance', '.2f')} ({_cell(pair[0]['peer_distance'], '.2f')})"
        speeds = both("speed_ratio", ".0f"), both("bulk_ratio", ".0f")
        lines.append([case, peer, usable, distance, *speeds])
    headings = "Case", "Fastest peer, a row", "Usable % (peer's)", "Distance (peer's)"
    return markdown([*headings, "Times as fast", _RATIOS["bulk_ratio"][0]], lines)


def _cell(value: Any, form: str) -> str:
    return "" if value is None else format(value, form)


def _table(records: list[dict[str, Any]], columns: dict[str, tuple[str, str]]) -> str:
    lines = [[_cell(record[key], form) for key, (_, form) in columns.items()] for record in records]
    return markdown([heading for heading, _ in columns.values()], lines) if records else ""
