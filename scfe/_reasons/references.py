"""The rows that a refused row is compared with."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from scfe._engine.fitted import Fitted
from scfe._goal import Goal, Range
from scfe._models.verdict import Verdict
from scfe._reasons.responses import Responses
from scfe._results.wording import quoted
from scfe._rules.relations import Relations
from scfe._tables import as_table
from scfe._tables.table import Table

_ALL_ROWS = 500
# Of the training rows that get the target, those that only just do: a tenth, within these limits.
_NEAREST_SHARE, _LEAST_ROWS, _MOST_ROWS = 0.1, 20, 200


class NoReference(ValueError):
    """No training row gets the target."""


class References:
    def __init__(self, fitted: Fitted, relations: Relations, given: Any) -> None:
        self._fitted, self._relations, self._given = fitted, relations, None
        if isinstance(given, str):
            if given != "all":
                raise ValueError(f"reference must be a table, 'all' or None, not {given!r}.")
            self._given = fitted.sample.take(np.arange(min(_ALL_ROWS, len(fitted.sample))))
        elif given is not None:
            try:
                self._given = fitted.space.conform(as_table(given))
            except (TypeError, ValueError) as error:
                raise type(error)(f"reference must be a table like X. {error}") from error
            if not len(self._given):
                raise ValueError("reference has no rows.")

    @cached_property
    def _verdict(self) -> Verdict:
        return self._fitted.oracle.judge(self._fitted.sample, trial=True)

    def of(self, goal: Goal, direction: int) -> Table:
        """For rows whose response has to rise (+1), or to fall (−1) into a Range."""
        return self.nearest(goal, direction) if self._given is None else self._given

    def nearest(self, goal: Goal, direction: int) -> Table:
        """The default: the training rows that only just get the target."""
        values, meets = Responses.of(self._verdict, goal)
        if self._relations.policy:
            codes = self._fitted.space.encode(self._fitted.sample)
            gets_target = meets & ~self._relations.breaks_policy(codes)
            meets = gets_target if gets_target.any() else meets
        passed = np.flatnonzero(meets)
        if not len(passed):
            classes: Any = self._fitted.oracle.classes
            target = goal if isinstance(goal, Range) else classes.tolist()[int(goal.index)]
            raise NoReference(
                f"The model gives the target {quoted(target)} to none of the {len(meets):,} "
                "training rows that fit kept. Pass reference='all', or a table of such rows."
            )
        nearness = direction * values if isinstance(goal, Range) else self._verdict.margin(goal)
        count = int(np.clip(_NEAREST_SHARE * len(passed), _LEAST_ROWS, _MOST_ROWS))
        return self._fitted.sample.take(passed[np.argsort(nearness[passed], kind="stable")[:count]])
