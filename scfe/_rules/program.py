"""An expression as the steps that src/rules/formula.h describes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING

import numpy as np

from scfe._typing import Floats, Ints

if TYPE_CHECKING:
    from scfe._rules.expression import Expression

COMPARISONS = ("<", "<=", "==")
_OPERATIONS = (
    *("constant", "old", "new", "seen"),
    *("neg", "abs", "trunc", "log", "exp", "round", "missing", "not", "count", "lookup", "in"),
    *("+", "-", "*", "/", "**", "min", "max", "larger", *COMPARISONS),
)
_SAME_AS = {"and": "min", "or": "max"}

Program = tuple[Ints, Floats, Ints]  # the steps, their numbers, and the features that they read


def program_of(expression: Expression) -> Program:
    asking = (part for part in expression.parts() if part.operation == "missing")
    writer = _Writer(asked={at for part in asking for at in part.features})
    writer.place_of(expression)
    return writer.program(expression.features)


def program_of_rows(features: Sequence[int], rows: Floats) -> Program:
    """Whether the features hold one of the sorted `rows`."""
    writer = _Writer(asked=set(features))
    writer.add("seen", detail=writer.store(rows.ravel().tolist()), size=len(rows))
    return writer.program(features)


class _Writer:
    """A missing cell excuses a rule, unless the rule has `asked` whether it is missing."""

    def __init__(self, asked: set[int]) -> None:
        self._asked = asked
        self._steps: list[tuple[int, ...]] = []
        self._numbers: list[float] = []
        self._places: dict[int, int] = {}  # by id, so that a part used twice is worked out once

    def program(self, features: Sequence[int]) -> Program:
        steps, numbers = np.array(self._steps, np.int64), np.array(self._numbers, np.float64)
        return steps, numbers, np.array(features, np.int64)

    def store(self, numbers: Sequence[float]) -> int:
        self._numbers += numbers
        return len(self._numbers) - len(numbers)

    def add(self, operation: str, *operands: int, detail: int = 0, size: int = 0) -> int:
        first, second = (operands[0], operands[-1]) if operands else (0, 0)
        varies = operation == "new" or any(self._steps[at][-1] for at in operands)
        self._steps.append((_OPERATIONS.index(operation), first, second, detail, size, varies))
        return len(self._steps) - 1

    def place_of(self, part: Expression) -> int:
        if id(part) not in self._places:
            self._places[id(part)] = self._write(part)
        return self._places[id(part)]

    def _write(self, part: Expression) -> int:
        operation, value = _SAME_AS.get(part.operation, part.operation), part.value
        operands = [self.place_of(operand) for operand in part.operands]
        if operation == "constant":
            return self.add(operation, detail=self.store([value]))
        if operation in ("old", "new"):
            return self.add(operation, detail=value not in self._asked, size=value)
        if operation in ("lookup", "in"):
            return self.add(operation, *operands, detail=self.store(value), size=len(value))
        if operation in COMPARISONS:
            return self.add(operation, *operands, detail=self._scale(part, operands[0]))
        if operation in ("min", "max"):
            return reduce(partial(self.add, operation), operands)
        return self.add(operation, *operands, detail=value if operation == "round" else 0)

    def _scale(self, comparison: Expression, left: int) -> int:
        """The step whose size, beside those of the two sides, sets the room for rounding."""
        if comparison.value == "exact" or all(side.whole for side in comparison.operands):
            return -1
        # The terms of an equality may cancel, as in change(a) + change(b) == 0.
        terms = sorted(comparison.variables) if comparison.operation == "==" else []
        return reduce(partial(self.add, "larger"), [self.add("new", size=at) for at in terms], left)
