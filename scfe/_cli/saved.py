"""A saved explainer in place of the training table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scfe._cli.settings import CONSTRAINTS, EXPLAINER
from scfe._cli.sheets import Sheet
from scfe._explainer.explainer import Explainer
from scfe._models.adapter import Schema
from scfe._robust import Robust
from scfe._rules.constraints import Constraints
from scfe._rules.policy import read_policy
from scfe._saving.reading import SavedExplainer
from scfe._tables.names import name_list


def as_training(
    saved: SavedExplainer, explainer: Explainer, schema: Schema, rows: Sheet | None
) -> tuple[Sheet, Schema]:
    """Its samples, whose types and levels say how to read the rows."""
    sample, space = saved.rows, saved.space
    names = list(map(str, sample.labels))
    if sample.names is None and rows is not None:
        if len(rows.header) != len(names):
            raise ValueError(
                f"{saved.source} has no column names and takes {len(names)} columns in order, but "
                f"{rows.path} gives {len(rows.header)}."
            )
        names = rows.header
    if isinstance(sample.native, pd.DataFrame):
        columns = [cells.reset_index(drop=True) for _, cells in sample.native.items()]
    else:
        columns = [pd.Series(sample.column(at)) for at in range(sample.n_columns)]
    for feature, decimals in zip(space.features, space.precision, strict=True):
        cells = columns[feature.columns[0]]
        if decimals == 0 and cells.dtype == np.float64 and cells.hasnans:  # as in a CSV file
            columns[feature.columns[0]] = cells.astype("Int64").astype(object).where(cells.notna())

    used = {*feature_columns(saved), *map(str, explainer._fitted.snapshot.fixed_columns)}
    blank = set(map(str, sample.names or ())) - used
    unused = {at for at, name in enumerate(schema.names or ()) if name in blank}
    return Sheet(Path(saved.source), names, columns), replace(schema, unused=schema.unused | unused)


def feature_columns(saved: SavedExplainer) -> Sequence[str]:
    names = saved.rows.names
    return [str(names[at]) for each in saved.space.features for at in each.columns] if names else []


def reading_settings(saved: SavedExplainer) -> dict[str, Any]:
    """Those of its options that also decide how a table is read, and which target is needed."""
    continuous = saved.options["continuous"]
    return {
        "label": None,
        "policy": read_policy(saved.options["policy"]),
        "categorical": list(map(str, name_list("categorical", saved.options["categorical"]))),
        "continuous": () if isinstance(continuous, bool) else name_list("continuous", continuous),
    }


def check_agrees(saved: Explainer, asked: Explainer, settings: dict[str, Any], path: Path) -> None:
    """One file of settings may serve `scfe fit` and later commands, but it cannot change them."""
    ours, theirs = (_comparable(each) for each in (saved, asked))
    given = {**settings, **{f"robust {key}": value for key, value in settings["robust"].items()}}
    for key, value in ours.items():
        if key in given and given[key] not in ((), {}) and value != theirs[key]:
            raise ValueError(
                f"{path} was fitted with {key} = {value!r}, and cannot take {theirs[key]!r}. Run "
                "scfe fit again, or give the training table in its place."
            )


def _comparable(explainer: Explainer) -> dict[str, Any]:
    options = explainer.get_params(deep=False)
    constraints, robust = options["constraints"] or Constraints(), options["robust"] or Robust()
    values = {key: options[key] for key in EXPLAINER if key != "n_threads"}
    return {
        **{
            key: list(value) if isinstance(value, tuple) else value for key, value in values.items()
        },
        **{key: getattr(constraints, key) for key in CONSTRAINTS},
        "policy": read_policy(options["policy"]),
        "robust probability": robust.probability,
        "robust tolerance": robust.tolerance,
    }
