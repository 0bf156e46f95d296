"""One call of `explain`: what its blocks of rows share, the work on each, and the result."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from scfe import _codes
from scfe._densities.base import ClassDensity
from scfe._engine.answers import Answers, ConfirmedRows
from scfe._engine.budget import Budget
from scfe._engine.fitted import Fitted
from scfe._engine.loop import solve
from scfe._engine.obstacles import explain_failures
from scfe._engine.plan import Plan
from scfe._engine.problem import Problem
from scfe._engine.targets import Targets
from scfe._engine.threads import run_blocks, split
from scfe._features.feature import Changes
from scfe._goal import Goal
from scfe._kernels.dispatch import available_threads
from scfe._models.verdict import Verdict
from scfe._problem.requirement import Requirement, judge_as_given
from scfe._problem.task import Cancellation, Origin, Task
from scfe._results.explanations import Explanations
from scfe._results.record import Figures, Record, Termination, enter_verdict
from scfe._rows import join, put, take
from scfe._tables.table import Table, groups_of
from scfe._typing import Bools, Floats, Ints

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
        oracle, space = self.fitted.oracle, self.fitted.space
        table = self.table.slice(rows.start, rows.stop)
        codes = space.encode(table, rows.start)
        verdict, own_numbers = judge_as_given(oracle, space, table, rows.start)
        goals, confirmed = self.targets.of_rows(rows, verdict), ConfirmedRows()
        ranks = [Answers.none(codes) for _ in range(self.n_counterfactuals)]
        for goal, members in groups_of(goals):
            own = table if len(members) == len(table) else table.take(members)
            task, density = self._task(
                own, codes[members], self.targets.goals[goal], own_numbers, threads
            )
            found = self._answer(task, take(verdict, members), confirmed)
            for answers, part in zip(ranks, found, strict=True):
                _measure_plausibility(task, part, density)
                put(answers, members, part)
        return [self._block_record(rows.start, codes, goals, confirmed, each) for each in ranks]

    def _task(
        self, table: Table, codes: Floats, goal: Goal, own_numbers: bool, threads: int
    ) -> tuple[Task, ClassDensity | None]:
        """The task of rows that share a goal, and its density, even if that steers nothing."""
        fitted, rules = self.fitted, self.plan.rules
        clearance = np.zeros(len(codes))
        requirement = Requirement(fitted.oracle, fitted.space, goal, clearance, own_numbers)
        if fitted.robust is not None:
            requirement = fitted.robust.applied_to(requirement)
        target_rows, density = fitted.populations.of(goal, len(self.targets.goals))
        task = Task(
            Origin.of(table, codes),
            codes,
            rules.box(codes),
            rules,
            self.plan.objective_with(density),
            requirement,
            target_rows,
            deadline=self.deadline,
            threads=threads,
            cancelled=None if table is self.table else self.cancelled,  # by another block's thread
        )
        return task, density

    def _answer(self, task: Task, verdict: Verdict, confirmed: ConfirmedRows) -> list[Answers]:
        """Rows that need no change, or get none, keep the model's verdict on them as they are."""
        is_already = _needs_no_change(task, verdict)
        refused = (~is_already).nonzero()[0]
        if len(refused) == len(task):
            ranks = self._solve(task, verdict, confirmed)
        else:
            ranks = [Answers.none(task.codes, Termination.ALREADY)]
            ranks[0].figures["optimal"][is_already] = True
            for _ in range(self.n_counterfactuals - 1):
                ranks.append(Answers.none(task.codes, Termination.NO_MORE))
            if len(refused):
                part = task.take(refused)
                part.origin = Origin.of(part.rows, part.codes)  # so that no other row is prepared
                found = self._solve(part, take(verdict, refused), confirmed)
                for answers, each in zip(ranks, found, strict=True):
                    put(answers, refused, each)
        for answers in ranks:
            unchanged = (is_already | ~answers.valid).nonzero()[0]
            if len(unchanged):
                enter_verdict(answers.figures, unchanged, take(verdict, unchanged), task.goal)
        return ranks

    def _solve(self, task: Task, verdict: Verdict, confirmed: ConfirmedRows) -> list[Answers]:
        problem = Problem(task, self.plan, Budget.of(self.plan, self.n_counterfactuals))
        ranks = solve(problem, self.n_counterfactuals, confirmed)
        figures = ranks[0].figures
        if figures["optimal"].any():
            is_current = self.fitted.premises.seems_unchanged(task, verdict)
            if not (is_current or self._model_is_unchanged):
                figures["optimal"], figures["lower_bound"][ranks[0].valid] = False, -np.inf
        if not ranks[0].valid.all():
            explain_failures(problem, ranks[0])
        return ranks

    @cached_property
    def _model_is_unchanged(self) -> bool:
        return self.fitted.premises.is_unchanged()

    def _block_record(
        self, first_row: int, codes: Floats, goals: Ints, confirmed: ConfirmedRows, answers: Answers
    ) -> _BlockRecord:
        squares = self.plan.objective.squared_distance(codes, answers.codes)
        np.sqrt(squares, out=answers.figures["distance"], where=answers.valid)
        changes = Changes.between(codes, answers.codes)
        changes = changes._replace(rows=changes.rows + first_row)
        tables = [(rows + first_row, table) for rows, table in confirmed.of(answers)]
        importance: Floats = np.empty(0)
        if self.fitted.settings.prune:
            is_derived = self.plan.rules.is_derived
            importance = _codes.at_changes(codes, answers.codes, is_derived, answers.importance)
        return _BlockRecord(
            changes, tables, goals, answers.termination, answers.figures, importance
        )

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


def _needs_no_change(task: Task, verdict: Verdict) -> Bools:
    """Which rows get the goal as they are, and are not forced to move by any rule."""
    is_already = task.requirement.plain().is_met(verdict)
    if is_already.any():
        is_already &= ~task.box.forced.any(axis=1)
        if task.rules.relations:  # a derived feature may start outside its bounds
            is_already &= ~task.rules.relations.broken_as_given(task.codes, task.rows)
    return is_already


def _measure_plausibility(task: Task, answers: Answers, density: ClassDensity | None) -> None:
    if density is not None and density.reference is not None:
        rows = answers.valid.nonzero()[0]
        new, old = answers.codes.take(rows, axis=0), task.codes.take(rows, axis=0)
        log_density = density.log_density(task.objective.embedding.density_points(new), old)
        answers.figures["plausibility"][rows] = density.plausibility(log_density)
