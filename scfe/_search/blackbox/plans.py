"""Candidates of any number of moves, from a survey.

A plan minimises cost − price·gain, which splits by feature: take each feature's best move, and
keep the best few. The price is bisected until the summed gain reaches an aim.
"""

from __future__ import annotations

from itertools import product

import numpy as np

from scfe._search.blackbox.ledger import Ledger
from scfe._search.blackbox.survey import COST, GAIN, LOAD, Survey
from scfe._typing import Bools, Floats, Ints

_AIMS = np.array([1.05, 1.5, 0.75, 3.0])  # shares of the gain that should be just enough
_TILTS = (0.0, 1.0, 8.0)  # prices on the strain of a floor or a ball
_BISECTIONS = 10


def make_plans(ledger: Ledger, survey: Survey) -> tuple[Ints, Floats]:
    """Rows and codes of the plans, each row's likeliest first."""
    rows, plans = survey.rows, []
    if not survey.tried.any():
        return rows[:0], ledger.terrain.base[:0]
    planner = _Planner(ledger, survey)
    for tilt, smooth in product(_TILTS if ledger.scorer.is_strained else _TILTS[:1], (True, False)):
        plans.append(planner.solve(tilt, smooth))
    codes = np.concatenate(plans, axis=0)
    planned = np.tile(survey.tried.any(axis=1), len(codes))
    rows = np.tile(rows, len(codes))[planned]
    return rows, ledger.terrain.legal(rows, codes.reshape(-1, codes.shape[2])[planned], outward=1)


class _Planner:
    """Each move stands for the stretch from its inner neighbour, along which gain is linear."""

    def __init__(self, ledger: Ledger, survey: Survey) -> None:
        terrain, menu, rows = ledger.terrain, survey.menu, survey.rows[:, None]
        self._survey, self._cap = survey, ledger.scorer.cap
        self._base = terrain.base[survey.rows]
        self._starts = np.flatnonzero(np.diff(menu.features, prepend=-1))
        self._features = menu.features[self._starts]
        self._forced = terrain.box.forced[rows, self._features]
        self._ranked = terrain.ranked[menu.features]

        inner = survey.inner()
        start = self._base[:, menu.features]
        self._near = np.where(inner >= 0, np.take_along_axis(menu.values, inner, axis=1), start)
        self._span = np.nan_to_num(menu.values - self._near)
        self._before = survey.inner_effects()
        self._rise = survey.effects - self._before
        # The distance is a parabola along the stretch, and the rest of the cost is taken as linear.
        self._bend = (terrain.stiffness[menu.features] * self._span * self._ranked) ** 2
        # A penalty on the count is paid in full by the least move, so it must not be spread out.
        squares = terrain.squares(rows, menu.features, menu.values)
        squares -= terrain.squares(rows, menu.features, start)
        toll = np.where(inner < 0, np.maximum(self._rise[COST] - squares, 0), 0)
        self._before[COST] += toll
        self._rise[COST] -= toll
        self._squares = squares

    def solve(self, tilt: float, smooth: bool) -> Floats:
        """One plan for each aim and row: (aims, n, d). Only a smooth one stops between moves."""
        need = np.maximum(-self._survey.origin[GAIN], 0) * _AIMS[:, None]
        low, high = (np.broadcast_to(end, need.shape) for end in self._log_prices())
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            kept, columns, shares = self._choose(np.exp(middle), tilt, smooth)
            gains = np.take_along_axis(self._before[GAIN] + shares * self._rise[GAIN], columns, 2)
            enough = (gains * kept).sum(axis=2) > need
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        kept, columns, shares = self._choose(np.exp(high), tilt, smooth)
        values = np.where(shares < 1, self._near + shares * self._span, self._survey.menu.values)
        codes = np.tile(self._base, (len(_AIMS), 1, 1))
        chosen = np.take_along_axis(values, columns, axis=2)
        codes[..., self._features] = np.where(kept, chosen, codes[..., self._features])
        return codes

    def _log_prices(self) -> tuple[Floats, Floats]:
        """A bracket around the prices at which the moves start to pay."""
        gain, cost = self._survey.effects[GAIN], self._survey.effects[COST]
        size = np.maximum(np.abs(cost), self._squares)
        pays = (gain > 0) & (size > 0)
        logs = np.log(np.where(pays, size, 1)) - np.log(np.where(pays, gain, 1))
        low = np.where(pays.any(axis=1), np.where(pays, logs, np.inf).min(axis=1), 0)
        high = np.where(pays, logs, low[:, None]).max(axis=1)
        return np.clip(low - 8, -300, 200), np.clip(np.minimum(high, low + 16) + 4, -300, 200)

    def _choose(self, price: Floats, tilt: float, smooth: bool) -> tuple[Bools, Ints, Floats]:
        """Which features move, each one's best column, and how far along every stretch to go."""
        before, rise = (
            part[COST] + tilt * part[LOAD] - price[..., None] * part[GAIN]
            for part in (self._before, self._rise)
        )
        shares = np.ones(rise.shape)
        if smooth:
            pull = np.clip(self._bend - rise, 0, 2 * self._bend)
            np.divide(pull, 2 * self._bend, out=shares, where=self._bend > 0)
        loss = before + shares * (rise + (shares - 1) * self._bend)
        loss = np.where(self._survey.tried, loss, np.inf)

        least = np.minimum.reduceat(loss, self._starts, axis=2)
        is_least = loss == np.repeat(least, np.diff(self._starts, append=loss.shape[2]), axis=2)
        columns = np.maximum.reduceat(is_least * np.arange(loss.shape[2]), self._starts, axis=2)
        kept = least < 0
        if self._cap < len(self._starts):
            order = np.argsort(np.where(self._forced, -np.inf, least), axis=2, kind="stable")
            np.put_along_axis(kept, order[..., self._cap :], False, axis=2)
        return kept, columns, shares
