"""A joint form meets a goal just where every member's own predictions do."""

from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("pandas")

from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.ensemble import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.svm import SVC
from support.compiling import NUMBERS, TEXT, applicants, prepared
from support.problems import fit_quietly
from support.tasks import make_task

import scfe
from scfe import Range
from scfe._features.feature import Changes
from scfe._features.space import FeatureSpace
from scfe._goal import ClassGoal
from scfe._models.combination import least
from scfe._models.compile import compile_model
from scfe._models.network import Differentiable, Network
from scfe._models.trees.model import TreeModel
from scfe._problem.search import SearchContext
from scfe._search.exact.search import ExactSearch
from scfe._search.gradient.search import GradientSearch
from scfe._tables import as_table

pytestmark = pytest.mark.slow

X, _ = applicants()
SCORE = ((X.income - 5e4) / 1e4 + (X.job == "cook") - X.ratio + (X.age - 50) / 40).to_numpy()
X.loc[::7, "income"] = np.nan
TABLE = as_table(X)
SPACE = FeatureSpace.fit(TABLE)
LINEAR, RIDGE = LogisticRegression(), Ridge()
FOREST = RandomForestClassifier(5, max_depth=4, random_state=0)
BOOSTER = HistGradientBoostingClassifier(max_iter=8, learning_rate=0.4, categorical_features=[4, 5])
TREE_REGRESSOR = GradientBoostingRegressor(n_estimators=15, learning_rate=0.3, random_state=0)


def mlp(*sizes, activation="relu"):
    return MLPClassifier(sizes, activation, solver="lbfgs", max_iter=15, random_state=0)


def fitted(estimator, n_classes, seed):
    """On a resample, so that each member scales and bins in its own way."""
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    encoder = OrdinalEncoder() if estimator is BOOSTER else OneHotEncoder()
    steps = make_column_transformer((numbers, NUMBERS), (encoder, TEXT))
    y = np.digitize(SCORE, [0, 1][: n_classes - 1]) if is_classifier(estimator) else SCORE
    rng = np.random.default_rng(seed)
    rows = rng.integers(len(X), size=len(X))
    y = np.where(rng.random(len(X)) < 0.1, rng.permutation(y), y)
    return fit_quietly(make_pipeline(steps, clone(estimator)), X.iloc[rows], y[rows])


def form_of(model):
    return compile_model(model, prepared(model, X), SPACE, TABLE, None)[0]


def all_accept(models, thresholds, goal, rows):
    def accepts(model, threshold):
        if isinstance(goal, Range):
            return (goal.low <= model.predict(rows)) & (model.predict(rows) <= goal.high)
        if threshold is None:
            return model.predict(rows) == goal.index
        return model.predict_proba(rows)[:, goal.index] >= threshold

    return np.all(list(map(accepts, models, thresholds)), axis=0)


def margin(form, goal):
    return form.margin(TABLE, goal)


CASES = {
    "linear": ([LINEAR] * 3, 2, [None, 0.7, None], Network),
    "depths": ([LINEAR, mlp(6, 4), mlp(5)], 2, [0.6, None, None], Network),
    "three classes": ([mlp(5), LINEAR], 3, [None, None], Network),
    "ridge": ([RIDGE] * 2, 0, [None, None], Network),
    "tanh": ([mlp(5, activation="tanh"), mlp(5), LINEAR], 2, [None] * 3, Differentiable),
    "softmax threshold": ([LINEAR, mlp(5)], 3, [None, 0.55], Differentiable),
    "rbf": ([SVC(), SVC()], 2, [None] * 2, Differentiable),
    "poly": ([SVC(kernel="poly"), SVC(kernel="poly")], 2, [None] * 2, Network),
    "kernels": ([SVC(), SVC(kernel="poly", degree=2, coef0=1)], 2, [None] * 2, Differentiable),
    "trees": ([BOOSTER, FOREST, BOOSTER], 2, [None, None, 0.7], TreeModel),
    "trees of three classes": ([BOOSTER, FOREST, FOREST], 3, [None, None, 0.4], TreeModel),
    "tree regressors": ([TREE_REGRESSOR] * 2, 0, [None, None], TreeModel),
}


@pytest.mark.parametrize("case", CASES)
def test_the_margin_is_the_least_and_the_searches_satisfy_every_member(case):
    estimators, n_classes, thresholds, kind = CASES[case]
    models = [fitted(each, n_classes, seed) for seed, each in enumerate(estimators)]
    forms = list(map(form_of, models))
    joint = least(forms, thresholds)
    goal = ClassGoal(1, thresholds[0]) if n_classes else Range(0.5, 1.5)
    goals = [replace(goal, threshold=each) if n_classes else goal for each in thresholds]
    valid = all_accept(models, thresholds, goal, X)

    assert isinstance(joint, kind) and joint.is_exact
    lowest = np.min(list(map(margin, forms, goals)), axis=0)
    np.testing.assert_allclose(margin(joint, goal), lowest, atol=1e-9)
    np.testing.assert_array_equal(lowest > 0, valid)

    codes = SPACE.encode(TABLE)
    rows = X[~valid][:30]
    task = make_task(prepared(models[0], X), SPACE, rows, goal, codes[valid], max_changes=3)
    context = SearchContext(joint, SPACE, codes, 1.0)
    found = (ExactSearch if ExactSearch.suits(context.form) else GradientSearch)(context)(task)
    new = SPACE.decode(task.rows, Changes.between(task.codes, found.codes)).native
    assert found.solved.mean() > 0.8 and rows.income.isna()[found.solved].any()
    assert all_accept(models, thresholds, goal, new)[found.solved].all()


def test_the_joint_tree_search_is_as_close_as_trying_every_value():
    models = [fitted(each, 2, seed) for seed, each in enumerate([BOOSTER, FOREST, BOOSTER])]
    joint, goal, none = least(list(map(form_of, models)), [None] * 3), ClassGoal(1), [None] * 3
    rows = X[~all_accept(models, none, goal, X)][:25]
    task = make_task(prepared(models[0], X), SPACE, rows, goal, np.empty((0, 5)), max_changes=1)
    found = ExactSearch(SearchContext(joint, SPACE, task.codes, 1.0))(task)
    value = np.where(found.solved, task.objective.evaluate(task.codes, found.codes)[0], np.inf)

    for feature, values in enumerate(SPACE.encode(TABLE).T):
        values = np.unique(values[~np.isnan(values)])
        part = task.take(np.arange(len(task)).repeat(len(values)))
        codes = part.codes.copy()
        codes[:, feature] = np.tile(values, len(task)) + 0 * codes[:, feature]
        new = SPACE.decode(part.rows, Changes.between(part.codes, codes)).native
        costs = part.objective.evaluate(part.codes, codes)[0]
        costs = np.where(all_accept(models, none, goal, new), costs, np.inf)
        cheapest = costs.reshape(len(task), -1).min(axis=1)
        assert (value <= cheapest + 1e-4).all() and (found.lower_bound <= cheapest).all()
    assert found.solved.any() and (found.lower_bound[~found.solved] == np.inf).all()


@pytest.mark.parametrize("estimator", [LINEAR, BOOSTER])
@pytest.mark.parametrize(("n_classes", "given", "other"), [(2, None, 0.3), (2, 0.8, 0.6)])
def test_one_form_with_two_thresholds(estimator, n_classes, given, other):
    model = fitted(estimator, n_classes, 0)
    form, goal = form_of(model), ClassGoal(1, given)
    joint = least([form, form], [given, other])
    assert isinstance(joint, type(form))
    valid = all_accept([model] * 2, [given, other], goal, X)
    np.testing.assert_array_equal(margin(joint, goal) > 0, valid)


def test_what_cannot_be_joined():
    linear, trees, others = (form_of(fitted(each, 3, 0)) for each in (LINEAR, BOOSTER, BOOSTER))
    assert least([linear, trees], [None, None]) is None
    assert least([trees, others], [None, 0.6]) is None


@pytest.mark.parametrize(
    "estimator", [LogisticRegression(), GradientBoostingClassifier(n_estimators=9)]
)
@pytest.mark.parametrize(("probability", "n_others"), [(0.7, 1), (0.4, 0)])
def test_a_probability_among_three_classes_beside_other_demands(estimator, probability, n_others):
    rows, y = load_iris(return_X_y=True)
    model, *others = (fit_quietly(clone(estimator), rows[at::2], y[at::2]) for at in range(2))
    robust = scfe.Robust(probability=probability, models=others[:n_others])
    explainer = scfe.Explainer(model, density=None, max_changes=2, robust=robust).fit(rows)
    answers = explainer.explain(rows[:2], 1).counterfactuals
    models, thresholds = [model, model, *others[:n_others]], [probability, None, None]
    assert all_accept(models, thresholds, ClassGoal(1), answers).all()


@pytest.mark.filterwarnings("ignore:Too few refused rows")
def test_an_audit_of_stacked_forests():
    rows = np.random.default_rng(0).normal(size=(80, 3))
    members = [("a", FOREST), ("b", clone(FOREST).set_params(random_state=1))]
    model = StackingClassifier(members, cv=2).fit(rows, rows[:, 0] + rows[:, 1] > 0)
    explainer = scfe.Explainer(model, density=None).fit(rows)
    assert scfe.audit(explainer, rows[:20], True).explanations.valid.all()
