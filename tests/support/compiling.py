"""A mixed table, and the steps that `Explainer.fit` takes to compile a model."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp

from scfe._features.space import FeatureSpace
from scfe._models.calls import make_oracle
from scfe._models.compile import compile_model
from scfe._models.tracing import inspect_columns
from scfe._tables import as_table

NUMBERS = ["income", "age", "ratio"]
TEXT = ["job", "city"]


def applicants(n=300, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "income": rng.normal(5e4, 1e4, n),
            "job": rng.choice(["clerk", "cook", "judge", "poet"], n, p=[0.5, 0.44, 0.03, 0.03]),
            "age": rng.integers(18, 80, n).astype("int8"),
            "ratio": rng.uniform(0, 1, n).astype("float32"),
            "city": rng.choice(["Oslo", "Pisa", "Rome"], n),
        }
    )
    score = (X.income - 5e4) / 1e4 + (X.job == "cook") - X.ratio + rng.normal(0, 0.5, n)
    return X, (score > 0).to_numpy(int)


def blobs(n_classes=2, n=200, d=4, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(n) % n_classes
    return rng.normal(size=(n_classes, d))[y] + rng.normal(size=(n, d)), y


def prepared(model, X, model_output="auto"):
    oracle = make_oracle(model, model_output)
    oracle.prepare(as_table(X))
    return oracle


class Compiled(NamedTuple):
    form: Any
    why: str
    oracle: Any
    space: FeatureSpace

    def inputs(self, X):
        """The final estimator's inputs, by the preprocessing's formula."""
        table, preprocessing = as_table(X), self.form.preprocessing
        codes = self.space.encode(table)
        offsets = preprocessing.offsets(table, codes)
        inputs = self.space.embedding.points(codes) @ preprocessing.matrix + preprocessing.intercept
        return inputs if offsets is None else inputs + offsets

    def margin(self, X, goal):
        """A network's margin, straight from the definition."""
        layers, soft = self.form.shortfalls(goal)
        values = self.inputs(X)
        for weights, biases, activation, leak in layers:
            z = values @ weights + biases
            relu = np.where(z > 0, z, leak * z)
            if activation == "gaussian":
                values = np.exp(-((values[:, :, None] - weights / 2) ** 2).sum(axis=1))
                continue
            usual = {"identity": z, "relu": relu, "tanh": np.tanh(z), "logistic": expit(z)}
            values = z**leak if activation == "power" else usual[activation]
        return -(logsumexp(values, axis=1) if soft else values.max(axis=1))


def compiled(model, X, threshold=None, model_output="auto", **options):
    table, oracle = as_table(X), prepared(model, X, model_output)
    ignored, encoded, *_ = inspect_columns(model, table)
    space = FeatureSpace.fit(table, ignored=ignored, also_categorical=encoded, **options)
    return Compiled(*compile_model(model, oracle, space, table, threshold), oracle, space)
