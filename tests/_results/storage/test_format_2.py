"""Every release must open these files. Never write them again: add new ones beside them."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.results import assert_same, filled, related

from scfe import Explanations

pd = pytest.importorskip("pandas")


def opened(name):
    return Explanations.from_json(Path(__file__).parent / "format_2" / f"{name}.json")


def test_a_derived_column_and_obstacles():
    result = opened("relations")
    assert list(result.n_changes) == [1, 0, 0, 0]
    assert result.changes().to_numpy().tolist() == [
        [0, "ltv", 0.9, 200 / 300, True],
        [0, "loan", 270, 200, False],
    ]
    assert "ltv = loan / value" in str(result[1]) and "loan >= 200" in str(result[2])


@pytest.mark.parametrize("details", [{}, {"derived": ()}])
def test_relations_survive(details):
    result = related(**details)
    assert_same(Explanations.from_json(result.to_json()), result)


def test_a_result_of_format_1_is_written_in_the_newest_format_and_loses_nothing():
    result = Explanations.from_json(Path(__file__).parent / "format_1" / "loans.json")
    text = result.to_json()
    assert json.loads(text)["format"] == 4
    assert_same(Explanations.from_json(text), result)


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
    assert "provide months (it would need to be 12)" in str(result[1])


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_they_survive_in_a_selection(library):
    result = filled(library)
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
