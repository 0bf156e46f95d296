"""`scfe fit`, `check` and `actions`, and a saved explainer in place of the training table."""

import numpy as np
import pytest
from support.command import main

import scfe

pd = pytest.importorskip("pandas")
skops = pytest.importorskip("skops.io")
from support import lenders  # noqa: E402

X = lenders.table()
X.loc[200:210, "age"] = np.nan
MODEL = lenders.linear(X)
CONFIG = """
max_changes = 2
policy = ["loan <= 25000"]
target = "yes"
[max_step]
income = 9000
loan = 4000
[wording.names]
loan = "the loan"
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skops.dump(MODEL, "model.skops")
    X.to_csv("training.csv", index=False)
    X[:60].rename(columns=str.upper).to_csv("rows.csv", index=False, sep=";")
    (tmp_path / "lender.toml").write_text(CONFIG)


def run(line, status=0):
    assert main(line.split()) == status


@pytest.mark.parametrize("command", ["explain", "reasons", "actions", "audit --by SEX"])
def test_a_saved_explainer_gives_the_same_file(command, tmp_path):
    name, _, flags = command.partition(" ")
    run("fit model.skops training.csv --config lender.toml -o lender.scfe")
    for source in ("training.csv", "lender.scfe"):
        run(f"{name} model.skops {source} rows.csv --config lender.toml -o {source}.csv {flags}")
    expected = (tmp_path / "training.csv.csv").read_text()
    assert (tmp_path / "lender.scfe.csv").read_text() == expected and expected.count("\n") > 2


def test_it_needs_no_settings_and_refuses_other_ones(capsys):
    run("fit model.skops training.csv --config lender.toml -o lender.scfe")
    run("explain model.skops lender.scfe rows.csv --target yes --n-threads 1 -o out.json")
    assert scfe.Explanations.from_json("out.json").options["max_changes"] == 2
    X[:9].drop(columns="ssn").to_csv("anonymous.csv", index=False)
    run("explain model.skops lender.scfe anonymous.csv --target yes")
    run("draft model.skops lender.scfe")
    assert '"loan <= 25000"' in capsys.readouterr().out
    skops.dump(lenders.linear(X, -3), "other.skops")
    for line, cause in {
        "model.skops lender.scfe rows.csv": "must know the good outcome",
        "model.skops lender.scfe rows.csv --target yes --max-changes 3": "max_changes = 2, and",
        "model.skops lender.scfe rows.csv --target yes --immutable job": "immutable = (), and",
        "model.skops lender.scfe rows.csv --target yes --robust-tolerance 0.1": "tolerance",
        "other.skops lender.scfe rows.csv --target yes": "scores them otherwise",
    }.items():
        run(f"explain {line}", status=2)
        assert cause in capsys.readouterr().err


def test_an_explainer_that_python_saved():
    explainer = scfe.Explainer(MODEL, max_changes=1).fit(X)
    explainer.save("lender")
    run("explain model.skops lender rows.csv --target yes -o out.json")
    expected = explainer.explain(X[:60], "yes").distance
    assert np.array_equal(scfe.Explanations.from_json("out.json").distance, expected, True)

    cells = X[["income", "loan"]].to_numpy()
    model = type(MODEL[-1])().fit(cells / 1e4, MODEL.predict(X))
    skops.dump(model, "array.skops")
    scfe.Explainer(model).fit(cells / 1e4).save("array.scfe")
    pd.DataFrame(cells[:9] / 1e4, columns=["a", "b"]).to_csv("array.csv", index=False)
    run("explain array.skops array.scfe array.csv --target yes -o out.csv")
    assert set(model.predict(pd.read_csv("out.csv")[["a", "b"]].to_numpy())) == {"yes"}


def test_check_names_what_no_longer_stands_and_repeats_the_proofs(capsys):
    run("fit model.skops training.csv --config lender.toml -o lender.scfe")
    run("explain model.skops lender.scfe rows.csv --target yes -o old.json")
    old = scfe.Explanations.from_json("old.json")
    run("check model.skops lender.scfe old.json -o same.csv")
    assert f"Still standing: {old.valid.sum()} of {old.valid.sum()}" in capsys.readouterr().out
    same = pd.read_csv("same.csv")
    assert set(same["finding"]) == {"holds", "proved infeasible again"}
    assert (same["holds"] == old.valid).all() and (same["SSN"] == X["ssn"][:60]).all()

    skops.dump(lenders.linear(X, -2.3), "new.skops")
    run("check new.skops training.csv old.json --policy age>=30 --immutable loan -o new.csv")
    before, after = old.factuals, old.counterfactuals
    causes = {
        "no longer infeasible": ~old.valid,
        "refused by the model": lenders.points(after) <= 0.1,
        "breaks the policy": after["age"] < 30,
        "breaks a constraint": after["loan"] != before["loan"],
    }
    expected = np.select(list(causes.values()), list(causes), "holds")
    findings = pd.read_csv("new.csv")["finding"]
    assert len(set(expected)) == 5 and (findings == expected)[old.valid].all()
    assert "no longer infeasible" in set(findings[~old.valid])


def test_actions(capsys):
    run("actions model.skops training.csv rows.csv --config lender.toml --n-actions 2 -o out.csv")
    table = pd.read_csv("out.csv").rename(columns=str.lower)
    helped = table[table["action"] >= 0]
    assert set(helped["action"]) == {0, 1} and helped["refused"].all()
    assert set(MODEL.predict(helped[list(X)])) == {"yes"}
    assert "lower the loan by" in capsys.readouterr().out
    cuts = helped["advice"].str.extract(r"lower the loan by (\d+)")[0].astype(float).fillna(0)
    assert (cuts == (X["loan"] - helped["loan"]).dropna()).all() and cuts.nunique() > 1
