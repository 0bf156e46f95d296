"""The order of the search's steps, and each one's share of the budget."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scfe._features.feature import differs
from scfe._goal import Range
from scfe._problem.objective import BELOW_FLOOR, VALUE, best_in_groups
from scfe._problem.task import Task
from scfe._rows import join, put, take
from scfe._search.blackbox.gains import NEAR_AIMS, WIDE_AIMS, Surrogate, best_choices, measure_gains
from scfe._search.blackbox.moves import (
    MovePrior,
    TrainingSummary,
    move_grid,
    random_starts,
    random_steps,
    random_swaps,
    without_two_changes,
)
from scfe._search.blackbox.options import RowMenus, grid_menus
from scfe._search.blackbox.pairs import best_pairs
from scfe._search.blackbox.queries import (
    EXCESS,
    WORKING_CELLS,
    Candidates,
    ModelQueries,
    beats,
    rank_in_group,
)
from scfe._search.blackbox.tangent import tangent_gains
from scfe._search.blackbox.tighten import Tightener
from scfe._search.exact.blocks import Blocks
from scfe._search.refinement import REACHES, menus_around
from scfe._search.separable import SeparableCosts, Shortlist, costs_around
from scfe._typing import Bools, Floats, Ints

# The most that a step may spend, as a share of the calls that a row has left when it begins.
# What one step takes, the later steps and cycles lack.
_GAINS_SHARE = 0.35
_TANGENT_SHARE = 0.6
_CHOICES_SHARE, _RESCALED_SHARE = 0.2, 0.15
_STARTS_SHARE = 0.2
_STEPS_SHARE, _LAST_STEPS_SHARE = 0.05, 0.3
_SWAPS_SHARE = 0.08
_TIGHTEN_SHARE = 0.6
_LEAST_TIGHTEN_CALLS = 15  # whatever the share: with fewer, a bisection ends far from the boundary
_FEW_CALLS = 30  # a solved row with no more left stops exploring, and spends them on tightening
_FEW_CHANGES = 5  # among more, a random swap hardly ever helps
# With calls for fewer checks than this, none is saved for stepping clear of the boundary.
_LEAST_TO_RESERVE = 4

_SLACK = 0.15  # a sampled choice is a little too long, so one this much dearer is still tried
_SHORTLIST, _LONG_SHORTLIST = Shortlist(6, 0.3), Shortlist(32, 1.0)
# For a row below the floor, the density's weight starts here, and grows by this factor each cycle.
_LEAST_WEIGHT, _WEIGHT_GROWTH, _MOST_WEIGHT = 0.25, 2.5, 1e3

# Bisection finds a move's length to 1 part in this many. Finer is closer, for more calls, so only
# the last passes are fine. A `Range` may be so narrow that nothing but a very fine one lands in it.
_RESOLUTION, _LAST_RESOLUTIONS, _RANGE_RESOLUTION = 64, (512, 4096), 1 << 18
_PROGRESS = 0.01  # of the squared distance: a cycle that gains less brings stopping nearer
# On a coarse grid few candidates are new, so cycles cost little. While this share of its budget is
# left, a row waits twice as long for progress.
_BARELY_SPENT = 0.93
# With a density, a better answer may lie further off than the incumbent, and no bound is known.
# Widening the squared radius by this much, and by this share, finds more and samples less densely.
_DENSITY_ROOM, _DENSITY_ROOM_SHARE = 1, 0.5
# A rescaled candidate gets this share of the squared distance that would tie with the incumbent.
# With less, it gains more when it is valid, and is valid less often.
_UNDERCUT = 0.99
_RESCALINGS = 2  # the second corrects for rounding, and for the terms that are not distance
_LEAST_SCALABLE = 1e-6  # of that squared distance: a shorter move gives no reliable direction
_LAST_REACH = REACHES[2]  # about the spacing of the options that the cycles chose among
_STEP_CLEAR = 1e-4  # of each move: more survives more rounding, and lengthens the answer as much


class Effort(NamedTuple):
    """How much each step tries. Each size finds closer answers as it grows, for more calls.

    They follow from the budget and the number of features alone, never from the other rows.
    """

    batch: int  # the most candidates that a step proposes for one row at once
    arity: int  # the parts that one call cuts a bracket into: more take more rows, in fewer calls
    grid_depth: int  # the single moves on each side of a number
    n_starts_kept: int  # of the random starts that reach the goal, how many are tightened
    n_cycles: int
    patience: int  # a row with an answer stops after this many cycles without progress

    @classmethod
    def of(cls, budget: int, n_features: int) -> Effort:
        return cls(
            batch=_clamp(min(WORKING_CELLS // n_features, budget), least=32, most=384),
            arity=2 if budget < 400 else 4 if budget < 2000 else 8,
            # Both sides of every number then take about a sixth of the budget.
            grid_depth=_clamp(budget // (12 * n_features), least=2, most=16),
            n_starts_kept=min(1 + budget // 600, 6),
            n_cycles=min(8 + budget // 2000, 40),
            patience=min(3 + budget // 5000, 12),
        )

    @property
    def n_starts(self) -> int:
        return self.batch // 3

    @property
    def n_pairs(self) -> int:
        return 2 * self.batch // 3

    @property
    def n_steps(self) -> int:
        return self.batch // 8

    @property
    def n_edits(self) -> int:
        """Of one candidate at once, in tightening. A row has about six that share the batch."""
        return self.batch // 6

    def rounds(self, resolution: int) -> int:
        """The calls that cut a bracket into that many parts."""
        return math.ceil(math.log2(resolution) / math.log2(self.arity))


def _clamp(size: int, least: int, most: int) -> int:
    return min(max(size, least), most)


class LocalSearch:
    """The search of one block of rows. It leaves its answers in `queries.incumbent`.

    Each step that proposes candidates returns those that reach the goal and are worth tightening.
    """

    def __init__(
        self, queries: ModelQueries, summary: TrainingSummary, prior: MovePrior, effort: Effort
    ) -> None:
        self._queries, self._space, self._task = queries, queries.space, queries.task
        self._summary, self._prior, self._effort = summary, prior, effort
        self._max_changes = queries.task.rules.max_changes
        self._has_slope = np.zeros(len(queries.task), dtype=bool)
        self._units: Ints | None = None  # for each feature, a number shared by those undone with it
        self._readable = replace(queries.task, rules=queries.readable)
        self._blocks = Blocks(queries.readable)
        # Choices that only the true score can rule out cost no calls, so more are proposed.
        objective = queries.task.objective
        is_known = objective.floor is None and objective.own_penalty is None
        self._shortlist = _SHORTLIST if is_known and not queries.has_functions else _LONG_SHORTLIST
        self._cycle_number = 0

    def run(self) -> None:
        queries, incumbent = self._queries, self._queries.incumbent
        check = self._task.calls_to_check()
        if self._task.requirement.tolerance:
            check += 1
        reserve = np.where(queries.left >= _LEAST_TO_RESERVE * check, check, 0)
        queries.left -= reserve
        barely_spent = _BARELY_SPENT * queries.left
        idle, live = np.zeros(len(self._task), dtype=np.int64), queries.left > 0
        for cycle in range(self._effort.n_cycles):
            if not live.any() or self._task.overdue:
                break
            to_beat = incumbent.scores.copy()
            self._cycle_number = cycle
            self._cycle(np.flatnonzero(live), cycle)
            to_beat[:, VALUE] -= _PROGRESS * self._squared_distances()
            idle = np.where(self._meets_floor() & ~beats(incumbent.scores, to_beat), idle + 1, 0)
            patience = self._effort.patience * np.where(queries.left > barely_spent, 2, 1)
            live &= (queries.left > 0) & (idle < patience)
        self._polish()
        queries.left += reserve
        self._step_clear()

    def _cycle(self, rows: Ints, cycle: int) -> None:
        reaching = []
        if cycle % 2:
            reaching.append(self._follow_boundary(rows[~self._has_slope[rows]]))
        menus, order, limit = self._menus(rows)
        centres = self._centres(rows, menus, cycle)
        surrogate = self._measure(rows, menus, order, centres)
        self._has_slope[rows] |= surrogate.has_slope()
        has_slope = self._has_slope[rows]

        # Without a slope the surrogate says little, so random starts get the calls first.
        # With one, they are needed only for the rows that the surrogate has failed.
        reaching.append(self._try_starts(rows[~has_slope & self._may_explore()[rows]], cycle))
        owners, choices = self._try_choices(rows, surrogate, limit, WIDE_AIMS, has_slope)
        paired, pairs = self._pairs(rows, surrogate, centres, cycle)
        owners, choices = np.append(owners, paired), np.vstack([choices, pairs])
        reaching.append(self._try_rescaled(owners, choices, self._exploring(_RESCALED_SHARE)))
        reaching.append(self._try_starts(rows[has_slope & ~self._meets_floor()[rows]], cycle))
        reaching.append(self._try_nearby(rows[self._may_explore()[rows]], cycle))
        self._tighten(rows, reaching, _RESOLUTION, _TIGHTEN_SHARE)

    def _menus(self, rows: Ints) -> tuple[RowMenus, Ints, Floats]:
        """The options within reach, the order to measure them in, and what a choice may cost."""
        task, space = self._readable.take(rows), self._space
        costs, limit = self._costs(task, rows)
        radius, depth = self._radius(rows), self._effort.grid_depth
        grid = move_grid(space, self._summary, rows, radius, depth, self._cycle_number)
        menus, order = grid_menus(task, self._blocks, space.base[rows], grid, self._prior)
        return RowMenus(task, self._blocks, menus, costs), order, self._widened(rows, limit)

    def _costs(self, task: Task, rows: Ints) -> tuple[SeparableCosts, Floats]:
        """The objective as a sum over features, around each incumbent, and that one's cost."""
        queries, weight = self._queries, task.objective.weight
        raised = min(max(weight, _LEAST_WEIGHT) * _WEIGHT_GROWTH**self._cycle_number, _MOST_WEIGHT)
        weights = np.where((queries.solved & ~self._meets_floor())[rows], raised, weight)
        codes = task.rules.relations.complete(task.codes, queries.incumbent.codes[rows])
        costs = costs_around(task, codes, weights)
        return costs, costs.of_rows(task, codes)

    def _widened(self, rows: Ints, cost: Floats) -> Floats:
        """The most that a choice may cost and be worth trying, given the incumbent's `cost`."""
        return np.where(self._meets_floor()[rows], cost + _SLACK * np.abs(cost), np.inf)

    def _measure(self, rows: Ints, menus: RowMenus, order: Ints, centres: Floats) -> Surrogate:
        queries, batch = self._queries, self._effort.batch
        allowance = queries.share(_GAINS_SHARE)
        return measure_gains(queries, rows, menus, order, centres, allowance, batch)

    def _made_legal(self, rows: Ints, codes: Floats) -> Floats:
        """Random starts, moved so as to keep to the relations."""
        return codes

    def _polish(self) -> None:
        """Spend what is left on refinement, random steps and finer bisections."""
        rows = np.arange(len(self._task))
        may_trade = self._has_slope & (self._changed_numbers().sum(axis=1) > 1)
        self._refine(rows[may_trade], _LAST_REACH)
        for seed, resolution in enumerate(_LAST_RESOLUTIONS, self._effort.n_cycles):
            if self._task.overdue:
                return
            owners, steps = self._steps(rows, seed)
            reaching = self._try_rescaled(owners, steps, self._queries.share(_LAST_STEPS_SHARE))
            self._tighten(rows, [reaching], resolution, 1.0)

    def _refine(self, rows: Ints, reach: float) -> None:
        """One round of refinement, in the features that each incumbent changes."""
        queries = self._queries
        rows = rows[(queries.solved & self._may_explore())[rows]]
        if not len(rows) or self._task.overdue:
            return
        task, centres = self._readable.take(rows), queries.incumbent.codes[rows]
        changed = self._task.rules.changed(task.codes, centres)
        costs, limit = self._costs(task, rows)
        limit = limit + reach * np.abs(limit)
        near = menus_around(task, self._blocks, centres, reach, changed, costs, limit)
        menus = RowMenus(task, self._blocks, near, costs)
        surrogate = self._measure(rows, menus, menus.spread_order(), centres)
        self._try_choices(rows, surrogate, limit, NEAR_AIMS, np.zeros(len(rows), dtype=bool))

    def _changed_numbers(self) -> Bools:
        """The cells of numbers that each incumbent changes."""
        task = self._task
        changed = task.rules.changed(task.codes, self._queries.incumbent.codes)
        return np.asarray(changed & task.objective.embedding.is_number)

    def _may_explore(self) -> Bools:
        return ~self._queries.solved | (self._queries.left > _FEW_CALLS)

    def _exploring(self, share: float) -> Ints:
        """That share of the calls left, and none for a row that has stopped exploring."""
        return np.where(self._may_explore(), self._queries.share(share), 0)

    def _meets_floor(self) -> Bools:
        """The rows that have an incumbent, and whose incumbent is not below the floor."""
        return np.asarray(self._queries.incumbent.scores[:, BELOW_FLOOR] == 0)

    def _squared_distances(self) -> Floats:
        task = self._task
        return task.objective.squared_distance(task.codes, self._queries.incumbent.codes)

    def _radius(self, rows: Ints) -> Floats:
        """How long one move can be and still be part of a better answer than the incumbent."""
        queries, objective = self._queries, self._task.objective
        squares, value = self._squared_distances()[rows], queries.incumbent.scores[rows, VALUE]
        if objective.density is None:
            squares = np.maximum(squares, value)
        else:
            spare = value - queries.base.scores[rows, VALUE]
            squares = np.maximum(squares, spare) + _DENSITY_ROOM + _DENSITY_ROOM_SHARE * squares
        radius = np.where(self._meets_floor()[rows], np.sqrt(squares), np.inf)
        ball = self._task.rules.ball
        if ball is not None:
            with np.errstate(over="ignore"):
                longest = np.float64(ball.radius) ** (1 / ball.p)
            radius = np.fmin(radius, longest * objective.costs.max())
        return radius

    def _centres(self, rows: Ints, menus: RowMenus, cycle: int) -> Floats:
        """Where options are measured: by turns at rest, and at the incumbent.

        A row with no incumbent takes its legal candidate of highest margin.
        """
        queries, centres = self._queries, menus.least_moves()
        if cycle and cycle % 2 == 0 and self._max_changes > 1:
            for source in (queries.highest_margin, queries.incumbent):
                is_legal = source.scores[rows, EXCESS] == 0
                centres = np.where(is_legal[:, None], source.codes[rows], centres)
        return centres

    def _follow_boundary(self, rows: Ints) -> Candidates:
        queries = self._queries
        rows = rows[queries.solved[rows] & self._may_explore()[rows]]
        if not len(rows) or self._max_changes < 2:
            return take(queries.base, rows[:0])
        menus, _, limit = self._menus(rows)
        radius, allowance = self._radius(rows), queries.share(_TANGENT_SHARE)
        surrogate = tangent_gains(queries, rows, menus, radius, allowance, self._effort.batch)
        every = np.ones(len(rows), dtype=bool)
        owners, choices = self._try_choices(rows, surrogate, limit, WIDE_AIMS, every)
        return self._try_rescaled(owners, choices, self._exploring(_RESCALED_SHARE))

    def _try_choices(
        self,
        rows: Ints,
        surrogate: Surrogate,
        limit: Floats,
        aims: tuple[float, ...],
        interpolates: Bools,
    ) -> tuple[Ints, Floats]:
        """Ask about the surrogate's choices, and return their rows and codes."""
        queries = self._queries
        at, codes = best_choices(surrogate, limit, aims, self._shortlist, interpolates)
        rows, allowance = rows[at], queries.share(_CHOICES_SHARE)
        queries.ask(queries.score_once(rows, codes), allowance, queries.incumbent.scores[rows])
        return rows, codes

    def _pairs(
        self, rows: Ints, surrogate: Surrogate, centres: Floats, cycle: int
    ) -> tuple[Ints, Floats]:
        """Rows and codes of the centres, with two changes traded for a pair of options."""
        if self._max_changes < 2:
            return rows[:0], centres[:0]
        task, costs = surrogate.menus.task, surrogate.menus.costs
        incumbents = task.rules.relations.complete(task.codes, self._queries.incumbent.codes[rows])
        limit = np.where(self._meets_floor()[rows], costs.of_rows(task, incumbents), np.inf)
        kept = without_two_changes(self._space, rows, centres, cycle)
        at, codes = best_pairs(surrogate, self._prior, kept, limit, self._effort.n_pairs)
        return rows[at], codes

    def _try_starts(self, rows: Ints, cycle: int) -> Candidates:
        queries, effort = self._queries, self._effort
        if not len(rows):
            return take(queries.base, rows)
        targets, radius = self._task.target_rows, self._radius(rows)
        owners, codes = random_starts(
            self._space, self._prior, targets, rows, radius, effort.n_starts, cycle
        )
        starts = queries.score(owners, self._made_legal(owners, codes))
        starts = queries.ask(starts, queries.share(_STARTS_SHARE))
        starts = take(starts, starts.margins > 0)
        return take(starts, rank_in_group(starts.rows) < effort.n_starts_kept)

    def _try_nearby(self, rows: Ints, cycle: int) -> Candidates:
        """Random steps, and after the first cycle random swaps too, in one call to the model."""
        owners, codes = self._steps(rows, cycle)
        share = _STEPS_SHARE
        if cycle:
            swappers, swaps = self._swaps(rows, cycle)
            owners, codes = np.append(owners, swappers), np.vstack([codes, swaps])
            share += _SWAPS_SHARE
        return self._try_rescaled(owners, codes, self._queries.share(share))

    def _steps(self, rows: Ints, seed: int) -> tuple[Ints, Floats]:
        queries = self._queries
        rows = rows[queries.solved[rows] & (queries.left[rows] > 0)]
        codes = queries.incumbent.codes[rows]
        return random_steps(self._space, rows, codes, self._effort.n_steps, seed)

    def _swaps(self, rows: Ints, seed: int) -> tuple[Ints, Floats]:
        space, codes = self._space, self._queries.incumbent.codes
        rows = rows[self._queries.solved[rows]]
        rows = rows[space.moved(rows, codes[rows]).sum(axis=1) <= _FEW_CHANGES]
        return random_swaps(space, rows, codes[rows], self._max_changes, self._effort.batch, seed)

    def _try_rescaled(self, rows: Ints, codes: Floats, allowance: Ints) -> Candidates:
        """Ask about the candidates that would beat the incumbent, and return one for each row.

        Each is first made as long as it can be and still beat it, which is its best chance to be
        valid. The one with the highest margin then has the most to gain from tightening.
        """
        queries = self._queries
        cutoff, asked = queries.incumbent.scores[rows], queries.estimate(rows, codes)
        # Only where the objective's value decides between the two is there a length to aim at.
        at = np.flatnonzero((cutoff[:, BELOW_FLOOR] == 0) & (asked.scores[:, EXCESS] == 0))
        scaled = take(asked, at)
        for _ in range(_RESCALINGS):
            changed, scaled = self._rescaled(scaled, cutoff[at, VALUE])
            at = at[changed]
            wins = beats(scaled.scores, cutoff[at])
            put(asked, at[wins], take(scaled, wins))
        asked = queries.ask(asked, allowance, cutoff, estimated=True)
        reaching = take(asked, asked.margins > 0)
        order = np.column_stack([reaching.scores[:, EXCESS], -reaching.margins])
        reaching = take(reaching, best_in_groups(reaching.rows, order))
        queries.correct(reaching, reaching.margins > 0)
        return reaching

    def _rescaled(self, candidates: Candidates, limits: Floats) -> tuple[Ints, Candidates]:
        """Scale the candidates' numbers to bring the objective just under `limits`.

        Returns the positions of those that this changes, and what they become.
        """
        space, rows, codes = self._space, candidates.rows, candidates.codes
        squares = (space.row_squares(rows, codes) * space.ranked).sum(axis=1)
        room = _UNDERCUT * (squares + limits - candidates.scores[:, VALUE])
        ratios = np.ones(len(room))
        np.divide(room, squares, out=ratios, where=(room > 0) & (squares > _LEAST_SCALABLE * room))
        at = np.flatnonzero(ratios != 1)
        scaled = space.scaled(rows[at], codes[at], np.sqrt(ratios[at]), -1)
        changed = differs(codes[at], scaled).any(axis=1)
        return at[changed], self._queries.estimate(rows[at[changed]], scaled[changed])

    def _tighten(self, rows: Ints, others: list[Candidates], resolution: int, share: float) -> None:
        queries, effort = self._queries, self._effort
        best = (take(queries.incumbent, rows), take(queries.best_reaching, rows))
        members = join([*best, *others])
        members = take(members, (members.margins > 0) & (queries.left[members.rows] > 0))
        is_small_budget = effort.arity == 2
        if is_small_budget:  # too few calls to tighten more than one candidate for each row
            members = take(members, rank_in_group(members.rows) == 0)
        allowance = np.maximum(queries.share(share), _LEAST_TIGHTEN_CALLS)
        tightener = Tightener(queries, members, allowance, effort.arity)
        # On a slope, or with few calls, a legal candidate gains most by being shortened as a whole.
        # Any other is likely to hold needless changes, so it is pruned first.
        shrink_first = (self._has_slope | ~self._may_explore())[members.rows]
        shrink_first &= members.scores[:, EXCESS] == 0
        if self._units is not None:
            tightener.prune(np.ones(len(members.rows), dtype=bool), effort.n_edits, self._units)
        tightener.prune(~shrink_first, effort.n_edits)
        may_be_narrow = isinstance(self._task.goal, Range) and not is_small_budget
        tightener.shrink_together(effort.rounds(_RANGE_RESOLUTION if may_be_narrow else resolution))
        tightener.prune(shrink_first, effort.n_edits)
        tightener.shrink_each(effort.rounds(resolution), max(effort.n_edits // effort.arity, 2))

    def _step_clear(self) -> None:
        """Lengthen each answer's moves a little, unless that lowers its margin.

        A model may round differently for a batch and for a row alone, so an answer right on the
        boundary may not hold.
        """
        queries, incumbent = self._queries, self._queries.incumbent
        old = take(incumbent, queries.solved)
        codes = self._space.scaled(old.rows, old.codes, np.full(len(old.rows), 1 + _STEP_CLEAR), 0)
        cutoff = old.scores.copy()
        cutoff[:, VALUE] = np.inf  # a higher objective is fine, but falling below the floor is not
        # Forget the incumbents, so that a longer answer takes their place if it is legal and valid.
        incumbent.scores[old.rows] = np.inf
        queries.ask(queries.score(old.rows, codes), queries.share(1.0), cutoff)
        failed = ~queries.solved[old.rows] | (incumbent.margins[old.rows] < old.margins)
        put(incumbent, old.rows[failed], take(old, failed))
