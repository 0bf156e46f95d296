"""Each row's menus. A block's *menu* lists its legal joint moves, the *options*.

src/rules/menus.h builds them.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from scfe import _relations
from scfe._problem.task import Task
from scfe._rows import ragged
from scfe._rules.box import ChoiceList
from scfe._search.exact.blocks import Blocks
from scfe._search.separable import SeparableCosts
from scfe._typing import Bools, Floats, Ints

# A continuous value stops this far past a threshold, in scaled units, and further with a clearance.
LEAST_GAP, _GAP_PER_CLEARANCE, _MOST_GAP = 1e-6, 0.1, 5e-4


def gap_past_threshold(clearance: Floats) -> Floats:
    return np.asarray(LEAST_GAP + np.clip(_GAP_PER_CLEARANCE * clearance, 0, _MOST_GAP))


class Window(NamedTuple):
    """The part of the box that is searched. Each array is (rows, features)."""

    movable: Bools
    low: Floats
    high: Floats
    centre: Floats  # a sample spreads out from here to both ends
    is_whole_box: Bools  # one a row

    @classmethod
    def within(cls, task: Task, costs: SeparableCosts, room: Floats) -> Window:
        """The moves that cost at most `room`."""
        low, high = costs.within(task, room)
        movable, centre = task.box.movable & (low <= high), np.clip(task.box.own, low, high)
        return cls(movable, low, high, centre, np.isinf(room))


class MenuSize(NamedTuple):
    """For one row. More are closer to the best, and slower."""

    most_listed: int  # a number with more legal values in its window is sampled
    per_side: int  # values in a sample, on each side of the centre. A power of two
    listed: int  # options of a block whose values are all listed, so that its menu gives a proof
    sampled: int  # options of any other


class Totals(NamedTuple):
    """Of each option."""

    cost: Floats
    ball_use: Floats
    n_changes: Ints
    support: Ints  # its sum over a choice is a hash that tells answers of one kind apart


class Options(NamedTuple):
    """The options of all rows. Each menu is a run, and so is each option's entries."""

    rows: Ints
    blocks: Ints
    n_entries: Ints
    features: Ints  # of each entry: a cell that changes, derived or not
    codes: Floats

    def take(self, index: Ints) -> Options:
        """The options at `index`, with their entries."""
        first = np.cumsum(self.n_entries) - self.n_entries
        runs, places = ragged(self.n_entries[index])
        entries = first[index][runs] + places
        return Options(
            self.rows[index],
            self.blocks[index],
            self.n_entries[index],
            self.features[entries],
            self.codes[entries],
        )

    def totals(self, task: Task, costs: SeparableCosts) -> Totals:
        # Under a density, a second choice of the same levels' features may be the better one.
        is_kind = task.objective.embedding.is_category & (not task.objective.is_separable)
        return Totals(*_relations.option_totals(task, costs, self, _marks(len(is_kind)), is_kind))


@lru_cache(maxsize=16)
def _marks(n_features: int) -> Ints:
    return np.random.default_rng(0).integers(1, 1 << 30, n_features)


class Menus(NamedTuple):
    options: Options
    forced: Bools  # (rows, blocks): whether the block must take an option
    is_sampled: Bools  # (rows, features): the cells that have legal values beyond those offered


def build_menus(
    task: Task,
    blocks: Blocks,
    window: Window,
    size: MenuSize,
    costs: SeparableCosts,
    room: Floats,
    thresholds: ChoiceList | None = None,
    between_thresholds: Bools | bool = False,
    rises: Floats | None = None,
) -> Menus:
    """The options inside `window`. One whose cells cost `room` or more may be left out.

    To a forest, a number that no rule reads needs just one value between any two of its
    `thresholds`. It gets more only if `between_thresholds`. `rises` has, for each row, about how
    much its margin rises at each threshold. A menu that is thinned keeps those that gain most.
    """
    fields, forced, is_sampled = blocks.builder.build(
        task,
        costs,
        room,
        window,
        size,
        blocks.lists(task.box.domain),
        thresholds or ChoiceList.of({}, task.codes.shape[1]),
        rises,
        blocks.is_related | between_thresholds,
        gap_past_threshold(task.requirement.clearance),
    )
    return Menus(Options(*fields), forced, is_sampled)
