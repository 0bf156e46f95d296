"""Integers that the model takes for a category take limits on their order once they are listed."""

from functools import cache

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import scfe

pytestmark = pytest.mark.usefixtures("shared_forms")
pd = pytest.importorskip("pandas")

TERMS = [6, 12, 18, 24, 36, 60]
X = pd.DataFrame({"term": np.repeat(TERMS, 20), "income": np.tile(np.arange(20.0), 6)})


@cache
def explainer(approved, is_listed=True):
    encoder = OneHotEncoder(handle_unknown="ignore")
    prepare = make_column_transformer((encoder, ["term"]), remainder="passthrough")
    model = make_pipeline(prepare, LogisticRegression(C=100)).fit(X, X.term.isin(approved))
    ordinal = {"term": TERMS} if is_listed else None
    return scfe.Explainer(model, density=None, ordinal=ordinal).fit(X)


@pytest.mark.parametrize(
    ("fields", "is_listed", "reachable"),
    [
        ({"increase_only": ["term"]}, True, {24, 60}),
        ({"decrease_only": ["term"]}, True, {6}),
        ({"bounds": {"term": (10, 30)}}, True, {24}),
        ({"max_step": {"term": 2}}, True, {6, 24}),
        ({"allowed": {"term": [12, 24, 36, 60]}}, False, {24, 60}),
    ],
)
def test_limits_hold(fields, is_listed, reachable):
    row, limits = {"term": 18, "income": 5.0}, scfe.Constraints(immutable=["income"], **fields)
    for term in (6, 24, 60):
        result = explainer((term,), is_listed).explain(row, True, constraints=limits)
        if term in reachable:
            assert result.counterfactuals.term.tolist() == [term]
        else:
            assert result.status[0] == "infeasible"


@pytest.mark.parametrize(("immutable", "status"), [([], "found"), (["term"], "infeasible")])
def test_a_row_outside_the_bounds_must_move(immutable, status):
    limits = scfe.Constraints(bounds={"term": (10, 30)}, immutable=immutable)
    result = explainer((24, 60)).explain(X[X.term == 60].head(1), True, constraints=limits)
    assert result.status[0] == status
    assert result.counterfactuals.term.tolist() == [60 if immutable else 24]


@pytest.mark.parametrize(
    ("fields", "remedy"),
    [
        ({"increase_only": ["term"]}, "ordinal"),
        ({"bounds": {"term": (10, 30)}}, "ordinal"),
        ({"max_step": {"term": 8}}, "ordinal"),
        ({"multiple_of": {"term": 12}}, "allowed"),
    ],
)
def test_a_limit_on_unlisted_codes_names_the_remedy(fields, remedy):
    with pytest.raises(ValueError, match=f"'term'.*{remedy}"):
        explainer((60,), False).explain(X.head(1), True, constraints=scfe.Constraints(**fields))
