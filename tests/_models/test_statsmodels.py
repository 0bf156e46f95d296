import numpy as np
import pandas as pd
import pytest
from support.compiling import prepared

import scfe
from scfe._models.columns import inspect_columns
from scfe._tables import as_table

sm = pytest.importorskip("statsmodels.api")
smf = pytest.importorskip("statsmodels.formula.api")

RNG = np.random.default_rng(0)
X = pd.DataFrame({"a": RNG.normal(size=200), "b b": RNG.uniform(1, 2, 200)})
X["branch"] = RNG.choice([10, 20, 70], 200)
SCORE = X["a"] - 2 * (X["branch"] == 70) + RNG.normal(size=200)
DATA = X.assign(score=SCORE, y=(SCORE > 0).astype(int), band=np.digitize(SCORE, [-1, 1]) + 1)


@pytest.fixture(params=["patsy", "formulaic"])
def engine(request, monkeypatch):
    pytest.importorskip(request.param)
    options = getattr(pytest.importorskip("statsmodels.formula"), "options", None)
    if options is not None:  # older releases have only patsy
        monkeypatch.setattr(options, "formula_engine", request.param)


@pytest.mark.slow
def test_a_formulas_categories_keep_to_their_levels(engine):
    model = smf.logit("y ~ a + np.log(Q('b b')) + C(branch)", DATA).fit(disp=0)
    assert inspect_columns(model, as_table(DATA)) == ((3, 4, 5), (2,))
    rows = X[(X["branch"] == 70) & (model.predict(X) < 0.5)].head(2)
    result = scfe.Explainer(model).fit(X, DATA["y"]).explain(rows, 1)
    assert (model.predict(result.counterfactuals) > 0.5).all()
    assert set(result.counterfactuals["branch"]) <= {10, 20, 70}


def test_a_formula_names_what_it_refuses():
    oracle = prepared(smf.ols("score ~ a + C(branch)", DATA).fit(), X)
    with pytest.raises(ValueError, match="37 in feature 'branch'"):
        oracle.judge(as_table(X.head(1).assign(branch=37)))
    with pytest.raises(ValueError, match=r"row 1, which has a missing value .* 'a'"):
        oracle.judge(as_table(X.iloc[[0, 0]].assign(a=[0, np.nan])))


@pytest.mark.parametrize("constant", [None, "first", "last"])
@pytest.mark.parametrize("named", [False, True])
def test_the_constant_may_be_left_out(constant, named):
    design = sm.add_constant(X, prepend=constant == "first") if constant else X
    model = sm.OLS(SCORE, design if named else design.to_numpy()).fit()
    tables = [X, X.to_numpy(), design, design.to_numpy()]
    for rows in tables + named * [DATA.iloc[:, ::-1]]:
        verdict = prepared(model, rows).judge(as_table(rows))
        np.testing.assert_allclose(verdict.predicted, model.fittedvalues)
    with pytest.raises(ValueError, match="columns that the model takes"):
        prepared(model, X[["a"]])


@pytest.mark.slow
def test_classifiers_keep_their_labels():
    ordered = pytest.importorskip("statsmodels.miscmodels.ordinal_model").OrderedModel
    multinomial = sm.MNLogit(DATA["band"], X).fit(disp=0)
    multinomial.summary()
    for model, labels in (
        (multinomial, [1, 2, 3]),
        (smf.mnlogit("band ~ a", DATA).fit(disp=0), [1, 2, 3]),
        (ordered(DATA["band"], X).fit(method="bfgs", disp=0), [1, 2, 3]),
        (sm.GLM(DATA["y"], X, sm.families.Binomial()).fit(), [0, 1]),
    ):
        oracle = prepared(model, X)
        assert oracle.classes.tolist() == labels
        own = np.asarray(model.predict(X)).reshape(len(X), -1)
        np.testing.assert_allclose(oracle.judge(as_table(X)).probabilities[:, -1], own[:, -1])


def test_a_model_without_results_is_refused():
    with pytest.raises(ValueError, match="not fitted"):
        prepared(sm.OLS(SCORE, X), X)


def test_columns_go_by_position_where_the_model_kept_no_names():
    rows = X.set_axis(["x3", "x1", "x2"], axis=1)
    model = sm.OLS(SCORE, sm.add_constant(rows.to_numpy())).fit()
    slim = sm.OLS(SCORE, sm.add_constant(rows)).fit()
    slim.remove_data()
    for results in (model, slim):
        verdict = prepared(results, rows).judge(as_table(rows))
        np.testing.assert_allclose(verdict.predicted, model.fittedvalues)
