"""What every search is given."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from scfe._features.feature import Changes
from scfe._goal import Goal
from scfe._models.form import Anchor, Form
from scfe._models.verdict import Verdict
from scfe._problem.objective import Objective
from scfe._problem.perturbations import most_perturbed, perturbed_rows
from scfe._problem.requirement import Requirement
from scfe._rows import copy_of, slices, take
from scfe._rules.box import Box
from scfe._rules.rules import Rules
from scfe._tables.table import Table, groups_of
from scfe._typing import Bools, Floats, Ints

_PERTURBED_AT_ONCE = 1 << 14  # cells of answers, each of which has up to 130 perturbed rows

T = TypeVar("T")


class Cancellation:
    """Set, from any thread, when the caller has stopped waiting."""

    is_set = False


class Origin:
    """Where a task's rows are in the task that they were first taken from.

    Taking rows of a frame is slow, and a search on codes seldom needs them, so it is put off.
    """

    def __init__(
        self, all_rows: Table, all_codes: Floats, positions: Ints, results: dict[int, Any]
    ) -> None:
        self.all_rows, self.all_codes, self.positions = all_rows, all_codes, positions
        self.results = results  # of `Task.once`
        self.rows: Table | None = None

    @classmethod
    def of(cls, rows: Table, codes: Floats) -> Origin:
        """For a task that is taken from no other."""
        origin = cls(rows, codes, np.arange(len(codes)), {})
        origin.rows = rows
        return origin

    def take(self, index: Ints) -> Origin:
        return Origin(self.all_rows, self.all_codes, self.positions[index], self.results)


@dataclass
class Task:
    """Rows that share one goal: for each, find the best legal, valid row.

    Each row has a legal move, and no more forced moves than the cap. `box` is the one that `rules`
    give these rows, or a part of it.
    """

    origin: Origin  # of `rows`
    codes: Floats
    box: Box
    rules: Rules
    objective: Objective
    requirement: Requirement
    target_rows: Floats  # codes of some training rows of the target, perhaps none
    is_pruned: bool = False  # whether its answers will lose the changes that they do not need
    model_calls: int | None = None  # for each row, the most rows to send the model; None for "auto"
    deadline: float = math.inf  # on time.monotonic's clock
    threads: int = 1
    effort: float = 1.0  # multiplies the budgets of work
    cancelled: Cancellation | None = None
    start: Floats | None = None  # valid answers, near which a search may look for better ones
    fragile: Floats | None = None  # under a tolerance: the answers that allow for none
    is_last_resort: bool = True  # False if the rows that it leaves unsolved get another search

    @property
    def rows(self) -> Table:
        origin = self.origin
        if origin.rows is None:
            origin.rows = origin.all_rows.take(origin.positions)
        return origin.rows

    def once(self, owner: object, compute: Callable[[Table, Floats], T]) -> tuple[T, Ints]:
        """`compute(rows, codes)` for the task that this one was taken from, and this one's rows in
        that. It is kept under `owner`, since a row may be searched many times."""
        origin = self.origin
        if id(owner) not in origin.results:
            origin.results[id(owner)] = compute(origin.all_rows, origin.all_codes)
        return origin.results[id(owner)], origin.positions

    def anchor(self, form: Form) -> Anchor:
        """The form's anchor of the rows, which may take a run of the user's steps."""
        keep_input_dtypes = self.requirement.keep_input_dtypes
        anchor, index = self.once(form, partial(form.anchor, keep_input_dtypes=keep_input_dtypes))
        return anchor.take(index)

    def anchor_at(self, form: Form, codes: Floats) -> Anchor:
        """An anchor for moves near `codes`. A filled cell needs a new one."""
        if self.rules.may_fill and (np.isnan(self.codes) & ~np.isnan(codes)).any():
            return form.anchor(self.table_of(codes), codes, self.requirement.keep_input_dtypes)
        return self.anchor(form)

    def is_exact(self, form: Form) -> Bools:
        """The rows for which the form is the model itself, all over their boxes."""
        lower, upper = self.box.lower, self.box.upper
        if self.rules.relations.derived:
            lower = np.where(self.rules.is_derived, -np.inf, lower)
            upper = np.where(self.rules.is_derived, np.inf, upper)
        return form.exact_in(lower, upper, self.anchor(form))

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def goal(self) -> Goal:
        return self.requirement.goal

    @property
    def overdue(self) -> bool:
        return time.monotonic() > self.deadline or bool(self.cancelled and self.cancelled.is_set)

    def take(self, index: Ints) -> Task:
        """The same task for some of the rows, which may repeat."""
        task = copy_of(self)
        task.origin, task.codes = self.origin.take(index), self.codes.take(index, axis=0)
        task.box, task.requirement = self.box.take(index), self.requirement.take(index)
        task.start = None if self.start is None else self.start[index]
        task.fragile = None if self.fragile is None else self.fragile[index]
        return task

    def but(self, **fields: Any) -> Task:
        """As `dataclasses.replace`, in a tenth of the time."""
        task = copy_of(self)
        task.__dict__.update(fields)
        return task

    def needs_no_change(self, verdict: Verdict) -> Bools:
        """Which rows get the whole decision as they are, given the model's verdict on them."""
        is_already = self.requirement.plain().is_met(verdict)
        if is_already.any():
            is_already &= ~self.rules.refuses(self.codes)
        return is_already

    def table_of(self, codes: Floats) -> Table:
        """The rows with these codes, which derived features follow."""
        codes = self.rules.relations.complete(self.codes, codes, self.rows)
        return self.requirement.space.decode(self.rows, Changes.between(self.codes, codes))

    def perturbed_verdicts(self, codes: Floats) -> Iterator[tuple[Ints, Verdict]]:
        """The model's verdicts on each answer's perturbations, and which answer each is on."""
        tolerance = self.requirement.tolerance
        for block in slices(len(self) if tolerance else 0, _PERTURBED_AT_ONCE // codes.shape[1]):
            owners, perturbed = perturbed_rows(
                self.rules, tolerance, self.codes[block], codes[block]
            )
            owners = owners + block.start
            if len(owners):
                yield owners, self.take(owners).judge_perturbed(perturbed, owners)

    def judge_perturbed(self, codes: Floats, owners: Ints) -> Verdict:
        """The verdict on perturbed rows, whose `owners` are the answers that they are from.

        An overshoot may leave the range that the model takes, as by the log of a negative number.
        All such rows of that answer then meet no goal.
        """
        requirement, table = self.requirement, self.table_of(codes)
        space = requirement.space
        is_outside = (codes != self.codes) & ((codes < space.low) | (codes > space.high))
        with np.errstate(all="ignore"):
            try:
                return requirement.judge(table)
            except ValueError:
                if not is_outside.any():
                    raise
            outside = np.flatnonzero(is_outside.any(axis=1))
            codes = codes.copy()
            codes[outside] = self.codes[outside]
            verdict = requirement.judge(self.table_of(codes))
            for _, members in groups_of(owners[outside]):
                at = outside[members]
                try:
                    theirs = requirement.judge(table.take(at))
                except ValueError:
                    theirs = take(verdict, at).unusable()
                for ours, part in zip(verdict, theirs, strict=True):
                    if ours is not None:
                        ours[at] = part
        return verdict

    def calls_to_check(self, n_changes: Any = None) -> Any:
        """The most model calls that checking an answer takes, if it has so many changes or any."""
        robustness = self.requirement.robustness
        if robustness is None:
            return 1
        return calls_to_check(self.rules, robustness.tolerance, len(robustness.oracles), n_changes)

    def subset(self, rows: Ints) -> Task:
        """`take` for rising, distinct positions, which costs nothing if that is all of them."""
        return self if len(rows) == len(self.codes) else self.take(rows)


def calls_to_check(rules: Rules, tolerance: float, n_models: int, n_changes: Any = None) -> Any:
    """One call for each model, and one for each perturbed row."""
    most = (
        min(rules.max_changes, int((rules.is_perturbable & rules.movable).sum()))
        if tolerance
        else 0
    )
    return 1 + n_models + most_perturbed(most if n_changes is None else np.minimum(n_changes, most))
