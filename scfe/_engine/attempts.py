"""Running batches of jobs: one search for each, and one judgement of all that they found."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from scfe import _cells
from scfe._engine.jobs import Jobs, Kind
from scfe._engine.judge import Candidates, Fault, Judgement, judge, model_output
from scfe._engine.problem import Problem, with_medians
from scfe._engine.rounding import rounded, step_past_sentinels
from scfe._features.feature import differs
from scfe._problem.search import Found
from scfe._problem.task import Task
from scfe._results.record import Termination
from scfe._rows import put
from scfe._typing import Bools, Floats, Ints

_NOT_FOUND = int(Termination.NOT_FOUND)
_OBSTACLES = np.array(  # the labels of `_cells.obstacles`
    [Termination.NOT_FOUND, Termination.NO_MOVE, Termination.TOO_MANY_FORCED, Termination.STUCK],
    np.int8,
)


@dataclass
class Attempts:
    """A batch of jobs, and what came of each."""

    jobs: Jobs
    task: Task  # as the judge saw it
    found: Found  # before rounding
    ending: Ints  # why the job has no candidate, if it has none
    fault: Ints  # in what the job itself asked
    is_implausible: Bools  # its candidate is below the floor
    rounded: Floats | None  # the judged candidates, if they are not as they were found
    nearest: Floats  # without a candidate: the best probability or prediction that the search met
    judged: Ints  # the jobs that have a candidate,
    judgement: Judgement | None = None  # and the judgement on those

    @property
    def is_refused(self) -> Bools:
        """Whether the model refused its candidate, or an earlier one that it was to replace."""
        has_none = (self.fault == Fault.NO_CANDIDATE) & (self.ending != Termination.OUT_OF_TIME)
        is_refused = (self.fault == Fault.REFUSED) | (self.fault == Fault.PERTURBED)
        return is_refused | (has_none & self.jobs.follows_refusal)  # type: ignore[no-any-return]


def attempt(problem: Problem, batches: list[Jobs]) -> list[Attempts]:
    every = [_run(problem, jobs) for jobs in batches]
    found = [attempts for attempts in every if len(attempts.judged)]
    candidates = [_candidates(attempts) for attempts in found]
    for attempts, judgement in zip(found, judge(problem, candidates), strict=True):
        _enter(attempts, judgement)
    return every


def _run(problem: Problem, jobs: Jobs) -> Attempts:
    task, n = problem.to_judge(jobs), len(jobs.rows)
    ending: Ints
    if _is_given(jobs):
        found, ending = _given(jobs, task), np.full(n, _NOT_FOUND, np.int8)
    else:
        jobs, found, ending = _search(problem, jobs, task)
    attempts = Attempts(
        jobs,
        task,
        found,
        ending,
        fault=np.full(n, Fault.NO_CANDIDATE),
        is_implausible=np.zeros(n, dtype=bool),
        rounded=None,
        nearest=np.full(n, np.nan),
        judged=found.solved.nonzero()[0],
    )
    if len(attempts.judged) < n and jobs.kind[0] == Kind.SEARCH and not jobs.n_filled[0]:
        rows = np.flatnonzero(~found.solved & differs(task.codes, found.codes).any(axis=1))
        if len(rows):
            attempts.nearest[rows] = model_output(task.subset(rows), found.codes[rows])
    return attempts


def _is_given(jobs: Jobs) -> bool:
    """Whether they bring their candidates, and need neither a search nor rounding."""
    return bool(jobs.is_unrounded[0] or jobs.kind[0] in (Kind.FILL, Kind.SHORTEN))


def _given(jobs: Jobs, task: Task) -> Found:
    codes = jobs.start
    if jobs.kind[0] == Kind.FILL:
        assert jobs.fill is not None
        codes = with_medians(task, jobs.fill)
    return Found(codes, np.ones(len(task), dtype=bool), np.full(len(task), -np.inf))


def _search(problem: Problem, jobs: Jobs, task: Task) -> tuple[Jobs, Found, Ints]:
    """The jobs with the clearances that they had, what they found, and why they found nothing."""
    search, guide, task = problem.search(jobs), problem.guide(jobs), problem.to_search(jobs, task)
    if guide is not None:
        jobs = guide.start(jobs, task)
    if jobs.clearance.any():
        task.requirement = replace(task.requirement, clearance=jobs.clearance)

    box, cap = task.box, task.rules.max_changes
    ending = _cells.obstacles(box.movable, box.forced, box.fillable, cap, _OBSTACLES)
    is_open = ending == _NOT_FOUND
    if task.overdue:
        found = Found.nothing(task)
    elif jobs.kind[0] == Kind.PROVE:
        found = Found.nothing(task)
        rows = is_open.nonzero()[0]
        put(found, rows, search.prove(task.subset(rows), jobs.start[rows]))
    elif is_open.all() and not task.rules.may_fill:
        found = search(task)
    else:
        found = search.within(task)
    if not found.solved.all():
        ending[is_open] = Termination.OUT_OF_TIME if task.overdue else _NOT_FOUND
        ending[is_open & (found.lower_bound == np.inf)] = Termination.PROVED
    return jobs, found, ending


def _candidates(attempts: Attempts) -> Candidates:
    rows = attempts.judged
    task, codes = attempts.task.subset(rows), attempts.found.codes.take(rows, axis=0)
    if not _is_given(attempts.jobs):
        if task.rules.relations.derived:
            codes = np.where(task.rules.is_derived, task.codes, codes)
        step_past_sentinels(task, codes)
        attempts.found.codes[rows] = codes
        attempts.rounded = codes = rounded(task, codes)
    jobs = attempts.jobs if len(rows) == len(attempts.task) else attempts.jobs.where(rows)
    return Candidates(jobs, task, codes)


def _enter(attempts: Attempts, judgement: Judgement) -> None:
    attempts.judgement, rows, task = judgement, attempts.judged, attempts.task
    attempts.fault[rows] = judgement.fault
    if not attempts.jobs.is_robust[0]:
        attempts.fault[rows[judgement.is_valid]] = Fault.NONE
    objective = task.objective
    if objective.density is not None and objective.floor is not None:
        _, below_floor = objective.evaluate(task.codes[rows], judgement.codes)
        attempts.is_implausible[rows] = below_floor > 0
