"""A table so small that every possible row can be tried, with models of each family."""

import itertools
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import (
    GradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    SplineTransformer,
    StandardScaler,
)
from sklearn.svm import SVC
from support.problems import QUIET_CATBOOST, fit_quietly

import scfe

LEVELS = {
    "years": range(7),
    "loans": range(6),
    "job": ["clerk", "cook", "nurse"],
    "grade": ["C", "B", "A"],
    "owner": [False, True],
}
EVERY_ROW = pd.DataFrame(itertools.product(*LEVELS.values()), columns=list(LEVELS)).astype(
    {"grade": pd.CategoricalDtype(LEVELS["grade"], ordered=True)}
)
TRAIN = EVERY_ROW.sample(400, random_state=0)
PLAIN = ("linear", "three classes", "network", "forest", "booster", "regressor")
# A family such as "log forest" has those steps on its numbers.
MEASURED = (
    *("log linear", "spline three classes", "log network", "spline forest"),
    *("binned linear", "binned network", "binned booster", "ratio regressor", "ratio forest"),
)
FAMILIES = PLAIN + MEASURED


def with_ratio(X):
    X = np.asarray(X, dtype=float)
    return np.column_stack([X, X[:, 0] / (1 + X[:, 1])])


def steps_and_estimator(family):
    """The steps that a family's name starts with, and the rest of that name."""
    steps = {
        "log": [FunctionTransformer(np.log1p)],
        "spline": [SplineTransformer(n_knots=3)],
        "binned": [KBinsDiscretizer(3, encode="onehot-dense", strategy="uniform")],
        "ratio": [FunctionTransformer(with_ratio)],
    }
    first, _, rest = family.partition(" ")
    return (steps[first], rest) if first in steps else ([], family)


LIBRARY_FAMILIES = ("catboost", "ebm", "rbf", "poly", "probit")
TREE_LIBRARIES = LIBRARY_FAMILIES[:2]
RESTATED = ("onnx network", "onnx booster", "own linear")


# A family such as "vote of linear + log forest" wraps those families.
EXACT_WRAPPERS = (
    *("calibration of network", "calibration of booster", "transform of regressor"),
    *("vote of forest + spline forest", "mean of log regressor + binned regressor"),
)
GUIDED_WRAPPERS = (
    *("calibrations of booster", "vote of linear + network", "stack of linear + booster"),
    "vote of log linear + ratio forest",
)
WRAPPERS = EXACT_WRAPPERS + GUIDED_WRAPPERS


def _wrapped(family):
    kind, _, rest = family.partition(" of ")
    members = [(name, clone(model_and_target(name)[0])) for name in rest.split(" + ")]
    first = members[0][1]
    return {
        "calibration": CalibratedClassifierCV(first, cv=2, ensemble=False),
        "calibrations": CalibratedClassifierCV(first, cv=2, method="isotonic"),
        "transform": TransformedTargetRegressor(first, func=np.arcsinh, inverse_func=np.sinh),
        "vote": VotingClassifier(members, voting="soft"),
        "mean": VotingRegressor(members),
        "stack": StackingClassifier(members, cv=2),
    }[kind]


def _from_library(family, approved):
    """A model that takes the table as it is."""
    if family == "probit":
        formula = "y ~ years + loans + job + grade + owner"
        smf = pytest.importorskip("statsmodels.formula.api")
        return smf.probit(formula, TRAIN.assign(y=approved)).fit(disp=0)
    if family == "ebm":
        model = pytest.importorskip("interpret.glassbox").ExplainableBoostingClassifier(
            interactions=[(0, 4), (1, 2)], outer_bags=1, max_rounds=30, n_jobs=1
        )
    else:
        model = pytest.importorskip("catboost").CatBoostClassifier(
            30, 0.3, 4, cat_features=["job", "grade"], max_ctr_complexity=3, **QUIET_CATBOOST
        )
    return model.fit(TRAIN, approved)


class OwnGradients:
    """A linear Pipeline, whose levels have no slope."""

    classes_ = np.array([0, 1])

    def __init__(self, model):
        self.predict, self.model = model.predict, model

    def margin_and_grad(self, rows, target_index):
        slopes = np.zeros(rows.shape)
        slopes[:, :2] = self.model[-1].coef_[0, :2] / self.model[0].transformers_[0][1][0].scale_
        sign = 2 * target_index - 1
        return sign * self.model.decision_function(rows), sign * slopes


def _restated(family):
    """A family such as "onnx booster" is the second word's model, in another form."""
    way, _, rest = family.partition(" ")
    model, target = model_and_target(rest)
    if way == "own":
        return OwnGradients(model), target
    pytest.importorskip("onnxruntime")
    example = TRAIN[:1].astype({"job": object, "grade": object, "owner": int})
    example = example.astype(dict.fromkeys(["years", "loans"], np.float32))
    return pytest.importorskip("skl2onnx").to_onnx(model, example), target


@cache
def model_and_target(family):
    if family in RESTATED:
        return _restated(family)
    steps, family = steps_and_estimator(family)
    X = TRAIN
    score = 0.5 * X.years - 0.7 * X.loans + (X.job == "cook") + 0.6 * X.grade.cat.codes
    score += X.owner * (X.years - 2) / 3 + np.random.default_rng(0).normal(0, 0.3, len(X))
    approved = (score > 2).astype(int)
    if family in ("catboost", "ebm", "probit"):
        return _from_library(family, approved), 1
    if family in WRAPPERS:
        y, target = (score, scfe.Range(2, 3)) if "regressor" in family else (approved, 1)
        return fit_quietly(_wrapped(family), X, y), target
    estimator, y, target = {
        **{
            kernel: (SVC(kernel=kernel, degree=2, coef0=1), approved, 1)
            for kernel in ("rbf", "poly")
        },
        "linear": (LogisticRegression(), approved, 1),
        "three classes": (LogisticRegression(), np.digitize(score, [0, 2]), 1),
        "network": (MLPClassifier(8, solver="lbfgs", max_iter=60, random_state=0), approved, 1),
        "forest": (RandomForestClassifier(7, max_depth=5, random_state=0), approved, 1),
        "booster": (GradientBoostingClassifier(n_estimators=25, random_state=0), approved, 1),
        "regressor": (Ridge(), score, scfe.Range(2, 3)),
    }[family]
    prepare = make_column_transformer(
        (make_pipeline(*steps, StandardScaler()), ["years", "loans"]),
        (OneHotEncoder(sparse_output=False), ["job", "grade", "owner"]),
    )
    return fit_quietly(make_pipeline(prepare, estimator), X, y), target


def reaches(family, rows):
    family = family.partition(" ")[2] if family in RESTATED else family
    model, target = model_and_target(family)
    said = model.predict(rows)
    if family == "probit":
        return said.to_numpy() > 0.5
    return (target.low <= said) & (said <= target.high) if "regressor" in family else said == target


def with_searches(explainer, *searches):
    """The fitted explainer, with no other search to fall back on."""
    routes = tuple(route._replace(searches=searches) for route in explainer._fitted.routes)
    explainer._fitted = replace(explainer._fitted, routes=routes)
    return explainer
