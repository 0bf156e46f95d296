"""The search under relations: the local search's steps, and others that move whole blocks.

Where no movable feature is continuous and the budget covers every legal row, it tries those, best
first. Otherwise each block's legal joint moves take the place of single moves, and refinement
slides along a rule that binds. The model gets no candidate that breaks a formula or a combination.
"""

from __future__ import annotations

import numpy as np

from scfe._problem.objective import VALUE
from scfe._problem.task import Task
from scfe._rows import take
from scfe._search.blackbox.local import Effort, LocalSearch
from scfe._search.blackbox.moves import GOLDEN, MovePrior, TrainingSummary
from scfe._search.blackbox.options import RowMenus, block_of_features
from scfe._search.blackbox.queries import EXCESS, WORKING_CELLS, ModelQueries, rank_in_group
from scfe._search.exact.menus import MenuSize, Window, build_menus
from scfe._search.refinement import REACHES
from scfe._search.separable import SeparableCosts, plain_costs
from scfe._typing import Bools, Floats, Ints

_LAST_SHARE = 0.3  # of the budget, kept for the steps after the last cycle
_CALLS_PER_OPTION = 24  # the budget over this is the size of a block's sampled menu
_MOST_SHIFT = 0.2  # of a sample's centre, as a share of the way to the window's end
_WHOLE_MENUS = MenuSize(512, 1, 8192, 16)
# A function or a density rules out most rows without the model, so more are listed than judged.
_LISTED_PER_CALL, _MOST_LISTED = 8, 1 << 16
_FIRST_JUDGED = 16  # of the cheapest rows. Each later call to the model takes twice as many


class RelatedSearch(LocalSearch):
    """Its menus list legal joint moves, and it refines each answer along the rules that bind.

    Where a row's legal moves are few, they are just judged in order of their scores.
    """

    def __init__(
        self, queries: ModelQueries, summary: TrainingSummary, prior: MovePrior, effort: Effort
    ) -> None:
        super().__init__(queries, summary, prior, effort)
        if self._blocks.related:
            self._units = block_of_features(self._blocks) + 1
        self._kept_back = np.zeros(len(self._task), dtype=np.int64)
        is_plain = self._task.objective.is_separable and not queries.has_functions
        n_listed = queries.budget * (1 if is_plain else _LISTED_PER_CALL)
        self._n_listed = min(n_listed, _MOST_LISTED, 4 * WORKING_CELLS // self._task.codes.shape[1])

    def run(self) -> None:
        queries = self._queries
        self._judge_cheapest(np.flatnonzero(queries.left), all_or_none=True)
        self._kept_back = (_LAST_SHARE * queries.left).astype(np.int64)
        queries.left -= self._kept_back
        super().run()

    def _cycle(self, rows: Ints, cycle: int) -> None:
        super()._cycle(rows, cycle)
        self._refine(self._held_by_rules(rows), REACHES[cycle % 2])

    def _menus(self, rows: Ints) -> tuple[RowMenus, Ints, Floats]:
        task = self._readable.take(rows)
        costs, limit = self._costs(task, rows)
        limit = self._widened(rows, limit)
        menus = self._menus_within(task, costs, limit, self._menu_size())
        return menus, menus.spread_order(), limit

    def _polish(self) -> None:
        queries = self._queries
        queries.left += self._kept_back
        self._judge_cheapest(np.flatnonzero(queries.left), all_or_none=False)
        for reach in REACHES:
            self._refine(self._held_by_rules(np.arange(len(self._task))), reach)
        super()._polish()

    def _made_legal(self, rows: Ints, codes: Floats) -> Floats:
        if not self._blocks.related:
            return codes
        distinct, at = np.unique(rows, return_inverse=True)
        task = self._readable.take(distinct)
        limit, size = self._radius(distinct) ** 2, self._menu_size()
        return self._menus_within(task, plain_costs(task), limit, size).nearest(at, codes)

    def _menu_size(self) -> MenuSize:
        """Later cycles sample more finely, by turns."""
        budget, finer = self._queries.budget, self._cycle_number // 2 % 3
        per_side = (4 if budget >= 400 else 2) << finer
        sampled = min(max(budget // _CALLS_PER_OPTION, 16), 1024) * (2 if finer else 1)
        return MenuSize(2 * per_side + 8, per_side, 4 * sampled, sampled)

    def _menus_within(
        self, task: Task, costs: SeparableCosts, limit: Floats, size: MenuSize
    ) -> RowMenus:
        room = limit - costs.least(task)
        window = Window.within(task, costs, room)
        # A sample spreads out from the centre, so shifting that gives each cycle new values.
        shift = _MOST_SHIFT * (2 * ((0.5 + self._cycle_number * GOLDEN) % 1) - 1)
        end = window.high if shift > 0 else window.low
        window = window._replace(centre=window.centre + abs(shift) * (end - window.centre))
        menus = build_menus(task, self._blocks, window, size, costs, room)
        return RowMenus(task, self._blocks, menus, costs)

    def _held_by_rules(self, rows: Ints) -> Ints:
        """Those of the rows whose incumbents change a number that a rule may read."""
        is_bound = self._blocks.is_related | self._queries.has_functions
        return rows[(self._changed_numbers() & is_bound)[rows].any(axis=1)]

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
