"""A model's outputs are read rightly, or the fit stops and names the cause."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import rankdata
from sklearn.linear_model import LinearRegression, LogisticRegression

import scfe

X = np.random.default_rng(0).normal(size=(300, 2))
IS_GOOD = X[:, 0] > 0


def already(model, target, y=None):
    """The rows that are said to have the target."""
    explainer = scfe.Explainer(model, density=None, max_changes=0).fit(X, y)
    return (explainer.explain(X, target).status == "already").tolist()


@pytest.mark.parametrize(
    "method", ["predict", "predict_proba", "predict_log_proba", "decision_function"]
)
@pytest.mark.parametrize("labels", [(1, 2), (1, 0), ("yes", "no")])
def test_a_bound_method_has_its_owners_labels(method, labels):
    model = LogisticRegression().fit(X, np.where(IS_GOOD, *labels))
    assert already(getattr(model, method), labels[0]) == (model.predict(X) == labels[0]).tolist()


@pytest.mark.parametrize("wrap", [pd.DataFrame, lambda p: pd.DataFrame(p).to_dict("records")])
@pytest.mark.parametrize("labels", [(1, 2), ("yes", "no")])
def test_a_frame_or_dicts_name_the_labels(wrap, labels):
    def model(rows):
        return wrap({labels[0]: expit(rows[:, 0]), labels[1]: expit(-rows[:, 0])})

    assert already(model, labels[0]) == IS_GOOD.tolist()


@pytest.mark.parametrize("output", [expit, lambda scores: 5 * scores])
def test_the_target_says_whether_one_number_is_a_value(output):
    def model(rows):
        return output(rows[:, 0])

    assert already(model, 1) == IS_GOOD.tolist()
    assert already(model, scfe.Range(low=0.7)) == (model(X) >= 0.7).tolist()


def test_a_regressors_method_never_gives_probabilities():
    model = LinearRegression().fit(X, 0.5 + X[:, 0] / 10)
    with pytest.raises((TypeError, ValueError), match="Range"):
        already(model.predict, 1)


def test_a_predict_proba_that_raises_is_left_alone():
    class Regressor:
        def predict(self, rows):
            return 100 + rows[:, 0]

        def predict_proba(self, rows):
            raise NotImplementedError

    assert already(Regressor(), scfe.Range(low=100)) == IS_GOOD.tolist()


@pytest.mark.parametrize(
    ("score", "cause"),
    [
        (lambda x: x + np.random.default_rng().normal(size=len(x)), "in every call"),
        (lambda x: x - x.mean(), "other rows of its batch"),
        (lambda x: rankdata(x) / len(x) - 0.5, "other rows of its batch"),
    ],
)
def test_an_unsteady_model_is_refused(score, cause):
    with pytest.raises(ValueError, match=cause):
        already(lambda rows: expit(score(rows[:, 0])), 1)


@pytest.mark.slow
@pytest.mark.parametrize(("module", "name"), [("knn", "KNN"), ("iforest", "IForest")])
def test_pyod_outliers_become_inliers(module, name):
    model = getattr(pytest.importorskip(f"pyod.models.{module}"), name)().fit(X)
    rows = X[model.predict(X) == 1][:3]
    result = scfe.Explainer(model, density=None).fit(X).explain(rows, 0)
    assert (result.status == "found").all() and not model.predict(result.counterfactuals).any()


@pytest.mark.slow
def test_a_scorecards_special_codes_are_sentinels():
    optbinning = pytest.importorskip("optbinning")
    table = pd.DataFrame({"a": (X[:, 0] * 9).round(), "b": X[:, 1]})
    binning = optbinning.BinningProcess(list(table), special_codes=[3])
    model = optbinning.Scorecard(binning, LogisticRegression()).fit(table, X.sum(axis=1) > 0)
    assert scfe.Explainer(model, density=None).fit(table).features_["codes"].tolist() == ["3", ""]


def test_a_model_with_no_predict_has_its_methods_named():
    class Inner:
        def predict_hazard(self, rows):
            return np.exp(rows[:, 0])

    class Survival:
        def __init__(self):
            self.inner = Inner()

        def __getattr__(self, name):
            return getattr(self.inner, name)

    with pytest.raises(TypeError, match=r"such as model\.predict_hazard"):
        scfe.Explainer(Survival()).fit(X)
