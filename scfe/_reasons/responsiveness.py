"""The share of a reason's legal values that reach the target with no other change."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from scfe._cells import nearest_listed
from scfe._features.feature import Changes, differs
from scfe._reasons.swaps import Refused, Swaps
from scfe._rows import slices
from scfe._rules.box import Box
from scfe._rules.rules import Rules
from scfe._typing import Bools, Floats, Ints

_MOST_VALUES = 64


def values_to_try(features: Sequence[int], sample: Floats, rules: Rules, box: Box) -> Floats:
    """Codes, as (values, features): a feature's levels or quantiles, or a group's joint values."""
    is_number = rules.embedding.is_number
    if len(features) == 1 and not is_number[features[0]]:
        return box.choices[features[0]][:, None]
    if len(features) == 1 and features[0] in box.choices:
        values = box.choices[features[0]][:, None]
    else:
        values = sample[:, features]
        values = values[~np.isnan(values).any(axis=1)]
    for place, at in enumerate(features):
        column = values[:, place]
        if not is_number[at]:
            values = values[np.isin(column, box.choices[at])]
        elif at not in box.choices:
            column[:] = box.grid.round(rules.in_dtype(column, at), at)
        elif len(features) > 1:
            column[:] = nearest_listed(box.choices[at], column)
    values = values[np.isfinite(values).all(axis=1)]
    values = values[np.lexsort(values.T[::-1])]
    if np.diff(values, axis=0).any(axis=1).sum() >= _MOST_VALUES:
        values = values[np.rint(np.linspace(0, len(values) - 1, _MOST_VALUES)).astype(np.intp)]
    return np.unique(values, axis=0)


def responsiveness(
    refused: Refused,
    rules: Rules,
    box: Box,
    sample: Floats,
    asked: Mapping[tuple[int, ...], Ints],
    most_donors: int,
) -> list[Floats]:
    """For each set of movable features in `asked`, a share for each of its rows."""
    space = refused.requirement.space
    values = {features: values_to_try(features, sample, rules, box) for features in asked}
    counts = {features: np.zeros((2, len(rows))) for features, rows in asked.items()}
    for part in slices(max(map(len, values.values()), default=0), most_donors):
        # No two reasons share a feature, so donor k can hold the k-th value of every one.
        own = refused.codes[:1].repeat(part.stop - part.start, axis=0)
        codes = own.copy()
        for features, tried in values.items():
            codes[: len(tried[part]), features] = tried[part]
        first = refused.table.take(np.zeros(len(own), dtype=np.intp))
        swaps = Swaps(refused, space.decode(first, Changes.between(own, codes)))
        for features, rows in asked.items():
            tried = values[features][part]
            if not len(tried):
                continue
            for block in swaps.blocks(len(rows), len(tried)):
                legal, passes = _are_legal(refused, rules, features, rows[block], tried)
                meets = swaps.responses(features, rows[block], np.arange(len(tried)), passes).meets
                pairs = np.array([meets & passes, legal]).reshape(2, -1, len(tried))
                counts[features][:, block] += pairs.sum(axis=2)
    return [reached / np.maximum(legal, 1) for reached, legal in counts.values()]


def _are_legal(
    refused: Refused, rules: Rules, features: Sequence[int], rows: Ints, tried: Floats
) -> tuple[Bools, Bools]:
    """Which moves keep to the constraints, and which keep to the policy as well."""
    at = np.repeat(rows, len(tried))
    old = refused.codes[at]
    new = old.copy()
    new[:, features] = np.tile(tried, (len(rows), 1))
    needs_rows = rules.relations.has_function
    table = refused.table.take(at) if needs_rows else None
    new = rules.relations.complete(old, new, table)
    moves = differs(old[:, features], new[:, features]).any(axis=1)
    excess = rules.excess(old, new, table)
    n_failed = sum(rule.refuses(new) for rule in rules.relations.policy)
    return moves & (excess == n_failed), moves & (excess == 0)
