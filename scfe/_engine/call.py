"""One call of `explain`: what its blocks of rows share, the work on each, and the result."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from scfe import _codes
from scfe._densities.base import ClassDensity
from scfe._engine.alternatives import BRANCHES, solve_alternatives
from scfe._engine.drafts import DraftCheck
from scfe._engine.fallbacks import solve_by_rising_tolerance, solve_in_precision, solve_or_fragile
from scfe._engine.fewest import most_searches, solve_fewest
from scfe._engine.fitted import Fitted
from scfe._engine.groups import Group, Grouping
from scfe._engine.last_check import Answers, LastCheck, Solve
from scfe._engine.obstacles import explain_failures
from scfe._engine.optimality import prove_optimal, withdraw_claims
from scfe._engine.plan import Plan
from scfe._engine.pruning import solve_pruned
from scfe._engine.targets import Targets
from scfe._engine.threads import run_blocks, split
from scfe._features.feature import Changes
from scfe._goal import Goal
from scfe._models.verdict import Verdict
from scfe._problem.requirement import Requirement
from scfe._problem.task import Cancellation, Origin, Task, calls_to_check
from scfe._results.explanations import Explanations
from scfe._results.record import Figures, Record, Termination, enter_verdict
from scfe._rows import join, put, take
from scfe._rules.box import Box
from scfe._solver.dispatch import available_threads
from scfe._tables.table import Table
from scfe._typing import Floats, Ints

# A search holds many copies of a row's coordinates, and few of the model's inputs. Those can be far
# more, as when an ID is one-hot encoded. This many inputs take the memory of one coordinate.
_INPUTS_A_COORDINATE = 16


class _BlockRecord(NamedTuple):
    """A block's share of a `Record`. Rows are counted from the start of the call."""

    changes: Changes
    confirmed: list[tuple[Ints, Table]]
    goal: Ints
    termination: Ints
    figures: Figures
    importance: Floats  # of each change


@dataclass
class Call:
    fitted: Fitted
    plan: Plan
    table: Table
    targets: Targets
    n_counterfactuals: int
    deadline: float
    cancelled: Cancellation = field(default_factory=Cancellation)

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
        task_for = partial(self._task, table, codes, self.plan.rules.box(codes), threads)
        # A draft that fails is solved again, and a time limit may leave no time for that.
        may_draft = self.plan.suits_drafts and self.deadline == np.inf
        block = self.fitted, self.plan, self.targets, rows, table, codes
        goals, groups = Grouping(*block, task_for, self._draft, may_draft).groups()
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

    def _task(
        self, table: Table, codes: Floats, box: Box, threads: int, goal: Goal, own_numbers: bool
    ) -> Task:
        """For all the rows of a block, and with no density or target rows yet."""
        fitted, plan, clearance = self.fitted, self.plan, np.zeros(len(codes))
        requirement = Requirement(fitted.oracle, fitted.space, goal, clearance, own_numbers)
        if fitted.robust is not None:
            requirement = fitted.robust.applied_to(requirement)
        cancelled = None if table is self.table else self.cancelled  # by another block's thread
        limits = self._model_calls(), self.deadline, threads, cancelled
        problem = box, plan.rules, plan.objective, requirement
        return Task(Origin.of(table, codes), codes, *problem, codes[:0], *limits)

    def _draft(self, task: Task) -> Answers:
        check = DraftCheck(self.plan.searches, task)
        return check.draft(partial(self._best, check, self._solver(check)), task)

    def _answer(self, check: LastCheck, group: Group) -> list[Answers]:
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

    def _solve(self, check: LastCheck, group: Group, verdict: Verdict) -> list[Answers]:
        """The best answers for a group's refused rows, and then each alternative."""
        task, solve, fewest = group.part, self._solver(check), self.fitted.settings.fewest
        best = partial(self._best, check, solve)
        first = best(task) if group.draft is None else group.draft.confirmed(check, best, task)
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

    def _best(self, check: LastCheck, solve: Solve, task: Task) -> Answers:
        """The first answers, with the proofs that they are the best."""
        answers = solve(task)
        # Under "fewest", a closer row with more changes is no better.
        prove_optimal(check, None if self.fitted.settings.fewest else solve, task, answers)
        return answers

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
        distance = answers.figures["distance"]
        squares = self.plan.objective.squared_distance(codes, answers.codes)
        np.sqrt(squares, out=distance, where=answers.valid)
        changes, confirmed = Changes.between(codes, answers.codes), check.confirmed_rows(answers)
        if first_row:
            changes = changes._replace(rows=changes.rows + first_row)
            confirmed = [(at + first_row, table) for at, table in confirmed]
        importance: Floats = np.empty(0)
        if self.fitted.settings.prune:
            is_derived = self.plan.rules.is_derived
            importance = _codes.at_changes(codes, answers.codes, is_derived, answers.importance)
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
        new, old = answers.codes.take(rows, axis=0), task.codes.take(rows, axis=0)
        points = task.objective.embedding.density_points(new)
        plausibility[rows] = density.plausibility(density.log_density(points, old))
