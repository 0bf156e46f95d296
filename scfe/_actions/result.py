"""Some actions, and the one that each row takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from scfe._actions.trials import Trials, own_actions, refused_rows
from scfe._engine.fitted import Fitted
from scfe._engine.plan import Plan
from scfe._engine.threads import run_blocks, split
from scfe._features.feature import Feature, Kind
from scfe._goal import Goal
from scfe._problem.task import Cancellation
from scfe._results.frames import frame_like, labels, pick
from scfe._results.letter import Wording
from scfe._results.wording import (
    Rows,
    counted,
    html_table,
    listed,
    percent,
    plain_number,
    quoted,
    short_number,
    text_table,
)
from scfe._rows import mask_of
from scfe._rules.constraints import Constraints
from scfe._solver.dispatch import available_threads
from scfe._tables import as_table
from scfe._tables.storage import objects
from scfe._tables.table import Table
from scfe._typing import Bools, Floats, Ints
from scfe.plot._canvas import NEW, axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ON_MOVES = "A move stops at the end of what a row is allowed."


class Decision(NamedTuple):
    """What a row must get, and within which limits."""

    fitted: Fitted
    goal: Goal
    constraints: Constraints | None  # on top of the explainer's

    def plan(self, table: Table) -> Plan:
        return self.fitted.plan(table, self.fitted.settings.constraints, self.constraints)


class _Assigned(NamedTuple):
    """A block of rows. The last two have an entry for each count of actions, from 0."""

    is_refused: Bools
    action: Ints
    changed: tuple[Ints, Table]
    n_helped: Floats
    total_cost: Floats


class SharedActions:
    """What `scfe.shared_actions` returns. Print it to read the actions.

    Attributes
    ----------
    table : frame of the input's library, or dict of arrays
        A line for each `feature` of each `action`, with a number's `move` or else the `level` to
        set. Each action adds most to those before it.
    action : array of int
        For each row, its cheapest action that is legal and that the model confirms. It is −1 for a
        row that none helps, or that is not refused.
    counterfactuals
        Each row after its action, in the input's container and dtypes.
    coverage : float
        The share of the refused rows that are helped.
    cost : float
        Their mean distance, ‖costs·δ‖₂ in scaled units.
    """

    def __init__(self, decision: Decision, actions: Floats, rows: Table, progress: bool) -> None:
        self._decision, self._actions = decision, actions
        fitted, plan = decision.fitted, decision.plan(rows)
        fitted.snapshot.check_parts()
        threads = available_threads(fitted.settings.n_threads)
        side_by_side = plan.suits_threads and not plan.rules.relations.has_function
        blocks = split(len(rows), fitted.space.embedding.width, threads if side_by_side else 1)

        def assign(block: slice, _: int) -> _Assigned:
            return self._assign(plan, rows.slice(block.start, block.stop), block.start)

        parts = run_blocks(assign, blocks, threads, side_by_side, Cancellation(), progress)
        self._is_refused = np.concatenate([part.is_refused for part in parts])
        self.action: Ints = np.concatenate([part.action for part in parts])
        changed = [part.changed for part in parts if len(part.changed[0])]
        self.counterfactuals: Any = rows.with_rows(changed).native

        n_helped = np.sum([part.n_helped for part in parts], axis=0)
        total_cost = np.sum([part.total_cost for part in parts], axis=0)
        with np.errstate(invalid="ignore"):  # of no rows, both are NaN
            self._coverages = n_helped / self._is_refused.sum()
            self._costs = total_cost / n_helped
        self.coverage, self.cost = float(self._coverages[-1]), float(self._costs[-1])

    def _assign(self, plan: Plan, table: Table, first_row: int) -> _Assigned:
        fitted, goal, _ = self._decision
        refused, task = refused_rows(fitted, plan, goal, table, first_row)
        trials, new, least = Trials(task, plan), task.codes.copy(), np.full(len(task), np.inf)
        is_refused, action = mask_of(refused, len(table)), np.full(len(table), -1)
        n_helped, total_cost = np.zeros((2, len(self._actions) + 1))
        for at, each in enumerate(self._actions):
            rows, codes, costs = trials.confirmed(each, least)
            action[refused[rows]], new[rows], least[rows] = at, codes, costs
            paid = least[np.isfinite(least)]
            n_helped[at + 1], total_cost[at + 1] = len(paid), paid.sum()
        helped = np.flatnonzero(np.isfinite(least))
        part = task.take(helped)
        changed = part.table_of(new[helped]) if len(helped) else part.rows
        return _Assigned(
            is_refused, action, (first_row + refused[helped], changed), n_helped, total_cost
        )

    @property
    def table(self) -> Any:
        features = self._decision.fitted.space.features
        actions, moved = np.nonzero(~np.isnan(self._actions))
        values = self._actions[actions, moved]
        is_number = self._decision.fitted.space.embedding.is_number[moved]
        levels = [
            None if features[at].kind is Kind.NUMBER else features[at].levels[int(value)]
            for at, value in zip(moved, values, strict=True)
        ]
        columns = {
            "action": actions,
            "feature": pick(labels(feature.name for feature in features), moved),
            "move": np.where(is_number, values, np.nan),
            "level": objects(levels),
        }
        return frame_like(self.counterfactuals, columns)

    def assign(self, X: Any, *, progress: bool = False) -> SharedActions:
        """Offer the same actions to other rows.

        Parameters
        ----------
        X : array, or pandas or Polars frame
        progress : bool, default False
            Whether to show a bar.

        Returns
        -------
        SharedActions
        """
        rows = self._decision.fitted.space.conform(as_table(X))
        return SharedActions(self._decision, self._actions, rows, progress)

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw coverage against cost, as the actions are added one by one.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, those of a new figure.

        Returns
        -------
        Axes
        """
        ax = axes_or_new(ax, 6.4, 4)
        costs, coverages = self._costs[1:], self._coverages[1:]
        ax.plot(costs, coverages, marker="o", color=NEW, clip_on=False)
        for count, point in enumerate(zip(costs, coverages, strict=True), 1):
            ax.annotate(str(count), point, (0, -14), textcoords="offset points", ha="center")
        ax.set(ylim=(0, 1.02), xlabel="Mean cost of those helped, in scaled units")
        ax.set(ylabel="Refused who are helped", title="As actions are added")
        ax.set_xlim(0, 1.1 * np.nanmax(costs, initial=1e-9))
        ax.yaxis.set_major_formatter("{x:.0%}")
        return ax

    def _texts(self, wording: Wording) -> list[str]:
        features = self._decision.fitted.space.features
        return [_text(features, action, wording) for action in self._actions]

    def _advice(self, rows: Table, wording: Wording) -> list[str]:
        """For the rows that were assigned: what each one's action comes to, within its limits."""
        space, after = self._decision.fitted.space, as_table(self.counterfactuals)
        made = own_actions(self._decision.plan(rows).rules, space.encode(rows), space.encode(after))
        return [_text(space.features, action, wording) for action in made]

    def _lines(self, wording: Wording) -> tuple[list[str], Rows, str]:
        n_refused = int(self._is_refused.sum())
        lines = [
            [f"{at}: {text}", percent((self.action == at).sum() / max(n_refused, 1))]
            for at, text in enumerate(self._texts(wording))
        ]
        caption = f"Of {counted(n_refused, 'refused row')}, none is helped."
        if self.coverage > 0:
            caption = (
                f"Of {counted(n_refused, 'refused row')}, {percent(self.coverage)} are helped, at "
                f"a mean cost of {short_number(self.cost)}."
            )
        return ["action", "taken by"], lines, caption

    def _as_text(self, wording: Wording) -> str:
        header, lines, caption = self._lines(wording)
        return f"{caption}\n{text_table(header, lines)}\n{ON_MOVES}" if lines else caption

    def __repr__(self) -> str:
        return self._as_text(Wording.read())

    def _repr_html_(self) -> str:
        return html_table(*self._lines(Wording.read()))


def _text(features: Sequence[Feature], action: Floats, wording: Wording) -> str:
    moved = np.flatnonzero(~np.isnan(action)).tolist()
    return listed([_clause(features[at], action[at], wording) for at in moved], most=len(moved))


def _clause(feature: Feature, value: float, wording: Wording) -> str:
    name = wording.name(feature.name)
    if feature.kind is Kind.NUMBER:
        return f"{'raise' if value > 0 else 'lower'} {name} by {plain_number(abs(value))}"
    level = feature.levels[int(value)]
    return f"set {name} to {wording.level(feature.name, level) or quoted(level)}"
