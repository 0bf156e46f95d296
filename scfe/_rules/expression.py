"""A parsed formula: its value on many rows at once, and what can be known of it without rows.

A condition's value is 1, 0 or `UNDEFINED`, which is what a division by zero leads to. `and` is then
the minimum and `or` the maximum, so `b == 0 or a / b < 5` is true where b is 0.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Protocol

import numpy as np

from scfe._features.feature import differs
from scfe._typing import Floats

UNDEFINED = 0.5
# Fractions compare with this share of room, since 0.1 + 0.2 <= 0.3 is false in floats.
_ROUNDING = 1e-12

COMPARISONS = ("<", "<=", "==")
_CONDITIONS = (*COMPARISONS, "in", "missing", "not", "and", "or")
_KEEP_WHOLE = ("+", "-", "*", "neg", "abs", "min", "max")


class Columns(Protocol):
    """Codes by feature: the transpose of a matrix of codes, or a dict."""

    def __getitem__(self, feature: int, /) -> Any: ...


def any_of(masks: Iterable[Any]) -> Any:
    first, *rest = [*masks] or [np.False_]
    return reduce(operator.or_, rest, first)


def any_changed(features: Iterable[int], old: Columns, new: Columns) -> Any:
    """The rows in which one of these features changes."""
    return any_of(differs(old[at], new[at]) for at in features)


@dataclass(frozen=True)
class Expression:
    """An operation on `operands`.

    `value` is the number of a "constant", the feature of an "old" or "new" cell, the list of an
    "in", the digits of a "round", or for a "lookup" each level's number. It is "exact" for a
    comparison that leaves no room for rounding.
    """

    operation: str
    operands: tuple[Expression, ...] = ()
    value: Any = None
    whole: bool = False  # whether its value is always a whole number

    @classmethod
    def of(cls, operation: str, *operands: Expression, value: Any = None) -> Expression:
        whole = operation in (*_CONDITIONS, "count") or (operation == "round" and value <= 0)
        if operation in _KEEP_WHOLE or (operation == "**" and (operands[1].constant or 0) > 0):
            whole = all(operand.whole for operand in operands)
        return cls(operation, operands, value, whole)

    @classmethod
    def number(cls, value: float) -> Expression:
        return cls("constant", (), np.float64(value), float(value).is_integer())

    @property
    def constant(self) -> float | None:
        return float(self.value) if self.operation == "constant" else None

    @property
    def is_condition(self) -> bool:
        return self.operation in _CONDITIONS

    def difference(self) -> Expression:
        """A comparison's left side less its right."""
        return Expression.of("-", *self.operands)

    def parts(self) -> Iterator[Expression]:
        """Itself and everything inside it."""
        pending = [self]
        while pending:
            part = pending.pop()
            yield part
            pending += part.operands

    @cached_property
    def size(self) -> int:
        """How many operations it takes. An operand that is used twice counts twice."""
        return 1 + sum(operand.size for operand in self.operands)

    @cached_property
    def depth(self) -> int:
        return 1 + max((operand.depth for operand in self.operands), default=0)

    @cached_property
    def cells(self) -> frozenset[Expression]:
        """The old and new cells that it reads."""
        return frozenset(part for part in self.parts() if part.operation in ("old", "new"))

    @cached_property
    def features(self) -> tuple[int, ...]:
        """The features that it reads, before or after the change."""
        return tuple(sorted({cell.value for cell in self.cells}))

    @cached_property
    def variables(self) -> frozenset[int]:
        """The features whose new value it reads."""
        return frozenset(cell.value for cell in self.cells if cell.operation == "new")

    @cached_property
    def _unasked_cells(self) -> list[Expression]:
        asking = (part for part in self.parts() if part.operation == "missing")
        asked = {at for part in asking for at in part.features}
        return [cell for cell in self.cells if cell.value not in asked]

    def reads_missing(self, old: Columns, new: Columns) -> Any:
        """The rows in which it reads a missing cell, other than one that `missing()` asks about."""
        return any_of(np.isnan(cell(old, new)) for cell in self._unasked_cells)

    def substituted(self, cells: Mapping[int, Expression]) -> Expression:
        """The same, with these in place of some features' new cells."""
        if self.operation == "new":
            return cells.get(self.value, self)
        return replace(self, operands=tuple(each.substituted(cells) for each in self.operands))

    def __call__(self, old: Columns, new: Columns) -> Floats:
        """Its value for each row. A number is NaN where it is undefined."""
        with np.errstate(all="ignore"):
            return np.asarray(self._evaluate(old, new))

    def _evaluate(self, old: Columns, new: Columns) -> Any:
        operation = self.operation
        if not self.operands:
            cells = old if operation == "old" else new
            return self.value if operation == "constant" else cells[self.value]
        values = [operand._evaluate(old, new) for operand in self.operands]
        if operation in COMPARISONS:
            return self._compare(values[0], values[1], new)
        if operation in _WITH_VALUE:
            return _WITH_VALUE[operation](values[0], self.value)
        return _FUNCTIONS[operation](*values)

    def _compare(self, left: Floats, right: Floats, new: Columns) -> Floats:
        gap = left - right
        room: Any = 0.0
        if self.value != "exact" and not all(operand.whole for operand in self.operands):
            size = np.maximum(np.abs(left), np.abs(right))
            if self.operation == "==":  # its terms may cancel, as in change(a) + change(b) == 0
                size = reduce(np.fmax, (np.abs(new[at]) for at in self.variables), size)
            room = _ROUNDING * size
        if self.operation == "==":
            holds = np.abs(gap) <= room
        else:
            holds = gap <= room if self.operation == "<=" else gap < -room
        return np.where(np.isfinite(gap), holds, UNDEFINED)

    def is_affine(self, feature: int) -> bool:
        """Whether it is a straight line in the feature's new value, when all else is held."""
        moving = [operand for operand in self.operands if feature in operand.variables]
        if self.operation == "*" and len(moving) > 1:
            return False
        if self.operation == "/" and feature in self.operands[1].variables:
            return False
        is_linear = self.operation in ("+", "-", "neg", "*", "/")
        return not moving or (is_linear and all(part.is_affine(feature) for part in moving))

    @property
    def is_conjunction(self) -> bool:
        """Whether it says no more than its `clauses`."""
        if self.operation == "and":
            return all(operand.is_conjunction for operand in self.operands)
        return self.operation in ("<", "<=")

    def clauses(self) -> Iterator[Expression]:
        """Comparisons that must each hold for this condition to hold."""
        if self.operation == "and":
            for operand in self.operands:
                yield from operand.clauses()
        elif self.operation in ("<", "<="):
            left, right = self.operands
            if left.operation in ("abs", "max"):
                mirrored = [Expression.of("neg", *left.operands)] if left.operation == "abs" else []
                sides = [(part, right) for part in (*left.operands, *mirrored)]
            elif right.operation == "min":
                sides = [(left, part) for part in right.operands]
            else:
                yield self
                return
            for pair in sides:
                yield from Expression.of(self.operation, *pair).clauses()

    def span(self, old: Columns, low: Columns, high: Columns) -> tuple[Any, Any]:
        """Bounds on its value while each new cell lies between its `low` and its `high`."""
        operation = self.operation
        if not self.variables:
            value = self(old, old)
            return value, value
        if operation == "new":
            return low[self.value], high[self.value]
        if operation == "missing":
            return self(old, low), self(old, low)
        spans = [operand.span(old, low, high) for operand in self.operands]
        with np.errstate(all="ignore"):
            if operation in (*COMPARISONS, "in"):
                least, most = self._truth_span(spans, low)
                is_void = self.reads_missing(old, low)
                return np.where(is_void, UNDEFINED, least), np.where(is_void, UNDEFINED, most)
            least, most = self._span(spans)
        return np.where(np.isnan(least), -np.inf, least), np.where(np.isnan(most), np.inf, most)

    def _truth_span(self, spans: list[tuple[Any, Any]], low: Columns) -> tuple[Any, Any]:
        """Where a comparison is surely true, and where it may be."""
        a, b = spans[0]
        if self.operation == "in":
            may_hold = any_of((a <= value) & (value <= b) for value in self.value)
            return may_hold & (a == b), may_hold
        c, d = spans[1]
        if self.operation != "==":
            return self._compare(b, c, low) == 1, self._compare(a, d, low) != 0
        is_equal = self._compare(a, c, low) == 1
        return is_equal & (a == b) & (c == d), is_equal | ((a <= d) & (c <= b))

    def _span(self, spans: list[tuple[Any, Any]]) -> tuple[Any, Any]:
        operation, (a, b) = self.operation, spans[0]
        if operation == "neg":
            return -b, -a
        if operation == "not":
            return 1 - b, 1 - a
        if operation == "count":
            return np.floor(a), np.ceil(b)
        if operation == "lookup":
            codes = np.arange(len(self.value))
            is_inside = (np.expand_dims(a, -1) <= codes) & (codes <= np.expand_dims(b, -1))
            inside = np.where(is_inside, self.value, np.nan)
            return np.fmin.reduce(inside, axis=-1), np.fmax.reduce(inside, axis=-1)
        if operation == "-":
            return a - spans[1][1], b - spans[1][0]
        if operation == "abs":
            return np.maximum(np.maximum(a, -b), 0), np.maximum(-a, b)
        if operation == "round":
            return _round(a, self.value), _round(b, self.value)
        function = _FUNCTIONS[operation]
        if operation not in ("*", "/", "**"):  # the others rise with each operand
            return function(*(s[0] for s in spans)), function(*(s[1] for s in spans))
        c, d = spans[1]
        corners = [function(x, y) for x in (a, b) for y in (c, d)]
        # The extremes lie at the corners, unless a divisor or the base of a power passes 0.
        irregular = {"*": False, "/": (c <= 0) & (d >= 0), "**": a < 0}[operation]
        least, most = reduce(np.minimum, corners), reduce(np.maximum, corners)
        return np.where(irregular, np.nan, least), np.where(irregular, np.nan, most)


def _finite(function: Callable[..., Floats]) -> Callable[..., Floats]:
    def checked(*operands: Floats) -> Floats:
        values = function(*operands)
        return np.where(np.isfinite(values), values, np.nan)

    return checked


def _power(base: Floats, exponent: Floats) -> Floats:
    return np.where(np.isnan(base + exponent), np.nan, np.power(base, exponent))  # NaN ** 0 is 1


def _round(values: Floats, digits: int) -> Floats:
    return np.asarray(np.round(values, digits) + 0.0)


def _lookup(codes: Floats, numbers: tuple[float, ...]) -> Floats:
    return np.array([*numbers, np.nan])[np.where(codes >= 0, codes, -1).astype(np.intp)]


def _is_in(values: Floats, listed: tuple[float, ...]) -> Floats:
    return np.where(np.isnan(values), UNDEFINED, np.isin(values, listed))


_WITH_VALUE: dict[str, Callable[[Floats, Any], Floats]] = {
    "round": _round,
    "lookup": _lookup,
    "in": _is_in,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _finite(np.divide),
    "**": _finite(_power),
    "neg": operator.neg,
    "abs": np.abs,
    "trunc": np.trunc,
    "missing": lambda cells: np.isnan(cells).astype(np.float64),
    "log": _finite(np.log),
    "exp": _finite(np.exp),
    "min": lambda *values: reduce(np.minimum, values),
    "max": lambda *values: reduce(np.maximum, values),
    "and": lambda *values: reduce(np.minimum, values),
    "or": lambda *values: reduce(np.maximum, values),
    "not": lambda truth: 1 - truth,
    "count": lambda truth: np.where(truth == UNDEFINED, np.nan, truth),  # a condition as 0 or 1
}
