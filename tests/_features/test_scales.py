import numpy as np
import pandas as pd
import pytest
from scipy.stats import median_abs_deviation

from scfe._features.space import FeatureSpace
from scfe._tables import as_table

ROWS = np.random.default_rng(0).lognormal(size=(30_000, 3))
ROWS[::7, 1] = np.nan
SPREADS = {
    "std": np.nanstd(ROWS, axis=0),
    "range": np.nanmax(ROWS, axis=0) - np.nanmin(ROWS, axis=0),
    "mad": median_abs_deviation(ROWS, nan_policy="omit"),
}


def embedding(X, scale, **options):
    return FeatureSpace.fit(as_table(X), scale=scale, **options).embedding


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1, 1e-8, 1e16, 1e-200, 1e200])
@pytest.mark.parametrize("scale", SPREADS)
def test_the_scale_follows_the_units(scale, unit):
    found = embedding(ROWS * unit, scale)
    np.testing.assert_allclose(found.scale, SPREADS[scale] * unit, rtol=1e-12)
    np.testing.assert_allclose(found.centre, np.nanmean(ROWS, axis=0) * unit, rtol=1e-12)


def test_a_huge_offset_hides_no_spread():
    small = np.arange(10_000.0)[:, None] % 7
    assert embedding(small + 2.0**52, "std").scale == pytest.approx(small.std(), rel=1e-12)


@pytest.mark.parametrize("scale", SPREADS)
def test_a_constant_is_measured_by_its_size(scale):
    X = np.tile([0.1, -1e16, 0, np.nan], (1001, 1))
    assert embedding(X, scale).scale.tolist() == [0.1, 1e16, 1, 1]


def test_a_zero_mad_falls_back_to_the_deviation():
    X = np.array([[0, 1], [0, 2], [0, 3], [8, 9]])
    assert embedding(X, "mad").scale == pytest.approx([X[:, 0].std(), 1])


def test_given_scales():
    X = pd.DataFrame({"a": [0, 4], "job": ["x", "y"], "b": [0, 6], "c": [2, 2]})
    assert embedding(X, None).scale.tolist() == [1, 1, 1, 1]
    assert embedding(X, [5, np.nan, 7, 0]).scale.tolist() == [5, 1, 7, 2]
    assert embedding(X, [5, 6, 7, 8], ignored=[0]).scale.tolist() == [1, 7, 8]
    assert embedding(X, pd.Series({"c": 9, "a": 8})).scale.tolist() == [8, 1, 3, 9]


def test_an_ordinal_is_scaled_by_its_ranks():
    found = embedding(np.array([[10], [1000]]), "std", ordinal={0: [10, 20, 30, 40, 1000]})
    assert (found.centre[0], found.scale[0]) == (2, 2)
