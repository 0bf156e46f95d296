"""One search over menus: list the moves within reach, choose among them, and refine a sample."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scfe._features.feature import Changes, differs
from scfe._problem.objective import BELOW_FLOOR, VALUE, best_in_groups
from scfe._problem.search import Found
from scfe._problem.task import Task
from scfe._rows import join, put, slices, take
from scfe._rules.box import ChoiceList
from scfe._search.exact.blocks import Blocks
from scfe._search.exact.kernel import Chosen, Scorer, SearchLimits, choose
from scfe._search.exact.menus import LEAST_GAP, MenuSize, Window, build_menus
from scfe._search.refinement import (
    FINE_REACHES,
    REFINING_SIZE,
    BinRanges,
    menus_around,
    refine_in_bins,
)
from scfe._search.separable import (
    BEST_ONLY,
    BOUND_SLACK,
    FOR_FLOOR,
    NEAR_BEST,
    Best,
    Shortlist,
    costs_around,
    floor_rounds,
    is_exact,
    keep_better,
    plain_costs,
)
from scfe._typing import Bools, Floats, Ints


class MenuEffort(NamedTuple):
    """More finds and proves more, and is slower. None of it depends on the machine or the batch."""

    size: MenuSize
    scores: int  # a row's budget is the work of scoring this many rows,
    least_work: int  # but no less than this
    rows_at_once: int  # which bounds the menus' memory


DEFAULT_EFFORT = MenuEffort(MenuSize(128, 16, 2048, 192), 1500, 1_000_000, 64)
_MOST_SAMPLED = 1536  # to which the user's `effort` can raise it, which bounds the menus' memory
_SHORT = MenuSize(8, 4, 256, 64)
# For rows without an answer. Only short menus let a budget reach the joint moves of all blocks.
LAST_RESORTS = (
    MenuEffort(_SHORT, 20_000, 20_000_000, 64),
    MenuEffort(MenuSize(1024, 32, 32_768, 4096), 20_000, 20_000_000, 16),
)
_NEAREST = MenuEffort(_SHORT, 1000, 200_000, 256)
_REFINING = MenuEffort(REFINING_SIZE, 400, 200_000, 1024)

# A sampled answer is a little too long, so those within this share of the best are all refined.
_OF_SAMPLES = Shortlist(size=3, slack=0.15)
_MUCH_CLOSER = 0.4  # as a share of the squared distance. More searches more rows twice
_ROOM_TO_BE_VALID = 1.0  # likewise, what it may cost to make a row valid by refining it
_INSET = 0.01  # from the far end of a bin, in scaled units: rounding an answer lengthens its move


class _Stage(NamedTuple):
    """Some rounds of refinement."""

    rounds: slice
    gain: float  # that they are expected to make at most, as a share of the squared distance
    most_candidates: int  # of one row. The less a stage gains, the less it can reorder them
    is_wide: bool = False  # whether more numbers may join. Later, one would add next to nothing


_STAGES = (
    _Stage(slice(0, 2), gain=0.2, most_candidates=3, is_wide=True),
    _Stage(slice(2, 3), gain=0.03, most_candidates=2),
    _Stage(slice(3, None), gain=0.005, most_candidates=1),
)


class UnrefinedCandidates(NamedTuple):
    """Answers from samples, which refinement may improve. A row may have several."""

    rows: Ints
    codes: Floats
    values: Floats  # of the objective

    def among(self, rows: Ints) -> UnrefinedCandidates:
        """In the task from which these `rows` were taken."""
        return self._replace(rows=rows[self.rows])


class _Pass(NamedTuple):
    best: Best
    bounds: Floats
    is_sampled: Bools
    unrefined: UnrefinedCandidates


class _Refined(NamedTuple):
    codes: Floats
    is_valid: Bools
    is_sampled: Bools  # in the last round


@dataclass(frozen=True)
class MenuSearch:
    """`scorer_for` gives the model's scorer for the rows of a task."""

    blocks: Blocks
    scorer_for: Callable[[Task], Scorer]

    def improve(self, task: Task, best: Best) -> Floats:
        """Better `best` in place, and return a lower bound on each row's objective value."""
        every, related_only = np.arange(len(task)), np.zeros(len(task), dtype=bool)
        bounds, unrefined = self.sample(task, every, best, related_only, DEFAULT_EFFORT)
        self.refine(task, every, best, unrefined)
        return bounds

    def sample(
        self, task: Task, rows: Ints, best: Best, related_only: Bools, effort: MenuEffort
    ) -> tuple[Floats, list[UnrefinedCandidates]]:
        """The first half of `improve`, for some rows: their bounds, and what is left to refine.

        Where `related_only`, it covers only the answers that move a block with relations.
        """
        if not len(rows):
            return np.zeros(0), []
        before = _squared_distances(task, best, rows)
        bounds, is_sampled, unrefined = self._search_into(best, task, rows, related_only, effort)
        # A much closer answer narrows the window, which can then be sampled more finely.
        is_closer = _squared_distances(task, best, rows) < _MUCH_CLOSER * before
        again = rows[is_closer & is_sampled]
        *_, finer = self._search_into(best, task, again, related_only, DEFAULT_EFFORT)
        return bounds, unrefined + finer

    def refine(
        self, task: Task, rows: Ints, best: Best, unrefined: list[UnrefinedCandidates]
    ) -> None:
        """The second half of `improve`. It takes many calls, so several samples may share it."""
        if unrefined:
            weights = np.full(len(task), task.objective.weight)
            self._refine_into(best, task, join(unrefined), weights)
        if task.objective.floor is None:
            return
        for part in slices(len(rows), DEFAULT_EFFORT.rows_at_once):
            some = take(best, rows[part])
            self._raise_to_floor(task.subset(rows[part]), some)
            put(best, rows[part], some)

    def _search_into(
        self, best: Best, task: Task, rows: Ints, related_only: Bools, effort: MenuEffort
    ) -> tuple[Floats, Bools, list[UnrefinedCandidates]]:
        """The rows' bounds, which of them had only a sample, and what is left to refine."""
        bounds, is_sampled = np.full(len(rows), -np.inf), np.zeros(len(rows), dtype=bool)
        shortlist, unrefined = BEST_ONLY if task.objective.is_separable else NEAR_BEST, []
        for part in slices(len(rows), effort.rows_at_once):
            if task.overdue:
                break
            some = rows[part]
            known, weights = take(best, some), np.full(len(some), task.objective.weight)
            found = self._search(
                task.subset(some), known, related_only[some], effort, weights, shortlist
            )
            keep_better(best, some, found.best)
            bounds[part], is_sampled[part] = found.bounds, found.is_sampled
            unrefined.append(found.unrefined.among(some))
        return bounds, is_sampled, unrefined

    def _raise_to_floor(self, task: Task, best: Best) -> None:
        for rows, weights in floor_rounds(task, best):
            part, known = task.take(rows), take(best, rows)
            related_only = np.zeros(len(rows), dtype=bool)
            found = self._search(part, known, related_only, DEFAULT_EFFORT, weights, FOR_FLOOR)
            self._refine_into(found.best, part, found.unrefined, weights)
            keep_better(best, rows, found.best)

    def _refine_into(
        self, best: Best, task: Task, unrefined: UnrefinedCandidates, weights: Floats
    ) -> None:
        """Refine those of the candidates that it could make the best."""
        if not len(unrefined.rows) or task.overdue:
            return
        reaches = _reaches(task, self.scorer_for(task))
        for stage in _STAGES:
            rounds = reaches[stage.rounds]
            if not (rounds and len(unrefined.rows)):
                break
            unrefined = _contenders(task, best, unrefined, stage)
            is_open = np.zeros(len(unrefined.rows), dtype=bool)
            for part in slices(len(is_open), _REFINING.rows_at_once):
                rows, codes, values = take(unrefined, part)
                refined = self._refined(
                    task.take(rows), codes, weights[rows], True, rounds, stage.is_wide
                )
                has_moved = differs(codes, refined.codes).any(axis=1)
                scored = Best.scored(task, rows[has_moved], refined.codes[has_moved])
                codes[:], values[has_moved] = refined.codes, scored.scores[:, VALUE]
                keep_better(best, rows[has_moved], scored)
                is_open[part] = has_moved | refined.is_sampled
            # The others have tried every value of any smaller window, at the same costs.
            unrefined = take(unrefined, is_open)

    def _search(
        self,
        task: Task,
        known: Best,
        related_only: Bools,
        effort: MenuEffort,
        weights: Floats,
        shortlist: Shortlist,
    ) -> _Pass:
        """One pass over the whole window, at these weights on q̂."""
        scorer, blocks, box = self.scorer_for(task), self.blocks, task.box
        costs = costs_around(task, known.codes, weights)
        has_numbers = bool((box.continuous | (box.step > 0))[task.rules.movable].any())
        to_beat = np.where(known.solved, costs.of_rows(task, known.codes), np.inf)
        # The slack is the same for every row, so that no answer depends on the batch.
        slack = max(shortlist.slack, _OF_SAMPLES.slack) if has_numbers else shortlist.slack
        shortlist = Shortlist(max(shortlist.size, _OF_SAMPLES.size), slack)
        limit = to_beat + slack * np.where(known.solved, np.abs(to_beat), 0)

        room = limit - costs.least(task)
        window = Window.within(task, costs, room)
        rises = scorer.rises(task.rules.movable | task.rules.is_derived) if blocks.related else None
        size = _menu_size(task, effort)
        menus = build_menus(
            task, blocks, window, size, costs, room, scorer.thresholds, scorer.varies, rises
        )
        n_leading = np.where(related_only, len(blocks.related), blocks.count)
        is_sampled, budget = np.asarray(menus.is_sampled.any(axis=1)), _budget(task, effort, scorer)
        limits = SearchLimits(limit, n_leading, budget, shortlist, _needs_each(task), ~is_sampled)
        chosen = choose(task, scorer, menus, costs, limits)

        found, scored = Best.nothing(task), Best.scored(task, chosen.rows, chosen.codes)
        keep_better(found, chosen.rows, scored)
        # Between two of a forest's thresholds, a density may prefer another value than the nearest.
        is_plain = task.objective.is_separable and not task.requirement.tolerance
        if not is_plain and _stays_in_bins(task, scorer):
            ranges = _bin_ranges(task, found, scorer.thresholds)
            moved_in_bins = Best(found.codes.copy(), found.scores.copy())
            refine_in_bins(task, moved_in_bins, ranges)
            rows = np.flatnonzero(found.solved)
            keep_better(found, rows, Best.scored(task, rows, moved_in_bins.codes[rows]))
            is_plain = True
        is_loose = menus.is_sampled | (scorer.thresholds is not None and not is_plain)
        moved = task.rules.changed(task.codes[chosen.rows], chosen.codes)
        is_loose = is_loose[chosen.rows] & moved & task.objective.embedding.is_number
        candidates = UnrefinedCandidates(chosen.rows, chosen.codes, scored.scores[:, VALUE])
        unrefined = take(candidates, is_loose.any(axis=1))
        bounds = self._bounds(task, scorer, menus.is_sampled, chosen)
        return _Pass(found, bounds, is_sampled, unrefined)

    def _bounds(self, task: Task, scorer: Scorer, is_sampled: Bools, chosen: Chosen) -> Floats:
        """What holds of all legal rows, given what the kernel proved of those on the menus."""
        # A sample holds both ends of the box, and so a monotonic model's best value.
        ends_suffice = scorer.is_monotonic and task.rules.ball is None
        has_gaps = (is_sampled & (self.blocks.is_related | (not ends_suffice))).any(axis=1)
        is_proved = (chosen.lower_bounds == np.inf) & ~has_gaps
        is_bounded = is_exact(task) & ~is_sampled.any(axis=1)
        bounds = np.where(is_bounded, chosen.lower_bounds * (1 - BOUND_SLACK), -np.inf)
        if scorer.thresholds:  # the menus leave out the values just past each of these
            gap = LEAST_GAP * np.linalg.norm(task.objective.costs[task.box.continuous])
            shortened = np.maximum(np.sqrt(bounds.clip(0)) - gap, 0) ** 2
            bounds = np.minimum(bounds, shortened)
        # A derived cell that is missing for no clear reason could in truth be given a value.
        is_unclear = task.rules.relations.is_inconsistent(task.codes)
        # The kernel checks perturbations conservatively.
        is_unclear |= task.requirement.tolerance > 0
        return np.where(is_unclear, -np.inf, np.where(is_proved, np.inf, bounds))

    def near(self, task: Task, codes: Floats, are_valid: bool) -> Best:
        """The best answers near some rows."""
        weights = np.full(len(task), task.objective.weight)
        reaches = _reaches(task, self.scorer_for(task))
        refined = self._refined(task, codes, weights, are_valid, reaches, True)
        return Best.legal(task, Found(refined.codes, refined.is_valid, np.zeros(0)))

    def nearest(self, task: Task) -> Floats:
        """For rows without an answer, the legal rows of highest margin that greedy steps find."""
        scorer, costs = self.scorer_for(task), plain_costs(task)
        n, effort = len(task), _NEAREST
        unlimited, every_block = np.full(n, np.inf), np.full(n, self.blocks.count)
        window = Window.within(task, costs, unlimited)
        menus = build_menus(task, self.blocks, window, effort.size, costs, unlimited)
        budget = _budget(task, effort, scorer)
        limits = SearchLimits(unlimited, every_block, budget, Shortlist(1, 0.0), seeks_nearest=True)
        chosen, codes = choose(task, scorer, menus, costs, limits), task.codes.copy()
        codes[chosen.rows] = chosen.codes
        return codes

    def _refined(
        self,
        task: Task,
        codes: Floats,
        weights: Floats,
        are_valid: bool,
        reaches: tuple[float, ...],
        is_wide: bool,
    ) -> _Refined:
        """Better answers nearby, from ever finer samples of the numbers."""
        is_valid, objective = np.full(len(task), are_valid), task.objective
        # A small move of a number that stays so far may let a coarse one take a step less. But it
        # would never earn the price of a change, nor take the place of one in a valid answer.
        has_price = objective.lp is not None and objective.lp.p == 0 and objective.lp.weight > 0
        has_room = task.rules.n_changes(task.codes, codes) < task.rules.max_changes
        may_join = task.box.movable & objective.embedding.is_number
        may_join &= (has_room | ~is_valid)[:, None]
        may_join &= is_wide and not has_price
        stays = ~(task.rules.changed(task.codes, codes) | may_join | task.box.forced)
        task = task.but(box=task.box.without(stays))
        scorer = self.scorer_for(task)
        costs, codes = costs_around(task, codes, weights), codes.copy()
        room_to_be_valid = _ROOM_TO_BE_VALID * objective.squared_distance(task.codes, codes)
        every_block = np.full(len(task), self.blocks.count)
        budget, needs_each = _budget(task, _REFINING, scorer), _needs_each(task)
        is_sampled = np.ones(len(task), dtype=bool)
        for reach in reaches:
            if task.overdue:
                break
            movable = task.rules.changed(task.codes, codes) | may_join
            limit = costs.of_rows(task, codes) + np.where(is_valid, 0, room_to_be_valid)
            menus = menus_around(
                task, self.blocks, codes, reach, movable, costs, limit, scorer.thresholds
            )
            limits = SearchLimits(limit, every_block, budget, Shortlist(1, 0.0), needs_each)
            chosen = choose(task, scorer, menus, costs, limits)
            codes[chosen.rows], is_valid[chosen.rows] = chosen.codes, True
            is_sampled = np.asarray(menus.is_sampled.any(axis=1))
        return _Refined(codes, is_valid, is_sampled)


def _contenders(
    task: Task, best: Best, candidates: UnrefinedCandidates, stage: _Stage
) -> UnrefinedCandidates:
    """Those that would be the best if they gained what the stage may."""
    if task.objective.floor is None:
        first = best_in_groups(candidates.rows, candidates.values[:, None], stage.most_candidates)
        candidates = take(candidates, first)
    to_beat = best.scores[candidates.rows]
    squares = task.objective.squared_distance(task.codes[candidates.rows], candidates.codes)
    may_win = candidates.values - stage.gain * squares <= to_beat[:, VALUE]
    return take(candidates, may_win | (to_beat[:, BELOW_FLOOR] > 0))


def _reaches(task: Task, scorer: Scorer) -> tuple[float, ...]:
    """Every edge of a bin is offered in the first round, so finer ones add little. Nor do they add
    much under a density, whose own optimum is flat."""
    if _stays_in_bins(task, scorer):
        return FINE_REACHES[:1]
    if task.objective.density is not None and task.objective.floor is None:
        return FINE_REACHES[: 2 if scorer.thresholds and not np.any(scorer.varies) else 3]
    return FINE_REACHES


def _needs_each(task: Task) -> bool:
    """Whether a density may pay for options that pruning would only drop again."""
    objective = task.objective
    has_other_needs = objective.floor is not None or objective.own_penalty is not None
    if has_other_needs or task.requirement.tolerance:
        return False
    return task.is_pruned and objective.density is not None


def _budget(task: Task, effort: MenuEffort, scorer: Scorer) -> int:
    return int(task.effort * max(effort.scores * scorer.work, effort.least_work))


def _menu_size(task: Task, effort: MenuEffort) -> MenuSize:
    """A larger budget is of little use on the same few joint moves."""
    larger = min(int(task.effort * effort.size.sampled), _MOST_SAMPLED)
    return effort.size._replace(sampled=max(effort.size.sampled, larger))


def _squared_distances(task: Task, best: Best, rows: Ints) -> Floats:
    squares = task.objective.squared_distance(task.codes[rows], best.codes[rows])
    return np.where(best.solved[rows], squares, np.inf)


def _stays_in_bins(task: Task, scorer: Scorer) -> bool:
    """Whether an answer is as valid anywhere in its bins, and each number can be placed alone."""
    # A derived feature or a perturbation might follow a number out of its bin.
    if not scorer.is_binned or task.rules.joint_relations or task.requirement.tolerance:
        return False
    return task.objective.floor is None and task.objective.own_penalty is None


def _bin_ranges(task: Task, best: Best, thresholds: ChoiceList | None) -> BinRanges:
    """Of the cells that the answers change. One without thresholds is held where it is."""
    rows, features, codes = Changes.between(task.codes, best.codes)
    low, high = codes.copy(), codes.copy()
    for feature, edges in {} if thresholds is None else thresholds.items():
        at = np.flatnonzero(features == feature)
        ends, bins = np.concatenate([[-np.inf], edges, [np.inf]]), edges.searchsorted(codes[at])
        inset = _INSET * task.objective.embedding.scale[feature]
        low[at] = np.minimum(ends[bins] + inset, codes[at])
        high[at] = np.maximum(ends[bins + 1] - inset, codes[at])
    return BinRanges.of(task, rows, features, low, high)
