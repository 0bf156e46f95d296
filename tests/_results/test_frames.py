import numpy as np
import pytest
from support.results import answered, loans

from scfe import Range

pd = pytest.importorskip("pandas")
FIGURES = ["probability", "prediction", "n_changes", "distance", "plausibility"]
OURS = ["alternative", "status", "target", *FIGURES, "advice"]


def test_changes_in_pandas():
    assert loans().changes().to_numpy().tolist() == [
        ["ann", "income", 3200.0, 4100.25],
        ["bob", "income", 1800.5, 1500.0],
        ["bob", "job", "none", "nurse"],
    ]


def test_changes_in_polars_are_text_where_types_mix():
    assert loans("polars").changes().rows()[1:] == [
        (1, "income", "1800.5", "1500"),
        (1, "job", "none", "nurse"),
    ]


def test_changes_of_an_array():
    table = answered(np.eye(2, dtype=np.float32), [{1: 0.5}, {0: 2.0, 1: 3.0}]).changes()
    assert {name: column.tolist() for name, column in table.items()} == {
        "row": [0, 1, 1],
        "feature": [1, 0, 1],
        "old": [0.0, 0.0, 1.0],
        "new": [0.5, 2.0, 3.0],
    }
    assert table["new"].dtype == np.float64


def test_changes_keep_a_large_integer():
    assert answered(np.array([[2**53 + 1]]), [{0: 5}]).changes()["old"].tolist() == [2**53 + 1]


def test_the_flat_table_keeps_each_rows_answers_together():
    result = loans()
    table = result.to_frame()
    assert list(table.columns) == ["income", "age", "job", "sex", *OURS]
    assert list(table.index[:3]) == ["ann", "ann", "bob"]
    assert list(table["alternative"]) == [0, 1] * 4
    assert list(table["age"][:2]) == [31, 40]
    assert list(table["advice"][::2]) == [str(row) for row in result]
    assert table.dtypes[:4].equals(result.factuals.dtypes)


def test_the_flat_table_is_the_same_in_polars():
    ours, theirs = loans("polars").to_frame(), loans().to_frame()
    assert ours["row"].to_list() == [0, 0, 1, 1, 2, 2, 3, 3]
    for name in theirs.columns:
        np.testing.assert_array_equal(ours[name].to_list(), theirs[name].tolist())


def test_the_flat_table_of_an_array():
    table = answered(np.ones((2, 1, 2)), [{1: 4.0}], target=Range(1, 2)).to_frame()
    assert list(table) == ["x0", "x1", "row", *OURS]
    assert (table["x1"].tolist(), table["target"].tolist()) == ([4, 1], ["1 to 2"] * 2)


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("rows", [[], [0], [2], [3]])
def test_no_dtype_depends_on_the_values(library, rows):
    result = loans(library)
    for table in (lambda r: r.to_frame(), lambda r: r.changes(), lambda r: r.summary().groups):
        assert list(table(result[rows]).dtypes) == list(table(result).dtypes)
    assert list(result.alternatives[0].to_frame().dtypes) == list(result.to_frame().dtypes)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_the_users_columns_keep_their_names(library):
    columns = {"status": ["A11", "A12"], "scfe_status": [1.0, 2.0], "target": [3.0, 4.0]}
    table = answered(pytest.importorskip(library).DataFrame(columns), [{"target": 5.0}]).to_frame()
    assert list(table["status"]) == ["A11", "A12"] and list(table["target"]) == [5, 4]
    assert list(table["scfe_scfe_status"]) == ["found", "already"]
    assert list(table["scfe_target"]) == ["yes", "yes"]


def test_an_index_with_repeats_and_levels():
    index = pd.MultiIndex.from_tuples([("a", 1), ("a", 1)], names=["who", "status"])
    result = answered(pd.DataFrame({"x": [1.0, 2.0]}, index=index), [{}, {"x": 3.0}])
    assert result.to_frame().index.equals(index)
    assert list(result.to_frame()["scfe_status"]) == ["already", "found"]
    assert list(result.changes()["row"]) == [("a", 1)]
