"""The results as Markdown."""

from __future__ import annotations

from typing import Any

import numpy as np

from bench import clock
from bench.pages import markdown
from bench.peers.timing import BULK_ROWS, SMALL_ROWS

_SCORES = {  # key: heading, format
    "case": ("Case", ""),
    "method": ("Method", ""),
    "rows": ("Rows", "d"),
    "rows_a_call": ("Rows a call", "d"),
    "usable_percent": ("Usable %", ".0f"),
    "changes": ("Changes", ".1f"),
    "distance": ("Distance", ".2f"),
    "lof": ("LOF", ".2f"),
    "passes": ("Passes", "d"),
    "ms_a_row": ("ms a row", ".3g"),
}
_RATIOS = {
    "case": ("Case", ""),
    "method": ("Method", ""),
    "peer": ("Fastest peer", ""),
    "speed_ratios": ("Times as fast", ""),
    "predict_ratios": ("`predict` alone", ""),
    "bulk_ratios": (f"At {BULK_ROWS:,} rows a call", ""),
    "rows_both_solved": ("Rows both solved", "d"),
    "distance": ("scfe's distance", ".2f"),
    "peer_distance": ("Peer's distance", ".2f"),
}
_NOTES = """\
Usable: valid, within the constraints and bounds, whole numbers kept whole, and at most 3 changes.
Changes, distance and LOF are means over usable answers. Distance is ℓ2 over standardised numbers,
where a changed category is a step of 1. Rows: how many the method answered.
Time is the median CPU time on one thread, after a warm-up call and without fitting."""


def merge(parts: list[dict[str, Any]]) -> dict[str, Any]:
    """Runs on other cases, as one. Where two ran the same case, the later one counts."""
    merged = {"setup": parts[0]["setup"], "scores": [], "ratios": [], "failures": []}
    for part in parts:
        for key, value in merged["setup"].items():
            if part["setup"][key] != value:
                raise ValueError(f"the runs differ in {key}: {value} and {part['setup'][key]}")
        cases = {record["case"] for record in part["scores"] + part["failures"]}
        for key in "scores", "ratios", "failures":
            merged[key] = [old for old in merged[key] if old["case"] not in cases] + part[key]
    return merged


def full_report(results: dict[str, Any]) -> str:
    parts = [_table(results["scores"], _SCORES), _NOTES, _table(results["ratios"], _RATIOS)]
    return "\n\n".join(filter(None, parts + _ending(results)))


def _ending(results: dict[str, Any]) -> list[str]:
    setup, ratios = results["setup"], results["ratios"]
    parts = ["{method} failed on {case}: {error}".format(**item) for item in results["failures"]]
    parts.append(f"Measured on {setup['machine']}; {', '.join(setup['versions'])}.")
    if ratios:
        least, small = [], min(SMALL_ROWS, setup["rows"] or SMALL_ROWS)
        for key, rows in ("speed_ratios", small), ("bulk_ratios", BULK_ROWS):
            worst = ratios[np.argmin([np.median(ratio[key]) for ratio in ratios])]
            where = f"{worst['case']}; {worst['method']}"
            least.append(f"{clock.spread(worst[key])} at {rows:,} rows a call ({where})")
        n_cases = len({ratio["case"] for ratio in ratios})
        parts.append(f"The least median ratio over {n_cases} cases is {', and '.join(least)}.")
    return parts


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
        speeds = (
            both("speed_ratios", ""),
            _cell(pair[0]["predict_ratios"], ""),
            both("bulk_ratios", ""),
        )
        lines.append([case, peer, usable, distance, *speeds])
    headings = "Case", "Fastest peer, a row", "Usable % (peer's)", "Distance (peer's)"
    headings += tuple(_RATIOS[f"{key}_ratios"][0] for key in ("speed", "predict", "bulk"))
    return "\n\n".join([markdown(headings, lines), *_ending(results)])


def _cell(value: Any, form: str) -> str:
    if isinstance(value, list):
        return clock.spread(value)
    return "" if value is None else format(value, form)


def _table(records: list[dict[str, Any]], columns: dict[str, tuple[str, str]]) -> str:
    lines = [[_cell(record[key], form) for key, (_, form) in columns.items()] for record in records]
    return markdown([heading for heading, _ in columns.values()], lines) if records else ""
