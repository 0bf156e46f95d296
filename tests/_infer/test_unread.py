"""A formula holds in an answer, even if the model reads only some of its columns."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support.command import main

import scfe

N = 2500
RNG = np.random.default_rng(0)
X = pd.DataFrame({"loan": RNG.integers(50, 900, N), "value": RNG.integers(300, 2000, N)})
X = X.assign(ltv=(X.loan / X.value).round(3), id=np.arange(N), other=RNG.integers(0, 99, N))
X["twice_other"] = 2 * X.other
Y = X.ltv < 0.5


def reading(columns):
    steps = make_column_transformer((StandardScaler(), columns))
    return make_pipeline(steps, LogisticRegression()).fit(X, Y)


@pytest.mark.parametrize("columns", [["ltv"], ["loan", "value"], ["loan"]])
def test_a_ratio_keeps_to_its_parts(columns):
    model = reading(columns)
    explainer = scfe.Explainer(model, density=None).fit(X)
    result = explainer.explain(X[~model.predict(X)].head(9), True)
    new = result.counterfactuals
    assert (result.status == "found").all()
    np.testing.assert_allclose(new.ltv, new.loan / new.value, atol=6e-4)
    assert explainer.features_["kind"][3:].tolist() == ["unused"] * 3


def test_a_formula_that_one_row_breaks_ties_nothing():
    for row in (1, 2, 3, 4, 5):  # some of which the screening leaves out
        table = X.assign(ltv=X.ltv.mask(X.index == row, 7))
        explainer = scfe.Explainer(reading(["ltv"]), density=None).fit(table)
        assert explainer.features_["kind"][0] == "unused"


def test_the_command_line_reads_those_columns_and_no_others(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model").write_bytes(pickle.dumps(reading(["ltv"])))
    table = X.assign(id=X.id.map("{:05}".format))
    table.to_csv("training", index=False, sep=";", decimal=",")
    table[X.ltv > 0.6].head(9).to_csv("rows", index=False)
    command = "explain model training rows --allow-pickle -o out.csv"
    assert main(command.split()) == 0
    new = pd.read_csv("out.csv", dtype={"id": str})
    assert (new.ltv < 0.6).all() and (new.id.str.len() == 5).all()
    np.testing.assert_allclose(new.ltv, new.loan / new.value, atol=6e-4)
