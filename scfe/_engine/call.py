"""One call of `explain`: what its blocks of rows share, and the work on each."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from threading import Event
from typing import NamedTuple

import numpy as np

from scfe._densities.fitted import ClassDensity
from scfe._engine.alternatives import BRANCHES, solve_alternatives
from scfe._engine.answers import Answers, Solve
from scfe._engine.confirm import ConfirmedSearch
from scfe._engine.fewest import most_searches, solve_fewest
from scfe._engine.fitted import Fitted
from scfe._engine.targets import Targets
from scfe._engine.threads import run_blocks, split
from scfe._features.feature import Changes
from scfe._goal import Range
from scfe._kernels.threads import available_threads
from scfe._models.verdict import Verdict
from scfe._results.record import Termination
from scfe._rules.rules import Rules
from scfe._search.task import Objective, Search, Task
from scfe._tables.table import Table
from scfe._typing import Floats, Ints

_ATTEMPTS = 3  # of a compiled search, before the black box takes over a row that keeps failing
# A search holds many copies of a row's coordinates, and few of the model's inputs. Those can be far
# more, as when an ID is one-hot encoded.
_INPUTS_A_COORDINATE = 16


class Outcome(NamedTuple):
    """One answer for each row of a block. All but `changes` have one entry a row."""

    changes: Changes
    goal: Ints
    reason: Ints
    probability: Floats
    prediction: Floats
    n_changes: Ints
    distance: Floats
    plausibility: Floats


@dataclass(frozen=True)
class Call:
    fitted: Fitted
    table: Table
    targets: Targets
    rules: Rules
    search: Search | None
    n_counterfactuals: int
    deadline: float
    cancelled: Event = field(default_factory=Event)

    def run(self, progress: bool) -> list[list[Outcome]]:
        """The outcomes of every block."""
        fitted, settings = self.fitted, self.fitted.settings
        threads = available_threads(settings.n_threads)
        # The user's own objects may not be safe to call from several threads.
        side_by_side = self.search is not None and fitted.compiled and settings.all_built_in
        width = max(fitted.space.embedding.width, fitted.oracle.widest // _INPUTS_A_COORDINATE)
        blocks = split(len(self.table), width, threads if side_by_side else 1)
        return run_blocks(self._explain, blocks, threads, side_by_side, self.cancelled, progress)

    def _explain(self, rows: slice, threads: int) -> list[Outcome]:
        """The best answers for a block of rows, and then each alternative."""
        space, table = self.fitted.space, self.table.slice(rows.start, rows.stop)
        codes = space.encode(table, rows.start)
        verdict = self.fitted.oracle.judge(space.for_model(table), rows.start)
        goals, box = self.targets.of_rows(rows, verdict), self.rules.box(codes)
        ranks = [Answers.none(codes) for _ in range(self.n_counterfactuals)]
        for at in np.flatnonzero(np.bincount(goals)).tolist():
            goal, group = self.targets.goals[at], np.flatnonzero(goals == at)
            target_rows, density = self.fitted.populations.of(goal)
            limits = self.deadline, threads, self.cancelled
            task = Task(table, codes, box, goal, self._objective(density), target_rows, 0, *limits)
            task = task if len(group) == len(codes) else task.take(group)
            for whole, part in zip(ranks, self._answer(task, verdict.take(group)), strict=True):
                _measure_plausibility(task, part, density)
                whole.put(group, part)
        return [self._outcome(rows.start, codes, goals, answers) for answers in ranks]

    def _objective(self, density: ClassDensity | None) -> Objective:
        settings, objective = self.fitted.settings, self.fitted.objective(self.rules.costs)
        quantile = settings.min_plausibility
        if density is None or (settings.density_weight == 0 and quantile is None):
            return objective
        weight = settings.density_weight
        return replace(
            objective,
            density=density,
            weight=density.natural_weight if weight is None else weight,
            floor=None if quantile is None else density.floor(quantile),
        )

    def _answer(self, task: Task, verdict: Verdict) -> list[Answers]:
        """Rows that need no change, or get none, keep the model's verdict on them as they are."""
        already = verdict.meets(task.goal) & ~task.box.forced.any(axis=1)
        ranks = [
            Answers.none(task.codes, Termination.NO_MORE) for _ in range(self.n_counterfactuals)
        ]
        ranks[0].reason[:] = Termination.ALREADY
        if len(rows := np.flatnonzero(~already)):
            part, solve = task.take(rows) if already.any() else task, self._solver()
            first = solve(part)
            more, fewest = self.n_counterfactuals - 1, self.fitted.settings.fewest
            others = solve_alternatives(solve, part, first, more, fewest) if more else []
            for answers, found in zip(ranks, [first, *others], strict=True):
                answers.put(rows, found)
        for answers in ranks:
            unchanged = already | ~answers.valid
            answers.probability[unchanged] = verdict.probability(task.goal)[unchanged]
            if isinstance(task.goal, Range):
                answers.prediction[unchanged] = verdict.predicted[unchanged]
        return ranks

    def _solver(self) -> Solve:
        fitted = self.fitted
        n_searches = 1 + BRANCHES * (self.n_counterfactuals - 1)
        if fitted.settings.fewest:
            n_searches *= most_searches(len(self.rules.costs))
        if fitted.settings.max_model_calls == "auto":
            black_box = fitted.black_box
        else:  # one row went on the factual, and each search's answer takes up to two
            share = (fitted.settings.max_model_calls - 1) // n_searches - 2
            if share < 1 and self.search is None:
                raise ValueError(
                    f"These options take up to {n_searches} searches a row, so max_model_calls "
                    f"must be at least {3 * n_searches + 1}."
                )
            black_box = fitted.black_box.with_budget(max(share, 1))
        compiled = () if self.search is None else (self.search,) * _ATTEMPTS
        solve = ConfirmedSearch((*compiled, black_box), fitted.oracle, fitted.space, self.rules)
        return partial(solve_fewest, solve) if fitted.settings.fewest else solve

    def _outcome(self, first_row: int, codes: Floats, goals: Ints, answers: Answers) -> Outcome:
        rows, features, new = Changes.between(codes, answers.codes)
        embedding = self.fitted.space.embedding
        moves = (new - codes[rows, features]) / embedding.scale[features]
        moves = np.where(embedding.is_category[features], 1, moves) * self.rules.costs[features]
        distance = np.sqrt(np.bincount(rows, moves**2, len(codes)))
        return Outcome(
            Changes(rows + first_row, features, new),
            goals,
            answers.reason,
            answers.probability,
            answers.prediction,
            np.bincount(rows, minlength=len(codes)),
            np.where(answers.valid, distance, np.nan),
            answers.plausibility,
        )


def _measure_plausibility(task: Task, answers: Answers, density: ClassDensity | None) -> None:
    """Fill it in for the valid rows that no floor's check has measured."""
    if density is not None and density.reference is not None:
        rows = np.flatnonzero(answers.valid & np.isnan(answers.plausibility))
        points = task.objective.embedding.density_points(answers.codes[rows])
        answers.plausibility[rows] = density.plausibility(
            density.log_density(points, task.codes[rows])
        )
