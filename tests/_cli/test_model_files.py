import pickle
import re

import joblib
import numpy as np
import pytest

pytest.importorskip("pandas")
skops = pytest.importorskip("skops.io")

from sklearn.calibration import CalibratedClassifierCV  # noqa: E402
from sklearn.ensemble import (  # noqa: E402
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression  # noqa: E402
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV  # noqa: E402
from sklearn.neural_network import MLPClassifier  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import FunctionTransformer  # noqa: E402
from support.applicants import NUMBERS, applicants, pipeline  # noqa: E402
from support.command import main  # noqa: E402

import scfe  # noqa: E402

X, Y = applicants()
APPROVED = (Y == "approved").astype(int)


@pytest.fixture
def path(tmp_path):
    X.to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "model"


def run(path, *flags):
    """No row may change, so that the result holds the model's own figures."""
    rows, output = path.with_name("rows.csv"), path.with_name("result.json")
    options = "--target", "1", "--max-changes", "0", "--density", "none", "-o", output
    return main(list(map(str, ["explain", path, rows, rows, *options, *flags])))


def assert_opens_as(path, model, rows, *flags):
    assert run(path, *flags) == 0
    result = scfe.Explanations.from_json(path.with_name("result.json"))
    np.testing.assert_array_equal(result.probability, model.predict_proba(rows)[:, 1])


@pytest.fixture
def assert_refused(path, capsys):
    def check(message, *flags):
        assert run(path, *flags) == 2
        assert re.search(message, capsys.readouterr().err)

    return check


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model",
    [
        pipeline(MLPClassifier(4, max_iter=2)),
        pipeline(RandomForestClassifier(2)),
        pipeline(GradientBoostingClassifier(n_estimators=2)),
        pipeline(HistGradientBoostingClassifier(max_iter=2)),
        pipeline(CalibratedClassifierCV(LogisticRegression(), cv=2)),
        pipeline(GridSearchCV(LogisticRegression(), {"C": [1]}, cv=2, scoring="roc_auc")),
        pipeline(TunedThresholdClassifierCV(LogisticRegression(), cv=2, thresholds=3)),
        pipeline(HistGradientBoostingClassifier(max_iter=2, categorical_features=[3])),
    ],
    ids=lambda model: type(model[-1]).__name__,
)
def test_ordinary_pipelines_need_no_flag(model, path):
    skops.dump(model.fit(X, APPROVED), path)
    assert_opens_as(path, model, X)


def test_other_types_are_named_and_can_be_trusted(path, assert_refused):
    model = make_pipeline(FunctionTransformer(np.nan_to_num), LogisticRegression())
    skops.dump(model.fit(X[["ratio"]], APPROVED), path)
    assert_refused(r"--trust numpy\.nan_to_num$")
    assert_opens_as(path, model, X[["ratio"]], "--trust", "numpy.nan_to_num")


@pytest.mark.parametrize(("part", "value"), [("children_left", 0), ("feature", 99)])
def test_a_damaged_forest_is_refused(path, part, value, assert_refused):
    model = pipeline(RandomForestClassifier(2)).fit(X, Y)
    getattr(model[-1].estimators_[1].tree_, part)[0] = value
    skops.dump(model, path)
    assert_refused("trees is damaged")


def test_a_damaged_booster_is_refused(path, assert_refused):
    model = pipeline(HistGradientBoostingClassifier(max_iter=2)).fit(X, Y)
    model[-1]._predictors[1][0].nodes["right"][0] = 10_000
    skops.dump(model, path)
    assert_refused("trees is damaged")


@pytest.mark.parametrize("compress", [0, 3, ("gzip", 1)])
def test_a_pickle_needs_its_flag_whatever_its_name(path, compress, assert_refused):
    model = LogisticRegression().fit(X[["ratio"]], APPROVED)
    joblib.dump(model, path, compress=compress)
    assert_refused("--allow-pickle")
    assert_opens_as(path, model, X[["ratio"]], "--allow-pickle")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is not a skops"),
        (b"age,city\n", "MODEL TRAINING ROWS"),
        (b"PK\x03\x04 cut short", "as a skops file"),
        (b'{"a": 1}', "as an XGBoost model"),
        (b"tree\nversion=v4\n", "as a LightGBM model"),
        (b"\x80\x05 cut short", "as a pickle"),
        (pickle.dumps({"model": None}), "holds a dict"),
    ],
)
def test_other_files_are_named(path, content, message, assert_refused):
    path.write_bytes(content)
    assert_refused(message, "--allow-pickle")


@pytest.mark.parametrize("suffix", [".json", ".ubj"])
def test_xgboost_keeps_its_best_iteration(path, suffix):
    xgboost = pytest.importorskip("xgboost")
    model = xgboost.XGBClassifier(n_estimators=20, early_stopping_rounds=3, n_jobs=1)
    model.fit(X[NUMBERS], APPROVED, eval_set=[(X[NUMBERS], 1 - APPROVED)], verbose=False)
    model.save_model(path.with_suffix(suffix))
    assert_opens_as(path.with_suffix(suffix), model, X[NUMBERS])
