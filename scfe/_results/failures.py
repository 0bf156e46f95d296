"""The sentences for rows without an answer: why nothing works, and what to relax."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from scfe._features.feature import Feature, Kind
from scfe._goal import Range
from scfe._results.letter import Wording
from scfe._results.record import Limit, Record, Termination
from scfe._results.wording import escaped, listed, percent, unquoted
from scfe._tables.storage import missing_cells

_FEW_NAMES = 3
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

# What happened, and what the user of the explainer can do about it.
_MESSAGES = {
    Termination.NOT_FOUND: ("No way to {goal} was found, though one may exist.", "{advice}"),
    Termination.OUT_OF_TIME: (
        "Time ran out before a way to {goal} was found.",
        "Raise time_limit.",
    ),
    Termination.NO_MORE: ("No further way to {goal} was found with other features.", "{advice}"),
    Termination.UNCONFIRMED: (
        "The search found a way to {goal}, but the model did not confirm it.",
        "Check that the model gives a row the same output every time.",
    ),
    Termination.NO_MOVE: ("{cannot}: the constraints let nothing change.", "{advice}"),
    Termination.STUCK: (
        "{cannot}: a value lies outside its bounds and may not move inside.",
        "Widen those bounds, or let that feature move.",
    ),
    Termination.TOO_MANY_FORCED: (
        "{cannot}: moving its values inside their bounds takes more change than is allowed.",
        "Widen the bounds, or allow more change.",
    ),
    Termination.PROVED: ("{cannot}: no allowed change is enough.", "{advice}"),
}
_UNMET_CONDITION = (
    "{cannot}: no allowed change meets a condition of the decision.",
    "Let its columns move, or allow more change.",
)
# For the person, who knows nothing of the search, or of the constraints within which a proof holds.
_NOTHING_IS_ENOUGH = "None of the changes that were considered is enough to {goal}."
_NOTHING_KNOWN = "We cannot name a change that would be enough to {goal}."
_NOTHING_FURTHER = "We cannot name another way to {goal}."


def failures(record: Record, wording: Wording) -> dict[int, str]:
    """The text of each row that has no answer. Without figures it names no setting either."""
    rows = np.flatnonzero(~record.valid).tolist()
    if not rows:
        return {}
    notes = _left_as_they_are(record, wording)
    if wording.figures:
        notes |= _outside_bounds(record, wording)
    messages: dict[tuple[Termination, Any, bool], str] = {}
    texts, narrow_dtypes = {}, _narrow_dtypes(record, wording)
    for row in rows:
        has_obstacle = not math.isnan(record.figures["obstacle"][row])
        key = Termination(record.termination[row]), record.target[row], has_obstacle
        if key not in messages:
            messages[key] = _message(record, wording, *key)
        details = ""
        if wording.figures:
            details = _obstacle(record, row) + _nearest(record, row) + narrow_dtypes
        texts[row] = messages[key] + details + notes.get(row, "")
    return texts


def _narrow_dtypes(record: Record, wording: Wording) -> str:
    names = [wording.name(name) for name in record.options.get("narrow_columns") or ()]
    if not names:
        return ""
    return (
        f" The dtype of {listed(names)} cannot hold every value that it may take, so some were "
        "not tried."
    )


def _obstacle(record: Record, row: int) -> str:
    at = float(record.figures["obstacle"][row])
    if math.isnan(at):
        return ""
    kind = "the derived column " if at < len(record.derived) else ""
    return f" What stands in the way: {kind}{escaped(record.relations[int(at)])}."


def _nearest(record: Record, row: int) -> str:
    nearest = float(record.figures["nearest"][row])
    if math.isnan(nearest):
        return ""
    if isinstance(record.target[row], Range):
        return f" The nearest prediction that the search met was {nearest:.5g}."
    return f" The best probability that the search met was {percent(nearest)}."


def _message(
    record: Record, wording: Wording, termination: Termination, target: Any, has_obstacle: bool
) -> str:
    remedies = _looser_rules(record, wording)
    if termination is not Termination.NO_MOVE or record.options.get("max_changes") == 0:
        remedies = _looser_search(record, termination) + remedies
    goal, (event, remedy) = wording.goal(target), _MESSAGES[termination]
    if has_obstacle and termination in (Termination.STUCK, Termination.TOO_MANY_FORCED):
        event, remedy = _UNMET_CONDITION
    if not wording.figures:
        unproved = _NOTHING_FURTHER if termination is Termination.NO_MORE else _NOTHING_KNOWN
        event = _NOTHING_IS_ENOUGH if termination.status == "infeasible" else unproved
    cannot = f"There is no way to {goal}" if wording.outcome else f"This row cannot {goal}"
    template = f"{event} {remedy}" if wording.figures else event
    return template.format(goal=goal, cannot=cannot, advice=f"Try {listed(remedies, 'or')}.")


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


def _looser_rules(record: Record, wording: Wording) -> list[str]:
    given = record.options.get("constraints") or []
    rules = [rule for rule in _LIMITING_RULES if any(_is_set(each, rule) for each in given)]
    fixed = [wording.name(name) for name in _listed_in(record, "immutable")]
    if 0 < len(fixed) <= _FEW_NAMES:
        rules[0] = f"immutable {listed(fixed)}"
    remedies = [f"relaxing the constraints ({'; '.join(rules)})"] if rules else []
    if inferred := record.options.get("inferred"):
        remedies.append(
            f"overruling what was inferred ({'; '.join(map(str, inferred))}: see features_)"
        )
    if "bounds" not in rules:
        remedies.append("setting bounds wider than the training range")
    return remedies


def _is_set(constraints: dict[str, Any], rule: str) -> bool:
    return bool(constraints.get(rule)) or (rule == "mutable" and constraints.get(rule) == [])


def _listed_in(record: Record, option: str) -> list[Any]:
    """The names in one list of the constraints, each once."""
    lists = (each.get(option) for each in record.options.get("constraints") or [])
    return list({str(n): n for names in lists if isinstance(names, list) for n in names}.values())


def _left_as_they_are(record: Record, wording: Wording) -> dict[int, str]:
    """For each row that the model keeps refusing, a sentence naming what scfe could not move."""
    is_refused = np.isin(
        record.termination, (Termination.NOT_FOUND, Termination.NO_MOVE, Termination.PROVED)
    )
    fixed = [wording.name(name) for name in record.options.get("fixed_columns") or ()]
    names = {row: fixed.copy() for row in np.flatnonzero(is_refused).tolist()}
    to_fill: dict[int, list[str]] = {}
    fillable, immutable = (set(map(str, _listed_in(record, o))) for o in ("fillable", "immutable"))
    immutable.update(map(str, (record.options.get("inferred") or {}).get("immutable") or ()))
    for position, feature in enumerate(record.features if names else ()):
        cells, name = record.factuals.column(feature.columns[0]), wording.name(feature.name)
        absent, missing = record.absent_cells(feature), missing_cells(cells)
        if str(feature.name) not in fillable:  # or else the search has tried to fill it
            can_fill = str(feature.name) not in immutable and position not in record.derived
            for row in np.flatnonzero(is_refused & absent).tolist():
                cause = "missing" if missing[row] else f"the code {unquoted(cells[row])}"
                names[row].append(f"{name} ({cause})")
                if can_fill and (wording.figures or missing[row]):  # a code may be a full answer
                    to_fill.setdefault(row, []).append(name)
        if feature.kind is Kind.ORDINAL:
            for row in np.flatnonzero(is_refused & ~absent).tolist():
                if cells[row] not in feature.levels:
                    names[row].append(f"{name} (an unknown level)")
    if not wording.figures:
        return {
            row: f" No value is on record for {listed(found, 'or')}."
            for row, found in to_fill.items()
        }
    hint = " To let an answer supply a value, list the column in fillable."
    return {
        row: f" This leaves out {listed(found)}, which scfe cannot change.{hint * (row in to_fill)}"
        for row, found in names.items()
        if found
    }


def _outside_bounds(record: Record, wording: Wording) -> dict[int, str]:
    """For each row that cannot get inside its bounds, a sentence naming the features outside."""
    rows = np.flatnonzero(
        np.isin(record.termination, (Termination.STUCK, Termination.TOO_MANY_FORCED))
    )
    names: dict[int, dict[str, None]] = {}
    for feature, low, high in _named_bounds(record) if len(rows) else ():
        cells = record.factuals.column(feature.columns[0])[rows]
        values = np.where(record.absent_cells(feature)[rows], np.nan, cells).astype(np.float64)
        for row in rows[(values < low) | (values > high)].tolist():
            names.setdefault(row, {})[wording.name(feature.name)] = None
    return {row: f" Outside their bounds: {listed(list(found))}." for row, found in names.items()}


def _named_bounds(record: Record) -> Iterator[tuple[Feature, float, float]]:
    numbers = {str(f.name): f for f in record.features if f.kind is Kind.NUMBER}
    for constraints in record.options.get("constraints") or []:
        bounds = constraints.get("bounds")
        for name, (low, high) in bounds.items() if isinstance(bounds, dict) else ():
            if name in numbers:
                ends = (np.nan if end is None else float(end) for end in (low, high))
                yield numbers[name], next(ends), next(ends)
