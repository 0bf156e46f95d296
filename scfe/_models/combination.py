"""Several forms as one: their scores are concatenated, under a head that combines them.

The head takes a weighted sum, a sum of curves, or the least of the members' margins.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from scipy.linalg import block_diag

from scfe._goal import ClassGoal, Goal, Range
from scfe._models import NotCompilable
from scfe._models.adapter import MarginAndGrad
from scfe._models.curved_heads import tabulate
from scfe._models.form import Can, Form
from scfe._models.head import Head, Layer
from scfe._models.network import Differentiable, Network
from scfe._models.preprocessing import Preprocessing
from scfe._models.trees.model import TreeModel
from scfe._typing import Bools, Floats


def _concatenate(forms: Sequence[Form], head: Head) -> Form:
    kind = type(forms[0])
    if any(type(form) is not kind for form in forms):
        raise NotCompilable("its members are of different kinds")
    return kind.concatenate(forms, head)


def weighted_sum(forms: Sequence[Form], weights: Floats, constant: Floats, head: Head) -> Form:
    """The form whose scores are `constant` plus a weighted sum of the members' scores."""
    layer = Layer(np.kron(weights[:, None], np.eye(len(constant))), constant)
    return _concatenate(forms, Head(len(layer.weights), None)).mapped(layer, head)


def sum_of_curves(
    forests: Sequence[TreeModel],
    functions: Sequence[Callable[[Floats], Floats]],
    constant: float,
    head: Head,
) -> Form:
    """`head` reads `constant` plus a monotonic function of each member's single score.

    The functions are tabulated, so the form is only close to that.
    """
    curves = [
        tabulate(function, forest.leaf_sum.base[0], forest.leaf_sum.reach)
        for function, forest in zip(functions, forests, strict=True)
    ]
    curves[0][:, 1] += constant
    return replace(_concatenate(forests, replace(head, curves=tuple(curves))), is_exact=False)


def least(forms: Sequence[Form], thresholds: Sequence[float | None]) -> Form | None:
    """One form that meets a goal where all of these do, or None if they cannot be joined.

    Each member gets the goal with its own threshold, whatever that of the goal. `checked` is the
    first member's, so it does not show whether another model has changed.
    """
    heads = [form.head for form in forms if form.head is not None]
    if len(heads) == len(forms):
        with suppress(NotCompilable):
            return _concatenate(forms, _LeastHead.of(heads, thresholds))
    # Their gradients can still be taken one by one.
    if not all(form.can(Can.GRADIENTS) for form in forms):
        return None
    try:
        preprocessing = Preprocessing.side_by_side([form.preprocessing for form in forms])
    except NotCompilable:
        return None
    if not preprocessing.has_slopes.all():
        return None
    members = cast(Sequence[Network | Differentiable], forms)
    measured, code_inputs, start = set[int](), list[int](), 0
    for member in members:
        if isinstance(member, Differentiable):
            measured.update(member.measured)
            code_inputs += [start + at for at in member.code_inputs]
        start += member.preprocessing.n_inputs
    return Differentiable(
        preprocessing=preprocessing,
        margin_and_grad=_LeastMargin(tuple(members), tuple(thresholds)),
        sample=members[0].sample,
        measured=tuple(sorted(measured)),
        code_inputs=tuple(code_inputs),
        is_exact=all(form.is_exact for form in forms),
    )


def _with_threshold(goal: Goal, threshold: float | None) -> Goal:
    return goal if isinstance(goal, Range) else ClassGoal(goal.index, threshold)


@dataclass(frozen=True, kw_only=True)
class _LeastHead(Head):
    """The shortfalls of each of `heads` in turn, on its own scores."""

    heads: tuple[Head, ...]
    thresholds: tuple[float | None, ...]

    @classmethod
    def of(cls, heads: Sequence[Head], thresholds: Sequence[float | None]) -> _LeastHead:
        for head, threshold in zip(heads, thresholds, strict=True):
            is_soft = threshold is not None and head.shortfalls(ClassGoal(0, threshold))[1]
            if is_soft or head.curves:
                raise NotCompilable("a member's margin is not the least of its shortfalls")
        n_scores = sum(head.n_scores for head in heads)
        return cls(n_scores, None, heads=tuple(heads), thresholds=tuple(thresholds))

    def _members(self, goal: Goal) -> list[tuple[Head, Goal]]:
        goals = [_with_threshold(goal, threshold) for threshold in self.thresholds]
        return list(zip(self.heads, goals, strict=True))

    def shortfalls(self, goal: Goal) -> tuple[Layer, bool]:
        layers = [head.shortfalls(own)[0] for head, own in self._members(goal)]
        weights = block_diag(*(layer.weights for layer in layers))
        return Layer(weights, np.concatenate([layer.biases for layer in layers])), False

    def has_two_ends(self, goal: Goal) -> bool:
        return all(head.has_two_ends(own) for head, own in self._members(goal))

    def wins_ties(self, goal: Goal) -> Bools:
        return np.concatenate([head.wins_ties(own) for head, own in self._members(goal)])


@dataclass(frozen=True)
class _LeastMargin(MarginAndGrad):
    """The `margin_and_grad` of the member that is furthest from the goal, row by row."""

    forms: tuple[Network | Differentiable, ...]
    thresholds: tuple[float | None, ...]

    def __call__(self, inputs: Floats, goal: Goal) -> tuple[Floats, Floats]:
        ends = np.cumsum([form.preprocessing.n_inputs for form in self.forms])
        parts, margins, slopes = np.hsplit(inputs, ends[:-1]), [], []
        for form, threshold, part in zip(self.forms, self.thresholds, parts, strict=True):
            own = _with_threshold(goal, threshold)
            margin, slope = form.margin_and_grad(np.ascontiguousarray(part), own)
            margins.append(margin)
            slopes.append(slope)
        furthest = np.argmin(margins, axis=0)[:, None]
        slopes = [np.where(furthest == at, slope, 0) for at, slope in enumerate(slopes)]
        return np.min(margins, axis=0), np.hstack(slopes)
