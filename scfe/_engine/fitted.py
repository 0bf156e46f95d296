"""Everything that `fit` learns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from scfe._densities.base import spread
from scfe._densities.fitted import SAMPLE_SIZE, DensityContext
from scfe._engine.populations import Populations
from scfe._engine.settings import Settings
from scfe._engine.targets import positions
from scfe._features.space import FeatureSpace
from scfe._limits import MAX_DENSITY_CELLS
from scfe._models.columns import inspect_columns
from scfe._models.compile import compile_model
from scfe._models.forms import Differentiable, Network
from scfe._models.oracle import Oracle, make_oracle
from scfe._penalties import Lp
from scfe._rules.box import Box
from scfe._rules.rules import Rules
from scfe._search.blackbox import BlackBoxSearch
from scfe._search.gradient import GradientSearch
from scfe._search.task import Objective, Search
from scfe._search.trees import TreeSearch
from scfe._tables import as_table
from scfe._typing import Floats

_MARGIN_SAMPLE = 32
# The default price of a change, in mean feature variances. A density pays for moves of its own.
_CHANGE_PRICE, _CHANGE_PRICE_WITH_DENSITY = 2.0, 5.0
_EXTREME = 1e50  # products of a few such sizes still fit in float64
_SPACE_OPTIONS = ("scale", "categorical", "integer", "ordinal", "one_hot_groups")


@dataclass(frozen=True)
class Fitted:
    settings: Settings
    space: FeatureSpace
    oracle: Oracle
    populations: Populations
    unit: float  # the root of the mean feature variance, in scaled units
    search: Search | None  # None for a black box
    black_box: BlackBoxSearch
    why: str
    compiled: bool  # whether the search can run without calling the user's objects

    @classmethod
    def learn(cls, model: Any, options: dict[str, Any], X: Any, y: Any) -> Fitted:
        settings, train = Settings.read(options), as_table(X)
        oracle = make_oracle(model, options["model_output"])
        ignored, also_categorical = inspect_columns(model, train)
        declared = {name: options[name] for name in _SPACE_OPTIONS}
        space = FeatureSpace.fit(
            train, **declared, ignored=ignored, also_categorical=also_categorical
        )
        Rules.resolve(space, train, settings.constraints)  # so that a mistake shows at once
        _check_units(space)
        oracle.prepare(train)
        form, why = compile_model(model, oracle, space, train, settings.threshold)

        codes = space.encode(train)
        size = min(SAMPLE_SIZE, max(MAX_DENSITY_CELLS // space.embedding.width, _MARGIN_SAMPLE))
        picks = np.random.default_rng(settings.seed).permutation(len(codes))[:size]
        points = space.embedding.points(codes[picks])
        unit = spread(points[:, : space.embedding.density_width], len(space.features))
        if y is None or oracle.classes is None:
            groups = oracle.judge(train).predicted
        else:
            groups = positions("y", y, oracle.classes, len(train))
        setting = DensityContext(space.embedding, unit, settings.seed)
        populations = Populations(codes, groups, oracle.classes, settings, setting)

        search: Search | None = None
        if isinstance(form, Network | Differentiable):
            search = GradientSearch(form, points[:_MARGIN_SAMPLE].copy(), unit)
        elif form is not None:
            search = TreeSearch(form, space)
        black_box = BlackBoxSearch(oracle, space, codes[picks], settings.max_model_calls)
        compiled = form is not None and not isinstance(form, Differentiable)
        return cls(settings, space, oracle, populations, unit, search, black_box, why, compiled)

    def objective(self, costs: Floats) -> Objective:
        """The objective without its density, which depends on the target."""
        settings, d = self.settings, len(costs)
        if not 1 / _EXTREME < costs.min() <= costs.max() < _EXTREME:
            raise ValueError(f"costs must lie between {1 / _EXTREME:g} and {_EXTREME:g}.")
        penalty = settings.penalty
        if isinstance(penalty, str):
            pulled = settings.density is not None and settings.density_weight != 0
            penalty = Lp(
                0, (_CHANGE_PRICE_WITH_DENSITY if pulled else _CHANGE_PRICE) * self.unit**2
            )
        cap = d if settings.max_changes is None else min(settings.max_changes, d)
        return Objective(self.space.embedding, costs, cap, penalty)

    def path(self, rules: Rules) -> tuple[Search | None, str]:
        """The search to use under these rules, or None for the black box, and its description."""
        if isinstance(self.search, GradientSearch):
            box: Box = rules.box(np.empty((0, len(rules.costs))))
            has_floor = self.settings.min_plausibility is not None
            if obstacle := self.search.obstacle(self.objective(rules.costs), box, has_floor):
                return None, f"black box: {obstacle}"
        if self.search is None:
            return None, f"black box: {self.why}"
        kind = "trees" if isinstance(self.search, TreeSearch) else "gradient"
        return self.search, f"{kind}: {self.why}"


def _check_units(space: FeatureSpace) -> None:
    with np.errstate(over="ignore"):
        spans = (space.high - space.low) / space.embedding.scale
    widest = int(spans.argmax())
    if spans[widest] and not 1 / _EXTREME < spans[widest] < _EXTREME:
        raise ValueError(
            f"Feature {space.features[widest].name!r} spans {spans[widest]:.3g} scaled units, "
            "which is too extreme to square. Use scale='std', or a scale near its spread."
        )
