"""Inputs that a Pipeline computes from several features, as hidden columns of the exact search."""

from itertools import product

import numpy as np
import pytest
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures
from support.compiling import compiled

import scfe

pytestmark = pytest.mark.slow

GRID = np.array(list(product(range(8), repeat=3)), dtype=float)
Y = (GRID[:, 0] * GRID[:, 1] > 20) | ((GRID[:, 1] == 0) & (GRID[:, 2] > 3))


def with_ratio(X):
    ratio = X[:, 0] / np.where(X[:, 1] == 0, np.nan, X[:, 1])
    return np.column_stack([X[:, 2], ratio, X[:, 0] * X[:, 1]])


def mixing(estimator):
    return make_pipeline(FunctionTransformer(with_ratio), estimator)


def forest():
    return RandomForestClassifier(5, max_depth=5, random_state=0)


def xgboost():
    return pytest.importorskip("xgboost").XGBClassifier(n_estimators=5, missing=0, n_jobs=1)


MODELS = {
    "float64": lambda: mixing(HistGradientBoostingClassifier(max_iter=10, min_samples_leaf=2)),
    "float32 with blanks": lambda: mixing(xgboost()),
    "vote": lambda: VotingClassifier(
        [("a", make_pipeline(PolynomialFeatures(), forest())), ("b", mixing(forest()))],
        voting="soft",
    ),
    "line": lambda: make_pipeline(PolynomialFeatures(), LogisticRegression(solver="liblinear")),
}


@pytest.mark.parametrize("name", ["float64", "float32 with blanks"])
def test_a_value_takes_the_sides_of_its_bin(name):
    form = compiled(MODELS[name]().fit(GRID, Y), GRID).form
    layout, (splits, _) = form.wide_layout, form.readers[0]
    for column in (3, 4):
        edges = layout.bin_high[layout.span(column)]
        with np.errstate(over="ignore"):
            values = np.concatenate([edges, np.nextafter(edges, np.inf), [0, np.nan, -np.inf]])
        bins = np.tile(layout.bin_start[:-1], (len(values), 1))
        bins[:, column] = layout.bins_of(column, values)
        which = np.flatnonzero(layout.splits[:, 0] == column)
        sides = splits.sides(values[:, None].repeat(len(which), axis=1), which)
        assert len(which)
        np.testing.assert_array_equal(layout.go_right(bins)[:, which], sides)


@pytest.mark.parametrize("name", MODELS)
def test_answers_are_the_nearest_valid_rows(name):
    model = MODELS[name]().fit(GRID, Y)
    is_valid = model.predict(GRID).astype(bool)
    rows = GRID[~is_valid][::12]
    explainer = scfe.Explainer(model, max_changes=3, density=None).fit(GRID)
    result = explainer.explain(rows, True)

    assert "computed from" in explainer.search_ and result.valid.all()
    # All the features have one scale.
    least = ((rows[:, None] - GRID[is_valid]) ** 2).sum(axis=2).min(axis=1)
    np.testing.assert_allclose(((result.counterfactuals - rows) ** 2).sum(axis=1), least)
