import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)
from support.compiling import NUMBERS, TEXT, applicants

import scfe
from scfe._models.columns import inspect_columns
from scfe._tables import as_table


def pipeline(*branches, **options):
    return make_pipeline(make_column_transformer(*branches, **options), RidgeClassifier())


def named(model, X):
    return [list(X.columns[list(found)]) for found in inspect_columns(model, as_table(X))]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        lambda model: GridSearchCV(model, {}, cv=2),
        lambda model: CalibratedClassifierCV(model, cv=2),
        lambda model: VotingClassifier([("a", model), ("b", model)]),
    ],
)
def test_an_id_is_found_whether_or_not_the_pipeline_folds(wrap):
    X, y = applicants()
    X.insert(0, "id", [f"row {i}" for i in range(len(X))])
    model = wrap(
        pipeline((PolynomialFeatures(), ["ratio"]), (OneHotEncoder(), TEXT), ("drop", ["age"]))
    )
    assert named(model.fit(X, y), X) == [["id", "income", "age"], TEXT]
    assert named(model, X[X.columns[::-1]]) == [["age", "income", "id"], TEXT[::-1]]


def test_an_encoded_number_is_followed_through_earlier_steps():
    X, y = applicants()
    first = make_column_transformer(
        (SimpleImputer(), ["ratio", "age"]), (StandardScaler(), ["income"])
    )
    second = pipeline((OneHotEncoder(), [1]), ("passthrough", [0]))
    assert named(make_pipeline(first, second).fit(X, y), X) == [["income", *TEXT], ["age"]]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_binned_number_stays_a_number():
    X, y = applicants()
    binned = make_pipeline(KBinsDiscretizer(encode="ordinal"), OneHotEncoder())
    assert named(pipeline((binned, NUMBERS)).fit(X, y), X) == [TEXT, []]


def test_columns_that_a_bare_model_never_saw_are_ignored():
    X, y = applicants()
    assert named(RidgeClassifier().fit(X[NUMBERS], y), X) == [TEXT, []]
    assert named(lambda rows: rows.ratio, X) == [[], []]


def test_an_estimators_own_categories_are_found():
    X, y = applicants()
    X = X[NUMBERS].assign(age=X.age // 20)
    model = HistGradientBoostingClassifier(max_iter=1, categorical_features=["age"])
    assert named(model.fit(X, y), X) == [[], ["age"]]
    model = pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=1, verbose=-1)
    assert named(model.fit(X, y, categorical_feature=["age"]), X) == [[], ["age"]]
    model = pytest.importorskip("xgboost").XGBClassifier(
        n_estimators=1, enable_categorical=True, feature_types=["q", "c", "q"]
    )
    assert named(model.fit(X.to_numpy(), y), X) == [[], ["age"]]


def test_a_step_gets_the_users_labels_and_cannot_change_them():
    def retitle(rows):
        titles.add(rows.columns.name)
        rows.columns.name = "a step's own"
        return rows

    X, y = applicants()
    X, titles = X[NUMBERS].rename_axis(columns="field"), set()
    model = make_pipeline(FunctionTransformer(retitle), RidgeClassifier()).fit(X.copy(), y)
    scfe.Explainer(model, density=None).fit(X).explain(X[:3], 1)
    assert titles == {"field"} and X.columns.name == "field"
