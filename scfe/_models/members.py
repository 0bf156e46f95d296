"""A wrapper's form, from the compiled forms of its members.

| Members | Form | Exact |
|---|---|---|
| One, with one score | Its own, under a monotonic head | Yes |
| A sum of their scores, such as a mean of forests or of regressors | That sum | Yes |
| Two classes, with trees among them, or lines behind isotonic fits | Each through a curve | No |
| Any others | The weighted sum of their scores that best fits the model | No |

A linear member beside trees is restated as trees, which is not exact either.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.tree import BaseDecisionTree

from scfe._goal import ClassGoal
from scfe._models import NotCompilable
from scfe._models.adapter import LibraryTrees, Tree
from scfe._models.agreement import Judged
from scfe._models.columns import InputAdapter
from scfe._models.combination import sum_of_curves, weighted_sum
from scfe._models.curved_heads import MonotoneHead
from scfe._models.form import Can, Form
from scfe._models.head import Decision, Head, spread_of
from scfe._models.layers import merged
from scfe._models.libraries import read_trees
from scfe._models.network import Network
from scfe._models.pipelines import Parts, unwrap
from scfe._models.trees.model import TreeModel, compile_trees
from scfe._models.verdict import Verdict, log_probability
from scfe._models.wrappers import Term, Wrapper
from scfe._tables.table import Table
from scfe._typing import Floats

_MOST_MEMBERS = 32  # each is compiled and checked in turn, which slows `fit`
_RANGE_CELLS = 4_000_000  # of the inputs that show the range of a linear member's trees
_RIDGE = 1e-3  # shares the weight evenly among members that are nearly alike
_LEAST_PROBABILITY = 1e-3  # a fit reads any lower one as this
# A linear score is cut into steps of this share of its standard deviation, and into no more than so
# many for an input. Finer steps are closer to it, and slower to search.
_STEP, _MOST_STEPS = 0.005, 1024


def member_models(wrapper: Wrapper, parts: Parts, sample: Table) -> list[Any]:
    """Each member behind the wrapper's own steps, as a model that takes the user's table."""
    if len(wrapper.terms) > _MOST_MEMBERS:
        raise NotCompilable(f"it has over {_MOST_MEMBERS} members")
    models, data = [], None
    for term in wrapper.terms:
        steps = list(parts.steps)
        if term.columns is not None:
            data = InputAdapter.of(parts, sample).for_estimator(sample) if data is None else data
            kept = [("kept", "passthrough", term.columns.tolist())]
            selector = ColumnTransformer(kept, sparse_threshold=1.0)
            steps.append(selector.set_output(transform="default").fit(data))
        named = [(str(at), step) for at, step in enumerate([*steps, term.model])]
        models.append(Pipeline(named) if steps else term.model)
    return models


def names_of(wrapper: Wrapper) -> str:
    counts = Counter(type(unwrap(term.model).estimator).__name__ for term in wrapper.terms)
    return " and ".join(name if n == 1 else f"{n} × {name}" for name, n in counts.items())


def bagged_trees(wrapper: Wrapper) -> LibraryTrees | None:
    """A bag of single trees as one forest, however many there are. None for any other wrapper."""
    terms = wrapper.terms
    if not all(isinstance(t.model, BaseDecisionTree) and t.columns is not None for t in terms):
        return None
    each = [read_trees(term.model) for term in terms]
    if not wrapper.is_mean or len({(len(one.base), one.link) for one in each}) > 1:
        return None
    trees = [
        tree._replace(
            input=np.asarray(term.columns)[tree.input.clip(0)], values=tree.values / len(terms)
        )
        for term, one in zip(terms, each, strict=True)
        for tree in one.trees
    ]
    return replace(each[0], trees=trees)


class Combined(NamedTuple):
    form: Form
    clause: str  # on how it was made
    outputs: Floats | None  # on the checked rows, as `Head.outputs` gives them, if it has a formula


def combine(
    wrapper: Wrapper,
    forms: Sequence[Form],
    checked: Judged,
    train: Table,
    decision: Decision | None,
) -> Combined:
    """`forms` are the members', in the order of the wrapper's terms."""
    responses = list(map(_Response.of, wrapper.terms, forms))
    verdict, codes = checked.verdict, forms[0].preprocessing.space.encode(checked.rows)
    scores = [form.scores(form.anchor(checked.rows, codes), codes) for form in forms]
    n_classes = 0 if verdict.scores is None else verdict.scores.shape[1]
    n_scores = n_classes if n_classes > 2 else 1
    if any(each.shape[1] != n_scores for each in scores):
        raise NotCompilable("its members do not all score each of its classes")
    if len(forms) == n_scores == 1 and wrapper.link in ("ramp", "identity"):
        return _through_one_curve(wrapper, forms[0], responses[0], scores[0], decision)

    # No weighted sum follows curves with steps, so lines behind them are restated as trees too.
    needs_steps = wrapper.has_steps and n_classes == 2 and all(map(_is_linear, forms))
    forests = []
    if needs_steps or any(form.can(Can.BINS) for form in forms):
        forms = forests = [_as_trees(form, train) for form in forms]
    spread = 1.0 if n_classes or forests else spread_of(verdict.predicted)
    head = Head(n_scores, wrapper.link, decision, spread)

    lines = [response.line() for response in responses]
    if (n_scores == 1 or wrapper.is_mean) and all(lines):
        weights, offsets = np.array(lines).T
        constant = np.array([wrapper.constant + offsets.sum()])
        if n_scores > 1:
            weights, constant = weights / weights.sum(), np.zeros(n_scores)
            head = replace(head, link="identity")
        total = constant + np.tensordot(weights, scores, axes=1)
        outputs = None if head.link is None else head.outputs(total)
        return Combined(weighted_sum(forms, weights, constant, head), "as one sum", outputs)
    if forests and n_classes == 2:
        form = sum_of_curves(forests, responses, wrapper.constant, head)
        return Combined(form, "each through a tabulated curve", None)

    weights, constant = _fit(np.array(scores), verdict)
    form = weighted_sum(forms, weights, constant, replace(head, link=_fitted_link(verdict)))
    return Combined(replace(form, is_exact=False), "by a fitted sum of scores", None)


def _through_one_curve(
    wrapper: Wrapper, form: Form, response: _Response, scores: Floats, decision: Decision | None
) -> Combined:
    unit = 0.5 if wrapper.link == "ramp" else 1.0  # from a score of 2p − 1 to p
    offset = unit * wrapper.constant + 1 - unit
    function = replace(response, weight=unit * response.weight, offset=offset)
    head, is_monotonic = MonotoneHead.of(function, scores, decision)
    is_exact = is_monotonic and form.is_exact and not wrapper.runs_own_code
    form = replace(form.with_head(head), is_exact=is_exact)
    return Combined(form, "by a monotonic map of its score", head.outputs(scores))


def _is_linear(form: Form) -> bool:
    return form.can(Can.LAYERS) and cast(Network, form).is_linear


def _as_trees(form: Form, train: Table) -> TreeModel:
    """A linear member gets a tree for each input, which follows it over the training range."""
    if form.can(Can.BINS):
        return cast(TreeModel, form)
    if not _is_linear(form):
        raise NotCompilable("it has both trees and a network among its members")
    (layer,) = merged(cast(Network, form).layers)
    size = max(2, _RANGE_CELLS // form.preprocessing.n_inputs)
    inputs = form.preprocessing.transform(train.thinned(size))
    step, trees = _STEP * spread_of(inputs @ layer.weights), []
    for at, (column, weights) in enumerate(zip(inputs.T, layer.weights, strict=True)):
        values = np.unique(column)
        n_steps = int(np.clip(np.ptp(values) * np.abs(weights).max() / step, 1, _MOST_STEPS))
        if len(values) > n_steps + 1:
            values = np.linspace(values[0], values[-1], n_steps + 1)
        trees.append(_staircase(at, values, weights))
    stairs = LibraryTrees(trees, layer.biases, None, single=False, is_exact=False)
    return compile_trees(stairs, form.preprocessing, train, None)


def _staircase(source: int, values: Floats, weights: Floats) -> Tree:
    """A balanced tree that takes an input to the nearest of some values."""
    spans, children = [(0, len(values) - 1)], []
    for first, last in spans:  # the list grows as it is read
        children.append(len(spans) if first < last else -1)
        if first < last:
            spans += [(first, (first + last) // 2), ((first + last) // 2 + 1, last)]
    left, middles = np.array(children), np.array(spans).sum(axis=1) // 2
    thresholds = np.append((values[:-1] + values[1:]) / 2, 0)[middles]
    sources, leaves = np.full(len(left), source), values[middles, None] * weights
    return Tree(left, left + 1, sources, thresholds, left >= 0, leaves, {})


@dataclass(frozen=True)
class _Response:
    """A term as a function of its member's single score."""

    head: Head | None  # None if the term reads the score itself
    unit: float  # of the score, for each of a decision function's
    curve: Callable[[Floats], Floats] | None
    weight: float
    offset: float = 0.0
    is_bounded: bool = False  # whether a "ramp" never clips the score, as a forest's does not

    @classmethod
    def of(cls, term: Term, form: Form) -> _Response:
        if form.head is None:
            raise NotCompilable("one of its members has only its own gradients")
        if form.head.curves:
            raise NotCompilable("one of its members is itself no plain sum of trees")
        if form.head.n_voting:
            raise NotCompilable("one of its members scores pairs of classes")
        is_forest = form.can(Can.BINS)
        if term.method == "decision_function":
            unit = cast(TreeModel, form).leaf_sum.decision_unit if is_forest else 1.0
            return cls(None, unit, term.curve, term.weight)
        return cls(form.head, 1.0, term.curve, term.weight, is_bounded=is_forest)

    def __call__(self, scores: Floats) -> Floats:
        values = scores / self.unit
        if self.head is not None:
            if self.head.link is None:
                raise NotCompilable("a member's probabilities have no exact form in its scores")
            values = self.head.outputs(values[:, None])[:, -1]
        return self.offset + self.weight * (values if self.curve is None else self.curve(values))

    def line(self) -> tuple[float, float] | None:
        """Its slope and its offset, if it is a straight line."""
        if self.curve is not None or isinstance(self.head, MonotoneHead):
            return None
        if self.head is None or self.head.link == "identity":
            return self.weight / self.unit, 0.0
        return (self.weight / 2,) * 2 if self.head.link == "ramp" and self.is_bounded else None


def _fitted_link(verdict: Verdict) -> str | None:
    """What turns the scores of `_fit` into the model's outputs."""
    if verdict.scores is None:
        return "identity"
    if verdict.probabilities is None:
        return None
    return "softmax" if verdict.scores.shape[1] > 2 else "logistic"


def _fit(scores: Floats, verdict: Verdict) -> tuple[Floats, Floats]:
    """The members' weights and the constants that best give the model's own scores or values.

    `scores` is (members, rows, scores). A classifier's rows count most near a boundary.
    """
    n_members, n_rows, n_scores = scores.shape
    constants = np.broadcast_to(np.eye(n_scores)[:, None], (n_scores, n_rows, n_scores))
    design = np.concatenate([scores, constants])
    if verdict.scores is None:
        target, weights = verdict.predicted[:, None], np.ones((n_rows, 1))
    else:
        target, shares = verdict.scores, np.full(verdict.scores.shape, 1 / verdict.scores.shape[1])
        if verdict.probabilities is not None:
            shares = verdict.probabilities
            target = log_probability(np.maximum(shares, _LEAST_PROBABILITY))
        if n_scores == 1:
            design = np.concatenate([0 * design, design], axis=2)
        # Only the differences between a row's classes matter.
        design = design - (design * shares).sum(axis=2, keepdims=True)
        target = target - (target * shares).sum(axis=1, keepdims=True)
        weights = shares / (1 + verdict.raw_margin(ClassGoal(verdict.predicted))[:, None] ** 2)
    is_usable = np.isfinite(design).all(axis=0) & np.isfinite(target * weights)
    root = np.sqrt(weights[is_usable])
    design, target = (design[:, is_usable] * root).T, target[is_usable] * root
    # A member's mean is left to the constants, so the ridge goes by the rest.
    fixed = design[:, n_members:]
    rest = design[:, :n_members] - fixed @ np.linalg.lstsq(fixed, design[:, :n_members], None)[0]
    ridge = (
        np.eye(n_members, n_members + n_scores) * np.sqrt(_RIDGE * (rest**2).sum(axis=0))[:, None]
    )
    solution = np.linalg.lstsq(
        np.vstack([design, ridge]), np.append(target, np.zeros(n_members)), None
    )[0]
    return solution[:n_members], solution[n_members:]
