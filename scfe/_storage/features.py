"""Features in a file."""

from __future__ import annotations

from typing import Any

import numpy as np

from scfe._features.feature import Feature, Kind
from scfe._storage.values import (
    Damage,
    expect,
    field,
    inside,
    one_of,
    read_value,
    read_values,
    storing,
    write_value,
    write_values,
)

_KINDS = {"number": Kind.NUMBER, "ordinal": Kind.ORDINAL, "category": Kind.CATEGORY}
_KIND_WORDS = {kind: word for word, kind in _KINDS.items()}


def write_feature(feature: Feature) -> dict[str, Any]:
    with storing(f"feature {feature.name!r}"):
        node = {
            "name": write_value(feature.name),
            "kind": _KIND_WORDS[feature.kind],
            "columns": write_values(feature.columns),
            "levels": write_values(feature.levels),
            "scale": write_value(float(feature.scale)),
        }
    if feature.kind is Kind.NUMBER and not np.isnan(feature.low):
        node["range"] = write_values([float(feature.low), float(feature.high)])
    if feature.states:
        node["states"] = [write_values(pair) for pair in feature.states]
    return node


def read_features(nodes: list[Any], width: int) -> tuple[Feature, ...]:
    features = []
    for position, node in enumerate(nodes):
        with inside(f"features[{position}]"):
            columns = tuple(expect(field(node, "columns", list), int))
            if not columns or not all(0 <= column < width for column in columns):
                raise Damage(f"'columns' must be positions among the {width:,} columns")
            name = read_value(field(node, "name"))
            levels = tuple(read_values(field(node, "levels", list)))
            hash((name, levels))
            if len(levels) < len(columns) > 1:
                raise Damage("a one-hot group needs a level for each column")
            kind, scale = one_of(field(node, "kind"), _KINDS), field(node, "scale", float, int)
            low, high = _read_pair(node["range"]) if "range" in node else (np.nan, np.nan)
            states = tuple(map(_read_pair, expect([node.get("states", [])], list)[0]))
            if states and (len(states) != len(columns) or any(off == on for off, on in states)):
                raise Damage("'states' needs two different values for each column")
            features.append(
                Feature(
                    name,
                    columns,
                    kind,
                    levels,
                    low=low,
                    high=high,
                    scale=float(scale),
                    states=states,
                )
            )
    return tuple(features)


def _read_pair(node: Any) -> tuple[float, float]:
    pair = expect(read_values(expect([node], list)[0]), float, int)
    if len(pair) != 2 or not pair[0] <= pair[1]:
        raise Damage("a range or a column's states must be two rising numbers")
    return float(pair[0]), float(pair[1])
