"""Choose the fastest form of a model, and check that it agrees with the model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from scfe._features.space import FeatureSpace
from scfe._goal import ClassGoal, Goal, Range
from scfe._limits import MAX_WEIGHTS, check_limit
from scfe._models import NotCompilable
from scfe._models.adapter import GradientRequest, LibraryTrees, Opened
from scfe._models.agreement import Judged, with_boundary_rows
from scfe._models.calls import make_oracle
from scfe._models.columns import InputAdapter
from scfe._models.form import Anchor, Can, Form
from scfe._models.head import Head, Perceptron, forward, spread_of
from scfe._models.libraries import adapter_of, inner_parts, tree_class
from scfe._models.measuring import measure_preprocessing
from scfe._models.members import Combined, bagged_trees, combine, member_models, names_of
from scfe._models.network import Differentiable, Network
from scfe._models.oracle import Oracle
from scfe._models.pipelines import Parts, unwrap
from scfe._models.preprocessing import Preprocessing
from scfe._models.slopes import with_measured_levels
from scfe._models.trees.model import TreeModel, compile_trees
from scfe._models.verdict import Verdict
from scfe._models.wrappers import Wrapper, read_wrapper
from scfe._rows import evenly_spaced
from scfe._tables.table import Table
from scfe._typing import Bools, Floats

# The size of the sample of training rows. More rows catch rarer disagreements, and slow `fit`.
_SAMPLE_ROWS = 400
_SAMPLE_CELLS = 100_000  # fewer rows of a wide table, whose model is likely to be slow
_SAMPLE_INPUTS = 8_000_000  # and fewer where the steps widen it
_LEAST_ROWS = 32
_SPREAD_ROWS = 32  # that measure a usual margin: more is steadier, and slows a goal's first call
_MOST_GOALS = 10  # a model of more classes is checked on the commonest
_MOST_GOALS_BY_GRADIENT = 3  # fewer, since each costs a pass of the model's own gradients
_NEAR = 1e-4  # of a typical margin: float32 rounding may put such a row on either side
_NEAR_BETWEEN = 1e-3  # the same, for the rows that were put near the boundary on purpose
_OUTPUT_TOLERANCE = 1e-3  # of a probability, or of the standard deviation of a regressor's values
_MOST_WRONG = 0.15  # of the training rows: a form that is only close is no guide past this share
_ROUNDING = 1e-5  # relative error of a model that works in float32


def compile_model(
    model: Any, oracle: Oracle, space: FeatureSpace, train: Table, threshold: float | None
) -> tuple[Form | None, str]:
    """The model's compiled form, or None for a black box, and a clause that says why."""
    try:
        return _compiled(model, oracle, space, train, threshold)
    except NotCompilable as error:
        return None, f"the model is not compiled, since {error}"


def _compiled(
    model: Any, oracle: Oracle, space: FeatureSpace, train: Table, threshold: float | None
) -> tuple[Form, str]:
    parts = inner_parts(model)
    compiler = _Compiler(parts, oracle, space, train, threshold)
    wrapper = read_wrapper(parts.estimator, oracle)
    form, clause = compiler.compile() if wrapper is None else compiler.wrapped(wrapper)
    if wrapper is not None and not form.is_exact:
        clause += ". That form guides the search, and proves nothing"
    elif form.preprocessing.input_adapter.parts.steps or not form.preprocessing.is_exact:
        clause += f", and {form.preprocessing.description(for_splits=form.can(Can.BINS))}"
    return form, clause


class _Compiler:
    """Builds each form, and confirms it on a sample of the training rows and on rows between."""

    def __init__(
        self,
        parts: Parts,
        oracle: Oracle,
        space: FeatureSpace,
        train: Table,
        threshold: float | None,
    ) -> None:
        self.parts, self.adapter = parts, adapter_of(parts.estimator)
        self.oracle, self.space, self.train, self.threshold = oracle, space, train, threshold
        room = min(_SAMPLE_CELLS // train.n_columns, _SAMPLE_INPUTS // oracle.widest)
        picked = evenly_spaced(len(train), min(_SAMPLE_ROWS, max(_LEAST_ROWS, room)))
        self.judged = Judged.of(train.take(picked), oracle, space)
        self.sample, self.verdict = self.judged

    @cached_property
    def opened(self) -> Opened:
        def sample() -> Any:
            inputs = InputAdapter.of(self.parts, self.sample)
            return inputs.for_estimator(self.space.for_model(self.sample))

        return self.adapter.opened(self.parts.estimator, sample, self.space)

    @cached_property
    def inputs(self) -> InputAdapter:
        inputs, step = InputAdapter.of(self.parts, self.sample), self.opened.step
        if step is None:
            return inputs
        return replace(inputs, parts=Parts((*self.parts.steps, step), None))

    @cached_property
    def preprocessing(self) -> Preprocessing:
        return measure_preprocessing(self.inputs, self.space, self.sample, self.train)

    @cached_property
    def checked(self) -> Judged:
        """The rows for a form that can prove a row infeasible."""
        goals = _goals(self.verdict, self.threshold)[:_MOST_GOALS]
        return with_boundary_rows(self.judged, goals, self.oracle, self.space)

    @cached_property
    def spread_codes(self) -> Floats:
        picked = np.random.default_rng(0).permutation(len(self.sample))[:_SPREAD_ROWS]
        return self.space.encode(self.sample.take(picked))

    def compile(self) -> tuple[Form, str]:
        estimator = self.opened.estimator
        if isinstance(estimator, LibraryTrees):
            trees = self._trees()
            return trees, f"the model {trees.clause}"
        if tree_class(self.parts.estimator):
            trees = self._trees()
            return trees, f"{type(estimator).__name__} {trees.clause}"
        try:
            perceptron, clause = self.adapter.read_network(estimator, self.oracle)
            return self._network(perceptron), clause
        except NotCompilable as no_network:
            return self._differentiable(no_network)

    def _trees(self) -> TreeModel:
        trees = compile_trees(
            self.opened.estimator, self.preprocessing, self.train, self.parts.decision
        )
        trees = replace(trees, checked=self.checked)
        codes = self.space.encode(self.checked.rows)
        anchor = trees.anchor(self.checked.rows, codes)
        if trees.is_exact:
            link = self._link(trees.head, trees.scores(anchor, codes))
            if link is None and trees.head.link is not None:
                raise NotCompilable("the sum of its leaves disagrees with its own outputs")
            trees = replace(trees, head=replace(trees.head, link=link))
        self._confirm_form(trees, anchor)
        return trees

    def wrapped(self, wrapper: Wrapper) -> tuple[Form, str]:
        """The form of a model that wraps others, and a clause on how it was made."""
        clause = f"{type(self.parts.estimator).__name__} {wrapper.verb} {names_of(wrapper)}"
        decision, (rows, verdict) = self.parts.decision, self.checked
        forest = bagged_trees(wrapper)
        if forest is not None:
            trees = compile_trees(forest, self.preprocessing, self.train, decision)
            form, how, outputs = Combined(trees, "as one forest", None)
        else:
            forms = list(map(self._member, member_models(wrapper, self.parts, self.sample)))
            form, how, outputs = combine(wrapper, forms, self.checked, self.train, decision)
        has_outputs = self.oracle.has_probabilities or verdict.scores is None
        if outputs is not None and has_outputs and not _outputs_agree(outputs, verdict):
            raise NotCompilable("its members' scores do not give its own outputs")
        form, codes = replace(form, checked=self.checked), self.space.encode(rows)
        anchor = form.anchor(rows, codes)
        # The error of curves' tables is not in question.
        if form.can(Can.LAYERS) and form.preprocessing.curves:
            anchor = anchor._replace(
                offsets=form.preprocessing.transform(rows) - form.preprocessing.inputs(codes)
            )
        self._confirm_form(form, anchor)
        return form, f"{clause}, {how}"

    def _member(self, model: Any) -> Form:
        name = type(unwrap(model).estimator).__name__
        try:
            oracle = make_oracle(model)
            oracle.prepare(self.sample)
        except (ValueError, TypeError) as error:
            raise NotCompilable(f"its {name} cannot be called alone") from error
        try:
            return _compiled(model, oracle, self.space, self.train, None)[0]
        except NotCompilable as error:
            raise NotCompilable(f"its {name} is not: {error}") from error

    def _link(self, head: Head, scores: Floats) -> str | None:
        """The link that turns these scores into the model's outputs, if one does.

        An objective only suggests it: `model_output` says how a Booster's raw scores are read.
        """
        verdict = self.checked.verdict
        if head.link is None:
            return None
        as_logits = "logistic" if head.n_scores == 1 else "softmax"
        for link in (head.link, "identity" if verdict.scores is None else as_logits):
            if _outputs_agree(replace(head, link=link).outputs(scores), verdict):
                return link
        return None

    def _network(self, perceptron: Perceptron) -> Network:
        preprocessing = self.preprocessing
        head = replace(perceptron.head, decision=self.parts.decision)
        n_weights = sum(layer.weights.size for layer in perceptron.layers)
        check_limit(n_weights, MAX_WEIGHTS, "weights", "Wrap the model in a function.")
        if len(perceptron.layers[0].weights) != preprocessing.n_inputs:
            raise NotCompilable("its weights do not match its inputs")
        scores = forward(perceptron.layers, preprocessing.transform(self.checked.rows))
        if not np.isfinite(scores).all():
            raise NotCompilable("its scores are not finite on the training rows")
        head, verdict = replace(head, link=self._link(head, scores)), self.checked.verdict
        if self.oracle.classes is None:
            if head.link is None:
                raise NotCompilable("its weights do not give its predictions on training rows")
            head = replace(head, spread=spread_of(scores[: len(self.sample)]))

        network = Network(
            preprocessing=preprocessing,
            head=head,
            layers=perceptron.layers,
            sample=self.spread_codes,
            checked=self.checked,
            is_exact=perceptron.is_exact,
        )
        margin = partial(head.margin, scores)
        if not network.is_exact:
            self._confirm_roughly(margin)
            return network
        self._confirm(margin, self.checked)
        if verdict.scores is not None and verdict.probabilities is None:
            theirs = verdict.raw_margin(ClassGoal(0))
            slack = _OUTPUT_TOLERANCE * np.abs(theirs).max()
            if (np.abs(margin(ClassGoal(0)) - theirs) > slack).any():
                raise NotCompilable("its weights do not give its decision function")
        return network

    def _differentiable(self, no_network: NotCompilable) -> tuple[Differentiable, str]:
        classes = self.oracle.classes
        spread = spread_of(self.verdict.predicted) if classes is None else 1.0
        request = GradientRequest(self.oracle, no_network, self.parts.decision, spread)
        with self.adapter.trying_gradients():
            margin_and_grad, clause = self.adapter.gradients(self.opened.estimator, request)
        if not self.preprocessing.has_slopes.all():
            raise NotCompilable("its steps bin or mix columns, which its gradients cannot follow")
        form = Differentiable(
            preprocessing=self.preprocessing,
            margin_and_grad=margin_and_grad,
            sample=self.spread_codes,
            has_rivals=classes is not None and len(classes) > 2,
        )
        inputs, goal = self.preprocessing.transform(self.sample), _goals(self.verdict, None)[0]
        with self.adapter.trying_gradients():
            margins = partial(margin_and_grad.margins, inputs)
            self._confirm(margins, self.judged, _MOST_GOALS_BY_GRADIENT)
            return with_measured_levels(form, self.space.encode(self.sample), goal), clause

    def _confirm_form(self, form: Form, anchor: Anchor) -> None:
        """`anchor` is that of the checked rows."""
        margin = partial(form.margins, anchor, anchor.codes)
        if form.is_exact:
            self._confirm(margin, self.checked)
        else:
            self._confirm_roughly(margin)

    def _confirm_roughly(self, margin: Callable[[Goal], Floats]) -> None:
        """Raise `NotCompilable` if a form that is only close misjudges many training rows."""
        for goal in _goals(self.verdict, self.threshold)[:_MOST_GOALS]:
            wrong = (margin(goal)[: len(self.sample)] > 0) != self.verdict.meets(goal)
            if wrong.mean() > _MOST_WRONG:
                raise NotCompilable(
                    f"scfe can only approximate it, and then misjudges {wrong.mean():.0%} of rows"
                )

    def _confirm(
        self, margin: Callable[[Goal], Floats], judged: Judged, most_goals: int = _MOST_GOALS
    ) -> None:
        """Raise `NotCompilable` if a margin's sign departs from the model, off the boundary."""
        for goal in _goals(self.verdict, self.threshold)[:most_goals]:
            ours = margin(goal)
            on_boundary = _is_near(ours, len(self.sample)) | _is_tied(judged.verdict, goal)
            wrong = ((ours > 0) != judged.verdict.meets(goal)) & ~on_boundary
            if wrong.any():
                raise NotCompilable(
                    f"its margin disagrees with its own predictions on {wrong.sum()} of "
                    f"{len(wrong)} rows"
                )


def _goals(verdict: Verdict, threshold: float | None) -> Sequence[Goal]:
    """Goals that divide the sample in several ways."""
    if verdict.scores is None:
        values = np.unique(verdict.predicted)
        between = (values[:-1] + values[1:]) / 2 if len(values) > 1 else values + np.array([-1, 1])
        cuts = np.quantile(between, [0.1, 0.3, 0.5, 0.7, 0.9], method="nearest")
        return [Range(low=cut) for cut in cuts[::2]] + [Range(high=cut) for cut in cuts[1::2]]
    counts = np.bincount(verdict.predicted, minlength=verdict.scores.shape[1])
    commonest = np.argsort(-counts, kind="stable")
    return [ClassGoal(int(index), threshold) for index in commonest]


def _outputs_agree(outputs: Floats, verdict: Verdict) -> bool:
    """Whether `Head.outputs` gives the model's own probabilities, or its values."""
    if verdict.scores is None:
        values = verdict.predicted
        slack = _OUTPUT_TOLERANCE * values.std() + _ROUNDING * np.abs(values).max()
        return bool((np.abs(outputs[:, -1] - values) <= slack).all())
    if verdict.probabilities is None or outputs.shape != verdict.probabilities.shape:
        return False
    return bool((np.abs(outputs - verdict.probabilities) <= _OUTPUT_TOLERANCE).all())


def _is_near(margins: Floats, n_training: int) -> Bools:
    """The first `n_training` margins are those of training rows, which set the typical size."""
    sizes = np.abs(margins[:n_training])
    sizes = sizes[np.isfinite(sizes)]
    share = np.where(np.arange(len(margins)) < n_training, _NEAR, _NEAR_BETWEEN)
    return np.asarray(np.abs(margins) < share * (np.median(sizes) if len(sizes) else 0))


def _is_tied(verdict: Verdict, goal: Goal) -> Bools:
    """Rows that the model itself puts on the boundary, as trees often do."""
    size = np.abs(verdict.predicted) if isinstance(goal, Range) else 1
    return np.asarray(np.abs(verdict.raw_margin(goal)) <= _ROUNDING * size)
