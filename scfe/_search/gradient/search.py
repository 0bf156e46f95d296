"""The gradient search: states a task for the solver, in the precision that each row needs."""

from __future__ import annotations

from typing import NamedTuple, cast

import numpy as np
from numpy.typing import DTypeLike

from scfe import _starts
from scfe._goal import Goal
from scfe._memo import Memo
from scfe._models.curves import TABLE_CLEARANCE
from scfe._models.form import Can, Form
from scfe._models.network import Differentiable, Network
from scfe._problem.objective import Objective
from scfe._problem.search import Found, Search, SearchContext
from scfe._problem.task import Task
from scfe._rows import put
from scfe._rules.rules import Rules
from scfe._search.gradient.axes import Axes
from scfe._search.gradient.margins import Margin, margin_for
from scfe._solver.dispatch import kernels
from scfe._solver.problem import Batch, Budget, Density, Problem, Solution, Targets
from scfe._solver.runs import CompiledProblem
from scfe._solver.solve import solve
from scfe._solver.terms import MARGIN_TOLERANCE
from scfe._typing import Bools, Floats

# The limits of float32. Wider ones give more rows its speed, and risk their precision.
_SIZES = 1e-4, 1e6  # of units, costs and spreads, whose squares and products must stay in range
_MOST_RATIO = 1e3  # of a term or a value to a unit of distance, which it would otherwise round away
_FURTHEST_BOUND = 1e9  # the widest box, in units

_NO_BOUND = np.array([-np.inf])


class _Stated(NamedTuple):
    """What the tasks of one problem share."""

    axes: Axes
    compiled: CompiledProblem
    target_rows: Floats  # held, so that no other array can come to have their id


class GradientSearch(Search):
    """APG, on a network or on a model's own gradients."""

    name = "gradient"
    needs = Can.GRADIENTS

    @classmethod
    def suits(cls, form: Form | None) -> bool:
        """It leaves alone each feature that lacks a slope, so on its own it needs them all."""
        return (
            super().suits(form) and form is not None and bool(form.preprocessing.has_slopes.all())
        )

    def __init__(self, context: SearchContext) -> None:
        self.context = context
        self._form, self._unit = cast(Network | Differentiable, context.form), context.unit
        self._margins, self._stated, self._single_ranges = Memo(), Memo(), Memo()

    def declines(self, objective: Objective, rules: Rules) -> str | None:
        if rules.relations.derived:
            return "the model's own gradients know nothing of derived columns"
        if objective.own_penalty is None:
            return None
        if rules.box(np.empty((0, len(rules.costs)))).domain.choices:
            return "a penalty's own prox knows nothing of levels"
        if objective.floor is not None:
            return "a penalty's own prox knows nothing of min_plausibility"
        return None

    def __call__(self, task: Task) -> Found:
        margin, spread = self.margin(task.goal), self._form.spread(task.goal)
        key = task.objective, spread
        reach = self._single_ranges.get(key, _single_range, task.objective, self._unit, spread)
        single = suits_single(task, reach)
        if self._form.is_exact:  # then a refusal may have come from float32's rounding
            single &= task.requirement.clearance == 0
        n_single = np.count_nonzero(single)
        if n_single in (0, len(task)):
            return self._search(task, margin, spread, np.float32 if n_single else np.float64)
        found = Found.nothing(task)
        for rows in (np.flatnonzero(single), np.flatnonzero(~single)):
            dtype = np.float32 if single[rows[0]] else np.float64
            put(found, rows, self._search(task.take(rows), margin, spread, dtype))
        return found

    def solve(self, compiled: CompiledProblem, batch: Batch, budget: Budget) -> Solution:
        """A subclass may choose other starts and steps."""
        return solve(compiled, batch, budget)

    def _search(self, task: Task, margin: Margin, spread: float, dtype: DTypeLike) -> Found:
        preprocessing, objective, box = self._form.preprocessing, task.objective, task.box
        offsets = preprocessing.with_jumps(task.anchor(self._form).own_offsets, task.codes)
        offsets = np.empty((len(task), 0)) if offsets is None else margin.offsets(offsets)
        n_offsets = offsets.shape[1]
        limits = task.rules.max_changes, task.rules.ball, box.domain
        key = objective, limits, task.goal, id(task.target_rows), n_offsets, kernels(dtype)
        axes, compiled, _ = self._stated.get(key, self._state, task, n_offsets, dtype)

        values = axes.values(box.own)
        lower, upper, anchors = axes.in_deltas(box, values)
        density = objective.density
        batch = Batch(
            points=objective.embedding.points(task.codes),
            values=values,
            lower=lower,
            upper=upper,
            forced=box.forced,
            anchors=anchors,
            clearance=_clearance(task, margin, spread, compiled.problem.margin_tolerance),
            centres=np.empty((len(task), 0)) if density is None else density.centres(task.codes),
            offsets=offsets,
            start=None if task.start is None else axes.values(task.start),
        )
        solution = self.solve(compiled, batch, _budget(task))
        codes = axes.moved(task.codes, box, batch, solution.delta, is_single=dtype is np.float32)
        return Found(codes, solution.solved, _NO_BOUND.repeat(len(codes)))

    def _state(self, task: Task, n_offsets: int, dtype: DTypeLike) -> _Stated:
        objective, embedding = task.objective, task.objective.embedding
        axes = Axes(embedding, task.box.domain)
        margin, spread = self.margin(task.goal), self._form.spread(task.goal)
        share = MARGIN_TOLERANCE + (TABLE_CLEARANCE if self._form.preprocessing.curves else 0)
        density = None
        if objective.density is not None:
            term = objective.density.term(exact=objective.floor is not None)
            density = Density(term, objective.density.curvature, objective.weight, objective.floor)
        target_rows = task.target_rows
        problem = Problem(
            variables=axes.variables,
            margin=margin,
            margin_tolerance=min(share * spread, margin.greatest / 2),
            costs=objective.costs,
            max_changes=task.rules.max_changes,
            penalty=objective.lp or objective.own_penalty,
            ball=task.rules.ball,
            density=density,
            targets=Targets(embedding.density_points(target_rows), axes.values(target_rows)),
            n_offsets=n_offsets,
            typical_move=self._unit,
            needs_objective=False,
        )
        return _Stated(axes, CompiledProblem(problem, dtype), target_rows)

    def margin(self, goal: Goal) -> Margin:
        return self._margins.get(goal, margin_for, self._form, goal)


def _clearance(task: Task, margin: Margin, spread: float, tolerance: float) -> Floats:
    """How far past the boundary each row must go, in the margin's units."""
    # Aiming deeper would leave too little of a narrow Range.
    deepest = margin.greatest / 2 - tolerance
    return np.asarray(np.minimum(task.requirement.clearance * spread, deepest))


def _budget(task: Task) -> Budget:
    if task.deadline == np.inf and task.cancelled is None:
        return Budget(task.threads, None, task.is_last_resort, task.effort)
    return Budget(task.threads, lambda: task.overdue, task.is_last_resort, task.effort)


def suits_single(task: Task, reach: Floats | None) -> Bools:
    """Which rows float32 can search. The choice never depends on the other rows of a batch."""
    if reach is None:
        return np.zeros(len(task), bool)
    box, centres, share = task.box, task.objective.embedding.centre, _MOST_RATIO / _FURTHEST_BOUND
    return _starts.are_within(box.own, box.lower, box.upper, box.forced, centres, reach, share)


def _single_range(objective: Objective, unit: float, margin_spread: float) -> Floats | None:
    """How far each code may be from its centre in float32, or None if the objective is extreme."""
    sizes = [unit, objective.costs.min(), objective.costs.max(), margin_spread]
    ratios = [0.0]
    if objective.lp is not None:
        ratios.append(objective.lp.weight / unit ** (2 - objective.lp.p))
    if objective.density is not None:
        curvature = float(objective.density.curvature.max())
        sizes.append(curvature**-0.5)
        ratios.append(objective.weight * curvature)
        if objective.floor is not None:  # float32 would round away a nearly flat density's slope
            ratios.append(1 / (curvature * unit**2))
    if not all(_SIZES[0] < size < _SIZES[1] for size in sizes) or max(ratios) >= _MOST_RATIO:
        return None
    embedding = objective.embedding
    return np.where(embedding.is_number, _MOST_RATIO * unit * embedding.scale, np.inf)
