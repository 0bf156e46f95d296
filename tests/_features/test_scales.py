import numpy as np
import pandas as pd
import pytest
from scipy.stats import median_abs_deviation
from sklearn.dummy import DummyClassifier
from support.columns import indifferent, scales

from scfe.metrics import Evaluator

ROWS = np.random.default_rng(0).lognormal(size=(30_000, 3))
ROWS[::7, 1] = np.nan
SPREADS = {
    "std": np.nanstd(ROWS, axis=0),
    "range": np.nanmax(ROWS, axis=0) - np.nanmin(ROWS, axis=0),
    "mad": median_abs_deviation(ROWS, nan_policy="omit"),
}


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1, 1e-8, 1e16, 1e-200, 1e200])
@pytest.mark.parametrize("scale", SPREADS)
def test_the_scale_follows_the_units(scale, unit):
    found = scales(ROWS * unit, scale=scale)
    np.testing.assert_allclose(found, SPREADS[scale] * unit, rtol=1e-12)


def test_a_huge_offset_hides_no_spread():
    small = np.arange(10_000.0)[:, None] % 7
    assert scales(small + 2.0**52) == pytest.approx(small.std(), rel=1e-12)


@pytest.mark.parametrize("scale", SPREADS)
def test_a_constant_is_measured_by_its_size(scale):
    X = np.tile([0.1, -1e16, 0, np.nan], (1001, 1))
    assert scales(X, scale=scale).tolist() == [0.1, 1e16, 1, 1]


def test_a_zero_mad_falls_back_to_the_deviation():
    X = np.array([[0, 1], [0, 2], [0, 3], [8, 9]])
    assert scales(X, scale="mad") == pytest.approx([X[:, 0].std(), 1])


def test_given_scales():
    X = pd.DataFrame({"a": [0, 4], "job": ["x", "y"], "b": [0, 6], "c": [2, 2]})
    old = X.iloc[[0] * 4]
    new = old.assign(a=[1, 0, 0, 0], job=list("xyxx"), b=[0, 0, 1, 0], c=[2, 2, 2, 3])
    without_a = DummyClassifier(strategy="constant", constant=1).fit(X[["job", "b", "c"]], [0, 1])
    for model, scale, expected in [
        (indifferent, None, [1, 1, 1, 1]),
        (indifferent, [5, np.nan, 7, 0], [5, 1, 7, 2]),
        (without_a, [5, 6, 7, 8], [np.inf, 1, 7, 8]),
        (indifferent, pd.Series({"c": 9, "a": 8}), [8, 1, 3, 9]),
    ]:
        distances = Evaluator(model, X, scale=scale).score(old, new, 1).l2
        assert distances.tolist() == [1 / each for each in expected]


def test_an_ordinal_is_scaled_by_its_ranks():
    evaluator = Evaluator(indifferent, [[10], [1000]], ordinal={0: [10, 20, 30, 40, 1000]})
    assert evaluator.score([[10], [40]], [[1000], [1000]], 1).l2.tolist() == [2, 0.5]
