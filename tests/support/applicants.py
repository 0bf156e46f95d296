"""A small table of applicants and a pipeline for it, for the command line's tests."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

NUMBERS = ["annual_income", "age", "ratio"]
TEXTS = ["city", "branch"]


def applicants(n=120):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "id": [f"{row:05}" for row in range(n)],
            "annual_income": rng.normal(30_000, 8_000, n).round(2),
            "age": rng.integers(19, 70, n),
            "ratio": rng.uniform(1, 3, n).round(3),
            "city": rng.choice(["Zürich", "São Paulo", "None"], n),
            "branch": rng.choice(["007", "012"], n),
            "owner": rng.random(n) > 0.5,
        }
    )
    score = X["annual_income"] / 8_000 - X["ratio"] + 0.5 * (X["city"] == "Zürich")
    return X, np.where(score > 2, "approved", "refused")


def pipeline(estimator=None):
    prepare = make_column_transformer(
        (StandardScaler(), NUMBERS),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), TEXTS),
        ("passthrough", ["owner"]),
    )
    return make_pipeline(prepare, LogisticRegression() if estimator is None else estimator)
