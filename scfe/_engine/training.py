"""A model and its training rows, as `Explainer` and `Evaluator` both see them.

The features are described by the dtypes, the model, the patterns in the table and the user's
options. Each of those overrules the ones before it.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scfe._engine.settings import checked_constraints
from scfe._engine.targets import one_a_row, positions
from scfe._features.dummies import dummy_groups, named_groups
from scfe._features.kinds import Declared, holds_numbers_as_text
from scfe._features.sentinels import sentinels_in
from scfe._features.space import FeatureSpace
from scfe._infer.limits import InferredLimits
from scfe._infer.links import Link
from scfe._infer.unread import tied_columns
from scfe._models.calls import make_oracle
from scfe._models.oracle import Oracle
from scfe._models.steadiness import check_steady, notices
from scfe._models.tracing import ModelColumns, inspect_columns
from scfe._process import restoring
from scfe._robust import Robust
from scfe._rules.combinations import TrainingCodes
from scfe._rules.constraints import Constraints
from scfe._rules.contradictions import check_relations
from scfe._rules.policy import policy_names, read_policy
from scfe._rules.relations import related_names
from scfe._rules.rules import Rules
from scfe._tables import check_training
from scfe._tables.names import Directory, name_list
from scfe._tables.sampling import rows_to_encode
from scfe._tables.table import Table
from scfe._typing import Ints

_DECLARATIONS = ("scale", "categorical", "integer", "ordinal", "sentinels", "continuous")


class Training(NamedTuple):
    oracle: Oracle
    space: FeatureSpace
    inferred: InferredLimits
    declared: ModelColumns
    rows: Table  # without those that hold an infinity, and with unused columns blank
    groups: NDArray[Any]  # for each row: its class position, or a regressor's prediction
    order: Ints  # the rows at random, or some of them if they are too many to be dense
    kept: TrainingCodes

    @classmethod
    @restoring()
    def learn(
        cls, model: Any, options: Mapping[str, Any], table: Table, y: Any, seed: int = 0
    ) -> Training:
        check_training(table)
        if np.ndim(y) == 1:
            one_a_row("y", y, len(table))
        constraints = checked_constraints(options["constraints"]) or Constraints()
        oracle = make_oracle(model, options["model_output"])
        policy = read_policy(options["policy"])
        declared = declared_by_models(model, options, table)
        finite = _finite_rows(table)
        train = table if finite is None else table.take(finite)
        if finite is not None and np.shape(y)[:1] == (len(table),):
            y = np.asarray(y)[finite]
        oracle.prepare(train, y)
        if options["threshold"] is not None or getattr(options["robust"], "probability", None):
            oracle = oracle.read_as(oracle.reading.class_kind or oracle.reading.kind)
        declared = declared._replace(encoded=(*declared.encoded, *oracle.code_columns))
        space, loose_groups = _fit_space(table, options, declared, constraints)
        check_steady(oracle, train)
        train = _without_unused(train, space, oracle, declared, options, constraints)

        if y is None or oracle.classes is None:
            groups = oracle.judge(train).predicted
        else:
            groups = positions("y", y, oracle.classes, len(train))
        kept = rows_to_encode(train, None if oracle.classes is None else groups)
        sample = train if kept is None else train.take(kept)
        codes = space.encode(sample)
        order: Ints = np.random.default_rng(seed).permutation(len(sample))

        inferred = InferredLimits()
        if options["infer"]:
            inferred = InferredLimits.learn(space, sample, codes, _continuous(space, options))
            inferred.links += [Link(features) for features in loose_groups]
        needed = [
            space.find(name, "combinations") for each in constraints.combinations for name in each
        ]
        needed += [space.find(name, "fillable") for name in constraints.fillable]
        needed += [at for link in inferred.links if link.follower is None for at in link.features]
        stored = TrainingCodes(space, codes, needed)
        rules = Rules.resolve(space, sample, constraints, policy=policy, training=stored)
        check_relations(rules.relations, codes)
        order = order if kept is None else kept[order]
        return cls(oracle, space, inferred, declared, train, groups, order, stored)

    def take(self, positions: Ints) -> Training:
        """The same description, with only the rows at these rising positions."""
        order = positions.searchsorted(self.order[np.isin(self.order, positions, kind="table")])
        rows, groups = self.rows.take(positions), self.groups[positions]
        return self._replace(rows=rows, groups=groups, order=order)

    def read_as(self, kind: str) -> Training:
        """The same, with the model's one output taken for what `Reading.kind_for` says."""
        oracle = self.oracle.read_as(kind)
        return self._replace(oracle=oracle, groups=oracle.judge(self.rows).predicted)


def _related(options: Mapping[str, Any]) -> list[Hashable]:
    return [*related_names(options["constraints"]), *policy_names(read_policy(options["policy"]))]


def declared_by_models(model: Any, options: Mapping[str, Any], table: Table) -> ModelColumns:
    """A column is ignored only if no model reads it, and no relation holds it."""
    declared, robust = inspect_columns(model, table), options["robust"]
    ignored = set(declared.ignored)
    for other in robust.models if isinstance(robust, Robust) and ignored else ():
        ignored.intersection_update(inspect_columns(other, table).ignored)
    ignored -= _places(table, _related(options))
    if options["infer"] and ignored:
        ignored -= tied_columns(table, ignored)
    return declared._replace(ignored=tuple(sorted(ignored)))


def _finite_rows(table: Table) -> Ints | None:
    """None for all of them. If every row has an infinity, encoding one names the cell."""
    infinite = table.infinite_rows()
    if len(infinite) in (0, len(table)):
        return None
    return np.setdiff1d(np.arange(len(table)), infinite)


def _fit_space(
    table: Table, options: Mapping[str, Any], declared: ModelColumns, constraints: Constraints
) -> tuple[FeatureSpace, list[tuple[int, ...]]]:
    """The features, and those of each set of dummies that cannot be one feature."""
    given, groups = {name: options[name] for name in _DECLARATIONS}, options["one_hot_groups"]
    sentinels, loose = {}, []
    if options["infer"]:
        columns = Directory(table.labels)
        own = Declared.read(columns, None, None, options["ordinal"], groups)
        taken = {*own.ordinal, *(column for group in own.groups.values() for column in group)}
        labels = table.labels
        free = [
            at for at, name in enumerate(labels) if columns.places(name) == [at] and at not in taken
        ]
        found = [group for group in dummy_groups(table, free) if set(group) - set(declared.ignored)]
        loose = _named_by_column(table, found, options, constraints)
        whole = [group for group in found if group not in loose]
        groups = {**(groups or {}), **named_groups(table, whole, own.groups)}
        sentinels = _sentinels(table, declared)
    space = FeatureSpace.fit(
        table,
        **given,
        one_hot_groups=groups,
        ignored=declared.ignored,
        also_categorical=declared.encoded,
        known_levels=declared.levels,
        likely_sentinels=sentinels,
    )
    feature_of = {feature.columns[0]: at for at, feature in enumerate(space.features)}
    return space, [tuple(feature_of[at] for at in group if at in feature_of) for group in loose]


def _named_by_column(
    table: Table, groups: list[list[int]], options: Mapping[str, Any], constraints: Constraints
) -> list[list[int]]:
    """The groups of which the user's options treat some column by itself."""
    names = _related(options)
    for option, given in [
        *constraints._given().items(),
        *((key, options[key]) for key in _DECLARATIONS),
    ]:
        if hasattr(given, "items"):
            names += [name for name, _ in given.items()]
        elif option in ("increase_only", "decrease_only", "fillable", "categorical", "integer"):
            names += name_list(option, given)
    alone = _places(table, names)
    lists = [_places(table, each or ()) for each in (constraints.immutable, constraints.mutable)]
    return [
        group
        for group in groups
        if alone.intersection(group)
        or any(0 < len(each.intersection(group)) < len(group) for each in lists)
    ]


def _sentinels(table: Table, declared: ModelColumns) -> dict[int, list[float]]:
    amounts = set(range(table.n_columns)).difference(declared.ignored, declared.encoded)
    found = sentinels_in(table, sorted(amounts))
    for column, codes in () if table.is_sparse else declared.special_codes.items():
        cells = table.column(column)
        # A model's codes go for all its columns, and 0 or 99 is an amount in most.
        for code in codes if cells.dtype.kind in "fiu" else ():
            if code != 0 and (cells == code).any():
                found[column] = sorted({*found.get(column, ()), code})
    return found


def _without_unused(
    train: Table,
    space: FeatureSpace,
    oracle: Oracle,
    declared: ModelColumns,
    options: Mapping[str, Any],
    constraints: Constraints,
) -> Table:
    """Drop the index, and blank the columns that are no feature, unless the model reads them."""
    others = set(range(train.n_columns)).difference(
        *(feature.columns for feature in space.features)
    )
    unused = others.intersection(declared.ignored)
    has_one_model = not (options["robust"] and options["robust"].models)
    for column in sorted(others - unused):
        blank = methodcaller("blanked", [*unused, column])
        if has_one_model and not notices(oracle, train, blank):
            unused.add(column)
        elif options["infer"] and column not in _places(train, constraints.immutable):
            _refuse_numbers_as_text(train, column)
    kept = train.blanked(sorted(unused)) if unused else train
    unlabelled = kept.without_index()
    if unlabelled is not kept and not notices(oracle, kept, methodcaller("without_index")):
        kept = unlabelled
    if kept is not train:
        space.adopt_dtypes(kept)
        oracle.adopt_sample(kept)
    return kept


def _refuse_numbers_as_text(table: Table, column: int) -> None:
    if holds_numbers_as_text(table, column):
        name = table.labels[column]
        raise ValueError(
            f"Column {name!r} holds numbers as text, which scfe cannot move. Give it to the model "
            "as numbers. Or list it in categorical to choose among its values, or in immutable."
        )


def _continuous(space: FeatureSpace, options: Mapping[str, Any]) -> Collection[int]:
    given = options["continuous"]
    if isinstance(given, bool | np.bool_):
        return np.flatnonzero(~space.whole & given).tolist()
    return space.find_all(name_list("continuous", given), "continuous")


def _places(table: Table, names: Iterable[Hashable]) -> set[int]:
    """Of those that are columns. An option's own reader names any other."""
    columns = Directory(table.labels)
    return {
        place for name in names if isinstance(name, Hashable) for place in columns.matches(name)
    }
