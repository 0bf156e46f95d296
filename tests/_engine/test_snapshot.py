"""No proof rests in silence on an outdated model, or on a column that cannot move."""

import pickle
import warnings

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import scfe

pd = pytest.importorskip("pandas")

X = np.random.default_rng(0).normal(size=(200, 2))
Y, ROW = (X.sum(axis=1) > 0).astype(int), np.array([[-1.0, -1.0]])
SMALL_STEPS = scfe.Constraints(max_step={0: 0.1, 1: 0.1})


def explainer_of(model):
    return scfe.Explainer(model.fit(X, Y), constraints=SMALL_STEPS, density=None).fit(X)


@pytest.mark.parametrize(
    "model", [LogisticRegression(), LinearSVC(), DecisionTreeClassifier(), LinearRegression()]
)
def test_a_model_that_was_trained_again_proves_nothing(model):
    explainer = explainer_of(model)
    target = 1 if hasattr(model, "classes_") else scfe.Range(low=0.9)
    assert pickle.loads(pickle.dumps(explainer)).explain(ROW, target).status[0] == "infeasible"
    model.fit(X, (X[:, 0] > -0.95).astype(int))
    with pytest.raises(ValueError, match="fit again"):
        explainer.explain(ROW, target)


@pytest.mark.parametrize(
    "alter",
    [
        lambda model: model[0].fit(X - 0.5),
        lambda model: model[-1].intercept_.fill(3),
        lambda model: model.set_params(logisticregression=LogisticRegression().fit(X, 1 - Y)),
    ],
)
def test_an_altered_step_is_noticed(alter):
    model = make_pipeline(StandardScaler(), LogisticRegression())
    explainer = explainer_of(model)
    assert pickle.loads(pickle.dumps(explainer)).explain(ROW, 1).status[0] == "infeasible"
    alter(model)
    with pytest.raises(ValueError, match="fit again"):
        explainer.explain(ROW, 1)


@pytest.mark.parametrize(
    ("model", "alter"),
    [
        (GridSearchCV(LinearSVC(), {}, cv=2), lambda model: model.fit(X, 1 - Y)),
        (FixedThresholdClassifier(LinearSVC()), lambda model: model.set_params(threshold=9)),
    ],
)
def test_a_wrappers_old_parts_accept_no_row(model, alter):
    explainer = explainer_of(model)
    alter(model)
    with pytest.raises(ValueError, match="fit again"):
        explainer.explain(-ROW, 1)


def test_a_call_that_proves_nothing_sends_the_model_no_training_rows(monkeypatch):
    explainer, sizes, predict = explainer_of(LinearSVC()), [], LinearSVC.predict
    monkeypatch.setattr(LinearSVC, "predict", lambda m, X: sizes.append(len(X)) or predict(m, X))
    assert explainer.explain(ROW / 20, 1).status[0] == "found"
    assert set(sizes) == {3}  # the row, its answer and the far end of its range


def with_ids():
    ids = [f"c{i}" for i in range(len(X))]
    table = pd.DataFrame({"x": X[:, 0], "customer": ids, "note": ids})
    columns = make_column_transformer((OneHotEncoder(), ["customer"]), ("passthrough", ["x"]))
    return make_pipeline(columns, LogisticRegression()).fit(table, Y), table


@pytest.mark.slow
def test_a_column_that_cannot_be_moved_leaves_no_proof(tmp_path):
    model, table = with_ids()
    explainer = scfe.Explainer(model, constraints=scfe.Constraints(max_step={"x": 0.01}))
    result = explainer.fit(table).explain(table[table.x < -1].head(1), 1)
    result.to_json(tmp_path / "result.json")
    for each in (result, scfe.Explanations.from_json(tmp_path / "result.json")):
        assert each.status[0] == "not_found" and "customer" in str(each[0])
    held = scfe.Constraints(immutable=["customer"])
    assert explainer.explain(result.factuals, 1, constraints=held).status[0] == "infeasible"


def test_a_proof_names_a_missing_cell():
    explainer = explainer_of(DecisionTreeClassifier(max_depth=1, random_state=0))
    result = explainer.explain(np.array([[np.nan, np.nan]]))
    assert result.status[0] == "infeasible" and "feature 1 (missing)" in str(result[0])


@pytest.mark.slow
def test_a_constraint_that_expects_a_fixed_column_to_move_warns():
    model, table = with_ids()
    moves = scfe.Constraints(allowed={"customer": ["c1"]})
    with pytest.warns(UserWarning, match="allowed names 'customer'"):
        scfe.Explainer(model, constraints=moves).fit(table)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        harmless = scfe.Constraints(immutable=["customer"], costs={"note": 2})
        explainer = scfe.Explainer(model, constraints=harmless).fit(table)
    with pytest.warns(UserWarning, match="allowed names 'customer'"):
        explainer.explain(table.head(1), constraints=moves)


def test_bounds_on_a_column_that_cannot_be_moved_are_refused():
    model, table = with_ids()
    limits = scfe.Constraints(bounds={"customer": (0, 1)})
    with pytest.raises(ValueError, match="bounds names 'customer', which scfe cannot change"):
        scfe.Explainer(model, constraints=limits).fit(table)
