"""Every kind of form against the model itself: its margins, where it is exact, and `holds`."""

import pickle
from functools import cache
from itertools import product

import numpy as np
import pytest

pytest.importorskip("pandas")

import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    OrdinalEncoder,
    PolynomialFeatures,
    StandardScaler,
)
from sklearn.svm import SVC
from support.compiling import compiled
from support.problems import fit_quietly

from scfe import Range
from scfe._features.feature import Changes
from scfe._goal import ClassGoal
from scfe._models.combination import least
from scfe._models.form import Can
from scfe._models.trees import model as tree_model
from scfe._tables import as_table

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.integers(0, 12, (300, 3)).astype(float), columns=["a", "b", "c"])
X["job"] = RNG.choice(["cook", "judge", "nurse", "poet", "smith"], 300)
SCORE = (X.a - X.b + 3 * np.sin(X.c) + 4 * X.job.isin(["judge", "poet"])).to_numpy()
SCORE = SCORE + RNG.normal(size=300)
X.loc[::9, "b"] = np.nan
TABLE = as_table(X)

BOOSTER = HistGradientBoostingClassifier(max_iter=12, min_samples_leaf=5, categorical_features=[4])
FOREST = RandomForestClassifier(7, max_depth=5, random_state=0)
BINS = KBinsDiscretizer(4, strategy="uniform", encode="onehot-dense")


def mlp(activation):
    return MLPClassifier((6, 4), activation, solver="lbfgs", max_iter=25, random_state=0)


# The estimator, its classes, its step for numbers, and whether `holds` misses no box.
CASES = {
    "linear": (LogisticRegression(), 2, StandardScaler(), True),
    "three lines": (LogisticRegression(), 3, StandardScaler(), True),
    "line of values": (Ridge(), 0, StandardScaler(), True),
    "bins": (LogisticRegression(), 2, BINS, True),
    "calibrated": (CalibratedClassifierCV(FOREST, cv=2, ensemble=False), 2, "passthrough", True),
    "relu": (mlp("relu"), 2, StandardScaler(), False),
    "tanh": (mlp("tanh"), 3, StandardScaler(), False),
    "rbf": (SVC(), 2, StandardScaler(), False),
    "square": (SVC(kernel="poly", degree=2, coef0=1), 2, StandardScaler(), False),
    "booster": (BOOSTER, 2, "passthrough", True),
    "booster of three": (BOOSTER, 3, "passthrough", True),
    "forest of three": (FOREST, 3, "passthrough", True),
    "trees of values": (GradientBoostingRegressor(n_estimators=15), 0, "passthrough", True),
    "vote": (VotingClassifier([("a", FOREST), ("b", FOREST)], voting="soft"), 3, BINS, True),
}


def fitted(estimator, n_classes, step):
    numbers = make_pipeline(SimpleImputer(add_indicator=step is not BINS), step)
    levels = OrdinalEncoder() if estimator is BOOSTER else OneHotEncoder(sparse_output=False)
    steps = make_column_transformer((numbers, ["a", "b", "c"]), (levels, ["job"]))
    y = np.digitize(SCORE, [0, 5][: n_classes - 1]) if is_classifier(estimator) else SCORE
    return fit_quietly(clone(make_pipeline(steps, estimator)), X, y)


@cache
def compiled_case(name):
    estimator, n_classes, step, _ = CASES[name]
    result = compiled(fitted(estimator, n_classes, step), X, integer=["a", "b", "c"])
    assert result.form is not None, result.why
    return result, ClassGoal(1) if n_classes else Range(-1.0, 5.0)


def verdict_at(result, rows, codes):
    own = result.space.encode(TABLE)[rows]
    return result.oracle.judge(result.space.decode(TABLE.take(rows), Changes.between(own, codes)))


def boxes(codes):
    """Around each row. Some are single points."""
    rng, most = np.random.default_rng(1), np.array([11, 11, 11, 4])
    reach = rng.integers(0, 3, (2, *codes.shape)) * (rng.random(codes.shape) < 0.6)
    return np.maximum(codes - reach[0], 0), np.minimum(codes + reach[1], most)


def every_point(lower, upper):
    rows, points = [], []
    for row, ends in enumerate(zip(lower, upper, strict=True)):
        axes = [[a] if np.isnan(a) else np.arange(a, b + 1) for a, b in zip(*ends, strict=True)]
        points += product(*axes)
        rows += [row] * (len(points) - len(rows))
    return np.array(rows), np.array(points)


@pytest.mark.parametrize("name", CASES)
def test_moved_rows_get_the_models_verdict_in_any_batch(name):
    result, goal = compiled_case(name)
    form, codes = result.form, result.space.encode(TABLE)
    rows, points = every_point(*boxes(codes[:40]))
    anchor = form.anchor(TABLE, codes).take(rows)
    margins, scores = form.margins(anchor, points, goal, sure=True), form.scores(anchor, points)
    verdict, is_sure = verdict_at(result, rows, points), ~np.isnan(margins)

    assert is_sure.mean() > 0.99 and form.spread(goal) > 0
    np.testing.assert_array_equal(margins[is_sure] > 0, verdict.meets(goal)[is_sure])
    if verdict.probabilities is not None:
        np.testing.assert_allclose(form.head.outputs(scores), verdict.probabilities, atol=1e-6)
    shuffled = np.random.default_rng(0).permutation(len(rows))
    for some in (shuffled, shuffled[:1], shuffled[:0]):
        part = anchor.take(some)
        np.testing.assert_array_equal(form.scores(part, points[some]), scores[some])
        again = form.margins(part, points[some], goal, sure=True)
        np.testing.assert_array_equal(again, margins[some])


@pytest.mark.parametrize("name", CASES)
def test_holds_against_every_point_of_the_box(name):
    result, plain = compiled_case(name)
    form, codes = result.form, result.space.encode(TABLE)
    lower, upper = boxes(codes)
    rows, points = every_point(lower, upper)
    verdict, anchor = verdict_at(result, rows, points), form.anchor(TABLE, codes)
    goals = [plain, ClassGoal(1, 0.57)] if result.oracle.has_probabilities else [plain]
    for goal in goals:
        holds = form.holds(anchor, lower, upper, goal)
        truth = np.bincount(rows, ~verdict.meets(goal)) == 0
        is_mixed = ~truth & (np.bincount(rows, verdict.meets(goal)) > 0)
        assert is_mixed.any() and not (holds & ~truth).any()
        is_soft = form.can(Can.LAYERS) and form.head.shortfalls(goal)[1]
        is_clear = np.bincount(rows, np.abs(verdict.raw_margin(goal)) < 1e-3) == 0
        is_point = ~(lower < upper).any(axis=1)
        is_tight = is_clear & (is_point | (CASES[name][3] and not is_soft))
        np.testing.assert_array_equal(holds[is_tight], truth[is_tight])
        # The terms of a polynomial kernel cancel, so its intervals are too wide for these boxes.
        assert (holds & ~is_point).any() or name == "square"


@pytest.mark.parametrize("names", [("booster of three", "forest of three"), ("relu", "linear")])
def test_the_least_of_two_forms_holds_only_where_both_do(names):
    results = [compiled_case(name)[0] for name in names]
    forms, codes = [each.form for each in results], results[0].space.encode(TABLE)
    (lower, upper), goal, joint = boxes(codes), ClassGoal(1), least(forms, [None, None])
    *each, both = (f.holds(f.anchor(TABLE, codes), lower, upper, goal) for f in (*forms, joint))
    assert both.any() and not (both & ~(each[0] & each[1])).any()
    if joint.can(Can.BINS):
        np.testing.assert_array_equal(both, each[0] & each[1])


@pytest.mark.parametrize("name", ["linear", "booster"])
def test_a_move_that_needs_a_new_anchor_is_unknown(name):
    result, goal = compiled_case(name)
    form, rows = result.form, TABLE.take(np.array([0, 1, 1, 1]))
    codes = result.space.encode(rows)
    anchor, moved = form.anchor(rows, codes), codes.copy()
    moved[0, 1], moved[1, 1], moved[2, 3], moved[3, 0] = 3, np.nan, -1, 5
    assert np.isnan(form.margins(anchor, moved, goal)).tolist() == [True, True, True, False]
    assert np.isnan(form.scores(anchor, moved)[:3]).all()
    for either in (ClassGoal(0), goal):
        assert not form.holds(anchor, moved, moved, either)[:3].any()


def test_a_forest_scores_alike_when_its_sides_are_too_many_to_keep(monkeypatch):
    result, goal = compiled_case("booster")
    form, codes = pickle.loads(pickle.dumps(result.form)), result.space.encode(TABLE)
    kept, (lower, upper) = form.anchor(TABLE, codes), boxes(codes)
    monkeypatch.setattr(tree_model, "_SIDES_AT_ONCE", 200)
    anchor = form.anchor(TABLE, codes)
    assert anchor.unbinned_sides is None and kept.unbinned_sides is not None
    np.testing.assert_array_equal(form.scores(anchor, upper), form.scores(kept, upper))
    holds = form.holds(anchor, lower, upper, goal)
    np.testing.assert_array_equal(holds, form.holds(kept, lower, upper, goal))


@pytest.mark.parametrize(
    "step", [FunctionTransformer(lambda inputs: 2 * inputs), PolynomialFeatures()]
)
def test_a_measured_form_is_exact_nowhere_and_holds_nowhere(step):
    result = compiled(fitted(LogisticRegression(), 2, step), X)
    form, codes = result.form, result.space.encode(TABLE)
    anchor = form.anchor(TABLE, codes)
    assert form.is_exact and not form.can(Can.HOLDS)
    assert not form.exact_in(codes, codes, anchor).any()
    assert not form.holds(anchor, codes, codes, ClassGoal(1)).any()


def test_a_curve_of_a_whole_number_is_exact_only_at_whole_values_in_its_table():
    result, _ = compiled_case("bins")
    lower = np.tile([2.0, 2.0, 2.0, 0.0], (3, 1))
    upper = lower + 1
    upper[1, 0], upper[2, 0] = 2.5, np.inf
    assert result.form.exact_in(lower, upper).tolist() == [True, False, False]
