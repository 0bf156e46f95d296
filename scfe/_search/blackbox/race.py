"""Try candidates against the best answer so far, and leave that answer clear of the boundary."""

from __future__ import annotations

import numpy as np

from scfe._search.blackbox.ledger import Ledger
from scfe._search.blackbox.points import Points
from scfe._search.blackbox.scores import EXCESS, UNDER, VALUE, leaders, precedes
from scfe._typing import Floats, Ints

_SHORTER = 0.99  # of the squared distance that would tie with the best answer
_CLEARANCE = 1e-4  # of each move


def race(ledger: Ledger, rows: Ints, codes: Floats, allowance: Ints) -> Points:
    """Ask about the candidates that would beat the best answer. Return each row's safest winner.

    Each is first scaled until it barely beats that answer, which is its best chance to be valid.
    The one with the widest margin then has the most to gain from tightening.
    """
    bar = ledger.best.scores[rows]
    points = ledger.score(rows, codes)
    level = np.flatnonzero((bar[:, UNDER] == 0) & (points.scores[:, EXCESS] == 0))
    scaled = points.take(level)
    for _ in range(2):
        scaled = _rescaled(ledger, scaled, bar[level, VALUE])
        wins = precedes(scaled.scores, bar[level])
        points.put(level[wins], scaled.take(wins))
    winners = ledger.ask(points, allowance, bar).take(points.margins > 0)
    return winners.take(leaders(winners.rows, winners.scores[:, EXCESS], -winners.margins))


def _rescaled(ledger: Ledger, points: Points, limits: Floats) -> Points:
    """The points, with their numbers scaled to bring the objective just under the limits."""
    terrain = ledger.terrain
    squares = (terrain.row_squares(points.rows, points.codes) * terrain.ranked).sum(axis=1)
    room = _SHORTER * (squares + limits - points.scores[:, VALUE])
    ratios = np.ones(len(room))
    np.divide(room, squares, out=ratios, where=(room > 0) & (squares > 1e-6 * room))
    codes = terrain.scaled(points.rows, points.codes, np.sqrt(ratios), -1)
    return ledger.score(points.rows, codes)


def step_clear(ledger: Ledger) -> None:
    """Lengthen each answer's moves a little, if the model agrees.

    Rounding differs between a batch and a row alone, so an answer on the boundary may not hold.
    """
    best = ledger.best.take(ledger.solved)
    factor = 1 + _CLEARANCE
    codes = ledger.terrain.scaled(best.rows, best.codes, np.full(len(best.rows), factor), 0)
    bar = best.scores.copy()
    bar[:, VALUE] = np.inf
    # With the old answers forgotten, the ledger takes the new ones only if they are valid.
    ledger.best.scores[best.rows] = np.inf
    ledger.ask(ledger.score(best.rows, codes), ledger.share(1.0), bar)
    failed = ~ledger.solved[best.rows] | (ledger.best.margins[best.rows] < best.margins)
    ledger.best.put(best.rows[failed], best.take(failed))
