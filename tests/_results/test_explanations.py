import pickle
import tracemalloc

import numpy as np
import pytest
from support.results import answered, assert_same, loans, record

from scfe import Explanation, Explanations
from scfe._results.record import Termination


def test_members():
    result = loans()
    assert len(result) == 4
    assert list(result.status) == ["found", "found", "already", "infeasible"]
    assert list(result.valid) == [True, True, True, False]
    assert list(result.n_changes) == [1, 2, 0, 0]
    assert result.counterfactuals.loc["bob", "job"] == "nurse"
    assert list(result.alternatives[0].status) == ["found", *["not_found"] * 3]
    assert repr(result) == "<Explanations of 4 rows: 2 found, 1 already, 1 infeasible>"


def test_each_reason_has_its_status():
    result = answered(np.arange(12.0)[:, None], reasons=list(Termination))
    expected = [
        "found",
        "already",
        "implausible",
        "fragile",
        *["not_found"] * 4,
        *["infeasible"] * 4,
    ]
    assert list(result.status) == [row.status for row in result] == expected
    assert list(result.valid) == [row.valid for row in result] == [True] * 4 + [False] * 8


def test_one_row_has_the_same_members():
    result = loans()
    row = result[-3]
    assert isinstance(row, Explanation)
    assert (row.status, row.valid, row.target, row.n_changes) == ("found", True, "approved", 2)
    assert (row.probability, row.distance, row.plausibility) == (0.62, 1.5, 0.2)
    assert row.counterfactuals.equals(result.counterfactuals.iloc[[1]])
    assert row.factuals.equals(result.factuals.iloc[[1]])
    assert list(row.changes()["row"]) == ["bob", "bob"]
    assert [other.status for other in row.alternatives] == ["not_found"]
    public = {name for name in dir(Explanations) if not name.startswith("_")}
    assert public - set(dir(row)) == {"from_json", "options", "sentences", "summary", "to_frame"}


def test_one_row_of_an_array_keeps_its_shape_and_position():
    result = answered(np.arange(12.0).reshape(3, 2, 2), [{}, {}, {3: -1.0}])
    assert result[2].counterfactuals.tolist() == [[8, 9], [10, -1]]
    assert list(result[2].changes()["row"]) == [2]


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize(
    "key",
    [slice(1, 3), slice(None, None, -1), slice(0, 0), [1, 1, -4], [], [True, False, True, False]],
)
def test_a_selection_takes_everything_along(library, key):
    result = loans(library)
    part, positions = result[key], np.arange(4)[key].tolist()
    assert isinstance(part, Explanations)
    for ours, whole in [(part, result), (part.alternatives[0], result.alternatives[0])]:
        assert [str(row) for row in ours] == [str(whole[at]) for at in positions]
        assert list(ours.counterfactuals["age"]) == [
            list(whole.counterfactuals["age"])[at] for at in positions
        ]
        assert len(ours.changes()) == whole.n_changes[positions].sum()


def test_masks_from_a_frame():
    result = loans()
    women = result.factuals["sex"] == "f"
    assert list(result[women].factuals.index) == ["ann", "cat"]
    with pytest.raises(ValueError, match="another index"):
        result[women.iloc[::-1]]
    polars = loans("polars")
    assert list(polars[polars.factuals["sex"] == "m"].status) == ["found", "infeasible"]


@pytest.mark.parametrize("key", [4, -5, [0, 4], [True, False], np.array([2**63], dtype=np.uint64)])
def test_a_position_out_of_range(key):
    with pytest.raises(IndexError, match="4 rows"):
        loans()[key]


@pytest.mark.parametrize("key", ["ann", 1.0, True, None, [0.5], [[0]], (0, 1)])
def test_a_key_of_the_wrong_kind(key):
    with pytest.raises(TypeError, match="a position, a slice"):
        loans()[key]


def test_a_result_cannot_be_altered_by_accident():
    result = loans()
    with pytest.raises(ValueError, match="read-only"):
        result.distance.sort()
    result.options["constraints"].clear()
    assert result.options["constraints"] == [{"immutable": ["sex"]}]


def test_building_and_reading_one_row_allocates_nothing_large():
    large = record(np.arange(200_000.0)[:, None], [{0: -1.0}])
    tracemalloc.start()
    try:
        text = str(Explanations(large)[0])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "from 0 to -1" in text
    assert peak < 50_000


def test_pickling():
    assert_same(pickle.loads(pickle.dumps(loans())), loans())
