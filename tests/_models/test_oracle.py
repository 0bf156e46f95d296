import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import Birch, KMeans
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    IsolationForest,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.multiclass import OneVsRestClassifier, OutputCodeClassifier
from sklearn.neighbors import LocalOutlierFactor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from support.compiling import NUMBERS, TEXT, applicants, blobs, prepared

import scfe
from scfe import Range
from scfe._goal import ClassGoal
from scfe._rows import take
from scfe._tables import as_table

X, Y = blobs(3)
FRAME = pd.DataFrame(X, columns=["a", "b b", "c", "d"])


def judged(model, rows, model_output="auto"):
    return prepared(model, rows, model_output).judge(as_table(rows))


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(),
        LinearSVC(),
        SVC(),
        SVC(decision_function_shape="ovo"),
        RandomForestClassifier(2, random_state=0),
        OutputCodeClassifier(LinearSVC(), code_size=4, random_state=0),
    ],
)
def test_a_verdict_follows_predict_even_at_ties(model, n_classes):
    X, y = blobs(n_classes)
    model.fit(X, np.array(list("dbca"))[y])
    verdict = judged(model, X + 0.3)
    goal = ClassGoal(y[::-1])
    expected = model.predict(X + 0.3) == model.classes_[goal.index]
    assert (verdict.meets(goal) == expected).all()
    assert ((verdict.margin(goal) > 0) == expected).all() and np.isfinite(
        verdict.margin(goal)
    ).all()
    assert (verdict.likeliest_other() != verdict.predicted).all()
    assert np.isnan(verdict.probability(goal)).all() != hasattr(model, "predict_proba")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: CalibratedClassifierCV(FrozenEstimator(inner), method="isotonic"),
        lambda inner: VotingClassifier([("only", inner)], voting="soft"),
        lambda inner: StackingClassifier([("only", inner)], cv="prefit", passthrough=True),
        OneVsRestClassifier,
    ],
    ids=["calibrated", "voting", "stacking", "one-vs-rest"],
)
def test_a_member_that_works_in_place_is_judged_as_it_is(wrap):
    X = np.repeat([[100.0], [200], [300]], 20, axis=0)
    y = np.r_[np.zeros(20), np.arange(20) % 2, np.ones(20)].astype(int)  # a tie in the middle
    inner = make_pipeline(StandardScaler(copy=False), LogisticRegression())
    model = wrap(inner.fit(X.copy(), y)).fit(X.copy(), y)
    verdict = judged(model, X)
    assert verdict.predicted.tolist() == model.predict(X.copy()).tolist()
    np.testing.assert_array_equal(verdict.probabilities, model.predict_proba(X.copy()))


def test_margins_are_log_odds_and_the_runner_up_is_the_other_class():
    model = LogisticRegression().fit(X, Y)
    verdict, scores, p = judged(model, X), model.decision_function(X), model.predict_proba(X)
    np.testing.assert_allclose(
        verdict.margin(ClassGoal(0)), scores[:, 0] - scores[:, 1:].max(axis=1)
    )
    np.testing.assert_allclose(verdict.margin(ClassGoal(2, 0.3)), logit(p[:, 2]) - logit(0.3))
    assert (verdict.likeliest_other() == p.argsort(axis=1)[:, 1]).all()
    assert (take(verdict, np.array([5, 5])).probability(ClassGoal(1)) == p[5, 1]).all()


def test_a_range_includes_its_ends():
    verdict = judged(lambda X: X[:, 0], np.array([[0.0], [1], [1.5], [3], [5]]), "value")
    assert verdict.meets(Range(1, 3)).tolist() == [False, True, True, True, False]
    assert verdict.margin(Range(1, 3)) == pytest.approx([-1, 0, 0.5, 0, -2])
    assert (verdict.margin(Range(1, 3))[1:4] > 0).all()


@pytest.mark.parametrize(
    ("function", "output", "expected"),
    [
        (lambda X: expit(X[:, 0]), "auto", expit(X[:, 0])),
        (lambda X: X[:, :1], "logits", expit(X[:, 0])),
        (lambda X: X[:, 0] > 0, "auto", X[:, 0] > 0),
        (lambda X: softmax(X, axis=1).squeeze(), "probabilities", softmax(X, axis=1)[:, 1]),
        (lambda X: X.tolist(), "logits", softmax(X, axis=1)[:, 1]),
    ],
)
def test_a_functions_output_is_read_in_any_shape(function, output, expected):
    oracle = prepared(function, X, output)
    for n in (0, 1, len(X)):
        verdict = oracle.judge(as_table(X[:n]))
        np.testing.assert_allclose(verdict.probability(ClassGoal(1)), expected[:n])


def test_a_nan_output_is_named_and_meets_no_goal():
    rows = np.ones((100, 1))
    rows[80] = 7
    for output, goal in (
        ("auto", ClassGoal(0)),
        ("logits", ClassGoal(0, 0.1)),
        ("value", Range(high=9)),
    ):
        oracle = prepared(lambda X: np.where(X == 7, np.nan, 0.2), rows, output)
        with pytest.raises(ValueError, match="NaN or infinity for row 1080"):
            oracle.judge(as_table(rows), 1000)
        verdict = oracle.judge(as_table(rows), trial=True)
        assert not verdict.meets(goal)[80] and -np.inf < verdict.margin(goal)[80] < 0


def test_a_row_that_the_model_refuses_is_named_with_its_missing_feature():
    frame, y = applicants()
    step = make_column_transformer((OneHotEncoder(), TEXT), (StandardScaler(), NUMBERS))
    oracle = prepared(make_pipeline(step, LogisticRegression()).fit(frame, y), frame)
    frame.loc[170, "income"] = np.nan
    with pytest.raises(ValueError, match=r"row 170, which has a missing value .* 'income'"):
        oracle.judge(as_table(frame))
    frame.loc[33, "job"] = "pilot"
    with pytest.raises(ValueError, match=r"row 33\..*pilot"):
        oracle.judge(as_table(frame))
    with pytest.raises(ValueError, match=r"lacks 1 .* 'job'"):
        oracle.prepare(as_table(frame.drop(columns="job")))


def test_an_estimators_outputs_are_checked():
    model = LogisticRegression().fit(X, Y + 1)
    model.predict_proba = model.decision_function
    with pytest.raises(ValueError, match="not a probability"):
        prepared(model, X)
    model.predict = lambda rows: np.zeros(len(rows), int)
    with pytest.raises(ValueError, match="predicted 0, which is not in its classes_"):
        prepared(model, X)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("build", "output", "message"),
    [
        (LogisticRegression, "auto", "not fitted"),
        (lambda: make_pipeline(StandardScaler(), LinearRegression()), "auto", "not fitted"),
        (lambda: FixedThresholdClassifier(LogisticRegression()), "auto", "not fitted"),
        (lambda: GridSearchCV(SVC(), {}, refit=False).fit(X, Y), "auto", "refit=True"),
        (lambda: make_pipeline(StandardScaler()).fit(X), "auto", "cannot predict"),
        (lambda: LogisticRegression, "auto", "is the class"),
        (lambda: "model.pkl", "auto", "cannot predict"),
        (lambda: LogisticRegression().fit(X[:, :3], Y), "auto", "3 features, but X has 4"),
        (lambda: LogisticRegression().fit(X, Y), "value", "is a classifier"),
        (lambda: LinearRegression().fit(X, Y), "logits", "is a regressor"),
        (lambda: LinearRegression().fit(X, X), "auto", "4 values a row"),
        (lambda: RandomForestClassifier(1).fit(X, X > 0), "auto", "one label a row"),
        (lambda: MLPClassifier(2, max_iter=1).fit(X, X > 0), "auto", "one label a row"),
        (lambda: RandomForestClassifier(1).fit(X, Y * 0), "auto", "only one class"),
        (lambda: np.abs, "odds", "model_output must be"),
        (lambda: np.abs, "auto", "not a probability"),
        (lambda: np.transpose, "logits", r"shape \(4, 64\) for 64 rows"),
        (lambda: lambda X: ["yes"] * len(X), "auto", "every training row the label 'yes'"),
        (lambda: lambda X: None, "auto", "array of numbers"),
    ],
)
def test_a_model_that_cannot_be_explained_says_why(build, output, message):
    with pytest.raises((ValueError, TypeError), match=message):
        scfe.Explainer(build(), model_output=output).fit(X)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("piped", [False, True])
def test_names_are_matched_without_warnings(piped):
    def build():
        return (
            make_pipeline(StandardScaler(), LogisticRegression()) if piped else LogisticRegression()
        )

    expected = build().fit(X, Y).predict(X)
    shuffled = FRAME.assign(extra="text")[["d", "extra", "c", "b b", "a"]]
    for train, rows in ((X, FRAME), (FRAME, X), (FRAME, shuffled)):
        assert (judged(build().fit(train, Y), rows).predicted == expected).all()
    with pytest.raises(ValueError, match="such as 'c'"):
        prepared(build().fit(FRAME, Y), FRAME.drop(columns="c"))


def test_a_pipeline_transforms_each_row_once_in_bounded_batches():
    sizes = []
    step = FunctionTransformer(lambda X: sizes.append(len(X)) or X)
    model = make_pipeline(step, LogisticRegression()).fit(X, Y)
    oracle, rows = prepared(model, X), np.tile(X, (200, 1))
    sizes.clear()
    verdict = oracle.judge(as_table(rows))
    assert sum(sizes) == len(rows) and max(sizes) < len(rows) / 2
    assert (verdict.predicted == model.predict(rows)).all()


def test_neither_the_rows_nor_the_model_change():
    def scribble(rows):
        rows[:] = 0.25
        return rows[:, 0]

    rows = X.copy()
    judged(scribble, rows)
    model = make_pipeline(StandardScaler(copy=False), LogisticRegression()).fit(X.copy(), Y > 0)
    model = FixedThresholdClassifier(model, threshold=0.7)
    before, expected = pickle.dumps(model), model.predict_proba(X.copy())
    np.testing.assert_allclose(judged(model, rows).probabilities, expected)
    assert (rows == X).all() and pickle.dumps(model) == before


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_a_booster_from_its_file_judges_like_its_estimator(library, kind, tmp_path):
    module, path = pytest.importorskip(library), str(tmp_path / "model.json")
    name = {"xgboost": "XGB", "lightgbm": "LGBM"}[library]
    build = getattr(module, name + ("Regressor" if kind == "regression" else "Classifier"))
    model = build(n_estimators=3, n_jobs=1, **({"verbose": -1} if name == "LGBM" else {}))
    frame = FRAME.assign(e=pd.Categorical(Y.astype(str)))
    if name == "XGB":
        model.set_params(enable_categorical=True)
    model.fit(frame, Y > 0 if kind == "binary" else Y)
    (model.get_booster() if name == "XGB" else model.booster_).save_model(path)
    oracle = pickle.loads(
        pickle.dumps(prepared(module.Booster(model_file=path), frame.iloc[:, ::-1]))
    )
    for verdict in (oracle.judge(as_table(frame.iloc[:, ::-1])), judged(model, frame)):
        np.testing.assert_allclose(verdict.predicted, model.predict(frame))
        if kind != "regression":
            np.testing.assert_allclose(verdict.probabilities, model.predict_proba(frame), atol=1e-6)
    with pytest.raises(ValueError, match="not fitted"):
        scfe.Explainer(build()).fit(X)


@pytest.mark.parametrize("objective", ["multi:softmax", "binary:logitraw", "binary:hinge"])
def test_xgboosts_other_objectives(objective):
    xgboost = pytest.importorskip("xgboost")
    many = {"num_class": 3} if objective == "multi:softmax" else {}
    data = xgboost.DMatrix(X, Y if many else Y > 0)
    booster = xgboost.train({"objective": objective, "nthread": 1, **many}, data, 3)
    own = booster.predict(data)
    assert (judged(booster, X).predicted == (own if many else own > 0)).all()
    with pytest.raises(ValueError, match="not fitted"):
        scfe.Explainer(xgboost.Booster()).fit(X)


def test_lightgbm_takes_a_polars_frame_with_categories():
    pl, lightgbm = pytest.importorskip("polars"), pytest.importorskip("lightgbm")
    pytest.importorskip("pyarrow")
    frame = FRAME.assign(e=pd.Categorical(Y.astype(str)))
    model = lightgbm.LGBMClassifier(n_estimators=3, verbose=-1).fit(frame, Y)
    for judge in (model, model.booster_):
        assert (judged(judge, pl.from_pandas(frame)).predicted == model.predict(frame)).all()


@pytest.mark.parametrize(
    "model",
    [
        IsolationForest(n_estimators=5, random_state=0),
        LocalOutlierFactor(novelty=True),
        make_pipeline(StandardScaler(), KMeans(3, n_init=1, random_state=0)),
        GaussianMixture(3, random_state=0),
        Birch(n_clusters=3),
    ],
)
def test_detectors_and_clusterers_are_classifiers(model):
    X = np.random.default_rng(0).normal(size=(300, 3))
    oracle = prepared(model.fit(X), X)
    verdict = oracle.judge(as_table(X))
    assert (oracle.classes[verdict.predicted] == model.predict(X)).all()
    assert (verdict.scores.argmax(axis=1) == verdict.predicted).all()
