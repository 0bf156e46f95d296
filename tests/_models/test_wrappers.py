"""Wrappers compile, say whether they are exact, and get answers close to the nearest."""

import pickle
from functools import cache

import numpy as np
import pytest

pytest.importorskip("pandas")

from sklearn import ensemble
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from support.compiling import NUMBERS, TEXT, applicants, compiled
from support.grid import with_searches
from support.problems import fit_quietly

import scfe
from scfe._goal import ClassGoal
from scfe._tables import as_table

pytestmark = pytest.mark.slow

X, _ = applicants()
SCORE = ((X.income - 5e4) / 1e4 + (X.job == "cook") - X.ratio + (X.age - 50) / 40).to_numpy()
SCORE = SCORE + np.random.default_rng(0).normal(0, 0.5, len(X))
X.loc[::7, "income"] = np.nan


def piped(estimator):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    encoder = OneHotEncoder(handle_unknown="ignore")
    return make_pipeline(make_column_transformer((numbers, NUMBERS), (encoder, TEXT)), estimator)


def named(*members):
    return [(f"m{at}", member) for at, member in enumerate(members)]


def calibrated(member, **options):
    return CalibratedClassifierCV(member, cv=2, **options)


def soft(*members, **options):
    return ensemble.VotingClassifier(named(*members), voting="soft", **options)


def logged(member, **options):
    options = options or {"func": np.log, "inverse_func": np.exp}
    return TransformedTargetRegressor(member, **options)


def own_exp(values):
    return np.exp(values)


def stacked(*members, **options):
    return ensemble.StackingClassifier(named(*members), cv=2, **options)


LINEAR = LogisticRegression()
MLP = MLPClassifier(5, solver="lbfgs", alpha=1, max_iter=25, random_state=0)
FOREST = ensemble.RandomForestClassifier(6, max_depth=4, random_state=0)
BOOSTER = ensemble.GradientBoostingClassifier(n_estimators=12, learning_rate=0.3, random_state=0)
TREES = ensemble.GradientBoostingRegressor(n_estimators=12, learning_rate=0.3, random_state=0)
ONE = {"ensemble": False}
SUBSETS = {"max_features": 0.8, "random_state": 0}

# The model, its number of classes, and whether its form is exact.
CASES = {
    "sigmoid": (calibrated(piped(LinearSVC()), **ONE), 2, True),
    "isotonic": (piped(calibrated(MLP, method="isotonic", **ONE)), 2, True),
    "isotonic forest": (calibrated(piped(FOREST), method="isotonic", **ONE), 2, True),
    "cut": (FixedThresholdClassifier(piped(calibrated(BOOSTER, **ONE)), threshold=0.7), 2, True),
    "calibrated lines": (calibrated(piped(LINEAR), method="isotonic"), 2, False),
    "calibrated boosters": (calibrated(piped(BOOSTER), method="isotonic"), 2, False),
    "calibrated classes": (calibrated(piped(LINEAR)), 3, False),
    "log target": (logged(piped(Ridge())), 0, True),
    "falling target": (piped(logged(TREES, func=np.negative, inverse_func=np.negative)), 0, True),
    "own target": (logged(piped(Ridge()), func=np.log, inverse_func=own_exp), 0, False),
    "root target": (piped(logged(Ridge(), func=np.sqrt, inverse_func=np.square)), 0, False),
    "voting networks": (piped(soft(LINEAR, MLP, weights=[2, 1])), 2, False),
    "voting forests": (piped(soft(FOREST, "drop", FOREST, weights=[1, 5, 2])), 3, True),
    "voting mixed": (soft(piped(LINEAR), piped(BOOSTER), piped(FOREST)), 2, False),
    "voting classes": (piped(soft(LINEAR, BOOSTER, FOREST)), 3, False),
    "voting nested": (piped(soft(calibrated(BOOSTER, **ONE), FOREST)), 2, False),
    "voting values": (piped(ensemble.VotingRegressor(named(Ridge(), TREES))), 0, False),
    "voting counts": (
        piped(ensemble.VotingRegressor(named(Ridge(), PoissonRegressor()))),
        0,
        False,
    ),
    "stack": (stacked(piped(BOOSTER), piped(LinearSVC())), 2, False),
    "stack and inputs": (piped(stacked(FOREST, passthrough=True)), 2, False),
    "stack of values": (piped(ensemble.StackingRegressor(named(TREES, TREES), cv=2)), 0, True),
    "bag of trees": (piped(ensemble.BaggingClassifier(n_estimators=41, **SUBSETS)), 2, True),
    "bag of lines": (piped(ensemble.BaggingClassifier(LINEAR, 3, random_state=0)), 2, False),
    "bag of values": (piped(ensemble.BaggingRegressor(Ridge(), 3, **SUBSETS)), 0, True),
}


def fit(model, n_classes=2):
    y = np.digitize(SCORE, [0, 1.2][: n_classes - 1]) if is_classifier(model) else SCORE + 6
    return fit_quietly(pickle.loads(pickle.dumps(model)), X, y)


@cache
def explained(case):
    model, n_classes, _ = CASES[case]
    model = fit(model, n_classes)
    return model, scfe.Explainer(model, density=None, max_changes=1).fit(X)


def accepts(model, rows, target):
    said = model.predict(rows)
    return said == target if is_classifier(model) else (target.low <= said) & (said <= target.high)


def nearest_single_moves(model, rows, target):
    """Each row's least distance over 60 values of each number, and every level."""
    least = np.full(len(rows), np.inf)
    for name, column in X.items():
        is_number = name in NUMBERS
        values = np.linspace(column.min(), column.max(), 60) if is_number else column.unique()
        old = rows.iloc[np.arange(len(rows)).repeat(len(values))]
        new = old.assign(**{name: np.tile(values, len(rows))}).astype({name: column.dtype})
        costs = (new[name] - 1.0 * old[name]).abs() / column.std(ddof=0) if is_number else 1.0
        costs = np.where(accepts(model, new, target) & old[name].notna(), costs, np.inf)
        least = np.minimum(least, costs.reshape(len(rows), -1).min(axis=1))
    return least


@pytest.mark.parametrize("case", CASES)
def test_a_wrapper_is_searched_on_its_members(case):
    (model, explainer), (_, n_classes, is_exact) = explained(case), CASES[case]
    target = n_classes - 1 if n_classes else scfe.Range(6.5, 8)
    assert not explainer.search_.startswith("black"), explainer.search_
    assert ("proves nothing" not in explainer.search_) == is_exact

    rows = X[~accepts(model, X, target)][:30]
    explainer = pickle.loads(pickle.dumps(explainer))
    result = with_searches(explainer, explainer._fitted.routes[0].searches[0]).explain(rows, target)
    least = nearest_single_moves(model, rows, target)
    np.testing.assert_array_equal(accepts(model, result.counterfactuals, target), result.valid)
    is_beaten = np.where(result.valid, result.distance, np.inf) > 1.03 * least
    assert np.isfinite(least).sum() > 10 and is_beaten.sum() <= (0 if is_exact else 2)
    assert is_exact or (result._record.figures["lower_bound"] == -np.inf).all()


@pytest.mark.parametrize("case", [case for case, (_, _, is_exact) in CASES.items() if is_exact])
def test_an_exact_form_places_every_threshold_as_the_model_does(case):
    (model, explainer), n_classes = explained(case), CASES[case][1]
    form, table = explainer._fitted.form, as_table(X)
    codes = form.preprocessing.space.encode(table)
    anchor = form.anchor(table, codes)
    outputs = model.predict_proba(X) if n_classes else model.predict(X)[:, None]
    for index, column in enumerate(outputs.T):
        values = np.unique(column.round(6))
        for cut in ((values[:-1] + values[1:]) / 2)[:: 1 + len(values) // 8]:
            goal = ClassGoal(index, cut) if n_classes else scfe.Range(low=cut)
            np.testing.assert_array_equal(form.margins(anchor, codes, goal) > 0, column >= cut)


@pytest.mark.parametrize(("case", "status"), [("sigmoid", "infeasible"), ("stack", "not_found")])
def test_only_an_exact_form_proves_a_row_infeasible(case, status):
    model = explained(case)[0]
    rows = X.iloc[np.argsort(model.predict_proba(X)[:, 1])[:3]]
    explainer = scfe.Explainer(model, constraints=scfe.Constraints(mutable=["city"])).fit(X)
    assert (explainer.explain(rows, 1).status == status).all()


@pytest.mark.parametrize("case", ["isotonic", "calibrated lines", "voting mixed"])
def test_robust_answers_and_relations_on_a_wrapper(case):
    model = explained(case)[0]
    explainer = scfe.Explainer(
        model,
        density=None,
        max_changes=2,
        constraints=scfe.Constraints(rules=["if change(income) > 0: change(age) >= 1"]),
        robust=scfe.Robust(probability=0.7, tolerance=0.05),
    ).fit(X)
    assert "black" not in explainer.search_
    rows = X[model.predict(X) == 0][:5]
    result = explainer.explain(rows, 1)
    new, found = result.counterfactuals, result.status == "found"
    assert found.mean() > 0.7 and (model.predict_proba(new)[found, 1] >= 0.7).all()
    assert (new.age > rows.age)[new.income > rows.income].all()


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (piped(ensemble.VotingClassifier(named(LINEAR, FOREST))), "hard votes"),
        (piped(soft(MLP, FOREST)), "both trees and a network"),
        (piped(soft(LINEAR, KNeighborsClassifier())), "its KNeighborsClassifier is not"),
        (piped(stacked(LINEAR, final_estimator=FOREST)), "final RandomForestClassifier"),
        (piped(logged(Ridge(), func=np.array, inverse_func=np.sin)), "not monotonic"),
    ],
)
def test_a_wrapper_that_cannot_be_compiled_says_why(model, reason):
    form, why, *_ = compiled(fit(model), X)
    assert form is None and reason in why


def test_kernel_machines_are_not_joined():
    assert compiled(fit(piped(calibrated(SVC(), **ONE))), X).form.is_exact
    assert "Gaussian unit" in compiled(fit(piped(calibrated(SVC()))), X).why
    assert "pairs of classes" in compiled(fit(piped(calibrated(SVC(), **ONE)), 3), X).why


def test_a_wrapper_says_if_its_members_steps_prove_nothing():
    member = piped(make_pipeline(FunctionTransformer(np.tanh), LINEAR))
    why = compiled(fit(calibrated(member, **ONE)), X).why
    assert "curves of" in why and "proves nothing" in why


def test_another_familys_inexact_form_is_guided_too():
    model = fit(piped(SVC()), 3)
    explainer = scfe.Explainer(model, density=None, max_changes=1).fit(X)
    assert not explainer._fitted.form.is_exact
    rows = X[model.predict(X) != 1][:20]
    result = with_searches(explainer, explainer._fitted.routes[0].searches[0]).explain(rows, 1)
    least = nearest_single_moves(model, rows, 1)
    assert (np.where(result.valid, result.distance, np.inf) > 1.03 * least).sum() <= 2
    assert result.valid.any() and "infeasible" not in set(result.status)


def test_samplers_inside_a_wrapper_are_skipped():
    pipeline = pytest.importorskip("imblearn.pipeline")
    sampler = pytest.importorskip("imblearn.over_sampling").SMOTE(random_state=0)
    member = pipeline.make_pipeline(piped(None)[0], sampler, LogisticRegression())
    assert compiled(fit(member), X).form.is_exact
    assert compiled(fit(calibrated(member, **ONE)), X).form.is_exact
