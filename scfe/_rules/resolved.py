"""Several `Constraints` as one, by feature position and in codes."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from numbers import Real
from typing import Any, Literal

import numpy as np

from scfe._checks import real_number
from scfe._features.feature import Kind
from scfe._features.space import FeatureSpace
from scfe._rules.constraints import Constraints
from scfe._rules.expression import Expression
from scfe._rules.relations import Rule
from scfe._tables.names import suggestion
from scfe._tables.storage import NUMBER_TYPES
from scfe._typing import Floats


class ResolvedConstraints:
    """Several `Constraints` as one entry a feature, in codes. The stricter wins."""

    def __init__(self, space: FeatureSpace, constraints: Iterable[Constraints | None]) -> None:
        self._space = space
        d = len(space.features)
        self.immutable, self.increase_only, self.decrease_only = np.zeros((3, d), dtype=bool)
        self.unlisted = np.zeros(d, dtype=bool)  # left out of a list of `mutable` features
        self.fillable = np.zeros(d, dtype=bool)
        self.rules: list[Rule] = []  # the limits on categories that are coded as numbers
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
            listed = [at for at, _ in self._entries("mutable", dict.fromkeys(given.mutable))]
            self.unlisted |= ~np.isin(np.arange(len(self.unlisted)), listed)
        for option in ("immutable", "fillable", "increase_only", "decrease_only"):
            names = dict.fromkeys(getattr(given, option))
            for at, _ in self._entries(option, names, ranked=option.endswith("_only")):
                getattr(self, option)[at] = True
        self._add_bounds(given.bounds)
        for at, move in self._entries("max_step", given.max_step, ranked=True):
            self.max_step[at] = min(self.max_step[at], move)
        for at, step in self._entries("multiple_of", given.multiple_of):
            feature = self._space.features[at]
            if at in self._space.coded_categories:
                counts = np.array(feature.levels, dtype=np.float64) / step
                self._allow(at, np.flatnonzero(np.isclose(counts, np.rint(counts), 1e-12)) + 0.0)
                continue
            if feature.kind is not Kind.NUMBER:
                raise ValueError(
                    f"multiple_of needs a number, but {feature.name!r} has levels. Use allowed."
                )
            self.steps.setdefault(at, []).append(step)
        for at, values in self._entries("allowed", given.allowed):
            if at in self._space.coded_categories:  # a range of codes may span gaps between them
                code_of = partial(self._space.code_of, at)
                in_gap = [code_of(v) is None and isinstance(v, NUMBER_TYPES) for v in values]
                values = [v for v, so in zip(values, in_gap, strict=True) if not so] or values
            codes = np.unique(np.array([self._allowed(at, v) for v in values], dtype=np.float64))
            self._allow(at, codes)
        for at, cost in self._entries("costs", given.costs):
            self.costs[at] = cost

    def _allow(self, at: int, codes: Floats) -> None:
        self.allowed[at] = np.intersect1d(self.allowed.get(at, codes), codes)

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
        limits = {"bounds": bounds, "max_step": self.max_step[at]}
        limits |= {
            way: None for way in ("increase_only", "decrease_only") if getattr(self, way)[at]
        }
        return [rule for limit in limits.items() for rule in self._as_rules(at, *limit)]

    def _as_rules(self, at: int, option: str, value: Any) -> list[Rule]:
        """A limit on the order or the size of a feature's values, for a feature that has no box."""
        feature, always = self._space.features[at], option == "bounds"
        text = f"the {option} of {feature.name}"
        cells = Expression("new", value=at), Expression("old", value=at)
        on_numbers = _comparisons(option, value, *cells)
        if feature.kind is not Kind.CATEGORY:
            return [Rule(text, each, always) for each in on_numbers]
        levels = tuple(map(float, feature.levels))
        on_codes = _comparisons(option, value, *(Expression("lookup", (c,), levels) for c in cells))
        return [Rule(text, a, always, b) for a, b in zip(on_codes, on_numbers, strict=True)]

    def _entries(
        self, option: str, given: Mapping[Any, Any] | None, ranked: bool = False
    ) -> Iterator[tuple[int, Any]]:
        """Each feature's position and value, without the columns that only pass through."""
        for name, value in (given or {}).items():
            if (at := self._space.find(name, option)) is None:
                continue
            if ranked and at in self._space.coded_categories:
                self.rules += self._as_rules(at, option, value)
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
            if any(np.size(end) > 1 for end in bounds):
                self._warn_of_unbounded_codes(least, most)
        if (empty := (low == np.inf) | (high == -np.inf)).any():
            name = self._space.features[int(empty.argmax())].name
            raise ValueError(f"The bounds of {name!r} hold no finite value. Check their signs.")
        self.low, self.high = np.fmax(self.low, low), np.fmin(self.high, high)

    def _warn_of_unbounded_codes(self, low: Floats, high: Floats) -> None:
        """A category's entry in a pair of arrays may be a mere placeholder, so it binds nothing."""
        for at in sorted(self._space.coded_categories):
            name, levels = self._space.features[at].name, self._space.features[at].levels
            if low[at] < high[at] and (min(levels) < low[at] or max(levels) > high[at]):
                warnings.warn(
                    f"The model takes {name!r} for a category, which bounds=(low, high) does not "
                    f"limit. To limit it, pass bounds={{{name!r}: ({low[at]:g}, {high[at]:g})}}.",
                    stacklevel=2,
                )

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
        if (code := self._space.code_of(at, level)) is None:
            feature = self._space.features[at]
            raise ValueError(
                f"{option}[{feature.name!r}] has {level!r}, which is not a level of the training "
                f"rows. {suggestion(level, feature.levels)}"
            )
        return code


def _comparisons(option: str, value: Any, new: Expression, old: Expression) -> list[Expression]:
    """What a limit asks of a feature's new and old value."""
    number = Expression.number
    if option == "bounds":
        low, high = (number(math.nan if end is None else end) for end in value)
        pairs = [(low, new), (new, high)]
    elif option == "max_step":
        pairs = [(Expression.of("abs", Expression.of("-", new, old)), number(value))]
    else:
        pairs = [(old, new) if option == "increase_only" else (new, old)]
    return [
        Expression("<=", pair, "exact")
        for pair in pairs
        if all(math.isfinite(side.constant or 0) for side in pair)
    ]
