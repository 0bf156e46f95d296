"""Makes candidates without asking the model: where a row may go, and values drawn from there.

Every row of a batch gets the same random numbers, so that no answer depends on the other rows.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scfe._features.embedding import Embedding
from scfe._features.feature import differs
from scfe._problem.task import Task
from scfe._rows import evenly_spaced
from scfe._typing import Bools, Floats, Ints

# A larger sample describes the training rows better, and takes longer to summarise.
_SAMPLE_CELLS, _LEAST_SAMPLE, _MOST_SAMPLE = 1 << 22, 32, 5000
_N_QUANTILES = 65  # more can land in narrower windows, and make each grid slower to build
GOLDEN = 0.6180339887498949
_QUANTILE_OFFSET = 0.3  # keeps the training values off the even steps where data are uniform

# The first random corners lean toward the target rows, which is the best guess. The lean fades with
# each corner, so that the later ones explore where that guess is wrong.
_FIRST_LEAN, _LEAN_DECAY = 4, 0.8
# By turns, how hard a corner's cells are pushed to the ends of the box. The ends meet one-sided
# conditions; 1 leaves the cells uniform, which can meet two-sided ones.
_SHARPNESS = (20, 20, 20, 1)
# By turns, the chance that a cell stays, since the row may already meet some of the conditions.
_STAY_CHANCES = (0, 0, 0.3, 0.3, 0.6)
# Of a typical move: short steps slide along the boundary, and long ones leave a local minimum.
_SHORTEST_STEP, _LONGEST_STEP = 0.01, 0.7
_KEPT_MOVE_NOISE = 0.5  # in a swap, against a new move's: more explores, and less stays valid
_MOST_SWAPPED = (
    2  # changes added, and changes dropped: more reach further, and are valid less often
)

# Each use of random numbers has a stream of its own.
_STARTS, _STEPS, _TARGET_ROWS, _UNDOING, _SWAPS = range(5)


class MoveSpace:
    """Where each cell of a task may go. Moves start from `base`: the row, its forced cells moved.

    It keeps cells in the box. Whether a whole row is legal is for `Rules.joint_excess` to say.
    """

    def __init__(self, task: Task) -> None:
        self._objective, self._old = task.objective, task.codes
        self.box = task.box
        self.ranked = ~task.objective.embedding.is_category
        # The length of a move by one unit of code, or of a change of category.
        self.unit_length = task.objective.costs / task.objective.embedding.scale
        self.base = task.codes.copy()
        rows, features = np.nonzero(self.box.forced)
        self.base[rows, features] = self.box.snap(features, rows, self.base[rows, features])

    def moved(self, rows: Ints, codes: Floats) -> Bools:
        """The cells that differ from the base."""
        return differs(self.base[rows], codes)

    def squares(self, rows: Ints, features: Ints, values: Floats) -> Floats:
        """`Objective.squares` for cells of the task's rows. The arguments broadcast."""
        return self._objective.squares(features, self._old[rows, features], values)

    def row_squares(self, rows: Ints, codes: Floats) -> Floats:
        """`squares` for every cell of whole rows."""
        return self._objective.squares(np.arange(codes.shape[1]), self._old[rows], codes)

    def squared_distance(self, rows: Ints, codes: Floats) -> Floats:
        return self._objective.squared_distance(self._old[rows], codes)

    def bounds(self, rows: Ints, radius: Floats) -> tuple[Floats, Floats]:
        """Each row's box, cut down to the moves within `radius`. It always holds the base."""
        box, base = self.box, np.nan_to_num(self.base[rows])
        longest = radius[:, None] / self.unit_length
        lower = np.maximum(box.lower[rows], box.own[rows] - longest)
        upper = np.minimum(box.upper[rows], box.own[rows] + longest)
        return np.minimum(lower, base), np.maximum(upper, base)

    def snap(self, rows: Ints, features: Ints, values: Floats, outward: int = 0) -> Floats:
        """Values that the box allows: rounded away from the base for +1, and toward it for −1."""
        base = self.base[rows, features]
        snapped = self.box.snap(features, rows, values, outward * np.sign(values - base))
        stays = ~self.box.movable[rows, features] | (values == base)
        # If the box lies wholly on the other side of the base, snapping would reverse the move.
        stays |= self.ranked[features] & ((snapped - base) * np.sign(values - base) < 0)
        return np.where(stays, base, snapped)

    def snap_columns(self, rows: Ints, features: Ints, values: Floats) -> Floats:
        """`snap` for a matrix of values: `rows` by `features`."""
        cells = (np.repeat(rows, len(features)), np.tile(features, len(rows)))
        return self.snap(*cells, values.ravel()).reshape(len(rows), len(features))

    def snap_rows(self, rows: Ints, codes: Floats, outward: int = 0) -> Floats:
        """`snap` for whole rows. A missing value in `codes` leaves the cell at its base."""
        result = self.base[rows]
        at, features = np.nonzero(differs(result, codes) & ~np.isnan(codes))
        result[at, features] = self.snap(rows[at], features, codes[at, features], outward)
        return result

    def scaled(self, rows: Ints, codes: Floats, factors: Floats, outward: int) -> Floats:
        """Each row with its numbers and ordinals moved `factors` times as far from the base."""
        base = self.base[rows]
        at, features = np.nonzero(differs(base, codes) & self.ranked)
        start = base[at, features]
        values = start + factors[at] * (codes[at, features] - start)
        result = codes.copy()
        result[at, features] = self.snap(rows[at], features, values, outward)
        return result


class TrainingSummary(NamedTuple):
    """What the search keeps of the training rows."""

    quantiles: Floats  # (d, q), of each feature's distinct values
    mean: Floats  # in the embedding's coordinates

    @classmethod
    def of(cls, codes: Floats, embedding: Embedding) -> TrainingSummary:
        sample = _sample(codes, embedding)
        # Distinct values, since a column of mostly zeros has its thresholds among the rest.
        values = np.sort(sample, axis=0)
        values[1:][values[1:] == values[:-1]] = np.nan
        values.sort(axis=0)
        last = np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0)
        ranks = np.rint(np.linspace(0, 1, _N_QUANTILES)[:, None] * last).astype(np.int64)
        quantiles = np.nan_to_num(np.take_along_axis(values, ranks, axis=0)).T
        return cls(np.ascontiguousarray(quantiles), embedding.points(sample).mean(axis=0))

    def between(self, start: Floats, end: Floats, fractions: Floats) -> Floats:
        """Training values at `fractions` of the way from start to end, by rank: (n, d, k)."""
        first, last = ((self.quantiles < edge[..., None]).sum(axis=-1) for edge in (start, end))
        ranks = np.rint(first[..., None] + fractions * (last - first)[..., None] - 0.5)
        ranks = np.clip(ranks, 0, _N_QUANTILES - 1).astype(np.int64)
        values = self.quantiles[np.arange(len(self.quantiles))[:, None], ranks]
        low, high = np.minimum(start, end), np.maximum(start, end)
        return np.asarray(np.clip(values, low[..., None], high[..., None]))


class MovePrior:
    """A guess at which moves help: those from the training rows' mean toward the target rows'."""

    def __init__(self, summary: TrainingSummary, target_rows: Floats, embedding: Embedding) -> None:
        self._embedding = embedding
        self._shift = np.zeros(embedding.width)
        if len(target_rows):
            target_mean = embedding.points(_sample(target_rows, embedding)).mean(axis=0)
            self._shift = target_mean - summary.mean
        # In units of each feature's range, whatever scale the user chose.
        spread = np.ptp(summary.quantiles, axis=1) / embedding.scale
        ranked = ~embedding.is_category
        self._shift[: embedding.n_ranked] /= np.where(spread > 0, spread, 1)[ranked]

    def __call__(self, features: Ints, old: Floats, new: Floats) -> Floats:
        """From about −1 to 1 for each move, and higher if likelier to help. Arguments broadcast."""
        embedding = self._embedding
        along = self._shift[embedding.coordinate[features]] * np.sign(np.nan_to_num(new - old))
        across = self._level(features, new) - self._level(features, old)
        return np.where(embedding.is_category[features], across, along)

    def _level(self, features: Ints, codes: Floats) -> Floats:
        known = self._embedding.is_category[features] & (codes >= 0)
        slots = np.where(known, self._embedding.first_slot[features] + codes, 0).astype(np.int64)
        return np.where(known, self._shift[slots], 0)


def _sample(codes: Floats, embedding: Embedding) -> Floats:
    size = _SAMPLE_CELLS // max(embedding.width, 1)
    return _thinned(codes, min(max(size, _LEAST_SAMPLE), _MOST_SAMPLE))


def _thinned(rows: Floats, most: int) -> Floats:
    """At most `most` of the rows, evenly spread."""
    return rows[evenly_spaced(len(rows), most)]


class MoveGrid(NamedTuple):
    """M single moves for each of n rows. A move that a row cannot make holds its base's value."""

    features: Ints  # (M,) the feature that each column sets
    values: Floats  # (n, M)
    priorities: Ints  # (M,): the lowest are tried first, in case the budget runs out


def move_grid(
    space: MoveSpace, summary: TrainingSummary, rows: Ints, radius: Floats, depth: int, cycle: int
) -> MoveGrid:
    """`depth` values on each side of each number, and every level, within `radius` of each row."""
    ranked = np.flatnonzero(space.ranked)
    numbers = _ray_values(space, summary, rows, radius, depth, cycle)
    categories = np.flatnonzero(~space.ranked)
    lists = [space.box.choices[feature] for feature in categories.tolist()]
    owners = np.repeat(categories, [len(levels) for levels in lists])
    levels = np.broadcast_to(np.concatenate([np.empty(0), *lists]), (len(rows), len(owners)))
    near = space.unit_length[owners] <= radius[:, None]
    levels = np.where(near, levels, space.base[rows[:, None], owners])

    features = np.concatenate([np.repeat(ranked, 2 * depth), owners])
    values = np.hstack([numbers[:, ranked].reshape(len(rows), -1), levels])
    values = space.snap_columns(rows, features, np.where(np.isnan(values), 0, values))
    priorities = np.concatenate([np.tile(np.arange(depth), 2 * len(ranked)), np.zeros_like(owners)])
    return MoveGrid(features, values, priorities)


def _ray_values(
    space: MoveSpace, summary: TrainingSummary, rows: Ints, radius: Floats, depth: int, cycle: int
) -> Floats:
    """The values on each side of each number: (n, d, 2, depth).

    By priority: the far end, then by turns a point spaced by length and one by training quantile.
    Multiples of the golden ratio spread any first few evenly, and each cycle takes the next ones.
    """
    base = np.nan_to_num(space.base[rows])
    fractions = (np.arange(depth) // 2 + cycle * (depth // 2) + 1) * GOLDEN % 1
    sides = []
    for end in space.bounds(rows, radius):
        values = base[..., None] + fractions * (end - base)[..., None]
        values[..., 2::2] = summary.between(base, end, (fractions[2::2] + _QUANTILE_OFFSET) % 1)
        values[..., 0] = end
        sides.append(values)
    return np.stack(sides, axis=2)


def random_starts(
    space: MoveSpace,
    prior: MovePrior,
    target_rows: Floats,
    rows: Ints,
    radius: Floats,
    count: int,
    cycle: int,
) -> tuple[Ints, Floats]:
    """Rows and codes of candidates that may change every feature: target rows, and box corners.

    Where several conditions must hold at once, no single move shows anything. A start that meets
    them all can then be pruned down to the changes that matter.
    """
    lower, upper = space.bounds(rows, radius)
    base = space.base[rows]
    starts = _random_corners(space, prior, base, lower, upper, count, cycle)
    if len(target_rows):  # they take the place of two corners in three
        pool = _thinned(np.roll(target_rows, cycle, axis=0), 2 * count)
        is_replaced = np.arange(count) % 3 != 1
        starts[:, is_replaced] = _choose_rows(space, rows, pool, count - (count + 1) // 3, cycle)
    near = np.where(space.unit_length <= radius[:, None, None], starts, base[:, None])
    inside = np.clip(starts, lower[:, None], upper[:, None])
    # A level that is missing or unseen has no code of 0 or more. NaN leaves the cell at its base.
    starts = np.where(space.ranked, inside, np.where(near >= 0, near, np.nan))
    return _flattened(space, rows, starts)


def _choose_rows(space: MoveSpace, rows: Ints, pool: Floats, count: int, cycle: int) -> Floats:
    """For each row, `count` of the pool: the nearest on the first cycle, and later any."""
    squares = space.squares(rows[:, None, None], np.arange(pool.shape[1]), pool)
    squares[:, np.isnan(pool)] = 0  # a missing value will leave the cell where it is
    order = np.argsort(squares.sum(axis=2), axis=1, kind="stable")
    ranks = np.arange(len(pool))
    if cycle:
        ranks = np.random.default_rng([cycle, _TARGET_ROWS]).permutation(len(pool))
    return np.asarray(pool[order[:, np.resize(ranks, count)]])


def _random_corners(
    space: MoveSpace,
    prior: MovePrior,
    base: Floats,
    lower: Floats,
    upper: Floats,
    count: int,
    cycle: int,
) -> Floats:
    """Random points with most of their cells at an end of the box: (n, count, d)."""
    rng, d = np.random.default_rng([cycle, _STARTS]), base.shape[1]
    lean = np.sign(prior(np.arange(d), np.zeros(d), np.ones(d))) * _FIRST_LEAN
    draws = rng.uniform(-1, 1, (count, d)) + lean * _LEAN_DECAY ** np.arange(count)[:, None]
    shares = np.clip(0.5 + 0.5 * np.resize(_SHARPNESS, count)[:, None] * draws, 0, 1)
    corners = lower[:, None] + shares * (upper - lower)[:, None]
    corners = np.where(space.ranked, corners, _random_levels(space, rng.uniform(size=(count, d))))
    stays = rng.uniform(0, 1, (count, d)) < np.resize(_STAY_CHANCES, count)[:, None]
    return np.where(stays, base[:, None], corners)


def random_steps(
    space: MoveSpace, rows: Ints, codes: Floats, count: int, seed: int
) -> tuple[Ints, Floats]:
    """Rows and codes of Gaussian steps from `codes`, in the numbers that they already change."""
    rng = np.random.default_rng([seed, _STEPS])
    free = space.moved(rows, codes) | space.box.forced[rows]
    free &= space.ranked
    typical = (space.row_squares(rows, codes) * free).sum(axis=1) / np.maximum(free.sum(1), 1)
    units = free * np.sqrt(typical)[:, None] / space.unit_length
    noise = rng.standard_normal((count, codes.shape[1]))
    noise *= rng.permutation(np.geomspace(_SHORTEST_STEP, _LONGEST_STEP, count))[:, None]
    return _flattened(space, rows, codes[:, None] + noise * units[:, None])


def random_swaps(
    space: MoveSpace, rows: Ints, codes: Floats, max_changes: int, count: int, seed: int
) -> tuple[Ints, Floats]:
    """Rows and codes of `codes` with a few changes traded for others, all at random.

    They reach answers where three or more features interact, which no additive surrogate shows.
    """
    rng, d = np.random.default_rng([seed, _SWAPS]), codes.shape[1]
    base, moved = space.base[rows, None], space.moved(rows, codes)[:, None]
    n_moved = moved.sum(axis=2, keepdims=True)
    typical = space.squared_distance(rows, codes)[:, None, None] / n_moved.clip(1)
    noise = rng.standard_normal((count, d)) * np.sqrt(typical) / space.unit_length
    values = codes[:, None] + noise * np.where(moved, _KEPT_MOVE_NOISE, 1)
    levels = _random_levels(space, rng.uniform(size=(count, d)))
    values = np.where(space.ranked, values, np.where(moved, codes[:, None], levels))

    draws = rng.uniform(1, 2, (count, d))
    n_added, n_dropped = (rng.integers(_MOST_SWAPPED + 1, size=count) for _ in range(2))
    added = _highest(draws * (space.box.movable[rows, None] & ~moved), n_added)
    sizes = (n_moved[..., 0] + added.sum(axis=2) - n_dropped).clip(1)
    # Draws are under 2, so forced cells come first, then the new changes, and then the old ones.
    weights = draws * (moved + 2 * added + 4 * space.box.forced[rows, None])
    changes = _highest(weights, np.minimum(sizes, max_changes))
    return _flattened(space, rows, np.where(changes, values, base))


def without_two_changes(space: MoveSpace, rows: Ints, codes: Floats, seed: int) -> Floats:
    """`codes` with two changes undone, chosen at random, to make room for a new pair."""
    base = space.base[rows]
    draws = np.random.default_rng([seed, _UNDOING]).uniform(1, 2, base.shape[1])
    undone = np.argsort(-draws * differs(base, codes), axis=1, kind="stable")[:, :2]
    kept = codes.copy()
    np.put_along_axis(kept, undone, np.take_along_axis(base, undone, axis=1), axis=1)
    return kept


def _flattened(space: MoveSpace, rows: Ints, codes: Floats) -> tuple[Ints, Floats]:
    """(n, count, d) codes as n·count candidates in the box, and the row of each."""
    owners = np.repeat(rows, codes.shape[1])
    return owners, space.snap_rows(owners, codes.reshape(len(owners), codes.shape[2]))


def _highest(weights: Floats, counts: Ints) -> Bools:
    """Along the last axis, the `counts` highest of the weights above 0."""
    padded = np.concatenate([weights, np.zeros_like(weights[..., :1])], axis=-1)
    ordered = np.sort(padded)[..., ::-1]
    at = np.broadcast_to(np.minimum(counts, weights.shape[-1]), weights.shape[:-1])
    return np.asarray(weights > np.take_along_axis(ordered, at[..., None], axis=-1))


def _random_levels(space: MoveSpace, draws: Floats) -> Floats:
    """A legal level for each draw from [0, 1) in a category's column, and NaN elsewhere."""
    codes = np.full(draws.shape, np.nan)
    for feature in np.flatnonzero(~space.ranked).tolist():
        levels = space.box.choices[feature]
        if len(levels):
            codes[:, feature] = levels[(draws[:, feature] * len(levels)).astype(np.int64)]
    return codes
