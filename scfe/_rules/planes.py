"""The rules that are linear in the numbers' new values, as half-planes."""

from __future__ import annotations

import numpy as np

from scfe._rules.expression import Expression
from scfe._rules.relations import Relations
from scfe._rules.rule import Rule
from scfe._typing import Bools, Floats

_NO_CELLS = np.empty((1, 0))
_MOST_CLAUSES = 64  # of one rule
_ROUNDING = 1e-13  # of a side's size: over a sum's own error, and under a comparison's room


class HalfPlanes:
    """Each is `weights` · (new − some row) ≤ that row's `slack`. Together they are `rules`."""

    def __init__(self, relations: Relations, is_number: Bools) -> None:
        self.rules: list[Rule] = []
        self._clauses: list[tuple[Rule, Expression]] = []
        lines = []
        for rule in relations.rules:
            if not isinstance(rule, Rule) or rule.expression.size > 8 * _MOST_CLAUSES:
                continue
            clauses = list(rule.expression.clauses()) if rule.expression.is_conjunction else []
            own = [constant_slopes(clause.difference(), len(is_number)) for clause in clauses]
            is_plain = (is_number & ~relations.is_derived)[list(rule.features)].all()
            if is_plain and 0 < len(own) <= _MOST_CLAUSES and np.isfinite(own).all():
                self.rules.append(rule)
                self._clauses += [(rule, clause) for clause in clauses]
                lines += own
        self.weights: Floats = np.reshape(lines, (len(lines), len(is_number)))
        self.always = np.array([rule.always for rule, _ in self._clauses], dtype=bool)
        self.reads = np.zeros(self.weights.shape, dtype=bool)  # the features that make it bind
        for reads, (rule, _) in zip(self.reads, self._clauses, strict=True):
            reads[list(rule.features)] = True

    def slack(self, old: Floats, new: Floats) -> Floats:
        """(rows, half-planes), at the new rows. It is NaN where a missing cell excuses one."""
        slack = np.empty((len(old), len(self._clauses)))
        for at, (rule, clause) in enumerate(self._clauses):
            left, right = (side(old, new) for side in clause.operands)
            room = _ROUNDING * np.maximum(np.abs(left), np.abs(right))
            slack[:, at] = (
                right - left + (room if clause.operation == "<=" else -100 * room - 1e-300)
            )
            if not rule.always:
                slack[rule.compiled.reads_missing(old, new), at] = np.nan
        return slack


def constant_slopes(expression: Expression, n_features: int) -> Floats:
    """Its slope in each new value, or NaN unless those are the same for all rows."""
    operation, operands, weights = expression.operation, expression.operands, np.zeros(n_features)
    if not expression.variables:
        return weights
    if operation == "new":
        weights[expression.value] = 1
        return weights
    parts = [constant_slopes(operand, n_features) for operand in operands]
    if operation == "neg":
        return -parts[0]
    if operation in ("+", "-"):
        return parts[0] + parts[1] if operation == "+" else parts[0] - parts[1]
    if operation in ("*", "/") and not operands[1].cells:
        factor = float(operands[1](_NO_CELLS, _NO_CELLS)[0])
        return parts[0] * factor if operation == "*" else parts[0] / (factor or np.nan)
    if operation == "*" and not operands[0].cells:
        return parts[1] * operands[0](_NO_CELLS, _NO_CELLS)
    return weights + np.nan
