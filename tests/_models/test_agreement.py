"""A form must agree with its model where no training row lies, and in its scores."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from support.compiling import compiled
from support.trees import scores

from scfe._goal import ClassGoal
from scfe._tables import as_table

ROWS = np.random.default_rng(0).normal(size=(900, 3))
X = ROWS[np.abs(ROWS.sum(axis=1)) > 1]  # none is near the boundary
Y = (X.sum(axis=1) > 0).astype(int)
LIGHT = {"verbose": -1, "num_threads": 1}


@pytest.mark.slow
@pytest.mark.parametrize("model", [LinearSVC(), GradientBoostingClassifier(n_estimators=30)])
def test_a_cut_that_no_training_row_shows_is_noticed(model, monkeypatch):
    assert compiled(model.fit(X, Y), X).form is not None
    cut = np.abs(model.decision_function(X)).min() * 0.9
    monkeypatch.setattr(type(model), "predict", lambda self, X: self.decision_function(X) > cut)
    assert (model.predict(X) == Y).mean() > 0.99
    assert "disagrees" in compiled(model, X).why


def test_other_scores_with_the_same_labels_are_noticed(monkeypatch):
    tree, svm = DecisionTreeClassifier().fit(X, Y), LinearSVC().fit(X, Y)
    shares, decide = DecisionTreeClassifier.predict_proba, LinearSVC.decision_function
    monkeypatch.setattr(type(tree), "predict_proba", lambda *args: 0.1 + 0.8 * shares(*args))
    monkeypatch.setattr(type(svm), "decision_function", lambda *args: 2 * decide(*args))
    assert "disagrees" in compiled(tree, X).why
    assert "decision function" in compiled(svm, X).why


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_a_custom_losss_scores_are_read_as_logits(library, n_classes):
    module, y = pytest.importorskip(library), Y + (n_classes > 2) * (X[:, 0] > 1) * Y

    def loss(scores, data):
        shares = expit(scores) if n_classes == 2 else softmax(scores, axis=1)
        return shares - (y if n_classes == 2 else np.eye(3)[y]), shares * (1 - shares)

    options = {"num_class": 3} if n_classes > 2 else {}
    if library == "lightgbm":
        booster = module.train(LIGHT | options | {"objective": loss}, module.Dataset(X, y), 20)
    else:
        booster = module.train(options | {"nthread": 1}, module.DMatrix(X, y), 10, obj=loss)
    result, goal = compiled(booster, X, 0.7, "logits"), ClassGoal(1, 0.7)
    expected = result.oracle.judge(as_table(ROWS)).raw_margin(goal)
    np.testing.assert_allclose(result.form.margin(as_table(ROWS), goal), expected, atol=1e-4)


OBJECTIVES = {
    "xgboost": """reg:squarederror reg:squaredlogerror reg:logistic reg:pseudohubererror
        reg:absoluteerror reg:quantileerror reg:gamma reg:tweedie count:poisson survival:cox
        survival:aft binary:logistic binary:logitraw rank:pairwise rank:ndcg rank:map""",
    "lightgbm": """regression regression_l1 huber fair quantile mape poisson gamma tweedie
        binary cross_entropy lambdarank rank_xendcg""",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "objective"),
    [(library, name) for library, names in OBJECTIVES.items() for name in names.split()],
)
def test_every_objective_gives_the_boosters_own_values(library, objective):
    module = pytest.importorskip(library)
    y = Y if objective.startswith(("bin", "rank", "lambda")) else expit(X.sum(axis=1))
    if library == "lightgbm":
        data = module.Dataset(X, y, group=[len(X)])
        booster = module.train(LIGHT | {"objective": objective}, data, 4)
    else:
        data = module.DMatrix(X, y, label_lower_bound=y, label_upper_bound=y)
        options = {"quantile_alpha": 0.3} if "quantile" in objective else {}
        booster = module.train(options | {"objective": objective, "nthread": 1}, data, 4)
    result, rows = compiled(booster, X, model_output="value"), as_table(ROWS)
    assert result.form is not None, result.why
    values = result.form.head.outputs(scores(result.form, ROWS))[:, -1]
    np.testing.assert_allclose(values, result.oracle.judge(rows).predicted, rtol=1e-5, atol=1e-5)


def test_rules_that_the_leaves_do_not_show_are_left_to_the_black_box():
    make = pytest.importorskip("lightgbm").LGBMClassifier
    pair = make(n_estimators=3, objective="multiclass", num_class=2, **LIGHT)
    assert "wrapper" in compiled(FixedThresholdClassifier(pair, threshold=0.6).fit(X, Y), X).why
    hasty = make(n_estimators=3, pred_early_stop=True, **LIGHT)
    assert "pred_early_stop" in compiled(hasty.fit(X, Y), X).why
