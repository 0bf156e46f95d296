"""A lender's table with every kind of column, and models that no library's version can alter."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

NUMBERS = ["income", "loan", "age", "late"]


def table(n=240):
    """`late` has the code −9, `loan` steps of 500, and `total` follows two other columns."""
    rng = np.random.RandomState(0)  # whose stream never changes
    X = pd.DataFrame(
        {
            "ssn": [f"900-55-{row:05}" for row in range(n)],
            "income": rng.randint(20_000, 90_000, n),
            "loan": 500.0 * rng.randint(4, 60, n),
            "age": rng.randint(19, 70, n),
            "late": np.where(rng.rand(n) < 0.1, -9, rng.randint(0, 12, n)),
            "job": rng.choice(["clerk", "nurse", "owner"], n).astype(object),
            "sex": rng.choice(["f", "m"], n).astype(object),
        }
    )
    X["total"] = X["income"] + X["loan"]
    return X


def points(X):
    gain = X["income"] / 10_000 - X["loan"] / 5_000 + (X["job"] == "owner")
    return np.asarray(gain - 0.125 * X["late"] - 2.2, dtype=float)


def function(X):
    return 1 / (1 + np.exp(-points(X)))


def _pipeline(estimator, X, y):
    steps = make_column_transformer(
        (SimpleImputer(), NUMBERS),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["job", "sex"]),
    )
    return make_pipeline(steps, estimator).fit(X, y)


_WEIGHTS = np.array([1e-4, -2e-4, 0, -0.125, 0, 0, 1, 0, 0])  # those of `points`


def linear(X, intercept=-2.2):
    model = _pipeline(LogisticRegression(tol=1e9), X, np.where(points(X) > 0, "yes", "no"))
    model[-1].coef_, model[-1].intercept_ = _WEIGHTS[None].copy(), np.array([intercept])
    return model


def regressor(X):
    model = _pipeline(LinearRegression(), X, points(X))
    model[-1].coef_, model[-1].intercept_ = _WEIGHTS.copy(), -2.2
    return model


def network(X):
    estimator = MLPClassifier((2,), tol=1e9, n_iter_no_change=1, random_state=0)
    model = _pipeline(estimator, X, np.where(points(X) > 0, "yes", "no"))
    estimator.coefs_ = [np.column_stack([_WEIGHTS, -_WEIGHTS]), np.array([[1.0], [-2.0]])]
    estimator.intercepts_ = [np.array([-2.2, 2.2]), np.zeros(1)]
    return model


def tree(X):
    is_good = (X["income"] > 50_000) & (X["loan"] < 20_000)
    return _pipeline(DecisionTreeClassifier(random_state=0), X, np.where(is_good, "yes", "no"))
