"""The rows of the table in docs/models.md, each with the model that is timed for it."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import FunctionTransformer, KBinsDiscretizer, Normalizer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from bench.models import makers
from bench.models.makers import Maker, fitted, piped

LINE = LogisticRegression()
BOOSTER = ensemble.HistGradientBoostingClassifier(max_iter=60, max_depth=4, random_state=0)
TREE = DecisionTreeClassifier(max_depth=6)
PLAIN = {"linear": fitted(piped(LINE)), "booster": fitted(piped(BOOSTER))}


class Kind(NamedTuple):
    models: str
    form: str
    proofs: str
    example: str
    make: Maker
    search: str = "gradient"  # as `search_` starts
    library: str | None = None  # an optional one that the example needs
    takes_array: bool = False

    @property
    def plain(self) -> str:
        return "booster" if self.search == "trees" else "linear"


KINDS = {
    "linear": Kind(
        "scikit-learn's linear models, GLMs and linear discriminant analysis",
        "A linear score",
        "Yes",
        "`LogisticRegression`",
        PLAIN["linear"],
    ),
    "statsmodels": Kind(
        "[statsmodels](#statsmodels)' linear models and GLMs",
        "A linear score",
        "Yes, for most",
        "`Probit`",
        makers.probit,
        library="statsmodels",
    ),
    "kernel": Kind(
        "`SVC`, `NuSVC`, `SVR`, `NuSVR`, `OneClassSVM` and `KernelRidge`",
        "A sum of [kernels](#kernel-machines)",
        "Up to two classes",
        "`SVC`",
        fitted(piped(SVC())),
    ),
    "network": Kind(
        "`MLPClassifier` and `MLPRegressor`",
        "A network",
        "Yes",
        "32 units",
        fitted(piped(MLPClassifier(32, max_iter=60, random_state=0))),
    ),
    "stack": Kind(
        "A plain stack in [PyTorch](#pytorch)",
        "A network",
        "Yes",
        "32 `ReLU` units",
        makers.module,
        library="torch",
        takes_array=True,
    ),
    "autograd": Kind(
        "Any other PyTorch module",
        "Its own gradients",
        "No",
        "32 `GELU` units",
        partial(makers.module, activation="GELU"),
        library="torch",
        takes_array=True,
    ),
    "own": Kind(
        "[A model of your own](#a-model-of-your-own)",
        "Its own gradients",
        "No",
        "A linear score",
        makers.OwnModel,
        takes_array=True,
    ),
    "booster": Kind(
        "Trees, forests and boosters, with XGBoost and LightGBM",
        "[Trees](#trees)",
        "Yes",
        "60 boosted trees",
        PLAIN["booster"],
        "trees",
    ),
    "catboost": Kind(
        "CatBoost",
        "Trees",
        "Unless [simplified](#catboosts-categories)",
        "100 trees",
        makers.catboost,
        "trees",
        "catboost",
    ),
    "ebm": Kind(
        "Explainable boosting machines",
        "Trees",
        "Yes",
        "3 interactions",
        makers.explainable_booster,
        "trees",
        "interpret",
    ),
    "affine": Kind(
        "[Steps](#pipelines) that scale, encode, impute, select or project",
        "One affine map",
        "Yes",
        "`PCA`",
        fitted(piped(LINE, StandardScaler(), PCA(5))),
    ),
    "bins": Kind(
        "Steps that bin a column, as in a scorecard",
        "Its exact jumps",
        "Yes",
        "`KBinsDiscretizer`",
        fitted(piped(LINE, KBinsDiscretizer(6, encode="onehot-dense", strategy="uniform"))),
    ),
    "curves": Kind(
        "Steps that bend a column: logs, power and quantile transforms, splines, clipping",
        "A table of the curve",
        "[Sometimes](#pipelines)",
        "`log1p`",
        fitted(piped(LINE, FunctionTransformer(np.log1p))),
    ),
    "interaction": Kind(
        "Steps that mix up to five columns",
        "A block of the exact search, which runs the steps",
        "No",
        "A ratio, before trees",
        fitted(piped(BOOSTER, FunctionTransformer(makers.with_ratio))),
        "trees",
    ),
    "calibrated": Kind(
        "A [wrapper](#wrappers) of one member: calibration of two classes, or a target transform",
        "The member's score, through a monotonic map",
        "Yes",
        "A calibrated linear model",
        fitted(CalibratedClassifierCV(piped(LINE), cv=2, ensemble=False)),
    ),
    "sum": Kind(
        "A mean of forests or of regressors of one family, or bagged trees",
        "That sum",
        "Yes",
        "20 bagged trees",
        fitted(piped(ensemble.BaggingClassifier(TREE, 20, random_state=0))),
        "trees",
    ),
    "members": Kind(
        "A wrapper of two classes with trees among its members, or with isotonic fits of lines",
        "Each member's score, through a curve",
        "No",
        "3 calibrated boosters",
        fitted(CalibratedClassifierCV(piped(BOOSTER), cv=3, method="isotonic")),
        "trees",
    ),
    "fitted-sum": Kind(
        "Other calibration, soft voting, stacking and bagging",
        "The weighted sum of the members' scores that fits best",
        "No",
        "3 calibrated linear models",
        fitted(CalibratedClassifierCV(piped(LINE), cv=3)),
    ),
    "wide-interaction": Kind(
        "Steps that mix more columns, such as `Normalizer` or `KNNImputer`",
        "None: a [black box](searches.md#black-boxes)",
        "No",
        "`Normalizer`",
        fitted(piped(LINE, StandardScaler(), Normalizer())),
        "black",
    ),
    "other": Kind(
        "Any other estimator, or a function",
        "None: a black box",
        "No",
        "15 nearest neighbours",
        fitted(piped(KNeighborsClassifier(15))),
        "black",
    ),
}
