"""Every release must open these files. Never write them again: add new ones beside them."""

import json
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from support.results import answered, assert_same, filled, loans, record, related

from scfe import Explanations
from scfe._results.record import Termination
from scfe._tables import as_table

pd = pytest.importorskip("pandas")


def opened(name):
    return Explanations.from_json(Path(__file__).parent / "format_2" / f"{name}.json")


def format_of(result):
    return json.loads(result.to_json())["format"]


def test_a_derived_column_and_obstacles():
    result = opened("relations")
    assert list(result.n_changes) == [1, 0, 0, 0]
    assert result.changes().to_numpy().tolist() == [
        [0, "ltv", 0.9, 200 / 300, True],
        [0, "loan", 270, 200, False],
    ]
    assert "ltv = loan / value" in str(result[1]) and "loan >= 200" in str(result[2])


@pytest.mark.parametrize(("details", "number"), [({}, 2), ({"derived": ()}, 1)])
def test_relations_survive_and_only_derived_columns_need_format_2(details, number):
    result = related(**details)
    assert format_of(result) == number
    assert_same(Explanations.from_json(result.to_json()), result)


def test_a_plain_result_keeps_format_1_and_a_sparse_one_does_not():
    assert format_of(loans()) == format_of(loans("polars")) == format_of(answered(np.eye(2))) == 1
    rows = as_table(sparse.csr_matrix(np.eye(2)))
    stored = replace(record(np.eye(2), []), factuals=rows, counterfactuals=rows)
    assert format_of(Explanations(stored)) == 2


def test_arrow_types_that_format_1_lacks():
    pa = pytest.importorskip("pyarrow")

    def number(array):
        index = pd.Index(pd.arrays.ArrowExtensionArray(array))
        return format_of(answered(pd.DataFrame({"a": [1.0]}, index=index)))

    assert number(pa.array([Decimal(1)], pa.decimal128(5, 2))) == 1
    assert number(pa.array([Decimal(1)], pa.decimal256(5, 2))) == 2
    assert number(pa.DictionaryArray.from_arrays([0], ["S"], ordered=True)) == 2


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("derived", [3], "derived: it must list rising positions among the 3"),
        ("derived", [-1], "rising positions"),
        ("derived", [0, 0], "rising positions"),
        ("derived", [True], "derived: expected a whole number"),
        ("derived", [0, 1, 2], "needs an entry in 'relations'"),
        ("relations", "a < b", "relations: expected a list"),
        ("relations", ["a", 1], "relations: expected text"),
        ("relations", ["a"], "'obstacle' must hold positions among the 1 relations"),
        ("obstacle", [None, 0.5, 1, None], "'obstacle' must hold positions"),
        ("obstacle", [None, -1, 1, None], "'obstacle' must hold positions"),
    ],
)
def test_damage_is_named(key, value, message):
    stored = json.loads(related().to_json())
    (stored if key in stored else stored["answers"][0])[key] = value
    with pytest.raises(ValueError, match=f"is damaged: .*{message}"):
        Explanations.from_json(json.dumps(stored))


def test_fragile_rows_filled_cells_and_importance():
    result = opened("filled")
    assert list(result.status) == ["fragile", "found", "infeasible"]
    assert [change["new"] for change in result[0].to_dict()["changes"]] == ["cook", 3.5]
    assert "have months on record as 12" in str(result[1])


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_each_needs_format_2_only_where_a_row_has_it(library):
    result = filled(library)
    assert [format_of(result[[row]]) for row in range(3)] == [2, 2, 1]
    assert format_of(answered(np.eye(1), [{0: 2}], reasons=[Termination.FRAGILE])) == 2
    again = Explanations.from_json(result[::-1].to_json())
    assert_same(again, result[::-1])
    np.testing.assert_array_equal(again._record.importance, [np.nan, 0.25, 1.5])


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("importance", [[1], [2, 3], []], "importance: each row needs one entry"),
        ("importance", [[1, "2"], [3], []], "importance: expected a fraction"),
        ("importance", [1, 2, 3], "importance: expected a list"),
        ("sentinels", [-9], "sentinels: expected an object"),
        ("sentinels", {"months": -9}, "sentinels: expected a list"),
    ],
)
def test_damaged_importance_or_sentinels_are_named(key, value, message):
    stored = json.loads(filled().to_json())
    (stored["options"] if key == "sentinels" else stored["answers"][0])[key] = value
    with pytest.raises(ValueError, match=f"is damaged: .*{message}"):
        Explanations.from_json(json.dumps(stored))
