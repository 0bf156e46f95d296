"""A parsed formula, and what can be known of it without rows. src/rules/formula.h evaluates it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from scfe import _relations
from scfe._rules.program import COMPARISONS, program_of
from scfe._typing import Floats

_CONDITIONS = (*COMPARISONS, "in", "missing", "not", "and", "or")
_KEEP_WHOLE = ("+", "-", "*", "neg", "abs", "min", "max")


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

    def substituted(self, cells: Mapping[int, Expression]) -> Expression:
        """The same, with these in place of some features' new cells."""
        if self.operation == "new":
            return cells.get(self.value, self)
        return replace(self, operands=tuple(each.substituted(cells) for each in self.operands))

    @cached_property
    def compiled(self) -> _relations.Formula:
        return _relations.Formula(*program_of(self))

    def __call__(self, old: Floats, new: Floats) -> Floats:
        """Its value for each row of codes. A condition's is 1, 0, or a half if it is undefined."""
        return self.compiled.values(old, new)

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
