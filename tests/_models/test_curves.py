"""Steps that bend, bin or mix columns, found by probing."""

import pickle
from dataclasses import replace
from decimal import Decimal
from functools import cache

import numpy as np
import pytest
from sklearn import preprocessing as prep
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from support.compiling import compiled
from support.problems import fit_quietly

import scfe
from scfe._goal import ClassGoal
from scfe._search.gradient.margins import NetworkMargin
from scfe._tables import as_table

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("error"),
    pytest.mark.usefixtures("shared_forms"),
]


def table(n=600, seed=0, d=4):
    rng = np.random.default_rng(seed)
    X = rng.lognormal(1, 0.6, (n, d))
    X[:, 2] = rng.integers(1, 40, n)
    score = np.log(X[:, 0] / X[:, 1]) + np.cos(X[:, 2] / 8) + rng.normal(0, 0.3, n)
    return X, (score > 0.2).astype(int)


X, Y = table()
NEW = table(seed=1)[0].clip(X.min(axis=0), X.max(axis=0))


class Winsoriser(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.ends_ = np.quantile(X, [0.1, 0.9], axis=0)
        return self

    def transform(self, X):
        return X.clip(*self.ends_)


def with_ratio(X):
    return np.column_stack([X, X[:, 0] / X[:, 1]])


def strict_log(X):
    if (X <= 0.1).any():
        raise RuntimeError("out of range")
    return np.log(X)


def rounded_and_plain(X):
    return np.column_stack([X, X[:, 0] > 3.3])


def bins(encode="onehot-dense"):
    return prep.KBinsDiscretizer(5, encode=encode, strategy="uniform")


STEPS = {
    "log": [prep.FunctionTransformer(np.log)],
    "strict log": [prep.FunctionTransformer(strict_log)],
    "box-cox": [prep.PowerTransformer("box-cox")],
    "quantiles": [prep.QuantileTransformer(n_quantiles=50)],
    "splines": [prep.SplineTransformer(extrapolation="error")],
    "bins": [bins()],
    "own class": [Winsoriser()],
    "clipping": [prep.MinMaxScaler(clip=True)],
    "marker": [SimpleImputer(missing_values=17)],
    "flag": [prep.FunctionTransformer(rounded_and_plain)],
    "log and PCA": [prep.FunctionTransformer(np.log), PCA(3)],
    "ratio": [prep.FunctionTransformer(with_ratio)],
}
ESTIMATORS = {
    "linear": LogisticRegression(),
    "network": MLPClassifier(6, solver="lbfgs", max_iter=40, random_state=0),
    "trees": GradientBoostingClassifier(n_estimators=15, random_state=0),
}


def pipeline(steps, estimator="linear", X=X, y=Y):
    return fit_quietly(clone(make_pipeline(*steps, ESTIMATORS[estimator])), X, y)


@cache
def model_of(name, estimator="linear"):
    return pipeline(STEPS[name], estimator)


def refused(model, n=10):
    return NEW[model.predict(NEW) == 0][:n]


@pytest.mark.parametrize("name", [name for name in STEPS if name != "ratio"])
def test_curves_give_the_steps_own_inputs(name):
    model = model_of(name)
    before, result = pickle.dumps(model), compiled(model, X)
    preprocessing, theirs = result.form.preprocessing, model[:-1].transform(NEW)
    assert preprocessing.curves and not preprocessing.interactions and pickle.dumps(model) == before
    errors = np.abs(preprocessing.inputs(result.space.encode(as_table(NEW))) - theirs)
    assert (errors <= 5e-4 * theirs.std(axis=0)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("estimator", ["linear", "network"])
def test_the_kernel_follows_the_curves(estimator, dtype):
    model = model_of("splines", estimator)
    result, rows = compiled(model, X), NEW[:19] * 0.99 + 0.01 * X.mean(axis=0)
    embedding = result.space.embedding

    def margin(rows):
        chances = model.predict_proba(rows)
        return np.log(chances[:, 1] / chances[:, 0])

    rows = rows[np.abs(margin(rows)) < 15]
    solvers_margin = NetworkMargin(result.form, ClassGoal(1))
    values, gradients = solvers_margin.value_and_grad(embedding.points(rows), dtype)
    steps = 1e-4 * np.diag(embedding.scale)
    slopes = np.column_stack([margin(rows + step) - margin(rows - step) for step in steps]) / 2e-4
    np.testing.assert_allclose(values, margin(rows), atol=2e-3)
    np.testing.assert_allclose(gradients, slopes, atol=0.02 * np.abs(slopes).max())


@pytest.mark.parametrize("name", [name for name in STEPS if name != "log and PCA"])
def test_trees_reach_their_own_leaves_through_any_curve(name):
    model = model_of(name, "trees")
    form = compiled(model, X).form
    rows = [NEW]
    for feature in range(4):  # and on both sides of every edge
        start, end = form.layout.bin_start[feature : feature + 2]
        values = np.append(
            form.layout.bin_high[start : end - 1], form.layout.bin_low[start + 1 : end]
        )
        rows.append(NEW[: len(values)].copy())
        rows[-1][:, feature] = values.clip(X[:, feature].min(), X[:, feature].max())
    rows = np.vstack(rows)
    ours = form.margin(as_table(rows), ClassGoal(1))
    np.testing.assert_allclose(ours, model.decision_function(rows), atol=1e-9)


@pytest.mark.parametrize("name", ["clipping", "scaling"])
@pytest.mark.parametrize("storage", ["float16", "int8", "decimal"])
def test_trees_end_on_the_first_value_that_the_column_can_hold(storage, name):
    if storage == "decimal":
        values = np.array([Decimal(cents) / 100 for cents in range(-300, 300)])
    else:
        values = np.unique(np.linspace(16, 127, 9000).astype(storage))
    step = prep.MinMaxScaler(clip=name == "clipping")
    train = values[::7, None]
    model = make_pipeline(step, DecisionTreeClassifier()).fit(train, train[:, 0] > train[11, 0])
    explainer = scfe.Explainer(model, density=None, continuous=True).fit(train)
    result = explainer.explain(train[:1], True)
    assert explainer.search_.startswith("trees")
    assert result.counterfactuals[0, 0] == values[model.predict(values[:, None])][0]


def best_single_move(model, row):
    """The least distance over a fine grid of each feature."""
    grids = np.linspace(X.min(axis=0), X.max(axis=0), 1500)
    tried = np.vstack([np.where(np.arange(4) == at, grids, row) for at in range(4)])
    distances = np.abs((tried - row) / X.std(axis=0)).sum(axis=1)
    return distances[model.predict(tried) == 1].min(initial=np.inf)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("name", ["box-cox", "splines", "bins", "own class", "flag", "ratio"])
def test_answers_are_as_close_as_a_fine_grid(name, estimator):
    model = model_of(name, estimator)
    explainer = scfe.Explainer(model, density=None, max_changes=1, continuous=True).fit(X)
    rows = refused(model)
    result = explainer.explain(rows, 1)
    least = np.array([best_single_move(model, row) for row in rows])
    assert not explainer.search_.startswith("black") and np.isfinite(least).any()
    assert (np.where(result.valid, result.distance, np.inf) <= 1.01 * least + 1e-3).all()


def test_an_answer_ends_just_inside_the_better_bin():
    model = model_of("bins")
    explainer = scfe.Explainer(model, density=None, continuous=True).fit(X)
    rows = refused(model)
    new = explainer.explain(rows, 1).counterfactuals
    assert "bins of" in explainer.search_ and (model.predict(new) == 1).all()
    for row, feature in np.argwhere(new != rows):
        gap = np.abs(model[0].bin_edges_[feature] - new[row, feature]).min()
        assert gap < 1e-3 * abs(new[row, feature] - rows[row, feature]) + 1e-4


@pytest.mark.parametrize(
    ("name", "estimator", "proves"),
    [
        ("bins", "linear", True),
        ("log", "trees", True),
        ("log", "linear", False),
        ("splines", "trees", False),
        ("strict log", "trees", False),
        ("ratio", "linear", False),
    ],
)
def test_only_an_exact_form_proves_anything(name, estimator, proves):
    model = model_of(name, estimator)
    limits = scfe.Constraints(immutable=[0, 1, 2])
    explainer = scfe.Explainer(model, density=None, constraints=limits).fit(X)
    result = explainer.explain(refused(model), 1)
    assert ("proves nothing" not in explainer.search_) == proves
    assert set(result.status[~result.valid]) == {"infeasible" if proves else "not_found"}


def test_the_users_own_step_proves_nothing_even_if_it_seems_affine():
    def spike(X):
        return X + 50 * (np.abs(X - 3.14159) < 1e-7)

    model = pipeline([prep.FunctionTransformer(spike)])
    explainer = scfe.Explainer(
        model, constraints=scfe.Constraints(max_step={0: 1e-3}, immutable=[1, 2, 3])
    )
    assert set(explainer.fit(X).explain(refused(model), 1).status) == {"not_found"}


def test_a_interaction_on_one_training_row_is_found():
    X, y = table(3000)
    row = X[1234]

    def rare(X):
        is_near = (np.abs(X[:, 0] - row[0]) < 1e-9) & (X[:, 3] <= row[3])
        return np.column_stack([X[:, 0] + 3 * is_near, X[:, 1:]])

    preprocessing = compiled(
        pipeline([prep.FunctionTransformer(rare)], X=X, y=y), X
    ).form.preprocessing
    assert [each.features.tolist() for each in preprocessing.interactions] == [[0, 3]]


@pytest.mark.parametrize("has_blanks", [False, True])
def test_an_imputer_that_reads_other_columns_is_not_taken_for_a_plain_one(has_blanks):
    X, y = table(d=8)
    X[:3, 1] = np.nan if has_blanks else X[:3, 1]
    result = compiled(pipeline([KNNImputer()], X=X, y=y), X)
    assert result.form is None and "mix" in result.why


@pytest.mark.parametrize("step", [prep.PolynomialFeatures(), prep.Normalizer()])
def test_steps_that_mix_many_columns_make_a_black_box(step):
    X, y = table(d=8)
    result = compiled(pipeline([step], X=X, y=y), X)
    assert result.form is None and "mix 8 features" in result.why


def test_a_step_that_depends_on_the_batch_makes_a_black_box():
    ranks = prep.FunctionTransformer(lambda X: X.argsort(axis=0).argsort(axis=0) / len(X))
    assert compiled(pipeline([ranks]), X).form is None


def test_trees_follow_a_sum_of_a_few_columns():
    total = prep.FunctionTransformer(lambda X: np.column_stack([X[:, 0] - X[:, 1], X[:, 2:]]))
    model = pipeline([total], "trees")
    explainer = scfe.Explainer(model, constraints=scfe.Constraints(immutable=[2])).fit(X)
    assert explainer.search_.startswith("trees") and "computed from" in explainer.search_
    assert explainer.explain(refused(model), 1).valid.all()


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("name", ["log", "bins", "ratio"])
def test_missing_cells_and_robust_answers(name, estimator):
    train, rows = X.copy(), NEW.copy()
    train[::7, 1] = train[::5, 3] = rows[::2, 3] = rows[::3, 1] = np.nan
    imputer = SimpleImputer(add_indicator=name != "log")
    model, other = (
        pipeline([imputer, *STEPS[name]], estimator, train[at:], Y[at:]) for at in (0, 50)
    )
    rows = rows[model.predict(rows) == 0][:8]
    robust = scfe.Robust(tolerance=0.1, models=[other])
    explainer = scfe.Explainer(model, robust=robust).fit(train)
    fitted = explainer._fitted  # with no black box to fall back on:
    routes = tuple(route._replace(searches=route.searches[:1]) for route in fitted.routes)
    explainer._fitted = replace(fitted, routes=routes)
    result = explainer.explain(rows, 1)
    assert "black" not in explainer.search_ and (result.status == "found").mean() >= 0.75
    new = result.counterfactuals[result.status == "found"]
    assert other.predict(new).all()
    assert model.predict(
        new - 0.099 * np.nan_to_num(new - rows[result.status == "found"]) * [1, 1, 0, 1]
    ).all()


def test_a_scorecard_from_other_libraries():
    pd = pytest.importorskip("pandas")
    binning = pytest.importorskip("feature_engine.discretisation")
    encoders = pytest.importorskip("category_encoders")
    frame = pd.DataFrame(X, columns=list("abcd")).astype({"c": int})
    steps = [binning.EqualFrequencyDiscretiser(q=6, return_object=True), encoders.WOEEncoder()]
    model = pipeline(steps, X=frame)
    curves = compiled(model, frame).form.preprocessing.curves
    assert len(curves) == 4 and all(curve.is_staircase for curve in curves)
    np.testing.assert_allclose(curves[0].jumps, model[0].binner_dict_["a"][1:-1], rtol=1e-15)
