"""An additive surrogate of the model: how it is measured, and the candidates that it proposes."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np

from scfe import _blackbox
from scfe._features.feature import differs
from scfe._problem.objective import BELOW_FLOOR, VALUE
from scfe._search.blackbox.moves import MoveGrid, MovePrior
from scfe._search.blackbox.queries import GAP, Candidates, ModelQueries, rank_in_group
from scfe._typing import Bools, Floats, Ints

# What a move adds to the margin, to the objective, and to the gap of the floor or the ball.
_GAIN, _COST, _SLACK_USED = range(3)
_SAME_SIZE = 0.999  # effects this close to the largest differ from it only by rounding

# Estimating the boundary's normal starts this far along the way from the base to the incumbent.
# From nearer the boundary more features can cross it alone, but the estimate is more local.
_JUST_SHORT = 0.94
# A crossing is sought down to 2^−octaves of the longest move, in rounds that each cut its bracket
# into parts. More of either find it more exactly, and leave calls for fewer features.
_OCTAVES, _CROSSING_ROUNDS, _CROSSING_PARTS = 10, 3, 4
_CATEGORY_GAIN = 10  # times what the numbers must gain, so that no combination drops the category

# Shares of the gain that the surrogate says is just enough, likeliest first. The others allow for
# its error, and each is one more candidate to pay for.
_AIMS = np.array([1.05, 1.5, 0.75, 3.0])
_SLACK_WEIGHTS = (0.0, 1.0, 8.0)  # a higher one keeps within the floor or ball, at more distance
_BISECTIONS = 10  # more hit an aim more exactly, each for a pass over all the moves
# The bracket on the multiplier's log: how far it extends below and above the moves' break-even
# points, and the most that those may span. A wider one is surer to hold the root, and coarser.
_LOG_BELOW, _LOG_ABOVE, _LOG_SPAN = 8, 4, 16
_LOG_LIMITS = (-300, 200)  # the multiplier times any margin stays finite

_SHORTLIST = 112  # moves that may be paired: memory grows as its square
_PARTNERS = 4  # for each move: with more, a few strong moves crowd out the rest
_DOMINATED_PENALTY = 0.05  # of the gain needed: with less, more calls go on unlikely interactions
_AMPLE_GAIN = 1.5  # of the gain needed: past this, only the floor or the ball ranks a pair
# Where gains tie, a pair is ranked by (prior + offset) · (offset + relative cost ^ power). The
# offsets keep either factor from erasing the other, and the low power favours long moves mildly.
_PRIOR_OFFSET, _COST_OFFSET, _COST_POWER = 0.01, 0.1, 0.25
_TIE_BREAK = 1e-6  # of the gain needed: too little to outweigh a measured gain


class SingleMoveEffects(NamedTuple):
    """The surrogate: a candidate's margin, objective and gap are the base's plus its moves'."""

    rows: Ints
    grid: MoveGrid
    measured: Bools  # (n, M)
    effects: Floats  # (3, n, M), and 0 where not measured
    at_base: Floats  # (3, n)
    prior: Floats  # (n, M), from `MovePrior`

    def previous(self) -> tuple[Ints, Floats]:
        """For each move, the next shorter measured one on its ray: its column, and its effects.

        They are −1 and 0 where there is none between the move and the base.
        """
        columns = np.where(self.measured, np.arange(self.measured.shape[1]), -1)
        last = np.roll(np.maximum.accumulate(columns, axis=1), 1, axis=1)
        last[:, :1] = -1
        last = np.where(last >= self.grid.ray_starts, last, -1)
        return last, np.where(last >= 0, np.take_along_axis(self.effects, last[None], axis=2), 0)

    def has_slope(self) -> Bools:
        """Whether each row's margin takes more than the two values of a model that gives labels."""
        sizes = np.abs(self.effects[_GAIN])
        largest = sizes.max(axis=1, keepdims=True, initial=0)
        return np.asarray(((sizes > 0) & (sizes < _SAME_SIZE * largest)).any(axis=1))


def measure_effects(
    queries: ModelQueries,
    centre: Candidates,
    grid: MoveGrid,
    prior: MovePrior,
    allowance: Ints,
    batch: int,
) -> SingleMoveEffects:
    """Try the grid's moves on each centre, likeliest first, `batch` of them at a time."""
    base = queries.space.base[centre.rows]
    at_centre = _readings(centre)
    # Each move is compared with the centre after that feature is put back to its base.
    every = np.broadcast_to(np.arange(base.shape[1]), base.shape)
    moved = differs(base, centre.codes)
    undone = _try_moves(queries, centre, every, base, moved, allowance, batch)
    undone = np.where(moved, undone, at_centre[..., None])
    at_base = at_centre - np.nansum(at_centre[..., None] - undone, axis=2)

    start = base[:, grid.features]
    guess = prior(grid.features, start, grid.values)
    useful = differs(start, grid.values)
    # A move against the prior is put back by one place in priority.
    order = np.lexsort((-guess, grid.priorities + (guess < 0), ~useful), axis=1)
    values = np.take_along_axis(grid.values, order, axis=1)
    wanted = np.take_along_axis(useful, order, axis=1)
    found = _try_moves(queries, centre, grid.features[order], values, wanted, allowance, batch)
    effects = np.empty_like(found)
    np.put_along_axis(effects, order[None], found, axis=2)
    effects -= undone[:, :, grid.features]
    measured = ~np.isnan(effects[_GAIN])
    effects = np.where(measured, effects, 0)
    return SingleMoveEffects(centre.rows, grid, measured, effects, at_base, guess)


def _readings(candidates: Candidates) -> Floats:
    return np.stack([candidates.margins, candidates.scores[:, VALUE], candidates.scores[:, GAP]])


def _try_moves(
    queries: ModelQueries,
    centre: Candidates,
    features: Ints,
    values: Floats,
    wanted: Bools,
    allowance: Ints,
    batch: int,
) -> Floats:
    """Margin, objective and gap (3, n, k) of the centres with one cell set.

    The margin is NaN where the model was not asked.
    """
    readings = np.full((3, *wanted.shape), np.nan)
    turns = (np.cumsum(wanted, axis=1) - 1) // batch
    for turn in range(turns.max(initial=-1) + 1):
        if queries.task.overdue:
            break
        has_calls = np.minimum(allowance, queries.left)[centre.rows] > 0
        at, columns = np.nonzero(wanted & (turns == turn) & has_calls[:, None])
        codes = centre.codes[at]
        codes[np.arange(len(at)), features[at, columns]] = values[at, columns]
        # Estimates would mislead the surrogate about long moves.
        asked = queries.ask(queries.score_once(centre.rows[at], codes), allowance)
        readings[:, at, columns] = _readings(asked)
    return readings


def tangent_effects(
    queries: ModelQueries, rows: Ints, radius: Floats, allowance: Ints, batch: int
) -> SingleMoveEffects:
    """For a model that gives only labels: the plane that touches its boundary at each incumbent.

    Start just short of the boundary, and find how far each number must go alone to cross it. Where
    the boundary is flat, each one's slope is the inverse of that distance.
    """
    space = queries.space
    base = space.base[rows]
    short = space.scaled(rows, queries.incumbent.codes[rows], np.full(len(rows), _JUST_SHORT), -1)
    centre = queries.ask(queries.score(rows, short), allowance)
    ends = np.stack(space.bounds(rows, radius), axis=2)
    ends = np.where(space.ranked[:, None], ends, short[..., None])
    features = np.repeat(np.arange(base.shape[1]), 2)
    values = space.snap_columns(rows, features, np.nan_to_num(ends))
    grid = MoveGrid(features, np.arange(len(features)), values, np.zeros(values.shape, np.int64))
    slopes = _slopes(queries, centre, grid, allowance, batch).reshape(len(rows), -1, 2).sum(axis=2)

    # The plane's margin is −1 at the centre. A category has no slope, so its change is kept.
    need = 1 + (slopes * np.nan_to_num(short - base)).sum(axis=1).clip(0)
    new_level = differs(base, short) & ~space.ranked
    start = base[:, features]
    effects = np.zeros((3, *values.shape))
    effects[_GAIN] = slopes[:, features] * np.nan_to_num(values - start)
    effects[_GAIN] += new_level[:, features] * _CATEGORY_GAIN * need[:, None]
    effects[_COST] = space.squares(rows[:, None], features, values)
    effects[_COST] -= space.squares(rows[:, None], features, start)
    if (penalty := queries.task.objective.lp) is not None:
        effects[_COST] += penalty.weight
    at_base = np.zeros((3, len(rows)))
    at_base[_GAIN] = -need * (1 + _CATEGORY_GAIN * new_level.sum(axis=1))
    helps = (effects[_GAIN] > 0) & slopes.any(axis=1, keepdims=True)
    return SingleMoveEffects(rows, grid, helps, effects * helps, at_base, np.zeros(values.shape))


def _slopes(
    queries: ModelQueries, centre: Candidates, grid: MoveGrid, allowance: Ints, batch: int
) -> Floats:
    """For each move, 1 over the signed step toward it that crosses the boundary, or else 0."""
    features = np.broadcast_to(grid.features, grid.values.shape)
    start, n_cuts = centre.codes[:, grid.features], _CROSSING_PARTS - 1
    wanted = differs(start, grid.values) & (centre.margins <= 0)[:, None]
    margins = _try_moves(queries, centre, features, grid.values, wanted, allowance, batch)[_GAIN]
    crosses = margins > 0
    # Bisect only as many crossings as the row has the calls to finish.
    at, columns = np.nonzero(crosses)
    calls = np.minimum(allowance, queries.left)[centre.rows[at]]
    crosses[at, columns] = rank_in_group(at) < calls // (_CROSSING_ROUNDS * n_cuts)

    at, columns = np.nonzero(crosses)
    span = (grid.values - start)[at, columns]
    low, step = np.full(len(at), -float(_OCTAVES)), float(_OCTAVES)  # in log₂ of the span
    features, wanted = (np.repeat(part, n_cuts, axis=1) for part in (features, crosses))
    owners, values = np.nonzero(wanted)[0], np.zeros(wanted.shape)
    for _ in range(_CROSSING_ROUNDS):
        step /= _CROSSING_PARTS
        steps = span[:, None] * 2 ** (low[:, None] + step * np.arange(1, _CROSSING_PARTS))
        trials = (start[at, columns, None] + steps).ravel()
        values[wanted] = queries.space.snap(centre.rows[owners], features[wanted], trials)
        margins = _try_moves(queries, centre, features, values, wanted, allowance, batch)[_GAIN]
        low += step * (margins[wanted].reshape(steps.shape) <= 0).sum(axis=1)
    slopes = np.zeros(start.shape)
    slopes[at, columns] = 1 / (span * 2 ** (low + step / 2))
    return slopes


def best_combinations(queries: ModelQueries, surrogate: SingleMoveEffects) -> tuple[Ints, Floats]:
    """Rows and codes of the cheapest sets of moves that the surrogate says reach the goal."""
    rows = surrogate.rows
    if not surrogate.measured.any():
        return rows[:0], queries.space.base[:0]
    lagrangian = _Lagrangian(queries, surrogate)
    weights = _SLACK_WEIGHTS if queries.has_gap else _SLACK_WEIGHTS[:1]
    codes = np.concatenate([lagrangian.solve(*way) for way in product(weights, (True, False))])
    usable = np.tile(surrogate.measured.any(axis=1), len(codes))
    rows = np.tile(rows, len(codes))[usable]
    return rows, queries.space.snap_rows(rows, codes.reshape(-1, codes.shape[2])[usable], outward=1)


class _Lagrangian:
    """Minimises cost + slack weight · slack used − multiplier · gain, on the surrogate.

    That splits by feature: take each one's best move, and keep as many as the cap allows. The
    multiplier is bisected until the gains add up to an aim. Each move stands for the *segment* of
    its ray that ends at it and starts at the previous move, along which gain is linear.
    """

    def __init__(self, queries: ModelQueries, surrogate: SingleMoveEffects) -> None:
        space, grid, rows = queries.space, surrogate.grid, surrogate.rows[:, None]
        self._surrogate, self._cap = surrogate, queries.task.rules.max_changes
        self._base = space.base[surrogate.rows]
        self._starts = np.flatnonzero(np.diff(grid.features, prepend=-1))
        self._features = grid.features[self._starts]
        self._forced = space.box.forced[rows, self._features]

        previous, self._before = surrogate.previous()
        start = self._base[:, grid.features]
        self._near = np.where(previous >= 0, np.take_along_axis(grid.values, previous, 1), start)
        self._span = np.nan_to_num(grid.values - self._near)
        self._rise = surrogate.effects - self._before
        # The distance is a parabola along a segment, and the rest of the cost is taken as linear.
        lengths = space.unit_length[grid.features] * self._span * space.ranked[grid.features]
        self._curvature = lengths**2
        self._squares = space.squares(rows, grid.features, grid.values)
        self._squares -= space.squares(rows, grid.features, start)
        # A penalty on the number of changes is due in full for the shortest move. So on a ray's
        # first segment, whatever is not distance is paid at the start, and is not interpolated.
        fixed_cost = np.where(previous < 0, np.maximum(self._rise[_COST] - self._squares, 0), 0)
        self._before[_COST] += fixed_cost
        self._rise[_COST] -= fixed_cost

    def solve(self, slack_weight: float, interpolate: bool) -> Floats:
        """Codes for each aim and row: (aims, n, d). `interpolate` lets a move end mid-segment."""
        need = np.maximum(-self._surrogate.at_base[_GAIN], 0) * _AIMS[:, None]
        before, rise = (
            part[_COST] + slack_weight * part[_SLACK_USED] for part in (self._before, self._rise)
        )
        before[~self._surrogate.measured] = np.inf
        segments = before, rise, self._before[_GAIN], self._rise[_GAIN], self._curvature
        columns, shares = _blackbox.cheapest_moves(
            np.ascontiguousarray(np.stack(segments, axis=2)),
            np.append(self._starts, before.shape[1]),
            np.ascontiguousarray(self._forced),
            need,
            *self._log_bracket(),
            self._cap,
            interpolate,
            _BISECTIONS,
        )
        aims, rows, at = kept = np.nonzero(columns >= 0)
        cells, shares = (rows, columns[kept]), shares[kept]
        codes = np.tile(self._base, (len(_AIMS), 1, 1))
        codes[aims, rows, self._features[at]] = np.where(
            shares < 1,
            self._near[cells] + shares * self._span[cells],
            self._surrogate.grid.values[cells],
        )
        return codes

    def _log_bracket(self) -> tuple[Floats, Floats]:
        """Logs of multipliers around those at which a move's gain starts to outweigh its cost."""
        gain, cost = self._surrogate.effects[_GAIN], self._surrogate.effects[_COST]
        size = np.maximum(np.abs(cost), self._squares)
        helps = (gain > 0) & (size > 0)
        logs = np.log(np.where(helps, size, 1)) - np.log(np.where(helps, gain, 1))
        low = np.where(helps.any(axis=1), np.where(helps, logs, np.inf).min(axis=1), 0)
        high = np.minimum(np.where(helps, logs, low[:, None]).max(axis=1), low + _LOG_SPAN)
        return np.clip(low - _LOG_BELOW, *_LOG_LIMITS), np.clip(high + _LOG_ABOVE, *_LOG_LIMITS)


def best_pairs(
    queries: ModelQueries, surrogate: SingleMoveEffects, kept: Floats, most: int
) -> tuple[Ints, Floats]:
    """Rows and codes of `kept` with two more moves, likeliest first. `kept` is (n, d).

    Pairs find two features that interact, and optima that no multiplier of the Lagrangian gives.
    """
    rows, grid, effects = surrogate.rows, surrogate.grid, surrogate.effects
    gain = _gains_with_tie_break(surrogate)
    usable = surrogate.measured & ~queries.space.moved(rows, kept)[:, grid.features]
    # A move is dominated if a shorter one on its ray gains as much.
    dominated = (gain <= surrogate.previous()[1][_GAIN]) & (effects[_COST] > 0)
    columns = np.lexsort((-gain, dominated, ~usable), axis=1)[:, :_SHORTLIST]
    listed = (np.arange(len(rows))[:, None], columns)
    features, values = grid.features[columns], grid.values[listed]

    scores, best = queries.score(rows, kept).scores, queries.incumbent.scores[rows]
    room = np.where(best[:, BELOW_FLOOR] > 0, np.inf, best[:, VALUE]) - scores[:, VALUE]
    cost = np.where(usable[listed], effects[_COST][listed], np.inf)
    allowed = _pair_sums(cost) < room[:, None, None]
    allowed &= features[:, :, None] != features[:, None, :]
    need = np.maximum(np.abs(surrogate.at_base[_GAIN]), 1e-100)[:, None]  # never 0
    merit = _pair_sums(gain[listed] / need - _DOMINATED_PENALTY * dominated[listed])
    if queries.has_gap:
        gap = _pair_sums(effects[_SLACK_USED][listed])
        gap += surrogate.at_base[_SLACK_USED][:, None, None]
        merit = np.minimum(merit, _AMPLE_GAIN) - np.maximum(gap, 0)
    merit[~allowed] = -np.inf

    at, first, second = _top_pairs(merit, most)
    codes = kept[at]
    for side in (first, second):
        codes[np.arange(len(at)), features[at, side]] = values[at, side]
    return rows[at], codes


def _pair_sums(terms: Floats) -> Floats:
    return terms[:, :, None] + terms[:, None, :]


def _gains_with_tie_break(surrogate: SingleMoveEffects) -> Floats:
    """On a flat part of the model all gains are 0. Long moves toward the target rows then win."""
    size = np.abs(surrogate.effects[_COST])
    size = size / np.maximum(size.max(axis=1, keepdims=True, initial=0), 1e-300)  # never 0
    guess = (surrogate.prior + _PRIOR_OFFSET) * (_COST_OFFSET + size**_COST_POWER)
    unit = _TIE_BREAK * np.abs(surrogate.at_base[_GAIN])[:, None]
    return np.asarray(surrogate.effects[_GAIN] + unit * guess)


def _top_pairs(merit: Floats, most: int) -> tuple[Ints, Ints, Ints]:
    """Row, first move and second move of the best pairs, each row's in order of merit."""
    n, size = merit.shape[:2]
    partners = np.empty((n, size, _PARTNERS), dtype=np.int64)
    merits = np.empty((n, size, _PARTNERS))
    at, first = np.ogrid[:n, :size]
    for turn in range(_PARTNERS):
        second = partners[..., turn] = merit.argmax(axis=2)
        merits[..., turn] = merit[at, first, second]
        merit[at, first, second] = merit[at, second, first] = -np.inf
    flat = merits.reshape(n, -1)
    order = np.argsort(-flat, axis=1, kind="stable")[:, :most]
    rows, ranks = np.nonzero(np.take_along_axis(flat, order, axis=1) > -np.inf)
    moves, turns = np.divmod(order[rows, ranks], _PARTNERS)
    return rows, moves, partners[rows, moves, turns]
