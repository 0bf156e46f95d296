"""Several compiled models as one form, whose margin is the least of their margins."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from scfe._goal import ClassGoal, Goal, Range
from scfe._models import NotCompilable
from scfe._models.compile import Differentiable, Network
from scfe._models.head import Head, Layer, forward, margin_of
from scfe._models.stacks import StackedFold, side_by_side
from scfe._models.trees.model import TreeModel
from scfe._models.trees.scores import LeafSum, MarginTrees
from scfe._models.trees.sums import CurvedLeafSum
from scfe._models.trees.union import TreeUnion, united_roots
from scfe._typing import Floats, Ints

Form = Network | Differentiable | TreeModel

_SOFT = "a threshold on a softmax is not the least of several shortfalls"


def joint_form(forms: Sequence[Form | None], thresholds: Sequence[float | None]) -> Form | None:
    """One form for models of the same features and classes, or None if they cannot be joined.

    Member 0 gets a goal as it is given, and `thresholds[0]` says which threshold that will hold.
    Each other member gets it with its own threshold. `checked` is member 0's, so it does not show
    whether another model has changed.
    """
    members = _distinct(forms, thresholds)
    kinds = [member.form for member in members]
    try:
        is_soft = [_is_soft(member, thresholds[0]) for member in members]
        has_curves = any(isinstance(getattr(f, "leaf_sum", None), CurvedLeafSum) for f in kinds)
        is_least = len(members) == 1 or not (any(is_soft) or has_curves)
        if is_least and all(isinstance(form, TreeModel) for form in kinds):
            return TreeUnion.of(kinds, _LeastLeafSum(members))
    except NotCompilable:
        return None
    if not all(isinstance(form, Network | Differentiable) for form in kinds):
        return None
    try:
        fold = StackedFold.of([form.fold for form in kinds])
    except NotCompilable:
        return None
    is_exact = all(form.is_exact for form in kinds)
    if is_least and all(isinstance(form, Network) for form in kinds):
        with suppress(NotCompilable):  # their gradients can still be taken one by one
            layers = tuple(side_by_side([form.layers for form in kinds]))
            first = kinds[0]
            return _JointNetwork(
                layers, first.head, fold, first.checked, is_exact=is_exact, members=members
            )
    if not fold.has_slopes.all():
        return None
    return Differentiable(fold, _LeastMargin(members), is_exact=is_exact)


class _Member(NamedTuple):
    form: Any
    threshold: float | None
    keeps_given: bool  # whether a goal's own threshold binds it too

    def goal(self, given: Goal) -> Goal:
        if isinstance(given, Range):
            return given
        if self.keeps_given and (self.threshold or 0) <= (given.threshold or 0):
            return given
        return replace(given, threshold=self.threshold)


def _distinct(
    forms: Sequence[Form | None], thresholds: Sequence[float | None]
) -> tuple[_Member, ...]:
    """The members. A repeated form is kept once if its higher threshold implies the other."""
    members = [_Member(forms[0], None, keeps_given=True)]
    for form, threshold in zip(forms[1:], thresholds[1:], strict=True):
        same = [at for at, member in enumerate(members) if member.form is form]
        if same and threshold is not None and threshold > 0.5 and _majority_wins(form):
            old = members[same[0]]
            members[same[0]] = old._replace(threshold=max(old.threshold or 0, threshold))
        else:
            members.append(_Member(form, threshold, keeps_given=False))
    return tuple(members)


def _head(form: Any) -> Head | None:
    return form.head if isinstance(form, Network | TreeModel) else None


def _majority_wins(form: Form | None) -> bool:
    """Whether it predicts any class whose probability is over a half."""
    if (head := _head(form)) is None or head.decision is not None:
        return False
    return head.n_scores == 1 or head.link in ("softmax", "identity")


def _is_soft(member: _Member, given: float | None) -> bool:
    """Whether its shortfalls combine by logsumexp. Raises if it cannot take its threshold."""
    goal, head = member.goal(ClassGoal(0, given)), _head(member.form)
    assert isinstance(goal, ClassGoal)
    return head is not None and goal.threshold is not None and head.shortfalls(goal)[1]


@dataclass(frozen=True, kw_only=True)
class _JointNetwork(Network):
    """`layers` give each member's scores in turn, and `head` is the first member's."""

    members: tuple[_Member, ...]

    def shortfalls(self, goal: Goal) -> tuple[list[Layer], bool]:
        each = [member.form.shortfalls(member.goal(goal)) for member in self.members]
        if len(each) == 1:
            return list(each[0][0]), each[0][1]
        if any(soft for _, soft in each):
            raise NotCompilable(_SOFT)
        return side_by_side([layers for layers, _ in each]), False

    def has_two_ends(self, goal: Goal) -> bool:
        return all(member.form.has_two_ends(goal) for member in self.members)


@dataclass(frozen=True)
class _LeastMargin:
    """The `margin_and_grad` of the member that is furthest from the goal, row by row."""

    members: tuple[_Member, ...]

    def __call__(self, inputs: Floats, goal: Goal) -> tuple[Floats, Floats]:
        ends = np.cumsum([member.form.fold.n_inputs for member in self.members])
        margins, slopes = [], []
        for member, part in zip(self.members, np.hsplit(inputs, ends[:-1]), strict=True):
            form, own = member.form, member.goal(goal)
            if isinstance(form, Network):
                margin, slope = _backpropagate(*form.shortfalls(own), part)
            else:
                margin, slope = form.margin_and_grad(np.ascontiguousarray(part), own)
            margins.append(margin)
            slopes.append(slope)
        least = np.argmin(margins, axis=0)[:, None]
        return np.min(margins, axis=0), np.hstack([s * (least == i) for i, s in enumerate(slopes)])


def _backpropagate(layers: Sequence[Layer], soft: bool, inputs: Floats) -> tuple[Floats, Floats]:
    values = [inputs]
    for layer in layers:
        values.append(forward([layer], values[-1]))
    last = values[-1]
    slope = -(softmax(last, axis=1) if soft else np.eye(last.shape[1])[last.argmax(axis=1)])
    for layer, given, out in zip(layers[::-1], values[-2::-1], values[:0:-1], strict=True):
        if layer.activation == "gaussian":
            slope = slope * out
            slope = slope @ layer.weights.T - 2 * slope.sum(axis=1, keepdims=True) * given
            continue
        if layer.activation == "power":
            sums = given @ layer.weights + layer.biases
            slope = slope * layer.leak * sums ** int(layer.leak - 1)
        elif layer.activation == "relu":
            slope = np.where(out > 0, slope, layer.leak * slope)
        elif layer.activation != "identity":
            slope = slope * (1 - out**2 if layer.activation == "tanh" else out * (1 - out))
        slope = slope @ layer.weights.T
    return margin_of(last, soft), slope


class _LeastLeafSum(LeafSum):
    """Each member adds to scores of its own, one for each of its shortfalls."""

    def __init__(self, members: tuple[_Member, ...]) -> None:
        sums = [member.form.leaf_sum for member in members]
        self._members, self.head = members, sums[0].head
        self.spread = min(each.spread for each in sums)
        self.noise = max(each.noise for each in sums)
        self.rounding = max(each.rounding for each in sums)
        self.tolerance = max(each.tolerance for each in sums)

    def margin_trees(self, goal: Goal) -> MarginTrees:
        forms = [member.form for member in self._members]
        each: list[MarginTrees] = [
            member.form.leaf_sum.margin_trees(member.goal(goal)) for member in self._members
        ]
        if len(each) == 1:
            return each[0]
        if any(trees.soft for trees in each):
            raise NotCompilable(_SOFT)
        width = max(max(len(trees.base) - 1, 1) for trees in each)
        spread = [_by_shortfall(f, trees, width) for f, trees in zip(forms, each, strict=True)]
        roots = united_roots(forms, [trees.trees[:, 0] for trees in each])
        outputs = np.repeat(1 + width * np.arange(len(each)), [form.n_trees for form in forms])
        leaves, bases = zip(*spread, strict=True)
        table = np.column_stack([roots, outputs]).astype(np.int64)
        base = np.concatenate([[0.0], *bases])
        return MarginTrees(
            table, np.ascontiguousarray(np.vstack(leaves)), base, False, self.tolerance
        )


def _by_shortfall(form: TreeModel, trees: MarginTrees, width: int) -> tuple[Floats, Floats]:
    """What each leaf, and the base, add to each of `width` margins. The last one repeats."""
    n_scores = len(trees.base)
    to_margins = np.eye(n_scores)[:, np.minimum(1 + np.arange(width), n_scores - 1)]
    to_margins[0] = 1
    outputs = trees.trees[_tree_of_leaves(form, trees), 1]
    leaves = np.zeros((len(trees.leaves), width))
    for column, values in enumerate(trees.leaves.T):
        leaves += values[:, None] * to_margins[outputs + column]
    return leaves, trees.base @ to_margins


def _tree_of_leaves(form: TreeModel, trees: MarginTrees) -> Ints:
    """The tree that each leaf belongs to."""
    owners = np.empty(form.n_leaves, dtype=np.int64)
    at, tree = trees.trees[:, 0], np.arange(form.n_trees)
    while len(at):
        owners[~at[at < 0]] = tree[at < 0]
        at, tree = form.layout.nodes[at[at >= 0], 1:].ravel(), tree[at >= 0].repeat(2)
    return owners
