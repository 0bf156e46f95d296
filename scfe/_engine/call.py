"""One call of `explain`: what its blocks of rows share, the work on each, and the result."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from threading import Event
from typing import Any, NamedTuple

import numpy as np

from scfe._densities.base import ClassDensity
from scfe._engine.alternatives import BRANCHES, solve_alternatives
from scfe._engine.fallbacks import solve_by_rising_tolerance, solve_in_precision, solve_or_fragile
from scfe._engine.fewest import most_searches, solve_fewest
from scfe._engine.fitted import Fitted, Plan
from scfe._engine.last_check import RANKED_CHANGES, Answers, LastCheck, Solve
from scfe._engine.obstacles import explain_failures
from scfe._engine.optimality import prove_optimal, withdraw_claims
from scfe._engine.pruning import solve_pruned
from scfe._engine.targets import Targets
from scfe._engine.threads import run_blocks, split
from scfe._features.feature import Changes
from scfe._kernels.dispatch import available_threads
from scfe._models.verdict import Verdict
from scfe._problem.requirement import Requirement, judge_as_given
from scfe._problem.task import Task, calls_to_check
from scfe._results.explanations import Explanations
from scfe._results.record import Figures, Limit, Record, Termination, enter_verdict
from scfe._rows import join, put, ragged, take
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
        # The user's own objects may not be safe to call from several threads.
        side_by_side = self.plan.is_compiled and settings.all_built_in
        width = max(fitted.space.embedding.width, fitted.oracle.widest // _INPUTS_A_COORDINATE)
        blocks = split(len(self.table), width, threads if side_by_side else 1)
        done = run_blocks(self._explain, blocks, threads, side_by_side, self.cancelled, progress)
        fitted.premises.check_outputs(rank.termination for block in done for rank in block)
        factuals = self.table.copy()
        first, *further = (self._record(factuals, r, options) for r in zip(*done, strict=True))
        return Explanations(first, further)

    def _explain(self, rows: slice, threads: int) -> list[_BlockRecord]:
        """The best answers for a block of rows, and then each alternative."""
        fitted, rules = self.fitted, self.plan.rules
        space, table = fitted.space, self.table.slice(rows.start, rows.stop)
        codes = space.encode(table, rows.start)
        verdict, own_numbers = judge_as_given(fitted.oracle, space, table, rows.start)
        goals, box = self.targets.of_rows(rows, verdict), rules.box(codes)
        check = LastCheck(self.plan.searches, self.plan.robust_searches)
        ranks = [Answers.none(codes) for _ in range(self.n_counterfactuals)]
        for at in np.flatnonzero(np.bincount(goals)).tolist():
            goal, group = self.targets.goals[at], np.flatnonzero(goals == at)
            target_rows, density = fitted.populations.of(goal, len(self.targets.goals))
            objective = fitted.settings.with_density(self.plan.objective, density)
            requirement = Requirement(fitted.oracle, space, goal, np.zeros(len(codes)), own_numbers)
            if fitted.robust is not None:
                requirement = fitted.robust.applied_to(requirement)
            limits = self._model_calls(), self.deadline, threads, self.cancelled
            task = Task(table, codes, box, rules, objective, requirement, target_rows, *limits)
            task = task.subset(group)
            answers = self._answer(check, task, take(verdict, group))
            for whole, part in zip(ranks, answers, strict=True):
                _measure_plausibility(task, part, density)
                put(whole, group, part)
        return [self._block_record(rows.start, codes, goals, check, answers) for answers in ranks]

    def _answer(self, check: LastCheck, task: Task, verdict: Verdict) -> list[Answers]:
        """Rows that need no change, or get none, keep the model's verdict on them as they are."""
        already = task.requirement.plain().is_met(verdict) & ~task.box.forced.any(axis=1)
        if relations := task.rules.relations:  # a derived feature may start outside its bounds
            already &= ~relations.broken_as_given(task.codes, task.rows)
        count, fewest = self.n_counterfactuals, self.fitted.settings.fewest
        ranks = [Answers.none(task.codes, Termination.NO_MORE) for _ in range(count)]
        ranks[0].termination[:] = Termination.ALREADY
        ranks[0].figures["optimal"] = already
        if len(rows := np.flatnonzero(~already)):
            solve = self._solver(check)
            first = solve(part := replace(task.subset(rows), origin=None))
            # Under "fewest", a closer row with more changes is no better.
            prove_optimal(check, None if fewest else solve, part, first)
            if first.figures["optimal"].any() and not (
                self.fitted.premises.seems_unchanged(part, take(verdict, rows))
                or self._model_is_unchanged
            ):
                withdraw_claims(first)
            if self.plan.searches[0].is_compiled and not first.valid.all():
                explain_failures(self.plan.searches[0], part, first)
            others = solve_alternatives(solve, part, first, count - 1, fewest) if count > 1 else []
            for answers, found in zip(ranks, [first, *others], strict=True):
                put(answers, rows, found)
        for answers in ranks:
            if len(unchanged := np.flatnonzero(already | ~answers.valid)):
                enter_verdict(answers.figures, unchanged, take(verdict, unchanged), task.goal)
        return ranks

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
        # A black box's calls are too dear to search twice, and a user's own prox knows no grid.
        has_grids = not plan.queries_model and plan.objective.own_penalty is None
        if has_grids and plan.rules.precise_grid(0) is not None:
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
            own = np.flatnonzero(~self.plan.rules.is_derived[features])
            places = ragged(np.bincount(rows[own], minlength=len(codes)))[1]
            own, places = own[places < RANKED_CHANGES], places[places < RANKED_CHANGES]
            importance[own] = answers.importance[rows[own], places]
        by_row = goals, answers.termination, answers.figures
        return _BlockRecord(changes, confirmed, *by_row, importance)

    def _record(
        self, factuals: Table, blocks: tuple[_BlockRecord, ...], options: dict[str, Any]
    ) -> Record:
        changes, confirmed, *by_row = zip(*blocks, strict=True)
        goal, termination, figures, importance = map(_joined, by_row)
        in_force = {
            Limit.BALL: self.fitted.settings.ball is not None,
            Limit.MODEL_CALLS: self.plan.queries_model,
        }
        return Record(
            factuals,
            factuals.with_rows([part for parts in confirmed for part in parts]),
            self.fitted.space.describe(factuals),
            join(changes),
            termination,
            self.targets.labels[goal],
            figures,
            options,
            frozenset(limit for limit, holds in in_force.items() if holds),
            tuple(np.flatnonzero(self.plan.rules.is_derived).tolist()),
            tuple(relation.text for relation in self.plan.rules.relations.everything),
            importance=importance if self.fitted.settings.prune else None,
        )


def _joined(parts: Any) -> Any:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _measure_plausibility(task: Task, answers: Answers, density: ClassDensity | None) -> None:
    """Fill it in for the valid rows that no floor's check has measured."""
    if density is not None and density.reference is not None:
        plausibility = answers.figures["plausibility"]
        rows = np.flatnonzero(answers.valid & np.isnan(plausibility))
        points = task.objective.embedding.density_points(answers.codes[rows])
        plausibility[rows] = density.plausibility(density.log_density(points, task.codes[rows]))
