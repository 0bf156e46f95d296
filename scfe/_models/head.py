"""Layers, and the head that states a goal as inequalities on a model's last scores.

Each inequality is a shortfall: how far the scores are from meeting it, negative once they do.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp, ndtr, ndtri, softmax

from scfe._goal import ClassGoal, Goal, Range
from scfe._models import NotCompilable
from scfe._models.verdict import log_odds
from scfe._typing import Bools, Floats

_HUGE_MARGIN = 1e15  # stands for an infinite margin; its square still fits a float32

# The score at which each link reaches a probability or a value.
_INVERSES: dict[str, Callable[[float], float]] = {
    "identity": lambda value: value,
    "exp": lambda value: math.log(value) if value > 0 else -math.inf,
    "logistic": lambda value: float(log_odds(value)),
    "ramp": lambda value: 2 * value - 1,
    "probit": lambda value: float(ndtri(np.clip(value, 0, 1))),
    "cauchy": lambda value: _in_unit_range(value, lambda p: math.tan(math.pi * (p - 0.5))),
    "cloglog": lambda value: _in_unit_range(value, lambda p: math.log(-math.log1p(-p))),
    "loglog": lambda value: _in_unit_range(value, lambda p: -math.log(-math.log(p))),
    "square": lambda value: math.sqrt(value) if value > 0 else -math.inf,
    # These two rise over the negative scores.
    "reciprocal": lambda value: -1 / value if value > 0 else -math.inf,
    "reciprocal root": lambda value: -1 / value / value if value > 0 else -math.inf,
}
# The links by which the opposite score does not give the other class's probability.
_ASYMMETRIC = ("identity", "exp", "cloglog", "loglog")
_FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    "identity": np.asarray,
    "tanh": np.tanh,
    "logistic": expit,
    "exp": np.exp,
    "ramp": lambda scores: (scores.clip(-1, 1) + 1) / 2,
    "probit": ndtr,
    "cauchy": lambda scores: 0.5 + np.arctan(scores) / np.pi,
    "cloglog": lambda scores: -np.expm1(-np.exp(scores)),
    "loglog": lambda scores: np.exp(-np.exp(-scores)),
    "square": np.square,
    "reciprocal": lambda scores: -1 / scores,
    "reciprocal root": lambda scores: (-scores) ** -0.5,
}


def _in_unit_range(value: float, inverse: Callable[[float], float]) -> float:
    return inverse(value) if 0 < value < 1 else math.copysign(math.inf, value - 0.5)


class Layer(NamedTuple):
    """activation(x @ weights + biases), in float64.

    A "gaussian" unit is exp(−‖x − c‖²), with the weights 2c and the bias −‖c‖². It is never in the
    first layer or the last, and a "power" unit is never in the last.
    """

    weights: Floats
    biases: Floats
    activation: str = "identity"
    leak: float = 0.0  # a relu's slope below 0, or a power's whole degree


class Decision(NamedTuple):
    """A threshold wrapper predicts the class at `positive` where its response is `cut` or more.

    The response is that class's probability, or the decision function signed in its favour.
    """

    response_method: str
    cut: float
    positive: int


@dataclass(frozen=True)
class Head:
    """What a model does with its last scores.

    The highest score wins, and a classifier's single score stands for class 1 against class 0.
    `link` turns scores into probabilities or a value: "softmax" over them all, or a key of
    `_INVERSES` on each. It is None where scfe knows no formula.
    """

    n_scores: int
    link: str | None
    decision: Decision | None = None
    spread: float = 1.0  # of a regressor's scores: the unit of its shortfalls
    n_voting: int = 0  # if not 0, each score is for the first of a pair among this many classes
    tie_winner: int = 0  # the class that a single score of exactly 0 stands for
    # If there are any, its single score is the sum of these curves of a forest's several scores.
    # Each is (knots, 2): a score and a value.
    curves: tuple[Floats, ...] = ()

    def shortfalls(self, goal: Goal) -> tuple[Layer, bool]:
        """The layer from scores to shortfalls, and whether they combine by logsumexp."""
        if isinstance(goal, Range):
            return self._inside(goal), False
        if self.n_voting:
            return self._beating_each(goal), False
        if self.n_scores == 1:
            sign = 1.0 if goal.index == 1 else -1.0
            return Layer(np.array([[-sign]]), np.array([self._binary_cut(goal)])), False
        if self.decision is not None and goal.threshold is None:
            raise NotCompilable("its wrapper cuts one of two separate scores")
        weights = np.zeros((self.n_scores, 1))
        weights[goal.index] = -1
        if goal.threshold is not None and self.link != "softmax":
            return Layer(weights, np.array([self._score_at(goal.threshold)])), False
        weights = weights + np.delete(np.eye(self.n_scores), goal.index, axis=1)
        cut = 0.0 if goal.threshold is None else log_odds(goal.threshold)
        soft = goal.threshold is not None and self.n_scores > 2
        return Layer(weights, np.full(self.n_scores - 1, cut)), soft

    def has_two_ends(self, goal: Goal) -> bool:
        """Whether its shortfalls come in pairs, for the two ends of a Range."""
        return isinstance(goal, Range) and len(self.shortfalls(goal)[0].biases) == 2

    def wins_ties(self, goal: Goal) -> Bools:
        """For each shortfall, whether exactly 0 meets it."""
        n_shortfalls = len(self.shortfalls(goal)[0].biases)
        if isinstance(goal, Range) or goal.threshold is not None:
            return np.ones(n_shortfalls, dtype=bool)
        if self.n_scores > 1:
            return np.arange(n_shortfalls) >= goal.index  # argmax takes the first
        winner = self.tie_winner if self.decision is None else self.decision.positive
        return np.array([goal.index == winner])

    def margin(self, scores: Floats, goal: Goal) -> Floats:
        """Positive for the rows of scores that meet the goal."""
        layer, soft = self.shortfalls(goal)
        return margin_of(forward([layer], self._through_curves(scores)), soft)

    def outputs(self, scores: Floats) -> Floats:
        """Each class's probability, or a regressor's value in the last column."""
        scores = self._through_curves(scores)
        if self.link == "softmax":
            return softmax(scores, axis=1)
        with np.errstate(all="ignore"):
            outputs = _FUNCTIONS[str(self.link)](scores)
        return np.hstack([1 - outputs, outputs]) if self.n_scores == 1 else outputs

    def _through_curves(self, scores: Floats) -> Floats:
        if not self.curves:
            return scores
        values = [np.interp(scores[:, at], *curve.T) for at, curve in enumerate(self.curves)]
        return np.asarray(np.sum(values, axis=0))[:, None]

    def _beating_each(self, goal: ClassGoal) -> Layer:
        if goal.threshold is not None:
            raise NotCompilable("its probabilities have no exact form in the scores of its pairs")
        pairs = np.array(list(combinations(range(self.n_voting), 2)))
        signs = (pairs == goal.index) @ np.array([-1.0, 1.0])
        weights = np.zeros((self.n_scores, self.n_voting - 1))
        weights[signs != 0] = np.diag(signs[signs != 0])
        return Layer(weights, np.zeros(self.n_voting - 1))

    def _score_at(self, value: float) -> float:
        if self.link is None:
            raise NotCompilable(
                "a threshold on its probabilities has no exact form in its scores "
                "(they are calibrated, or one-vs-rest and then normalised)"
            )
        return _INVERSES[self.link](value)

    def _binary_cut(self, goal: ClassGoal) -> float:
        if self.link in _ASYMMETRIC and self.decision is None:
            least = 0.5 if goal.threshold is None else goal.threshold
            return self._score_at(least) if goal.index == 1 else -self._score_at(1 - least)
        if goal.threshold is not None:
            return self._score_at(goal.threshold)
        if self.decision is None:
            return 0.0
        method, cut, positive = self.decision
        if method == "predict_proba":
            if not 0 < cut < 1:
                raise NotCompilable(f"its wrapper cuts probabilities at {cut}")
            cut = self._score_at(cut)
        return cut if goal.index == positive else -cut

    def _inside(self, goal: Range) -> Layer:
        low, high = self._score_at(goal.low), self._score_at(goal.high)
        ends = [(sign, -sign * end) for sign, end in ((-1, low), (1, high)) if math.isfinite(end)]
        if not ends:  # a positive prediction is always, or never, in this range
            return Layer(np.zeros((1, 1)), np.array([-1.0 if high > low else 1.0]))
        weights, biases = np.array(ends).T / self.spread
        return Layer(weights[None, :], biases)


@dataclass(frozen=True)
class Perceptron:
    """Layers that lead from a preprocessing's inputs to scores, and the head that reads those."""

    layers: tuple[Layer, ...]
    head: Head
    # False if it only approximates the model, and so proves nothing.
    is_exact: bool = field(default=True, kw_only=True)


def forward(layers: Sequence[Layer], values: Floats) -> Floats:
    """Run layers in NumPy."""
    for layer in layers:
        sums = values @ layer.weights + layer.biases
        if layer.activation == "gaussian":
            sums -= (values**2).sum(axis=1, keepdims=True)
        values = activated(layer, sums)
    return values


def activated(layer: Layer, sums: Floats) -> Floats:
    """A layer's outputs from its sums. A gaussian unit's sum includes its −‖x‖²."""
    if layer.activation == "power":
        return sums ** int(layer.leak)
    if layer.activation == "relu":
        return np.where(sums > 0, sums, layer.leak * sums) if layer.leak else np.maximum(sums, 0)
    return _FUNCTIONS["exp" if layer.activation == "gaussian" else layer.activation](sums)


def spread_of(values: Floats) -> float:
    """Their standard deviation as a unit, which is 1 if they are constant."""
    return float(np.std(values)) or 1.0


def margin_of(shortfalls: Floats, soft: bool) -> Floats:
    """Minus the largest shortfall, or minus their logsumexp if `soft`."""
    return np.asarray(-(logsumexp(shortfalls, axis=1) if soft else shortfalls.max(axis=1)))


def finite(margins: Floats, gradients: Floats) -> tuple[Floats, Floats]:
    """Replace NaN and infinity: a NaN margin is far from the goal, and such a slope is 0."""
    if not (np.isfinite(margins).all() and np.isfinite(gradients).all()):
        margins = np.nan_to_num(
            margins, nan=-_HUGE_MARGIN, posinf=_HUGE_MARGIN, neginf=-_HUGE_MARGIN
        )
        gradients = np.nan_to_num(gradients, nan=0, posinf=0, neginf=0)
    return margins, gradients
