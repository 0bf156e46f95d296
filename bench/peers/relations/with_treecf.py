"""treecf, whose rules read only the final row.

Its genetic search takes any linear rule, so it gets one explainer a row, with that row's values
written into the links and the side effect. Its exact search refuses such rules. It gets the nested
columns alone and a fixed age, and the age of its answer is worked out afterwards.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import treecf

from bench.peers.case import Case
from bench.peers.relations.actions import DOWN, IMMUTABLE, LINKS, NAMES, NESTED, UP, YEARS, aged
from bench.peers.timing import Method

_SECONDS_A_ROW = 1.0
_F = {name: f"f{at}" for at, name in enumerate(NAMES)}  # its names for an array's columns
_NEIGHBOURS = [(_F[lower], _F[higher]) for group in NESTED for lower, higher in pairwise(group)]
_APPROVED = treecf.Target.raw(op=">=", value=1e-9)


def fit(case: Case, setting: str) -> Method:
    explain_row = {"genetic": _genetic, "exact": _exact}[setting](case)

    def explain(rows: np.ndarray, _: np.ndarray) -> np.ndarray:
        got = explain_row(rows[0])
        if isinstance(got, treecf.Infeasible):
            return np.full_like(rows, np.inf if got.proof == "certified" else np.nan)
        # It may stop at a split, halfway between whole numbers, where the half itself goes left.
        return aged(rows, np.ceil(got.x_cf[None] - 0.5))

    return Method(explain, 1)


def _genetic(case: Case) -> Callable[[np.ndarray], Any]:
    # This search moves through fractions, which `Implies` would let pass.
    rules = _own_limits(case)
    rules += [treecf.Linear({higher: 1, lower: -1}, "<=", 0) for lower, higher in _NEIGHBOURS]
    costs = _costs(case)
    trees = treecf.Explainer(case.classifier, **costs).ir  # so that the model is read only once

    def explain(row: np.ndarray) -> Any:
        explainer = treecf.Explainer(trees, constraints=rules + _links(row), **costs)
        return explainer.explain(row, _APPROVED, "genetic", _SECONDS_A_ROW, seed=0)

    return explain


def _exact(case: Case) -> Callable[[np.ndarray], Any]:
    rules = [*_own_limits(case), treecf.Freeze(_F["age"])]
    for lower, higher in _NEIGHBOURS:
        rules.append(treecf.Implies(treecf.Equals(higher, 1.0), treecf.Equals(lower, 1.0)))
    whole = {_F[name]: "integer" for name in UP + DOWN}
    explainer = treecf.Explainer(
        case.classifier, constraints=rules, value_policy=whole, **_costs(case)
    )
    # A warm start can come back as the answer with its fractions, and so slip past `Implies`.
    return lambda row: explainer.explain(row, _APPROVED, "exact", _SECONDS_A_ROW, warm_start=False)


def _costs(case: Case) -> dict[str, Any]:
    """Its cost is ℓ1. Over variances, that is the squared distance of any steps of 1."""
    return {"normalizers": case.train.var(axis=0), "weights": {_F["age"]: 0.0}}


def _own_limits(case: Case) -> list[Any]:
    highest = dict(zip(NAMES, case.train.max(axis=0), strict=True))
    rules = [treecf.Freeze(_F[name]) for name in IMMUTABLE]
    rules += [treecf.Range(_F[name], 0, highest[name]) for name in UP + DOWN]
    rules += [treecf.Monotone(_F[name], "increase") for name in UP]
    return rules + [treecf.Monotone(_F[name], "decrease") for name in DOWN]


def _links(row: np.ndarray) -> list[Any]:
    def on_moves(weights: dict[str, int], op: str) -> Any:
        start = sum(weight * row[NAMES.index(name)] for name, weight in weights.items())
        return treecf.Linear({_F[name]: weight for name, weight in weights.items()}, op, start)

    rules = [on_moves({follows: 1, leads: -1}, "<=") for leads, follows in LINKS.items()]
    return [*rules, on_moves({"age": -1} | YEARS, "==")]
