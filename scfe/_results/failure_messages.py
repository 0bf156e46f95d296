"""Why a row has no answer, and which of the options in force the user could relax."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from scfe._features.feature import Feature, Kind
from scfe._results.record import Limit, Record, Termination
from scfe._results.wording import feature_name, listed
from scfe._tables.storage import missing_cells

_LIMITING_RULES = (
    "immutable",
    "increase_only",
    "decrease_only",
    "bounds",
    "max_step",
    "multiple_of",
    "allowed",
)

_WORDS = {
    Termination.NOT_FOUND: "No way to get {goal} was found, though one may exist. {advice}",
    Termination.OUT_OF_TIME: "Time ran out before a way to get {goal} was found. Raise time_limit.",
    Termination.NO_MORE: "No further way to get {goal} was found with other features. {advice}",
    Termination.UNCONFIRMED: (
        "The search found a way to get {goal}, but the model did not confirm it. "
        "Check that the model gives a row the same output every time."
    ),
    Termination.NO_MOVE: "This row cannot get {goal}: the constraints let nothing change. {advice}",
    Termination.STUCK: (
        "This row cannot get {goal}: a value lies outside its bounds and may not move inside. "
        "Widen those bounds, or let that feature move."
    ),
    Termination.TOO_MANY_FORCED: (
        "This row cannot get {goal}: moving its values inside their bounds takes more change "
        "than is allowed. Widen the bounds, or allow more change."
    ),
    Termination.PROVED: "This row cannot get {goal}: no allowed change is enough. {advice}",
}


def why_no_answer(record: Record, termination: Termination, goal: str) -> str:
    remedies = _looser_rules(record)
    if termination is not Termination.NO_MOVE or record.options.get("max_changes") == 0:
        remedies = _looser_search(record, termination) + remedies
    return _WORDS[termination].format(goal=goal, advice=f"Try {listed(remedies, 'or')}.")


def _looser_search(record: Record, termination: Termination) -> list[str]:
    options, remedies = record.options, []
    cap = options.get("max_changes")
    if isinstance(cap, int) and cap < len(record.features):
        remedies.append(f"raising max_changes (now {cap})")
    if Limit.BALL in record.limits:
        remedies.append("widening the LpBall")
    if options.get("threshold") is not None:
        remedies.append(f"lowering threshold (now {options['threshold']})")
    if termination is not Termination.PROVED and Limit.MODEL_CALLS in record.limits:
        remedies.append("raising max_model_calls")
    return remedies


def _looser_rules(record: Record) -> list[str]:
    layers = record.options.get("constraints") or []
    rules = [rule for rule in _LIMITING_RULES if any(layer.get(rule) for layer in layers)]
    remedies = [f"relaxing the constraints ({', '.join(rules)})"] if rules else []
    if "bounds" not in rules:
        remedies.append("setting bounds wider than the training range")
    return remedies


def outside_bounds(record: Record) -> dict[int, str]:
    """For each row that its bounds defeat, a sentence naming the features that start outside."""
    rows = np.flatnonzero(
        np.isin(record.termination, (Termination.STUCK, Termination.TOO_MANY_FORCED))
    )
    names: dict[int, dict[str, None]] = {}
    for feature, low, high in _named_bounds(record) if len(rows) else ():
        cells = record.factuals.column(feature.columns[0])[rows]
        values = np.where(missing_cells(cells), np.nan, cells).astype(np.float64)
        for row in rows[(values < low) | (values > high)].tolist():
            names.setdefault(row, {})[feature_name(feature.name)] = None
    return {row: f" Outside their bounds: {listed(list(found))}." for row, found in names.items()}


def _named_bounds(record: Record) -> Iterator[tuple[Feature, float, float]]:
    numbers = {str(f.name): f for f in record.features if f.kind is Kind.NUMBER}
    for layer in record.options.get("constraints") or []:
        bounds = layer.get("bounds")
        for name, (low, high) in bounds.items() if isinstance(bounds, dict) else ():
            if name in numbers:
                ends = (np.nan if end is None else float(end) for end in (low, high))
                yield numbers[name], next(ends), next(ends)
