"""Each model under each option. It uses public names only, so that any build can run it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_wine
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import scfe
from bench.models.kinds import KINDS
from bench.peers.cases import fit_briefly, loans

_ROWS, _SLOW_ROWS = 60, 12
_ESTIMATORS = {
    "linear": LogisticRegression(max_iter=1000),
    "network": MLPClassifier((20, 20), max_iter=150, random_state=0),
    "forest": RandomForestClassifier(20, max_depth=6, random_state=0),
    "booster": HistGradientBoostingClassifier(max_iter=40, max_depth=4, random_state=0),
    "ridge": Ridge(),
}
_CLOSEST = {"density": None, "max_changes": 3}
_ON_ANY_TABLE: dict[str, dict[str, Any]] = {
    "defaults": {},
    "closest": _CLOSEST,
    "uncapped": {"density": None},
    "one": {"density": None, "max_changes": 1},
    "fewest": {"max_changes": "fewest"},
    "paper": {"max_changes": 2, "density_weight": 3.0, "continuous": True},
    "floor": {"max_changes": 3, "min_plausibility": 0.3},
    "gmm": {"max_changes": 2, "density": "gmm"},
    "ball": {"density": None, "penalty": scfe.LpBall(1, 2.0)},
    "threshold": {"max_changes": 3, "threshold": 0.8},
    "probability": {**_CLOSEST, "robust": scfe.Robust(probability=0.8)},
    "tolerance": {**_CLOSEST, "robust": scfe.Robust(tolerance=0.2)},
    "both": {"max_changes": 2, "robust": scfe.Robust(probability=0.7, tolerance=0.2)},
    "alternatives": {**_CLOSEST, "n_counterfactuals": 3},
}
_RULES = scfe.Constraints(
    immutable=["region"],
    increase_only=["age"],
    multiple_of={"amount": 100},
    rules=["amount <= 0.6 * income", "months <= 2 * age"],
    combinations=[["job", "home"]],
)
_NARROW = scfe.Constraints(mutable=["months", "utilisation", "home"], max_step={"utilisation": 0.3})
_FILL = scfe.Constraints(fillable=["income", "utilisation"])
_DERIVED = scfe.Constraints(derived={"burden": "amount / income"})
_BY_TABLE: dict[str, dict[str, dict[str, Any]]] = {
    "wine": _ON_ANY_TABLE,
    "loans": _ON_ANY_TABLE
    | {
        "rules": {**_CLOSEST, "constraints": _RULES},
        "rules-density": {"max_changes": 3, "constraints": _RULES},
        "narrow": {**_CLOSEST, "constraints": _NARROW},
        "calls": {**_CLOSEST, "max_model_calls": 200},
        "all": {
            "max_changes": "fewest",
            "constraints": _RULES,
            "robust": scfe.Robust(tolerance=0.1),
            "n_counterfactuals": 2,
        },
    },
    "blanks": {
        "closest": _CLOSEST,
        "fill": {**_CLOSEST, "constraints": _FILL},
        "fill-density": {"max_changes": 2, "constraints": _FILL},
        "fill-fewest": {"density": None, "max_changes": "fewest", "constraints": _FILL},
    },
    "ratio": {
        "derived": {**_CLOSEST, "constraints": _DERIVED},
        "derived-density": {"max_changes": 2, "constraints": _DERIVED},
    },
}
_WITHOUT_PROBABILITIES = "kernel", "own"


class Case(NamedTuple):
    name: str
    model: Any  # a function that trains it, and gives it with its table and labels
    options: dict[str, Any]
    n_rows: int = _ROWS
    target: Any = 1


def all_cases() -> Iterator[Case]:
    for table, by_name in _BY_TABLE.items():
        for kind in ("linear", "network", "forest", "booster", "function"):
            model = partial(_trained, table, kind)
            n_rows = _SLOW_ROWS if kind == "function" else _ROWS
            for name, options in by_name.items():
                if name != "calls" or kind == "function":
                    yield Case(f"{table}/{kind}/{name}", model, options, n_rows)
    for name in ("defaults", "closest", "tolerance"):
        ridge, target = partial(_trained, "loans", "ridge"), scfe.Range(0.7, 0.8)
        yield Case(f"loans/ridge/{name}", ridge, _ON_ANY_TABLE[name], target=target)
    for kind, about in KINDS.items():
        n_rows = _SLOW_ROWS if about.search == "black" else _ROWS
        robust = "tolerance" if kind in _WITHOUT_PROBABILITIES else "probability"
        for name in ("defaults", "closest", "one", robust):
            yield Case(f"kinds/{kind}/{name}", partial(_of_kind, kind), _ON_ANY_TABLE[name], n_rows)


def _table(name: str) -> tuple[pd.DataFrame, np.ndarray]:
    if name == "wine":
        X, cultivar = load_wine(return_X_y=True, as_frame=True)
        return X, cultivar.to_numpy()
    X, y = loans(1500)[:2]
    if name == "blanks":
        columns = ["income", "utilisation"]
        X[columns] = X[columns].mask(np.random.default_rng(0).random((len(X), 2)) < 0.3)
    if name == "ratio":
        X["burden"] = X.amount / X.income
    return X, y.to_numpy(int)


@cache
def _trained(table: str, kind: str) -> tuple[Any, Any, np.ndarray]:
    X, y = _table(table)
    if kind == "function":
        model = _trained(table, "network")[0]
        return lambda rows: model.predict_proba(rows), X, y
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(sparse_output=False),
    )
    return fit_briefly(make_pipeline(columns, clone(_ESTIMATORS[kind])), X, y), X, y


@cache
def _of_kind(kind: str) -> tuple[Any, Any, np.ndarray]:
    X, y = _table("loans")
    if KINDS[kind].takes_array:
        X = StandardScaler().fit_transform(X.select_dtypes("number"))
    return KINDS[kind].make(X, y), X, y
