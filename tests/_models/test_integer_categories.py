"""A category that is coded as integers is found, whichever library encodes it."""

import numpy as np
import pytest
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from support.columns import ignored_and_categories

import scfe

pd, need = pytest.importorskip("pandas"), pytest.importorskip
pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "income": RNG.uniform(1, 9, 120),
        "branch": RNG.choice([10, 20, 70], 120),
        "children": RNG.choice([0, 1, 4], 120),
    }
)
Y = ((X.branch != 70) & (X.income > 2)).astype(int)


def catboost(columns=("branch",)):
    options = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    return need("catboost").CatBoostClassifier(iterations=10, cat_features=columns, **options)


def ebm():
    kinds = ["continuous", "nominal", "continuous"]
    return need("interpret.glassbox").ExplainableBoostingClassifier(
        feature_types=kinds, interactions=0, outer_bags=1, max_rounds=40, n_jobs=1
    )


def linear(*steps):
    return make_pipeline(*steps, LogisticRegression())


def one_hot(*steps):
    encode = make_pipeline(*steps, OneHotEncoder(handle_unknown="ignore"))
    return make_column_transformer((encode, ["branch"]), remainder=StandardScaler())


def resampled():
    sampler = need("imblearn.under_sampling").RandomUnderSampler(random_state=0)
    return need("imblearn.pipeline").make_pipeline(sampler, one_hot(), LogisticRegression())


def engine():
    return need("feature_engine.encoding").MeanEncoder(variables=["branch"], ignore_format=True)


def target():
    return need("category_encoders").TargetEncoder(cols=["branch"])


def histogram():
    return ensemble.HistGradientBoostingClassifier(max_iter=10, categorical_features=[1])


MODELS = {
    "catboost": catboost,
    "ebm": ebm,
    "imblearn": resampled,
    "category_encoders": lambda: linear(target()),
    "feature-engine": lambda: linear(engine()),
    "feature-engine's wrapper": lambda: linear(
        need("feature_engine.wrappers").SklearnTransformerWrapper(
            OneHotEncoder(sparse_output=False), variables=["branch"]
        )
    ),
    "feature-engine's pipeline": lambda: need("feature_engine.pipeline").make_pipeline(
        engine(), LogisticRegression()
    ),
    "after another step": lambda: linear(need("feature_engine.outliers").Winsorizer(), engine()),
    "in a branch": lambda: linear(make_column_transformer((target(), ["income", "branch"]))),
    "as text": lambda: linear(one_hot(FunctionTransformer(lambda rows: rows.astype(str)))),
    "calibrated": lambda: CalibratedClassifierCV(resampled(), cv=2),
    "voting": lambda: ensemble.VotingClassifier([("a", catboost()), ("b", ebm())], voting="soft"),
    "stacked": lambda: ensemble.StackingClassifier([("a", histogram())], passthrough=True, cv=2),
    "bagged": lambda: ensemble.BaggingClassifier(histogram(), 2, random_state=0),
    "one against the rest": lambda: OneVsRestClassifier(linear(target())),
}


@pytest.mark.parametrize("name", MODELS)
def test_only_real_codes_are_proposed(name):
    model = MODELS[name]().fit(X, Y)
    assert ignored_and_categories(model, X)[1] == ["branch"]
    result = scfe.Explainer(model, density=None).fit(X).explain(X[X.branch == 70].head(2), 1)
    assert result.valid.all() and set(result.counterfactuals.branch) <= {10, 20}
    assert model.predict(result.counterfactuals).all()


@pytest.mark.parametrize("make", [catboost, ebm])
def test_columns_are_matched_by_name(make):
    table = X.assign(id=range(len(X))).iloc[:, ::-1]
    assert ignored_and_categories(make().fit(X, Y), table) == (["id"], ["branch"])


@pytest.mark.parametrize("make", [lambda: catboost([1]), ebm])
def test_a_model_of_an_array_goes_by_position(make):
    model = make().fit(X.to_numpy(int), Y)
    assert ignored_and_categories(model, X.astype(int)) == ([], ["branch"])


def test_a_pipeline_with_a_sampler_compiles():
    assert "linear" in scfe.Explainer(resampled().fit(X, Y)).fit(X).search_
