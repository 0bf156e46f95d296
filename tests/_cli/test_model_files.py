import pickle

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

from scfe._cli.model_files import load_model  # noqa: E402

X, Y = applicants()
APPROVED = (Y == "approved").astype(int)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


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
    np.testing.assert_array_equal(load_model(path).predict_proba(X), model.predict_proba(X))


def test_other_types_are_named_and_can_be_trusted(path):
    model = make_pipeline(FunctionTransformer(np.nan_to_num), LogisticRegression())
    skops.dump(model.fit(X[["ratio"]], Y), path)
    with pytest.raises(ValueError, match=r"--trust numpy\.nan_to_num$"):
        load_model(path)
    assert load_model(path, ["numpy.nan_to_num"])[0].func is np.nan_to_num


@pytest.mark.parametrize(("part", "value"), [("children_left", 0), ("feature", 99)])
def test_a_damaged_forest_is_refused(path, part, value):
    model = pipeline(RandomForestClassifier(2)).fit(X, Y)
    getattr(model[-1].estimators_[1].tree_, part)[0] = value
    skops.dump(model, path)
    with pytest.raises(ValueError, match="trees is damaged"):
        load_model(path)


def test_a_damaged_booster_is_refused(path):
    model = pipeline(HistGradientBoostingClassifier(max_iter=2)).fit(X, Y)
    model[-1]._predictors[1][0].nodes["right"][0] = 10_000
    skops.dump(model, path)
    with pytest.raises(ValueError, match="trees is damaged"):
        load_model(path)


@pytest.mark.parametrize("compress", [0, 3, ("gzip", 1)])
def test_a_pickle_needs_its_flag_whatever_its_name(path, compress):
    model = pipeline().fit(X, Y)
    joblib.dump(model, path, compress=compress)
    with pytest.raises(ValueError, match="--allow-pickle"):
        load_model(path)
    np.testing.assert_array_equal(load_model(path, allow_pickle=True).predict(X), model.predict(X))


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
def test_other_files_are_named(path, content, message):
    path.write_bytes(content)
    with pytest.raises((ValueError, TypeError), match=message):
        load_model(path, allow_pickle=True)


@pytest.mark.parametrize("suffix", [".json", ".ubj"])
def test_xgboost_keeps_its_best_iteration(path, suffix):
    xgboost = pytest.importorskip("xgboost")
    model = xgboost.XGBClassifier(n_estimators=20, early_stopping_rounds=3, n_jobs=1)
    model.fit(X[NUMBERS], APPROVED, eval_set=[(X[NUMBERS], 1 - APPROVED)], verbose=False)
    model.save_model(path.with_suffix(suffix))
    loaded = load_model(path.with_suffix(suffix))
    np.testing.assert_array_equal(loaded.predict_proba(X[NUMBERS]), model.predict_proba(X[NUMBERS]))
