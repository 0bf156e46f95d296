"""Checks at `fit` for relations that the training rows do not keep to."""

from __future__ import annotations

import warnings

import numpy as np

from scfe._rules.relations import Relations
from scfe._rules.rule import Derived, Rule
from scfe._typing import Bools, Floats

_MOST_ROWS = 20_000
# The shares of rows past which a warning is worth its noise.
_CONTRADICTED, _OFTEN_BROKEN = 0.01, 0.2
_MISTAKEN = 0.5  # a formula that misses more rows is not that of the column
# A stored ratio is often rounded. This much of its size, or of its column's, is no contradiction.
_ROUNDED = 0.01


def check_relations(relations: Relations, codes: Floats) -> None:
    """Check each formula on the training rows, as they stand."""
    rows = codes[:: -(-len(codes) // _MOST_ROWS)]
    for relation in relations.stated:
        if isinstance(relation, Derived):
            own = rows[:, relation.feature]
            values = relation.column.codes(relation.expression(rows, rows))
            known = ~np.isnan(own + values)
            room = _ROUNDED * np.maximum(np.abs(own), own[known].std() if known.any() else 0)
            is_contradicted = (np.abs(own - values) > room)[known]
            if is_contradicted.any() and is_contradicted.mean() > _MISTAKEN:
                raise ValueError(
                    f"{is_contradicted.mean():.0%} of the training rows contradict the derived "
                    f"column `{relation.text}`, so its answers could not exist. Mend the formula."
                )
            _warn(is_contradicted, _CONTRADICTED, "contradict the derived column", relation.text)
        elif isinstance(relation, Rule) and not relation.always and not _is_on_moves(relation):
            _warn(relation.refuses(rows), _OFTEN_BROKEN, "break the rule", relation.text)


def _is_on_moves(rule: Rule) -> bool:
    """A rule that reads the past is about moves, and a training row makes none."""
    return any(cell.operation == "old" for cell in rule.expression.cells)


def _warn(faulty: Bools, most: float, fault: str, text: str) -> None:
    if faulty.any() and faulty.mean() > most:
        warnings.warn(
            f"{faulty.mean():.0%} of the training rows {fault} `{text}`. Check the formula: an "
            "answer that changes one of its columns is held to it.",
            stacklevel=2,
        )
