"""The part of the rules that limits one feature at a time, and so can narrow a row's box."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np

from scfe._rules.expression import Columns, Expression
from scfe._rules.planes import constant_slopes
from scfe._rules.relations import Relations, Rule
from scfe._typing import Bools, Floats

# A continuous value stops this share of its size inside a limit that it may not touch.
INSIDE = 1e-11
_MOST_CLAUSES = 256  # of one rule. max(...) <= min(...) has one for each pair of values
_NOISE = 1e-15  # the relative error of a few operations
_MOST_NOISE = 1e-6  # the relative error of a slope that can still be trusted
_POWERS_OF_TEN = 10.0 ** np.arange(23)  # those that a float holds exactly


class _Limit(NamedTuple):
    """A comparison within `rule` that is a straight line in `feature`, where nothing else moves."""

    rule: Rule
    comparison: Expression
    feature: int


class IntervalRules:
    """Narrows boxes, to spare the searches illegal moves. Answers still meet the whole rules."""

    def __init__(self, relations: Relations, immutable: Bools) -> None:
        self._limits: list[_Limit] = []
        self.whole_rules: list[Rule] = []  # those of which a narrowed box leaves nothing to check
        may_move = relations.is_derived | ~immutable
        for rule in (each for each in relations.rules if isinstance(each, Rule)):
            limits = []
            clauses = [*islice(rule.expression.clauses(), _MOST_CLAUSES)]
            for comparison in clauses:
                moving = [at for at in comparison.variables if may_move[at]]
                is_alone = len(moving) == 1 and not relations.is_derived[moving[0]]
                if is_alone and comparison.difference().is_affine(moving[0]):
                    limits.append(_Limit(rule, comparison, moving[0]))
            self._limits += limits
            is_stated = len(limits) == len(clauses) < _MOST_CLAUSES
            if is_stated and may_move[list(rule.features)].sum() == 1:
                # A comparison that is flat for some row narrows nothing there, true or not.
                slopes = [constant_slopes(c.difference(), len(may_move))[at] for _, c, at in limits]
                if rule.expression.is_conjunction and (np.abs(slopes) > 0).all():
                    self.whole_rules.append(rule)

    def __bool__(self) -> bool:
        return bool(self._limits)

    def force(self, codes: Floats, forced: Bools) -> None:
        """Mark the cells that alone can mend a part of the decision that their row fails."""
        for rule, comparison, at in self._limits:
            if rule.always:
                forced[:, at] |= comparison(codes.T, codes.T) == 0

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
            probe = moved(own + step)
            with np.errstate(all="ignore"):
                before = gap(old, old)
                slope = (gap(old, probe) - before) / step
                size = np.maximum(_magnitude(gap, old, old), _magnitude(gap, old, probe))
                noise = _NOISE * size / np.abs(slope)  # in the feature's units
                # Rounding errors alone can give a slope, as in 0.1 * a + 0.2 * a - 0.3 * a.
                binds = np.isfinite(before / slope) & (noise < _MOST_NOISE * step)
                if not rule.always:
                    binds &= ~rule.expression.reads_missing(old, old)
                move = np.where(binds, -before / slope, 0)
                error = np.where(binds, (noise + _NOISE * step) * (1 + np.abs(move) / step), 0)
            root = short(own + move, error)
            for ends, inward, tighter in ((lower, 1, np.maximum), (upper, -1, np.minimum)):
                rows = binds & (slope * inward < 0)
                if rows.any():
                    end = snap(root + inward * INSIDE * (step + np.abs(root)), at, inward)
                    # A legal value on a grid may lie just outside the root as it was worked out.
                    outside = root - inward * 10 * error
                    on_grid = snap(outside, at, inward)
                    for wider in (
                        snap(root, at, inward),
                        np.where(on_grid == outside, end, on_grid),
                    ):
                        is_wider = (comparison(old, moved(wider)) == 1) & (
                            inward * wider < inward * end
                        )
                        end = np.where(is_wider, wider, end)
                    ends[rows, at] = tighter(ends[rows, at], end[rows])


def _magnitude(expression: Expression, old: Columns, new: Columns) -> Floats:
    """Its size if no terms cancelled. Its rounding error is in proportion to that."""
    operation, operands = expression.operation, expression.operands
    if operation == "/":
        return np.asarray(_magnitude(operands[0], old, new) / np.abs(operands[1](old, new)))
    if operation not in ("+", "-", "neg", "*"):
        return np.abs(expression(old, new))
    sizes = [_magnitude(operand, old, new) for operand in operands]
    return np.asarray(sizes[0] * sizes[1] if operation == "*" else sum(sizes))


def short(values: Floats, error: Floats | float = 0.0) -> Floats:
    """Values without rounding noise: 13 digits, less any that `error` puts in doubt."""
    with np.errstate(all="ignore"):
        places = np.minimum(12 - np.floor(np.log10(np.abs(values))), -np.ceil(np.log10(error)))
        power = _POWERS_OF_TEN[np.fmin(np.fmax(places, 0), 22).astype(np.intp)]
        return np.asarray(np.where(power > 1, np.rint(values * power) / power, values) + 0.0)
