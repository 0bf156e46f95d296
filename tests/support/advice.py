"""A table of borrowers with a model for each search, and checks that use only those models."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import scfe

SEARCHES = ["gradient", "trees", "black box"]
NUMBERS = ["income", "debt", "late", "unread"]
DECIMALS = {"income": 2, "debt": 1, "late": 0, "unread": 3}


@cache
def borrowers(n=300):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "income": rng.uniform(20, 100, n).round(2),
            "debt": rng.uniform(1, 9, n).round(1),
            "late": rng.integers(0, 25, n).astype(float),
            "unread": rng.normal(size=n).round(3),
            "home": rng.choice(["own", "rent"], n),
        }
    )
    score = X["income"] / 20 - X["debt"] / 2 - X["late"] / 8 + 0.4 * (X["home"] == "own")
    y = (score + rng.normal(0, 0.4, n) > -0.5).to_numpy(int)
    X["unread"] += 2.0 * y  # so that a density would like it to move
    return X.round(3), y


def pipeline(estimator):
    steps = (StandardScaler(), NUMBERS[:3]), (OneHotEncoder(sparse_output=False), ["home"])
    return make_pipeline(make_column_transformer(*steps), estimator)


class Opaque:
    """A pipeline's probabilities, quickly, where no search can read it. It counts its rows."""

    def __init__(self, model):
        scaler, last = model[0].transformers_[0][1], model[-1]
        self.weights, self.levels = last.coef_[0, :3] / scaler.scale_, last.coef_[0, 3:]
        self.bias, self.rows = last.intercept_[0] - self.weights @ scaler.mean_, 0

    def __call__(self, X):
        self.rows += len(X)
        score = sum(w * np.asarray(X[c]) for w, c in zip(self.weights, NUMBERS, strict=False))
        score = score + np.where(np.asarray(X["home"]) == "own", *self.levels)
        return 1 / (1 + np.exp(-score - self.bias))


@cache
def model_for(search, refit=0):
    """Each `refit` but 0 is trained on a small sample, and so differs from the others."""
    X, y = borrowers()
    rows = np.random.default_rng(refit).integers(len(X), size=60) if refit else np.arange(len(X))
    trees = GradientBoostingClassifier(n_estimators=12, max_depth=2, learning_rate=0.5)
    estimator = trees.set_params(random_state=0) if search == "trees" else LogisticRegression()
    model = pipeline(estimator).fit(X.iloc[rows], y[rows])
    return Opaque(model) if search == "black box" else model


def chance(model, X):
    return model(X) if callable(model) else model.predict_proba(X)[:, 1]


def refused(model, n=5):
    X, _ = borrowers()
    return X[chance(model, X) < 0.4].iloc[:n]


def explain(search, rows=None, n=1, **options):
    model = model_for(search)
    explainer = scfe.Explainer(model, n_threads=1, **options).fit(*borrowers())
    assert explainer.search_.startswith(search)
    return explainer.explain(refused(model) if rows is None else rows, 1, n_counterfactuals=n)


def needless(result, passes):
    """How many changes can be undone alone, with `passes` still true of the answer."""
    old, new = result.factuals[result.valid], result.counterfactuals[result.valid]
    return sum(
        int((passes(new.assign(**{name: old[name]})) & (old[name] != new[name])).sum())
        for name in old.columns
    )


def worst_slip(score, old, new, tolerance, whole=("late",), names=NUMBERS[:3], steps=7):
    """Each answer's least score on a grid across its box of slips."""
    shares = np.array(list(product(np.linspace(-tolerance, tolerance, steps), repeat=len(names))))
    each = np.arange(len(new)).repeat(len(shares))
    slipped = new.iloc[each].reset_index(drop=True)
    for name, share in zip(names, np.tile(shares, (len(new), 1)).T, strict=True):
        slips = share * (new[name] - old[name]).to_numpy(float)[each]
        slipped[name] += np.trunc(slips) if name in whole else slips
    return np.asarray(score(slipped)).reshape(len(new), -1).min(axis=1)
