"""The limits that `fit` infers, and how they give way to the user's own."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from scfe._features.feature import Feature, Kind
from scfe._features.precision import ANY, LEAST_ROWS
from scfe._features.space import FeatureSpace
from scfe._infer.links import Link, find_links
from scfe._infer.names import is_age, is_date, protected_as
from scfe._infer.values import Values, are_dates, are_few_with_gaps, coarser_step
from scfe._limits import MAX_INFERRED_FEATURES, MAX_LEVELS, MAX_LINKED_FEATURES
from scfe._rules.constraints import Constraints
from scfe._rules.resolved import ResolvedConstraints
from scfe._suggest.evidence import Evidence
from scfe._tables.table import Table
from scfe._typing import Floats

DATE = "a date"
_LEAST_SERIAL = 10_000  # of a date that is counted in days or seconds: less is a span of time
_LIMITS_ON_MOVES = ("mutable", "increase_only", "decrease_only", "bounds", "max_step")
_LIMITS_ON_VALUES = ("multiple_of", "allowed")


@dataclass
class InferredLimits:
    """By the features' positions. It is empty for `infer=False`."""

    fixed: dict[int, str] = field(default_factory=dict)  # each with what it is taken for
    rising: list[int] = field(default_factory=list)
    steps: dict[int, float] = field(default_factory=dict)
    values: dict[int, Floats] = field(default_factory=dict)
    links: list[Link] = field(default_factory=list)

    @classmethod
    def learn(
        cls, space: FeatureSpace, train: Table, codes: Floats, continuous: Collection[int]
    ) -> InferredLimits:
        """The `continuous` features are said to take any value."""
        limits = cls()
        is_table = len(train.row_shape) == 1 and len(space.features) <= MAX_INFERRED_FEATURES
        if is_table and len(codes) >= LEAST_ROWS:
            evidence = Evidence(train, space, codes)
            for at, feature in enumerate(space.features):
                if (
                    feature.kind is Kind.NUMBER
                    and feature.low < feature.high
                    and space.is_named_once(at)
                ):
                    limits._read_values(evidence, at, is_continuous=at in continuous)
            if len(space.features) <= MAX_LINKED_FEATURES:
                limits.links = find_links(evidence)
        for at, feature in enumerate(space.features if train.names else ()):
            if space.is_named_once(at):
                limits._read_name(feature, at, space.is_group(at))
        return limits

    def _read_values(self, evidence: Evidence, at: int, is_continuous: bool) -> None:
        feature, precision = evidence.features[at], evidence.space.precision[at]
        decimals = feature.places or (0 if feature.whole else precision)
        step = 0.0 if decimals == ANY else 10.0**-decimals
        sampled = Values.of(evidence.sample[at])
        if are_dates(sampled):
            self.fixed[at] = DATE
            dates = Values.of(evidence.columns[at]).distinct
            self.values[at] = dates[dates > 0][-MAX_LEVELS:]
        elif is_date(feature.name) and feature.centre >= _LEAST_SERIAL:
            self.fixed[at] = DATE
        elif is_continuous:
            return
        elif are_few_with_gaps(sampled, step):
            every = Values.of(evidence.columns[at])
            if are_few_with_gaps(every, step):
                self.values[at] = every.distinct
        else:
            coarser = coarser_step(sampled, step)
            if coarser is not None:
                self.steps[at] = coarser

    def _read_name(self, feature: Feature, at: int, is_group: bool) -> None:
        what = protected_as(feature.name)
        if what is None and is_group and all(map(protected_as, filter(None, feature.levels))):
            what = protected_as(feature.levels[0])
        if what is not None:
            self.fixed[at] = what
        elif is_age(feature.name) and at not in self.fixed:
            # Which of a category's levels, or of a flag's two values, is the older is not known.
            is_flag = feature.kind is Kind.NUMBER and (feature.low, feature.high) == (0, 1)
            is_flag &= feature.whole or at in self.values
            if feature.kind is not Kind.CATEGORY and not is_flag:
                self.rising.append(at)
            elif not any(at in link.features for link in self.links):
                self.fixed[at] = "an age with no order"

    def constraints(self, space: FeatureSpace, layers: Sequence[Constraints]) -> Constraints:
        """Those of the limits that hold beside the user's `layers`."""
        asked, names = ResolvedConstraints(space, layers), [each.name for each in space.features]
        stated = _named(space, layers, "derived")
        listed = _named(space, layers, *_LIMITS_ON_VALUES)
        freed = _named(space, layers, *_LIMITS_ON_MOVES) | listed | stated
        # A cost says that a feature may change, but not that an age may fall.
        fixed = self.fixed.keys() - freed - _named(space, layers, "costs")
        is_held = asked.immutable | np.isin(np.arange(len(names)), list(fixed))
        mutable = _named(space, layers, "mutable")

        derived, rules, combinations = {}, list[str](), []
        for link in self.links:
            features = list(link.features)
            is_still = (is_held | asked.unlisted)[features].all()
            if is_still or stated.intersection(features):
                continue
            if link.follower is None:
                combinations.append([names[at] for at in features])
            elif link.formula is None or is_held[link.follower] or link.follower in asked.steps:
                rules += link.rules
            elif link.follower not in mutable:
                derived[link.follower] = link.formula

        has_own_values = is_held | asked.unlisted
        has_own_values[list(listed | stated | derived.keys())] = True
        steps = {at: step for at, step in self.steps.items() if _leaves_room(asked, at, step)}
        values = {at: each for at, each in self.values.items() if _leaves_any(asked, at, each)}
        return Constraints(
            immutable=[names[at] for at in sorted(fixed)],
            increase_only=[names[at] for at in self.rising if at not in freed],
            multiple_of={names[at]: step for at, step in steps.items() if not has_own_values[at]},
            allowed={
                names[at]: each.tolist() for at, each in values.items() if not has_own_values[at]
            },
            derived={names[at]: formula for at, formula in derived.items()},
            rules=rules,
            combinations=combinations,
        )


def _named(space: FeatureSpace, layers: Sequence[Constraints], *options: str) -> set[int]:
    """The features that some of these options name."""
    found: set[int] = set()
    for layer in layers:
        for option in options:
            given = getattr(layer, option)
            if given and (option != "bounds" or isinstance(given, Mapping)):
                found.update(space.find_all(given, option))
    return found


def _leaves_room(asked: ResolvedConstraints, at: int, step: float) -> bool:
    """False where the user's limits can only mean finer values than a grid's."""
    holds_none = np.ceil(asked.low[at] / step - 1e-9) > np.floor(asked.high[at] / step + 1e-9)
    return not (holds_none or 0 < asked.max_step[at] < step)


def _leaves_any(asked: ResolvedConstraints, at: int, values: Floats) -> bool:
    """The same for listed values."""
    holds_none = ((values < asked.low[at]) | (values > asked.high[at])).all()
    return not (holds_none or 0 < asked.max_step[at] < np.diff(values).min())
