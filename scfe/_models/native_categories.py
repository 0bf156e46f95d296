"""Estimators that take categories themselves, and the codes that they give them."""

from __future__ import annotations

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from scfe._libraries import comes_from
from scfe._models.feed import booster_of, is_frame, is_pandas
from scfe._typing import Floats


def categorical_inputs(estimator: Any) -> list[int]:
    """The positions of the inputs that an estimator splits as categories."""
    if comes_from(estimator, "xgboost"):
        kinds = booster_of(estimator).feature_types or []
        return [position for position, kind in enumerate(kinds) if kind == "c"]
    if comes_from(estimator, "lightgbm"):
        dump = booster_of(estimator).dump_model(num_iteration=1)
        infos = (dump["feature_infos"].get(name, {}) for name in dump["feature_names"])
        return [position for position, info in enumerate(infos) if info.get("values")]
    mask = getattr(estimator, "is_categorical_", None)
    return [] if mask is None else np.flatnonzero(mask).tolist()


def as_numbers(data: Any, estimator: Any) -> Floats:
    """An estimator's input as a dense float64 matrix, in the order that it was given."""
    if comes_from(data, "scipy"):
        return np.asarray(data.toarray(), dtype=np.float64)
    if getattr(estimator, "is_categorical_", None) is not None:
        # Histogram boosting encodes its categories itself, and moves them to the front.
        order = np.argsort(~estimator.is_categorical_, kind="stable")
        return np.asarray(estimator._preprocess_X(data, reset=False)[:, np.argsort(order)], float)
    if not is_frame(data):
        return np.asarray(data, dtype=np.float64).reshape(len(data), -1)
    if comes_from(estimator, "xgboost") or comes_from(estimator, "lightgbm"):
        data = _with_codes(data, booster_of(estimator))
    if is_pandas(data):
        return np.asarray(data.to_numpy(dtype=np.float64, na_value=np.nan))
    return np.asarray(nw.from_native(data).select(nw.all().cast(nw.Float64)).to_numpy())


def _with_codes(data: Any, booster: Any) -> Any:
    frame = nw.from_native(data, eager_only=True)
    kinds = enumerate(frame.schema.dtypes())
    positions = [position for position, kind in kinds if kind in (nw.Categorical, nw.Enum)]
    if not positions:
        return data
    columns = []
    for position, levels in zip(positions, _fitted_levels(booster, positions), strict=True):
        column = frame[:, position]
        levels = column.cat.get_categories().to_list() if levels is None else levels
        code = {level: index for index, level in enumerate(levels)}
        codes = np.array([code.get(cell, np.nan) for cell in column.to_list()], dtype=np.float64)
        columns.append(nw.new_series(column.name, codes, backend=frame.implementation))
    return frame.with_columns(*columns).to_native()


def _fitted_levels(booster: Any, positions: list[int]) -> list[Any]:
    """The levels of each category column in order of code, or None where none were stored."""
    if comes_from(booster, "lightgbm"):
        return booster.pandas_categorical or [None] * len(positions)
    stored = xgboost_levels(booster)
    return [stored.get(position) for position in positions]


def xgboost_levels(booster: Any) -> dict[int, list[Any]]:
    """The levels that an XGBoost Booster remembers, by column."""
    try:
        stored = booster.get_categories(export_to_arrow=True)
        columns = [] if stored.empty() else stored.to_arrow()
    except (AttributeError, ImportError):  # XGBoost before 3.1, or no pyarrow
        return {}
    return {
        position: levels.to_pylist()
        for position, (_, levels) in enumerate(columns)
        if levels is not None and not _garbled(levels)
    }


def _garbled(levels: Any) -> bool:
    """XGBoost 3.2 cuts text that is not ASCII in the wrong places."""
    return "string" in str(levels.type) and not levels.buffers()[-1].to_pybytes().isascii()
