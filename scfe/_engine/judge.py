"""No answer counts until the user's own model and rules pass its exact cells."""

from __future__ import annotations

from collections import defaultdict
from typing import Final, NamedTuple

import numpy as np

from scfe._engine.jobs import Jobs
from scfe._engine.problem import Problem
from scfe._features.feature import Changes
from scfe._goal import Range
from scfe._models.form import Can
from scfe._models.verdict import Verdict
from scfe._problem.perturbations import perturbed_box, perturbed_ends, perturbed_rows
from scfe._problem.task import Task
from scfe._rows import mask_of, take
from scfe._tables.table import Table
from scfe._typing import Bools, Floats, Ints


class Fault:
    """Why a candidate falls short."""

    NONE: Final = 0
    PERTURBED: Final = 1  # a move that falls short or overshoots loses the decision
    REFUSED: Final = 2  # by a model, or by a rule that the search had kept to before rounding
    BREAKS_RELATION: Final = 3  # one that the search could not read
    NO_CANDIDATE: Final = 4


class Judgement(NamedTuple):
    """What the user's dtypes, models and rules made of one candidate for each row of a task."""

    codes: Floats  # as the table holds them
    fault: Ints
    is_valid: Bools  # it is legal and gets the model's decision, whatever else `Robust` asks
    margin: Floats  # the model's own, for the task's goal
    least_margin: Floats  # of all that were asked, which includes further models and perturbations
    table: Table | None = None  # these two are None where the form was the judge
    verdict: Verdict | None = None

    @property
    def passed(self) -> Bools:
        return self.fault == Fault.NONE  # type: ignore[no-any-return]

    def part(self, start: int, stop: int) -> Judgement:
        """A run of the model's judgements."""
        assert self.table is not None and self.verdict is not None
        rows = slice(start, stop)
        arrays = take(self._replace(table=None, verdict=None), rows)
        return arrays._replace(
            table=self.table.slice(start, stop), verdict=take(self.verdict, rows)
        )


class Candidates(NamedTuple):
    """One for each of some `jobs`, whose `task` this is."""

    jobs: Jobs
    task: Task
    codes: Floats


def judge(problem: Problem, batches: list[Candidates]) -> list[Judgement]:
    """Judge each candidate by all that the user asks, even if its job asked for less.

    A call of the model may cost more than its rows do, so batches share one where they can.
    """
    judgements, for_model = {}, defaultdict(list)
    for at, (jobs, task, codes) in enumerate(batches):
        if jobs.is_draft[0]:
            judgements[at] = _by_form(problem, task, codes)
        else:
            allowed_for_less = jobs.tolerance[0] < task.requirement.tolerance
            for_model[allowed_for_less and not problem.search(jobs).queries_model].append(at)
    for may_fall_short, members in for_model.items():
        if len(members) == 1:
            _, task, codes = batches[members[0]]
            judgements[members[0]] = judge_fully(
                problem, task, codes, may_fall_short=may_fall_short
            )
            continue
        task = problem.whole.take(np.concatenate([batches[at].jobs.rows for at in members]))
        codes = np.concatenate([batches[at].codes for at in members])
        joint, start = judge_fully(problem, task, codes, may_fall_short=may_fall_short), 0
        for at in members:
            stop = start + len(batches[at].codes)
            judgements[at], start = joint.part(start, stop), stop
    return [judgements[at] for at in range(len(batches))]


def judge_fully(
    problem: Problem, task: Task, codes: Floats, *, may_fall_short: bool = False
) -> Judgement:
    """`by_model`, and a fault where trees flip between the perturbations that it sampled."""
    judgement = by_model(task, codes, may_fall_short=may_fall_short)
    if task.requirement.tolerance and judgement.passed.any():
        rows = np.flatnonzero(judgement.passed)
        holds = _holds_in_whole_box(problem, task.subset(rows), judgement.codes[rows])
        judgement.fault[rows[~holds]] = Fault.PERTURBED
    return judgement


def try_moves(problem: Problem, task: Task, rows: Ints, codes: Floats) -> tuple[Bools, Floats]:
    """Which moves of the task's `rows` pass, and their margins. The form settles most of them, far
    sooner than the model would. Where the model does, `codes` become those that the table holds."""
    margins = problem.form_margins(task, rows, codes, sure=True)
    if task.requirement.tolerance and not problem.holds_perturbations_to_more:
        plain = task.but(requirement=task.requirement.plain())
        margins = problem.form_margins(plain, rows, codes, sure=True)
        margins[margins > 0] = np.nan  # its perturbations may yet fail
    is_unsure = np.isnan(margins)
    passed = is_unsure | (margins > 0)
    if passed.any() and not task.rules.relations.has_derived_function:  # only a table follows those
        passed[passed] = task.rules.excess(task.codes[rows[passed]], codes[passed]) == 0
    asked = (is_unsure & passed).nonzero()[0]
    if len(asked):
        judgement = judge_fully(problem, task.take(rows[asked]), codes[asked])
        passed[asked], margins[asked] = judgement.passed, judgement.margin
        codes[asked] = judgement.codes
    return passed, margins


def by_model(task: Task, codes: Floats, *, may_fall_short: bool = False) -> Judgement:
    """With `may_fall_short`, it first tries the one perturbation on which most answers fail."""
    requirement, rules = task.requirement, task.rules
    table = task.table_of(codes)
    verdict, stored = requirement.judge(table), requirement.space.encode(table)
    is_legal = rules.excess(task.codes, stored, task.rows if rules.relations else None) == 0
    is_valid = is_legal & verdict.meets(requirement.plain().goal)
    margin = verdict.margin(task.goal)
    fault = np.where(is_valid & (margin > 0), Fault.NONE, Fault.REFUSED)
    if rules.relations and not is_legal.all():
        illegal = np.flatnonzero(~is_legal)
        broken = rules.relations.broken(
            task.codes[illegal], stored[illegal], task.rows.take(illegal)
        )
        fault[illegal[broken.any(axis=1)]] = Fault.BREAKS_RELATION
    judgement = Judgement(stored, fault, is_valid, margin, margin.copy(), table, verdict)
    if requirement.robustness is not None:
        _check_robustness(task, judgement, may_fall_short)
    return judgement


def _check_robustness(task: Task, judgement: Judgement, may_fall_short: bool) -> None:
    """Ask the further models, and then perturb the candidates that still pass."""
    robustness, table, verdict = task.requirement.robustness, judgement.table, judgement.verdict
    assert robustness is not None and table is not None and verdict is not None

    def enter(rows: Ints, margins: Floats, fault: int) -> None:
        np.minimum.at(judgement.least_margin, rows, margins)
        judgement.fault[rows[(margins <= 0) & judgement.passed[rows]]] = fault

    enter(np.arange(len(task)), verdict.margin(robustness.decision), Fault.REFUSED)
    rows = np.flatnonzero(judgement.passed)
    for oracle in robustness.oracles if len(rows) else ():
        theirs = task.requirement.judge_by(oracle, table.take(rows))
        enter(rows, theirs.margin(robustness.decision), Fault.REFUSED)
    rows = np.flatnonzero(judgement.passed)
    if robustness.tolerance and task.rules.relations.policy:
        is_lost = _perturbations_break_policy(task.subset(rows), judgement.codes[rows])
        judgement.fault[rows[is_lost]] = Fault.PERTURBED
        rows = rows[~is_lost]
    if may_fall_short and len(rows):
        part, codes = task.subset(rows), judgement.codes[rows]
        short, _ = perturbed_ends(part.rules, robustness.tolerance, slice(None), part.codes, codes)
        enter(rows, part.judge_perturbed(short, rows).margin(robustness.decision), Fault.PERTURBED)
        rows = np.flatnonzero(judgement.passed)
    for owners, perturbed in task.subset(rows).perturbed_verdicts(judgement.codes[rows]):
        enter(rows[owners], perturbed.margin(robustness.decision), Fault.PERTURBED)


def _perturbations_break_policy(task: Task, codes: Floats) -> Bools:
    rules, relations = task.rules, task.rules.relations
    owners, perturbed = perturbed_rows(rules, task.requirement.tolerance, task.codes, codes)
    table = task.rows.take(owners) if relations.has_derived_function and len(owners) else None
    is_broken = relations.breaks_policy(relations.complete(task.codes[owners], perturbed, table))
    return mask_of(owners[is_broken], len(task))


def _holds_in_whole_box(problem: Problem, task: Task, codes: Floats) -> Bools:
    """False where trees may flip in a narrow bin, which a sample of perturbations would miss."""
    form, rules = problem.plan.form, task.rules
    if form is None or not form.can(Can.BINS | Can.HOLDS) or rules.relations.has_derived_function:
        return np.ones(len(task), dtype=bool)
    lower, upper = perturbed_box(rules, task.requirement.tolerance, task.codes, codes, codes)
    anchor = task.anchor_at(form, codes)
    holds = form.holds(anchor, lower, upper, task.requirement.plain().goal)
    return holds | ~form.exact_in(lower, upper, anchor)


def _by_form(problem: Problem, task: Task, codes: Floats) -> Judgement:
    rules = task.rules
    codes = rules.relations.complete(task.codes, codes)
    margin = problem.form_margins(task, np.arange(len(task)), codes)
    is_valid = margin > 0
    if rules.ball or rules.relations:  # rounding cannot break any other rule
        is_valid &= rules.joint_excess(task.codes, codes) == 0
    return Judgement(codes, np.where(is_valid, Fault.NONE, Fault.REFUSED), is_valid, margin, margin)


def is_too_fine(problem: Problem, old: Floats, new: Floats) -> Bools:
    """Which new rows have more decimals than their columns."""
    domain = problem.plan.grid
    assert domain is not None
    rows, features, values = Changes.between(old, new)
    has_decimals = domain.step != problem.whole.box.step
    is_off = has_decimals[features] & (domain.grid.round(values, features) != values)
    return mask_of(rows[is_off], len(new))


def model_output(task: Task, codes: Floats) -> Floats:
    """The model's probability of the target for these rows, or its prediction."""
    verdict = task.requirement.judge(task.table_of(codes))
    return verdict.predicted if isinstance(task.goal, Range) else verdict.probability(task.goal)
