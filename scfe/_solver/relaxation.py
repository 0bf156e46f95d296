"""The last resort of a wide problem: the greatest margin at the cap, whatever the distance.

A row that barely has an answer needs the right variables, each at an end of its box. A step that
keeps the m best moves replaces whole ones, so the margin jumps and the run cannot settle. Here
each number has a *share* in [−1, 1] of the way to its lower or upper end, and the cap is relaxed to
Σ|share| ≤ m, so that variables enter and leave gradually. Projected gradient ascent raises the
margin, while the noise fades and a growing reward for share² drives the shares to 0 or ±1.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scfe._rows import slices, take
from scfe._solver.operators import BALL, L0, apply
from scfe._solver.runs import Runs, Starts
from scfe._typing import Floats, Ints

_ROUNDS, _STEPS = 8, 400  # more of either solves more rows, at one gradient a step
# Round k takes the rows with at most this share of their first shortfall left, divided by k. More
# spends longer on rows that have no answer.
_NEAR = 0.5
_LENGTH = 0.3  # of a step, in shares, for the steepest variables
# A round starts with this many times the cap, and shrinks to the cap over this part of its steps.
_WIDEST, _SHRINKING = 4, 2 / 3
_REWARD = 0.5  # its last slope, against the steepest: more settles sooner, and less well
# At the start of a round: the noise on each slope, against the steepest, and the chance that a
# gradient is taken without a move. Both shake off poor moves, and more shakes off good ones too.
_NOISE, _DROPOUT = 0.5, 0.2
_ROUND_OFF_EVERY = 10  # steps, once at the cap: each try costs a pass
_MOST_CELLS = 1 << 17  # in the rows searched at once: more saves calls, and costs memory


class _Ends(NamedTuple):
    """Each row's δ at a share of −1 and of 1, and the box on its shares."""

    rows: Ints
    down: Floats
    up: Floats
    least: Floats
    most: Floats

    def delta(self, shares: Floats) -> Floats:
        return np.asarray(np.abs(shares) * np.where(shares > 0, self.up, self.down))


def valid_ends(runs: Runs, rows: Ints, failed: Floats) -> Starts:
    """Valid starts, for those of the rows that it finds one for.

    `failed` is each row's δ at the end of an earlier run. Its forced and listed moves are kept.
    """
    found, delta = np.zeros(len(rows), bool), np.zeros_like(failed)
    for part in slices(len(rows), _MOST_CELLS // failed.shape[1]):
        shortfall, delta[part] = _search(runs, rows[part], failed[part])
        found[part] = shortfall <= 0
    return Starts(rows[found], delta[None, found])


def _search(runs: Runs, rows: Ints, failed: Floats) -> tuple[Floats, Floats]:
    """Each round starts from the best so far. Returns the least shortfall, and its δ."""
    ends = _ends(runs, rows, failed)
    first = _shortfall(runs, rows, np.zeros_like(failed))
    left = _shortfall(runs, rows, failed)
    is_open = (ends.least > 0).sum(axis=1) < runs.problem.max_changes
    best, shortfall = np.maximum(ends.least, 0), np.full(len(rows), np.inf)
    for k in range(1, _ROUNDS + 1):
        near = np.minimum(left, shortfall) <= _NEAR / k * first
        at = np.flatnonzero(is_open & near & (shortfall > 0))
        if not len(at):
            break
        reached, shares = _anneal(runs, take(ends, at), best[at], seed=k)
        is_open[at] = (shares != best[at]).any(axis=1)  # the same again: more would not help
        better = reached < shortfall[at]
        shortfall[at[better]], best[at[better]] = reached[better], shares[better]
    return shortfall, ends.delta(best)


def _ends(runs: Runs, rows: Ints, failed: Floats) -> _Ends:
    """A move that is kept has a share of exactly 1, so that it counts against the cap."""
    free = ~runs.batch.forced[rows] & ~runs.variables.is_listed
    down = np.where(free, np.minimum(runs.batch.lower[rows], 0), 0)
    up = np.where(free, np.maximum(runs.batch.upper[rows], 0), failed)
    kept = ~free & (failed != 0)
    least, most = np.where(kept, 1.0, np.sign(down)), np.where(up != 0, 1.0, 0.0)
    return _Ends(rows, down, up, least, most)


def _anneal(runs: Runs, ends: _Ends, shares: Floats, seed: int) -> tuple[Floats, Floats]:
    """One round. Returns each row's least shortfall at whole shares, and those shares."""
    cap, d = runs.problem.max_changes, shares.shape[1]
    rng = np.random.default_rng(seed)  # all rows share its draws, so the batch changes no answer
    at, best, least = np.arange(len(shares)), shares.copy(), np.full(len(shares), np.inf)
    for step in range(_STEPS):
        if runs.is_overdue() or not len(at):
            break
        progress = step / _STEPS
        dropped = rng.random(d) < _DROPOUT * (1 - progress)
        slopes = _slopes(runs, ends, np.where(dropped, np.maximum(ends.least, 0), shares), shares)
        noise = _NOISE * (1 - progress) * np.asarray(rng.standard_normal(d), shares.dtype)
        ascent = slopes + _REWARD * progress * shares + np.where(shares != 0, noise, 0)
        radius = cap * max(_WIDEST ** (1 - progress / _SHRINKING), 1)
        shares = apply(BALL[1], shares + _LENGTH * ascent, radius, 0, ends.least, ends.most)
        if progress >= _SHRINKING and (step + 1) % _ROUND_OFF_EVERY == 0:
            whole = np.sign(apply(L0[0], shares, 0.0, cap, ends.least, ends.most))
            shortfall = _shortfall(runs, ends.rows, ends.delta(whole))
            better, short = shortfall < least[at], shortfall > 0
            least[at[better]], best[at[better]] = shortfall[better], whole[better]
            at, ends, shares = at[short], take(ends, short), shares[short]
    return least, best


def _slopes(runs: Runs, ends: _Ends, where: Floats, shares: Floats) -> Floats:
    """The margin's slope along each share, taken at `where`. The steepest average 1."""
    _, slopes = runs.tangents(Starts(ends.rows, ends.delta(where)[None]))
    slopes *= np.where(np.where(shares == 0, slopes, shares) > 0, ends.up, -ends.down)
    slopes[ends.least > 0] = 0
    cap = runs.problem.max_changes
    steepest = np.sort(np.abs(slopes), axis=1)[:, -cap:].mean(axis=1, keepdims=True)
    return np.asarray(slopes / np.where(steepest > 0, steepest, 1))


def _shortfall(runs: Runs, rows: Ints, delta: Floats) -> Floats:
    return runs.tangents(Starts(rows, delta[None]))[0]
