"""Side effects and obstacles, in sentences and tables."""

import numpy as np
import pytest
from support.results import answered, loans, related

from scfe._results.record import Termination


def test_a_side_effect_is_told_from_a_change():
    assert str(related()[0]) == (
        "To get 'yes', lower loan from 270 to 200. As a result, ltv falls from 0.9 to about 0.6667."
    )


def test_changes_marks_derived_columns_only_where_there_are_some():
    result = related()
    assert result.changes()[["feature", "derived"]].to_numpy().tolist() == [
        ["ltv", True],
        ["loan", False],
    ]
    assert result[1].changes()["derived"].dtype == bool
    assert "derived" not in loans().changes()


def test_a_summary_counts_only_the_persons_changes():
    summary = related().summary()
    assert list(summary.features["feature"]) == ["loan"]
    assert "ltv" not in str(summary)


def test_a_row_without_an_answer_names_its_obstacle():
    _, derived, rule, unknown = map(str, related())
    assert derived.endswith("What stands in the way: the derived column ltv = loan / value.")
    assert rule.endswith("What stands in the way: loan >= 200.")
    assert "stands in the way" not in unknown and "constraints (derived; rules)" in unknown


@pytest.mark.parametrize(
    ("constraints", "named"),
    [
        ([{"immutable": ["a"]}, {"immutable": ["b", "a"]}], "(immutable a and b)"),
        ([{"immutable": list("abcd"), "combinations": [["a"]]}], "(immutable; combinations)"),
        ([{"mutable": []}], "(mutable)"),
    ],
)
def test_the_constraints_in_force_are_named(constraints, named):
    options = {"constraints": constraints}
    assert named in str(answered(np.ones((1, 2)), reasons=[Termination.PROVED], options=options)[0])
