import numpy as np
import pytest
from support.results import answered, loans

pd = pytest.importorskip("pandas")


def test_the_printed_summary():
    assert str(loans().summary(by="sex")).splitlines() == [
        "4 rows: 2 found, 1 already, 1 infeasible",
        "group  rows  found  already  infeasible  mean_changes  mean_distance  max_distance",
        "f         2      1        1           0             1            0.5           0.5",
        "m         2      1        0           1             2            1.5           1.5",
        "",
        "Share of the answers that change each feature",
        "feature   all     f     m",
        "income   100%  100%  100%",
        "job       50%    0%  100%",
    ]


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_the_tables(library):
    summary = loans(library).summary()
    groups, features = summary.groups, summary.features
    assert type(groups).__module__.startswith(library)
    names = ["group", "rows", "found", "not_found", "mean_changes", "mean_distance", "max_distance"]
    assert [groups[name][0] for name in names] == ["all", 4, 2, 0, 1.5, 1.0, 1.5]
    assert (list(features["feature"]), list(features["share"])) == (["income", "job"], [1, 0.5])


def test_rows_are_grouped_by_their_old_values():
    groups = loans().summary(by="job").groups
    assert (list(groups["group"]), list(groups["rows"])) == (["clerk", "none", "nurse"], [1, 2, 1])
    assert np.isnan(groups["mean_distance"][2])


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA, pd.NaT])
def test_rows_without_a_group_are_still_counted(blank):
    summary = loans().summary(by=["b", blank, "a", blank])
    assert list(summary.groups["rows"]) == [1, 1, 2]
    assert "(missing)" in str(summary)


def test_an_array_is_grouped_by_position_or_one_hot_group():
    old = np.array([[1.0, 0, 7], [0, 1, 7], [0, 1, 8]])
    result = answered(old, fit={"one_hot_groups": {"side": [0, 1]}})
    assert result.summary(by=2).groups["rows"].tolist() == [2, 1]
    assert result.summary(by="side").groups["rows"].tolist() == [1, 2]


def test_an_empty_batch():
    assert str(loans()[:0].summary(by="sex")).startswith("0 rows")


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("sexe", "Did you mean 'sex'"),
        (["sex", "job"], "one label for each of the 4 rows"),
        (pd.Series([1, 2, 3, 4]), "another index"),
    ],
)
def test_a_bad_grouping(by, message):
    with pytest.raises(ValueError, match=message):
        loans().summary(by=by)
