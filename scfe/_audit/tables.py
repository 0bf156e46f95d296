"""An audit's figures as tables of text, and what a reader must know of them."""

from __future__ import annotations

import json
import math
from collections.abc import Callable

import numpy as np

from scfe._audit.groups import Groups
from scfe._audit.statistics import LEAST_REFUSED, Statistics
from scfe._features.feature import Kind
from scfe._results.letter import Wording
from scfe._results.record import Record, Termination
from scfe._results.wording import (
    Rows,
    counted,
    escaped,
    listed,
    percent,
    plain_number,
    short_number,
)

TextTable = tuple[list[str], Rows, str]  # its header, lines and caption
_RANGES_SHOWN = 200  # the stored result has them all


def group_tables(statistics: Statistics, groups: Groups) -> list[TextTable]:
    columns = statistics.columns
    names = [
        name + " *" * bool(so) for name, so in zip(groups.names, columns["small"], strict=True)
    ]

    def table(caption: str, cells: dict[str, list[str]]) -> TextTable:
        return [groups.title, *cells], list(zip(names, *cells.values(), strict=True)), caption

    def plain(name: str) -> list[str]:
        return list(map(_number, columns[name]))

    def cost(name: str, share: str) -> list[str]:
        return [lacking(share) if math.isinf(cost) else _number(cost) for cost in columns[name]]

    def cost_ratio(name: str, share: str) -> list[str]:
        """In words where a group's own figure, or the reference's, has no cost behind it."""
        costs, texts = columns[f"{name}_cost"], compared(f"{name}_ratio", _number)
        if math.isinf(costs[statistics.reference]):
            texts = [f"in the reference, {lacking(share)}" if text else "" for text in texts]
        pairs = zip(costs, texts, strict=True)
        return [lacking(share) if math.isinf(cost) else text for cost, text in pairs]

    def lacking(share: str) -> str:
        return (
            f"{share} have no known recourse"
            if columns["not_found"].any()
            else f"{share} have no recourse"
        )

    def compared(name: str, show: Callable[[float], str]) -> list[str]:
        figures = zip(*(columns[name + end] for end in ("", "_low", "_high")), strict=True)
        return [_with_interval(figure, low, high, show) for figure, low, high in figures]

    shares = zip(columns["no_recourse_proved"], columns["no_recourse_possible"], strict=True)
    counts = {
        "rows": plain("rows"),
        "refused": plain("refused"),
        "refusal rate": list(map(percent, columns["refusal_rate"])),
        "with recourse": plain("found"),
        "proved without": plain("infeasible"),
        "unknown": plain("not_found"),
        "share without": [_range(*pair) for pair in shares],
    }
    costs = {
        "median": cost("median_cost", "most"),
        "90th percentile": cost("p90_cost", "over 10%"),
        "median if found": plain("median_cost_found"),
    }
    tables = [table("Who has recourse", counts), table("Its cost, among all the refused", costs)]
    if len(groups) > 1:
        gaps = {
            "refusal rate, times": compared("refusal_ratio", _number),
            "no recourse, in points": compared("no_recourse_gap", lambda x: f"{100 * x:+.1f}"),
            "median, times": cost_ratio("median", "most"),
            "90th percentile, times": cost_ratio("p90", "over 10%"),
        }
        which = "reference" if groups.is_reference_given else "largest"
        caption = (
            f"Against the {which} group ({groups.names[groups.reference]}), with 95% intervals"
        )
        header, lines, _ = table(caption, gaps)
        others = [line for at, line in enumerate(lines) if at != groups.reference]
        tables.append((header, others, caption))
    return tables


def _with_interval(figure: float, low: float, high: float, show: Callable[[float], str]) -> str:
    if math.isnan(low) or math.isnan(figure):
        return ""
    if math.isinf(figure):
        return "the reference has none"
    if math.isinf(high):
        return f"{show(figure)} ({f'{show(low)} or more' if low else 'too uncertain to bound'})"
    return f"{show(figure)} ({show(low)} to {show(high)})"


def _number(value: float) -> str:
    return "infinite" if math.isinf(value) else short_number(value)


def _range(low: float, high: float) -> str:
    if math.isnan(low):
        return ""
    return percent(low) if low == high else f"{percent(low)} to {percent(high)}"


def _premises(record: Record, wording: Wording) -> list[str]:
    """What a proof of no recourse depends on, beyond the user's own constraints."""
    inferred = record.options.get("inferred") or {}
    layers = [inferred, *record.options["constraints"]]
    fixed = {str(name) for layer in layers for name in layer.get("immutable", ())}
    ranges = [
        f"{wording.name(feature.name)} {plain_number(feature.low)} to {plain_number(feature.high)}"
        for at, feature in enumerate(record.features)
        if feature.kind is Kind.NUMBER
        and str(feature.name) not in fixed
        and at not in record.derived
    ]
    said = []
    if ranges:
        said.append(
            "Unless bounds say otherwise, a proof of no recourse covers only the training range: "
            f"{listed(ranges, most=_RANGES_SHOWN)}."
        )
    limits = {**inferred, "sentinels": record.options.get("sentinels")}
    stated = [
        f"{name} {json.dumps(limit, ensure_ascii=False)}" for name, limit in limits.items() if limit
    ]
    if stated:
        said.append(
            escaped(f"It also rests on these inferred limits and codes: {'; '.join(stated)}.")
        )
    return said


def notes(statistics: Statistics, groups: Groups) -> list[str]:
    columns, ends = statistics.columns, statistics.record.termination[statistics.refused]
    proved, unknown = int(columns["infeasible"].sum()), int(columns["not_found"].sum())
    said = ["Cost is the distance to the nearest answer found, in scaled units."]
    if proved or unknown:
        said.append(
            f"Without an answer: {counted(proved + unknown, 'refused row')}. Each counts at an "
            'infinite cost, except in "median if found".'
        )
    if proved:
        said += _premises(statistics.record, groups.wording)
    if unknown:
        said.append(
            f"For {unknown:,} of them the search found none and proved nothing. They may have "
            "recourse, so the share without it is a range, and costs may be overstated."
        )
    if late := int(np.count_nonzero(ends == Termination.OUT_OF_TIME)):
        said.append(f"The time limit stopped the search of {counted(late, 'row')}.")
    if fragile := int(np.count_nonzero(ends == Termination.FRAGILE)):
        said.append(f"Counted as found, though short of robust: {counted(fragile, 'answer')}.")
    is_uniform = np.isin(columns["no_recourse_possible"], (0, 1))
    if is_uniform.any() and (np.abs(columns["no_recourse_gap"]) > 0).any():
        said.append(
            "Where all of a group's refused rows have an answer, or none has, resampling shows no "
            "error in its share without recourse, so the gap's interval is too narrow. "
            f"That is so for: {groups.listing(is_uniform)}."
        )
    if columns["small"].any():
        which = groups.listing(columns["small"])
        said.append(
            f"* Under {LEAST_REFUSED} refused rows, too few for a sound comparison: {which}."
        )
    return said
