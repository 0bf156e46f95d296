"""A row is "infeasible" only if a user who reads that word would agree."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import scfe

RNG = np.random.default_rng(0)


def fitted(model, X, **options):
    return scfe.Explainer(model, density=None, **options).fit(X)


def jobs(n_levels, n=600):
    """Only the last level is approved."""
    X = pd.DataFrame({"job": [f"j{i % n_levels:03}" for i in range(n)], "x": RNG.random(n)})
    y = X.job == X.job.max()
    steps = make_column_transformer((OneHotEncoder(), ["job"]), remainder="passthrough")
    return X, y, make_pipeline(steps, LogisticRegression(C=1e4)).fit(X, y)


@pytest.mark.parametrize(("dtype", "high"), [("int8", 900), ("int64", 0.9), ("bool", 5)])
def test_a_narrow_dtype_proves_nothing(dtype, high):
    X = pd.DataFrame({"x": RNG.uniform(0, high, 300)})
    model = LogisticRegression(C=1e4).fit(X, X.x > 0.7 * high)
    result = fitted(model, X).explain(pd.DataFrame({"x": [0]}, dtype=dtype), True)
    assert result.status[0] == "found" or "dtype" in str(result[0])
    assert result.status[0] != "infeasible"


def test_a_level_that_only_the_encoder_knows_is_an_answer():
    X, y, model = jobs(3)
    result = fitted(model, X[~y]).explain(X.head(1), True)
    assert result.counterfactuals.job.tolist() == ["j002"]


def test_a_category_dtype_that_lacks_the_level_proves_nothing():
    X, _, model = jobs(3)
    result = fitted(model, X).explain(X.head(1).astype({"job": "category"}), True)
    assert result.status[0] != "infeasible"


@pytest.mark.slow
def test_a_model_that_was_altered_in_one_rare_level_is_noticed():
    X, _, model = jobs(900, n=2700)
    limits = scfe.Constraints(allowed={"job": sorted(set(X.job))[:-1]})
    explainer = fitted(model, X, constraints=limits)
    assert explainer.explain(X.head(1), True).status[0] == "infeasible"
    weights = model[-1].coef_[0]
    for level in range(100, 110):
        weights[level] += 50
        with pytest.raises(ValueError, match="fit"):
            explainer.explain(X.head(1), True)
        weights[level] -= 50


def with_bonus(rows):
    """For one rare pair of values, which no probe would hit."""
    rows = np.asarray(rows, dtype=float)
    return np.column_stack([rows[:, 0] + 500 * (rows == [37, 71]).all(axis=1), rows[:, 1]])


class Bonus(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.n_features_in_ = 2
        return self

    def transform(self, X):
        return with_bonus(X)


@pytest.mark.slow
@pytest.mark.parametrize("wrapper", ["plain", "function", "columns", "feature-engine"])
def test_the_users_own_step_leaves_no_proof(wrapper):
    X = pd.DataFrame(RNG.integers(0, 100, (300, 2)), columns=["a", "b"])
    step = FunctionTransformer(with_bonus) if wrapper == "function" else Bonus()
    if wrapper == "columns":
        step = make_column_transformer((make_pipeline(step), ["a", "b"]))
    if wrapper == "feature-engine":
        wrappers = pytest.importorskip("feature_engine.wrappers")
        own = FunctionTransformer(with_bonus, feature_names_out="one-to-one")
        step = wrappers.SklearnTransformerWrapper(own)
    model = make_pipeline(step, LogisticRegression()).fit(X, X.a > 80)
    limits = scfe.Constraints(bounds={"a": (0, 50)})
    row = pd.DataFrame({"a": [5], "b": [5]})
    assert model.predict(pd.DataFrame({"a": [37], "b": [71]})).all()
    assert fitted(model, X, constraints=limits).explain(row, True).status[0] != "infeasible"
