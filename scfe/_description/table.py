"""`Explainer.features_`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from scfe._engine.fitted import Fitted
from scfe._features.feature import Kind
from scfe._features.precision import ANY
from scfe._infer.limits import DATE
from scfe._results.frames import frame_like, labels
from scfe._results.wording import html_table, listed, plain_number, unquoted
from scfe._rules.constraints import Constraints
from scfe._rules.relations import Function, related_names
from scfe._rules.resolved import ResolvedConstraints
from scfe._rules.rule import Derived
from scfe._tables.names import name_list

_VALUES_SHOWN = 5
_WIDEST = 40  # characters of a list of values, so that the table fits a screen
_BY_COLUMN = ("categorical", "integer", "ordinal", "one_hot_groups", "sentinels", "continuous")


class Line(NamedTuple):
    column: Hashable
    kind: str
    moves: str = "no"
    values: str = ""
    step: str = ""
    codes: str = ""
    follows: str = ""
    source: str = "the model"


def features_table(fitted: Fitted, options: Mapping[str, Any]) -> Any:
    lines = describe(fitted, options)
    columns = dict(zip(Line._fields, map(list, zip(*lines, strict=True)), strict=True))
    table = frame_like(fitted.sample.native, columns | {"column": labels(columns["column"])})

    class Features(type(table)):  # type: ignore[misc]
        """It prints whole, where a frame would leave out lines, columns and the ends of cells."""

        def __repr__(self) -> str:
            return as_text(lines)

        __str__ = __repr__

        def _repr_html_(self, **_: Any) -> str:
            return html_table(Line._fields, [list(map(unquoted, line)) for line in lines], "")

        def __reduce_ex__(self, protocol: Any) -> Any:
            return type(table), (table,)

    return Features(table)


def as_text(lines: Sequence[Line]) -> str:
    """Without the fields that no line has."""
    columns = [
        [name, *map(unquoted, cells)] for name, *cells in zip(Line._fields, *lines, strict=True)
    ]
    padded = [
        [cell.ljust(max(map(len, each))) for cell in each] for each in columns if any(each[1:])
    ]
    return "\n".join("  ".join(cells).rstrip() for cells in zip(*padded, strict=True))


def describe(fitted: Fitted, options: Mapping[str, Any]) -> list[Line]:
    """A line for each column of the training table."""
    describer, sample = _Describer(fitted, options), fitted.sample
    lines = {}
    for at, feature in enumerate(fitted.space.features):
        lines.update(dict.fromkeys(feature.columns, describer.line(at)))
    for column, storage in enumerate(sample.storages):
        if column in fitted.training.declared.ignored:
            lines.setdefault(column, Line(None, "unused"))
        elif column not in lines:
            kind = "identifier or text" if storage.kind != "other" else "date or other"
            lines[column] = Line(None, kind, source="its cells")
    names = sample.labels
    return [lines[column]._replace(column=name) for column, name in enumerate(names)]


class _Describer:
    def __init__(self, fitted: Fitted, options: Mapping[str, Any]) -> None:
        self._fitted, self._space = fitted, fitted.space
        own = fitted.settings.constraints or Constraints()
        plan = fitted.plan(fitted.sample, fitted.settings.constraints)
        self._rules = plan.rules
        self._limits = ResolvedConstraints(self._space, [plan.inferred, own])
        self._inferred = ResolvedConstraints(self._space, [plan.inferred])
        self._given = _names_in(own) | {
            str(name) for option in _BY_COLUMN for name in _keys(options[option])
        }
        self._linked = set(map(str, related_names(plan.inferred)))
        self._own_sentinels = options["sentinels"]

    def line(self, at: int) -> Line:
        sentinels = self._space.sentinels.get(at, ())
        return Line(
            column=None,
            kind=self._kind(at),
            moves=self._moves(at),
            values=self._values(at),
            step=self._step(at),
            codes=", ".join(dict.fromkeys(f"{code:.7g}" for code in sentinels)),
            follows=self._follows(at),
            source=self._source(at),
        )

    def _kind(self, at: int) -> str:
        feature = self._space.features[at]
        if self._space.is_group(at):
            return f"dummy of {feature.name}"
        if self._fitted.training.inferred.fixed.get(at) == DATE:
            return "date"
        return "whole number" if feature.whole else str(feature.kind.value)

    def _moves(self, at: int) -> str:
        if self._rules.is_derived[at]:
            return "follows"
        rises, falls = not self._limits.decrease_only[at], not self._limits.increase_only[at]
        if not self._rules.movable[at] or not (rises or falls):
            return "fixed"
        return "freely" if rises and falls else "up" if rises else "down"

    def _values(self, at: int) -> str:
        feature = self._space.features[at]
        codes = self._limits.allowed.get(at, self._space.seen.get(at))
        if codes is None:
            given = self._limits.low[at], self._limits.high[at]
            ends = np.where(np.isnan(given), (feature.low, feature.high), given)
            return " to ".join(map(plain_number, ends))
        if feature.kind is Kind.NUMBER:
            texts = list(map(plain_number, codes))
        else:
            levels = [feature.levels[int(code)] for code in codes]
            texts = ["none" if level is None else unquoted(level) for level in levels]
        if self._space.is_group(at):
            texts = [text.removeprefix(f"{feature.name}_") for text in texts]
        choices = (listed(texts, "or", most) for most in range(_VALUES_SHOWN, 0, -1))
        return next((text for text in choices if len(text) <= _WIDEST), f"{len(texts):,} values")

    def _step(self, at: int) -> str:
        if at in self._limits.allowed or not self._space.embedding.is_number[at]:
            return ""
        if at in self._limits.steps:
            return plain_number(max(self._limits.steps[at]))
        decimals = 0 if self._rules.whole[at] else self._rules.precision[at]
        return "" if decimals == ANY else plain_number(10.0**-decimals)

    def _follows(self, at: int) -> str:
        others: set[int] = set()
        for relation in self._rules.relations.everything:
            if isinstance(relation, Derived | Function):
                if relation.feature == at:
                    return relation.text.removeprefix(f"{self._space.features[at].name} = ")
            elif at in relation.features and relation not in self._rules.relations.policy:
                others.update(relation.features)
        names = [unquoted(self._space.features[other].name) for other in sorted(others - {at})]
        return f"moves with {listed(names, most=_VALUES_SHOWN)}" if names else ""

    def _source(self, at: int) -> str:
        feature, inferred = self._space.features[at], self._inferred
        is_given = str(feature.name) in self._given
        own_sentinels = self._own_sentinels
        has_own_codes = own_sentinels is not None and (
            not hasattr(own_sentinels, "items")
            or str(feature.name) in map(str, _keys(own_sentinels))
        )
        grounds = {
            self._fitted.training.inferred.fixed.get(at, ""): inferred.immutable[at],
            "an age": inferred.increase_only[at],
            "dummies": self._space.is_group(at) and not is_given,
            "codes": at in self._space.sentinels and not has_own_codes,
            "a grid": at in inferred.steps,
            "few values": at in inferred.allowed,
            "a relation": str(feature.name) in self._linked,
        }
        sources = ["given"] if is_given or self._limits.unlisted[at] else []
        if any(grounds.values()):
            sources.append(f"inferred: {', '.join(why for why, so in grounds.items() if so)}")
        is_encoded = feature.columns[0] in self._fitted.training.declared.encoded
        return "; ".join(sources) or ("the model" if is_encoded else "its cells")


def _keys(option: Any) -> Sequence[Any]:
    """The names in an option that is a dict or a list of columns."""
    if hasattr(option, "items"):
        return [name for name, _ in option.items()]
    return () if isinstance(option, bool | np.bool_) else name_list("The option", option)


def _names_in(constraints: Constraints) -> set[str]:
    names = related_names(constraints)
    for option, given in constraints._given().items():
        if isinstance(given, Mapping) or option not in ("bounds", "rules", "combinations"):
            names += given
    return set(map(str, names))
