"""Dummy columns are one category, and amounts as text stop the fit."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from support.columns import drafted, fitted

import scfe

RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "age": RNG.normal(size=300),
        "home_type": RNG.choice(["flat", "house", "old_boat"], 300),
        "home_size": RNG.choice(list("abcd"), 300),
    }
)


def suggested(X, **options):
    return drafted(X, **options).get("one_hot_groups", {})


def reads_first_column(rows):
    return np.where(rows.iloc[:, 0].notna(), 0.9, 0.1)


@pytest.mark.parametrize("drop_first", [False, True])
@pytest.mark.parametrize("dtype", [bool, int, float, "boolean"])
def test_dummies_are_grouped(dtype, drop_first):
    X = pd.get_dummies(PEOPLE, dtype=dtype, drop_first=drop_first)
    names = ("home_type", "home_size")
    assert suggested(X) == {name: [c for c in X if c.startswith(name)] for name in names}


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array])
def test_dummies_without_names(wrap):
    X = pd.get_dummies(PEOPLE, drop_first=True).to_numpy(float)
    assert list(suggested(wrap(X)).values()) == [[1, 2], [3, 4, 5]]


@pytest.mark.parametrize("rate", [0.003, 0.03, 0.1, 0.5])
def test_independent_flags_are_no_group(rate):
    flags = np.random.default_rng(1).random((300, 60)) < rate
    assert not suggested(pd.DataFrame(flags).add_prefix("has_"))
    assert not suggested(pd.DataFrame(flags[:, :4]).add_prefix("symptom_"))


@pytest.mark.parametrize("count", [30, 300])
@pytest.mark.parametrize("form", ["${:,}", "{:,}", "{} €", "{}%", "-£{}.50", "(US${})", "CHF {}"])
def test_amounts_as_text_are_named(form, count):
    cells = ["n/a", *(form.format(900 + 7 * i) for i in range(count))] * 2
    X = pd.DataFrame({"fee": cells, "x": np.arange(len(cells))})
    with pytest.raises(ValueError, match="'fee' holds numbers as text"):
        scfe.Explainer(reads_first_column, density=None).fit(X)
    for way_out in ({"categorical": ["fee"]}, {"constraints": scfe.Constraints(immutable=["fee"])}):
        scfe.Explainer(reads_first_column, density=None, **way_out).fit(X)


@pytest.mark.parametrize("form", ["{:05}", "${0}-${0}", "<{}%", "A{}"])
def test_other_text_is_a_category(form):
    X = pd.DataFrame({"band": [form.format(i) for i in range(150)] * 2})
    assert fitted(X).features_["kind"].tolist() == ["category"]


@pytest.mark.parametrize("scale", [lambda X: X, lambda X: (X - X.mean()) / X.std()])
@pytest.mark.parametrize("drop_first", [False, True])
def test_answers_hold_one_real_level_however_dummies_are_scaled(scale, drop_first):
    X = scale(pd.get_dummies(PEOPLE, dtype=float, drop_first=drop_first))
    y = (PEOPLE.home_type == "house") | (PEOPLE.home_size == "d")
    model = LogisticRegression().fit(X, y)
    result = scfe.Explainer(model, density=None).fit(X).explain(X[~y].head(20), True)
    assert (result.status == "found").all() and (result.n_changes == 1).all()
    for name in ("home_type", "home_size"):
        real = set(X.filter(like=name).itertuples(index=False))
        assert set(result.counterfactuals.filter(like=name).itertuples(index=False)) <= real
    stored = scfe.Explanations.from_json(result.to_json())
    assert stored.counterfactuals.equals(result.counterfactuals)
    assert stored.changes().equals(result.changes())


def test_dummies_stay_one_level_when_a_limit_names_one_of_them():
    X = pd.get_dummies(PEOPLE, dtype=int)
    model = LogisticRegression().fit(X, PEOPLE.home_size.isin(["c", "d"]))
    limits = scfe.Constraints(immutable=["home_size_d"])
    rows = X[PEOPLE.home_size == "a"].head(9)
    new = scfe.Explainer(model, constraints=limits).fit(X).explain(rows, True).counterfactuals
    assert (new.filter(like="home_size") == [0, 0, 1, 0]).all(axis=None)


def test_nothing_is_grouped_without_inference():
    assert not suggested(pd.get_dummies(PEOPLE), infer=False)
