"""Each row's answer in words."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from scfe._features.feature import Feature, Kind
from scfe._goal import Range
from scfe._results.cells import moves_by_feature
from scfe._results.failure_messages import outside_bounds, why_no_answer
from scfe._results.record import Record, Termination
from scfe._results.wording import (
    counted,
    exact,
    feature_name,
    goal_name,
    listed,
    old_number,
    percent,
    quoted,
)

MOST_SPELLED_OUT = 8  # changes of one row; past it a sentence gives the count and a few names
_NAMES_SHOWN = 3


def sentences(record: Record) -> list[str]:
    """One short paragraph for each row."""
    steps = _steps(record)
    starts = np.searchsorted(record.changes.rows, np.arange(len(record) + 1)).tolist()
    messages: dict[tuple[int, Any], str] = {}
    outside = outside_bounds(record)
    texts = []
    for row, termination in enumerate(record.termination.tolist()):
        target = record.target[row]
        if termination <= Termination.IMPLAUSIBLE:
            span = slice(starts[row], starts[row + 1])
            texts.append(_answer(record, row, _opening(record, goal_name(target), steps, span)))
            continue
        if (termination, target) not in messages:
            messages[termination, target] = why_no_answer(
                record, Termination(termination), goal_name(target)
            )
        texts.append(messages[termination, target] + outside.get(row, ""))
    return texts


def _steps(record: Record) -> list[str]:
    """A phrase for each change."""
    steps = [""] * len(record.changes.rows)
    for feature, entries, olds, news in moves_by_feature(record):
        name = feature_name(feature.name)
        if olds.dtype in (np.float64, np.int64):  # Python's own numbers print alike, and sooner
            olds, news = olds.astype(object), news.astype(object)
        for entry, old, new in zip(entries.tolist(), olds, news, strict=True):
            steps[entry] = _step(feature, name, old, new)
    return steps


def _step(feature: Feature, name: str, old: Any, new: Any) -> str:
    if feature.kind is not Kind.NUMBER:
        return f"change {name} from {quoted(old)} to {quoted(new)}"
    # Only `new` itself passed the model and the constraints, so it is never rounded.
    return f"{'raise' if new > old else 'lower'} {name} from {old_number(old, new)} to {exact(new)}"


def _opening(record: Record, goal: str, steps: list[str], span: slice) -> str:
    count = span.stop - span.start
    if not count:
        return f"Nothing needs to change: this row already gets {goal}."
    if count <= MOST_SPELLED_OUT:
        return f"To get {goal}, {listed(steps[span])}."
    names = [feature_name(record.features[at].name) for at in record.changes.features[span]]
    return (
        f"To get {goal}, change {counted(count, 'feature')}: "
        f"{listed(names, most=_NAMES_SHOWN)}, all listed by changes()."
    )


def _answer(record: Record, row: int, opening: str) -> str:
    changed = bool(record.n_changes[row])
    parts = [opening, _outcome(record, row, changed), _typicality(record, row, changed)]
    if record.termination[row] == Termination.IMPLAUSIBLE:
        parts.append(_under_floor(record))
    return " ".join(part for part in parts if part)


def _outcome(record: Record, row: int, changed: bool) -> str:
    verb = "becomes" if changed else "is"
    probability, prediction = (
        float(record.figures["probability"][row]),
        float(record.figures["prediction"][row]),
    )
    if not math.isnan(probability):
        return f"The probability {verb} {percent(probability)}."
    if not math.isnan(prediction):
        return f"The prediction {verb} {_inside(prediction, record.target[row])}."
    return ""


def _inside(prediction: float, target: Range) -> str:
    """The prediction, shortened only as far as it still reads as inside the target."""
    for digits in range(5, 17):
        rounded = float(f"{prediction:.{digits}g}")
        if target.low <= rounded <= target.high:
            return exact(rounded)
    return exact(prediction)


def _typicality(record: Record, row: int, changed: bool) -> str:
    quantile = float(record.figures["plausibility"][row])
    if math.isnan(quantile):
        return ""
    subject = "The new row" if changed else "The row"
    if quantile == 0:
        return f"{subject} is less typical than any of the target's training rows."
    return f"{subject} is more typical than {percent(quantile, 0)} of the target's training rows."


def _under_floor(record: Record) -> str:
    floor = record.options.get("min_plausibility")
    option = "min_plausibility" if floor is None else f"min_plausibility={floor}"
    return f"That is under {option}: lower it, or allow more change."
