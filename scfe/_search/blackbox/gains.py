"""An additive surrogate over blocks: each option's measured gain, for the exact kernel."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from scfe import _forest
from scfe._models.head import ACTIVATIONS
from scfe._rows import join, slices, take
from scfe._search.blackbox.options import RowMenus
from scfe._search.blackbox.queries import (
    EXCESS,
    WORKING_CELLS,
    Candidates,
    ModelQueries,
    rank_in_group,
)
from scfe._search.exact.kernel import (
    WORK_PER_CALL,
    Demand,
    KeptChoices,
    KernelMenus,
    Scorer,
    choose,
)
from scfe._search.separable import SeparableCosts, Shortlist
from scfe._typing import Bools, Floats, Ints

# Shares of the gain that the surrogate says is just enough, likeliest first. The others allow for
# its error, which is small near its centre.
WIDE_AIMS, NEAR_AIMS = (1.001, 1.1, 0.85, 1.4, 0.55, 2.5), (1.00001, 1.001, 1.01, 0.98, 1.05)
_WORK_PER_ROW = 200_000  # of the kernel
# One linear layer, whose output is the shortfall: the gain needed, less the gains taken.
_LAYERS: list[tuple[Floats, Floats, int, float]] = [
    (np.full((1, 1), -1.0), np.zeros(1), ACTIVATIONS.index("identity"), 0.0)
]


class OptionGains(NamedTuple):
    """A choice's margin is `at_rest` plus the gains of its options."""

    at_rest: Floats
    gains: Floats  # NaN where the model was not asked
    keeps_functions: Bools  # whether the centre, with this option, keeps to the unreadable rules
    reaching: Candidates  # those measured that reach the goal
    reaching_blocks: Ints  # the block in which each of them differs from the centre


def measure_gains(
    queries: ModelQueries, rows: Ints, menus: RowMenus, centres: Floats, allowance: Ints
) -> OptionGains:
    """Try each option in place of its block's part of the centre. `rows` are those of `menus`."""
    options, forced = menus.options, menus.menus.forced
    at_centre = queries.ask(queries.score(rows, centres), allowance).margins
    # A gain counts from the centre with that block put back. A forced block cannot be put back, and
    # takes an option in every choice, so its gains count from the centre itself.
    at, blocks = np.nonzero(menus.moved_blocks(centres) & ~forced)
    undone = queries.score(rows[at], menus.without_blocks(at, centres[at], blocks))
    held = np.zeros(forced.shape)
    held[at, blocks] = at_centre[at] - queries.ask(undone, allowance).margins

    margins, keeps = np.full(len(options.rows), np.nan), np.ones(len(options.rows), dtype=bool)
    order, reaching = menus.spread_order(), [take(undone, at[:0])]
    sources: list[Ints] = [at[:0]]
    order = order[np.argsort(options.rows[order], kind="stable")]
    for part in slices(len(order), WORKING_CELLS // centres.shape[1]):
        if queries.task.overdue:
            break
        picks = order[part]
        at = np.asarray(options.rows[picks], dtype=np.intp)
        asked = queries.score(rows[at], menus.with_options(centres[at], picks))
        margins[picks] = queries.ask(asked, allowance).margins
        if queries.has_functions:
            excess = menus.task.rules.size_excess(menus.task.codes[at], asked.codes)
            keeps[picks] = asked.scores[:, EXCESS] <= excess
        reaching.append(take(asked, asked.margins > 0))
        sources.append(options.blocks[picks[asked.margins > 0]])
    gains = margins - at_centre[options.rows] + held[options.rows, options.blocks]
    at_rest = at_centre - held.sum(axis=1)
    return OptionGains(at_rest, gains, keeps, join(reaching), np.concatenate(sources))


class _GainForm(Scorer):
    """The surrogate as a `Scorer`. An option's first entry holds its whole gain."""

    is_monotonic = can_prove = False
    work = 1

    def __init__(self, entry_gains: Floats, needed: Floats) -> None:
        self._entry_gains, self._needed = entry_gains, needed
        self.required: Floats = np.zeros(len(needed))
        self.tolerance: Floats = np.zeros(len(needed))
        self.thresholds: Mapping[int, Floats] = {}

    def entries(self, rows: Ints, features: Ints, codes: Floats) -> tuple[Ints, Floats]:
        return np.zeros((len(rows), 1), dtype=np.int64), self._entry_gains[:, None]

    def choose(self, menus: KernelMenus, kept: KeptChoices, threads: int) -> None:
        model = _LAYERS, False, self._needed[:, None]
        _forest.choose_for_network(*model, menus, kept, WORK_PER_CALL, threads)


def best_choices(
    menus: RowMenus,
    surrogate: OptionGains,
    costs: SeparableCosts,
    limit: Floats,
    aims: tuple[float, ...],
    shortlist: Shortlist,
) -> tuple[Ints, Floats]:
    """Rows and codes of the cheapest choices that the surrogate says are enough, likeliest first.

    An option that breaks a function's rule may keep to it along with another. So the choices are
    made without such options, and then with them.
    """
    task, options = menus.task, menus.options
    is_known = ~np.isnan(surrogate.at_rest)
    measured = ~np.isnan(surrogate.gains) & is_known[options.rows]
    is_doubtful = np.bincount(options.rows[measured & ~surrogate.keeps_functions], None, len(task))
    n_leading = np.full(len(task), menus.blocks.count)
    deficit = -np.nan_to_num(surrogate.at_rest)
    found = [(options.rows[:0], task.codes[:0])]
    for kept in (measured & surrogate.keeps_functions, measured & (is_doubtful > 0)[options.rows]):
        if not kept.any():
            continue
        some, gains = menus.only(kept), surrogate.gains[kept]
        entry_gains = np.zeros(len(some.options.features))
        entry_gains[np.cumsum(some.options.n_entries) - some.options.n_entries] = gains
        # Far from the boundary a probability is flat, and all the gains together seem too little.
        tops = np.zeros(some.forced.size)
        np.maximum.at(tops, menus.menu[kept], gains)
        tops = np.sort(tops.reshape(some.forced.shape), axis=1)[:, -task.rules.max_changes :]
        needed = np.minimum(deficit, tops.sum(axis=1) / aims[0] ** 2)
        demand = Demand(limit, n_leading, _WORK_PER_ROW, shortlist)
        for aim in aims:
            form = _GainForm(entry_gains, needed + (aim - 1) * np.abs(needed))
            chosen = choose(task, form, some, costs, demand)
            order = np.argsort(chosen.costs, kind="stable")
            found.append((chosen.rows[order], chosen.codes[order]))
    order = np.argsort(np.concatenate([rank_in_group(rows) for rows, _ in found]), kind="stable")
    rows, codes = (np.concatenate(parts)[order] for parts in zip(*found, strict=True))
    return rows, np.where(task.rules.is_derived, task.codes[rows], codes)
