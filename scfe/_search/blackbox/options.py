"""Candidates made of the options on menus, so that they keep to every formula.

The *readable* relations are those that can be checked without calling the user's functions.
"""

from __future__ import annotations

from copy import copy

import numpy as np

from scfe._features.feature import differs
from scfe._problem.task import Task
from scfe._rows import ragged
from scfe._rules.relations import Function
from scfe._rules.rule import Derived
from scfe._rules.rules import Rules
from scfe._search.blackbox.moves import GOLDEN, MoveGrid, MovePrior
from scfe._search.exact.blocks import Blocks
from scfe._search.exact.menus import Menus, Options
from scfe._search.separable import SeparableCosts
from scfe._tables.table import groups_of
from scfe._typing import Bools, Floats, Ints


def readable_rules(rules: Rules) -> Rules:
    """`rules` without the user's functions, or the formulas that read a column derived by one."""
    relations = rules.relations
    if len(relations.stated) == len(relations.everything):
        return rules
    hidden: set[int | None] = set()
    for each in relations.derived:
        if not isinstance(each, Derived) or hidden.intersection(each.inputs):
            hidden.add(each.feature)
    readable = copy(rules)
    readable.relations = copy(relations)
    readable.relations.derived = [each for each in relations.derived if each.feature not in hidden]
    readable.relations.rules = [
        rule
        for rule in relations.rules
        if not isinstance(rule, Function) and hidden.isdisjoint(rule.features)
    ]
    return readable


def block_of_features(blocks: Blocks) -> Ints:
    """Each feature's block, and −1 for one that a person cannot change."""
    numbers = blocks.of_feature.copy()
    for number, block in enumerate(blocks.related):
        numbers[[step.feature for step in block.steps]] = number
    return numbers


def grid_menus(
    task: Task, blocks: Blocks, base: Floats, grid: MoveGrid, prior: MovePrior
) -> tuple[Menus, Ints]:
    """The grid's moves as menus, for a task without relations, and the order to try them in."""
    # A forced cell's block must take an option, so its base is one. It comes first.
    is_forced = task.box.forced & (blocks.of_feature >= 0)
    forced_rows, forced_features = np.nonzero(is_forced)
    rows, columns = np.nonzero(differs(base[:, grid.features], grid.values))
    codes = np.append(base[is_forced], grid.values[rows, columns])
    priorities = np.append(np.full(len(forced_rows), -1), grid.priorities[columns])
    rows = np.append(forced_rows, rows)
    features = np.append(forced_features, grid.features[columns])

    order = np.lexsort((codes, rows * base.shape[1] + features))
    rows, features, codes = rows[order], features[order], codes[order]
    is_new = np.ones(len(rows), dtype=bool)  # rounding can bring a cell's values together
    is_new[1:] = (np.diff(codes) != 0) | (np.diff(features) != 0) | (np.diff(rows) != 0)
    priorities = np.minimum.reduceat(priorities[order], np.flatnonzero(is_new))
    rows, features, codes = rows[is_new], features[is_new], codes[is_new]

    options = Options(rows, blocks.of_feature[features], np.ones_like(rows), features, codes)
    forced = np.ascontiguousarray(is_forced[:, blocks.of_feature >= 0])
    menus = Menus(options, forced, is_sampled=task.box.movable)
    guesses = prior(features, base[rows, features], codes)
    priorities[guesses < 0] += 1  # a move against the prior waits one turn
    return menus, np.lexsort((-guesses, priorities))


class RowMenus:
    """The menus of a task's rows. Its candidates leave the derived cells as they were."""

    def __init__(self, task: Task, blocks: Blocks, menus: Menus, costs: SeparableCosts) -> None:
        self.task, self.blocks, self.block_of = task, blocks, block_of_features(blocks)
        self.menus, self.options, self.costs = menus, menus.options, costs
        options = menus.options
        self.first_entry = np.cumsum(options.n_entries) - options.n_entries
        self.cost, _, self.n_changes, _ = options.totals(task, costs)
        self.menu = options.rows * blocks.count + options.blocks  # of each option

    def with_options(self, codes: Floats, picks: Ints) -> Floats:
        """Each row of `codes`, with the block of its pick set to that option."""
        options = self.options
        codes = self.without_blocks(options.rows[picks], codes, options.blocks[picks])
        self._enter(codes, np.arange(len(picks)), picks)
        return codes

    def without_blocks(self, rows: Ints, codes: Floats, blocks: Ints) -> Floats:
        return np.where(self.block_of == blocks[:, None], self.task.codes[rows], codes)

    def _enter(self, codes: Floats, at: Ints, picks: Ints) -> None:
        runs, places = ragged(self.options.n_entries[picks])
        entries = self.first_entry[picks[runs]] + places
        features = self.options.features[entries]
        own = self.block_of[features] >= 0
        codes[at[runs[own]], features[own]] = self.options.codes[entries[own]]

    def moved_blocks(self, codes: Floats) -> Bools:
        """(rows, blocks): those in which each row's `codes` differ from its own."""
        rows, features = np.nonzero(differs(self.task.codes, codes) & (self.block_of >= 0))
        moved = np.zeros(self.menus.forced.shape, dtype=bool)
        moved[rows, self.block_of[features]] = True
        return moved

    def least_moves(self) -> Floats:
        """Each row, with the cheapest option of each block that may not stay."""
        picks = np.flatnonzero(self.menus.forced.ravel()[self.menu])
        picks = picks[np.lexsort((self.cost[picks], self.n_changes[picks], self.menu[picks]))]
        picks = picks[np.diff(self.menu[picks], prepend=-1) != 0]
        codes = self.task.codes.copy()
        self._enter(codes, self.options.rows[picks], picks)
        return codes

    def spread_order(self) -> Ints:
        """The options, in an order of which any first few cover each row's menus evenly."""
        starts = np.flatnonzero(np.diff(self.menu, prepend=-1))
        runs, places = ragged(np.diff(starts, append=len(self.menu)))
        # A lone feature's values already come coarse to fine.
        is_related = self.options.blocks < len(self.blocks.related)
        key = np.where(is_related, self.n_changes + places * GOLDEN % 1, places)
        turns = np.empty(len(key))
        turns[np.lexsort((key, runs))] = places
        widths = np.bincount(self.block_of[self.block_of >= 0], minlength=self.blocks.count)
        return np.argsort(turns / widths[self.options.blocks], kind="stable")

    def nearest(self, rows: Ints, codes: Floats) -> Floats:
        """`codes`, with each related block at its nearest option, or else as the row has it."""
        task, n_related = self.task, len(self.blocks.related)
        is_related = (self.block_of >= 0) & (self.block_of < n_related)
        result = np.where(is_related, task.codes[rows], codes)
        members = dict(groups_of(rows))
        related = np.flatnonzero(self.options.blocks < n_related)
        for menu, at in groups_of(self.menu[related]):
            row, block = divmod(menu, self.blocks.count)
            if row not in members:
                continue
            own, features = task.codes[row, None], np.flatnonzero(self.block_of == block)
            offered = self.with_options(own, related[at])
            offered = offered if self.menus.forced[row, block] else np.vstack([own, offered])
            offered, cells = offered[:, features], np.ix_(members[row], features)
            squares = task.objective.squares(features, offered, codes[cells][:, None])
            result[cells] = offered[np.nan_to_num(squares).sum(axis=2).argmin(axis=1)]
        return result

    def n_choices(self) -> Floats:
        """For each row, how many choices of options keep within the cap."""
        (n, n_blocks), cap = self.menus.forced.shape, self.task.rules.max_changes
        ways = np.zeros((n, cap + 1))  # by their count of changes
        ways[:, 0] = 1
        counted = dict(groups_of(self.options.blocks))
        for block in range(n_blocks):
            before, ways = ways, ways * ~self.menus.forced[:, block, None]
            picks = counted.get(block, self.menu[:0])
            for changes, at in groups_of(self.n_changes[picks]):
                counts = np.bincount(self.options.rows[picks[at]], minlength=n)
                ways[:, changes:] += counts[:, None] * before[:, : cap + 1 - changes]
            ways = np.minimum(ways, 1e100)
        return np.asarray(ways.sum(axis=1))

    def cheapest(self, row: int, limit: float, most: int) -> Floats:
        """The codes of one row's `most` cheapest choices that cost up to `limit`, which is ≥ 0."""
        forced, cap = self.menus.forced[row], self.task.rules.max_changes
        own = np.flatnonzero(self.options.rows == row)
        cost, changes, trail = np.zeros(1), np.zeros(1, dtype=np.int64), []
        # With the forced blocks first, every later partial choice is a whole one too. So none that
        # is dropped could have led to one of the cheapest.
        for block in np.argsort(~forced, kind="stable").tolist():
            picks = own[self.options.blocks[own] == block]
            if not len(picks) and not forced[block]:
                continue
            picks = picks[np.argsort(self.cost[picks], kind="stable")]
            added, n_added = self.cost[picks], self.n_changes[picks]
            if not forced[block]:
                picks, added, n_added = np.r_[-1, picks], np.r_[0, added], np.r_[0, n_added]
            parents: list[Ints] = [changes[:0]]
            places: list[Ints] = [changes[:0]]
            for count, fitting in groups_of(n_added):
                # Both lists rise, so the i-th and the j-th together cost more than i·j − 1 others.
                able = np.flatnonzero(changes + count <= cap)
                affordable = added[fitting].searchsorted(limit - cost[able], side="right")
                runs, ranks = ragged(np.minimum(affordable, most // np.arange(1, len(able) + 1)))
                parents.append(able[runs])
                places.append(fitting[ranks])
            parent, place = np.concatenate(parents), np.concatenate(places)
            kept = np.argsort(cost[parent] + added[place], kind="stable")[:most]
            parent, place = parent[kept], place[kept]
            cost, changes = cost[parent] + added[place], changes[parent] + n_added[place]
            trail.append((parent, picks[place]))
        codes, at = np.tile(self.task.codes[row], (len(cost), 1)), np.arange(len(cost))
        for parent, picks in reversed(trail):
            takers = np.flatnonzero(picks[at] >= 0)
            self._enter(codes, takers, picks[at[takers]])
            at = parent[at]
        return codes
