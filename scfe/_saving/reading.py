"""From a file, with checks, to a fitted explainer."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scfe._engine.fitted import Fitted
from scfe._engine.settings import Settings
from scfe._engine.training import Training, declared_by_models
from scfe._features.feature import Feature, Kind
from scfe._features.space import FeatureSpace
from scfe._infer.limits import InferredLimits
from scfe._infer.links import Link
from scfe._models.agreement import Judged
from scfe._models.calls import make_oracle
from scfe._models.oracle import Oracle
from scfe._models.verdict import Verdict
from scfe._process import restoring
from scfe._robust import Robust
from scfe._rules.combinations import TrainingCodes
from scfe._saving.archive import read_archive
from scfe._saving.options import read_options
from scfe._storage.features import read_features
from scfe._storage.tables import read_column, read_table
from scfe._storage.values import Damage, expect, field, inside, read_part, read_value, read_values
from scfe._tables.table import Table
from scfe._typing import Floats, Ints

_NULL = type(None)
_OPTIONS = {
    *("max_changes", "penalty", "density", "density_weight", "min_plausibility", "threshold"),
    *("scale", "constraints", "categorical", "integer", "ordinal", "one_hot_groups", "sentinels"),
    *("continuous", "model_output", "max_model_calls", "n_threads", "random_state", "prune"),
    *("robust", "infer", "policy", "ranges", "effort"),
}
_MOST_DECIMALS = 400  # no float has as many


@dataclass(frozen=True)
class SavedExplainer:
    """All that a file holds. `rows`, `groups`, `order` and `kept` are those of `Training`."""

    source: str
    options: dict[str, Any]
    space: FeatureSpace
    inferred: InferredLimits
    rows: Table
    groups: NDArray[Any]
    order: Ints
    kept: TrainingCodes
    classes: NDArray[Any] | None
    outputs: list[Judged]  # of the model, and then of each of `Robust`'s

    def options_with(self, models: Iterable[Any]) -> dict[str, Any]:
        """The options, with the further models in their place."""
        robust = replace(self.options["robust"] or Robust(), models=models)
        given, needed = len(tuple(robust.models)), len(self.outputs) - 1
        if given != needed:
            raise ValueError(
                f"{self.source} was saved with {needed} further models in Robust, and is given "
                f"{given}. Pass the same ones as models, in the same order."
            )
        return self.options | ({"robust": robust} if given else {})

    @restoring()
    def fitted_with(self, model: Any, options: dict[str, Any]) -> Fitted:
        oracle = make_oracle(model, options["model_output"])
        # Labels only tell a classifier from a regressor, and list any that no row is given.
        labels = np.resize([0.5] if self.classes is None else self.classes, len(self.rows))
        try:
            oracle.prepare(self.rows, labels)
        except Exception as error:  # each library refuses other columns in its own way
            raise self._other_model("The model", f"it fails on them ({error})") from error
        self._check_model("The model", oracle, self.outputs[0])
        declared = declared_by_models(model, options, self.rows)
        declared = declared._replace(encoded=(*declared.encoded, *oracle.code_columns))
        description = self.space, self.inferred, declared
        training = Training(oracle, *description, self.rows, self.groups, self.order, self.kept)
        fitted = Fitted.compile(model, Settings.read(options), training)
        for further, outputs in zip(fitted.snapshot.further, self.outputs[1:], strict=True):
            self._check_model(further.name, further.oracle, outputs)
        return fitted

    def _check_model(self, name: str, oracle: Oracle, outputs: Judged) -> None:
        ours, theirs = (None if c is None else c.tolist() for c in (self.classes, oracle.classes))
        if ours != theirs:
            raise self._other_model(name, f"its classes are {theirs}, and were {ours}")
        if not outputs.still_holds(oracle, self.space):
            raise self._other_model(name, "it scores them otherwise")

    def _other_model(self, name: str, how: str) -> ValueError:
        return ValueError(
            f"{name} is not the one that {self.source} was saved with. The file holds sample rows, "
            f"and {how}. Give the same model, or fit a new explainer for this one."
        )


def read_explainer(path: str | os.PathLike[str]) -> SavedExplainer:
    return read_archive(path, lambda document: _read_document(document, os.fspath(path)))


def _read_document(document: dict[str, Any], source: str) -> SavedExplainer:
    options = read_part(document, "options", _read_checked_options)
    rows = read_part(document, "rows", read_table)
    nodes = field(document, "features", list)
    with inside("features"):
        space = _read_space(nodes, rows, read_values(field(document, "one_hot_groups", list)))
    classes = None
    if field(document, "classes") is not None:
        classes = read_part(document, "classes", read_column)
    groups, order = (read_part(document, key, read_column) for key in ("groups", "order"))
    with inside("groups"):
        if len(groups) != len(rows) or groups.dtype.kind not in "fi":
            raise Damage("each of the rows needs one number")
        if classes is not None:
            _positions(groups, len(classes))
    with inside("order"):
        kept = TrainingCodes(space, space.encode(rows.take(_positions(order, len(rows)))), ())
    with inside("combinations"):
        medians = {
            at: _number(node, "median")
            for at, node in enumerate(nodes)
            if node["median"] is not None
        }
        seen = dict(
            _read_combination(node, space) for node in field(document, "combinations", list)
        )
        kept.restore(field(document, "n_training_rows", int), medians, seen)
    with inside("inferred"):
        inferred = _read_inferred(read_value(field(document, "inferred", dict)), len(nodes))
    with inside("models"):
        outputs = [_read_outputs(node, rows, classes) for node in field(document, "models", list)]
    if not (outputs and len(order)):
        raise Damage("it has no rows, or no outputs of a model")
    return SavedExplainer(
        source, options, space, inferred, rows, groups, order, kept, classes, outputs
    )


def _read_checked_options(node: dict[str, Any]) -> dict[str, Any]:
    options = read_options(node)
    if options.keys() != _OPTIONS:
        raise Damage(f"{min(options.keys() ^ _OPTIONS)!r} is missing, or is no option")
    Settings.read(options)
    return options


def _positions(values: Any, count: int) -> Ints:
    positions = np.asarray(values, dtype=None if len(values) else np.intp)
    if positions.dtype.kind != "i" or ((positions < 0) | (positions >= count)).any():
        raise Damage(f"positions must be whole numbers from 0 to {count - 1:,}")
    return positions


def _number(node: Any, key: str) -> float:
    return float(field(node, key, float, int))


def _numbers(items: Any) -> Floats:
    return np.array(expect(read_values(expect([items], list)[0]), float, int), dtype=np.float64)


def _read_space(nodes: list[Any], rows: Table, group_names: list[Any]) -> FeatureSpace:
    """The kernels trust the ranges, scales and levels, so they are checked here."""
    features: list[Feature] = []
    sentinels, seen = dict[int, Floats](), dict[int, Floats]()
    for at, (node, basic) in enumerate(
        zip(nodes, read_features(nodes, rows.n_columns), strict=True)
    ):
        feature = replace(
            basic,
            centre=_number(node, "centre"),
            whole=field(node, "whole", bool),
            places=field(node, "places", int, _NULL),
        )
        features.append(feature)
        column = feature.columns[0]
        if feature.name not in (*group_names, rows.labels[column]):
            raise Damage(f"{feature.name!r} is the name of neither its column nor a group")
        sizes = [feature.low, feature.high, feature.centre, feature.scale]
        if not (np.isfinite(sizes).all() and feature.scale > 0):
            raise Damage(f"{feature.name!r} needs a finite range and centre, and a positive scale")
        if max(abs(feature.places or 0), abs(field(node, "decimals", int))) > _MOST_DECIMALS:
            raise Damage(f"{feature.name!r} has too many decimals")
        if (feature.kind is Kind.NUMBER) == bool(feature.levels):
            raise Damage(f"{feature.name!r} must have levels unless it is a number")
        if feature.levels:
            codes = _positions(field(node, "seen", list), len(feature.levels))
            _positions([int(feature.low), int(feature.high)], len(feature.levels))
            seen[at] = np.unique(codes).astype(np.float64)
        if field(node, "sentinels", list):
            sentinels[at] = _numbers(node["sentinels"])
    space = FeatureSpace(rows, features, group_names)
    space.restore(sentinels, seen, np.array([node["decimals"] for node in nodes]))
    return space


def _read_inferred(node: dict[str, Any], n_features: int) -> InferredLimits:
    inferred = InferredLimits(
        fixed={at: str(what) for at, what in field(node, "fixed", list)},
        rising=field(node, "rising", list),
        steps={at: float(step) for at, step in field(node, "steps", list)},
        values={at: _numbers(values) for at, values in field(node, "values", list)},
    )
    named = [*inferred.fixed, *inferred.rising, *inferred.steps, *inferred.values]
    for link in field(node, "links", list):
        features, follower = field(link, "features", list), field(link, "follower", int, _NULL)
        formula, rules = field(link, "formula", str, _NULL), expect(field(link, "rules", list), str)
        inferred.links.append(Link(tuple(features), follower, formula, tuple(rules)))
        named += [*features, follower or 0]
    _positions(named, n_features)
    return inferred


def _read_combination(node: Any, space: FeatureSpace) -> tuple[tuple[int, ...], Floats]:
    features = tuple(_positions(field(node, "features", list), len(space.features)).tolist())
    seen = read_part(node, "seen", read_table).to_floats()
    if seen.shape[1] != len(features) or not len(seen):
        raise Damage("'seen' needs rows, and a column for each feature")
    for at, codes in zip(features, seen.T, strict=True):
        if at in space.seen and not np.isin(codes, [*space.seen[at], -1, np.inf]).all():
            raise Damage(f"{space.features[at].name!r} has no such level")
    return features, seen


def _read_outputs(node: Any, rows: Table, classes: NDArray[Any] | None) -> Judged:
    positions = _positions(read_part(node, "rows", read_column), len(rows))
    predicted = read_part(node, "predicted", read_column)
    tables = {
        key: read_part(node, key, read_table).to_floats()
        for key in ("scores", "probabilities")
        if key in node
    }
    shape = len(positions), 0 if classes is None else len(classes)
    is_aligned = len(predicted) == len(positions) and all(t.shape == shape for t in tables.values())
    if not is_aligned or ("scores" in tables) == (classes is None):
        raise Damage("each of its rows needs a prediction, and a score for each class")
    predicted = predicted.astype(np.float64) if classes is None else _positions(predicted, shape[1])
    return Judged(rows.take(positions), Verdict(predicted, **tables))
