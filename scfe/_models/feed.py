"""Tables in the form that an estimator was fitted on."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.compose import ColumnTransformer

from scfe._libraries import comes_from, is_instance, optional_module
from scfe._models.unwrap import Parts, branches
from scfe._tables.table import Table


def is_frame(data: Any) -> bool:
    return nw.dependencies.is_into_dataframe(data)


def is_pandas(data: Any) -> bool:
    return is_instance(data, "pandas", "DataFrame")


def booster_of(estimator: Any) -> Any:
    """The Booster inside an XGBoost or LightGBM estimator. Anything else is its own."""
    if comes_from(estimator, "xgboost") and hasattr(estimator, "get_booster"):
        return estimator.get_booster()
    return getattr(estimator, "booster_", estimator)


@dataclass(frozen=True)
class Feed:
    """Hands tables shaped like the training table to a model, which may know them otherwise.

    `columns` has the table's position of each of the model's inputs. It is −1 for one that the
    table lacks, which a ColumnTransformer allows of the columns that it drops.
    """

    parts: Parts
    columns: tuple[int, ...]
    select: bool = False  # whether to pick `columns` out of a frame
    strip: bool = False  # whether to turn a frame into an array

    @classmethod
    def of(cls, parts: Parts, table: Table) -> Feed:
        """Match `table` to the model's inputs, by name if both have names, or raise."""
        first, everything = parts.first, tuple(range(table.n_columns))
        known = _fitted_names(first)
        if known is not None and table.names is not None:
            columns = _positions(known, table.names, first)
            select = columns != everything and not isinstance(first, ColumnTransformer)
            return cls(parts, columns, select=select)
        width = len(known) if known is not None else _fitted_width(first)
        if len(table.row_shape) == 1 and width not in (None, table.n_columns):
            raise ValueError(
                f"The model was fitted on {width} features, but X has {table.n_columns}. "
                "Pass the columns that the model takes, without the label."
            )
        nameless = width is not None and comes_from(first, "sklearn")
        strip = nameless and all(isinstance(name, str) for name in table.names or [0])
        return cls(parts, everything, strip=strip)

    def table(self, table: Table) -> Any:
        """What the whole model takes: a copy, since a step may work in place."""
        data = (table.select(np.array(self.columns)) if self.select else table).copy().native
        if self.strip:
            data = data.to_numpy(copy=True) if is_pandas(data) else data.to_numpy(writable=True)
        return _adapted(data, self.parts.first)

    def inputs(self, table: Table) -> Any:
        """What the final estimator takes."""
        data = self.table(table)
        for step in self.parts.steps:
            data = step.transform(data)
        return _adapted(data, self.parts.estimator)


def _fitted_names(estimator: Any) -> list[str] | None:
    if comes_from(estimator, "lightgbm"):
        names = booster_of(estimator).feature_name()
        return None if names == [f"Column_{i}" for i in range(len(names))] else list(names)
    if comes_from(estimator, "xgboost"):
        names = booster_of(estimator).feature_names
    else:
        names = getattr(estimator, "feature_names_in_", None)
    return None if names is None else list(names)


def _fitted_width(estimator: Any) -> int | None:
    for method in ("num_features", "num_feature"):  # the two libraries' Boosters
        if hasattr(estimator, method):
            return int(getattr(estimator, method)())
    return getattr(estimator, "n_features_in_", None)


def _positions(known: list[str], names: Sequence[Hashable], first: Any) -> tuple[int, ...]:
    labels = [str(name) for name in names]
    if comes_from(first, "lightgbm"):
        labels = [label.replace(" ", "_") for label in labels]
    position = {label: index for index, label in enumerate(labels)}
    needed = known
    if isinstance(first, ColumnTransformer):
        needed = [known[i] for _, _, inputs in branches(first) for i in inputs]
    absent = [name for name in dict.fromkeys(needed) if name not in position]
    if absent:
        raise ValueError(
            f"X lacks {len(absent)} of the columns that the model was fitted on, such as "
            f"{absent[0]!r}. Pass the columns that the model takes."
        )
    return tuple(position.get(name, -1) for name in known)


def _adapted(data: Any, estimator: Any) -> Any:
    """Put `data` in a container that `estimator` takes without a warning or a crash."""
    if comes_from(estimator, "lightgbm") and is_frame(data) and not is_pandas(data):
        # LightGBM can abort the process on an Arrow column of categories.
        frame = nw.from_native(data, eager_only=True)
        if not all(kind.is_numeric() or kind == nw.Boolean for kind in frame.schema.dtypes()):
            return frame.to_pandas()
        data = frame.to_numpy()
    if not isinstance(data, np.ndarray) or data.ndim != 2:
        return data
    names = getattr(estimator, "feature_names_in_", None)
    if names is None or len(names) != data.shape[1]:
        return data
    if "pandas" in sys.modules or find_spec("pandas"):
        return optional_module("pandas", "cli").DataFrame(data, columns=names, copy=False)
    if "polars" in sys.modules:
        return sys.modules["polars"].DataFrame(data, schema=list(names), orient="row")
    return data
