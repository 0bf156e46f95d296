"""The part of the rules that limits one feature at a time, and so can narrow a row's box."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import numpy as np

from scfe._cells import short
from scfe._rules.expression import Expression
from scfe._rules.planes import constant_slopes
from scfe._rules.relations import Relations
from scfe._rules.rule import Rule
from scfe._typing import Bools, Floats

# A continuous value stops this share of its size inside a limit that it may not touch.
_INSIDE = 1e-11
_MOST_CLAUSES = 256  # of one rule. max(...) <= min(...) has one for each pair of values
_NOISE = 1e-15  # the relative error of a few operations
_MOST_NOISE = 1e-6  # the relative error of a slope that can still be trusted


Snap = Callable[[Floats, int, int], Floats]  # rounds values of a feature, in a direction


class _Limit(NamedTuple):
    """A comparison within `rule` that is a straight line in `feature`, where nothing else moves."""

    rule: Rule
    comparison: Expression
    gap: Expression  # its left side less its right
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
                    limits.append(_Limit(rule, comparison, comparison.difference(), moving[0]))
            self._limits += limits
            is_stated = len(limits) == len(clauses) < _MOST_CLAUSES
            if is_stated and may_move[list(rule.features)].sum() == 1:
                # A comparison that is flat for some row narrows nothing there, true or not.
                slopes = [constant_slopes(gap, len(may_move))[at] for _, _, gap, at in limits]
                if rule.expression.is_conjunction and (np.abs(slopes) > 0).all():
                    self.whole_rules.append(rule)

    def __bool__(self) -> bool:
        return bool(self._limits)

    def force(self, codes: Floats, forced: Bools) -> None:
        """Mark the cells that alone can mend a part of the decision that their row fails."""
        for rule, comparison, _, at in self._limits:
            if rule.always:
                forced[:, at] |= comparison(codes, codes) == 0

    def narrow(
        self, codes: Floats, lower: Floats, upper: Floats, scale: Floats, snap: Snap
    ) -> None:
        """Move the ends inward."""
        new = codes.copy()
        for limit in self._limits:
            at = limit.feature
            _narrow(limit, codes, new, lower[:, at], upper[:, at], scale[at], snap)
            new[:, at] = codes[:, at]


def _narrow(
    limit: _Limit, old: Floats, new: Floats, lower: Floats, upper: Floats, scale: float, snap: Snap
) -> None:
    """Narrow one feature's ends. `new` is a copy of `old`, in which that feature is tried."""
    rule, comparison, gap, at = limit
    own = old[:, at]
    step = np.maximum(np.abs(own), scale)
    new[:, at] = own + step
    with np.errstate(all="ignore"):
        before = gap(old, old)
        slope = (gap(old, new) - before) / step
        size = np.maximum(_magnitude(gap, old, old), _magnitude(gap, old, new))
        noise = _NOISE * size / np.abs(slope)  # in the feature's units
        # Rounding errors alone can give a slope, as in 0.1 * a + 0.2 * a - 0.3 * a.
        binds = np.isfinite(before / slope) & (noise < _MOST_NOISE * step)
        if not rule.always:
            binds &= ~rule.compiled.reads_missing(old, old)
        move = np.where(binds, -before / slope, 0)
        error = np.where(binds, (noise + _NOISE * step) * (1 + np.abs(move) / step), 0)
    root = short(own + move, error)
    for ends, inward, tighter in ((lower, 1, np.maximum), (upper, -1, np.minimum)):
        rows = binds & (slope * inward < 0)
        if not rows.any():
            continue
        end = snap(root + inward * _INSIDE * (step + np.abs(root)), at, inward)
        # A legal value on a grid may lie just outside the root as it was worked out.
        outside = root - inward * 10 * error
        on_grid = snap(outside, at, inward)
        for wider in (snap(root, at, inward), np.where(on_grid == outside, end, on_grid)):
            new[:, at] = wider
            is_wider = (comparison(old, new) == 1) & (inward * wider < inward * end)
            end = np.where(is_wider, wider, end)
        ends[rows] = tighter(ends[rows], end[rows])


def _magnitude(expression: Expression, old: Floats, new: Floats) -> Floats:
    """Its size if no terms cancelled. Its rounding error is in proportion to that."""
    operation, operands = expression.operation, expression.operands
    if operation == "/":
        return np.asarray(_magnitude(operands[0], old, new) / np.abs(operands[1](old, new)))
    if operation not in ("+", "-", "neg", "*"):
        return np.abs(expression(old, new))
    sizes = [_magnitude(operand, old, new) for operand in operands]
    return np.asarray(sizes[0] * sizes[1] if operation == "*" else sum(sizes))
