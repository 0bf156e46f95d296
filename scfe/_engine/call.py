"""One call of `explain`: what its blocks of rows share, the work on each, and the result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from threading import Event
from typing import Any, NamedTuple

import numpy as np

from scfe._densities.base import ClassDensity
from scfe._engine.alternatives import BRANCHES, solve_alternatives
from scfe._engine.drafts import Draft, DraftCheck, judge_together
from scfe._engine.fallbacks import solve_by_rising_tolerance, solve_in_precision, solve_or_fragile
from scfe._engine.fewest import most_searches, solve_fewest
from scfe._engine.fitted import Fitted
from scfe._engine.last_check import RANKED_CHANGES, Answers, LastCheck, Solve
from scfe._engine.obstacles import explain_failures
from scfe._engine.optimality import prove_optimal, withdraw_claims
from scfe._engine.plan import Plan
from scfe._engine.pruning import solve_pruned
from scfe._engine.targets import Targets
from scfe._engine.threads import run_blocks, split
from scfe._features.feature import Changes
from scfe._goal import Goal
from scfe._kernels.dispatch import available_threads
from scfe._models.verdict import Verdict
from scfe._problem.requirement import Requirement, judge_as_given
from scfe._problem.task import Task, calls_to_check
from scfe._results.explanations import Explanations
from scfe._results.record import Figures, Record, Termination, enter_verdict
from scfe._rows import join, put, take
from scfe._rules.box import Box
from scfe._tables.table import Table
from scfe._typing import Bools, Floats, Ints

# A search holds many copies of a row's coordinates, and few of the model's inputs. Those can be far
# more, as when an ID is one-hot encoded. This many inputs take the memory of one coordinate.
_INPUTS_A_COORDINATE = 16
# In a larger block, one more call of the model costs less than the form's guess at its verdict.
_MOST_JUDGED_TOGETHER, _MOST_GOALS_GUESSED = 256, 10


class _Block(NamedTuple):
    rows: slice  # of the call
    table: Table
    codes: Floats
    box: Box
    threads: int


@dataclass
class _Group:
    """The rows of a block that share a goal."""

    rows: Ints
    task: Task
    density: ClassDensity | None  # even if it steers nothing
    meets: Bools  # which rows get the goal as they are
    already: Bools  # those of them that no rule forces to move
    refused: Ints  # the others,
    part: Task  # and their task
    verdict: Verdict | None = None  # on the rows as they are
    draft: Draft | None = None


class _BlockRecord(NamedTuple):
    """A block's share of a `Record`. Rows are counted from the start of the call."""

    changes: Changes
    confirmed: list[tuple[Ints, Table]]
    goal: Ints
    termination: Ints
    figures: Figures
    importance: Floats  # of each change


@dataclass(frozen=True)
class Call:
    fitted: Fitted
    plan: Plan
    table: Table
    targets: Targets
    n_counterfactuals: int
    deadline: float
    cancelled: Event = field(default_factory=Event)

    def run(self, options: dict[str, Any], progress: bool) -> Explanations:
        """Explain every row. `options` are the settings, as the result records them."""
        fitted, settings = self.fitted, self.fitted.settings
        fitted.premises.check_parts()
        options = options | fitted.premises.for_record()
        threads = available_threads(settings.n_threads)
        side_by_side = self.plan.suits_threads
        width = max(fitted.space.embedding.width, fitted.oracle.widest // _INPUTS_A_COORDINATE)
        blocks = split(len(self.table), width, threads if side_by_side else 1)
        done = run_blocks(self._explain, blocks, threads, side_by_side, self.cancelled, progress)
        fitted.premises.check_outputs(rank.termination for block in done for rank in block)
        factuals = self.table.copy()
        first, *further = (self._record(factuals, r, options) for r in zip(*done, strict=True))
        return Explanations(first, further)

    def _explain(self, rows: slice, threads: int) -> list[_BlockRecord]:
        """The best answers for a block of rows, and then each alternative."""
        space, table = self.fitted.space, self.table.slice(rows.start, rows.stop)
        codes = space.encode(table, rows.start)
        block = _Block(rows, table, codes, self.plan.rules.box(codes), threads)
        goals, groups = self._drafted_groups(block) or self._judged_groups(block)
        check = LastCheck(self.plan.searches, self.plan.robust_searches)
        answered = [(group.rows, self._answer(check, group)) for group in groups]
        if len(groups) == 1:
            ranks = answered[0][1]
        else:
            ranks = [Answers.none(codes) for _ in range(self.n_counterfactuals)]
            for at, answers in answered:
                for whole, part in zip(ranks, answers, strict=True):
                    put(whole, at, part)
        return [self._block_record(rows.start, codes, goals, check, answers) for answers in ranks]

    def _task(self, block: _Block, goal: Goal, own_numbers: bool = True) -> Task:
        """For all the rows of a block, and with no density yet."""
        fitted, plan, (_, table, codes, box, threads) = self.fitted, self.plan, block
        requirement = Requirement(
            fitted.oracle, fitted.space, goal, np.zeros(len(codes)), own_numbers
        )
        if fitted.robust is not None:
            requirement = fitted.robust.applied_to(requirement)
        limits = self._model_calls(), self.deadline, threads, self.cancelled
        return Task(table, codes, box, plan.rules, plan.objective, requirement, codes[:0], *limits)

    def _groups(
        self, block: _Block, goals: Ints, meets: Callable[[Task, Ints], Bools], own_numbers: bool
    ) -> list[_Group]:
        """The rows of each goal. `meets` says which of them get it as they are."""
        groups, populations = [], self.fitted.populations
        for at in np.bincount(goals).nonzero()[0].tolist():
            goal, rows = self.targets.goals[at], (goals == at).nonzero()[0]
            task = self._task(block, goal, own_numbers)
            task.target_rows, density = populations.of(goal, len(self.targets.goals))
            task.objective = self.plan.objective_with(density)
            task = task.subset(rows)
            met = already = meets(task, rows)
            if np.count_nonzero(met):
                already = met & ~task.box.forced.any(axis=1)
                if relations := task.rules.relations:  # a derived feature may start out of bounds
                    already &= ~relations.broken_as_given(task.codes, task.rows)
            refused = (~already).nonzero()[0]
            part = task.subset(refused)
            part = part if len(refused) == len(block.codes) else replace(part, origin=None)
            groups.append(_Group(rows, task, density, met, already, refused, part))
        return groups

    def _judged_groups(self, block: _Block) -> tuple[Ints, list[_Group]]:
        """Each row's goal and the groups, after the model has judged the rows."""
        fitted = self.fitted
        verdict, own_numbers = judge_as_given(
            fitted.oracle, fitted.space, block.table, block.rows.start
        )
        goals = self.targets.of_rows(block.rows, verdict)

        def meets(task: Task, rows: Ints) -> Bools:
            return task.requirement.plain().is_met(take(verdict, rows))

        groups = self._groups(block, goals, meets, own_numbers)
        for group in groups:
            group.verdict = take(verdict, group.rows)
            # Without pruning, the model sees each answer only once anyway.
            if self.plan.suits_drafts and fitted.settings.prune and len(group.refused):
                group.draft = Draft(self._draft(group.part))
        return goals, groups

    def _drafted_groups(self, block: _Block) -> tuple[Ints, list[_Group]] | None:
        """The same for a small block, whose rows the model judges together with their drafts.

        The form guesses at the verdict meanwhile. This gives None unless it guessed right.
        """
        if not self.plan.suits_drafts or not 0 < len(block.codes) <= _MOST_JUDGED_TOGETHER:
            return None
        try:
            if (guess := self._guess(block)) is None:
                return None
            goals, margins = guess
            groups = self._groups(block, goals, lambda _, rows: margins[rows] > 0, True)
            drafted = [group for group in groups if len(group.refused)]
            answers = [(g.rows[g.refused], self._draft(g.part)) for g in drafted]
            verdict, drafts = judge_together(self.fitted, block.table, block.codes, answers)
        except Exception:  # the model, or its steps, refused a row. Judging first names the cause
            return None
        is_right = self.targets.of_rows(block.rows, verdict) == goals
        for group in groups:
            group.verdict = verdict if len(groups) == 1 else take(verdict, group.rows)
            is_right[group.rows] &= group.verdict.meets(group.task.goal) == group.meets
        for group, draft in zip(drafted, drafts, strict=True):
            group.draft = draft
        return (goals, groups) if np.count_nonzero(is_right) == len(goals) else None

    def _guess(self, block: _Block) -> tuple[Ints, Floats] | None:
        """Each row's goal and its margin, by the compiled form."""
        every, goals, choice = np.arange(len(block.codes)), self.targets.goals, self.targets.choice
        asked = range(len(goals)) if choice is None else set(choice[block.rows].tolist())
        if len(asked) > _MOST_GOALS_GUESSED:
            return None
        margins = np.empty((len(goals), len(every)))
        for at in asked:
            task = self._task(block, goals[at])
            margins[at] = self.plan.searches[0].margins(task, every, block.codes).values
        picks = margins.argsort(axis=0)[-2] if choice is None else choice[block.rows]
        return picks, margins[picks, every]

    def _draft(self, task: Task) -> Answers:
        check = DraftCheck(self.plan.searches, len(task))
        return check.draft(self._solver(check), task)

    def _answer(self, check: LastCheck, group: _Group) -> list[Answers]:
        """Rows that need no change, or get none, keep the model's verdict on them as they are."""
        task, rows, verdict = group.task, group.refused, group.verdict
        assert verdict is not None
        found = self._solve(check, group, verdict) if len(rows) else None
        ranks = []
        for rank in range(self.n_counterfactuals):
            end = Termination.NO_MORE if rank else Termination.ALREADY
            answers = (
                found[rank].among(task.codes, rows, end) if found else Answers.none(task.codes, end)
            )
            if not rank and len(rows) < len(task):
                answers.figures["optimal"][group.already] = True
            if len(unchanged := (group.already | ~answers.valid).nonzero()[0]):
                enter_verdict(answers.figures, unchanged, take(verdict, unchanged), task.goal)
            _measure_plausibility(task, answers, group.density)
            ranks.append(answers)
        return ranks

    def _solve(self, check: LastCheck, group: _Group, verdict: Verdict) -> list[Answers]:
        """The best answers for a group's refused rows, and then each alternative."""
        task, solve, fewest = group.part, self._solver(check), self.fitted.settings.fewest
        first = solve(task) if group.draft is None else group.draft.confirmed(check, solve, task)
        # Under "fewest", a closer row with more changes is no better.
        prove_optimal(check, None if fewest else solve, task, first)
        if np.count_nonzero(first.figures["optimal"]) and not (
            self.fitted.premises.seems_unchanged(task, take(verdict, group.refused))
            or self._model_is_unchanged
        ):
            withdraw_claims(first)
        if self.plan.searches[0].is_compiled and np.count_nonzero(first.valid) < len(task):
            explain_failures(self.plan.searches[0], task, first)
        if (n_others := self.n_counterfactuals - 1) == 0:
            return [first]
        return [first, *solve_alternatives(solve, task, first, n_others, fewest)]

    @cached_property
    def _model_is_unchanged(self) -> bool:
        return self.fitted.premises.is_unchanged()

    def _solver(self, check: LastCheck) -> Solve:
        """The last check, inside each of the steps that the options ask for."""
        settings, plan = self.fitted.settings, self.plan
        solve: Solve = check
        if plan.robust_searches and not plan.queries_model:
            solve = partial(solve_by_rising_tolerance, check)
        if settings.fewest:
            solve = partial(solve_fewest, solve)
        if settings.prune:
            solve = partial(solve_pruned, check, solve)
        if plan.has_precision:
            solve = partial(solve_in_precision, check, solve)
        return solve if self.fitted.robust is None else partial(solve_or_fragile, solve)

    def _model_calls(self) -> int | None:
        """Each search's share of `max_model_calls`."""
        settings = self.fitted.settings
        if settings.max_model_calls == "auto":
            return None
        n_searches = 1 + BRANCHES * (self.n_counterfactuals - 1)
        n_searches *= 1 if self.fitted.robust is None else 2
        if settings.fewest:
            n_searches *= most_searches(len(self.fitted.space.features))
        # Budget: 1 call judged the input row, and confirming an answer takes up to 2 checks.
        check = 1
        if (robust := self.fitted.robust) is not None:
            check = calls_to_check(self.plan.rules, robust.asked.tolerance, len(robust.oracles))
        share = int((settings.max_model_calls - 1) // n_searches - 2 * check)
        if share < check and self.plan.queries_model:
            raise ValueError(
                f"These options take up to {n_searches} searches a row, so max_model_calls "
                f"must be at least {3 * check * n_searches + 1}."
            )
        return max(share, 1)

    def _block_record(
        self, first_row: int, codes: Floats, goals: Ints, check: LastCheck, answers: Answers
    ) -> _BlockRecord:
        rows, features, new = Changes.between(codes, answers.codes)
        squares = self.plan.objective.squares(features, codes[rows, features], new)
        distance = np.sqrt(np.bincount(rows, squares, len(codes)))
        answers.figures["distance"] = np.where(answers.valid, distance, np.nan)
        confirmed = [(at + first_row, table) for at, table in check.confirmed_rows(answers)]
        changes = Changes(rows + first_row, features, new)
        importance = np.full(len(rows), np.nan)
        if self.fitted.settings.prune:
            own = (~self.plan.rules.is_derived[features]).nonzero()[0]
            places = np.arange(len(own)) - rows[own].searchsorted(rows[own])
            own, places = own[places < RANKED_CHANGES], places[places < RANKED_CHANGES]
            importance[own] = answers.importance[rows[own], places]
        by_row = goals, answers.termination, answers.figures
        return _BlockRecord(changes, confirmed, *by_row, importance)

    def _record(
        self, factuals: Table, blocks: tuple[_BlockRecord, ...], options: dict[str, Any]
    ) -> Record:
        changes, confirmed, *by_row = zip(*blocks, strict=True)
        goal, termination, figures, importance = map(_joined, by_row)
        return Record(
            factuals,
            factuals.with_rows([part for parts in confirmed for part in parts]),
            self.fitted.space.describe(factuals),
            join(changes),
            termination,
            self.targets.labels[goal],
            figures,
            options,
            self.plan.limits,
            self.plan.derived,
            self.plan.relations,
            importance=importance if self.fitted.settings.prune else None,
        )


def _joined(parts: Any) -> Any:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _measure_plausibility(task: Task, answers: Answers, density: ClassDensity | None) -> None:
    """Fill it in for the valid rows that no floor's check has measured."""
    if density is not None and density.reference is not None:
        plausibility = answers.figures["plausibility"]
        rows = (answers.valid & np.isnan(plausibility)).nonzero()[0]
        points = task.objective.embedding.density_points(answers.codes[rows])
        plausibility[rows] = density.plausibility(density.log_density(points, task.codes[rows]))
