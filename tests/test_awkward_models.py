"""Whole calls on models and options whose faults lie between two layers."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import Bounds, LinearConstraint, minimize
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from sklearn.tree import DecisionTreeClassifier
from support.applicants import applicants
from support.problems import classifier, refused, table

import scfe


def test_trees_see_a_column_that_is_no_feature():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"id": [f"{row:04}" for row in range(300)], "x": rng.uniform(size=300)})
    cut = np.where(np.arange(300) < 150, 0.3, 0.8)
    encode = make_column_transformer((OrdinalEncoder(), ["id"]), remainder="passthrough")
    model = make_pipeline(encode, DecisionTreeClassifier(random_state=0)).fit(X, X["x"] > cut)
    explainer = scfe.Explainer(model, density=None).fit(X)
    low = (X["x"] < 0.2).to_numpy()
    result = explainer.explain(X[low], True)
    assert explainer.search_.startswith("trees")
    assert result.counterfactuals["x"].to_numpy() == pytest.approx(cut[low], abs=0.03)


def test_xgboost_with_levels_that_are_not_ascii():
    xgboost = pytest.importorskip("xgboost")
    X, y = applicants(400)
    X = X[["annual_income", "ratio", "city"]].astype({"city": "category"})
    model = xgboost.XGBClassifier(n_estimators=20, enable_categorical=True).fit(X, y == "approved")
    explainer = scfe.Explainer(model).fit(X)
    assert explainer.search_.startswith("trees")
    assert model.predict(explainer.explain(X[:20], 1).counterfactuals).all()


def test_a_one_hot_group_of_one_column_is_told_by_its_levels():
    X = pd.DataFrame({"is_b": [0, 1] * 20})
    model = LogisticRegression().fit(X, X["is_b"])
    result = scfe.Explainer(model, one_hot_groups={"g": ["is_b"]}).fit(X).explain(X[:1], 1)
    assert result.changes()["new"].tolist() == ["is_b"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "options",
    [
        {"density": scfe.KDE(1e20)},
        {"density": scfe.KDE(1e-20)},
        {"constraints": scfe.Constraints(bounds={3: (-1e40, 1e41)})},
    ],
    ids=repr,
)
def test_extreme_options_are_searched_in_double_precision(options):
    model = classifier("linear")
    result = scfe.Explainer(model, **options).fit(*table()).explain(refused(model), 1)
    assert result.valid.all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"constraints": scfe.Constraints(costs={0: 1e200})}, "costs must lie"),
        ({"scale": [1e-200] * 4}, "scaled units"),
        ({"scale": [1e200] * 4}, "scaled units"),
    ],
)
def test_sizes_that_cannot_be_squared_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        scfe.Explainer(classifier("linear"), **options).fit(*table())


def test_new_values_are_short_decimals():
    model = classifier("linear")
    explainer = scfe.Explainer(model, max_changes=1, density=None).fit(*table())
    changes = explainer.explain(refused(model), 1).changes()
    inside = ~np.isin(changes["new"], table()[0])  # a bound is as long as the training value
    assert inside.sum() >= 5
    for old, new in zip(changes["old"][inside], changes["new"][inside], strict=True):
        assert new == round(new, 5 - int(np.floor(np.log10(abs(new - old)))))


@pytest.mark.parametrize("price", [1, 5, 50])
def test_the_price_of_a_change_does_not_hide_an_answer(price):
    class Ball:
        classes_ = np.array([0, 1])

        def predict(self, X):
            return ((X**2).sum(axis=1) < 1).astype(int)

        def margin_and_grad(self, X, target_index):
            sign = 1 if target_index else -1
            return sign * (1 - (X**2).sum(axis=1)), -2 * sign * X

    X = np.random.default_rng(0).normal(size=(400, 4))
    rows = np.array([[2, 2, third, 0] for third in (1.01, 1.05, 1.2)])  # two changes just miss
    result = scfe.Explainer(Ball(), penalty=scfe.Lp(0, price)).fit(X).explain(rows, 1)
    assert result.valid.all() and (result.n_changes >= 3).all()


def test_a_narrow_wedge_between_rival_classes_is_reached():
    rng = np.random.default_rng(0)
    X, (along, across) = rng.uniform(-1, 1, (300, 12)), np.linalg.qr(rng.normal(size=(12, 2)))[0].T
    model = LogisticRegression().fit(X, np.arange(300) % 3)
    model.coef_ = np.array([-along + 4 * across, 0 * along, -along - 4 * across])
    model.intercept_ = np.array([1.5, 0, 1.5])
    outside = X[model.predict(X) != 1]  # so no training row shows the way
    explainer = scfe.Explainer(model, penalty=None, density=None).fit(outside)
    rows, faces = outside[:30], model.coef_[[0, 2]]
    result = explainer.explain(rows, 1)
    assert result.valid.all()
    for row, distance in zip(rows, result.distance, strict=True):
        scale = outside.std(axis=0)
        wins = LinearConstraint(faces * scale, ub=-1.5 - faces @ row)
        box = Bounds((outside.min(axis=0) - row) / scale, (outside.max(axis=0) - row) / scale)
        best = minimize(lambda z: z @ z, 0 * row, method="SLSQP", bounds=box, constraints=wins)
        assert distance <= 1.02 * np.sqrt(best.fun)
