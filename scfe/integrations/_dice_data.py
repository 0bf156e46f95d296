"""DiCE's data interface as scfe's training table and constraints.

DiCE keeps categories as text and numbers in 32 bits. The model knows them as they were, and the
query rows are the only witness of that.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from scfe._rules.constraints import Constraints


def query_rows(data: Any, query_instances: Any) -> Any:
    """DiCE's forms of query as one frame, in the training columns' order."""
    if isinstance(query_instances, pd.DataFrame | dict):
        query_instances = [query_instances]
    if not isinstance(query_instances, Iterable):
        raise TypeError(f"query_instances must be a DataFrame, not {query_instances!r:.60}.")
    parts = [
        pd.DataFrame([part]) if isinstance(part, dict) else data.query_instance_to_df(part)
        for part in query_instances
    ]
    if not sum(map(len, parts)):
        raise ValueError("query_instances has no rows.")
    rows = pd.concat(parts)
    for name in rows.columns:
        if name not in data.feature_names:
            raise ValueError(f"query_instances has the column {name!r}, which is no feature.")
    for name in data.feature_names:
        if name not in rows.columns:
            raise ValueError(f"query_instances lacks the feature {name!r}.")
    # A query that happens to hold whole numbers must not confine its answers to them.
    fractional = {
        name: np.float64
        for name in data.continuous_feature_names
        if data.data_df[name].dtype.kind == "f" and rows[name].dtype.kind in "iu"
    }
    return rows[data.feature_names].astype(fractional)


def level_lookup(data: Any, rows: Any) -> dict[str, dict[str, Any]]:
    """For each categorical feature, the level behind each of DiCE's texts."""
    return {
        name: _levels(name, data.data_df[name].cat.categories, rows[name])
        for name in data.categorical_feature_names
    }


def _levels(name: str, texts: Iterable[str], query: Any) -> dict[str, Any]:
    is_category = isinstance(query.dtype, pd.CategoricalDtype)
    witnesses = (query.cat.categories if is_category else query.drop_duplicates()).tolist()
    known = {str(level): level for level in witnesses}
    try:
        # DiCE turns a missing cell into "nan", which must never be proposed.
        return {
            text: known[text] if text in known else _parsed(text, witnesses[0])
            for text in texts
            if text in known or text not in ("nan", "<NA>")
        }
    except (KeyError, ValueError) as error:
        raise ValueError(
            f"query_instances holds {witnesses[0]!r} for {name!r}, but the training levels are of "
            f"another type, such as {next(iter(texts))!r}. Use the training table's dtypes."
        ) from error


def _parsed(text: str, witness: Any) -> Any:
    if isinstance(witness, bool | np.bool_):
        return {"True": True, "False": False}[text]
    if isinstance(witness, int | np.integer):
        return int(text.removesuffix(".0"))
    return float(text) if isinstance(witness, float | np.floating) else text


def with_all_levels(rows: Any, levels: Mapping[str, Mapping[str, Any]]) -> Any:
    """The rows, with category dtypes that can hold every training level."""
    rows = rows.copy()
    for name, lookup in levels.items():
        if isinstance(rows[name].dtype, pd.CategoricalDtype):
            held = rows[name].cat.categories
            lacking = [level for level in lookup.values() if level not in held]
            rows[name] = rows[name].cat.add_categories(lacking)
    return rows


def training_table(data: Any, rows: Any, levels: Mapping[str, Mapping[str, Any]]) -> Any:
    """The training rows in the query's dtypes, but for those with a missing level."""
    table = data.data_df[data.feature_names].reset_index(drop=True)
    for name, lookup in levels.items():
        table = table[table[name].isin(list(lookup))]
    columns = {}
    for name, column in table.items():
        if name in levels:
            columns[name] = column.astype(object).map(levels[name]).astype(rows[name].dtype)
        elif column.dtype.kind == "f" and rows[name].dtype != np.float32:
            # By way of its shortest text, float32's 0.1 becomes float64's 0.1 again.
            columns[name] = column.to_numpy().astype(str).astype(np.float64)
        else:
            columns[name] = column.astype(np.int64) if column.dtype.kind == "i" else column
    return pd.DataFrame(columns, index=table.index)


def constraints_for(
    data: Any, levels: Mapping[str, Mapping[str, Any]], permitted_range: Any, features_to_vary: Any
) -> Constraints:
    """The call's ranges over the data interface's own, with its declared precisions."""
    data.check_features_to_vary(features_to_vary)
    observed, _ = data.get_features_range()
    # DiCE fills in the training range, which is scfe's default too, but there forces no move.
    declared = {
        name: span
        for name, span in data.permitted_range.items()
        if list(span) != list(observed[name])
    }
    ranges = {**declared, **(permitted_range or {})}
    varied = data.feature_names if features_to_vary == "all" else features_to_vary
    precisions = data.continuous_features_precision or {}
    return Constraints(
        immutable=[name for name in data.feature_names if name not in varied],
        bounds={name: tuple(span) for name, span in ranges.items() if name not in levels},
        allowed={
            name: [levels[name].get(str(level), level) for level in span]
            for name, span in ranges.items()
            if name in levels
        },
        multiple_of={name: float(f"1e{-digits}") for name, digits in precisions.items()},
    )
