"""Guide and judge: a search on a form that is only close to the model.

The form guides, and the user's model judges each answer. The margin that a row must reach on the
form is then shifted by the error just seen: up where the model refused, and down where it left
room. Each row keeps its best answer that the model accepted. Such a search proves nothing.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scfe._goal import Goal
from scfe._models.compile import Differentiable, Network
from scfe._models.trees.model import TreeModel
from scfe._problem.task import Found, OuterSearch, Search, Task
from scfe._search.separable import Best, keep_better
from scfe._tables.table import Table
from scfe._typing import Bools, Floats

# Searches of a row that has an answer, and of one that has none. More end nearer the boundary.
_ROUNDS, _MOST_ROUNDS = 4, 7
# As shares of the margin that a row must gain: the room that is worth another search, and how far
# past the expected boundary a shift aims. That aim grows with each refusal.
_ROOM, _AIM, _AIM_GROWTH = 0.02, 0.003, 4
_LEAST_GAIN = 0.01  # of a usual margin: no row is taken to need less
_NEAR_SHARE = 0.3  # of the checked rows, nearest the boundary, on which the two are compared
_MOST_GOALS = 64  # whose scales are cached


class _Scale(NamedTuple):
    """How the form's margins compare with the model's, near the boundary."""

    ratio: float  # of the form's to the model's
    error: float  # that few rows exceed, in the form's units
    size: float  # of a usual margin, likewise


class Guide:
    """A form's margins, to be held against the model's."""

    def __init__(self, form: Network | Differentiable | TreeModel) -> None:
        self._form = form
        self._scales: dict[Goal, _Scale] = {}

    @classmethod
    def of(cls, form: object) -> Guide | None:
        """None for a form that is exact, and for none at all."""
        if isinstance(form, Network | Differentiable | TreeModel) and not form.is_exact:
            return cls(form)
        return None

    def margins(self, rows: Table, goal: Goal) -> Floats:
        if isinstance(form := self._form, Differentiable):
            return form.margin_and_grad(form.fold.transform(rows), goal)[0]
        return form.margin(rows, goal)

    def scale(self, goal: Goal) -> _Scale:
        if (scale := self._scales.get(goal)) is None:
            scale = self._measure(goal)
            self._scales = (self._scales if len(self._scales) < _MOST_GOALS else {}) | {goal: scale}
        return scale

    def _measure(self, goal: Goal) -> _Scale:
        checked = getattr(self._form, "checked", None)
        if checked is None:
            return _Scale(1.0, 0.0, 1.0)
        ours, theirs = self.margins(checked.rows, goal), checked.verdict.raw_margin(goal)
        size = float(np.median(np.abs(ours))) or 1.0
        is_near = np.abs(ours) <= np.quantile(np.abs(ours), _NEAR_SHARE)
        ours, theirs = ours[is_near], theirs[is_near]
        usual = float(np.quantile(np.abs(ours), 0.75)), float(np.quantile(np.abs(theirs), 0.75))
        ratio = usual[0] / usual[1] if all(usual) else 1.0
        error = float(np.quantile(np.abs(ours - ratio * theirs), 0.9))
        return _Scale(ratio, min(error, size), size)


class GuidedSearch(OuterSearch):
    """Runs `inner` on the guide's form in a few rounds. It asks the model only about answers."""

    def __init__(self, inner: Search, guide: Guide) -> None:
        super().__init__(inner)
        self._guide, self.is_guided = guide, True

    def __call__(self, task: Task) -> Found:
        n, scale = len(task), self._guide.scale(task.goal)
        own = self._guide.margins(task.rows, task.goal)
        # The model has refused the row itself, unless a rule forces it to move.
        # The shift to find lies above those that it refused, and below the others that were tried.
        low, high = np.where(task.box.forced.any(axis=1), -np.inf, own), np.full(n, np.inf)
        # The first round asks too little, to see the answers that the form only just turns down.
        shift = np.maximum(-scale.error, low + _LEAST_GAIN * scale.size * (own > -scale.error))
        last, best, aim = Found.nothing(task), Best.nothing(task), np.full(n, _AIM)

        rows = np.arange(n)
        for turn in range(1, _MOST_ROUNDS + 1):
            part, asked = task.subset(rows), shift[rows]
            found = self.inner(replace(part, requirement=replace(part.requirement, shift=asked)))
            is_news = found.solved | ~last.solved[rows]
            last.codes[rows[is_news]] = found.codes[is_news]
            last.solved[rows] |= found.solved
            passed, reached, surplus = self._judge(part, found, asked)
            at = rows[passed]
            keep_better(best, at, Best.scored(task, at, found.codes[passed]))

            is_refused = found.solved & ~passed
            gain = np.maximum(np.abs(asked - own[rows]), _LEAST_GAIN * scale.size)
            low[rows] = np.where(is_refused, reached, low[rows])
            high[rows] = np.where(is_refused, high[rows], asked)
            # A model with no probabilities, or one of 0 or 1, gives no measure of the error.
            most = np.maximum(gain / 2, scale.error)
            wanted = reached - np.clip(scale.ratio * surplus, -most, most) + aim[rows] * gain
            # Where the form has nothing so far out, ask whether it has anything past a refusal.
            less = np.where(last.solved[rows], low[rows] + aim[rows] * gain, asked - scale.error)
            wanted = np.where(found.solved, wanted, less)
            aim[rows[is_refused]] *= _AIM_GROWTH
            has_room = high[rows] - np.maximum(wanted, low[rows]) > _ROOM * gain
            is_inside = (low[rows] < wanted) & (wanted < high[rows])
            shift[rows] = np.where(is_inside, wanted, (low[rows] + high[rows]) / 2)

            may_pass = last.solved[rows] & (found.solved | has_room)
            is_open = np.where(best.solved[rows], has_room & (turn < _ROUNDS), may_pass)
            is_open |= (turn == 1) & ~found.solved & has_room
            rows = rows[is_open & (low[rows] < high[rows]) & np.isfinite(shift[rows])]
            if not len(rows) or task.overdue:
                break
        # An answer that the model refused goes to the last check, which then tries other searches.
        codes = np.where(best.solved[:, None], best.codes, last.codes)
        return Found(codes, last.solved, np.full(n, -np.inf))

    def _judge(self, task: Task, found: Found, asked: Floats) -> tuple[Bools, Floats, Floats]:
        """Which answers the model accepts, and their margins on the form and on the model."""
        passed, reached, surplus = found.solved.copy(), asked.copy(), np.zeros(len(task))
        if not len(rows := np.flatnonzero(found.solved)):
            return passed, reached, surplus
        part, requirement = task.subset(rows), task.requirement
        table = part.table_of(found.codes[rows])
        verdict = requirement.judge(table)
        margins = verdict.margin(task.goal)
        if (robustness := requirement.robustness) is not None:
            others = part.robust_margins(requirement.space.encode(table), table)
            margins = np.min([margins, others, verdict.margin(robustness.decision)], axis=0)
        passed[rows], surplus[rows] = margins > 0, margins
        if not requirement.tolerance:  # with one, the margin that counts is that of the worst slip
            reached[rows] = np.fmax(self._guide.margins(table, task.goal), asked[rows])
        return passed, reached, surplus
