"""Every release must open these files. Never write them again: add new ones beside them."""

import json
from pathlib import Path

import pytest
from support.results import assert_same

from scfe import Explanations

pytest.importorskip("pandas")
FILE = Path(__file__).parent / "format_3" / "inferred.json"


def test_scaled_dummies_ranges_and_inferred_limits():
    result = Explanations.from_json(FILE)
    assert result.changes().to_numpy().tolist() == [[0, "home", "home_rent", "home_own"]]
    assert result.counterfactuals.iloc[0].tolist() == [1, 58, 1.5, -1]
    assert result.status[1] == "infeasible" and "inferred" in str(result[1])
    again = json.loads(result.to_json())
    assert again["options"]["inferred"] == {"immutable": ["sex"]}
    assert again["features"][1]["range"] == [10, 89]
    assert_same(Explanations.from_json(json.dumps(again)), result)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("range", [1]),
        ("range", [2, 1]),
        ("range", "a"),
        ("states", [[0, 1]]),
        ("states", [[1, 1]] * 2),
    ],
)
def test_damage_is_named(key, value):
    stored = json.loads(FILE.read_text("utf-8"))
    stored["features"][2][key] = value
    with pytest.raises(ValueError, match="is damaged"):
        Explanations.from_json(json.dumps(stored))
