"""Everything that `fit` learns, and the choice of a search."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from scfe._densities.base import SAMPLE_SIZE, DensityContext, spread
from scfe._engine.guide import Guide
from scfe._engine.plan import Plan, Unreached
from scfe._engine.populations import Population, Populations, rows_needed
from scfe._engine.robust import FittedRobust
from scfe._engine.settings import Settings
from scfe._engine.snapshot import ModelSnapshot
from scfe._engine.targets import asks_for_range
from scfe._engine.training import Training
from scfe._features.feature import Kind
from scfe._features.space import FeatureSpace
from scfe._goal import Goal
from scfe._infer.limits import DATE, InferredLimits
from scfe._infer.names import protected_as
from scfe._limits import MAX_DENSITY_CELLS
from scfe._memo import Memo
from scfe._models.compile import compile_model
from scfe._models.form import Form
from scfe._models.measuring import misfit_rows
from scfe._models.oracle import Oracle
from scfe._models.tracing import ModelColumns
from scfe._problem.objective import Objective
from scfe._problem.requirement import Requirement
from scfe._problem.search import Search, SearchContext
from scfe._problem.task import Origin, Task
from scfe._process import restoring
from scfe._rules.bounds import dtypes_key
from scfe._rules.constraints import Constraints
from scfe._rules.rules import Rules
from scfe._search.blackbox.search import BlackBoxSearch
from scfe._search.exact.search import ExactSearch
from scfe._search.gradient.search import GradientSearch
from scfe._tables.table import Table
from scfe._typing import Floats, Ints

# In order of preference. The exact search starts with the gradient search or the tree search.
SEARCHES: tuple[type[Search], ...] = (ExactSearch, GradientSearch, BlackBoxSearch)

_LEAST_SAMPLE = 32  # rows, however wide the table
_KEPT_ROWS = 20_000
_PEER_ROWS, _PEER_CELLS = 5000, 500_000
_EXTREME = 1e50  # products of a few such sizes still fit in float64


@dataclass(frozen=True)
class Fitted:
    settings: Settings
    space: FeatureSpace
    inferred: InferredLimits
    declared: ModelColumns
    oracle: Oracle
    populations: Populations
    unit: float  # the root of the mean feature variance, in scaled units
    searches: tuple[Search, ...]  # those that suit the model, in order of preference
    why: str  # a clause on the model's compiled form, or on why it has none
    snapshot: ModelSnapshot
    training: Training  # with a sample of the rows
    robust: FittedRobust | None
    robust_searches: tuple[Search, ...]
    form: Form | None
    sample: Table  # training rows in random order, for `reasons` to compare a row with
    guides: tuple[Guide | None, Guide | None]  # for the plain and the robust form, if not exact
    _plans: Memo = field(default_factory=Memo, init=False, repr=False)

    @classmethod
    def learn(cls, model: Any, options: dict[str, Any], train: Table, y: Any) -> Fitted:
        settings = Settings.read(options)
        whole = Training.learn(model, options, train, y, settings.seed)
        positions = _rows_to_keep(whole, settings)
        while True:
            fitted = cls.compile(model, settings, whole.take(positions))
            missed = fitted._misread_rows(whole.rows, positions)
            if not len(missed):
                return fitted
            positions = np.union1d(positions, missed)

    def _misread_rows(self, rows: Table, kept: Ints) -> Ints:
        """Rows beyond the `kept` ones that a form gets wrong, since they are unlike any of them."""
        for each in (self.snapshot, *self.snapshot.further) if len(kept) < len(rows) else ():
            if each.form is not None:
                missed = np.setdiff1d(misfit_rows(each.form.preprocessing, rows), kept)
                if len(missed):
                    return missed
        return kept[:0]

    @classmethod
    @restoring()
    def compile(cls, model: Any, settings: Settings, training: Training) -> Fitted:
        """The part of `fit` that `scfe.load` does again. It sees only the rows that are kept."""
        oracle, space, inferred, declared, train, groups, order, _ = training
        _check_units(space)
        oracle.check_threshold(settings.threshold)
        form, why = compile_model(model, oracle, space, train, settings.threshold)
        codes, groups = space.encode(train.take(order)), groups[order]
        sample = codes[: min(SAMPLE_SIZE, _affordable_rows(space))].copy()
        unit = spread(space.embedding.density_points(sample), len(space.features))
        for_densities = DensityContext(space.embedding, unit, settings.seed)
        context = SearchContext(form, space, sample, unit)
        snapshot = ModelSnapshot.learn(model, form, oracle, space, train)
        robust = None
        if settings.robust is not None:
            robust = FittedRobust.learn(settings, model, oracle, form, space, train)
            snapshot = replace(snapshot, further=robust.snapshot)
        return cls(
            settings=settings,
            space=space,
            inferred=inferred,
            declared=declared,
            oracle=oracle,
            populations=Populations(codes, groups, oracle.classes, settings, for_densities),
            unit=unit,
            searches=_searches(context),
            why=why,
            snapshot=snapshot,
            training=training,
            robust=robust,
            robust_searches=() if robust is None else _searches(context._replace(form=robust.form)),
            form=form,
            sample=_peers(train, settings.seed),
            guides=(Guide.of(form), None if robust is None else Guide.of(robust.form)),
        )

    def for_target(self, target: Any) -> Fitted:
        """Itself, unless the target shows that the model's one output has another meaning."""
        kind = self.oracle.reading.kind_for(asks_for_range(target), target is not None)
        if kind == self.oracle.reading.kind:
            return self
        return self._plans.get(kind, self._read_as, kind)

    def _read_as(self, kind: str) -> Fitted:
        return self.compile(self.snapshot.model, self.settings, self.training.read_as(kind))

    def with_settings(self, **changes: Any) -> Fitted:
        """A copy that shares what `fit` learnt. It may drop the density, but not change it."""
        settings = replace(self.settings, **changes)
        populations = self.populations
        if settings.density is None:
            populations = populations.without_density(settings)
        return replace(self, settings=settings, populations=populations)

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
        inferred = self.inferred.constraints(self.space, constraints)
        rules = Rules.resolve(
            self.space,
            table,
            inferred,
            *constraints,
            policy=settings.policy,
            max_changes=settings.max_changes,
            ball=settings.ball,
            training=self.training.kept,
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
            inferred,
            self._unreached(rules, constraints, inferred),
        )

    def task(
        self,
        plan: Plan,
        table: Table,
        codes: Floats,
        goal: Goal,
        keep_input_dtypes: bool,
        population: Population,
    ) -> Task:
        """All that is asked of answers for these rows."""
        clearance, rules = np.zeros(len(codes)), plan.rules
        requirement = Requirement(self.oracle, self.space, goal, clearance, keep_input_dtypes)
        if self.robust is not None:
            requirement = self.robust.applied_to(requirement)
        objective = plan.objective_with(population.density)
        origin, box = Origin.of(table, codes), rules.box(codes)
        return Task(origin, codes, box, rules, objective, requirement, population.target_rows)

    def _unreached(
        self, rules: Rules, constraints: tuple[Constraints, ...], inferred: Constraints
    ) -> Unreached:
        names = [feature.name for feature in self.space.features]
        dates = [names[at] for at, what in self.inferred.fixed.items() if what == DATE]
        fixed = [
            *self.snapshot.fixed_columns,
            *(name for name in dates if name in inferred.immutable),
        ]
        if self.settings.infer:
            fixed = [name for name in fixed if not protected_as(name)]
        is_narrow = rules.is_narrowed_by_dtype
        for at, feature in enumerate(self.space.features if self.declared.levels else ()):
            known = self.declared.levels.get(feature.columns[0], ())
            lacks_level = feature.kind is Kind.CATEGORY and not set(known) <= set(feature.levels)
            is_narrow[at] |= lacks_level and rules.movable[at] and not self.space.is_group(at)
        return Unreached(
            tuple(
                name for name in fixed if not any(layer._holds_still(name) for layer in constraints)
            ),
            tuple(names[at] for at in np.flatnonzero(is_narrow)),
        )


def _affordable_rows(space: FeatureSpace) -> int:
    return max(MAX_DENSITY_CELLS // space.embedding.width, _LEAST_SAMPLE)


def _rows_to_keep(training: Training, settings: Settings) -> Ints:
    """Enough to compile the model on, and those that the populations need."""
    order, space = training.order, training.space
    has_classes = training.oracle.classes is not None
    is_kept = rows_needed(training.groups[order], has_classes, settings, space.embedding.width)
    is_kept[: min(_KEPT_ROWS, _affordable_rows(space))] = True
    return np.sort(order[is_kept])


def _peers(train: Table, seed: int) -> Table:
    size = min(len(train), _PEER_ROWS, max(_PEER_CELLS // train.n_columns, _LEAST_SAMPLE))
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
