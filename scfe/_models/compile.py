"""Choose the fastest form of a model that agrees with it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from scfe._features.space import FeatureSpace
from scfe._goal import Goal
from scfe._limits import MAX_WEIGHTS, check_limit
from scfe._models.agreement import confirm, outputs_agree
from scfe._models.errors import NotFoldable
from scfe._models.feed import Feed, is_frame
from scfe._models.fold import Fold
from scfe._models.forms import Differentiable, Network
from scfe._models.head import Perceptron, forward, margin_of
from scfe._models.judging import Oracle
from scfe._models.output_oracle import FunctionOracle
from scfe._models.own_model import OwnGradients
from scfe._models.probing import build_fold
from scfe._models.pytorch import Autograd, ModuleOracle
from scfe._models.sklearn_networks import read_estimator
from scfe._models.torch_stack import read_stack
from scfe._models.trees import TreeModel, compile_trees, is_tree_model
from scfe._models.unwrap import Parts, unwrap
from scfe._tables.table import Table
from scfe._typing import Floats

_SAMPLE_ROWS = 400
_SAMPLE_CELLS = 100_000  # fewer rows of a wide table, whose model is likely to be slow
_SAMPLE_INPUTS = 8_000_000
_LEAST_ROWS = 32


def compile_model(
    model: Any, oracle: Oracle, space: FeatureSpace, train: Table, threshold: float | None
) -> tuple[Network | Differentiable | TreeModel | None, str]:
    """The model's compiled form, or None for a black box, and a clause that says why."""
    if threshold is not None and not oracle.has_probabilities:
        advice = "Give a Range as the target" if oracle.classes is None else "Calibrate the model"
        raise ValueError(
            f"threshold needs probabilities, and this {type(model).__name__} gives none. "
            f"{advice}, or leave threshold at None."
        )
    if isinstance(oracle, FunctionOracle):
        return None, "the model is a function, which scfe can only call"
    compiler = _Compiler(oracle, space, train, threshold)
    try:
        if isinstance(oracle, ModuleOracle):
            return compiler.module(oracle)
        return compiler.estimator(unwrap(model))
    except NotFoldable as reason:
        return None, f"the model is not compiled, since {reason}"


class _Compiler:
    """Builds each form, and confirms it on a sample of the training rows."""

    def __init__(
        self, oracle: Oracle, space: FeatureSpace, train: Table, threshold: float | None
    ) -> None:
        self.oracle, self.space, self.train, self.threshold = oracle, space, train, threshold
        room = min(_SAMPLE_CELLS // train.n_columns, _SAMPLE_INPUTS // oracle.widest)
        size = min(len(train), _SAMPLE_ROWS, max(_LEAST_ROWS, room))
        picked = np.linspace(0, len(train) - 1, size).astype(np.intp)
        verdict = oracle.judge(space.for_model(train.take(picked)), trial=True)
        usable = ~np.isnan(verdict.predicted) if oracle.classes is None else verdict.predicted >= 0
        self.sample, self.verdict = train.take(picked[usable]), verdict.take(usable)

    def estimator(self, parts: Parts) -> tuple[Network | Differentiable | TreeModel, str]:
        estimator, name = parts.estimator, type(parts.estimator).__name__
        behind = ", and the steps before it fold" if parts.steps else ""
        if hasattr(estimator, "margin_and_grad"):
            return self._own_model(parts), f"{name} supplies its own gradients{behind}"
        if is_tree_model(estimator):
            fold = self._fold(parts)
            trees = compile_trees(estimator, fold, self.space, self.train, parts.decision)
            confirm(lambda goal: trees.margin(self.sample, goal), self.verdict, self.threshold)
            return trees, f"{name} is made of trees{behind}"
        perceptron = read_estimator(estimator)
        perceptron = replace(perceptron, head=replace(perceptron.head, decision=parts.decision))
        kind = "linear" if len(perceptron.layers) == 1 else "a perceptron"
        return self._network(perceptron, self._fold(parts)), f"{name} is {kind}{behind}"

    def module(self, oracle: ModuleOracle) -> tuple[Network | Differentiable, str]:
        if oracle.takes_indices:
            raise NotFoldable("it takes integer indices, which have no gradient")
        fold = self._fold(Parts((), None))
        try:
            stack = read_stack(oracle.model, oracle.shape, oracle.output)
            return self._network(stack, fold), "the module is a plain stack of Linear layers"
        except NotFoldable as reason:
            why = f"the module supplies gradients by autograd, since {reason}"
        spread = _spread(self.verdict.predicted) if oracle.classes is None else 1.0
        try:
            return self._differentiable(Differentiable(fold, Autograd.of(oracle, spread))), why
        except RuntimeError as error:
            said = str(error).partition("\n")[0]
            raise NotFoldable(f"autograd gives no gradient for it ({said})") from error

    def _fold(self, parts: Parts) -> Fold:
        return build_fold(Feed.of(parts, self.sample), self.space, self.sample)

    def _network(self, perceptron: Perceptron, fold: Fold) -> Network:
        n_weights = sum(layer.weights.size for layer in perceptron.layers)
        check_limit(n_weights, MAX_WEIGHTS, "weights", "Wrap the model in a function.")
        scores, head = forward(perceptron.layers, fold.transform(self.sample)), perceptron.head
        if not np.isfinite(scores).all():
            raise NotFoldable("its scores are not finite on the training rows")
        if self.oracle.classes is None:
            if head.link is None or not outputs_agree(head.outputs(scores), self.verdict):
                raise NotFoldable("its weights do not give its predictions on training rows")
            head = replace(head, spread=_spread(scores))
        elif head.link is not None and not outputs_agree(head.outputs(scores), self.verdict):
            head = replace(head, link=None)

        def margin(goal: Goal) -> Floats:
            layer, soft = head.shortfalls(goal)
            return margin_of(forward([layer], scores), soft)

        confirm(margin, self.verdict, self.threshold)
        return Network(fold, replace(perceptron, head=head).shortfalls)

    def _own_model(self, parts: Parts) -> Differentiable:
        if self.oracle.classes is None or self.threshold is not None or parts.decision is not None:
            raise NotFoldable("its own margin says which class wins, and nothing more")
        fold = self._fold(parts)
        like = fold.feed.inputs(self.space.for_model(self.sample.slice(0, 1)))
        if not (is_frame(like) or hasattr(like, "new_tensor")):
            like = np.empty((0, *np.shape(like)[1:]))
        return self._differentiable(Differentiable(fold, OwnGradients(parts.estimator, like[:0])))

    def _differentiable(self, form: Differentiable) -> Differentiable:
        inputs, slopes = form.fold.transform(self.sample), []

        def margin(goal: Goal) -> Floats:
            margins, gradients = form.margin_and_grad(inputs, goal)
            slopes.append(gradients.any())
            return margins

        # Gradients are dear, so a model of many classes is tried on the commonest few.
        confirm(margin, self.verdict, self.threshold, most_goals=3)
        if not any(slopes):
            raise NotFoldable("its gradient is zero on the training rows")
        return form


def _spread(values: Floats) -> float:
    return float(np.std(values)) or 1.0
