import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn import linear_model as linear
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR
from sklearn.tree import DecisionTreeRegressor
from support.compiling import applicants, blobs, compiled

from scfe import Explainer
from scfe._goal import ClassGoal, Range
from scfe._models.compile import Differentiable, Network
from scfe._models.trees.model import TreeModel
from scfe._tables import as_table
from scfe.models import Model

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
ROWS = np.random.default_rng(1).normal(0, 2, (500, 4))
ACTIVATIONS = "identity", "relu", "tanh", "logistic"
SOFTMAX = [
    linear.LogisticRegression(),
    LinearDiscriminantAnalysis(),
    *(
        MLPClassifier((6, 5), name, solver="lbfgs", max_iter=25, random_state=0)
        for name in ACTIVATIONS
    ),
]
OTHERS = [linear.RidgeClassifier(), linear.Perceptron(), LinearSVC(fit_intercept=False)]


def assert_decides_alike(model, result):
    assert isinstance(result.form, Network), result.why
    for index, label in enumerate(model.classes_):
        expected = model.predict(ROWS) == label
        assert expected.any()
        assert ((result.margin(ROWS, ClassGoal(index)) > 0) == expected).all()


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("estimator", SOFTMAX + OTHERS)
def test_the_margin_is_positive_where_predict_gives_the_target(estimator, n_classes):
    X, y = blobs(n_classes)
    model = make_pipeline(StandardScaler(), estimator).fit(X, np.array(list("dbca"))[y])
    assert_decides_alike(model, compiled(model, X))


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("estimator", SOFTMAX)
def test_under_a_threshold_the_margin_is_in_log_odds(estimator, n_classes):
    X, y = blobs(n_classes)
    result = compiled(estimator.fit(X, y), X, threshold=0.8)
    for index in range(n_classes):
        expected = expit(result.margin(X, ClassGoal(index, 0.8)) + logit(0.8))
        np.testing.assert_allclose(estimator.predict_proba(X)[:, index], expected, atol=1e-9)


@pytest.mark.parametrize("loss", ["log_loss", "modified_huber"])
def test_one_vs_rest_probabilities_have_an_exact_threshold_for_two_classes_only(loss):
    model = linear.SGDClassifier(loss=loss, alpha=0.1, random_state=0)
    X, y = blobs()
    result = compiled(model.fit(X, y), X, threshold=0.7)
    for index in (0, 1):
        met = model.predict_proba(ROWS)[:, index] >= 0.7
        assert ((result.margin(ROWS, ClassGoal(index, 0.7)) > 0) == met).all()
    X, y = blobs(3)
    result = compiled(model.fit(X, y), X, threshold=0.7)
    assert result.form is None and "one-vs-rest" in result.why
    assert_decides_alike(model, compiled(model, X))


def test_a_linear_model_is_one_layer_however_it_is_stored():
    X, y = blobs()
    for model in (
        SOFTMAX[2].fit(X, y),
        linear.LogisticRegression().fit(X, y).sparsify(),
        SVC(kernel="linear").fit(X, y),
    ):
        result = compiled(model, X)
        assert_decides_alike(model, result)
        assert len(result.form.shortfalls(ClassGoal(1))[0]) == 1


def wrappers():
    base = make_pipeline(StandardScaler(), linear.LogisticRegression())
    yield GridSearchCV(base, {"logisticregression__C": [0.01, 1]}, cv=2)
    yield FixedThresholdClassifier(base)
    yield TunedThresholdClassifierCV(
        base, cv=2, thresholds=9, scoring=make_scorer(f1_score, pos_label=0)
    )
    yield make_pipeline(
        StandardScaler(), TunedThresholdClassifierCV(LinearSVC(), cv=2, thresholds=9)
    )
    yield FixedThresholdClassifier(FrozenEstimator(base.fit(*blobs())), threshold=0.9)
    for method in ("predict_proba", "decision_function"):
        for label in (0, 1):
            yield FixedThresholdClassifier(
                base, threshold=0.8, pos_label=label, response_method=method
            )


@pytest.mark.slow
@pytest.mark.parametrize("model", list(wrappers()))
def test_wrappers_are_looked_through_and_their_cut_counts(model):
    X, y = blobs()
    result = compiled(model.fit(X, y), X)
    assert_decides_alike(model, result)
    verdict = result.oracle.judge(as_table(X))
    for goal in (ClassGoal(0), ClassGoal(1)):
        np.testing.assert_allclose(verdict.margin(goal), result.margin(X, goal), atol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        linear.LinearRegression(),
        linear.ElasticNet(0.01),
        linear.BayesianRidge(),
        linear.HuberRegressor(),
        linear.SGDRegressor(random_state=0),
        linear.PoissonRegressor(),
        linear.GammaRegressor(),
        linear.TweedieRegressor(power=0),
        LinearSVR(random_state=0),
        SVR(kernel="linear"),
        MLPRegressor(hidden_layer_sizes=(6,), solver="lbfgs", max_iter=10, random_state=0),
    ],
)
def test_a_regressors_margin_is_positive_inside_the_range(model):
    X, _ = blobs()
    result = compiled(model.fit(X, np.exp(X[:, 0] / 2)), X)
    assert isinstance(result.form, Network), result.why
    values = model.predict(ROWS)
    for goal in (
        Range(low=1.2),
        Range(high=0.9),
        Range(0.9, 1.2),
        Range(-1, 1),
        Range(low=-1),
        Range(high=0),
    ):
        inside = (goal.low <= values) & (values <= goal.high)
        assert ((result.margin(ROWS, goal) > 0) == inside).all()


@pytest.mark.parametrize("model", [LinearSVC(), linear.Ridge()])
def test_a_threshold_needs_probabilities(model):
    X, y = blobs()
    with pytest.raises(ValueError, match="threshold needs probabilities"):
        Explainer(model.fit(X, y), threshold=0.7).fit(X)


class Contrary(linear.LogisticRegression):
    def predict(self, X):
        return super().predict(X) * (X[:, 0] < 100)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (SVC(kernel=lambda a, b: a @ b.T), "its kernel"),
        (CalibratedClassifierCV(SVC(), cv=2), "Gaussian unit"),
        (Contrary(), "predict of its own"),
    ],
)
def test_other_estimators_are_black_boxes(model, words):
    X, y = blobs()
    result = compiled(model.fit(X, y), X)
    assert result.form is None and words in result.why


def test_weights_that_disagree_with_predict_are_refused(monkeypatch):
    X, y = blobs()
    model = LinearSVC().fit(X, y)
    monkeypatch.setattr(LinearSVC, "decision_function", lambda self, X: X[:, 0])
    result = compiled(model, X)
    assert result.form is None and "disagrees" in result.why


@pytest.mark.parametrize("model", [DecisionTreeRegressor(), RandomForestClassifier(2)])
def test_trees_are_compiled_only_if_they_agree_with_predict(model, monkeypatch):
    X, y = blobs()
    assert isinstance(compiled(model.fit(X, y), X).form, TreeModel)
    monkeypatch.setattr(type(model), "predict", lambda self, X: (X[:, 0] > 0).astype(int))
    result = compiled(model, X)
    assert result.form is None and "disagrees" in result.why


class Ring:
    classes_ = np.array(["inside", "outside"])

    def predict(self, X):
        self.container = type(X), X.shape[1:]
        return self.classes_[((np.asarray(X) ** 2).reshape(len(X), -1).sum(axis=1) > 4).astype(int)]

    def margin_and_grad(self, X, target_index):
        assert (type(X), X.shape[1:]) == self.container
        X, sign = np.asarray(X), 2 * target_index - 1
        return sign * ((X**2).reshape(len(X), -1).sum(axis=1) - 4), sign * 2 * X


def polars_frame(X):
    return pytest.importorskip("polars").DataFrame(X)


@pytest.mark.parametrize(
    "dress", [np.array, pd.DataFrame, polars_frame, lambda X: X.reshape(-1, 2, 2)]
)
def test_the_users_model_gets_rows_in_its_own_form(dress):
    assert isinstance(Ring(), Model)
    form = compiled(Ring(), dress(blobs()[0])).form
    assert isinstance(form, Differentiable)
    margins, gradients = form.margin_and_grad(ROWS, ClassGoal(0))
    np.testing.assert_allclose(margins, 4 - (ROWS**2).sum(axis=1))
    np.testing.assert_allclose(gradients, -2 * ROWS)


def test_the_users_model_is_checked():
    X, model = blobs()[0], Ring()
    model.margin_and_grad = lambda X, index: Ring.margin_and_grad(model, X, 1 - index)
    assert "disagrees" in compiled(model, X).why
    model.margin_and_grad = lambda X, index: (X[:, 0], X.T)
    with pytest.raises(ValueError, match=r"must return \(200,\) and \(200, 4\)"):
        compiled(model, X)


def test_a_margin_that_fails_on_text_leaves_a_black_box():
    model = Ring()
    model.predict = lambda X: np.where(X.job == "cook", "inside", "outside")
    result = compiled(model, applicants()[0])
    assert result.form is None and "not numbers" in result.why
