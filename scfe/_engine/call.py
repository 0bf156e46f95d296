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
from scfe._engine.pool import Pool
from scfe._engine.problem import Problem
from scfe._engine.targets import Targets
from scfe._engine.threads import run_blocks, split
from scfe._features.feature import Changes
from scfe._goal import Goal
from scfe._models.oracle import Oracle
from scfe._models.verdict import Verdict
from scfe._problem.requirement import judge_as_given
from scfe._problem.task import Cancellation, Origin, Task
from scfe._results.explanations import Explanations
from scfe._results.record import Figures, Record, Termination, blank_ranges, enter_verdict
from scfe._rows import cells_at, join, put, take
from scfe._solver.dispatch import available_threads
from scfe._tables.table import Table, groups_of
from scfe._typing import Floats, Ints

# A search holds many copies of a row's coordinates, and few of the model's inputs. Those can be far
# more, as when an ID is one-hot encoded. This many inputs take the memory of one coordinate.
_INPUTS_A_COORDINATE = 16
# In a larger block, one more call of the model costs less than the form's guess at its verdict.
_MOST_JUDGED_TOGETHER = 256


@dataclass(frozen=True)
class _Block:
    """Rows that one thread explains together."""

    rows: slice  # of the call
    table: Table
    codes: Floats
    threads: int
    confirmed: ConfirmedRows = field(default_factory=ConfirmedRows)


class _BlockRecord(NamedTuple):
    """A block's share of a `Record`. Rows are counted from the start of the call."""

    changes: Changes
    confirmed: list[tuple[Ints, Table]]
    goal: Ints
    termination: Ints
    figures: Figures
    importance: Floats  # of each change, as are the next
    ranges: Floats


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
        fitted.snapshot.check_parts()
        threads = available_threads(settings.n_threads)
        side_by_side = self.plan.suits_threads
        width = max(fitted.space.embedding.width, fitted.oracle.widest // _INPUTS_A_COORDINATE)
        blocks = split(len(self.table), width, threads if side_by_side else 1)
        done = run_blocks(self._explain, blocks, threads, side_by_side, self.cancelled, progress)
        fitted.snapshot.check_outputs(rank.termination for block in done for rank in block)
        factuals = self.table.copy()
        first, *further = (self._record(factuals, r, options) for r in zip(*done, strict=True))
        return Explanations(first, further)

    def _explain(self, rows: slice, threads: int) -> list[_BlockRecord]:
        """The best answers for a block of rows, and then each alternative."""
        table = self.table.slice(rows.start, rows.stop)
        block = _Block(rows, table, self.fitted.space.encode(table, rows.start), threads)
        self.plan.rules.check_bounds_apply(block.codes, rows.start)
        goals, ranks = self._in_one_model_call(block) or self._judged_first(block)
        return [self._block_record(block, goals, answers) for answers in ranks]

    def _judged_first(self, block: _Block) -> tuple[Ints, list[Answers]]:
        """Each row's goal, as a position in `targets`, and the answers."""
        fitted, table, codes = self.fitted, block.table, block.codes
        verdict, keep_input_dtypes = judge_as_given(
            self._oracle, fitted.space, table, block.rows.start
        )
        goals = self.targets.of_rows(block.rows, verdict)
        endings = [Termination.ALREADY] + [Termination.NO_MORE] * (self.n_counterfactuals - 1)
        ranks = [Answers.none(codes, ending, fitted.settings.ranges) for ending in endings]
        for goal, members in groups_of(goals):
            task, density = self._task(block, members, self.targets.goals[goal], keep_input_dtypes)
            own = verdict if len(members) == len(codes) else take(verdict, members)
            refused = (~task.needs_no_change(own)).nonzero()[0]
            if len(refused):
                part = task.subset(refused)
                part.origin = Origin.of(part.rows, part.codes)  # so that no other row is prepared
                # Without pruning, the model sees each answer only once anyway.
                problem = self._problem(part, self._may_draft and fitted.settings.prune)
                pool = Pool(problem, take(own, refused), block.confirmed)
                found = solve(pool, self.n_counterfactuals)
                self._review(pool, found[0])
                if len(refused) == len(codes):
                    ranks = found
                else:
                    for answers, each in zip(ranks, found, strict=True):
                        put(answers, members[refused], each)
            for answers in ranks:
                _enter_figures(answers, members, task, own, density)
        return goals, ranks

    def _in_one_model_call(self, block: _Block) -> tuple[Ints, list[Answers]] | None:
        """As `_judged_first`, for a few rows that the form refuses: they are judged with their
        drafts. It gives None if that does not apply, or if the model did not refuse them all."""
        every = np.arange(len(block.codes))
        if not (self._may_draft and 0 < len(every) <= _MOST_JUDGED_TOGETHER):
            return None
        try:
            for goal in self.targets.candidates(block.rows):
                task, density = self._task(block, every, self.targets.goals[goal], True)
                problem = self._problem(task, True)
                if (problem.form_margins(task, every, task.codes) < 0).all():
                    break
            else:
                return None
            pool = Pool(problem, None, block.confirmed)
            ranks = solve(pool, self.n_counterfactuals)
        except Exception:  # the model, or its steps, failed on a row. Judging first names the cause
            return None
        if pool.verdict is None:  # there was no draft
            pool.verdict, _ = judge_as_given(
                self._oracle, self.fitted.space, block.table, block.rows.start
            )
        goals = self.targets.of_rows(block.rows, pool.verdict)
        is_refused = pool.verdict.is_usable & ~pool.verdict.meets(task.goal)
        if not (is_refused & (goals == goal)).all():
            return None
        self._review(pool, ranks[0])
        for answers in ranks:
            _enter_figures(answers, every, task, pool.verdict, density)
        return goals, ranks

    @cached_property
    def _oracle(self) -> Oracle:
        """Without a target, each row's predicted class says what its goal is."""
        oracle, threshold = self.fitted.oracle, self.fitted.settings.threshold
        return (
            oracle if threshold is None or self.targets.choice is None else oracle.for_threshold()
        )

    @property
    def _may_draft(self) -> bool:
        """A refused draft is solved again, and a time limit may leave no time for that."""
        return self.plan.suits_drafts and self.deadline == np.inf

    def _problem(self, task: Task, uses_drafts: bool) -> Problem:
        return Problem(task, self.plan, Budget.of(self.plan, self.n_counterfactuals), uses_drafts)

    def _task(
        self, block: _Block, rows: Ints, goal: Goal, keep_input_dtypes: bool
    ) -> tuple[Task, ClassDensity | None]:
        """The task of rows that share a goal, and its density, even if that steers nothing."""
        table = block.table if len(rows) == len(block.codes) else block.table.take(rows)
        population = self.fitted.populations.of(goal, len(self.targets.goals))
        task = self.fitted.task(
            self.plan, table, block.codes.take(rows, axis=0), goal, keep_input_dtypes, population
        )
        task.requirement.oracle = self._oracle
        task.deadline, task.threads = self.deadline, block.threads
        if block.table is not self.table:
            task.cancelled = self.cancelled  # by another thread
        return task, population.density

    def _review(self, pool: Pool, first: Answers) -> None:
        """Withdraw the proofs if the model has changed, and explain the rows without an answer."""
        figures, snapshot = first.figures, self.fitted.snapshot
        assert pool.verdict is not None
        if figures["optimal"].any():
            is_current = snapshot.seems_unchanged(pool.whole, pool.verdict)
            if not (is_current or self._model_is_unchanged):
                figures["optimal"], figures["lower_bound"][first.valid] = False, -np.inf
        if not first.valid.all():
            explain_failures(pool.problem, first)
        self._withdraw_partial_proofs(pool.whole, first)
        if pool.whole.objective.is_separable and not pool.problem.is_robust:
            bounds = np.where(first.valid, figures["lower_bound"], 0)
            figures["least_distance"] = pool.whole.objective.least_distance(
                bounds, pool.whole.rules.max_changes
            )

    def _withdraw_partial_proofs(self, task: Task, answers: Answers) -> None:
        """Those that left out a change which the user has not ruled out."""
        unreached, figures = self.plan.unreached, answers.figures
        if not (unreached.fixed or unreached.narrow or self.plan.inferred.derived):
            return
        is_partial = np.full(len(task), bool(unreached.narrow))
        if self.plan.inferred.derived:  # a missing derived cell holds its inputs still
            is_partial |= task.rules.relations.is_inconsistent(task.codes)
        is_withdrawn = is_partial & (answers.termination >= Termination.NO_MOVE)
        if unreached.fixed:
            is_withdrawn |= np.isin(answers.termination, [Termination.NO_MOVE, Termination.PROVED])
        answers.termination[is_withdrawn] = Termination.NOT_FOUND
        figures["optimal"][is_partial] = False
        figures["lower_bound"][is_partial | is_withdrawn] = -np.inf

    @cached_property
    def _model_is_unchanged(self) -> bool:
        return self.fitted.snapshot.changed_model() is None

    def _block_record(self, block: _Block, goals: Ints, answers: Answers) -> _BlockRecord:
        codes, first_row = block.codes, block.rows.start
        squares = self.plan.objective.squared_distance(codes, answers.codes)
        np.sqrt(squares, out=answers.figures["distance"], where=answers.valid)
        changes = Changes.between(codes, answers.codes)
        ranges = blank_ranges(0)
        if answers.ranges is not None:
            ranges = cells_at(answers.ranges, changes.rows, changes.features)
        changes = changes._replace(rows=changes.rows + first_row)
        tables = [(rows + first_row, table) for rows, table in block.confirmed.of(answers)]
        importance: Floats = np.empty(0)
        if self.fitted.settings.prune:
            is_derived = self.plan.rules.is_derived
            importance = _codes.at_changes(codes, answers.codes, is_derived, answers.importance)
        return _BlockRecord(
            changes, tables, goals, answers.termination, answers.figures, importance, ranges
        )

    def _record(
        self, factuals: Table, blocks: tuple[_BlockRecord, ...], options: dict[str, Any]
    ) -> Record:
        changes, confirmed, *by_row = zip(*blocks, strict=True)
        goal, termination, figures, importance, ranges = map(_joined, by_row)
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
            ranges=ranges if self.fitted.settings.ranges else None,
        )


def _joined(parts: Any) -> Any:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _enter_figures(
    answers: Answers, rows: Ints, task: Task, verdict: Verdict, density: ClassDensity | None
) -> None:
    """Complete the figures of the task's `rows`. `verdict` is on those rows as they were given."""
    figures, is_valid = answers.figures, answers.valid[rows]
    is_already = answers.termination[rows] == int(Termination.ALREADY)
    unchanged = (is_already | ~is_valid).nonzero()[0]
    if len(unchanged):
        enter_verdict(figures, rows[unchanged], take(verdict, unchanged), task.goal)
        figures["optimal"][rows[is_already]] = True
    if density is not None and density.reference is not None:
        valid = is_valid.nonzero()[0]
        new, old = answers.codes.take(rows[valid], axis=0), task.codes.take(valid, axis=0)
        log_density = density.log_density(task.objective.embedding.density_points(new), old)
        figures["plausibility"][rows[valid]] = density.plausibility(log_density)
