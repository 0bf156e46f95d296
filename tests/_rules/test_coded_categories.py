"""Integers that only the model takes for a category still take limits on their values."""

from functools import cache

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import scfe

pd = pytest.importorskip("pandas")

TERMS = [6, 12, 18, 24, 36, 60]
X = pd.DataFrame({"term": np.repeat(TERMS, 20), "income": np.tile(np.arange(20.0), 6)})


@cache
def explainer(approved):
    encoder = OneHotEncoder(handle_unknown="ignore")
    prepare = make_column_transformer((encoder, ["term"]), remainder="passthrough")
    model = make_pipeline(prepare, LogisticRegression(C=100)).fit(X, X.term.isin(approved))
    return scfe.Explainer(model, density=None).fit(X)


@pytest.mark.slow
@pytest.mark.parametrize("own", [18, 20])  # no training row has 20
@pytest.mark.parametrize(
    ("fields", "reachable"),
    [
        ({"increase_only": ["term"]}, {24, 36, 60}),
        ({"decrease_only": ["term"]}, {6, 12}),
        ({"bounds": {"term": (10, 30)}}, {12, 24}),
        ({"max_step": {"term": 8}}, {12, 24}),
        ({"multiple_of": {"term": 12}}, {12, 24, 36, 60}),
    ],
)
def test_limits_go_by_value(fields, reachable, own):
    row, limits = {"term": own, "income": 5.0}, scfe.Constraints(immutable=["income"], **fields)
    for term in (6, 12, 24, 36, 60):
        result = explainer((term,)).explain(row, True, constraints=limits)
        if term in reachable:
            assert result.counterfactuals.term.tolist() == [term]
        elif own in TERMS:
            assert result.status[0] == "infeasible"
        else:  # the codes do not keep an unseen value, so nothing about it is proved
            assert not result.valid[0]


@pytest.mark.slow
@pytest.mark.parametrize(("immutable", "status"), [([], "found"), (["term"], "infeasible")])
def test_a_row_outside_the_bounds_must_move(immutable, status):
    limits = scfe.Constraints(bounds={"term": (10, 30)}, immutable=immutable)
    result = explainer((24, 60)).explain(X[X.term == 60].head(1), True, constraints=limits)
    assert result.status[0] == status
    assert result.counterfactuals.term.tolist() == [60 if immutable else 24]


@pytest.mark.parametrize(("own", "status"), [(20, "already"), (40, "found")])
def test_an_unseen_value_may_stay_only_within_the_bounds(own, status):
    limits = scfe.Constraints(bounds={"term": (10, 30)})
    result = explainer((60,)).explain({"term": own, "income": 5.0}, False, constraints=limits)
    assert result.status[0] == status and 10 <= result.counterfactuals.term[0] <= 30


@pytest.mark.slow
def test_allowed_may_span_codes_that_do_not_exist():
    fitted, row = explainer((12, 60)), X[X.term == 18].head(1)
    result = fitted.explain(row, True, constraints=scfe.Constraints(allowed={"term": range(30)}))
    assert result.counterfactuals.term.tolist() == [12]
    for values in ([7, 8], [12, "60"]):
        with pytest.raises(ValueError, match="not a level"):
            fitted.explain(row, True, constraints=scfe.Constraints(allowed={"term": values}))


def test_a_pair_of_arrays_says_that_it_does_not_bound_a_category():
    limits = scfe.Constraints(bounds=([10, 0], [30, 19]))
    with pytest.warns(UserWarning, match=r"bounds=\{'term': \(10, 30\)\}"):
        explainer((60,)).explain(X.head(1), True, constraints=limits)
