"""What a fitted model remembers of its training table.

A CSV file has no types. The model settles whether 007 is a number or a level, and how each
name and level is spelled.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from sklearn import preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer

from scfe._libraries import comes_from
from scfe._models.columns import inspect_columns
from scfe._models.feed import booster_of
from scfe._models.native_categories import xgboost_levels
from scfe._models.steps import ENCODERS
from scfe._models.unwrap import flatten, unwrap
from scfe._tables import as_table

_TAKE_NUMBERS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
    preprocessing.PowerTransformer,
    preprocessing.QuantileTransformer,
)


@dataclass
class Schema:
    """Columns go by position. One that is listed nowhere gets its type from its cells."""

    names: list[str] | None  # None if the model was fitted on an array
    width: int  # 0 if its first step is the user's own, and does not say
    numbers: set[int] = field(default_factory=set)
    levels: dict[int, list[Any]] = field(default_factory=dict)
    categories: set[int] = field(default_factory=set)  # these need pandas' category dtype
    unused: set[int] = field(default_factory=set)

    def words(self) -> list[str]:
        """Text that the tables are likely to hold."""
        levels = (level for column in self.levels.values() for level in column)
        return [*(self.names or ()), *(level for level in levels if isinstance(level, str))]


def schema_of(model: Any) -> Schema:
    first = unwrap(model).first
    if comes_from(first, "xgboost"):
        return _xgboost_schema(booster_of(first))
    if comes_from(first, "lightgbm"):
        return _lightgbm_schema(booster_of(first))
    if not hasattr(first, "n_features_in_"):
        return Schema(None, 0)
    names = getattr(first, "feature_names_in_", None)
    schema = Schema(None if names is None else list(names), first.n_features_in_)
    _learn(schema, _steps(model), range(schema.width))
    no_rows = pd.DataFrame(columns=schema.names or range(schema.width))
    schema.unused = set(inspect_columns(model, as_table(no_rows))[0])
    return schema


def _steps(model: Any) -> list[Any]:
    steps, estimator, _ = unwrap(model)
    if isinstance(estimator, CalibratedClassifierCV):
        return [*steps, *_steps(estimator.calibrated_classifiers_[0].estimator)]
    # Histogram boosting has an encoder of its own for categories.
    return [*steps, *flatten(getattr(estimator, "_preprocessor", None))]


def _learn(schema: Schema, steps: Sequence[Any], columns: Sequence[int]) -> None:
    """Follow `columns` through `steps`, until one shows what they hold or may alter them."""
    if not steps or not len(columns):
        return
    step = steps[0]
    if isinstance(step, ColumnTransformer):
        for name, branch, _ in step.transformers_:
            taken = [columns[position] for position in step._transformer_to_input_indices[name]]
            _learn(schema, flatten(branch), taken)
    elif isinstance(step, ENCODERS) and len(step.categories_) == len(columns):
        for column, levels in zip(columns, step.categories_, strict=True):
            schema.levels[column] = levels.tolist()
    elif isinstance(step, _TAKE_NUMBERS):
        schema.numbers.update(columns)
    elif isinstance(step, SimpleImputer):
        if step.strategy in ("mean", "median"):
            schema.numbers.update(columns)
        elif not isinstance(step.missing_values, str):  # or that text would seem to be unknown
            _learn(schema, steps[1:], columns)


def _xgboost_schema(booster: Any) -> Schema:
    schema = Schema(booster.feature_names, booster.num_features())
    schema.categories = {at for at, kind in enumerate(booster.feature_types or ()) if kind == "c"}
    schema.numbers = set(range(schema.width)) - schema.categories
    schema.levels.update(xgboost_levels(booster))
    return schema


def _lightgbm_schema(booster: Any) -> Schema:
    names = booster.feature_name()
    made_up = names == [f"Column_{position}" for position in range(len(names))]
    schema = Schema(None if made_up else names, len(names))
    # The levels are stored in column order, and only the parameters say for which columns.
    stored = booster.pandas_categorical or []
    listed = re.search(r"^\[categorical_feature: (.*)\]", booster.model_to_string(1), re.MULTILINE)
    columns = sorted(map(int, re.findall(r"\d+", listed[1]))) if listed else []
    if len(columns) == len(stored):
        schema.levels, schema.categories = dict(zip(columns, stored, strict=True)), set(columns)
    if not stored or schema.levels:
        schema.numbers = set(range(schema.width)) - schema.categories
    return schema
