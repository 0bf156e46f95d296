"""treecf, whose rules read only the final row.

Its genetic search takes any linear rule, so it gets one explainer a row, with that row's values
written into the links and the side effect. Its exact search refuses such rules. It gets the nested
columns alone and a fixed age, and the age of its answer is worked out afterwards.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
import treecf

from bench.peers.case import Case
from bench.peers.relations.actions import DOWN, IMMUTABLE, LINKS, NAMES, NESTED, UP, YEARS, aged
from bench.peers.timing import Method

_SECONDS_A_ROW = 1.0
_F = {name: f"f{at}" for at, name in enumerate(NAMES)}  # its names for an array's columns


def fit(case: Case, setting: str) -> Method:
    rules = _shared_rules(case)
    options = {
        # Its cost is ℓ1. Over variances, that is the squared distance of any steps of 1.
        "normalizers": case.train.var(axis=0),
        "weights": {_F["age"]: 0.0},
        "value_policy": {_F[name]: "integer" for name in ["age", *UP, *DOWN]},
    }
    fixed_age = treecf.Explainer(
        case.classifier, constraints=[*rules, treecf.Freeze(_F["age"])], **options
    )
    target = treecf.Target.raw(op=">=", value=1e-9)

    def explain(rows: np.ndarray, _: np.ndarray) -> np.ndarray:
        explainer = fixed_age
        if setting == "genetic":  # from the parsed trees, so that the model is read only once
            explainer = treecf.Explainer(
                fixed_age.ir, constraints=rules + _links(rows[0]), **options
            )
        got = explainer.explain(rows[0], target, setting, time_budget_s=_SECONDS_A_ROW, seed=0)
        if isinstance(got, treecf.Infeasible):
            return np.full_like(rows, np.inf if got.proof == "certified" else np.nan)
        return aged(rows, got.x_cf[None])

    return Method(explain, 1)


def _shared_rules(case: Case) -> list[Any]:
    highest = dict(zip(NAMES, case.train.max(axis=0), strict=True))
    rules = [treecf.Freeze(_F[name]) for name in IMMUTABLE]
    rules += [treecf.Range(_F[name], 0, highest[name]) for name in UP + DOWN]
    rules += [treecf.Monotone(_F[name], "increase") for name in UP]
    rules += [treecf.Monotone(_F[name], "decrease") for name in DOWN]
    for group in NESTED:
        ones = [treecf.Equals(_F[name], 1.0) for name in group]
        rules += [treecf.Implies(higher, lower) for lower, higher in pairwise(ones)]
    return rules


def _links(row: np.ndarray) -> list[Any]:
    def on_moves(weights: dict[str, int], op: str) -> Any:
        start = sum(weight * row[NAMES.index(name)] for name, weight in weights.items())
        return treecf.Linear({_F[name]: weight for name, weight in weights.items()}, op, start)

    rules = [on_moves({follows: 1, leads: -1}, "<=") for leads, follows in LINKS.items()]
    return [*rules, on_moves({"age": -1} | YEARS, "==")]
