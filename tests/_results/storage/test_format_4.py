"""Every release must open these files. Never write them again: add new ones beside them."""

import json
from pathlib import Path

import pytest
from support.results import assert_same

from scfe import Explanations

pytest.importorskip("pandas")
FILE = Path(__file__).parent / "format_4" / "policy.json"


def test_ranges_lower_bounds_and_a_policy():
    result = Explanations.from_json(FILE)
    assert result.status.tolist() == ["found", "found", "infeasible"]
    assert result.ranges().to_numpy().tolist() == [
        [0, "income", 50_001, 89_000, True],
        [1, "loan", 2000, 15_000, True],
    ]
    assert result.lower_bound[:2] == pytest.approx(result.distance[:2], rel=0.01)
    assert result.lower_bound[2] == float("inf")
    assert result.options["policy"] == {"cap": "loan <= 15000"}
    letters = result.sentences(figures=False)
    assert "to at least 50001" in letters[0] and "to 15000 or less" in letters[1]
    assert_same(Explanations.from_json(result.to_json()), result)


@pytest.mark.parametrize("ends", [[1], [2, 1], ["a", "b"], [1, 2, 1, 0, 7]])
def test_damage_is_named(ends):
    stored = json.loads(FILE.read_text("utf-8"))
    stored["answers"][0]["ranges"][0][0] = ends
    with pytest.raises(ValueError, match="is damaged"):
        Explanations.from_json(json.dumps(stored))
