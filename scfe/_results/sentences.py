"""Each row's answer in words: what to change, or why nothing works and what to relax."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from scfe._features.feature import Feature, Kind
from scfe._goal import Range
from scfe._results.amounts import move_texts
from scfe._results.record import (
    STATUSES,
    Limit,
    Record,
    Termination,
    changes_by_feature,
)
from scfe._results.wording import (
    counted,
    escaped,
    exact,
    feature_name,
    goal_name,
    listed,
    old_number,
    percent,
    quoted,
)
from scfe._tables.storage import missing_cells

_MOST_SPELLED_OUT = 8  # changes of one row; past it a sentence gives the count and a few names
_NAMES_SHOWN = 3


_LIMITING_RULES = (
    "immutable",
    "increase_only",
    "decrease_only",
    "bounds",
    "max_step",
    "multiple_of",
    "allowed",
    "mutable",
    "derived",
    "rules",
    "combinations",
)

_FAILURE_MESSAGES = {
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


def headline(record: Record) -> str:
    """Such as '12 rows: 11 found, 1 infeasible'."""
    counts = np.bincount(record.status_codes, minlength=len(STATUSES)).tolist()
    parts = [f"{n:,} {status}" for status, n in zip(STATUSES, counts, strict=True) if n]
    return counted(len(record), "row") + (f": {', '.join(parts)}" if parts else "")


def sentences(record: Record) -> list[str]:
    """One short paragraph for each row."""
    phrases, follows = _phrases(record), record.is_side_effect.tolist()
    starts = np.searchsorted(record.changes.rows, np.arange(len(record) + 1)).tolist()
    messages: dict[tuple[int, Any], str] = {}
    notes = _outside_bounds(record) | _left_as_they_are(record)
    texts = []
    for row, termination in enumerate(record.termination.tolist()):
        target = record.target[row]
        if termination <= Termination.IMPLAUSIBLE:
            entries = range(starts[row], starts[row + 1])
            own = [entry for entry in entries if not follows[entry]]
            opening = _opening(record, goal_name(target), phrases, own)
            if effects := [phrases[entry] for entry in entries if follows[entry]]:
                opening += f" As a result, {listed(effects)}."
            texts.append(_answer(record, row, opening))
            continue
        if (termination, target) not in messages:
            messages[termination, target] = _failure_message(
                record, Termination(termination), goal_name(target)
            )
        details = _obstacle(record, row) + _nearest(record, row) + notes.get(row, "")
        texts.append(messages[termination, target] + details)
    return texts


def _phrases(record: Record) -> list[str]:
    """A phrase for each change."""
    phrases = [""] * len(record.changes.rows)
    for feature, entries, olds, news in changes_by_feature(record):
        name = feature_name(feature.name)
        if olds.dtype in (np.float64, np.int64):  # Python's numbers give the same text, faster
            olds, news = olds.astype(object), news.astype(object)
        word = _side_effect if record.is_side_effect[entries[0]] else _phrase
        for entry, old, new in zip(entries.tolist(), olds, news, strict=True):
            phrases[entry] = word(feature, name, old, new)
    return phrases


def _phrase(feature: Feature, name: str, old: Any, new: Any) -> str:
    if feature.kind is not Kind.NUMBER:
        return f"change {name} from {quoted(old)} to {quoted(new)}"
    # Only `new` itself passed the model and the constraints, so it is never rounded.
    return f"{'raise' if new > old else 'lower'} {name} from {old_number(old, new)} to {exact(new)}"


def _side_effect(feature: Feature, name: str, old: Any, new: Any) -> str:
    if feature.kind is not Kind.NUMBER:
        return f"{name} goes from {quoted(old)} to {quoted(new)}"
    start, end = move_texts(old, new, follows=True)
    return f"{name} {'rises' if new > old else 'falls'} from {start} to {end}"


def _opening(record: Record, goal: str, phrases: list[str], own: list[int]) -> str:
    count = len(own)
    if not count:
        return f"Nothing needs to change: this row already gets {goal}."
    if count <= _MOST_SPELLED_OUT:
        return f"To get {goal}, {listed([phrases[entry] for entry in own])}."
    names = [feature_name(record.features[at].name) for at in record.changes.features[own]]
    return (
        f"To get {goal}, change {counted(count, 'feature')}: "
        f"{listed(names, most=_NAMES_SHOWN)}, all listed by changes()."
    )


def _answer(record: Record, row: int, opening: str) -> str:
    changed = bool(record.n_changes[row])
    parts = [opening, _outcome(record, row, changed), _plausibility(record, row, changed)]
    if record.termination[row] == Termination.IMPLAUSIBLE:
        floor = record.options.get("min_plausibility")
        option = "min_plausibility" if floor is None else f"min_plausibility={floor}"
        parts.append(f"That is under {option}: lower it, or allow more change.")
    return " ".join(part for part in parts if part)


def _outcome(record: Record, row: int, changed: bool) -> str:
    verb = "becomes" if changed else "is"
    if not math.isnan(probability := float(record.figures["probability"][row])):
        return f"The probability {verb} {percent(probability)}."
    if not math.isnan(prediction := float(record.figures["prediction"][row])):
        return f"The prediction {verb} {_rounded_prediction(prediction, record.target[row])}."
    return ""


def _rounded_prediction(prediction: float, target: Range) -> str:
    """The prediction, with enough digits that the rounded value is still inside the target."""
    for digits in range(5, 17):
        rounded = float(f"{prediction:.{digits}g}")
        if target.low <= rounded <= target.high:
            return exact(rounded)
    return exact(prediction)


def _plausibility(record: Record, row: int, changed: bool) -> str:
    quantile = float(record.figures["plausibility"][row])
    if math.isnan(quantile):
        return ""
    subject = "The new row" if changed else "The row"
    if quantile == 0:
        return f"{subject} is less typical than any of the target's training rows."
    return f"{subject} is more typical than {percent(quantile, 0)} of the target's training rows."


def _obstacle(record: Record, row: int) -> str:
    if math.isnan(at := float(record.figures["obstacle"][row])):
        return ""
    kind = "the derived column " if at < len(record.derived) else ""
    return f" What stands in the way: {kind}{escaped(record.relations[int(at)])}."


def _nearest(record: Record, row: int) -> str:
    if math.isnan(nearest := float(record.figures["nearest"][row])):
        return ""
    if isinstance(record.target[row], Range):
        return f" The nearest prediction that the search met was {nearest:.5g}."
    return f" The best probability that the search met was {percent(nearest)}."


def _failure_message(record: Record, termination: Termination, goal: str) -> str:
    remedies = _looser_rules(record)
    if termination is not Termination.NO_MOVE or record.options.get("max_changes") == 0:
        remedies = _looser_search(record, termination) + remedies
    return _FAILURE_MESSAGES[termination].format(goal=goal, advice=f"Try {listed(remedies, 'or')}.")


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
    given = record.options.get("constraints") or []
    rules = [rule for rule in _LIMITING_RULES if any(_is_set(each, rule) for each in given)]
    fixed = [feature_name(name) for name in _listed_in(record, "immutable")]
    if 0 < len(fixed) <= _NAMES_SHOWN:
        rules[0] = f"immutable {listed(fixed)}"
    remedies = [f"relaxing the constraints ({'; '.join(rules)})"] if rules else []
    if "bounds" not in rules:
        remedies.append("setting bounds wider than the training range")
    return remedies


def _is_set(constraints: dict[str, Any], rule: str) -> bool:
    return bool(constraints.get(rule)) or (rule == "mutable" and constraints.get(rule) == [])


def _listed_in(record: Record, option: str) -> list[Any]:
    """The names in one list of the constraints, each once."""
    lists = (each.get(option) for each in record.options.get("constraints") or [])
    return list({str(n): n for names in lists if isinstance(names, list) for n in names}.values())


def _left_as_they_are(record: Record) -> dict[int, str]:
    """For each row that the model keeps refusing, a sentence naming what scfe could not move."""
    refused = (Termination.NOT_FOUND, Termination.NO_MOVE, Termination.PROVED)
    rows = np.flatnonzero(np.isin(record.termination, refused))
    fixed = [feature_name(name) for name in record.options.get("fixed_columns") or ()]
    names = {row: fixed.copy() for row in rows.tolist()}
    table = record.factuals.take(rows)
    for feature in record.features if len(rows) else ():
        cells, name = table.column(feature.columns[0]), feature_name(feature.name)
        missing = missing_cells(cells)
        for row in rows[missing].tolist():
            names[row].append(f"{name} (missing)")
        if feature.kind is Kind.ORDINAL:
            for row, cell in zip(rows[~missing].tolist(), cells[~missing], strict=True):
                if cell not in feature.levels:
                    names[row].append(f"{name} (an unknown level)")
    return {
        row: f" This leaves out {listed(found)}, which scfe cannot change."
        for row, found in names.items()
        if found
    }


def _outside_bounds(record: Record) -> dict[int, str]:
    """For each row that cannot get inside its bounds, a sentence naming the features outside."""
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
    for constraints in record.options.get("constraints") or []:
        bounds = constraints.get("bounds")
        for name, (low, high) in bounds.items() if isinstance(bounds, dict) else ():
            if name in numbers:
                ends = (np.nan if end is None else float(end) for end in (low, high))
                yield numbers[name], next(ends), next(ends)
