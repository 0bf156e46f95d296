"""The constraints on one batch: the box that searches get, and the check on their answers."""

from __future__ import annotations

import numpy as np

from scfe._space.box import Box
from scfe._space.capacity import capacity_of
from scfe._space.constraints import Constraints
from scfe._space.ends import place_ends
from scfe._space.feature import differs
from scfe._space.grid import Grid, Menu, common_step, nearest_listed
from scfe._space.merging import Merged
from scfe._space.space import FeatureSpace
from scfe._space.table import Table, groups_of
from scfe._typing import Bools, Floats, Ints


class Rules:
    """Made by `resolve`. Every array has one entry a feature."""

    @classmethod
    def resolve(cls, space: FeatureSpace, table: Table, *constraints: Constraints | None) -> Rules:
        """Merge the constraints, within what the dtypes of `table` can hold."""
        return cls(space, table, Merged(space, constraints))

    def __init__(self, space: FeatureSpace, table: Table, asked: Merged) -> None:
        self._space, self._asked = space, asked
        self._capacity = capacity_of(space, table)
        self.costs = asked.costs
        self._whole = space.whole | self._capacity.whole
        self._choices: dict[int, Floats] = {}
        self._grid = self._make_grid()
        self._list_choices()
        is_number, is_category = space.embedding.is_number, space.embedding.is_category
        self._menu = Menu(space.embedding.n_levels, self._choices)
        self._listed_numbers = [at for at in self._choices if is_number[at]]
        self._ranked_lists = [at for at in self._choices if not is_category[at]]
        self._categories = np.flatnonzero(is_category)
        # A category has no order, so its first and last choices serve for all rows.
        spans = [self._choices[at] for at in self._categories.tolist()]
        self._spans = np.array([(c[0], c[-1]) if len(c) else (1, 0) for c in spans]).T
        # These take decimals such as 0.1, which floats only approach.
        self._decimal = self._grid.denominator > 1
        self._decimal[self._listed_numbers] = True
        self._ends = place_ends(
            space, asked, self._capacity, self._grid, self._choices, self._decimal
        )

    def _make_grid(self) -> Grid:
        numerator, denominator = self._whole.astype(np.float64), np.ones(len(self.costs))
        for at, steps in self._asked.steps.items():
            numerator[at], denominator[at] = common_step([*steps, *[1.0] * int(self._whole[at])])
        return Grid(numerator, denominator, self._capacity.bits)

    def _list_choices(self) -> None:
        """Find each listed feature's legal values. Its list then stands in for its grid."""
        allowed, held, grid = self._asked.allowed, self._capacity.listed, self._grid
        for at in sorted({*allowed, *held}):
            codes = allowed.get(at, self._space.seen.get(at))
            if at in held:
                codes = held[at] if codes is None else _common(codes, held[at])
            assert codes is not None
            if self._space.embedding.is_number[at]:
                codes = np.unique(grid.stored(codes, at))
                fits = (codes >= self._capacity.least[at]) & (codes <= self._capacity.most[at])
                codes = codes[fits & (grid.round(codes, at) == codes)]
                grid.numerator[at], grid.denominator[at] = 0, 1
            self._choices[at] = codes

    def _reach(self, codes: Floats, features: Ints) -> Floats:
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
        lower, upper = np.minimum(codes, self._ends.soft[0]), np.maximum(codes, self._ends.soft[1])
        np.maximum(lower, self._ends.hard[0], out=lower)
        np.minimum(upper, self._ends.hard[1], out=upper)
        if asked.increase_only.any():
            np.maximum(lower, codes, out=lower, where=asked.increase_only)
        if asked.decrease_only.any():
            np.minimum(upper, codes, out=upper, where=asked.decrease_only)
        self._limit_steps(codes, lower, upper)
        self._snap_inward(lower, upper)

        movable = (lower < upper) | ((lower == upper) & (lower != codes))
        missing = np.isnan(codes)
        movable &= ~(missing | asked.immutable)
        if len(categories := self._categories):
            lower[:, categories] = 0
            upper[:, categories] = self._space.embedding.n_levels[categories] - 1
        own = codes.copy()
        own[missing] = 0
        if not movable.all():
            lower, upper = np.where(movable, lower, own), np.where(movable, upper, own)
        return Box(lower, upper, movable, self._outside(codes), own, self._grid, self._choices)

    def _outside(self, codes: Floats) -> Bools:
        return np.asarray((codes < self._ends.stay[0]) | (codes > self._ends.stay[1]))

    def _limit_steps(self, codes: Floats, lower: Floats, upper: Floats) -> None:
        limited = np.flatnonzero(np.isfinite(self._asked.max_step))
        if not len(limited):
            return
        own = codes[:, limited]
        reach = self._reach(own, limited)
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

    def broken(self, old: Floats, new: Floats) -> Bools:
        """Which cells of `new` break a rule. It reads the rules themselves, never a `Box`."""
        changed = differs(old, new)
        broken = (self._outside(old) & ~changed) | (np.isnan(old) & ~np.isnan(new))
        rows, features = np.divmod(np.flatnonzero(changed), old.shape[1])
        with np.errstate(invalid="ignore", over="ignore"):
            legal = self._may_move(features, old[rows, features], new[rows, features])
        broken[rows, features] = ~legal
        return np.asarray(broken)

    def _may_move(self, features: Ints, old: Floats, new: Floats) -> Bools:
        asked = self._asked
        legal: Bools = np.isfinite(new) & ~asked.immutable[features]
        legal &= ~np.where(new > old, asked.decrease_only[features], asked.increase_only[features])
        legal &= np.abs(new - old) <= self._reach(old, features)
        legal &= (new >= self._ends.hard[0, features]) & (new <= self._ends.hard[1, features])
        legal &= new >= np.minimum(old, self._ends.default[0, features])
        legal &= new <= np.maximum(old, self._ends.default[1, features])
        legal &= self._grid.stored(new, features) == new
        legal &= ~self._whole[features] | (new == np.rint(new))
        if self._choices:
            legal &= self._space.embedding.is_number[features] | self._menu.has(features, new)
        for feature, at in groups_of(features) if asked.steps or self._listed_numbers else ():
            if feature in self._listed_numbers:
                legal[at] &= nearest_listed(self._choices[feature], new[at], 1) == new[at]
            for step in asked.steps.get(feature, ()):
                miss = np.abs(new[at] - np.rint(new[at] / step) * step)
                legal[at] &= miss <= self._noise(np.abs(new[at]), features[at])
        return legal


def _common(codes: Floats, others: Floats) -> Floats:
    """The `codes` that are among `others`. On short lists a set is far quicker than NumPy."""
    return np.array(sorted(set(codes.tolist()).intersection(others.tolist())), dtype=np.float64)
