"""The search under relations: the local search's steps, and others that move whole blocks."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from scfe._problem.objective import VALUE, best_in_groups
from scfe._problem.task import Task
from scfe._rows import take
from scfe._search.blackbox.gains import NEAR_AIMS, WIDE_AIMS, best_choices, measure_gains
from scfe._search.blackbox.local import Effort, LocalSearch
from scfe._search.blackbox.moves import GOLDEN, MovePrior, TrainingSummary
from scfe._search.blackbox.options import RowMenus, block_of_features
from scfe._search.blackbox.queries import (
    EXCESS,
    WORKING_CELLS,
    Candidates,
    ModelQueries,
    rank_in_group,
)
from scfe._search.exact.menus import Blocks, MenuSize
from scfe._search.exact.values import Sampling, Window
from scfe._search.separable import SeparableCosts, Shortlist, costs_around, plain_costs
from scfe._typing import Bools, Floats, Ints

_GAINS_SHARE = 0.3  # of the calls left, for measuring options
_LAST_SHARE = 0.3  # of the budget, kept for the steps after the last cycle
_CALLS_PER_OPTION = 24  # the budget over this is the size of a block's sampled menu
_SLACK = 0.15  # a sampled choice is a little too long, so one this much dearer is still tried
_MOST_SHIFT = 0.2  # of a sample's centre, as a share of the way to the window's end
_SHORTLIST, _LONG_SHORTLIST = Shortlist(6, 0.3), Shortlist(32, 1.0)
# Each round of refinement samples this far around the incumbent, as a share of its distance.
_REACHES = 0.4, 0.12, 0.03, 0.007
_REFINING = MenuSize(Sampling(9, 4), 128, 64)
# For a row below the floor, the density's weight starts here, and grows by this factor each cycle.
_LEAST_WEIGHT, _WEIGHT_GROWTH, _MOST_WEIGHT = 0.25, 2.5, 1e3
_WHOLE_MENUS = MenuSize(Sampling(512, 1), 8192, 16)
# A function or a density rules out most rows without the model, so more are listed than judged.
_LISTED_PER_CALL, _MOST_LISTED = 8, 1 << 16
_FIRST_JUDGED = 16  # of the cheapest rows. Each later call to the model takes twice as many


class RelatedSearch(LocalSearch):
    """Guide and judge: the exact kernel chooses among legal joint moves, by their measured gains.

    Where a row's legal moves are few, they are just judged in order of their scores.
    """

    def __init__(
        self, queries: ModelQueries, summary: TrainingSummary, prior: MovePrior, effort: Effort
    ) -> None:
        super().__init__(queries, summary, prior, effort)
        self._readable = replace(self._task, rules=queries.readable)
        self._blocks = Blocks(queries.readable)
        if self._blocks.related:
            self._units = block_of_features(self._blocks) + 1
        self._kept_back = np.zeros(len(self._task), dtype=np.int64)
        # Choices that only the true score can rule out cost no calls, so more are proposed.
        is_plain = self._task.objective.is_separable and not queries.has_functions
        self._shortlist = _SHORTLIST if is_plain else _LONG_SHORTLIST
        n_listed = queries.budget * (1 if is_plain else _LISTED_PER_CALL)
        self._n_listed = min(n_listed, _MOST_LISTED, 4 * WORKING_CELLS // self._task.codes.shape[1])
        self._cycle_number = 0

    def run(self) -> None:
        queries = self._queries
        self._judge_cheapest(np.flatnonzero(queries.left), all_or_none=True)
        self._kept_back = (_LAST_SHARE * queries.left).astype(np.int64)
        queries.left -= self._kept_back
        super().run()

    def _cycle(self, rows: Ints, cycle: int) -> None:
        self._cycle_number = cycle
        super()._cycle(rows, cycle)
        self._refine(rows, _REACHES[cycle % 2])

    def _first_steps(self, rows: Ints, cycle: int) -> list[Candidates]:
        """Measure and choose among all the options within reach: by turns at rest, and centred."""
        queries, task = self._queries, self._readable.take(rows)
        costs, limit = self._costs(task, rows)
        limit = np.where(self._meets_floor()[rows], limit + _SLACK * np.abs(limit), np.inf)
        menus = self._menus_within(task, costs, limit, self._menu_size(cycle))
        centres = menus.least_moves()
        for source in (queries.highest_margin, queries.incumbent) if cycle % 4 else ():
            is_legal = source.scores[rows, EXCESS] == 0
            centres = np.where(is_legal[:, None], source.codes[rows], centres)
        reaching = self._guide(rows, menus, centres, costs, limit, WIDE_AIMS)
        return [*reaching, *super()._first_steps(rows, cycle)]

    def _polish(self) -> None:
        queries = self._queries
        queries.left += self._kept_back
        self._judge_cheapest(np.flatnonzero(queries.left), all_or_none=False)
        for reach in _REACHES:
            self._refine(np.arange(len(self._task)), reach)
        super()._polish()

    def _made_legal(self, rows: Ints, codes: Floats) -> Floats:
        if not self._blocks.related:
            return codes
        distinct, at = np.unique(rows, return_inverse=True)
        task = self._readable.take(distinct)
        limit, size = self._radius(distinct) ** 2, self._menu_size(self._cycle_number)
        return self._menus_within(task, plain_costs(task), limit, size).nearest(at, codes)

    def _menu_size(self, cycle: int) -> MenuSize:
        """Later cycles sample more finely, by turns."""
        budget, finer = self._queries.budget, cycle // 2 % 3
        per_side = (4 if budget >= 400 else 2) << finer
        sampled = min(max(budget // _CALLS_PER_OPTION, 16), 1024) << (finer > 0)
        return MenuSize(Sampling(2 * per_side + 8, per_side), 4 * sampled, sampled)

    def _menus_within(
        self, task: Task, costs: SeparableCosts, limit: Floats, size: MenuSize
    ) -> RowMenus:
        box, room = task.box, limit - costs.least(task)
        low, high = costs.within(task, room)
        movable, centre = box.movable & (low <= high), np.clip(box.own, low, high)
        # A sample spreads out from the centre, so shifting that gives each cycle new values.
        shift = _MOST_SHIFT * (2 * ((0.5 + self._cycle_number * GOLDEN) % 1) - 1)
        centre = centre + abs(shift) * ((high if shift > 0 else low) - centre)
        window = Window(movable, low, high, centre, np.isinf(limit))
        return RowMenus(task, self._blocks, window, size, costs, room)

    def _costs(self, task: Task, rows: Ints) -> tuple[SeparableCosts, Floats]:
        """The objective as a sum over features, around each incumbent, and that one's cost."""
        queries, weight = self._queries, task.objective.weight
        raised = min(max(weight, _LEAST_WEIGHT) * _WEIGHT_GROWTH**self._cycle_number, _MOST_WEIGHT)
        weights = np.where((queries.solved & ~self._meets_floor())[rows], raised, weight)
        codes = task.rules.relations.complete(task.codes, queries.incumbent.codes[rows])
        costs = costs_around(task, codes, weights)
        return costs, costs.of_rows(task, codes)

    def _guide(
        self,
        rows: Ints,
        menus: RowMenus,
        centres: Floats,
        costs: SeparableCosts,
        limit: Floats,
        aims: tuple[float, ...],
    ) -> list[Candidates]:
        """Measure the options, and judge the best choices. Returns what is worth tightening."""
        queries = self._queries
        surrogate = measure_gains(queries, rows, menus, centres, queries.share(_GAINS_SHARE))
        at, codes = best_choices(menus, surrogate, costs, limit, aims, self._shortlist)
        # Each block's best option may yet win, once it is cut back to the boundary.
        reaching = surrogate.reaching
        groups = reaching.rows * self._blocks.count + surrogate.reaching_blocks
        reaching = take(reaching, best_in_groups(groups, reaching.scores[:, EXCESS:]))
        reaching = take(reaching, np.lexsort(reaching.scores[:, EXCESS:].T[::-1]))
        reaching = take(reaching, rank_in_group(reaching.rows) < self._effort.n_starts_kept // 2)
        return [self._try_aimed(rows[at], codes), reaching]

    def _refine(self, rows: Ints, share: float) -> None:
        """Sample the numbers that each incumbent changes, near it. That slides along a rule."""
        queries, embedding = self._queries, self._task.objective.embedding
        changed = self._task.rules.changed(self._task.codes, queries.incumbent.codes)
        is_bound = embedding.is_number & (self._blocks.is_related | queries.has_functions)
        is_open = queries.solved & self._may_explore() & (changed & is_bound).any(axis=1)
        rows = rows[is_open[rows]]
        if not len(rows) or self._task.overdue:
            return
        task, centres = self._readable.take(rows), queries.incumbent.codes[rows]
        box, centre = task.box, np.nan_to_num(centres)
        reach = share * np.sqrt(self._squared_distances()[rows, None]) / self._space.unit_length
        reach = np.maximum(reach, box.step) * embedding.is_number
        low, high = np.maximum(centre - reach, box.lower), np.minimum(centre + reach, box.upper)
        window = Window(changed[rows], low, high, centre, np.zeros(len(rows), dtype=bool))
        costs, limit = self._costs(task, rows)
        room = limit - costs.least(task) + share * np.abs(limit)
        menus = RowMenus(task, self._blocks, window, _REFINING, costs, room)
        self._guide(rows, menus, centres, costs, limit + share * np.abs(limit), NEAR_AIMS)

    def _judge_cheapest(self, rows: Ints, all_or_none: bool) -> None:
        """For the rows whose moves can all be listed, judge the legal ones, the best score first.

        A row that gets through them all is finished. With `all_or_none`, only such a row begins.
        """
        queries, box = self._queries, self._task.box
        rows = rows[~(box.movable & box.continuous)[rows].any(axis=1)]
        if not len(rows) or self._task.overdue:
            return
        task, most = self._readable.take(rows), self._n_listed
        limit = np.full(len(rows), np.inf)
        if task.objective.is_separable:
            limit = queries.incumbent.scores[rows, VALUE]
        menus = self._menus_within(task, plain_costs(task), limit, _WHOLE_MENUS)
        is_listed = ~menus.menus.is_sampled.any(axis=1)
        if all_or_none:
            is_listed &= menus.n_choices() < most
        lists: dict[int, Floats] = {}
        listed = np.flatnonzero(is_listed).tolist()
        for at in listed:
            if task.overdue:
                return
            lists[int(rows[at])] = menus.cheapest(at, limit[at], most)
            if at == listed[-1] or sum(codes.size for codes in lists.values()) > WORKING_CELLS:
                self._judge_lists(lists, all_or_none)
                lists = {}

    def _judge_lists(self, lists: dict[int, Floats], all_or_none: bool) -> None:
        queries, n = self._queries, len(self._task)
        owners = np.repeat(list(lists), [len(codes) for codes in lists.values()])
        is_whole: Bools = np.zeros(n, dtype=bool)
        is_whole[list(lists)] = [len(codes) < self._n_listed for codes in lists.values()]
        listed = queries.score(owners, np.concatenate(list(lists.values())))
        listed = take(listed, listed.scores[:, EXCESS] == 0)
        if all_or_none:
            is_whole &= np.bincount(listed.rows, minlength=n) <= queries.left
            listed = take(listed, is_whole[listed.rows])
        listed = take(listed, np.lexsort(listed.scores[:, EXCESS:].T[::-1]))
        turns = np.log2(1 + rank_in_group(listed.rows) // _FIRST_JUDGED).astype(np.int64)
        for turn in range(turns.max(initial=-1) + 1):
            some = take(listed, turns == turn)
            queries.ask(some, queries.share(1.0), queries.incumbent.scores[some.rows])
        queries.left[is_whole] = 0
