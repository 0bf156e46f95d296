"""Models that do not list their classes, or do not say what they return."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import scfe

X = np.random.default_rng(0).normal(size=(300, 3))
X = X[X[:, 0].argsort()]  # so that the first rows are all of one class


def unchanging(model, rows=X, **options):
    """An explainer that may change nothing, so that its figures are the model's own."""
    return scfe.Explainer(model, density=None, max_changes=0, **options).fit(rows)


def banded(labels):
    return lambda rows: np.asarray(labels)[np.digitize(rows[:, 0], [0, 1])]


@pytest.mark.slow
@pytest.mark.parametrize(
    "labels",
    [[0, 1, 2], [0.0, 1.0, 2.0], [-1, -1, 1], ["low", "mid", "high"], pd.Series(list("cab"))],
)
def test_a_function_may_return_labels(labels):
    model = banded(labels)
    result = scfe.Explainer(model).fit(X).explain(X[:2], target=labels[2])
    assert result.valid.all() and (model(result.counterfactuals) == labels[2]).all()


def test_y_adds_a_label_that_no_training_row_is_given():
    model, rows, y = banded([3, 5, 7]), X[:200], np.resize([3, 5, 7], 200)
    with pytest.raises(ValueError, match="row 0 the label 7"):
        unchanging(model, rows).explain(X[-1:], 5)
    assert scfe.Explainer(model).fit(rows, y).classes_.tolist() == [3, 5, 7]


def test_labels_that_are_declared_to_be_logits_are_refused():
    with pytest.raises(ValueError, match="class labels"):
        unchanging(banded([0, 1, 2]), model_output="logits")


def test_whole_prices_are_not_labels():
    explainer = unchanging(lambda rows: np.rint(1000 * np.exp(rows[:, 0])))
    assert (explainer.explain(X, scfe.Range(low=1000)).valid == (X[:, 0] > 0)).all()
    with pytest.raises(ValueError, match=r"give target=scfe\.Range"):
        explainer.explain(X, 1)


def test_probabilities_that_do_not_sum_to_one_are_refused():
    with pytest.raises(ValueError, match="do not sum to 1"):
        unchanging(expit)


@pytest.mark.parametrize("labels", [[0, 1], [2, 1], ["stay", "leave"]])
@pytest.mark.parametrize("cut", [0.5, 0.85])
@pytest.mark.parametrize("both_columns", [False, True])
def test_labels_are_matched_to_the_columns_of_predict_proba(labels, cut, both_columns):
    class Served:
        def predict(self, rows):
            return np.array(labels)[(expit(rows[:, 0]) > cut).astype(int)]

        def predict_proba(self, rows):
            return expit(rows[:, :1] * [-1, 1] if both_columns else rows[:, 0])

    explainer = unchanging(Served())
    assert explainer.classes_.tolist() == labels
    result = explainer.explain(X, labels[1])
    np.testing.assert_allclose(result.probability, expit(X[:, 0]))
    assert (result.valid == (expit(X[:, 0]) > cut)).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["CatBoostRegressor", "CatBoostRanker", "LGBMRanker"])
def test_regressors_and_rankers_of_other_libraries_give_values(name):
    y, groups = (X[:, 1] > 0).astype(int), np.repeat(range(10), 30)
    if name == "LGBMRanker":
        model = pytest.importorskip("lightgbm").LGBMRanker(n_estimators=3, verbose=-1, n_jobs=1)
        model.fit(X, y, group=[30] * 10)
    else:
        build = getattr(pytest.importorskip("catboost"), name)
        model = build(iterations=3, verbose=0, thread_count=1, allow_writing_files=False)
        model.fit(X, y, **({"group_id": groups} if "Ranker" in name else {}))
    result = unchanging(model).explain(X, scfe.Range(low=0.5))
    np.testing.assert_allclose(result.prediction, model.predict(X))


@pytest.mark.parametrize(
    ("model", "message"),
    [(lambda rows: (rows, rows), "tuple of 2 outputs"), (lambda rows: {"p": rows}, r"keys \['p'")],
)
def test_several_outputs_are_named(model, message):
    with pytest.raises(TypeError, match=message):
        scfe.Explainer(model).fit(X)


def test_a_text_pipeline_is_refused():
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(["good", "bad"], [1, 0])
    with pytest.raises(TypeError, match="raw text"):
        scfe.Explainer(model).fit(X)


@pytest.mark.parametrize(
    ("levels", "unseen", "dtype"),
    [([10, 20], 37, int), (["own", "rent"], "boat", object), (["own", "rent"], "boat", "category")],
)
def test_an_error_names_the_users_column(levels, unseen, dtype):
    frame = pd.DataFrame(X, columns=list("abc"))
    frame.insert(2, "home", pd.Series(np.resize(levels, len(X))).astype(dtype))
    step = make_column_transformer((OneHotEncoder(), ["home"]), remainder="passthrough")
    explainer = unchanging(make_pipeline(step, LogisticRegression()).fit(frame, X[:, 0] > 0), frame)
    with pytest.raises(ValueError, match=f"{unseen!r} in feature 'home'") as caught:
        explainer.explain(frame.head(1).assign(home=pd.Series([unseen], dtype=dtype)))
    assert "column 0" not in str(caught.value)


@pytest.mark.slow
@pytest.mark.parametrize("named", [False, True])
def test_lightgbm_reads_an_integer_array_as_float32(named):
    lightgbm = pytest.importorskip("lightgbm")
    rows = 2**30 + np.random.default_rng(0).integers(0, 5000, (300, 2))
    train = pd.DataFrame(rows, columns=["a", "b"]) if named else rows
    model = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1)
    model.fit(train, rows.sum(axis=1) > 2**31 + 5000)
    explainer = scfe.Explainer(model, density=None).fit(rows)
    result = explainer.explain(rows[:60], True)
    assert explainer.search_.startswith("tree") and result.valid.all()
    assert (model.booster_.predict(result.counterfactuals) > 0.5).all()
