"""The refused rows of one goal, and what a batch of jobs on them asks of a search."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from scfe._engine.budget import Budget
from scfe._engine.guide import BRACKET, Guide
from scfe._engine.jobs import Fill, Jobs, Kind
from scfe._engine.plan import Plan
from scfe._engine.routes import Route
from scfe._features.feature import Changes
from scfe._goal import Goal
from scfe._models.form import Can
from scfe._problem.search import Search
from scfe._problem.task import Origin, Task
from scfe._typing import Floats, Ints


@dataclass(frozen=True)
class Problem:
    """`whole` is the task as the user stated it. Each job is a part of it, or a looser one."""

    whole: Task
    plan: Plan
    budget: Budget
    uses_drafts: bool

    @property
    def is_robust(self) -> bool:
        return self.whole.requirement.robustness is not None

    def first_jobs(self, rows: Ints) -> Jobs:
        whole, plan, n = self.whole, self.plan, len(rows)
        shape, most = (n, whole.codes.shape[1]), whole.rules.max_changes
        zeros, no = np.zeros(n, dtype=np.int64), np.zeros(n, dtype=bool)
        calls = np.full(n, self.budget.search)
        if whole.rules.may_fill:
            calls[whole.box.fillable[rows].any(axis=1)] = self.budget.search_beside_fills
        return Jobs(
            rows=rows,
            kind=zeros,
            search=zeros,
            is_robust=no | self.is_robust,
            tolerance=np.full(n, self.tolerances[0]),
            cap=zeros + (min(most, 1) if plan.settings.fewest else most),
            on_grid=no | plan.starts_on_grid,
            calls=calls,
            effort=np.full(n, min(plan.settings.effort, 1.0)),
            is_draft=no | self.uses_drafts,
            is_unrounded=no,
            frozen=np.zeros(shape, dtype=bool),
            fill=np.zeros(shape, dtype=np.int8) if whole.rules.may_fill else None,
            start=np.zeros(shape),
            clearance=np.zeros(n),
            failed_cap=zeros,
            n_tries=zeros,
            follows_refusal=no,
            bracket=np.zeros(n, BRACKET) if plan.has_guide else None,
        )

    @property
    def holds_perturbations_to_more(self) -> bool:
        """A perturbed answer need only keep the decision, but a compiled search holds it to all
        that `Robust` asks. This says whether that is more."""
        asked = self.whole.requirement.robustness
        return asked is not None and (self.whole.goal != asked.decision or bool(asked.oracles))

    @property
    def tolerances(self) -> tuple[float, ...]:
        """Those that a row's robust searches allow for in turn, until an answer withstands all.

        The search on a network starts from the answer that allows for none. Where a form holds
        perturbations to more than it must, a share of the tolerance often gives a closer answer.
        """
        asked = self.whole.requirement.robustness
        if asked is None or not asked.tolerance:
            return (0.0,)
        search = self.plan.routes[-1].search
        if self.holds_perturbations_to_more and not search.queries_model:
            return 0.0, asked.tolerance / 3, asked.tolerance
        return (asked.tolerance,) if search.takes_tolerance else (0.0, asked.tolerance)

    def route(self, jobs: Jobs) -> Route:
        return self.plan.routes[int(jobs.is_robust[0])]

    def search(self, jobs: Jobs) -> Search:
        return self.route(jobs).searches[int(jobs.search[0])]

    def guide(self, jobs: Jobs) -> Guide | None:
        """None unless the batch's search is on a form that is only close to the model."""
        return None if self.search(jobs).queries_model else self.route(jobs).guide

    def goal(self, jobs: Jobs) -> Goal:
        requirement = self.whole.requirement
        return requirement.goal if jobs.is_robust[0] else requirement.plain().goal

    def to_judge(self, jobs: Jobs) -> Task:
        """A batch's rows in its box, with all that the user asks of an answer."""
        task = self.whole.take(jobs.rows) if jobs.fill is not None else self.whole.subset(jobs.rows)
        box = task.box
        if jobs.frozen.any():
            box = box.without(jobs.frozen)
        if jobs.on_grid[0]:
            assert self.plan.grid is not None
            box = box.on(self.plan.grid)
        return task.but(box=box)

    def to_search(self, jobs: Jobs, task: Task) -> Task:
        """The task of `to_judge`, under the batch's own limits."""
        requirement, rules = task.requirement, task.rules
        if not jobs.is_robust[0]:
            requirement = requirement.plain()
        elif requirement.robustness is not None:
            robustness = requirement.robustness._replace(tolerance=float(jobs.tolerance[0]))
            requirement = replace(requirement, robustness=robustness)
            rules = rules.with_tolerance(robustness.tolerance)
        if jobs.cap[0] != rules.max_changes:
            rules = rules.with_cap(int(jobs.cap[0]))
        task = task.but(
            rules=rules,
            requirement=requirement,
            model_calls=None if jobs.calls[0] == np.inf else int(jobs.calls[0]),
            effort=float(jobs.effort[0]),
            start=jobs.start if jobs.kind[0] == Kind.IMPROVE else None,
            fragile=jobs.start if jobs.kind[0] == Kind.SEARCH and jobs.tolerance[0] else None,
            is_last_resort=not jobs.on_grid[0],
        )
        return task if jobs.fill is None or not jobs.fill.any() else _filled(task, jobs.fill)

    def form_margins(self, task: Task, rows: Ints, codes: Floats, *, sure: bool = False) -> Floats:
        """As `Form.margins`, for moves of some of the task's `rows`.

        They are NaN unless the form alone can say whether a row passes.
        """
        form = self.plan.form
        is_plain = task.requirement.robustness is None and task.rules.needs_no_model_check
        if form is None or not (is_plain and form.can(Can.HOLDS)):
            return np.full(len(rows), np.nan)
        anchor = task.anchor(form).take(rows)
        margins = form.margins(anchor, codes, task.goal, sure=sure)
        margins[~form.exact_in(codes, codes, anchor)] = np.nan
        return margins


def with_medians(task: Task, fill: Ints) -> Floats:
    """The rows' codes, with the cells that `fill` names at their medians."""
    _, medians, _ = task.rules.fill_range
    codes = np.where(fill != Fill.EMPTY, medians, task.codes)
    return task.rules.relations.complete(task.codes, codes, task.rows)


def _filled(task: Task, fill: Ints) -> Task:
    """No search moves a missing cell, so it gets rows in which these hold their medians."""
    box, rules, codes = task.box, task.rules, with_medians(task, fill)
    table = task.requirement.space.decode(task.rows, Changes.between(task.codes, codes))
    low, medians, high = rules.fill_range
    stays, moves = fill == Fill.MEDIAN, fill == Fill.MOVED
    box = replace(
        box,
        lower=np.select([stays, moves], [medians, low], box.lower),
        upper=np.select([stays, moves], [medians, high], box.upper),
        movable=box.movable | (moves & (low < high)),
        forced=box.forced | moves,
        own=np.nan_to_num(codes),
        fillable=np.zeros_like(box.fillable),
    )
    # A cell that stays at its median is a change too, though the search does not see it as one.
    rules = rules.with_cap(rules.max_changes - int(stays[0].sum()))
    return task.but(origin=Origin.of(table, codes), codes=codes, box=box, rules=rules)
