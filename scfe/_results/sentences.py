"""Each row's answer in words: what to change, and what follows from it."""

from __future__ import annotations

import math

import numpy as np

from scfe._goal import Range
from scfe._results.clauses import Clauses
from scfe._results.failures import failures
from scfe._results.letter import Wording
from scfe._results.record import STATUSES, Record, Termination, in_order_of_importance
from scfe._results.wording import counted, exact, listed, percent

_MOST_SPELLED_OUT = 8  # changes of one row; past it a sentence gives the count and a few names
_NAMES_SHOWN = 3
_PLAIN = Wording.read()


def headline(record: Record) -> str:
    """Such as '12 rows: 11 found, 1 infeasible'."""
    counts = np.bincount(record.status_codes, minlength=len(STATUSES)).tolist()
    parts = [f"{n:,} {status}" for status, n in zip(STATUSES, counts, strict=True) if n]
    return counted(len(record), "row") + (f": {', '.join(parts)}" if parts else "")


def sentences(record: Record, letter: Wording | None = None) -> list[str]:
    """One short paragraph for each row.

    A letter has every change, the most important first, in readable numbers and ranges.
    Without one the text is for the user of the explainer: it keeps the columns' order, and each new
    value is exact.
    """
    if letter:
        letter.check(record)
    wording = (letter or _PLAIN).with_places(record)
    clauses = Clauses(record, wording, is_letter=bool(letter))
    follows = record.is_side_effect.tolist()
    phrases = clauses.phrases
    order = in_order_of_importance(record).tolist() if letter else range(len(phrases))
    starts = np.searchsorted(record.changes.rows, np.arange(len(record) + 1)).tolist()
    texts = failures(record, wording)
    for row in np.flatnonzero(record.valid).tolist():
        entries, goal = order[starts[row] : starts[row + 1]], wording.goal(record.target[row])
        own = [entry for entry in entries if not follows[entry]]
        if not own:
            parts = [_nothing_to_change(wording, goal)]
        elif letter or len(own) <= _MOST_SPELLED_OUT:
            parts = [f"To {goal}, {listed([phrases[entry] for entry in own], most=len(own))}."]
        else:
            names = [wording.name(record.features[at].name) for at in record.changes.features[own]]
            some = listed(names, most=_NAMES_SHOWN)
            parts = [f"To {goal}, change {len(own):,} features: {some}, all listed by changes()."]
        if effects := [phrases[entry] for entry in entries if follows[entry]]:
            most = len(effects) if letter else _MOST_SPELLED_OUT
            parts.append(f"As a result, {listed(effects, most=most)}.")
        points = [clauses.points[entry] for entry in own if entry in clauses.points]
        if points and wording.figures:
            subject = "value is" if len(points) == 1 else "values are"
            parts.append(f"The suggested {subject} {listed(points, most=len(points))}.")
        texts[row] = " ".join(filter(None, parts + _remarks(record, row, wording.figures)))
    return [texts[row] for row in range(len(record))]


def _nothing_to_change(wording: Wording, goal: str) -> str:
    if wording.outcome:
        return f"Nothing needs to change to {goal}."
    return f"Nothing needs to change: this row already gets{goal.removeprefix('get')}."


def _remarks(record: Record, row: int, figures: bool) -> list[str]:
    """What follows the changes. Without figures it names no setting either."""
    changed, termination = bool(record.n_changes[row]), int(record.termination[row])
    parts = [_outcome(record, row, changed), _plausibility(record, row, changed)] if figures else []
    if termination == Termination.IMPLAUSIBLE and figures:
        floor = record.options.get("min_plausibility")
        option = "min_plausibility" if floor is None else f"min_plausibility={floor}"
        parts.append(f"That is under {option}: lower it, or allow more change.")
    if termination == Termination.FRAGILE:
        parts.append("This may be only just enough.")
        if figures:
            parts.append("No answer that meets robust was found: ask less, or allow more change.")
    return parts


def _outcome(record: Record, row: int, changed: bool) -> str:
    verb = "becomes" if changed else "is"
    probability = float(record.figures["probability"][row])
    if not math.isnan(probability):
        return f"The probability {verb} {percent(probability)}."
    prediction = float(record.figures["prediction"][row])
    if not math.isnan(prediction):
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
