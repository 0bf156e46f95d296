"""Everything that `fit` learns, and the choice of a search."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scfe._densities.base import SAMPLE_SIZE, DensityContext, spread
from scfe._engine.guide import Guide
from scfe._engine.plan import Plan
from scfe._engine.populations import Populations
from scfe._engine.robust import FittedRobust
from scfe._engine.settings import Settings, checked_constraints
from scfe._engine.snapshot import ModelSnapshot
from scfe._engine.targets import positions
from scfe._features.dummies import warn_of_dummies
from scfe._features.sentinels import warn_of_sentinels
from scfe._features.space import FeatureSpace
from scfe._limits import MAX_DENSITY_CELLS
from scfe._memo import Memo
from scfe._models.calls import make_oracle
from scfe._models.columns import inspect_columns
from scfe._models.compile import compile_model
from scfe._models.form import Form
from scfe._models.oracle import Oracle
from scfe._problem.objective import Objective
from scfe._problem.search import Search, SearchContext
from scfe._process import restoring
from scfe._robust import Robust
from scfe._rules.bounds import dtypes_key
from scfe._rules.combinations import TrainingCodes
from scfe._rules.constraints import Constraints
from scfe._rules.contradictions import warn_of_contradictions
from scfe._rules.relations import related_names
from scfe._rules.rules import Rules
from scfe._search.blackbox.search import BlackBoxSearch
from scfe._search.exact.search import ExactSearch
from scfe._search.gradient.search import GradientSearch
from scfe._tables import check_training
from scfe._tables.names import Directory
from scfe._tables.sampling import rows_to_encode
from scfe._tables.table import Table
from scfe._typing import Floats

# In order of preference. The exact search starts with the gradient search or the tree search.
SEARCHES: tuple[type[Search], ...] = (ExactSearch, GradientSearch, BlackBoxSearch)

_LEAST_SAMPLE = 32  # rows, however wide the table
_KEPT_ROWS, _KEPT_CELLS = 5000, 500_000
_EXTREME = 1e50  # products of a few such sizes still fit in float64
_SPACE_OPTIONS = (
    "scale",
    "categorical",
    "integer",
    "ordinal",
    "one_hot_groups",
    "sentinels",
    "continuous",
)


class Training(NamedTuple):
    """A model and its training rows, as `Explainer` and `Evaluator` both see them."""

    oracle: Oracle
    space: FeatureSpace
    codes: Floats
    groups: NDArray[Any]  # each row's class position, or its prediction for a regressor
    kept: TrainingCodes

    @classmethod
    @restoring()
    def learn(cls, model: Any, options: Mapping[str, Any], train: Table, y: Any) -> Training:
        check_training(train)
        oracle = make_oracle(model, options["model_output"])
        ignored, also_categorical = inspect_columns(model, train)
        related, robust = related_names(options["constraints"]), options["robust"]
        for other in robust.models if isinstance(robust, Robust) and ignored else ():
            ignored = tuple(set(ignored).intersection(inspect_columns(other, train)[0]))
        columns = Directory(train.names or range(train.n_columns))
        ignored = tuple(set(ignored).difference(*map(columns.places, related)))
        declared = {name: options[name] for name in _SPACE_OPTIONS}
        space = FeatureSpace.fit(
            train, **declared, ignored=ignored, also_categorical=also_categorical
        )
        oracle.prepare(train, y)
        if oracle.code_columns:
            indexes = (*also_categorical, *oracle.code_columns)
            space = FeatureSpace.fit(train, **declared, ignored=ignored, also_categorical=indexes)
        if options["threshold"] is not None and not oracle.has_probabilities:
            advice = (
                "Calibrate the model"
                if oracle.classes is not None
                else "Give a Range as the target"
            )
            raise ValueError(
                f"threshold needs probabilities, and this {type(model).__name__} gives none. "
                f"{advice}, or leave threshold at None."
            )
        if y is None or oracle.classes is None:
            groups = oracle.judge(train).predicted
        else:
            groups = positions("y", y, oracle.classes, len(train))
        kept = rows_to_encode(train, None if oracle.classes is None else groups)
        if kept is not None:
            train, groups = train.take(kept), groups[kept]
        codes, constraints = space.encode(train), checked_constraints(options["constraints"])
        given = constraints or Constraints()
        needed = [space.find(name, "combinations") for each in given.combinations for name in each]
        needed += [space.find(name, "fillable") for name in given.fillable]
        stored = TrainingCodes(space, codes, needed)
        rules = Rules.resolve(space, train, constraints, training=stored)
        warn_of_contradictions(rules.relations, codes)
        is_settled = ~rules.movable | rules.relations.reads
        settled = {space.features[at].columns[0] for at in np.flatnonzero(is_settled)}
        warn_of_dummies(train, space.features, options["one_hot_groups"] or {}, settled)
        if options["sentinels"] is None:
            warn_of_sentinels(codes, space.features, rules.movable)
        return cls(oracle, space, codes, groups, stored)


@dataclass(frozen=True)
class Fitted:
    settings: Settings
    space: FeatureSpace
    oracle: Oracle
    populations: Populations
    unit: float  # the root of the mean feature variance, in scaled units
    searches: tuple[Search, ...]  # those that suit the model, in order of preference
    why: str  # a clause on the model's compiled form, or on why it has none
    snapshot: ModelSnapshot
    training: TrainingCodes
    robust: FittedRobust | None
    robust_searches: tuple[Search, ...]
    form: Form | None
    sample: Table  # training rows in random order, for `reasons` to compare a row with
    guides: tuple[Guide | None, Guide | None]  # for the plain and the robust form, if not exact
    _plans: Memo = field(default_factory=Memo, init=False, repr=False)

    @classmethod
    @restoring()
    def learn(cls, model: Any, options: dict[str, Any], train: Table, y: Any) -> Fitted:
        settings = Settings.read(options)
        oracle, space, codes, groups, training = Training.learn(model, options, train, y)
        _check_units(space)
        form, why = compile_model(model, oracle, space, train, settings.threshold)

        size = min(SAMPLE_SIZE, max(MAX_DENSITY_CELLS // space.embedding.width, _LEAST_SAMPLE))
        sample = codes[np.random.default_rng(settings.seed).permutation(len(codes))[:size]]
        unit = spread(space.embedding.density_points(sample), len(space.features))
        for_densities = DensityContext(space.embedding, unit, settings.seed)
        populations = Populations(codes, groups, oracle.classes, settings, for_densities)
        context = SearchContext(form, space, sample, unit)
        searches, robust = _searches(context), None
        robust_searches: tuple[Search, ...] = ()
        snapshot = ModelSnapshot.learn(model, form, oracle, space, train)
        if settings.robust is not None:
            robust = FittedRobust.learn(settings.robust, options, model, oracle, form, space, train)
            robust_searches = _searches(context._replace(form=robust.form))
            snapshot = replace(snapshot, further=robust.snapshot)
        return cls(
            settings,
            space,
            oracle,
            populations,
            unit,
            searches,
            why,
            snapshot,
            training,
            robust,
            robust_searches,
            form,
            _kept_rows(train, settings.seed),
            (Guide.of(form), None if robust is None else Guide.of(robust.form)),
        )

    def plan(self, table: Table, *constraints: Constraints | None) -> Plan:
        """The plan for rows with the dtypes of `table`."""
        layers = tuple([layer for layer in constraints if layer is not None])
        dtypes = dtypes_key(self.space, table)
        if dtypes is None:
            return self._plan(table, layers)
        # A plan holds on to its constraints, so no others can come to have their id.
        return self._plans.get((dtypes, *map(id, layers)), self._plan, table, layers)

    def _plan(self, table: Table, constraints: tuple[Constraints, ...]) -> Plan:
        settings = self.settings
        rules = Rules.resolve(
            self.space,
            table,
            *constraints,
            max_changes=settings.max_changes,
            ball=settings.ball,
            training=self.training,
        )
        if not 1 / _EXTREME < rules.costs.min() <= rules.costs.max() < _EXTREME:
            raise ValueError(f"costs must lie between {1 / _EXTREME:g} and {_EXTREME:g}.")
        objective = settings.objective(rules, self.unit)
        searches, objection = _able(self.searches, objective, rules)
        description = f"{searches[0].name}: {objection or self.why}"
        if not searches[0].queries_model and rules.relations.stated:
            description += ". An exact search settles the rules between features"
        robust: tuple[Search, ...] = ()
        if self.robust is not None:
            robust, _ = _able(self.robust_searches, objective, rules)
            if robust[0].name != searches[0].name:
                description += (
                    f". Robust answers take the {robust[0].name} search: {self.robust.why}"
                )
        forms = self.form, None if self.robust is None else self.robust.form
        return Plan(
            settings,
            constraints,
            rules,
            objective,
            searches,
            robust,
            forms,
            self.guides,
            description,
        )


def _kept_rows(train: Table, seed: int) -> Table:
    size = min(len(train), _KEPT_ROWS, max(_KEPT_CELLS // train.n_columns, _LEAST_SAMPLE))
    return train.take(np.random.default_rng(seed).choice(len(train), size, replace=False))


def _searches(context: SearchContext) -> tuple[Search, ...]:
    return tuple(search(context) for search in SEARCHES if search.suits(context.form))


def _able(
    searches: tuple[Search, ...], objective: Objective, rules: Rules
) -> tuple[tuple[Search, ...], str | None]:
    """The searches that take this problem, and why the first does not, if so."""
    objections = [search.declines(objective, rules) for search in searches]
    able: dict[str, Search] = {}  # a search that another starts with is no fallback for it
    for search, objection in zip(searches, objections, strict=True):
        if objection is None:
            able.setdefault(search.name, search)
    if not able:  # a baseline has one search, and no black box to fall back on
        raise ValueError(f"This method cannot take these options: {objections[0]}.")
    return tuple(able.values()), objections[0]


def _check_units(space: FeatureSpace) -> None:
    with np.errstate(over="ignore"):
        spans = (space.high - space.low) / space.embedding.scale
    widest = int(spans.argmax())
    if spans[widest] and not 1 / _EXTREME < spans[widest] < _EXTREME:
        raise ValueError(
            f"Feature {space.features[widest].name!r} spans {spans[widest]:.3g} scaled units, "
            "which is too extreme to square. Use scale='std', or a scale near its spread."
        )
