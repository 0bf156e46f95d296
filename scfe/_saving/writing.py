"""From a fitted explainer to its file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from scfe._engine.fitted import Fitted
from scfe._engine.snapshot import ModelSnapshot
from scfe._features.space import FeatureSpace
from scfe._infer.limits import InferredLimits
from scfe._process import restoring
from scfe._rows import evenly_spaced
from scfe._rules.constraints import Constraints
from scfe._rules.formula import related_feature
from scfe._saving.archive import write_archive
from scfe._saving.options import write_options
from scfe._storage.features import write_feature
from scfe._storage.tables import write_column, write_table
from scfe._storage.values import storing, write_value, write_values
from scfe._tables.table import Table
from scfe._typing import Ints


@restoring()
def write_explainer(
    path: str | os.PathLike[str], fitted: Fitted, options: Mapping[str, Any]
) -> None:
    training, space, snapshot = fitted.training, fitted.space, fitted.snapshot
    stored_options = write_options(options)
    snapshot.check_unchanged()
    scored = evenly_spaced(len(training.rows), len(fitted.sample))
    medians = training.kept.medians()
    with storing("the model's classes"):
        classes = None if fitted.oracle.classes is None else write_column(fitted.oracle.classes)
    document = {
        "options": stored_options,
        "features": [_write_feature(space, at, medians) for at in range(len(space.features))],
        "one_hot_groups": write_values(space.group_names),
        "inferred": _write_inferred(fitted.training.inferred),
        "combinations": _write_combinations(fitted),
        "n_training_rows": training.kept.n_rows,
        "rows": write_table(training.rows.native),
        "groups": write_column(training.groups),
        "order": write_column(training.order),
        "classes": classes,
        "models": [
            _write_outputs(each, training.rows, scored) for each in (snapshot, *snapshot.further)
        ],
    }
    write_archive(path, document)


def _write_feature(space: FeatureSpace, at: int, medians: Mapping[int, float]) -> dict[str, Any]:
    feature = space.features[at]
    node = {
        "range": [float(feature.low), float(feature.high)],
        "centre": feature.centre,
        "whole": feature.whole,
        "places": feature.places,
        "decimals": space.precision[at],
        "median": medians.get(at),
        "sentinels": space.sentinels.get(at, np.empty(0)).tolist(),
        "seen": space.seen[at].astype(int).tolist() if at in space.seen else None,
    }
    return dict(write_feature(feature) | write_value(node))


def _write_inferred(inferred: InferredLimits) -> Any:
    links = [
        {
            "features": list(link.features),
            "follower": link.follower,
            "formula": link.formula,
            "rules": list(link.rules),
        }
        for link in inferred.links
    ]
    node = {
        "fixed": [[at, what] for at, what in inferred.fixed.items()],
        "rising": inferred.rising,
        "steps": [[at, step] for at, step in inferred.steps.items()],
        "values": [[at, values.tolist()] for at, values in inferred.values.items()],
        "links": links,
    }
    return write_value(node)


def _write_combinations(fitted: Fitted) -> list[dict[str, Any]]:
    """Those of all the training rows, which a sample would not show."""
    own = fitted.settings.constraints or Constraints()
    sets = [
        [related_feature(fitted.space, name, "combinations") for name in names]
        for names in own.combinations
    ]
    links = fitted.training.inferred.links
    sets += [list(link.features) for link in links if link.follower is None]
    return [
        {"features": write_values(each.features), "seen": write_table(each.seen)}
        for each in map(fitted.training.kept.combination, sets)
    ]


def _write_outputs(snapshot: ModelSnapshot, rows: Table, positions: Ints) -> dict[str, Any]:
    """What a model says of those rows that it can score."""
    verdict = snapshot.oracle.judge(snapshot.space.for_model(rows.take(positions)), trial=True)
    usable = verdict.is_usable
    tables = {"scores": verdict.scores, "probabilities": verdict.probabilities}
    return {
        "rows": write_column(positions[usable]),
        "predicted": write_column(verdict.predicted[usable]),
        **{key: write_table(table[usable]) for key, table in tables.items() if table is not None},
    }
