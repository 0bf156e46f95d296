"""The part of the rules that limits one feature at a time, and so can narrow a row's box."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from scfe._rules.expression import Expression
from scfe._rules.relations import Relations, Rule
from scfe._typing import Bools, Floats

# A continuous value stops this share of its size inside a limit that it may not touch.
INSIDE = 1e-11


class _Limit(NamedTuple):
    """A comparison within `rule` that is a straight line in `feature`, where nothing else moves."""

    rule: Rule
    comparison: Expression
    feature: int


class IntervalRules:
    """It only spares the searches illegal moves. The whole rules are still checked."""

    def __init__(self, relations: Relations, immutable: Bools) -> None:
        self._limits = []
        for rule in (each for each in relations.rules if isinstance(each, Rule)):
            for comparison in rule.expression.clauses():
                moving = [
                    at
                    for at in comparison.variables
                    if relations.is_derived[at] or not immutable[at]
                ]
                is_alone = len(moving) == 1 and not relations.is_derived[moving[0]]
                if is_alone and comparison.difference().is_affine(moving[0]):
                    self._limits.append(_Limit(rule, comparison, moving[0]))

    def __bool__(self) -> bool:
        return bool(self._limits)

    def narrow(
        self,
        codes: Floats,
        lower: Floats,
        upper: Floats,
        scale: Floats,
        snap: Callable[[Floats, int, int], Floats],
    ) -> None:
        """Move the ends inward. `snap(values, feature, direction)` rounds to legal values."""
        old = codes.T
        for rule, comparison, at in self._limits:

            def moved(values: Floats) -> Mapping[int, Floats]:
                return {j: values if j == at else old[j] for j in comparison.features}  # noqa: B023

            own, gap = old[at], comparison.difference()
            step = np.maximum(np.abs(own), scale[at])
            before = gap(old, old)
            with np.errstate(all="ignore"):
                slope = (gap(old, moved(own + step)) - before) / step
                root = short(own - before / slope)
            binds = np.isfinite(root) & ~rule.is_void(old, old)
            root = np.where(binds, root, own)
            for ends, inward, tighter in ((lower, 1, np.maximum), (upper, -1, np.minimum)):
                if (rows := binds & (slope * inward < 0)).any():
                    end = snap(root, at, inward)
                    inside = snap(root + inward * INSIDE * (step + np.abs(root)), at, inward)
                    end = np.where(comparison(old, moved(end)) == 1, end, inside)
                    ends[rows, at] = tighter(ends[rows, at], end[rows])


def short(values: Floats) -> Floats:
    """Values without the rounding noise of the arithmetic that found them: 13 digits."""
    with np.errstate(all="ignore"):
        power = 10.0 ** np.clip(12 - np.floor(np.log10(np.abs(values))), 0, 22)
        return np.asarray(np.where(power > 1, np.rint(values * power) / power, values) + 0.0)
