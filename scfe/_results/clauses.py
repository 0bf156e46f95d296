"""Each change in words: its old value, and its new one or the range around that."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from scfe._features.feature import Feature, Kind
from scfe._results.amounts import move_texts, range_texts, value_text
from scfe._results.letter import Wording
from scfe._results.record import (
    HIGH,
    LOW,
    OPEN_HIGH,
    OPEN_LOW,
    Record,
    changes_by_feature,
    range_ends,
)
from scfe._results.wording import exact, old_number, quoted
from scfe._tables.storage import is_missing

_EFFECTS = {"raise": "rises", "lower": "falls", "change": "goes"}


class _Span(NamedTuple):
    """A range in the user's own values, and whether each end is open."""

    low: Any
    high: Any
    open_low: bool
    open_high: bool


class Clauses:
    """`phrases` has one for each change. Where that gives a range, `points` names its new value."""

    def __init__(self, record: Record, wording: Wording, is_letter: bool) -> None:
        self.phrases, self.points = [""] * len(record.changes.rows), dict[int, str]()
        filled, ranges = record.is_filled.tolist(), record.ranges if is_letter else None
        is_wide = is_vague = np.zeros(len(filled), dtype=bool)
        if ranges is not None:
            is_wide = ranges[:, LOW] < ranges[:, HIGH]
            # A side effect with no known bounds may vary with any range of its row.
            is_vague = np.isin(record.changes.rows, record.changes.rows[is_wide])
            is_vague &= record.is_side_effect & np.isnan(ranges[:, LOW])
        for move in changes_by_feature(record):
            follows = bool(record.is_side_effect[move.entries[0]])
            words = _FeatureWords(move.feature, wording, follows, is_letter)
            columns = [move.old, move.new, *(() if ranges is None else range_ends(record, move))]
            # Python's numbers give the same text, faster.
            columns = [
                c.astype(object) if c.dtype in (np.float64, np.int64) else c for c in columns
            ]
            for entry, old, new, *ends in zip(move.entries.tolist(), *columns, strict=True):
                span = None
                if ranges is not None and is_wide[entry]:
                    is_open = ranges[entry, [OPEN_LOW, OPEN_HIGH]] == 1
                    span = _Span(ends[0], ends[1], is_open[0], is_open[1])
                    self.points[entry] = words.point(old, new, filled[entry])
                if is_vague[entry]:
                    self.phrases[entry] = words.some_change()
                elif filled[entry]:
                    self.phrases[entry] = words.filling(old, new, span)
                else:
                    self.phrases[entry] = words.move(old, new, span)


class _FeatureWords:
    """Phrases for the changes of one feature, which are side effects if it `follows` others."""

    def __init__(self, feature: Feature, wording: Wording, follows: bool, is_letter: bool) -> None:
        self._feature, self._wording, self._follows = feature, wording, follows
        self._name = wording.name(feature.name)
        self._format = wording.formats.get(str(feature.name))
        self._phrases = {} if follows else wording.phrases.get(str(feature.name), {})
        self._is_exact = not (is_letter or follows)

    def some_change(self) -> str:
        return f"{self._name} changes too"

    def point(self, old: Any, new: Any, is_filled: bool) -> str:
        is_amount = not (is_filled or self._has_words(new))
        value = move_texts(old, new, self._format)[1] if is_amount else self._value(new)
        return f"{value} for {self._name}"

    def filling(self, old: Any, new: Any, span: _Span | None) -> str:
        end = self._value(new) if span is None else self._range(None, span)[1]
        if self._follows:
            return f"{self._name} becomes {end}"
        if "fill" in self._phrases:
            start = "no value" if is_missing(old) else self._value(old)
            return self._phrases["fill"].format(old=start, new=end)
        return f"provide {self._name} (it would need to be {end})"

    def move(self, old: Any, new: Any, span: _Span | None) -> str:
        has_words = self._has_words(old, new)
        verb = "change" if has_words else "raise" if new > old else "lower"
        if span is not None and self._follows:
            if span.low <= old <= span.high:
                return self.some_change()
            span = span._replace(open_low=span.high < old, open_high=span.low > old)
        if span is not None:
            start, end = self._range(old, span)
        elif has_words:
            start, end = self._value(old), self._value(new)
        elif self._is_exact:
            start, end = old_number(old, new), exact(new)
        else:
            start, end = move_texts(old, new, self._format, follows=self._follows)

        way = verb
        if self._feature.kind is not Kind.CATEGORY and self._phrases:
            rank = self._feature.levels.index if self._feature.levels else float
            way = "raise" if rank(new) > rank(old) else "lower"
        own = self._phrases.get(way, self._phrases.get("change"))
        if own is not None:
            return own.format(old=start, new=end)
        subject = f"{self._name} {_EFFECTS[verb]}" if self._follows else f"{verb} {self._name}"
        return f"{subject} from {start if has_words else self._without_unit(start)} to {end}"

    def _has_words(self, *cells: Any) -> bool:
        """Whether any of these is a level, or a number that the user has named."""
        named = (self._wording.level(self._feature.name, cell) for cell in cells)
        return self._feature.kind is not Kind.NUMBER or any(named)

    def _value(self, cell: Any) -> str:
        if words := self._wording.level(self._feature.name, cell):
            return words
        if self._feature.kind is not Kind.NUMBER:
            return quoted(cell)
        return exact(cell) if self._is_exact else value_text(cell, self._format)

    def _range(self, old: Any, span: _Span) -> tuple[str, str]:
        """The old value, if there is one, and the range as it follows "to"."""
        cells = old, span.low, span.high
        if self._feature.kind is Kind.NUMBER:
            texts = range_texts(old, span.low, span.high, self._format, bounds=self._follows)
            named = (
                cell is not None and self._wording.level(self._feature.name, cell) for cell in cells
            )
            start, low, high = (words or text for words, text in zip(named, texts, strict=True))
        else:
            start, low, high = map(self._value, cells)
        if span.open_low and span.open_high:
            return start, "any value"
        if span.open_high:
            return start, f"at least {low}"
        if span.open_low:
            return start, f"{high} or less"
        return start, f"between {self._without_unit(low)} and {high}"

    def _without_unit(self, text: str) -> str:
        """For the first of two amounts, as in "from 3 to 5 months"."""
        has_unit = self._format and self._format.after.startswith(" ")
        return text.removesuffix(self._format.after) if self._format and has_unit else text
