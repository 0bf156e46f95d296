"""Each row's best answer so far, and what has been proved about it.

Every candidate is ranked here by one ordering, and a bound counts only if its job covered the whole
problem. So the loop may stop at any point, and what the pool holds is true.
"""

from __future__ import annotations

from math import comb
from typing import NamedTuple

import numpy as np

from scfe._engine.answers import NO_TABLE, RANKED_CHANGES, Answers, ConfirmedRows
from scfe._engine.attempts import Attempts
from scfe._engine.jobs import Jobs, Kind
from scfe._engine.judge import Fault, Judgement, is_too_fine
from scfe._engine.problem import Problem
from scfe._models.verdict import Verdict
from scfe._problem.objective import OPTIMAL_SHARE, best_in_groups, precedes
from scfe._results.record import Figures, Termination, blank_figures, blank_ranges, enter_verdict
from scfe._rows import put, take
from scfe._typing import Bools, Floats, Ints

_ROUNDING = 1e-6  # the share by which a sound bound may exceed the value of a valid row
_FIRST_PROOF = int(Termination.NO_MOVE)


class Entries(NamedTuple):
    """Candidates that are legal and get the model's decision, where `is_valid`."""

    is_valid: Bools
    codes: Floats
    is_fragile: Bools
    is_implausible: Bools
    is_too_fine: Bools  # it has more decimals than its columns
    is_robust_job: Bools  # these two are those of the job that found it
    is_grid_job: Bools
    margin: Floats  # for the plain decision if it is fragile, and otherwise for the goal
    place: Ints  # in `ConfirmedRows`. A draft has none
    figures: Figures
    is_pruned: Bools
    importance: Floats

    @classmethod
    def blank(cls, codes: Floats) -> Entries:
        n = len(codes)
        return cls(
            is_valid=np.zeros(n, dtype=bool),
            codes=codes.copy(),
            is_fragile=np.zeros(n, dtype=bool),
            is_implausible=np.zeros(n, dtype=bool),
            is_too_fine=np.zeros(n, dtype=bool),
            is_robust_job=np.zeros(n, dtype=bool),
            is_grid_job=np.zeros(n, dtype=bool),
            margin=np.zeros(n),
            place=np.full(n, NO_TABLE),
            figures=blank_figures(n),
            is_pruned=np.zeros(n, dtype=bool),
            importance=np.full((n, RANKED_CHANGES), np.nan),
        )


class Evidence(NamedTuple):
    """What a row's jobs have shown, beside their answers."""

    ending: Ints  # of the last search
    nearest: Floats
    # On answers that fill no cell. A fragile answer need not keep above the robust bound.
    plain_bound: Floats
    robust_bound: Floats
    grid_bound: Floats  # as those two, but only on answers that keep to their columns' decimals
    n_refuted: Ints  # the ways to fill cells that are proved to get no plain decision
    proof_was_sought: Bools
    pruning_calls: Floats  # of the model, so far
    form_disagreed: Bools  # the model has refused an answer that a search called valid
    has_ranges: Bools
    has_unconfirmed_ranges: Bools  # only the form has judged them

    @classmethod
    def blank(cls, n: int) -> Evidence:
        return cls(
            ending=np.full(n, Termination.NOT_FOUND, np.int8),
            nearest=np.full(n, np.nan),
            plain_bound=np.full(n, -np.inf),
            robust_bound=np.full(n, -np.inf),
            grid_bound=np.full(n, -np.inf),
            n_refuted=np.zeros(n, dtype=np.int64),
            proof_was_sought=np.zeros(n, dtype=bool),
            pruning_calls=np.zeros(n),
            form_disagreed=np.zeros(n, dtype=bool),
            has_ranges=np.zeros(n, dtype=bool),
            has_unconfirmed_ranges=np.zeros(n, dtype=bool),
        )


class Pool:
    """`current` holds each row's last fresh search, from which follow-ups work out the next.

    `verdict` is the model's on the rows as they are. If it is None, they join the drafts' check.
    """

    def __init__(self, problem: Problem, verdict: Verdict | None, confirmed: ConfirmedRows) -> None:
        self.problem, self.whole, self._confirmed = problem, problem.whole, confirmed
        self.best = Entries.blank(self.whole.codes)
        self.evidence = Evidence.blank(len(self.whole))
        self.current = problem.first_jobs(np.arange(len(self.whole)))
        self.verdict = verdict
        self.ranges: Floats | None = None  # as in `Answers`, once any row has them

    def enter_ranges(self, rows: Ints, ranges: Floats) -> None:
        if len(rows) == len(self.whole):
            self.ranges = ranges
            return
        self.ranges = blank_ranges(*self.whole.codes.shape) if self.ranges is None else self.ranges
        self.ranges[rows] = ranges

    def assign(self, jobs: Jobs) -> None:
        """Note the jobs that a follow-up has just returned."""
        if jobs.kind[0] in (Kind.SEARCH, Kind.FILL):
            put(self.current, jobs.rows, jobs)

    def clear(self, rows: Ints) -> None:
        """Forget all about some rows, before they are solved again."""
        put(self.best, rows, Entries.blank(self.whole.codes[rows]))
        put(self.evidence, rows, Evidence.blank(len(rows)))

    def add(self, attempts: Attempts) -> None:
        self._add_evidence(attempts)
        judgement, jobs = attempts.judgement, attempts.jobs
        if judgement is None:
            return
        is_shorter = jobs.kind[0] == Kind.SHORTEN
        meets_job = attempts.fault[attempts.judged] == Fault.NONE
        valid = (meets_job if is_shorter else judgement.is_valid).nonzero()[0]
        rows, entries = jobs.rows[attempts.judged], self._entries(attempts, judgement)
        if len(valid) < len(rows):
            rows, entries = rows[valid], take(entries, valid)
        if jobs.n_filled[0] and len(rows):  # a row may have several
            winners = best_in_groups(rows, self.ranks(rows, entries))
            rows, entries = rows[winners], take(entries, winners)
        # An answer gives way to its own shorter form, even if a density prefers the longer.
        rivals = self.best.is_valid[rows].nonzero()[0]
        if len(rivals) and not is_shorter:
            new = self.ranks(rows[rivals], take(entries, rivals))
            old = self.ranks(rows[rivals], take(self.best, rows[rivals]))
            wins = np.ones(len(rows), dtype=bool)
            wins[rivals] = precedes(new, old)
            rows, entries = rows[wins], take(entries, wins)
        if len(rows) == len(self.whole):
            self.best = entries
        else:
            put(self.best, rows, entries)

    def _entries(self, attempts: Attempts, judgement: Judgement) -> Entries:
        jobs, entries = attempts.jobs, Entries.blank(judgement.codes)
        entries.is_valid[:], entries.margin[:] = judgement.is_valid, judgement.margin
        entries.is_implausible[:] = attempts.is_implausible[attempts.judged]
        entries.is_robust_job[:], entries.is_grid_job[:] = jobs.is_robust[0], jobs.on_grid[0]
        if self.problem.plan.grid is not None:
            old = attempts.task.codes[attempts.judged]
            entries.is_too_fine[:] = is_too_fine(self.problem, old, entries.codes)
        if self.problem.is_robust:
            assert judgement.verdict is not None
            is_fragile = entries.is_fragile
            is_fragile[:] = ~judgement.passed
            plain = judgement.verdict.margin(self.whole.requirement.plain().goal)
            entries.margin[is_fragile] = plain[is_fragile]
        self.keep_table(entries, slice(None), judgement)
        return entries

    def keep_table(self, entries: Entries, rows: Ints | slice, judgement: Judgement) -> None:
        """Enter the model's own judgement of some entries, unless it was the form's."""
        if judgement.table is not None and judgement.verdict is not None:
            entries.place[rows] = self._confirmed.add(judgement.table)
            enter_verdict(entries.figures, rows, judgement.verdict, self.whole.goal)

    def ranks(self, rows: Ints, entries: Entries) -> Floats:
        """The one ordering. The first column in which two entries differ decides."""
        whole = self.whole
        old, new = whole.codes[rows], entries.codes
        columns: list[Bools | Ints | Floats] = [entries.is_fragile, entries.is_implausible]
        columns.append(entries.is_too_fine)
        if self.problem.plan.settings.fewest:
            columns.append(whole.rules.n_changes(old, new))
        # Of two equal fragile answers, the one that was sought as such ends the search for it.
        is_by_product = entries.is_fragile & entries.is_robust_job
        return np.column_stack([*columns, whole.objective.score(old, new), is_by_product])

    def _add_evidence(self, attempts: Attempts) -> None:
        jobs, evidence, bounds = attempts.jobs, self.evidence, attempts.found.lower_bound
        rows, kind = jobs.rows, jobs.kind[0]
        evidence.form_disagreed[rows[jobs.follows_refusal]] = True
        if kind not in (Kind.SEARCH, Kind.PROVE):
            return
        if not attempts.fault.any() and (bounds == -np.inf).all():
            return
        is_whole = ~jobs.frozen.any(axis=1) & (jobs.clearance == 0)
        is_whole &= jobs.cap[0] == self.whole.rules.max_changes
        if jobs.on_grid[0]:
            if not jobs.n_filled[0]:
                _raise(evidence.grid_bound, rows[is_whole], bounds[is_whole])
            has_decimals = attempts.task.box.step != self.whole.box.step
            may_change = self.whole.box.movable[rows] | self.whole.box.fillable[rows]
            is_whole &= ~(may_change & has_decimals).any(axis=1)
        if jobs.n_filled[0]:
            is_refuted = is_whole & ~jobs.is_robust & (attempts.ending >= _FIRST_PROOF)
            np.add.at(evidence.n_refuted, rows[is_refuted], 1)
            return
        ours = evidence.robust_bound if jobs.is_robust[0] else evidence.plain_bound
        _raise(ours, rows[is_whole], bounds[is_whole])
        if kind == Kind.SEARCH and attempts.fault.any():
            ending = attempts.ending.copy()
            ending[(ending >= _FIRST_PROOF) & ~(is_whole & ~jobs.is_robust)] = Termination.NOT_FOUND
            ending[attempts.is_refused] = Termination.UNCONFIRMED
            evidence.ending[rows], evidence.nearest[rows] = ending, attempts.nearest
            evidence.n_refuted[rows] = 0

    @property
    def meets_current(self) -> Bools:
        """Which rows have an answer that is all that their current search asks, its cap aside."""
        best, current = self.best, self.current
        is_alike = (best.is_robust_job == current.is_robust) & (best.is_grid_job == current.on_grid)
        falls_short = best.is_implausible | (best.is_fragile & current.is_robust)
        return best.is_valid & is_alike & ~falls_short  # type: ignore[no-any-return]

    def bound(self) -> Floats:
        """No legal row that meets all that was asked has a lower objective value."""
        evidence = self.evidence
        bounds = evidence.robust_bound if self.problem.is_robust else evidence.plain_bound
        bounds = np.where(evidence.form_disagreed, -np.inf, bounds)
        if self.whole.rules.may_fill:
            bounds = np.minimum(bounds, self.least_filling())
        return bounds

    def least_filling(self) -> Floats:
        """The least distance and penalty of an answer that fills a cell, or else infinity."""
        objective = self.whole.objective
        price = 0.0 if objective.lp is None else objective.lp.weight
        costs = np.where(self.whole.box.fillable, objective.costs**2 + price, np.inf)
        return costs.min(axis=1)  # type: ignore[no-any-return]

    def answers(self) -> Answers:
        """What the pool holds now. It must hold no draft."""
        best = self.best
        termination = np.full(len(best.codes), Termination.FOUND, np.int8)
        termination[best.is_implausible] = Termination.IMPLAUSIBLE
        termination[best.is_fragile] = Termination.FRAGILE
        answers = Answers(
            best.codes.copy(),
            termination,
            best.figures.copy(),
            best.place.copy(),
            best.importance.copy(),
            self._ranges_so_far(),
        )
        if self.whole.objective.is_separable:
            self._enter_optimality(answers)
        if not best.is_valid.all():
            rows = np.flatnonzero(~best.is_valid)
            endings = self._endings(rows)
            answers.termination[rows] = endings
            answers.figures["nearest"][rows] = self.evidence.nearest[rows]
            answers.figures["lower_bound"][rows[endings >= _FIRST_PROOF]] = np.inf
        return answers

    def _ranges_so_far(self) -> Floats | None:
        if not self.problem.plan.settings.ranges:
            return None
        return blank_ranges(*self.whole.codes.shape) if self.ranges is None else self.ranges.copy()

    def _enter_optimality(self, answers: Answers) -> None:
        bounds, best = self.bound(), self.best
        rows = np.flatnonzero(best.is_valid & ~best.is_fragile & (bounds > -np.inf))
        values, _ = self.whole.objective.evaluate(self.whole.codes[rows], best.codes[rows])
        # A bound above a confirmed row's value shows that the form is not the model after all.
        is_sound = bounds[rows] <= values * (1 + _ROUNDING)
        rows, values = rows[is_sound], values[is_sound]
        answers.figures["lower_bound"][rows] = bounds[rows]
        answers.figures["optimal"][rows] = bounds[rows] > OPTIMAL_SHARE * values

    def _endings(self, rows: Ints) -> Ints:
        """Why these rows have no answer."""
        endings = self.evidence.ending[rows]
        is_proved = endings == Termination.PROVED
        if self.whole.rules.may_fill:
            unproved = Termination.OUT_OF_TIME if self.whole.overdue else Termination.NOT_FOUND
            endings[is_proved & ~self._no_filling_helps(rows)] = unproved
        endings[is_proved & self.evidence.form_disagreed[rows]] = Termination.UNCONFIRMED
        return endings

    def _no_filling_helps(self, rows: Ints) -> Bools:
        """Each filled cell stays at its median or moves on, and every such way must be refuted."""
        rules, fillable = self.whole.rules, self.whole.box.fillable[rows]
        n_ways = [
            sum(comb(k, count) * 2**count for count in range(1, min(k, rules.max_changes) + 1))
            for k in fillable.sum(axis=1).tolist()
        ]
        refuted = self.evidence.n_refuted[rows].tolist()
        is_complete = [ours == all_ for ours, all_ in zip(refuted, n_ways, strict=True)]
        # A search reads a relation from the median, where the judge reads it from a missing cell.
        is_related = (fillable & rules.relations.reads).any(axis=1)
        return np.array(is_complete, dtype=bool) & ~is_related  # type: ignore[no-any-return]


def _raise(bounds: Floats, rows: Ints, new: Floats) -> None:
    bounds[rows] = np.maximum(bounds[rows], new)
