"""Several `Constraints` as one, by feature position and in codes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Any, Literal

import numpy as np

from scfe._checks import real_number
from scfe._features.feature import Kind
from scfe._features.space import FeatureSpace
from scfe._rules.constraints import Constraints
from scfe._rules.expression import Expression
from scfe._rules.rule import Rule
from scfe._tables.names import suggestion
from scfe._typing import Floats


class ResolvedConstraints:
    """Several `Constraints` as one entry a feature, in codes. The stricter wins."""

    def __init__(self, space: FeatureSpace, constraints: Iterable[Constraints | None]) -> None:
        self._space = space
        d = len(space.features)
        self.immutable, self.increase_only, self.decrease_only = np.zeros((3, d), dtype=bool)
        self.unlisted = np.zeros(d, dtype=bool)  # left out of a list of `mutable` features
        self.fillable = np.zeros(d, dtype=bool)
        self.layers: list[Constraints] = []
        self.low, self.high = np.full((2, d), np.nan)  # NaN where none is given
        self.max_step = np.full(d, np.inf)
        self.costs = np.ones(d)
        self.steps: dict[int, list[float]] = {}
        self.allowed: dict[int, Floats] = {}
        for given in constraints:
            if isinstance(given, Constraints):
                self._add(given)
            elif given is not None:
                raise TypeError(f"constraints must be scfe.Constraints or None, not {given!r}.")

    def _add(self, given: Constraints) -> None:
        self.layers.append(given)
        if given.mutable is not None:
            listed = self._space.find_all(given.mutable, "mutable")
            self.unlisted |= ~np.isin(np.arange(len(self.unlisted)), listed)
        self.immutable[self._space.find_all(given.immutable, "immutable")] = True
        for option in ("fillable", "increase_only", "decrease_only"):
            names = dict.fromkeys(getattr(given, option))
            for at, _ in self._entries(option, names, ranked=option.endswith("_only")):
                getattr(self, option)[at] = True
        self._add_bounds(given.bounds)
        for at, move in self._entries("max_step", given.max_step, ranked=True):
            self.max_step[at] = min(self.max_step[at], move)
        for at, step in self._entries("multiple_of", given.multiple_of):
            feature = self._space.features[at]
            if feature.kind is not Kind.NUMBER:
                raise ValueError(
                    f"multiple_of needs a number, but {feature.name!r} has levels. Use allowed."
                )
            self.steps.setdefault(at, []).append(step)
        for at, values in self._entries("allowed", given.allowed):
            codes = np.unique(np.array([self._allowed(at, v) for v in values], dtype=np.float64))
            self.allowed[at] = np.intersect1d(self.allowed.get(at, codes), codes)
        for at, cost in self._entries("costs", given.costs):
            self.costs[at] = cost

    def rules_on_derived(self, at: int, bounds: Floats) -> list[Rule]:
        """A derived feature's own limits as rules, since no box holds it."""
        name = self._space.features[at].name
        if self.immutable[at]:
            raise ValueError(
                f"{name!r} is both derived and immutable. It must follow its formula, so take it "
                f"out of immutable. To hold it still, add the rule change({name}) == 0."
            )
        if at in self.steps:
            raise ValueError(f"{name!r} is derived, so multiple_of cannot set it. Use round().")
        new, old = Expression("new", value=at), Expression("old", value=at)
        rules = []

        def at_most(option: str, less: Expression, more: Expression) -> None:
            condition = Expression("<=", (less, more), "exact")
            rules.append(Rule(f"the {option} of {name}", condition, always=option == "bounds"))

        low, high = bounds
        if math.isfinite(low):
            at_most("bounds", Expression.number(low), new)
        if math.isfinite(high):
            at_most("bounds", new, Expression.number(high))
        if math.isfinite(self.max_step[at]):
            move = Expression.of("abs", Expression.of("-", new, old))
            at_most("max_step", move, Expression.number(self.max_step[at]))
        if self.increase_only[at]:
            at_most("increase_only", old, new)
        if self.decrease_only[at]:
            at_most("decrease_only", new, old)
        return rules

    def _entries(
        self, option: str, given: Mapping[Any, Any] | None, ranked: bool = False
    ) -> Iterator[tuple[int, Any]]:
        """Each feature's position and value, without the columns that only pass through."""
        for name, value in (given or {}).items():
            at = self._space.find(name, option)
            if at is None:
                continue
            if ranked and self._space.embedding.is_category[at]:
                raise ValueError(
                    f"{option} needs an order, but {name!r} is a category. "
                    "List its levels in the explainer's `ordinal`, or use allowed."
                )
            yield at, value

    def _add_bounds(self, bounds: Any) -> None:
        if bounds is None:
            return
        low, high = np.full((2, len(self.low)), np.nan)
        if isinstance(bounds, Mapping):
            for at, ends in self._entries("bounds", bounds, ranked=True):
                low[at], high[at] = self._end(at, ends[0], "left"), self._end(at, ends[1], "right")
                if low[at] > high[at]:
                    raise ValueError(
                        f"bounds[{self._space.features[at].name!r}] is crossed: no level lies "
                        f"from {ends[0]!r} up to {ends[1]!r}."
                    )
        else:
            is_number = self._space.embedding.is_number
            least, most = (self._space.per_feature("bounds", end) for end in bounds)
            low[is_number], high[is_number] = least[is_number], most[is_number]
        empty = (low == np.inf) | (high == -np.inf)
        if empty.any():
            name = self._space.features[int(empty.argmax())].name
            raise ValueError(f"The bounds of {name!r} hold no finite value. Check their signs.")
        self.low, self.high = np.fmax(self.low, low), np.fmin(self.high, high)

    def _end(self, at: int, end: Any, side: Literal["left", "right"]) -> float:
        """One end of a bound, as a code. An ordinal of rising numbers takes any number."""
        feature = self._space.features[at]
        if end is None:
            return math.nan
        if feature.kind is Kind.NUMBER or end in (math.inf, -math.inf):
            return real_number(f"Each end of bounds[{feature.name!r}]", end)
        levels = feature.levels
        if all(isinstance(value, Real) for value in (end, *levels)) and (np.diff(levels) > 0).all():
            return float(np.searchsorted(levels, end, side=side)) - (side == "right")
        return self._level("bounds", at, end)

    def _allowed(self, at: int, value: Any) -> float:
        feature = self._space.features[at]
        if feature.kind is not Kind.NUMBER:
            return self._level("allowed", at, value)
        number = real_number(f"Each value in allowed[{feature.name!r}]", value)
        if math.isinf(number):
            raise ValueError(f"allowed[{feature.name!r}] must list finite numbers, not {number}.")
        return number

    def _level(self, option: str, at: int, level: Any) -> float:
        code = self._space.code_of(at, level)
        if code is None:
            feature = self._space.features[at]
            raise ValueError(
                f"{option}[{feature.name!r}] has {level!r}, which is not a level of the training "
                f"rows. {suggestion(level, feature.levels)}"
            )
        return code
