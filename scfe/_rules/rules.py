"""The one owner of "legal": the box that searches get, and the check on their answers."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from scfe import _cells, _codes
from scfe._features.feature import Kind, differs
from scfe._features.precision import ANY, decimals_of
from scfe._features.space import FeatureSpace
from scfe._memo import Memo
from scfe._penalties import LpBall, power_sum
from scfe._rules.bounds import dtype_limits, feature_bounds
from scfe._rules.box import Box, Domain, Grid, common_step
from scfe._rules.combinations import TrainingCodes
from scfe._rules.constraints import Constraints
from scfe._rules.intervals import IntervalRules
from scfe._rules.planes import HalfPlanes
from scfe._rules.policy import perturbed_policy
from scfe._rules.relations import Relations
from scfe._rules.resolved import ResolvedConstraints
from scfe._rules.rule import Column, Derived, Relation, Rule
from scfe._tables.storage import NUMBER_TYPES
from scfe._tables.table import Table
from scfe._typing import Bools, Floats, Ints

_READABLE_STEPS = 1000  # the fewest in one scaled unit, for a column with no decimals of its own
_MOST_PLACES = 22  # a float holds no higher power of ten exactly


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
        policy: Mapping[str, str] = {},
        max_changes: int | None = None,
        ball: LpBall | None = None,
        training: TrainingCodes | None = None,
    ) -> Rules:
        """Merge the constraints, within what the dtypes of `table` can hold."""
        asked = ResolvedConstraints(space, constraints)
        return cls(space, table, asked, policy, max_changes, ball, training)

    def __init__(
        self,
        space: FeatureSpace,
        table: Table,
        asked: ResolvedConstraints,
        policy: Mapping[str, str],
        max_changes: int | None,
        ball: LpBall | None,
        training: TrainingCodes | None,
    ) -> None:
        self._space, self._asked, d = space, asked, len(space.features)
        self.max_changes = d if max_changes is None else min(max_changes, d)
        self.ball = ball
        if ball is not None and ball.p == 0:
            self.max_changes, self.ball = int(min(self.max_changes, ball.radius)), None
        self._dtypes = dtype_limits(space, table)
        self.costs = asked.costs
        self.precision = _precision(space, asked)
        self.whole = space.whole | self._dtypes.whole | (self.precision == 0)
        self._choices: dict[int, Floats] = {}
        self._grid = self._make_grid()
        self._list_choices()
        self._domain, self._memo = Domain(self._grid, self._choices), Memo()
        is_number = space.embedding.is_number
        # Features whose legal values are decimals such as 0.1, which a float holds only nearly.
        self._decimal = (self._grid.denominator > 1) | (
            self._domain.choice_list.is_listed & is_number
        )
        self._bounds = feature_bounds(
            space, asked, self._dtypes, self._grid, self._choices, self._decimal
        )
        self.relations = Relations(space, asked.layers, policy, training, self._column)
        self.is_derived = self.relations.is_derived
        self._fixed = asked.immutable | asked.unlisted | self.is_derived
        for at in np.flatnonzero(self.is_derived).tolist():
            self.relations.rules += asked.rules_on_derived(at, self._bounds.stay[:, at])
            self._bounds.stay[:, at] = np.nan
        self._intervals = IntervalRules(self.relations, asked.immutable | asked.unlisted)
        self.is_perturbable = is_number & ~self.is_derived
        self.is_perturbable[list(self._dtypes.listed)] = False
        self.fillable, self.embedding = asked.fillable & ~self._fixed, space.embedding
        self.may_fill = bool(self.fillable.any())
        if self.may_fill:
            assert training is not None
            medians = [training.median(at) if so else 0 for at, so in enumerate(self.fillable)]
            self._medians = np.array(medians, dtype=np.float64)
            self.embedding = space.embedding.with_medians(self._medians)
        self._cell_rules = self._compile()
        # A compiled form reads neither the user's functions, nor cells as a model may round them.
        self.needs_no_model_check = not (
            self.relations.has_function or (self._grid.bits < 64).any() or space.decimals
        )

    def _compile(self) -> _cells.CellRules:
        """The order is that of `Limits` in src/_cells.pyx."""
        asked, embedding = self._asked, self.embedding
        limits = [
            *np.concatenate(self._bounds),
            *(asked.max_step, asked.increase_only, asked.decrease_only),
            *(self._fixed, self.is_derived, self.fillable, self.whole, self._decimal),
            np.where(embedding.is_category, embedding.n_levels, -1),
        ]
        steps = np.zeros((max(map(len, asked.steps.values()), default=0), len(self.costs)))
        for at, own in asked.steps.items():
            steps[: len(own), at] = own
        return _cells.CellRules(self._domain.compiled, np.column_stack(limits), steps)

    @cached_property
    def fill_range(self) -> tuple[Floats, Floats, Floats]:
        """For each fillable feature: its least value, that nearest its median, and its greatest."""
        (lower, upper), every = self._cell_rules.widest(), np.arange(len(self.costs))
        cells = every, np.zeros_like(every)
        start = self._domain.compiled.snap(lower[None], upper[None], *cells, self._medians, 0)
        return lower, start, upper

    def precise_domain(self, least_step: float) -> Domain | None:
        """The legal values, with the decimals of the columns on which rounding would not do.

        Those are the ones whose step is over `least_step` scaled units, and those that a relation
        reads. It is None if there is no such column.
        """
        return self._memo.get((least_step, self.relations), self._precise_domain, least_step)

    def _precise_domain(self, least_step: float) -> Domain | None:
        denominator = 10.0 ** np.maximum(self.precision, 0)
        matters = (1 / denominator > least_step * self.embedding.scale) | self.relations.reads
        at = (self.precision > 0) & matters & (self._grid.numerator == 0) & ~self._fixed
        at[list(self._choices)] = False
        if not at.any():
            return None
        numerator, old_denominator, bits = self._grid
        grid = Grid(np.where(at, 1.0, numerator), np.where(at, denominator, old_denominator), bits)
        return Domain(grid, self._choices)

    @cached_property
    def readable_domain(self) -> Domain:
        """The legal values, with a continuous number on its column's decimals, or on short ones."""
        short = np.ceil(np.log10(_READABLE_STEPS / self.embedding.scale)).clip(-_MOST_PLACES, None)
        places = np.where(self.precision == ANY, short, self.precision)
        at = self._domain.continuous & (places <= _MOST_PLACES)
        numerator, denominator, bits = self._grid
        numerator = np.where(at, 10.0 ** np.maximum(-places, 0), numerator)
        denominator = np.where(at, 10.0 ** places.clip(0, _MOST_PLACES), denominator)
        return Domain(Grid(numerator, denominator, bits), self._choices)

    def in_dtype(self, values: Floats, features: Any) -> Floats:
        """The nearest values that the features' columns can hold, if they are whole as needed."""
        held = np.clip(values, self._dtypes.least[features], self._dtypes.most[features])
        return self._grid.stored(held, features)

    @property
    def movable(self) -> Bools:
        """The features that a person may change, in some row."""
        return ~self._fixed

    @property
    def is_narrowed_by_dtype(self) -> Bools:
        """The features to which the rows' dtypes deny a value that is otherwise legal."""
        space, dtypes, asked = self._space, self._dtypes, self._asked
        has_fractions = ~space.whole & (self.precision != 0)
        for at, steps in asked.steps.items():
            has_fractions[at] &= not any(step.is_integer() for step in steps)
        low, high = np.fmax(asked.low, space.low), np.fmin(asked.high, space.high)
        is_narrow = (dtypes.whole & has_fractions) | (low < dtypes.least) | (high > dtypes.most)
        is_narrow[list(dtypes.listed)] = True
        for at, choices in self._choices.items():
            wanted = asked.allowed.get(at, space.seen.get(at))
            if wanted is not None:
                is_narrow[at] = len(choices) < len(wanted) and is_narrow[at]
        return np.asarray(is_narrow & (self.movable | self.is_derived))

    def without_relations(self) -> Rules:
        """The rules on single features, the cap and the ball. Derived features stay as they are."""
        if not self.relations:
            return self
        rules = copy(self)
        rules.relations = self._memo.get(None, Relations, self._space, (), {}, None, self._column)
        rules._intervals = IntervalRules(rules.relations, self._fixed)
        return rules

    def with_tolerance(self, tolerance: float) -> Rules:
        """The same, with rules that hold an answer's perturbations to the policy too."""
        if not (tolerance and self.relations.policy):
            return self
        rules = copy(self)
        rules.relations = self._memo.get(("tolerance", tolerance), self._perturbed, tolerance)
        return rules

    def _perturbed(self, tolerance: float) -> Relations:
        relations = copy(self.relations)
        further = perturbed_policy(relations, tolerance, self.is_perturbable, self.whole)
        relations.rules = [*relations.rules, *further]
        return relations

    @property
    def joint_relations(self) -> list[Relation]:
        """The stated relations that a search has to keep to, beyond its box."""
        # A filled cell gets a box that no rule has narrowed.
        in_box = [
            r for r in self._intervals.whole_rules if not self.fillable[list(r.features)].any()
        ]
        return [each for each in self.relations.stated if each not in in_box]

    @property
    def half_planes(self) -> HalfPlanes:
        return self._memo.get(self.relations, HalfPlanes, self.relations, self.embedding.is_number)

    def _column(self, at: int) -> Column:
        feature, dtypes, levels = self._space.features[at], self._dtypes, None
        if feature.kind is not Kind.NUMBER:
            levels = np.array(
                [v if isinstance(v, NUMBER_TYPES) else np.nan for v in feature.levels]
            )
        limits = dtypes.bits[at], dtypes.whole[at], dtypes.least[at], dtypes.most[at]
        return Column(at, *limits, levels, self._choices.get(at))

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

    def check_bounds_apply(self, codes: Floats, first_row: int) -> None:
        """Raise if a row escapes a derived feature's bounds by leaving out its cell."""
        for derived in self.relations.derived:
            at = derived.feature
            is_bounded = np.isfinite([self._asked.low[at], self._asked.high[at]]).any()
            if is_bounded and isinstance(derived, Derived):
                values = derived.expression(codes, codes)
                is_outside = (values < self._asked.low[at]) | (values > self._asked.high[at])
                for row in np.flatnonzero(is_outside & np.isnan(codes[:, at]))[:1]:
                    raise ValueError(
                        f"Row {first_row + row} has no value for `{derived.text}`, which would be "
                        f"{values[row]:.6g}, outside its bounds. Fill it in."
                    )

    def box(self, codes: Floats) -> Box:
        """Where each cell may go."""
        lower, upper = self._cell_rules.ends(codes)
        if self._intervals:
            self._intervals.narrow(codes, lower, upper, self._space.embedding.scale, self._snap)
        movable, forced, own = self._cell_rules.close(codes, lower, upper)
        fillable = np.zeros(codes.shape, dtype=bool)
        if self.may_fill:
            fillable = np.isnan(codes) & self.fillable & (self.fill_range[0] <= self.fill_range[2])
        self._intervals.force(codes, forced)
        box = Box(lower, upper, movable, forced, own, self._domain, fillable)
        for rule in self.relations.conditions:
            rows = np.flatnonzero(rule.refuses(codes))
            if len(rows):
                is_stuck = np.zeros_like(forced)
                stuck = rows[self._cannot_meet(rule, codes[rows], box.take(rows))]
                is_stuck[np.ix_(stuck, np.array(rule.features))] = True
                forced |= is_stuck
                box = box.without(is_stuck)
        return box

    def _cannot_meet(self, rule: Rule, codes: Floats, box: Box) -> Bools:
        """The rows that fail a rule all over their boxes, as they do now."""
        sources = self.relations.sources(rule.features)
        is_hopeless = ~box.movable[:, sources].any(axis=1)
        if not self.relations.has_derived_function:
            ends = np.minimum(codes, box.lower), np.maximum(codes, box.upper)
            low, high = self.relations.spans(codes, *ends)
            is_hopeless |= rule.compiled.span(codes, low, high)[1] == 0
        return np.asarray(is_hopeless & ~box.fillable[:, sources].any(axis=1))

    @property
    def is_bounded(self) -> Bools:
        """The features, other than derived ones, that have bounds of the user's."""
        return np.asarray(np.isfinite(self._bounds.stay).any(axis=0))

    def outside_bounds(self, codes: Floats) -> Bools:
        """The cells that the user's bounds refuse as they are. A derived one's are a rule."""
        return self.broken(codes, codes)

    def refuses(self, codes: Floats) -> Bools:
        """The rows that bounds or the policy refuse as they are, whatever the model says."""
        is_refused = self._cell_rules.check(codes, codes)[1] > 0
        for rule in self.relations.conditions:
            is_refused |= rule.refuses(codes)
        return is_refused

    def _snap(self, values: Floats, at: int, direction: int) -> Floats:
        if at in self._choices:
            return _cells.nearest_listed(self._choices[at], values, direction)
        return self._grid.round(values, at, direction)

    def changed(self, old: Floats, new: Floats) -> Bools:
        """The cells that the person changes, which leaves out the derived ones."""
        return differs(old, new) & ~self.is_derived

    def n_changes(self, old: Floats, new: Floats) -> Ints:
        """How many of those each row has."""
        return _codes.count_changes(old, new, self.is_derived)

    def excess(self, old: Floats, new: Floats, rows: Table | None = None) -> Floats:
        """How far each new row is from legal. It is 0 for a legal row, and otherwise positive.

        The user's own functions count only if the old `rows` are given as a table.
        """
        return self._cell_rules.check(old, new)[1] + self.joint_excess(old, new, rows)

    def joint_excess(self, old: Floats, new: Floats, rows: Table | None = None) -> Floats:
        """`excess` for rows that are known to lie in the box, but for their derived cells."""
        excess = self.size_excess(old, new)
        if self.relations:
            excess += self.relations.broken(old, new, rows).sum(axis=1)
        return excess

    def size_excess(self, old: Floats, new: Floats) -> Floats:
        """How far each row is past the cap and the ball."""
        excess = np.maximum(self.n_changes(old, new) - self.max_changes, 0.0)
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
        return self._cell_rules.check(old, new)[0]


def _precision(space: FeatureSpace, asked: ResolvedConstraints) -> Ints:
    """The training rows' decimals, except where a constraint can only mean finer values."""
    step = 10.0**-space.precision
    with np.errstate(over="ignore"):
        holds_no_value = np.ceil(asked.low / step - 1e-9) > np.floor(asked.high / step + 1e-9)
    allows_no_move = (asked.max_step > 0) & (asked.max_step < step)
    is_finer = holds_no_value | allows_no_move
    for at, values in (*asked.steps.items(), *asked.allowed.items()):
        decimals = decimals_of(np.asarray(values, dtype=np.float64), is_single=False)
        is_finer[at] |= (decimals > space.precision[at]).any()
    return np.where(is_finer, ANY, space.precision)


def _common(codes: Floats, others: Floats) -> Floats:
    """The `codes` that are among `others`. On short lists a set is far quicker than NumPy."""
    return np.array(sorted(set(codes.tolist()).intersection(others.tolist())), dtype=np.float64)
