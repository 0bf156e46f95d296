"""Each row's answer in words: what to change, and what follows from it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from scfe._features.feature import Feature, Kind
from scfe._goal import Range
from scfe._results.amounts import move_texts, value_text
from scfe._results.failures import failures
from scfe._results.letter import Wording
from scfe._results.record import (
    STATUSES,
    Record,
    Termination,
    changes_by_feature,
    in_order_of_importance,
)
from scfe._results.wording import counted, exact, listed, old_number, percent, quoted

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

    A letter has every change, the most important first, in readable numbers. Without one the text
    is for the user of the explainer: it keeps the columns' order, and each new value is exact.
    """
    if letter:
        letter.check(record)
    wording = letter or _PLAIN
    phrases, follows = _phrases(record, letter), record.is_side_effect.tolist()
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
        texts[row] = " ".join(filter(None, parts + _remarks(record, row, wording.figures)))
    return [texts[row] for row in range(len(record))]


def _nothing_to_change(wording: Wording, goal: str) -> str:
    if wording.outcome:
        return f"Nothing needs to change to {goal}."
    return f"Nothing needs to change: this row already gets{goal.removeprefix('get')}."


def _phrases(record: Record, letter: Wording | None) -> list[str]:
    """A phrase for each change."""
    phrases, filled = [""] * len(record.changes.rows), record.is_filled.tolist()
    for feature, entries, olds, news in changes_by_feature(record):
        words = _FeatureWords(feature, letter, bool(record.is_side_effect[entries[0]]))
        if olds.dtype in (np.float64, np.int64):  # Python's numbers give the same text, faster
            olds, news = olds.astype(object), news.astype(object)
        for entry, old, new in zip(entries.tolist(), olds, news, strict=True):
            phrases[entry] = words.filling(new) if filled[entry] else words.move(old, new)
    return phrases


class _FeatureWords:
    """Phrases for the changes of one feature, which are side effects if it `follows` others."""

    def __init__(self, feature: Feature, letter: Wording | None, follows: bool) -> None:
        self._feature, self._wording, self._follows = feature, letter or _PLAIN, follows
        self._name = self._wording.name(feature.name)
        self._format = self._wording.formats.get(str(feature.name))
        self._is_exact = letter is None and not follows

    def _value(self, cell: Any) -> str:
        if words := self._wording.level(self._feature, cell):
            return words
        if self._feature.kind is not Kind.NUMBER:
            return quoted(cell)
        return exact(cell) if self._is_exact else value_text(cell, self._format)

    def filling(self, new: Any) -> str:
        if self._follows:
            return f"{self._name} becomes {self._value(new)}"
        return f"have {self._name} on record as {self._value(new)}"

    def move(self, old: Any, new: Any) -> str:
        feature, level = self._feature, self._wording.level
        if feature.kind is not Kind.NUMBER or level(feature, old) or level(feature, new):
            own, effect, start, end = "change", "goes", self._value(old), self._value(new)
        else:
            own, effect = ("raise", "rises") if new > old else ("lower", "falls")
            if self._is_exact:
                start, end = old_number(old, new), exact(new)
            else:
                start, end = move_texts(old, new, self._format, follows=self._follows)
                if self._format and self._format.after.startswith(" "):  # from 3 to 5 months
                    start = start.removesuffix(self._format.after)
        subject = f"{self._name} {effect}" if self._follows else f"{own} {self._name}"
        return f"{subject} from {start} to {end}"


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
