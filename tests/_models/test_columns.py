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
from support.columns import ignored_and_categories
from support.compiling import NUMBERS, TEXT, applicants

import scfe


def pipeline(*branches, **options):
    return make_pipeline(make_column_transformer(*branches, **options), RidgeClassifier())


def coded_applicants():
    """With whole numbers for levels, so that only the model can show what is a category."""
    X, y = applicants()
    return X.assign(**{name: 10 * X[name].factorize()[0] for name in TEXT}), y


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
    X, y = coded_applicants()
    X.insert(0, "id", range(len(X)))
    model = wrap(
        pipeline((PolynomialFeatures(), ["ratio"]), (OneHotEncoder(), TEXT), ("drop", ["age"]))
    )
    assert ignored_and_categories(model.fit(X, y), X) == (["id", "income", "age"], TEXT)
    assert ignored_and_categories(model, X[X.columns[::-1]]) == (
        ["age", "income", "id"],
        TEXT[::-1],
    )


def test_an_encoded_number_is_followed_through_earlier_steps():
    X, y = coded_applicants()
    first = make_column_transformer(
        (SimpleImputer(), ["ratio", "age"]), (StandardScaler(), ["income"])
    )
    second = pipeline((OneHotEncoder(), [1]), ("passthrough", [0]))
    assert ignored_and_categories(make_pipeline(first, second).fit(X, y), X) == (
        ["income", *TEXT],
        ["age"],
    )


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_binned_number_stays_a_number():
    X, y = coded_applicants()
    binned = make_pipeline(KBinsDiscretizer(encode="ordinal"), OneHotEncoder())
    assert ignored_and_categories(pipeline((binned, NUMBERS)).fit(X, y), X) == (TEXT, [])


def test_columns_that_a_bare_model_never_saw_are_ignored():
    X, y = coded_applicants()
    assert ignored_and_categories(RidgeClassifier().fit(X[NUMBERS], y), X) == (TEXT, [])
    assert ignored_and_categories(lambda rows: rows.ratio, X) == ([], [])


def test_an_estimators_own_categories_are_found():
    X, y = coded_applicants()
    X = X[NUMBERS].assign(age=X.age // 20)
    model = HistGradientBoostingClassifier(max_iter=1, categorical_features=["age"])
    assert ignored_and_categories(model.fit(X, y), X) == ([], ["age"])
    model = pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=1, verbose=-1)
    assert ignored_and_categories(model.fit(X, y, categorical_feature=["age"]), X) == ([], ["age"])
    model = pytest.importorskip("xgboost").XGBClassifier(
        n_estimators=1, enable_categorical=True, feature_types=["q", "c", "q"]
    )
    assert ignored_and_categories(model.fit(X.to_numpy(), y), X) == ([], ["age"])


def test_a_step_gets_the_users_labels_and_cannot_change_them():
    def retitle(rows):
        titles.add(rows.columns.name)
        rows.columns.name = "a step's own"
        return rows

    X, y = coded_applicants()
    X, titles = X[NUMBERS].rename_axis(columns="field"), set()
    model = make_pipeline(FunctionTransformer(retitle), RidgeClassifier()).fit(X.copy(), y)
    scfe.Explainer(model, density=None).fit(X).explain(X[:3], 1)
    assert titles == {"field"} and X.columns.name == "field"
