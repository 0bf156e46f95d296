"""Declarations that do not fit the table, and tables that are too large."""

import numpy as np
import pandas as pd
import pytest
from support.columns import fitted

MAX_FEATURES, MAX_LEVELS = 200_000, 10_000
PEOPLE = pd.DataFrame(
    {
        "age": [30, 40, 50, 60],
        "pay": np.array([1.5, 2.5, 3.5, 9.5], dtype="float32"),
        "job": ["cook", "nurse", "cook", "clerk"],
        "owner": [True, False, False, True],
    }
)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"categorical": ["jop"]}, "categorical names 'jop'.*'job'"),
        ({"categorical": [True, False]}, "by name or position"),
        ({"integer": ["job"]}, "does not hold numbers"),
        ({"ordinal": ["job"]}, "must be a dict"),
        ({"ordinal": {"job": ["cook", "nurse"]}}, "lacks 'clerk'"),
        ({"ordinal": {"job": ["cook", "cook"]}}, "each level once"),
        ({"ordinal": {"job": {"cook", "nurse", "clerk"}}}, "from low to high"),
        ({"ordinal": {"owner": [False, True]}, "categorical": ["owner"]}, "in both"),
        ({"one_hot_groups": {"g": []}}, "is empty"),
        ({"one_hot_groups": {"age": ["owner"]}}, "a column's name"),
        ({"one_hot_groups": {"g": ["owner"], "h": ["owner"]}}, "declared twice"),
        ({"one_hot_groups": {"g": ["age"]}}, "Row 0 .*group 'g'"),
        ({"scale": "iqr"}, "scale must be"),
        ({"scale": [1, 2]}, r"scale has shape \(2,\)"),
        ({"scale": [1, -2, 1, 1]}, "scale of feature 'pay'"),
        ({"scale": {"age": 0}}, "scale of feature 'age'"),
        ({"scale": ["a"] * 4}, "must hold numbers"),
    ],
)
def test_bad_options_are_named(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        fitted(PEOPLE, **options)


@pytest.mark.slow
def test_limits():
    with pytest.raises(ValueError, match="columns is over"):
        fitted(np.zeros((1, MAX_FEATURES + 1)))
    with pytest.raises(ValueError, match="levels of 0 is over"):
        fitted(np.arange(MAX_LEVELS + 1)[:, None], categorical=[0])
    with pytest.raises(ValueError, match="numbers and levels is over"):
        fitted(np.arange(MAX_LEVELS)[:, None].repeat(26, axis=1), categorical=range(26))
    with pytest.raises(ValueError, match="empty"):
        fitted(np.zeros((0, 2)))
