"""The surrogate of the model: each option's measured gain, and the choices that it proposes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scfe import _forest
from scfe._rows import join, mask_of, ragged
from scfe._search.blackbox.options import RowMenus
from scfe._search.blackbox.queries import EXCESS, ModelQueries, rank_in_group
from scfe._search.exact.kernel import (
    WORK_PER_CALL,
    KeptChoices,
    KernelMenus,
    Scorer,
    SearchLimits,
    choose,
)
from scfe._search.exact.menus import Options
from scfe._search.separable import Shortlist
from scfe._solver.network import ACTIVATIONS
from scfe._typing import Bools, Floats, Ints

# Shares of the gain that the surrogate says is just enough, likeliest first. The others allow for
# its error, which is small near its centre.
WIDE_AIMS, NEAR_AIMS = (1.001, 1.2, 0.7, 2.0), (1.00001, 1.001, 1.01, 0.98, 1.05)
_WORK_PER_ROW = 50_000  # of the kernel
_SAME_SIZE = 0.999  # gains this close to the largest differ from it only by rounding
# Interpolation puts about this many values between a number and its furthest option. More come
# closer to the best lengths of the moves, and give the kernel more to search.
_VALUES_PER_SIDE = 48
# One linear layer, whose output is the shortfall: the gain needed, less the gains taken.
_LAYERS: list[tuple[Floats, Floats, int, float]] = [
    (np.full((1, 1), -1.0), np.zeros(1), ACTIVATIONS.index("identity"), 0.0)
]


class Surrogate(NamedTuple):
    """A choice's margin is `at_rest` plus the gains of its options."""

    menus: RowMenus
    at_rest: Floats  # for each row, and NaN where nothing is known
    gains: Floats  # for each option, and NaN where the model was not asked
    keeps_functions: Bools  # whether the centre, with this option, keeps to the unreadable rules

    def has_slope(self) -> Bools:
        """Whether each row's margin takes more than the two values of a model that gives labels."""
        rows, sizes = self.menus.options.rows, np.nan_to_num(np.abs(self.gains))
        largest = np.zeros(len(self.at_rest))
        np.maximum.at(largest, rows, sizes)
        is_between = (sizes > 0) & (sizes < _SAME_SIZE * largest[rows])
        return mask_of(rows[is_between], len(largest))

    def has_flat_part(self) -> Bools:
        """Whether some option leaves each row's margin just as it was."""
        rows = self.menus.options.rows[self.gains == 0]
        return mask_of(rows, len(self.at_rest))


def measure_gains(
    queries: ModelQueries,
    rows: Ints,
    menus: RowMenus,
    order: Ints,
    centres: Floats,
    allowance: Ints,
    batch: int,
) -> Surrogate:
    """Try the options in `order`, each in place of its block's part of the centre.

    `rows` are those of `menus`, and each sends the model `batch` options at a time.
    """
    options, forced = menus.options, menus.menus.forced
    at_centre = queries.ask(queries.score_once(rows, centres), allowance).margins
    # A gain counts from the centre with that block put back. A forced block cannot be put back, and
    # takes an option in every choice, so its gains count from the centre itself.
    movers, blocks = np.nonzero(menus.moved_blocks(centres) & ~forced)
    undone = queries.score_once(rows[movers], menus.without_blocks(movers, centres[movers], blocks))

    margins, keeps = np.full(len(options.rows), np.nan), np.ones(len(options.rows), dtype=bool)
    turns = rank_in_group(options.rows[order]) // batch
    for turn in range(turns.max(initial=-1) + 1):
        if queries.task.overdue:
            break
        has_calls = np.minimum(allowance, queries.left)[rows] > 0
        picks = order[(turns == turn) & has_calls[options.rows[order]]]
        at = options.rows[picks]
        asked = queries.score_once(rows[at], menus.with_options(centres[at], picks))
        # `undone` shares the first call to the model, and is then found in the cache.
        both = queries.ask(join([undone, asked]), allowance)
        undone.margins[:], margins[picks] = np.split(both.margins, [len(movers)])
        if queries.has_functions:
            excess = menus.task.rules.size_excess(menus.task.codes[at], asked.codes)
            keeps[picks] = asked.scores[:, EXCESS] <= excess
    held = np.zeros(forced.shape)
    held[movers, blocks] = at_centre[movers] - undone.margins
    gains = margins - at_centre[options.rows] + held[options.rows, options.blocks]
    return Surrogate(menus, at_centre - held.sum(axis=1), gains, keeps)


def _interpolated(menus: RowMenus, picks: Ints, gains: Floats) -> tuple[Options, Floats]:
    """More values for the numbers that are a block alone, with gains on straight lines.

    They lie between two of the options at `picks`, or one and the number's own value.
    """
    task, options = menus.task, menus.options
    features = options.features[menus.first_entry[picks]]
    is_alone = (menus.blocks.of_feature >= 0) & ~task.objective.embedding.is_category
    picks, features = picks[is_alone[features]], features[is_alone[features]]
    rows, codes = options.rows[picks], options.codes[menus.first_entry[picks]]
    own = task.codes[rows, features]
    sides = 2 * menus.menu[picks] + np.where(codes > own, 1, 0)
    lengths = np.nan_to_num(np.abs(codes - own))
    order = np.lexsort((lengths, sides))
    picks, rows, features = picks[order], rows[order], features[order]
    own, far, lengths, sides = own[order], codes[order], lengths[order], sides[order]

    # Each option ends a segment, which starts at the next shorter one on its side.
    is_first = np.diff(sides, prepend=-1) != 0
    near = np.where(is_first, own, np.roll(far, 1))
    near_gains = np.where(is_first, 0, np.roll(gains[picks], 1))
    rises = gains[picks] - near_gains
    is_useful = (rises > 0) & (lengths > 0) & ~(is_first & task.box.forced[rows, features])
    at = np.flatnonzero(is_useful)

    # The values are evenly spaced in the root of their length, since short moves need finer steps.
    longest = lengths[sides.searchsorted(sides, "right") - 1][at]
    low = np.sqrt(np.abs(near - own)[at] / longest)
    high = np.sqrt(lengths[at] / longest)
    n_parts = np.ceil(_VALUES_PER_SIDE * (high - low)).astype(np.int64).clip(1)
    runs, places = ragged(n_parts - 1)
    roots = low[runs] + (high - low)[runs] * (places + 1) / n_parts[runs]
    at = at[runs]
    moves = np.sign(far - own)[at] * longest[runs] * roots**2
    values = task.box.snap(features[at], rows[at], own[at] + moves)
    shares = (values - near[at]) / (far - near)[at]
    is_new = (shares > 0) & (shares < 1)
    is_new[1:] &= (np.diff(values) != 0) | (np.diff(at) != 0)
    at, values, shares = at[is_new], values[is_new], shares[is_new]
    added = Options(rows[at], options.blocks[picks[at]], np.ones_like(at), features[at], values)
    return added, near_gains[at] + shares * rises[at]


class _GainScorer(Scorer):
    """The surrogate as a `Scorer`. An option's first entry holds its whole gain."""

    is_monotonic = False
    work = 1

    def __init__(self, entry_gains: Floats, needed: Floats) -> None:
        self._entry_gains, self._needed = entry_gains, needed
        self.required: Floats = np.zeros(len(needed))
        self.tolerance: Floats = np.zeros(len(needed))

    def entries(self, rows: Ints, features: Ints, codes: Floats) -> tuple[Ints, Floats]:
        return np.zeros((len(rows), 1), dtype=np.int64), self._entry_gains[:, None]

    def choose(self, menus: KernelMenus, kept: KeptChoices, threads: int) -> None:
        needed = self._needed[:, None]
        _forest.choose_for_network(_LAYERS, False, needed, menus, kept, WORK_PER_CALL, threads)


def best_choices(
    surrogate: Surrogate,
    limit: Floats,
    aims: tuple[float, ...],
    shortlist: Shortlist,
    interpolates: Bools,
) -> tuple[Ints, Floats]:
    """Rows and codes of the cheapest choices that the surrogate says are enough, likeliest first.

    The rows that it `interpolates` also get values between those that were measured.
    """
    menus, gains, keeps = surrogate.menus, surrogate.gains, surrogate.keeps_functions
    task, rows = menus.task, menus.options.rows
    measured = ~np.isnan(gains) & ~np.isnan(surrogate.at_rest)[rows]
    # An option that breaks a function's rule may keep to it along with another. So the choices are
    # made without such options, and then with them.
    is_doubtful = mask_of(rows[measured & ~keeps], len(task))
    is_useful = (gains > 0) | (menus.cost < 0) | menus.menus.forced.ravel()[menus.menu]
    is_useful |= is_doubtful[rows]
    found = [(rows[:0], task.codes[:0])]
    for allowed in (measured & keeps, measured & is_doubtful[rows]):
        picks = np.flatnonzero(allowed & is_useful)
        if not len(picks):
            continue
        added, added_gains = _interpolated(
            menus, np.flatnonzero(allowed & interpolates[rows]), gains
        )
        options = join([menus.options.take(picks), added])
        option_gains = np.append(gains[picks], added_gains)
        order = np.argsort(options.rows * menus.blocks.count + options.blocks, kind="stable")
        found += _choices(
            surrogate, options.take(order), option_gains[order], limit, aims, shortlist
        )
    order = np.argsort(np.concatenate([rank_in_group(rows) for rows, _ in found]), kind="stable")
    rows, codes = (np.concatenate(parts)[order] for parts in zip(*found, strict=True))
    return rows, np.where(task.rules.is_derived, task.codes[rows], codes)


def _choices(
    surrogate: Surrogate,
    options: Options,
    gains: Floats,
    limit: Floats,
    aims: tuple[float, ...],
    shortlist: Shortlist,
) -> list[tuple[Ints, Floats]]:
    """For each aim, the rows and codes of the kernel's choices among `options`, cheapest first."""
    task, costs = surrogate.menus.task, surrogate.menus.costs
    menus = surrogate.menus.menus._replace(options=options)
    entry_gains = np.zeros(len(options.features))
    entry_gains[np.cumsum(options.n_entries) - options.n_entries] = gains
    # Far from the boundary a probability is flat, and all the gains together seem too little.
    tops = np.zeros(menus.forced.size)
    np.maximum.at(tops, options.rows * menus.forced.shape[1] + options.blocks, gains)
    tops = np.sort(tops.reshape(menus.forced.shape), axis=1)[:, -task.rules.max_changes :]
    needed = np.minimum(-np.nan_to_num(surrogate.at_rest), tops.sum(axis=1) / aims[0] ** 2)
    every_block = np.full(len(task), menus.forced.shape[1])
    limits, found = SearchLimits(limit, every_block, _WORK_PER_ROW, shortlist), []
    for aim in aims:
        scorer = _GainScorer(entry_gains, needed + (aim - 1) * np.abs(needed))
        chosen = choose(task, scorer, menus, costs, limits)
        order = np.argsort(chosen.costs, kind="stable")
        found.append((chosen.rows[order], chosen.codes[order]))
    return found
