"""Every release must open these files. Never write them again: add new ones beside them."""

import datetime as dt
from pathlib import Path

import numpy as np
import pytest

from scfe import Explanations, Range


def opened(name):
    return Explanations.from_json(Path(__file__).parent / "format_1" / f"{name}.json")


def test_a_pandas_frame_with_alternatives():
    pytest.importorskip("pandas")
    result = opened("loans")
    assert result.counterfactuals.to_dict("index") == {
        "ann": {"income": 4100.25, "age": 31, "job": "clerk", "sex": "f"},
        "bob": {"income": 1500.0, "age": 45, "job": "nurse", "sex": "m"},
        "cat": {"income": 5100.0, "age": 52, "job": "nurse", "sex": "f"},
        "dan": {"income": 900.0, "age": 19, "job": "none", "sex": "m"},
    }
    assert list(result.factuals["income"]) == [3200.0, 1800.5, 5100.0, 900.0]
    assert list(result.status) == ["found", "found", "already", "infeasible"]
    assert list(result.target) == ["approved"] * 4
    assert list(result.n_changes) == [1, 2, 0, 0]
    assert list(result.probability) == [0.503, 0.62, 0.9, 0.01]
    np.testing.assert_array_equal(result.distance, [0.5, 1.5, 0, np.nan])
    np.testing.assert_array_equal(result.plausibility, [0.34, 0.2, 0.7, np.nan])
    assert result.options == {"max_changes": 2, "constraints": [{"immutable": ["sex"]}]}
    (second,) = result.alternatives
    assert second.changes().to_numpy().tolist() == [["ann", "age", 31, 40]]


def test_a_regressors_float32_images():
    result = opened("array")
    expected = np.array([[[0.1, np.nan], [2, 3.5]], [[4, 5], [6, 7]]], dtype=np.float32)
    np.testing.assert_array_equal(result.counterfactuals, expected, strict=True)
    assert list(result.target) == [Range(low=10)] * 2
    assert list(result.prediction) == [10.25, 12]


def test_every_way_that_a_search_ends():
    result = opened("reasons")
    expected = ["found", "already", "implausible", *["not_found"] * 4, *["infeasible"] * 4]
    assert list(result.status) == expected
    assert result[0].target is True


def test_pandas_dtypes_and_a_one_hot_group():
    pd = pytest.importorskip("pandas")
    result = opened("dtypes")
    rows = result.counterfactuals
    assert (list(rows.index), rows.index.names) == ([("a", 1), ("b", 2)], ["who", "visit"])
    assert rows["n"].dtype == "Int8" and rows["n"].iloc[1] is pd.NA
    assert rows["size"].dtype == pd.CategoricalDtype(["S", "M", "L"], ordered=True)
    assert list(rows["id"]) == [2**53 + 1, -1]
    assert rows["seen"].iloc[0].isoformat() == "2024-03-31T00:30:00.000000001+01:00"
    assert list(rows["note"]) == [dt.date(2024, 2, 29), (1, "a")]
    assert result.changes().iloc[:, 1:].to_numpy().tolist() == [
        ["n", 3, 4],
        ["size", "S", "L"],
        ["colour", "red", "blue"],
    ]


def test_a_polars_frame():
    pl = pytest.importorskip("polars")
    rows = opened("polars").counterfactuals
    assert rows.dtypes == [pl.Float32, pl.Enum(["S", "L"]), pl.Date]
    assert rows.rows() == [(0.5, "L", dt.date(2024, 2, 29)), (None, "L", None)]
