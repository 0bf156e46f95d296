"""The one owner of "valid": what the user's model must say of an answer."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from scfe._features.space import FeatureSpace
from scfe._goal import Goal
from scfe._models.oracle import Oracle
from scfe._models.verdict import Verdict
from scfe._rows import copy_of
from scfe._tables.table import Table
from scfe._typing import Bools, Floats, Ints


def judge_as_given(
    oracle: Oracle, space: FeatureSpace, table: Table, first_row: int = 0, *, trial: bool = False
) -> tuple[Verdict, bool]:
    """The verdict on the user's rows, and whether the model took them in their own dtypes.

    Only a model that cannot do so gets the training table's dtypes.
    """
    given = space.for_model(table, keep_input_dtypes=True)
    try:
        return oracle.judge(given, first_row, trial=trial), True
    except Exception:  # each library refuses a dtype in its own way
        cast = space.for_model(table)
        if cast is given:
            raise
    return oracle.judge(cast, first_row, trial=trial), False


class Robustness(NamedTuple):
    """What `Robust` asks beyond the goal, whose threshold holds its probability."""

    decision: Goal  # the plain goal, which must be met too, and is all that the rest must meet
    tolerance: float
    oracles: tuple[Oracle, ...]  # of the further models


@dataclass
class Requirement:
    """A row is valid if the user's own model puts it in `goal`.

    A search on a compiled form can end on the wrong side of the model's own boundary. `clearance`
    says how far past the boundary the search must take each row, beyond the room that it leaves
    for its own rounding. It is a share of the margin's usual size, and 0 at first. On a form that
    is only close to the model, it may be negative.
    """

    oracle: Oracle
    space: FeatureSpace
    goal: Goal
    clearance: Floats
    keep_input_dtypes: bool = True  # False if the model cannot take the rows in their own dtypes
    robustness: Robustness | None = None

    @property
    def tolerance(self) -> float:
        return 0.0 if self.robustness is None else self.robustness.tolerance

    def plain(self) -> Requirement:
        """The model's decision alone."""
        if self.robustness is None:
            return self
        return replace(self, goal=self.robustness.decision, robustness=None)

    def judge(self, table: Table) -> Verdict:
        """The model's verdict on candidates. One that it cannot score meets no goal."""
        return self.oracle.judge(self.space.for_model(table, self.keep_input_dtypes), trial=True)

    def judge_by(self, oracle: Oracle, table: Table) -> Verdict:
        """The same from one of the further models."""
        return judge_as_given(oracle, self.space, table, trial=True)[0]

    def is_met(self, verdict: Verdict) -> Bools:
        """By this model's verdict alone, without any further models or perturbations."""
        met = verdict.meets(self.goal)
        return met if self.robustness is None else met & verdict.meets(self.robustness.decision)

    def take(self, index: Ints) -> Requirement:
        other = copy_of(self)
        other.clearance = self.clearance[index]
        return other
