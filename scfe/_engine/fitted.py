"""Everything that `fit` learns."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from scfe._densities.base import SAMPLE_SIZE, DensityContext, spread
from scfe._engine.plan import EXTREME, Plan
from scfe._engine.populations import Population, Populations, rows_needed
from scfe._engine.robust import FittedRobust
from scfe._engine.routes import Route
from scfe._engine.settings import Settings
from scfe._engine.snapshot import ModelSnapshot
from scfe._engine.targets import asks_for_range
from scfe._engine.training import Training
from scfe._features.space import FeatureSpace
from scfe._goal import Goal
from scfe._limits import MAX_DENSITY_CELLS
from scfe._memo import Memo
from scfe._models.compile import compile_model
from scfe._models.form import Form
from scfe._models.measuring import misfit_rows
from scfe._models.oracle import Oracle
from scfe._problem.requirement import Requirement
from scfe._problem.search import SearchContext
from scfe._problem.task import Origin, Task
from scfe._process import restoring
from scfe._rules.bounds import dtypes_key
from scfe._rules.constraints import Constraints
from scfe._tables.table import Table
from scfe._typing import Floats, Ints

_LEAST_SAMPLE = 32  # rows, however wide the table
_KEPT_ROWS = 20_000
_PEER_ROWS, _PEER_CELLS = 5000, 500_000


@dataclass(frozen=True)
class Fitted:
    settings: Settings
    training: Training  # with a sample of the rows
    populations: Populations
    unit: float  # the root of the mean feature variance, in scaled units
    routes: tuple[Route, ...]
    snapshot: ModelSnapshot
    robust: FittedRobust | None
    sample: Table  # training rows in random order, for `reasons` to compare a row with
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
        oracle, space, train, order = training.oracle, training.space, training.rows, training.order
        _check_units(space)
        oracle.check_threshold(settings.threshold)
        form, why = compile_model(model, oracle, space, train, settings.threshold)
        codes, groups = space.encode(train.take(order)), training.groups[order]
        sample = codes[: min(SAMPLE_SIZE, _affordable_rows(space))].copy()
        unit = spread(space.embedding.density_points(sample), len(space.features))
        for_densities = DensityContext(space.embedding, unit, settings.seed)
        context = SearchContext(form, space, sample, unit)
        snapshot = ModelSnapshot.learn(model, form, oracle, space, train)
        routes, robust = [Route.of(context, why)], None
        if settings.robust is not None:
            robust = FittedRobust.learn(settings, model, oracle, form, space, train)
            snapshot = replace(snapshot, further=robust.snapshot)
            routes.append(Route.of(context._replace(form=robust.form), robust.why))
        populations = Populations(codes, groups, oracle.classes, settings, for_densities)
        peers = _peers(train, settings.seed)
        return cls(settings, training, populations, unit, tuple(routes), snapshot, robust, peers)

    @property
    def oracle(self) -> Oracle:
        return self.training.oracle

    @property
    def space(self) -> FeatureSpace:
        return self.training.space

    @property
    def form(self) -> Form | None:
        return self.routes[0].form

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
            return Plan(self, table, layers)
        # A plan holds on to its constraints, so no others can come to have their id.
        return self._plans.get((dtypes, *map(id, layers)), Plan, self, table, layers)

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
        target_rows, is_pruned = population.target_rows, plan.settings.prune
        return Task(origin, codes, box, rules, objective, requirement, target_rows, is_pruned)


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


def _check_units(space: FeatureSpace) -> None:
    with np.errstate(over="ignore"):
        spans = (space.high - space.low) / space.embedding.scale
    widest = int(spans.argmax())
    if spans[widest] and not 1 / EXTREME < spans[widest] < EXTREME:
        raise ValueError(
            f"Feature {space.features[widest].name!r} spans {spans[widest]:.3g} scaled units, "
            "which is too extreme to square. Use scale='std', or a scale near its spread."
        )
