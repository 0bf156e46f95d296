"""The user's own words for the outcome, the columns, their levels and their numbers."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from string import Formatter
from typing import Any

import numpy as np

from scfe._features.feature import Kind
from scfe._results.amounts import NumberFormat
from scfe._results.record import Record
from scfe._results.wording import as_text, escaped, feature_name, goal_name, listed, quoted
from scfe._tables.names import suggestion

_CLAUSES = "raise", "lower", "change", "fill"


@dataclass(frozen=True)
class Wording:
    """The arguments of `Explanations.sentences`, checked. Columns are keyed by their text."""

    outcome: str | dict[Any, str] | None
    names: dict[str, str]
    levels: dict[str, dict[Any, str]]
    formats: dict[str, NumberFormat]
    figures: bool
    phrases: dict[str, dict[str, str]]

    @classmethod
    def read(
        cls,
        outcome: Any = None,
        names: Any = None,
        levels: Any = None,
        formats: Any = None,
        figures: Any = True,
        phrases: Any = None,
    ) -> Wording:
        if not isinstance(figures, bool | np.bool_):
            raise TypeError(f"figures must be True or False, not {figures!r}.")
        if outcome is not None:
            outcome = (_texts if hasattr(outcome, "items") else _text)("outcome", outcome)
        return cls(
            outcome,
            {str(key): text for key, text in _texts("names", names).items()},
            {str(key): _texts(at, words) for at, key, words in _entries("levels", levels)},
            {str(k): NumberFormat.parse(text, at) for at, k, text in _entries("formats", formats)},
            bool(figures),
            {str(key): _phrases(at, texts) for at, key, texts in _entries("phrases", phrases)},
        )

    def check(self, record: Record, also: Sequence[Hashable] = ()) -> None:
        """Refuse words that would be ignored, or that would tell some rows the wrong outcome.

        `also` are further names that the words may be for.
        """
        columns = record.factuals.labels
        known = dict.fromkeys(map(str, [*(f.name for f in record.features), *columns, *also]))
        for option in ("names", "levels", "formats", "phrases"):
            for name in getattr(self, option):
                if name not in known:
                    hint = suggestion(name, list(known))
                    raise ValueError(f"{option} has {name!r}, which is not a column. {hint}")
        for feature in record.features:
            if feature.kind is not Kind.NUMBER and str(feature.name) in self.formats:
                raise ValueError(f"formats is for numbers, and {feature.name!r} has levels.")
        targets = dict.fromkeys(record.target.tolist())
        if isinstance(self.outcome, str) and record.options.get("target", True) is None:
            raise ValueError(
                "No target was given, so each row aims at a class that it does not have, and one "
                "outcome could name the wrong one. Name a target, or give {target: outcome}."
            )
        if isinstance(self.outcome, str) and len(targets) > 1:
            raise ValueError(
                f"These rows have different targets ({listed(list(map(quoted, targets)))}), so "
                "one outcome cannot suit them all. Explain one target, or give {target: outcome}."
            )
        for target in targets:
            if isinstance(self.outcome, dict) and _looked_up(self.outcome, target) is None:
                raise ValueError(f"outcome has no words for the target {quoted(target)}.")

    def with_places(self, record: Record) -> Wording:
        """The same, with each changed cell of a series or an image named by its place."""
        shape = record.factuals.row_shape
        changed = np.unique(record.changes.features).tolist() if len(shape) > 1 else []
        names = [record.features[at].name for at in changed]
        places = {str(name): feature_name(name, shape) for name in names}
        return replace(self, names=places | self.names) if places else self

    def goal(self, target: Any) -> str:
        """The target as it follows "To" in a sentence."""
        given = self.outcome
        words = _looked_up(given, target) if isinstance(given, dict) else given
        return words or f"get {goal_name(target)}"

    def name(self, name: Hashable) -> str:
        return self.names.get(str(name)) or feature_name(name)

    def level(self, column: Hashable, value: Any) -> str | None:
        """The user's words for a cell, if they gave any."""
        words = self.levels.get(str(column))
        return _looked_up(words, value) if words else None


def _looked_up(words: Mapping[Any, str], value: Any) -> str | None:
    """By the value, or else by its text, since the keys of TOML and JSON are all text."""
    text = as_text(value)
    forms = (value, text, text.lower() if isinstance(value, bool | np.bool_) else str(value))
    return next((words[form] for form in forms if form in words), None)


def _entries(option: str, given: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each key and value, after the name that an error gives to that entry."""
    if given is not None and not hasattr(given, "items"):
        raise TypeError(f"{option} must be a dict, not {given!r:.60}.")
    for key, value in () if given is None else given.items():
        yield f"{option}[{key!r}]", key, value


def _texts(option: str, given: Any) -> dict[Any, str]:
    return {key: _text(at, text) for at, key, text in _entries(option, given)}


def _phrases(option: str, given: Any) -> dict[str, str]:
    phrases = _texts(option, given)
    for key, text in phrases.items():
        if key not in _CLAUSES:
            raise ValueError(
                f"{option} has {key!r}, which is no clause. {suggestion(key, _CLAUSES)}"
            )
        try:
            fields = [part[1:] for part in Formatter().parse(text) if part[1] is not None]
        except ValueError:
            fields = [("", "", None)]
        if not set(fields) <= {("old", "", None), ("new", "", None)}:
            raise ValueError(
                f"{option}[{key!r}] may hold {{old}} and {{new}}, and no other braces: {text!r}."
            )
    return phrases


def _text(option: str, given: Any) -> str:
    if not isinstance(given, str):
        raise TypeError(f"{option} must be text, not {given!r:.60}.")
    if not given.strip():
        raise ValueError(f"{option} is blank.")
    return escaped(given)
