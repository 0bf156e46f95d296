"""`fillable`: giving a value to a missing cell, on any search.

No search moves a missing cell. So each row is searched again for each set of cells that it could
fill, with their medians put in. Each of those cells then either stays there, or must move on.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations, islice, product
from typing import NamedTuple

import numpy as np

from scfe._features.feature import Changes
from scfe._problem.objective import BELOW_FLOOR
from scfe._problem.task import Found, Origin, OuterSearch, Task, search_within
from scfe._rows import put
from scfe._search.separable import Best, keep_better
from scfe._tables.table import groups_of
from scfe._typing import Bools, Floats, Ints

# Of one row, for each count of filled cells. Four cells have 32 ways at most, so their search is
# complete. With max_model_calls, all of a row's ways share a fixed number of searches.
_MOST_WAYS, _BUDGETED_WAYS = 64, 4
_MOST_FILLED = 6  # after this many, only the way that fills every cell is tried


class _Ways(NamedTuple):
    rows: Ints
    filled: Bools
    moving: Bools  # the filled cells that must move on from the median


class FillingSearch(OuterSearch):
    def __call__(self, task: Task) -> Found:
        found, can_fill = Found.nothing(task), task.box.fillable.any(axis=1)
        if len(rows := np.flatnonzero(~can_fill)):
            part = task.subset(rows)
            put(found, rows, search_within(self.inner, part, part.box))
        if len(rows := np.flatnonzero(can_fill)):
            put(found, rows, self._fill(replace(task.subset(rows), start=None)))
        return found

    def _fill(self, task: Task) -> Found:
        fillable, objective, most = task.box.fillable, task.objective, _MOST_WAYS
        n_fillable = np.minimum(fillable.sum(axis=1), task.rules.max_changes)
        is_budgeted = self.queries_model and task.model_calls is not None
        if is_budgeted and task.model_calls is not None:
            check = int(task.calls_to_check())  # each way is first checked as it is
            most = min(_BUDGETED_WAYS, task.model_calls // check)
            task = replace(task, model_calls=(task.model_calls - most * check) // (most + 1))
        found = search_within(self.inner, task, task.box)
        best = Best.legal(task, found)
        is_proved = (found.lower_bound == np.inf) & ~(fillable & task.rules.relations.reads).any(
            axis=1
        )
        least = least_filling(task)
        for count in range(1, 2 if is_budgeted else int(n_fillable.max()) + 1):
            # A density's share aside, an answer that fills this many cells costs more than these.
            spent = replace(objective, density=None).evaluate(task.codes, best.codes)[0]
            is_settled = best.solved & (best.scores[:, BELOW_FLOOR] == 0) & (spent <= count * least)
            rows = np.flatnonzero((n_fillable >= count) & ~is_settled)
            if count > _MOST_FILLED:
                is_proved[rows] = False
                rows = rows[n_fillable[rows] == count]
            if len(rows) and most:
                ways, is_cut = _ways(fillable, rows, count, most)
                is_proved[rows[is_cut]] = False
                is_proved[ways.rows[~self._try(task, ways, best)]] = False
        bound = np.minimum(found.lower_bound, np.where(objective.is_separable, least, -np.inf))
        is_proved &= ~best.solved & ((n_fillable == 1) & (most > 0) if is_budgeted else True)
        bound = np.where(n_fillable == 0, found.lower_bound, np.where(is_proved, np.inf, bound))
        codes = np.where(best.solved[:, None], best.codes, found.codes)
        return Found(codes, best.solved | found.solved, bound)

    def _try(self, task: Task, ways: _Ways, best: Best) -> Bools:
        """Offer each way's answer to `best`, and say which ways are proved to have none."""
        part, rules = task.take(ways.rows), task.rules
        low, start, high = rules.fill_range
        codes = np.where(ways.filled, start, part.codes)
        codes = rules.relations.complete(part.codes, codes, part.rows)
        table = task.requirement.space.decode(part.rows, Changes.between(part.codes, codes))
        box = part.box
        box = replace(
            box,
            lower=np.where(ways.moving, low, np.where(ways.filled, start, box.lower)),
            upper=np.where(ways.moving, high, np.where(ways.filled, start, box.upper)),
            movable=box.movable | (ways.moving & (low < high)),
            forced=box.forced | ways.moving,
            own=np.nan_to_num(codes),
        )
        filled = replace(part, origin=Origin.of(table, codes), codes=codes, box=box, start=None)

        is_enough = task.requirement.is_met(task.requirement.judge(table)) & ~box.forced.any(axis=1)
        if task.requirement.robustness is not None:
            is_enough &= part.robust_margins(codes, table) > 0
        is_hopeless = np.zeros(len(part), dtype=bool)
        answers = Best.scored(task, ways.rows[is_enough], codes[is_enough])
        keep_better(best, ways.rows[is_enough], answers)
        is_enough[is_enough] = answers.scores[:, BELOW_FLOOR] == 0  # an illegal row's is infinite
        rest = np.flatnonzero(~is_enough)
        for n_held, members in groups_of((ways.filled & ~ways.moving)[rest].sum(axis=1)):
            at = rest[members]
            some = replace(filled.subset(at), rules=rules.with_cap(rules.max_changes - n_held))
            found = search_within(self.inner, some, some.box)
            is_hopeless[at], solved = found.lower_bound == np.inf, at[found.solved]
            answers = Best.scored(task, ways.rows[solved], found.codes[found.solved])
            keep_better(best, ways.rows[solved], answers)
        return is_hopeless


def least_filling(task: Task) -> Floats:
    """The least distance and penalty of an answer that fills a cell, if the row can fill one."""
    objective = task.objective
    price = objective.lp.weight if objective.lp is not None else 0.0
    return np.asarray(np.where(task.box.fillable, objective.costs**2 + price, np.inf).min(axis=1))


def _ways(fillable: Bools, rows: Ints, count: int, most: int) -> tuple[_Ways, Bools]:
    """Up to `most` ways for each row to fill `count` cells, and which rows have more."""
    owners, cells, moves, is_cut = [], [], [], np.zeros(len(rows), dtype=bool)
    for at, row in enumerate(rows.tolist()):
        features = np.flatnonzero(fillable[row]).tolist()
        # Ways in which every cell moves on come first, since they reach the most.
        every = (
            (chosen, moving)
            for moving in product((True, False), repeat=count)
            for chosen in combinations(features, count)
        )
        ways = list(islice(every, most + 1))
        is_cut[at] = len(ways) > most
        owners += [row] * len(ways[:most])
        cells += [chosen for chosen, _ in ways[:most]]
        moves += [moving for _, moving in ways[:most]]
    filled, moving = np.zeros((2, len(owners), fillable.shape[1]), dtype=bool)
    np.put_along_axis(filled, np.array(cells), True, axis=1)
    np.put_along_axis(moving, np.array(cells), np.array(moves), axis=1)
    return _Ways(np.array(owners), filled, moving), is_cut
