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
from typing import Any, NamedTuple

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.tree import BaseDecisionTree

from scfe._goal import ClassGoal
from scfe._models import NotCompilable
from scfe._models.adapter import LibraryTrees
from scfe._models.agreement import Judged
from scfe._models.columns import InputAdapter
from scfe._models.head import Decision, Head, Layer, Perceptron, forward, merged, spread_of
from scfe._models.libraries import read_trees
from scfe._models.monotone import MonotoneHead
from scfe._models.pipelines import Parts, unwrap
from scfe._models.stacks import StackedFold, side_by_side
from scfe._models.trees.model import TreeModel, compile_trees
from scfe._models.trees.sums import CurvedLeafSum, as_staircases, weighted_sum
from scfe._models.trees.union import TreeUnion
from scfe._models.verdict import Verdict, log_probability
from scfe._models.wrappers import Term, Wrapper
from scfe._rows import evenly_spaced
from scfe._tables.table import Table
from scfe._typing import Floats

_MOST_MEMBERS = 32  # each is compiled and checked in turn, which slows `fit`
_RANGE_CELLS = 4_000_000  # of the inputs that show the range of a linear member's trees
_RIDGE = 1e-3  # shares the weight evenly among members that are nearly alike
_LEAST_PROBABILITY = 1e-3  # a fit reads any lower one as this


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
    form: Any
    clause: str  # on how it was made
    outputs: Floats | None  # on the checked rows, as `Head.outputs` gives them, if it has a formula


@dataclass(frozen=True)
class Combiner:
    """Joins `forms`, which are the members' in the order of the wrapper's terms."""

    wrapper: Wrapper
    forms: Sequence[Any]
    checked: Judged
    train: Table
    decision: Decision | None

    def form(self) -> Combined:
        forms, wrapper = list(self.forms), self.wrapper
        if not all(isinstance(form, Perceptron | TreeModel) for form in forms):
            raise NotCompilable("one of its members has only its own gradients")
        scores = [self._scores(form) for form in forms]
        verdict, n_scores = self.checked.verdict, scores[0].shape[1]
        n_classes = 0 if verdict.scores is None else verdict.scores.shape[1]
        if any(each.shape[1] != (n_classes if n_classes > 2 else 1) for each in scores):
            raise NotCompilable("its members do not all score each of its classes")
        responses = list(map(_Response.of, wrapper.terms, forms))
        if len(forms) == n_scores == 1 and wrapper.link in ("ramp", "identity"):
            return self._mapped(responses[0], scores[0])

        # No weighted sum follows curves with steps, so lines behind them are restated as trees too.
        has_trees = any(isinstance(form, TreeModel) for form in forms) or (
            wrapper.has_steps and n_classes == 2 and all(map(_is_linear, forms))
        )
        forms = [self._as_trees(form) for form in forms] if has_trees else forms
        lines = [response.line() for response in responses]
        if (n_scores == 1 or wrapper.is_mean) and all(lines):
            weights, offsets = np.array(lines).T
            constant, link = np.array([wrapper.constant + offsets.sum()]), wrapper.link
            if n_scores > 1:
                weights, constant, link = weights / weights.sum(), np.zeros(n_scores), "identity"
            form = self._sum(forms, weights, constant, link)
            total = constant + np.tensordot(weights, scores, axes=1)
            outputs = None if link is None else Head(n_scores, link).outputs(total)
            return Combined(form, "as one sum", outputs)
        if has_trees and n_classes == 2:
            head = Head(1, wrapper.link, self.decision)
            union = TreeUnion.of(forms, CurvedLeafSum(forms, responses, wrapper.constant, head))
            form = replace(union, checked=self.checked, is_exact=False)
            return Combined(form, "each through a tabulated curve", None)

        weights, constant = _fit(np.array(scores), verdict)
        link = "identity" if not n_classes else "logistic" if n_scores == 1 else "softmax"
        has_outputs = not n_classes or verdict.probabilities is not None
        form = self._sum(forms, weights, constant, link if has_outputs else None)
        return Combined(replace(form, is_exact=False), "by a fitted sum of scores", None)

    def _scores(self, form: Any) -> Floats:
        if isinstance(form, TreeModel):
            if isinstance(form.leaf_sum, CurvedLeafSum):
                raise NotCompilable("one of its members is itself no plain sum of trees")
            return form.leaf_sum.scores(form.leaves_reached(self.checked.rows))
        if form.head.n_voting:
            raise NotCompilable("one of its members scores pairs of classes")
        return forward(form.layers, form.fold.transform(self.checked.rows))

    def _mapped(self, response: _Response, scores: Floats) -> Combined:
        (form,), wrapper = self.forms, self.wrapper
        unit = 0.5 if wrapper.link == "ramp" else 1.0  # from a score of 2p − 1 to p
        offset = unit * wrapper.constant + 1 - unit
        function = replace(response, weight=unit * response.weight, offset=offset)
        head, is_exact = MonotoneHead.of(function, scores, self.decision)
        is_exact &= form.is_exact and not wrapper.runs_own_code
        form = replace(form.with_head(head), checked=self.checked, is_exact=is_exact)
        return Combined(form, "by a monotonic map of its score", head.outputs(scores))

    def _as_trees(self, form: Any) -> TreeModel:
        if isinstance(form, TreeModel):
            return form
        (layer, *_) = merged(form.layers)
        if not _is_linear(form):
            raise NotCompilable("it has both trees and a network among its members")
        size = min(len(self.train), max(2, _RANGE_CELLS // form.fold.n_inputs))
        rows = self.train.take(evenly_spaced(len(self.train), size))
        stairs = as_staircases(layer, None, form.fold.transform(rows))
        return replace(compile_trees(stairs, form.fold, self.train, None), is_exact=False)

    def _sum(
        self, forms: Sequence[Any], weights: Floats, constant: Floats, link: str | None
    ) -> Any:
        if isinstance(forms[0], TreeModel):
            union = weighted_sum(forms, weights, constant, link, self.decision)
            return replace(union, checked=self.checked)
        verdict, n_scores = self.checked.verdict, len(constant)
        last = Layer(np.kron(weights[:, None], np.eye(n_scores)), constant)
        spread = 1.0 if verdict.scores is not None else spread_of(verdict.predicted)
        return replace(
            forms[0],
            layers=tuple(merged([*side_by_side([form.layers for form in forms]), last])),
            head=Head(n_scores, link, self.decision, spread),
            fold=StackedFold.of([form.fold for form in forms]),
            checked=self.checked,
            is_exact=all(form.is_exact for form in forms),
        )


def _is_linear(form: Perceptron) -> bool:
    return [layer.activation for layer in merged(form.layers)] == ["identity"]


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
    def of(cls, term: Term, form: Any) -> _Response:
        is_trees = isinstance(form, TreeModel)
        if term.method == "decision_function":
            unit = form.leaf_sum.decision_unit if is_trees else 1.0
            return cls(None, unit, term.curve, term.weight)
        return cls(form.head, 1.0, term.curve, term.weight, is_bounded=is_trees)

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
