"""A few actions that help many refused rows: `scfe.shared_actions`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from scfe._actions.choice import choose
from scfe._actions.result import Decision, SharedActions
from scfe._actions.trials import Trials, own_actions, refused_rows
from scfe._checks import whole_number
from scfe._engine.call import Call
from scfe._engine.plan import Plan
from scfe._engine.targets import Targets, check_given
from scfe._engine.threads import split
from scfe._explainer.explainer import Explainer
from scfe._limits import MAX_ACTIONS
from scfe._process import restoring
from scfe._rules.constraints import Constraints
from scfe._tables import as_table
from scfe._tables.table import Table
from scfe._typing import Floats, Ints

# The refused rows that actions are chosen on: fewer of a wide table, or if the model must judge.
_SAMPLE_ROWS, _SAMPLE_ROWS_FOR_MODEL, _SAMPLE_CELLS = 2000, 400, 200_000
_LEAST_SAMPLE_ROWS = 48


def shared_actions(
    explainer: Explainer, X: Any, target: Any, *, n: int = 4, progress: bool = False
) -> SharedActions:
    """Find a few actions that together help the most refused rows, at the least cost.

    An action moves each of up to `max_changes` numbers by a fixed amount, or to the end of what
    that row is allowed, and sets levels. It helps a row if the result meets all that the explainer
    asks of an answer. The actions are chosen on a sample of the refused rows.

    Parameters
    ----------
    explainer : Explainer
        A fitted one. It is neither altered nor refitted.
    X : array, or pandas or Polars frame
        The rows, whether refused or not.
    target : label or Range
        The good outcome, which is the same for all rows.
    n : int, default 4
        The most actions. There are fewer if another would help nobody.
    progress : bool, default False
        Whether to show a bar.

    Returns
    -------
    SharedActions
        It has `table`, `action`, `counterfactuals`, `coverage`, `cost`, `assign(X)` and `plot()`.

    Examples
    --------
    >>> X = np.arange(10.0)[:, None]
    >>> explainer = Explainer(lambda X: 1.0 * (X[:, 0] >= 4), integer=[0]).fit(X)
    >>> print(shared_actions(explainer, X, 1, n=2))
    Of 4 refused rows, 100.0% are helped, at a mean cost of 1.04.
    action                   taken by
    0: raise feature 0 by 4     50.0%
    1: raise feature 0 by 2     50.0%
    A move stops at the end of what a row is allowed.
    """
    if not isinstance(explainer, Explainer):
        raise TypeError(f"explainer must be a scfe.Explainer, not {type(explainer).__name__}.")
    explainer._check_fitted()
    return find_actions(explainer, X, target, n, None, progress)


def find_actions(
    explainer: Explainer,
    X: Any,
    target: Any,
    n: int,
    constraints: Constraints | None,
    progress: bool = False,
) -> SharedActions:
    """`shared_actions`, with `constraints` on top of the explainer's."""
    n = whole_number("n", n, least=1, most=MAX_ACTIONS)
    check_given(target, "shared_actions")
    if isinstance(target, list | tuple) or np.ndim(target):
        raise ValueError("Shared actions need one target for all the rows, and not one a row.")
    fitted = explainer._fitted.for_target(target)
    # An action is priced by its distance, so a density counts only for its floor.
    changes: dict[str, Any] = {"density_weight": 0.0, "ranges": False}
    if fitted.settings.min_plausibility is None:
        changes["density"] = None
    fitted = fitted.with_settings(**changes)
    rows = fitted.space.conform(as_table(X))
    targets = Targets.read(target, fitted.oracle.classes, fitted.settings.threshold, 1)
    decision = Decision(fitted, targets.goals[targets.candidates(slice(None))[0]], constraints)
    return SharedActions(decision, _chosen(decision, rows, target, n), rows, progress)


@restoring()
def _chosen(decision: Decision, rows: Table, target: Any, n: int) -> Floats:
    fitted, plan = decision.fitted, decision.plan(rows)
    sample = rows.take(_sample_of_refused(decision, plan, rows))
    _, task = refused_rows(fitted, plan, decision.goal, sample)

    def solve(positions: Ints) -> Floats:
        part = task.take(positions)
        targets = Targets.read(target, fitted.oracle.classes, fitted.settings.threshold, len(part))
        record = Call(fitted, plan, part.rows, targets, 1, math.inf).run({}, False)._record
        new = record.changes.applied_to(part.codes)
        return own_actions(task.rules, part.codes[record.valid], new[record.valid])

    return choose(Trials(task, plan), solve, n)


def _sample_of_refused(decision: Decision, plan: Plan, rows: Table) -> Ints:
    """In random order. Rows are judged a block at a time, so the memory is bounded."""
    fitted, width = decision.fitted, decision.fitted.space.embedding.width
    most = _SAMPLE_ROWS if plan.suits_drafts else _SAMPLE_ROWS_FOR_MODEL
    most = min(most, max(_SAMPLE_CELLS // len(fitted.space.features), _LEAST_SAMPLE_ROWS))
    order, found = np.random.default_rng(fitted.settings.seed).permutation(len(rows)), []
    for block in split(len(rows), width, 1):
        try:
            refused, _ = refused_rows(fitted, plan, decision.goal, rows.take(order[block]))
        except ValueError:  # it names a row by its place in the sample, so find it in `rows`
            SharedActions(decision, np.empty((0, len(fitted.space.features))), rows, False)
            raise
        found += order[block][refused].tolist()
        if len(found) >= most:
            break
    return np.array(found[:most], dtype=np.intp)
