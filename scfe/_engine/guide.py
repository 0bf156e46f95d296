"""Guide and judge: a search on a form that is only close to the model.

The form guides, and the user's model judges each answer. The margin that a row must reach on the
form is then shifted by the error just seen: up where the model refused, and down where it left
room. Each row keeps its best answer that the model accepted. Such a search proves nothing.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scfe._engine.jobs import Jobs
from scfe._goal import Goal
from scfe._memo import Memo
from scfe._models.form import Form
from scfe._problem.task import Task
from scfe._typing import Bools, Floats

# Searches of a row that has an answer, and of one that has none. More end nearer the boundary.
_TRIES, _MOST_TRIES = 4, 7
# As shares of the margin that a row must gain: the room that is worth another search, and how far
# past the expected boundary a shift aims. That aim grows with each refusal.
_ROOM, _AIM, _AIM_GROWTH = 0.02, 0.003, 4
_LEAST_GAIN = 0.01  # of a usual margin: no row is taken to need less
_NEAR_SHARE = 0.3  # of the checked rows, nearest the boundary, on which the two are compared
# In the units of the form's margin, the clearance to find lies above `low`, which the model
# refused, and below `high`.
BRACKET = np.dtype(
    [("own", float), ("low", float), ("high", float), ("aim", float), ("has_answer", bool)]
)


class _Scale(NamedTuple):
    """How the form's margins compare with the model's, near the boundary."""

    ratio: float  # of the form's to the model's
    error: float  # that few rows exceed, in the form's units
    size: float  # of a usual margin, likewise


class Guide:
    """A form's margins, to be held against the model's."""

    def __init__(self, form: Form) -> None:
        self.form, self._scales = form, Memo()

    @classmethod
    def of(cls, form: Form | None) -> Guide | None:
        """None for a form that is exact, and for none at all."""
        return None if form is None or form.is_exact else cls(form)

    def scale(self, goal: Goal) -> _Scale:
        return self._scales.get(goal, self._measure, goal)

    def _measure(self, goal: Goal) -> _Scale:
        checked = self.form.checked
        if checked is None:
            return _Scale(1.0, 0.0, 1.0)
        ours, theirs = self.form.margin(checked.rows, goal), checked.verdict.raw_margin(goal)
        size = float(np.median(np.abs(ours))) or 1.0
        is_near = np.abs(ours) <= np.quantile(np.abs(ours), _NEAR_SHARE)
        ours, theirs = ours[is_near], theirs[is_near]
        usual = float(np.quantile(np.abs(ours), 0.75)), float(np.quantile(np.abs(theirs), 0.75))
        ratio = usual[0] / usual[1] if all(usual) else 1.0
        error = float(np.quantile(np.abs(ours - ratio * theirs), 0.9))
        return _Scale(ratio, min(error, size), size)

    def start(self, jobs: Jobs, task: Task) -> Jobs:
        """Give a clearance and a bracket to the jobs that are a row's first try."""
        is_first = jobs.n_tries == 0
        if not is_first.any():
            return jobs
        scale = self.scale(task.goal)
        own = self.form.margins(task.anchor(self.form), task.codes, task.goal)
        bracket = np.zeros(len(task), BRACKET)
        bracket["own"], bracket["high"], bracket["aim"] = own, np.inf, _AIM
        # The model has refused the row itself, unless a rule forces it to move.
        bracket["low"] = np.where(task.box.forced.any(axis=1), -np.inf, own)
        # The first try asks too little, to see the answers that the form only just turns down.
        step = np.where(own > -scale.error, _LEAST_GAIN * scale.size, 0)
        clearance = np.maximum(-scale.error, bracket["low"] + step)
        return jobs.but(
            clearance=np.where(is_first, clearance / self.form.spread(task.goal), jobs.clearance),
            bracket=np.where(is_first, bracket, jobs.bracket),
        )

    def advance(
        self, jobs: Jobs, goal: Goal, solved: Bools, passed: Bools, reached: Floats, surplus: Floats
    ) -> tuple[Bools, Jobs]:
        """Which jobs are worth another try, and the clearance of each.

        Where a search `solved` its job, its answer has the margin `reached` on the form, or NaN,
        and `surplus` on the model. `jobs` count that try, and any refusal, already.
        """
        scale, spread, bracket = self.scale(goal), self.form.spread(goal), jobs.bracket.copy()
        asked = jobs.clearance * spread
        reached = np.fmax(reached, asked)
        is_refused = solved & ~passed
        bracket["low"][is_refused] = reached[is_refused]
        bracket["high"][~is_refused] = asked[~is_refused]
        bracket["has_answer"] |= passed
        low, high, has_answer = bracket["low"], bracket["high"], bracket["has_answer"]
        had_candidate = has_answer | jobs.follows_refusal

        gain = np.maximum(np.abs(asked - bracket["own"]), _LEAST_GAIN * scale.size)
        beyond = bracket["aim"] * gain
        bracket["aim"][is_refused] *= _AIM_GROWTH
        # A model with no probabilities, or one of 0 or 1, gives no measure of the error.
        most = np.maximum(gain / 2, scale.error)
        corrected = reached - np.clip(scale.ratio * surplus, -most, most) + beyond
        # Where the form has nothing so far out, ask whether it has anything past a refusal.
        nearer = np.where(had_candidate, low + beyond, asked - scale.error)
        wanted = np.where(solved, corrected, nearer)
        is_inside = (low < wanted) & (wanted < high)
        with np.errstate(invalid="ignore"):
            clearance = np.where(is_inside, wanted, (low + high) / 2)

        has_room = high - np.maximum(wanted, low) > _ROOM * gain
        may_improve = has_room & (jobs.n_tries < _TRIES)
        may_pass = had_candidate & (solved | has_room) & (jobs.n_tries < _MOST_TRIES)
        is_open = np.where(has_answer, may_improve, may_pass)
        is_open |= (jobs.n_tries == 1) & ~solved & has_room
        is_open &= (low < high) & np.isfinite(clearance)
        return is_open, jobs.but(clearance=clearance / spread, bracket=bracket)
