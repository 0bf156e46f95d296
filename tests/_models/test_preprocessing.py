import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    PolynomialFeatures,
    RobustScaler,
    StandardScaler,
    TargetEncoder,
)
from support.compiling import NUMBERS, TEXT, applicants, blobs, compiled

from scfe._features.feature import Changes
from scfe._features.space import FeatureSpace
from scfe._models.columns import InputAdapter
from scfe._models.measuring import measure_preprocessing
from scfe._models.pipelines import unwrap
from scfe._tables import as_table


def columns(numbers, text, **options):
    return ColumnTransformer([("n", numbers, NUMBERS), ("t", text, TEXT)], **options)


def dense_one_hot(**options):
    return OneHotEncoder(sparse_output=False, **options)


STEPS = {
    "sparse": [columns(StandardScaler(), OneHotEncoder(), sparse_threshold=1)],
    "drop": [columns(MinMaxScaler(), OneHotEncoder(drop="first"))],
    "infrequent": [columns(RobustScaler(), OneHotEncoder(min_frequency=0.1))],
    "ordinal": [columns(MaxAbsScaler(), OrdinalEncoder()), StandardScaler()],
    "target": [columns("passthrough", TargetEncoder()), StandardScaler()],
    "pca": [columns(StandardScaler(), dense_one_hot()), PCA(5, whiten=True)],
    "select": [columns(StandardScaler(), OneHotEncoder()), VarianceThreshold(), SelectKBest(k=5)],
    "union": [columns(make_union(StandardScaler(), PCA(1)), OneHotEncoder())],
    "weights": [columns(StandardScaler(), OneHotEncoder(), transformer_weights={"n": 3})],
    "frames": [
        columns(StandardScaler(), dense_one_hot()).set_output(transform="pandas"),
        "passthrough",
        FunctionTransformer(),
    ],
    "nested": [
        make_column_transformer(
            (make_column_transformer((OneHotEncoder(), ["job"]), remainder="drop"), TEXT),
            (make_pipeline(SimpleImputer(), StandardScaler()), ["income"]),
            (PolynomialFeatures(), make_column_selector("no such column")),
            remainder="passthrough",
        )
    ],
    "encoded number": [
        make_column_transformer(
            (OneHotEncoder(), ["age", *TEXT]), (StandardScaler(), ["age", "ratio"])
        )
    ],
}


def fitted(steps, X, y):
    steps = [step if isinstance(step, str) else clone(step) for step in steps]
    return make_pipeline(*steps, RidgeClassifier()).fit(X, y)


def own_inputs(model, X):
    inputs = X
    for _, step in model.steps[:-1]:
        inputs = inputs if step == "passthrough" else step.transform(inputs)
    return inputs.toarray() if sparse.issparse(inputs) else np.asarray(inputs, dtype=float)


def assert_folds(model, X, rows, **options):
    result = compiled(model, X, **options)
    assert result.form is not None, result.why
    expected = own_inputs(model, rows)
    np.testing.assert_allclose(result.inputs(rows), expected, rtol=1e-6, atol=1e-5)
    np.testing.assert_allclose(
        result.form.preprocessing.transform(as_table(rows)), expected, rtol=1e-12
    )
    return result


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", STEPS)
def test_the_fold_gives_the_pipelines_own_inputs_on_new_rows(name):
    X, y = applicants()
    rows = X.apply(lambda column: column.sample(frac=1, random_state=len(column.name)).array)
    rows["income"] *= 3  # far outside the training range
    result = assert_folds(fitted(STEPS[name], X, y), X, rows)
    assert result.form.preprocessing.offsets(as_table(X), result.space.encode(as_table(X))) is None


LENIENT = [
    OneHotEncoder(handle_unknown="ignore"),
    OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=0.1),
    OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-7),
    TargetEncoder(),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encoder", "container"),
    [
        *product(LENIENT, ["objects", "integers"]),
        *zip(LENIENT[::-1], ["pandas", "category", "polars", "enum"], strict=True),
    ],
)
def test_a_rows_offsets_still_hold_after_it_leaves_an_unseen_level(encoder, container):
    X, y = applicants()
    X.loc[0, "job"] = "pilot"
    if container == "integers":
        X = X.assign(**{name: X[name].factorize()[0] for name in TEXT}).to_numpy(float)
    elif container == "objects":
        X = X.to_numpy()
    elif container == "category":
        X = X.astype({"job": "category"})
    elif container != "pandas":
        pl = pytest.importorskip("polars")
        levels = pl.Enum(sorted(X.job.unique()))
        X = pl.DataFrame(X.to_dict("list")).cast({"job": levels} if container == "enum" else {})
    strict = OneHotEncoder()  # refuses unseen levels of the other category
    step = make_column_transformer((encoder, [1]), (strict, [4]), (StandardScaler(), [0, 2, 3]))
    model = fitted([step], X[1:], y[1:])
    result = assert_folds(model, X[1:], X[:5])
    preprocessing, row = result.form.preprocessing, as_table(X[:1])
    codes = result.space.encode(row)
    offsets = preprocessing.offsets(row, codes)
    codes[0, 1] = result.space.encode(as_table(X[1:2]))[0, 1]
    left = result.space.decode(row, Changes(np.array([0]), np.array([1]), codes[0, 1:2]))
    moved = preprocessing.inputs(codes) + (0 if offsets is None else offsets)
    np.testing.assert_allclose(moved, own_inputs(model, left.native), atol=1e-5)


@pytest.mark.slow
def test_missing_cells_go_into_the_offsets():
    X, y = applicants()
    X.loc[::3, "income"], X.loc[1::3, "job"], X.loc[2::3, "ratio"] = np.nan, np.nan, np.nan
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    text = make_pipeline(SimpleImputer(strategy="constant"), OneHotEncoder())
    assert_folds(fitted([columns(numbers, text)], X, y), X, X)


@pytest.mark.slow
def test_ordinals_and_one_hot_groups_act_through_their_slots():
    X, y = applicants()
    X = pd.get_dummies(X, columns=["city"])
    step = make_column_transformer((OneHotEncoder(), ["job"]), remainder=StandardScaler())
    result = assert_folds(
        fitted([step], X, y),
        X,
        X,
        ordinal={"job": ["poet", "cook", "clerk", "judge"]},
        one_hot_groups={"city": ["city_Oslo", "city_Pisa", "city_Rome"]},
    )
    assert result.form.preprocessing.matrix[result.space.embedding.coordinate[1]].nnz == 0


@pytest.mark.slow
@pytest.mark.parametrize("ordered", [False, True])
def test_a_declared_level_that_no_row_holds_does_not_stop_the_fold(ordered):
    X, y = applicants()
    X["city"] = pd.Categorical(X.city, ["Bern", "Oslo", "Pisa", "Rome"], ordered=ordered)
    assert_folds(fitted(STEPS["drop"], X, y), X, X)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float64", "float32", "uint8"])
def test_constant_columns_keep_their_slopes(dtype):
    X, y = blobs()
    X = np.column_stack([np.abs(X) * 20, np.full(len(X), 255), np.zeros(len(X))]).astype(dtype)
    rows = X.copy()
    rows[:, -2:] = 9
    assert_folds(fitted([StandardScaler()], X, y), X, rows)


@pytest.mark.slow
def test_a_wide_table_takes_few_probes(monkeypatch):
    X, y = blobs(n=20, d=5000)
    model = fitted([StandardScaler()], X, y)
    seen, transform = [], StandardScaler.transform
    monkeypatch.setattr(
        StandardScaler, "transform", lambda s, X: seen.append(len(X)) or transform(s, X)
    )
    assert assert_folds(model, X, X).form.preprocessing.matrix.nnz == 5000
    assert sum(seen) < 300


def test_a_step_that_works_in_place_leaves_the_callers_rows_alone():
    X, y = blobs()
    model, before = fitted([StandardScaler(copy=False)], X.copy(), y), X.copy()
    compiled(model, X).form.preprocessing.transform(as_table(X))
    assert (before == X).all()


def test_a_frozen_step_folds_and_the_network_pickles():
    X, y = blobs()
    model = make_pipeline(FrozenEstimator(StandardScaler().fit(X)), LogisticRegression()).fit(X, y)
    result = pickle.loads(pickle.dumps(compiled(model, X)))
    np.testing.assert_allclose(result.inputs(X), model[0].transform(X), atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("library", ["sklearn", "xgboost", "lightgbm"])
def test_native_categories_arrive_as_the_estimators_own_codes(library):
    X, y = applicants()
    X = X.astype(dict.fromkeys(TEXT, "category"))
    X.loc[0, "job"] = np.nan
    if library == "xgboost":
        model = pytest.importorskip(library).XGBClassifier(n_estimators=2, enable_categorical=True)
    elif library == "lightgbm":
        model = pytest.importorskip(library).LGBMClassifier(n_estimators=2, verbose=-1)
    else:
        model = HistGradientBoostingClassifier(max_iter=2)
    model.fit(X, y)
    expected = X.assign(**{name: X[name].cat.codes.replace(-1, np.nan) for name in TEXT})
    X["city"] = X.city.cat.reorder_categories(["Rome", "Oslo", "Pisa"])
    table = as_table(X)
    space = FeatureSpace.fit(table)
    preprocessing = measure_preprocessing(InputAdapter.of(unwrap(model), table), space, table)
    np.testing.assert_allclose(preprocessing.transform(table), expected.to_numpy(float))
    np.testing.assert_allclose(
        preprocessing.inputs(space.encode(table))[1:], expected[1:], atol=1e-6
    )


@pytest.mark.slow
def test_an_encoded_id_is_no_feature_and_goes_into_the_offsets():
    X, y = applicants(n=1500)
    X["id"] = [f"row {i}" for i in range(len(X))]
    encoder = OneHotEncoder(handle_unknown="ignore")
    step = make_column_transformer((encoder, ["id", *TEXT]), remainder=StandardScaler())
    result = assert_folds(fitted([step], X[5:], y[5:]), X[5:], X[:20])
    assert result.space.find("id") is None
    assert result.form.preprocessing.has_fixed_columns


def test_float32_rounding_in_the_steps_does_not_stop_the_fold():
    X, y = blobs()
    X = (X + 1e4).astype("float32")
    model = fitted([PCA(3, svd_solver="full")], X, y)
    np.testing.assert_allclose(compiled(model, X).inputs(X), own_inputs(model, X), atol=0.02)
