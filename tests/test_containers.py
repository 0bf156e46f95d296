"""Rows in other dtypes and containers, from `fit` to the stored result."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from support.columns import fitted

import scfe

RNG = np.random.default_rng(0)
LOANS = pd.DataFrame(
    {"pay": RNG.uniform(10, 90, 200).round(2), "plan": RNG.choice(["month", "year", "life"], 200)}
)
Y = ((LOANS["pay"] > 60) | (LOANS["plan"] == "life")).to_numpy().astype(int)


def pipeline(estimator):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    encoder = OneHotEncoder(handle_unknown="ignore")
    return make_pipeline(
        make_column_transformer((encoder, ["plan"]), (numbers, ["pay"])), estimator
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrap", "narrow"),
    [
        (np.asarray, lambda X: X.astype("float32")),
        (np.asarray, lambda X: X.astype("float16")),
        (pd.DataFrame, lambda X: X.astype("float32")),
        (pd.DataFrame, lambda X: X.to_numpy("float32")),
        (pd.DataFrame, lambda X: X.astype("Float32")),
        (pd.DataFrame, lambda X: X.astype("float32[pyarrow]")),
        (pl.DataFrame, lambda X: X.cast(pl.Float32)),
    ],
)
def test_the_tree_search_answers_narrow_rows(wrap, narrow):
    X, y = load_wine(return_X_y=True)
    model = make_pipeline(StandardScaler(), RandomForestClassifier(10, random_state=0))
    X = wrap(X)
    # So few calls leave the black-box search no way to mend a refused answer.
    explainer = scfe.Explainer(model.fit(X, y), density=None, max_model_calls=8).fit(X)
    result = explainer.explain(narrow(X[:100]))
    assert result.valid.all() and (model.predict(result.counterfactuals) == result.target).all()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "uint8"])
@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame, pl.DataFrame])
def test_already_is_judged_in_the_rows_own_dtype(wrap, dtype):
    def model(rows):
        return np.full(len(rows), float(np.asarray(rows).dtype == "float64"))

    X = np.arange(20.0).reshape(10, 2)
    explainer = scfe.Explainer(model, density=None, max_model_calls=20).fit(wrap(X))
    assert not explainer.explain(wrap(X[:1].astype(dtype)), 1).valid[0]


def test_a_model_that_cannot_take_the_rows_dtype_gets_its_own():
    def model(rows):
        if rows.dtype != "float64":
            raise RuntimeError("expected double")
        return (rows[:, 0] > 9).astype(float)

    X = np.arange(20.0).reshape(10, 2)
    result = scfe.Explainer(model, density=None).fit(X).explain(X[:1].astype("int16"), 1)
    assert result.counterfactuals.dtype == "int16" and result.counterfactuals[0, 0] == 10


CENTS = [Decimal(f"{pay:.2f}") for pay in LOANS["pay"]]


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [LogisticRegression(), DecisionTreeClassifier(max_depth=3)])
@pytest.mark.parametrize(
    ("X", "places"),
    [
        (LOANS.assign(pay=CENTS), 2),
        (LOANS.assign(pay=pd.array(CENTS, pd.ArrowDtype(pa.decimal128(4, 2)))), 2),
        (LOANS.assign(pay=pd.array(CENTS, pd.ArrowDtype(pa.decimal256(40, 18)))), 18),
        (pl.from_pandas(LOANS).with_columns(pay=pl.Series(CENTS, dtype=pl.Decimal(9, 3))), 3),
    ],
)
def test_decimals_are_numbers(X, places, estimator):
    model = pipeline(estimator).fit(X, Y)
    explainer = scfe.Explainer(model, constraints=scfe.Constraints(immutable=["plan"])).fit(X, Y)
    assert not explainer.search_.startswith("black")
    result = explainer.explain(X[:12], 1)
    reopened = scfe.Explanations.from_json(result.to_json())
    for new in (result.counterfactuals, reopened.counterfactuals):
        assert model.predict(new).all() and new["pay"].dtype == X["pay"].dtype
        assert {cell.as_tuple().exponent for cell in new["pay"].to_list()} == {-places}
    assert "raise pay" in str(reopened) and len(result.changes()) and str(result.summary())
    assert explainer.explain([{"pay": 20.1, "plan": "year"}], 1).counterfactuals["pay"][0] > 50


@pytest.mark.slow
@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("levels", [["year", "month", "life"], [30, 10, 20]])
def test_arrow_dictionaries_are_categories(levels, ordered):
    codes = pd.Categorical(LOANS["plan"], ["year", "month", "life"]).codes
    plan = pa.DictionaryArray.from_arrays(codes, levels, ordered=ordered)
    X = LOANS.assign(plan=pd.arrays.ArrowExtensionArray(plan))
    model = pipeline(LogisticRegression()).fit(X, Y)
    explainer = scfe.Explainer(model, constraints=scfe.Constraints(immutable=["pay"])).fit(X, Y)
    result = explainer.explain(X[(model.predict(X) == 0) & (X["pay"] > 40)][:5], 1)
    for new in (r.counterfactuals for r in (result, result.from_json(result.to_json()))):
        assert new["plan"].dtype == X["plan"].dtype and set(new["plan"]) == {levels[2]}
    assert explainer.explain({"pay": 45, "plan": levels[0]}, 1).valid.all()


@pytest.mark.slow
@pytest.mark.parametrize("X", [LOANS, LOANS.astype({"plan": "category"}), pl.from_pandas(LOANS)])
def test_dicts_are_rows(X):
    explainer = scfe.Explainer(pipeline(LogisticRegression()).fit(X, Y)).fit(X, Y)
    rows = [{"plan": "year", "pay": 20}, {"plan": "year"}, {"pay": 30.5, "plan": None}]
    result = explainer.explain(rows, 1)
    assert result.valid.all() and type(result.factuals) is type(X)
    np.testing.assert_array_equal(result.factuals["pay"], [20, np.nan, 30.5])
    assert explainer.explain({"plan": "year"}, 1).valid[0]
    assert explainer.explain({"pay": 20}, 1).valid[0]
    with pytest.raises(ValueError, match=r"Row 3 has the unknown key 'Pay'.*'pay'"):
        explainer.explain([*rows, {"Pay": 1}], 1)
    with pytest.warns(UserWarning, match="unknown key 'id'"):
        assert "id" in explainer.explain(rows[0] | {"id": 7}, 1).factuals.columns
    with pytest.raises(TypeError, match="list of dicts"):
        explainer.fit(rows)


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [list, np.array, pd.Series, pl.Series])
def test_documents_are_refused(wrap):
    texts = wrap(["a good film", "a dull film", "fine"])
    explainer = scfe.Explainer(pipeline(LogisticRegression()).fit(LOANS, Y)).fit(LOANS)
    for call in (explainer.explain, explainer.fit):
        with pytest.raises(TypeError, match="raw text"):
            call(texts)


@pytest.mark.parametrize(
    ("X", "words"),
    [
        (sparse.csr_array(np.eye(3) * 1j), "real numbers"),
        (pl.DataFrame(np.eye(3)).lazy(), "collect"),
        (np.ma.masked_equal(np.eye(3), 1), "filled"),
        (np.zeros(2, dtype=[("a", float)]), "structured"),
        (None, "not NoneType"),
        ("rows.csv", "not str"),
        ({"a": [1, 2]}, "'a' holds several"),
        ([{"a": 1}, [1]], "Row 1 is a list"),
        ([[1, 2], [3]], "differ in length"),
    ],
)
def test_what_is_no_table_is_refused(X, words):
    with pytest.raises((TypeError, ValueError), match=words):
        fitted(X)


def test_a_tensor_that_numpy_cannot_read_is_refused():
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match="bfloat16"):
        fitted(torch.zeros(2, 2, dtype=torch.bfloat16))
