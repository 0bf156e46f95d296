"""The one owner of "legal": the box that searches get, and the check on their answers."""

from __future__ import annotations

from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from scfe._features.feature import Kind, differs
from scfe._features.precision import ANY
from scfe._features.space import FeatureSpace
from scfe._penalties import LpBall, power_sum
from scfe._rules.bounds import dtype_limits, feature_bounds
from scfe._rules.box import Box, Grid, LegalLevels, common_step, nearest_listed
from scfe._rules.combinations import TrainingCodes
from scfe._rules.constraints import Constraints
from scfe._rules.intervals import IntervalRules, short
from scfe._rules.relations import Relations
from scfe._rules.resolved import ResolvedConstraints
from scfe._tables.table import Table, groups_of
from scfe._typing import Bools, Floats, Ints


class Rules:
    """What an answer may be. Every array has one entry a feature.

    Most rules limit one cell, and `box` states those for a search. The cap on changes, the ball
    and the `relations` are *joint* rules, which limit a row's cells together. `excess` checks a row
    against them all. A derived feature is immovable in the box, and `relations.complete` sets it.
    """

    @classmethod
    def resolve(
        cls,
        space: FeatureSpace,
        table: Table,
        *constraints: Constraints | None,
        max_changes: int | None = None,
        ball: LpBall | None = None,
        training: TrainingCodes | None = None,
        continuous: bool = False,
    ) -> Rules:
        """Merge the constraints, within what the dtypes of `table` can hold.

        With `continuous`, no column takes its precision from the training rows.
        """
        asked = ResolvedConstraints(space, constraints)
        return cls(space, table, asked, max_changes, ball, training, continuous)

    def __init__(
        self,
        space: FeatureSpace,
        table: Table,
        asked: ResolvedConstraints,
        max_changes: int | None,
        ball: LpBall | None,
        training: TrainingCodes | None,
        continuous: bool,
    ) -> None:
        self._space, self._asked, d = space, asked, len(space.features)
        self.max_changes = d if max_changes is None else min(max_changes, d)
        self.ball = ball
        if ball is not None and ball.p == 0:
            self.max_changes, self.ball = int(min(self.max_changes, ball.radius)), None
        self._dtypes = dtype_limits(space, table)
        self.costs = asked.costs
        self.precision = np.full(d, ANY) if continuous else _precision(space, asked)
        self.whole = space.whole | self._dtypes.whole | (self.precision == 0)
        self._choices: dict[int, Floats] = {}
        self._grid = self._make_grid()
        self._list_choices()
        is_number, is_category = space.embedding.is_number, space.embedding.is_category
        self._levels = LegalLevels(space.embedding.n_levels, self._choices)
        self._listed_numbers = [at for at in self._choices if is_number[at]]
        self._ranked_lists = [at for at in self._choices if not is_category[at]]
        self._categories = np.flatnonzero(is_category)
        # A category has no order, so its first and last choices serve for all rows.
        spans = [self._choices[at] for at in self._categories.tolist()]
        self._spans = np.array([(c[0], c[-1]) if len(c) else (1, 0) for c in spans]).T
        # Features whose legal values are decimals such as 0.1, which a float holds only nearly.
        self._decimal = self._grid.denominator > 1
        self._decimal[self._listed_numbers] = True
        self._bounds = feature_bounds(
            space, asked, self._dtypes, self._grid, self._choices, self._decimal
        )
        self.relations = Relations(space, asked.layers, training, self._as_held)
        self.relations.rules += asked.rules
        self.is_derived = self.relations.is_derived
        self._fixed = asked.immutable | asked.unlisted | self.is_derived
        for at in np.flatnonzero(self.is_derived).tolist():
            self.relations.rules += asked.rules_on_derived(at, self._bounds.stay[:, at])
            self._bounds.stay[:, at] = np.nan
        self._intervals = IntervalRules(self.relations, asked.immutable | asked.unlisted)
        self.may_slip = is_number & ~self.is_derived
        self.may_slip[list(self._dtypes.listed)] = False
        self.fillable, self.embedding = asked.fillable & ~self._fixed, space.embedding
        if self.fillable.any():
            assert training is not None
            medians = [training.median(at) if so else 0 for at, so in enumerate(self.fillable)]
            self._medians = np.array(medians, dtype=np.float64)
            self.embedding = space.embedding.with_medians(self._medians)

    @cached_property
    def fill_range(self) -> tuple[Floats, Floats, Floats]:
        """For each fillable feature: its least value, that nearest its median, and its greatest."""
        lower, upper = self._bounds.soft[:1].copy(), self._bounds.soft[1:].copy()
        self._snap_inward(lower, upper)
        nothing = np.zeros(lower.shape, dtype=bool)
        box = Box(lower, upper, nothing, nothing, lower, self._grid, self._choices, nothing)
        every = np.arange(len(self.costs))
        return lower[0], box.snap(every, np.zeros_like(every), self._medians), upper[0]

    def precise_grid(self, least_step: float) -> Grid | None:
        """The grid with the decimals of the columns on which rounding an answer would not do.

        Those are the ones whose step is over `least_step` scaled units, and those that a relation
        reads. It is None if there is no such column.
        """
        denominator = 10.0 ** np.maximum(self.precision, 0)
        matters = (1 / denominator > least_step * self.embedding.scale) | self.relations.reads
        at = (self.precision > 0) & matters & (self._grid.numerator == 0) & ~self._fixed
        at[list(self._choices)] = False
        if not at.any():
            return None
        grid = self._grid
        return Grid(
            np.where(at, 1.0, grid.numerator),
            np.where(at, denominator, grid.denominator),
            grid.bits,
        )

    def in_dtype(self, values: Floats, features: Any) -> Floats:
        """The nearest values that the features' columns can hold, if they are whole as needed."""
        held = np.clip(values, self._dtypes.least[features], self._dtypes.most[features])
        return self._grid.stored(held, features)

    @property
    def movable(self) -> Bools:
        """The features that a person may change, in some row."""
        return ~self._fixed

    def without_relations(self) -> Rules:
        """The rules on single features, the cap and the ball. Derived features stay as they are."""
        rules = copy(self)
        rules.relations = Relations(self._space, (), None, self._as_held)
        rules._intervals = IntervalRules(rules.relations, self._fixed)
        return rules

    def _as_held(self, at: int, values: Floats) -> Floats:
        """A derived feature's values as codes. NaN where its column or `allowed` has none."""
        feature, choices = self._space.features[at], self._choices.get(at)
        if feature.kind is Kind.NUMBER:
            codes = self._grid.stored(short(values), at) + 0.0
            fits = (codes >= self._dtypes.least[at]) & (codes <= self._dtypes.most[at])
            fits &= ~self._dtypes.whole[at] | (codes == np.rint(codes))
        else:
            codes = (matches := values[:, None] == feature.levels).argmax(axis=1).astype(np.float64)
            fits = matches.any(axis=1)
        return np.where(fits if choices is None else fits & np.isin(codes, choices), codes, np.nan)

    def with_cap(self, max_changes: int) -> Rules:
        """The same rules with another cap on changes."""
        rules = copy(self)
        rules.max_changes = max_changes
        return rules

    def _make_grid(self) -> Grid:
        numerator, denominator = self.whole.astype(np.float64), np.ones(len(self.costs))
        asked, decimal = self._asked.steps, self._dtypes.steps
        for at in {*asked, *decimal}:
            steps = [*asked.get(at, ()), *decimal.get(at, ()), *[1.0] * int(self.whole[at])]
            numerator[at], denominator[at] = common_step(steps)
        return Grid(numerator, denominator, self._dtypes.bits)

    def _list_choices(self) -> None:
        """Find each listed feature's legal values. Its list then stands in for its grid."""
        allowed, held, grid = self._asked.allowed, self._dtypes.listed, self._grid
        for at in sorted({*allowed, *held}):
            codes = allowed.get(at, self._space.seen.get(at))
            if at in held:
                codes = held[at] if codes is None else _common(codes, held[at])
            assert codes is not None
            if self._space.embedding.is_number[at]:
                codes = np.unique(grid.stored(codes, at))
                fits = (codes >= self._dtypes.least[at]) & (codes <= self._dtypes.most[at])
                codes = codes[fits & (grid.round(codes, at) == codes)]
                grid.numerator[at], grid.denominator[at] = 0, 1
            self._choices[at] = codes

    def _longest_move(self, codes: Floats, features: Ints) -> Floats:
        """`max_step`, with room for rounding between decimals: 0.8 − 0.7 is above 0.1."""
        step = self._asked.max_step[features]
        if not self._decimal.any():
            return step
        slack = np.minimum(self._noise(np.abs(codes) + step, features), 1e-3 * step)
        return np.where(self._decimal[features], step + slack, step)

    def _noise(self, size: Floats, features: Ints) -> Floats:
        """A few rounding errors at this size, in each feature's dtype."""
        bits = self._grid.bits[features]
        return size * np.where(bits == 64, 2.0**-50, np.where(bits == 32, 2.0**-22, 2.0**-9))

    def box(self, codes: Floats) -> Box:
        """Where each cell may go."""
        asked = self._asked
        # A missing cell's ends are NaN from here on, so that every comparison leaves it unmoved.
        lower, upper = (
            np.minimum(codes, self._bounds.soft[0]),
            np.maximum(codes, self._bounds.soft[1]),
        )
        np.maximum(lower, self._bounds.hard[0], out=lower)
        np.minimum(upper, self._bounds.hard[1], out=upper)
        if asked.increase_only.any():
            np.maximum(lower, codes, out=lower, where=asked.increase_only)
        if asked.decrease_only.any():
            np.minimum(upper, codes, out=upper, where=asked.decrease_only)
        self._limit_steps(codes, lower, upper)
        self._snap_inward(lower, upper)
        if self._intervals:
            self._intervals.narrow(codes, lower, upper, self._space.embedding.scale, self._snap)

        movable = (lower < upper) | ((lower == upper) & (lower != codes))
        missing = np.isnan(codes)
        movable &= ~(missing | self._fixed)
        if len(categories := self._categories):
            lower[:, categories] = 0
            upper[:, categories] = self._space.embedding.n_levels[categories] - 1
        own = codes.copy()
        own[missing] = 0
        if not movable.all():
            lower, upper = np.where(movable, lower, own), np.where(movable, upper, own)
        fillable = missing & self.fillable
        if self.fillable.any():
            fillable &= self.fill_range[0] <= self.fill_range[2]
        forced = self._outside(codes)
        return Box(lower, upper, movable, forced, own, self._grid, self._choices, fillable)

    def _outside(self, codes: Floats) -> Bools:
        return np.asarray((codes < self._bounds.stay[0]) | (codes > self._bounds.stay[1]))

    def _limit_steps(self, codes: Floats, lower: Floats, upper: Floats) -> None:
        limited = np.flatnonzero(np.isfinite(self._asked.max_step))
        if not len(limited):
            return
        own = codes[:, limited]
        reach = self._longest_move(own, limited)
        for ends, tighter, sign in ((lower, np.maximum, -1), (upper, np.minimum, 1)):
            with np.errstate(over="ignore"):
                end = own + sign * reach
            end = np.where(np.abs(end - own) > reach, np.nextafter(end, own), end)
            ends[:, limited] = tighter(ends[:, limited], self._grid.stored(end, limited, -sign))

    def _snap_inward(self, lower: Floats, upper: Floats) -> None:
        if self._grid.numerator.any():
            # Picking out columns costs more than rounding them.
            on_grid = self._grid.numerator > 0
            gridded = slice(None) if on_grid.all() else np.flatnonzero(on_grid)
            lower[:, gridded] = self._grid.round(lower[:, gridded], gridded, 1)
            upper[:, gridded] = self._grid.round(upper[:, gridded], gridded, -1)
        for at in self._ranked_lists:
            lower[:, at] = nearest_listed(self._choices[at], lower[:, at], 1)
            upper[:, at] = nearest_listed(self._choices[at], upper[:, at], -1)
        if len(self._categories):
            lower[:, self._categories], upper[:, self._categories] = self._spans

    def _snap(self, values: Floats, at: int, direction: int) -> Floats:
        if at in self._choices:
            return nearest_listed(self._choices[at], values, direction)
        return self._grid.round(values, at, direction)

    def changed(self, old: Floats, new: Floats) -> Bools:
        """The cells that the person changes, which leaves out the derived ones."""
        return differs(old, new) & ~self.is_derived

    def excess(self, old: Floats, new: Floats, rows: Table | None = None) -> Floats:
        """How far each new row is from legal. It is 0 for a legal row, and otherwise positive.

        The user's own functions count only if the old `rows` are given as a table.
        """
        return np.asarray(self.broken(old, new).sum(axis=1) + self.joint_excess(old, new, rows))

    def joint_excess(self, old: Floats, new: Floats, rows: Table | None = None) -> Floats:
        """`excess` for rows that are known to lie in the box, but for their derived cells."""
        excess = self.size_excess(old, new)
        if self.relations:
            excess += self.relations.broken(old, new, rows).sum(axis=1)
        return excess

    def size_excess(self, old: Floats, new: Floats) -> Floats:
        """How far each row is past the cap and the ball."""
        excess = np.maximum(self.changed(old, new).sum(axis=1) - self.max_changes, 0.0)
        if self.ball is not None:
            excess += np.maximum(self.ball_gap(old, new), 0)
        return np.asarray(excess)

    def ball_gap(self, old: Floats, new: Floats) -> Floats:
        """Σ|δ|^p less the ball's radius, which is negative inside the ball."""
        assert self.ball is not None
        delta = np.where(self.is_derived, 0, self.embedding.delta(old, new))
        return power_sum(delta, self.ball.p) - self.ball.radius

    def broken(self, old: Floats, new: Floats) -> Bools:
        """Which cells break a rule of their own. It reads the rules themselves, never a `Box`."""
        changed = self.changed(old, new)
        broken = self._outside(old) & ~changed
        rows, features = np.divmod(np.flatnonzero(changed), old.shape[1])
        with np.errstate(invalid="ignore", over="ignore"):
            legal = self._may_move(features, old[rows, features], new[rows, features])
        broken[rows, features] = ~legal
        return np.asarray(broken)

    def _may_move(self, features: Ints, old: Floats, new: Floats) -> Bools:
        asked = self._asked
        legal: Bools = np.isfinite(new) & ~self._fixed[features]
        is_one_way = np.where(
            new > old, asked.decrease_only[features], asked.increase_only[features]
        )
        is_in_reach = ~is_one_way & (np.abs(new - old) <= self._longest_move(old, features))
        legal &= np.where(np.isnan(old), self.fillable[features], is_in_reach)
        legal &= (new >= self._bounds.hard[0, features]) & (new <= self._bounds.hard[1, features])
        legal &= new >= np.fmin(old, self._bounds.default[0, features])
        legal &= new <= np.fmax(old, self._bounds.default[1, features])
        legal &= self._grid.stored(new, features) == new
        legal &= ~self.whole[features] | (new == np.rint(new))
        if self._choices:
            legal &= self._space.embedding.is_number[features] | self._levels.has(features, new)
        for feature, at in groups_of(features) if asked.steps or self._listed_numbers else ():
            if feature in self._listed_numbers:
                legal[at] &= nearest_listed(self._choices[feature], new[at], 1) == new[at]
            for step in asked.steps.get(feature, ()):
                miss = np.abs(new[at] - np.rint(new[at] / step) * step)
                legal[at] &= miss <= self._noise(np.abs(new[at]), features[at])
        return legal


def _precision(space: FeatureSpace, asked: ResolvedConstraints) -> Ints:
    """The training rows' decimals, except where the constraints ask for finer values."""
    step = 10.0**-space.precision
    with np.errstate(invalid="ignore"):
        has_none = np.ceil(asked.low / step - 1e-9) > np.floor(asked.high / step + 1e-9)
        # A step of 1.5 takes 3 past a bound of 4.2. Neither fraction alone rules out a whole move.
        counts = np.array([asked.low, asked.high, asked.max_step]) / step
        low_is_off, high_is_off, step_is_off = np.abs(counts - np.rint(counts)) > 1e-9
    is_finer = has_none | ((asked.max_step > 0) & (asked.max_step < step))
    is_finer |= (low_is_off | high_is_off) & step_is_off
    is_finer[[*asked.steps, *asked.allowed]] = True
    return np.where(is_finer, ANY, space.precision)


def _common(codes: Floats, others: Floats) -> Floats:
    """The `codes` that are among `others`. On short lists a set is far quicker than NumPy."""
    return np.array(sorted(set(codes.tolist()).intersection(others.tolist())), dtype=np.float64)
