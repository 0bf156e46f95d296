"""A generated credit table, and its models."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from bench.peers.case import Case
from bench.peers.relations.actions import LINKS, NAMES

KINDS = "linear", "boosting"
_ROWS = 6000
_EFFECTS = {  # on the log-odds, of one standard deviation
    "years_in_job": 0.15,
    "years_since_arrears": 0.3,
    "savings": 0.15,
    "card_use": -0.3,
    "loan_use": -0.1,
    "bureau_score": 1.2,
    "inquiries": -0.5,
    "late_payments": -0.7,
    "oldest_account": 0.4,
    "write_offs": -0.6,
}


def table() -> tuple[pd.DataFrame, np.ndarray]:
    random = np.random.default_rng(0)
    columns = {"age": random.integers(21, 70, _ROWS)}
    log_odds = 0.02 * (columns["age"] - 45)
    for amount, effect in _EFFECTS.items():
        values = random.uniform(0, 7 if amount.startswith("years") else 100, _ROWS)
        nested = [name for name in NAMES if name.startswith(f"{amount}_geq_")]
        columns |= {name: values >= int(name.rpartition("_")[2]) for name in nested}
        log_odds += effect * (values - values.mean()) / values.std()
    for with_balance, accounts in LINKS.items():
        columns[accounts] = random.binomial(4, 0.5, _ROWS)
        columns[with_balance] = random.binomial(columns[accounts], 0.5)
        # An open account helps and a balance hurts, so an answer gains by ignoring the link.
        log_odds += 0.15 * columns[accounts] - 0.35 * columns[with_balance]
    repaid = log_odds + random.logistic(size=_ROWS) > 0
    return pd.DataFrame(columns)[NAMES].astype(np.int64), repaid.astype(np.int64)


def make(kind: str) -> tuple[Case, Any]:
    """The case, which holds every refused row, and the model as its user would hold it."""
    X, y = table()
    if kind == "linear":
        model = LogisticRegression(max_iter=2000).fit(X, y)
    else:
        model = HistGradientBoostingClassifier(max_iter=60, max_depth=4, random_state=0).fit(X, y)
    on_arrays = deepcopy(model)
    del on_arrays.feature_names_in_
    train, columns = X.to_numpy(np.float64), list(range(len(NAMES)))
    refused = train[model.predict(X) == 0]
    case = Case(
        name=f"credit-{kind}",
        kind=kind,
        classifier=on_arrays,
        names=NAMES,
        train=train,
        labels=y,
        rows=refused,
        targets=np.ones(len(refused), np.int64),
        numbers=columns,
        mean=np.zeros(len(NAMES)),
        scale=np.ones(len(NAMES)),
        whole=columns,
    )
    return case, model
