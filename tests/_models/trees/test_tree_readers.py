"""Compiled trees against each library's own predictions."""

import pickle

import numpy as np
import pytest
from scipy.special import logit
from sklearn import ensemble, tree
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler, TargetEncoder
from support.trees import Compiled

from scfe._features.feature import Changes
from scfe._goal import ClassGoal, Range
from scfe._tables import as_table

pd = pytest.importorskip("pandas")

RNG = np.random.default_rng(0)
X = np.column_stack(
    [RNG.normal(50, 20, 300), RNG.integers(-3, 4, 300), RNG.normal(size=300).round(1)]
)
VALUE = X[:, 0] / 20 + np.abs(X[:, 1]) / 2 + (X[:, 2] > 0) + RNG.normal(0, 0.3, 300)
TARGETS = {
    "binary": (np.median(VALUE) < VALUE) * 1,
    "multiclass": np.digitize(VALUE, np.quantile(VALUE, [0.3, 0.7])),
    "regression": np.abs(VALUE),
}
GAPS = np.where(RNG.random(X.shape) < 0.1, np.nan, X)
FRAME = pd.DataFrame(
    {
        "size": GAPS[:, 0],
        "kind": pd.Categorical(np.array(list("qwertyu"))[X[:, 1].astype(int) + 3]),
        "count": (10 * X[:, 2]).astype(int),
    }
)
FRAME.loc[::17, "kind"] = np.nan

FEW = {"n_estimators": 6, "random_state": 0}
FAMILIES = {
    "tree": (tree, "DecisionTree", {"max_depth": 6}),
    "extra tree": (tree, "ExtraTree", {"max_depth": 6, "random_state": 0}),
    "forest": (ensemble, "RandomForest", FEW),
    "extra trees": (ensemble, "ExtraTrees", {**FEW, "max_depth": 5}),
    "boosting": (ensemble, "GradientBoosting", FEW),
    "histogram": (ensemble, "HistGradientBoosting", {"max_iter": 6}),
    "xgboost": ("xgboost", "XGB", {**FEW, "n_jobs": 1}),
    "lightgbm": ("lightgbm", "LGBM", {**FEW, "n_jobs": 1, "verbose": -1}),
}


def make(family, kind="binary", **options):
    module, name, defaults = FAMILIES[family]
    module = pytest.importorskip(module) if isinstance(module, str) else module
    suffix = "Regressor" if kind == "regression" else "Classifier"
    return getattr(module, name + suffix)(**{**defaults, **options})


def around_edges(compiled):
    """Training rows, with one number put at, just under and just over each edge of its bins."""
    layout, features, codes = compiled.trees.layout, [], []
    for at, feature in enumerate(compiled.space.features):
        if not feature.levels:
            edges = layout.bin_high[layout.bin_start[at] : layout.bin_start[at + 1] - 1]
            if compiled.train.column(feature.columns[0]).dtype == np.float32:
                edges = edges.astype(np.float32)
            near = [edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)]
            near = np.concatenate([np.floor(edges), np.ceil(edges)] if feature.whole else near)
            near = np.tile(near[(np.abs(near) > 0.02) | (near == 0)], 3)
            features += [at] * len(near)
            codes += near.tolist()
    rows = np.arange(len(codes))
    table = compiled.train.take(rows % len(compiled.train))
    return compiled.space.decode(table, Changes(rows, np.array(features), np.array(codes)))


def assert_agrees(model, train, *others):
    compiled = Compiled.of(model, train)
    assert compiled.trees is not None, compiled.why
    for rows in (compiled.train, around_edges(compiled), *map(as_table, others)):
        verdict = compiled.judge(rows)
        if compiled.oracle.classes is None:
            margin, link = (
                compiled.trees.margin(rows, Range(low=1)),
                compiled.trees.head.link,
            )
            value = np.exp(margin) if link == "exp" else margin + 1
            np.testing.assert_allclose(value, verdict.predicted, rtol=1e-5, atol=1e-5)
            continue
        for index in range(len(compiled.oracle.classes)):
            goal = ClassGoal(index)
            np.testing.assert_array_equal(
                compiled.trees.margin(rows, goal) > 0, verdict.meets(goal)
            )
            if compiled.oracle.has_probabilities:
                margin = compiled.trees.margin(rows, ClassGoal(index, 0.5))
                share, link = verdict.probability(goal), compiled.trees.head.link
                expected = {"ramp": 2 * share - 1, "identity": share - 0.5}.get(link)
                expected = logit(share) if expected is None else expected
                np.testing.assert_allclose(margin, expected, atol=2e-5)
    return compiled


@pytest.mark.slow
@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize("family", FAMILIES)
def test_scores_agree_at_every_threshold(family, kind):
    train = X if family == "boosting" else GAPS
    assert_agrees(make(family, kind).fit(train, TARGETS[kind]), train)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
@pytest.mark.parametrize("family", ["forest", "histogram", "xgboost", "lightgbm"])
def test_edges_are_exact_behind_a_scaler(family, dtype):
    train = (X * [1, 2, 10] + [0, 0, 1000]).astype(dtype)
    model = make_pipeline(StandardScaler(), MinMaxScaler((-3, 7)), make(family))
    assert_agrees(model.fit(train, TARGETS["binary"]), train)


def test_a_step_may_reverse_a_number():
    scaler = StandardScaler().fit(X)
    scaler.scale_ = -scaler.scale_
    forest = make("forest").fit(scaler.transform(X), TARGETS["binary"])
    assert_agrees(make_pipeline(scaler, forest), X)


@pytest.mark.slow
@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("histogram", {"categorical_features": "from_dtype"}),
        ("xgboost", {"enable_categorical": True}),
        ("xgboost", {"enable_categorical": True, "max_cat_to_onehot": 10}),
        ("lightgbm", {"min_data_per_group": 5}),
    ],
)
def test_native_categories(family, options, kind):
    model = make(family, kind, **options).fit(FRAME, TARGETS[kind])
    assert assert_agrees(model, FRAME).trees.readers[0][0].subsets


@pytest.mark.slow
@pytest.mark.parametrize("family", ["forest", "xgboost", "lightgbm"])
@pytest.mark.parametrize("sparse_threshold", [0, 1])
def test_encoders_imputers_and_unseen_levels(family, sparse_threshold):
    train = FRAME.astype({"kind": object}).fillna({"kind": "q"})
    steps = make_column_transformer(
        (SimpleImputer(add_indicator=True), ["size"]),
        (OneHotEncoder(handle_unknown="ignore"), ["kind"]),
        (TargetEncoder(), ["kind"]),
        ("passthrough", ["count"]),
        sparse_threshold=sparse_threshold,
    )
    model = make_pipeline(steps, make(family)).fit(train, TARGETS["binary"] | train["size"].isna())
    assert_agrees(model, train, train.assign(kind="new"), train.assign(count=0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "kind", "options"),
    [
        ("boosting", "binary", {"loss": "exponential"}),
        ("boosting", "multiclass", {"init": "zero"}),
        ("boosting", "regression", {"loss": "huber"}),
        ("histogram", "regression", {"loss": "poisson"}),
        ("xgboost", "binary", {"booster": "dart", "rate_drop": 0.5}),
        ("xgboost", "binary", {"base_score": 0.2, "num_parallel_tree": 2, "subsample": 0.6}),
        ("xgboost", "binary", {"tree_method": "exact", "gamma": 3}),
        ("xgboost", "binary", {"missing": 0}),
        ("xgboost", "binary", {"missing": 2}),
        ("xgboost", "multiclass", {"objective": "multi:softmax"}),
        ("xgboost", "regression", {"objective": "reg:gamma"}),
        ("xgboost", "regression", {"objective": "reg:absoluteerror"}),
        ("lightgbm", "binary", {"boosting_type": "dart"}),
        ("lightgbm", "binary", {"sigmoid": 0.6}),
        ("lightgbm", "binary", {"zero_as_missing": True}),
        ("lightgbm", "multiclass", {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1}),
        ("lightgbm", "multiclass", {"objective": "multiclassova"}),
        ("lightgbm", "regression", {"objective": "tweedie"}),
    ],
)
def test_modes_and_objectives(family, kind, options):
    train = X.astype(int) if "missing" in str(options) else X
    model = make(family, kind, **options).fit(train, TARGETS[kind])
    assert_agrees(model, train, *[GAPS] * (family != "boosting" and train is X))


@pytest.mark.slow
@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize("family", ["xgboost", "lightgbm"])
def test_early_stopping_and_bare_boosters(family, kind):
    y, noise = TARGETS[kind], np.roll(TARGETS[kind], 1)
    if family == "xgboost":
        model = make(family, kind, n_estimators=30, early_stopping_rounds=3)
        booster = model.fit(X, y, eval_set=[(X, noise)], verbose=False).get_booster()
        assert model.best_iteration + 1 < booster.num_boosted_rounds()
    else:
        lightgbm = pytest.importorskip("lightgbm")
        model = make(family, kind).fit(X, y)
        options = {**model.booster_.params, "early_stopping_round": 3, "num_iterations": 30}
        data, held_out = lightgbm.Dataset(X, y), lightgbm.Dataset(X, noise)
        booster = lightgbm.train(options, data, valid_sets=[held_out], keep_training_booster=True)
        assert booster.best_iteration < booster.current_iteration()
    assert_agrees(model, X)
    assert_agrees(booster, X)


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize(
    ("family", "options", "method", "cut"),
    [
        ("forest", {"n_estimators": 4}, "predict_proba", 0.75),
        ("boosting", {"loss": "exponential"}, "decision_function", 0.2),
    ],
)
def test_a_threshold_wrapper_decides(family, options, method, cut, positive):
    inner = make(family, **options)
    model = FixedThresholdClassifier(
        inner, threshold=cut, response_method=method, pos_label=positive
    )
    assert_agrees(model.fit(X, TARGETS["binary"]), X)


class Contrary(tree.DecisionTreeClassifier):
    def predict(self, X):
        return 1 - super().predict(X)


@pytest.mark.parametrize(
    ("build", "kind", "reason"),
    [
        (lambda: make_pipeline(PCA(2), make("tree")), "binary", "mixtures of features"),
        (Contrary, "binary", "its own predict"),
        (lambda: make("boosting", "regression", init=LinearRegression()), "regression", "starts"),
        (lambda: make("xgboost", booster="gblinear"), "binary", "gblinear"),
        (lambda: make("xgboost", multi_strategy="multi_output_tree"), "multiclass", "vectors"),
        (lambda: make("lightgbm", linear_tree=True), "binary", "linear_tree"),
        (lambda: make("lightgbm", "regression", reg_sqrt=True), "regression", "sqrt"),
    ],
)
def test_other_models_are_left_to_the_black_box(build, kind, reason):
    compiled = Compiled.of(build().fit(X, TARGETS[kind]), X)
    assert compiled.trees is None
    assert reason in compiled.why


def test_compiled_trees_pickle():
    compiled = Compiled.of(make("forest").fit(GAPS, TARGETS["binary"]), GAPS)
    copy = pickle.loads(pickle.dumps(compiled.trees))
    expected = compiled.trees.margin(compiled.train, ClassGoal(1))
    np.testing.assert_array_equal(copy.margin(compiled.train, ClassGoal(1)), expected)
