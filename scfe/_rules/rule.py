"""The relations that scfe can read: a condition, a combination, and a derived feature.

Their `compiled` formulas take matrices of codes. src/rules/formula.h says what each method means.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from scfe import _relations
from scfe._rules.expression import Expression
from scfe._rules.program import program_of, program_of_rows
from scfe._typing import Bools, Floats


class Rule:
    """A condition. It binds where one of its features changes, or `always`.

    One that always binds is part of the decision. It has a `name` if it is one of the policy.
    """

    def __init__(
        self, text: str, expression: Expression, always: bool = False, name: str | None = None
    ) -> None:
        self.text, self.expression, self.always, self.name = text, expression, always, name
        self.features = expression.features

    @cached_property
    def compiled(self) -> _relations.Formula:
        return _relations.Formula(*program_of(self.expression), self.always)

    def refuses(self, codes: Floats) -> Bools:
        """The rows that fail it as they stand, whether or not it binds."""
        return self.compiled.fails(codes, codes)


class Combination(Rule):
    """If one of `features` changes, together they must hold a row of `seen`.

    The features rise, and a missing cell in `seen` is infinity.
    """

    def __init__(self, text: str, features: Sequence[int], seen: Floats) -> None:
        cells = (Expression("new", value=at) for at in features)
        super().__init__(text, Expression("seen", tuple(cells)))
        self.seen = seen

    @cached_property
    def compiled(self) -> _relations.Formula:
        return _relations.Formula(*program_of_rows(self.features, np.unique(self.seen, axis=0)))

    def values(self, feature: int) -> Floats:
        """Every code that the feature can change to."""
        values = np.unique(self.seen[:, self.features.index(feature)])
        return np.asarray(values[np.isfinite(values)])

    def among(self, features: Iterable[int]) -> Combination:
        """What it asks of those of its features that are among these."""
        is_kept = np.isin(self.features, list(features))
        kept = np.array(self.features)[is_kept].tolist()
        return self if is_kept.all() else Combination(self.text, kept, self.seen[:, is_kept])


class Column(NamedTuple):
    """What a derived feature's column can hold."""

    feature: int
    bits: int
    is_whole: bool
    least: float
    most: float
    levels: Floats | None  # the number of each, or None if the feature is a number
    choices: Floats | None  # the only codes that it may take

    def codes(self, values: Floats) -> Floats:
        """NaN where it cannot hold a value."""
        return _relations.held(self, values)


class Derived:
    """A feature that follows others."""

    def __init__(self, text: str, expression: Expression, column: Column) -> None:
        self.text, self.expression, self.column = text, expression, column
        self.feature = column.feature
        self.inputs = tuple(at for at in expression.features if at != self.feature)
        self.features = (*self.inputs, self.feature)

    @cached_property
    def compiled(self) -> _relations.Formula:
        return _relations.Formula(*program_of(self.expression), False, self.column)


Relation = Rule | Derived
