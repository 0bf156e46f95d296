import numpy as np
import pandas as pd
import pytest
from support.columns import ignored_and_categories
from support.compiling import compiled

import scfe

sm = pytest.importorskip("statsmodels.api")
smf = pytest.importorskip("statsmodels.formula.api")

RNG = np.random.default_rng(0)
X = pd.DataFrame({"a": RNG.normal(size=200), "b b": RNG.uniform(1, 2, 200)})
X["branch"] = RNG.choice([10, 20, 70], 200)
SCORE = X["a"] - 2 * (X["branch"] == 70) + RNG.normal(size=200)
DATA = X.assign(score=SCORE, y=(SCORE > 0).astype(int), band=np.digitize(SCORE, [-1, 1]) + 1)
HIGH = scfe.Range(low=0)


def predictions(model, rows):
    explainer = scfe.Explainer(model, density=None, max_changes=0).fit(rows)
    return explainer.explain(rows, HIGH).prediction


@pytest.fixture(params=["patsy", "formulaic"])
def engine(request, monkeypatch):
    pytest.importorskip(request.param)
    options = getattr(pytest.importorskip("statsmodels.formula"), "options", None)
    if options is not None:  # older releases have only patsy
        monkeypatch.setattr(options, "formula_engine", request.param)


@pytest.mark.slow
def test_a_formulas_categories_keep_to_their_levels(engine):
    model = smf.logit("y ~ a + np.log(Q('b b')) + C(branch)", DATA).fit(disp=0)
    assert ignored_and_categories(model, DATA) == (["score", "y", "band"], ["branch"])
    rows = X[(X["branch"] == 70) & (model.predict(X) < 0.5)].head(2)
    result = scfe.Explainer(model).fit(X, DATA["y"]).explain(rows, 1)
    assert (model.predict(result.counterfactuals) > 0.5).all()
    assert set(result.counterfactuals["branch"]) <= {10, 20, 70}


def test_a_formula_names_what_it_refuses():
    explainer = scfe.Explainer(smf.ols("score ~ a + C(branch)", DATA).fit(), density=None).fit(X)
    with pytest.raises(ValueError, match="37 in feature 'branch'"):
        explainer.explain(X.head(1).assign(branch=37), HIGH)
    with pytest.raises(ValueError, match=r"row 1, which has a missing value .* 'a'"):
        explainer.explain(X.iloc[[0, 0]].assign(a=[0, np.nan]), HIGH)


@pytest.mark.parametrize("constant", [None, "first", "last"])
@pytest.mark.parametrize("named", [False, True])
def test_the_constant_may_be_left_out(constant, named):
    design = sm.add_constant(X, prepend=constant == "first") if constant else X
    model = sm.OLS(SCORE, design if named else design.to_numpy()).fit()
    tables = [X, X.to_numpy(), design, design.to_numpy()]
    for rows in tables + named * [DATA.iloc[:, ::-1]]:
        np.testing.assert_allclose(predictions(model, rows), model.fittedvalues)
    with pytest.raises(ValueError, match="columns that the model takes"):
        scfe.Explainer(model).fit(X[["a"]])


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
        explainer = scfe.Explainer(model, density=None, max_changes=0).fit(X)
        assert explainer.classes_.tolist() == labels
        own = np.asarray(model.predict(X)).reshape(len(X), -1)
        np.testing.assert_allclose(explainer.explain(X, labels[-1]).probability, own[:, -1])


def test_a_model_without_results_is_refused():
    with pytest.raises(ValueError, match="not fitted"):
        scfe.Explainer(sm.OLS(SCORE, X)).fit(X)


def test_columns_go_by_position_where_the_model_kept_no_names():
    rows = X.set_axis(["x3", "x1", "x2"], axis=1)
    model = sm.OLS(SCORE, sm.add_constant(rows.to_numpy())).fit()
    slim = sm.OLS(SCORE, sm.add_constant(rows)).fit()
    slim.remove_data()
    for results in (model, slim):
        np.testing.assert_allclose(predictions(results, rows), model.fittedvalues)


def _glm(family, link, y):
    links = sm.families.links
    return lambda: sm.GLM(
        y, DESIGN, getattr(sm.families, family)(getattr(links, link)(), check_link=False)
    ).fit()


DESIGN, POSITIVE = sm.add_constant(X), np.exp(SCORE / 8)
LINEAR = {
    "OLS": lambda: sm.OLS(SCORE, DESIGN).fit(),
    "lasso": lambda: sm.OLS(SCORE, DESIGN).fit_regularized(alpha=0.01),
    "RLM": lambda: sm.RLM(SCORE, DESIGN).fit(),
    "Logit": lambda: sm.Logit(DATA["y"], DESIGN).fit(disp=0),
    "Probit": lambda: sm.Probit(DATA["y"].to_numpy(), DESIGN.to_numpy()).fit(disp=0),
    "MNLogit": lambda: sm.MNLogit(DATA["band"], DESIGN).fit(disp=0),
    "Poisson": lambda: sm.Poisson(DATA["band"], DESIGN).fit(disp=0),
    "NB": lambda: sm.NegativeBinomial(np.rint(np.exp(SCORE)), DESIGN).fit(disp=0, maxiter=200),
    **{
        f"binomial {link}": _glm("Binomial", link, DATA["y"])
        for link in ("Logit", "Probit", "Cauchy", "CLogLog", "LogLog")
    },
    **{
        link: _glm("Gaussian", link, POSITIVE)
        for link in ("Identity", "Log", "Sqrt", "InversePower", "InverseSquared")
    },
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The .* link function does not respect")
@pytest.mark.parametrize("name", LINEAR)
def test_an_answer_ends_on_the_models_own_boundary(name):
    model = LINEAR[name]()

    def predict(rows):
        return np.asarray(model.predict(sm.add_constant(rows, has_constant="add")))

    said, result = predict(X), compiled(model, X)
    assert result.form is not None, result.why
    assert result.form.is_exact == (name not in ("Sqrt", "InversePower"))
    if result.oracle.classes is None:
        cut = np.median(said)
        cases = [(None, scfe.Range(low=cut), cut), (None, scfe.Range(high=cut), cut)]
    else:
        cases = [(0.7, 3, 0.7)] if said.ndim > 1 else [(None, 1, 0.5), (0.7, 0, 0.3), (0.7, 1, 0.7)]
    for threshold, target, cut in cases:
        free = scfe.Constraints(immutable=["b b", "branch"], bounds={"a": (-30, 30)})
        explainer = scfe.Explainer(model, density=None, threshold=threshold, constraints=free)
        result = explainer.fit(X).explain(X.head(12), target)
        moved = result.counterfactuals[result.status == "found"]
        assert explainer.search_.startswith("gradient") and result.valid.all() and len(moved)
        np.testing.assert_allclose(predict(moved).reshape(len(moved), -1)[:, -1], cut, atol=2e-3)


@pytest.mark.slow
def test_only_a_formula_of_plain_terms_gives_proofs(engine):
    plain = compiled(smf.logit("y ~ a + Q('b b') + C(branch)", DATA).fit(disp=0), X)
    assert plain.form.is_exact, plain.why
    for term in ("I(2 * a)", "np.log(Q('b b'))", "a:C(branch)"):
        form = compiled(smf.logit(f"y ~ {term}", DATA).fit(disp=0), X).form
        assert form is None or not form.is_exact


@pytest.mark.parametrize("term", ["offset", "exposure"])
def test_a_term_that_predict_leaves_out_is_refused(term):
    results = sm.Poisson(DATA["band"], DESIGN, **{term: X["b b"]}).fit(disp=0)
    with pytest.raises(ValueError, match=f"fitted with an {term}"):
        scfe.Explainer(results).fit(X)
