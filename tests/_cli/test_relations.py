"""Rules between columns, from flags and from the TOML file."""

import shlex
from pathlib import Path

import numpy as np
import pytest

pd = pytest.importorskip("pandas")
skops = pytest.importorskip("skops.io")

from sklearn.compose import make_column_transformer  # noqa: E402
from sklearn.linear_model import LogisticRegression  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import StandardScaler  # noqa: E402
from support.command import main  # noqa: E402

import scfe  # noqa: E402

rng = np.random.default_rng(0)
X = pd.DataFrame({"loan": rng.integers(50, 200, 90), "Home value": rng.integers(200, 400, 90)})
X = X.assign(
    ltv=X.loan / X["Home value"], term=rng.integers(1, 5, 90), age=rng.integers(20, 60, 90)
)
X["rate"] = X.term + 2
Y = (X.ltv - 0.03 * X.term - 0.003 * X.age < 0.2).astype(int)
READ = ["loan", "ltv", "term", "age"]  # the model reads neither the home's value nor the rate
MODEL = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[READ], Y)
REFUSED = X[(MODEL.predict(X[READ]) == 0) & (X.term < 3)].head(6).reset_index(drop=True)
FLAGS = (
    "--mutable loan term Rate --derived 'LTV = loan / home_value' --combination term rate "
    "--rule 'change(Term) <= 1'"
)
TOML = """
mutable = ["loan", "term", "rate"]
rules = "change(term) <= 1"
combinations = [["term", "rate"]]
derived = { ltv = "loan / `Home value`" }
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skops.dump(MODEL, "model")
    X.assign(y=Y).to_csv("training.csv", index=False)
    REFUSED.to_csv("rows.csv", index=False)
    Path("limits.toml").write_text(TOML)


def explain(flags):
    return main(shlex.split(f"explain model training.csv rows.csv --target 1 {flags}"))


def advice(flags):
    assert explain(f"--density none {flags} -o advice.csv") == 0
    return pd.read_csv("advice.csv")


@pytest.mark.slow
@pytest.mark.parametrize("flags", [FLAGS, "--config limits.toml"])
@pytest.mark.parametrize("model_drops_them", [False, True])
def test_relations_hold_on_columns_that_the_model_does_not_read(flags, model_drops_them):
    if model_drops_them:
        steps = make_column_transformer((StandardScaler(), READ)), LogisticRegression()
        skops.dump(make_pipeline(*steps).fit(X, Y), "model")
    new = advice(flags)
    assert MODEL.predict(new[READ]).all()
    np.testing.assert_allclose(new.ltv, new.loan / new["Home value"])
    assert new[["age", "Home value"]].equals(REFUSED[["age", "Home value"]])
    assert (new.term - REFUSED.term).max() <= 1 and (new.rate == new.term + 2).all()
    assert new.advice.str.contains("As a result, ltv falls").any()


@pytest.mark.slow
def test_flags_add_to_the_files_relations():
    flags = "--rule 'age < 70' --mutable age --derived 'rate=term + 2' --combination age"
    assert explain(f"--config limits.toml --density none {flags} -o advice.json") == 0
    assert scfe.Explanations.from_json("advice.json").options["constraints"][0] == {
        "mutable": ["loan", "term", "rate", "age"],
        "rules": ["change(term) <= 1", "age < 70"],
        "combinations": [["term", "rate"], ["age"]],
        "derived": {"ltv": "loan / `Home value`", "rate": "term + 2"},
    }


def test_the_same_file_gives_constraints():
    assert scfe.Constraints.from_toml("limits.toml") == scfe.Constraints(
        mutable=["loan", "term", "rate"],
        rules=["change(term) <= 1"],
        combinations=[["term", "rate"]],
        derived={"ltv": "loan / `Home value`"},
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--derived 'ltv == loan'", "give NAME=FORMULA"),
        ("--derived ltv=loan --derived ltv=age", "--derived names column 'ltv' twice"),
        ("--rule 'age < laon'", "See 'laon' in 'age < laon'."),
        ("--rule 'age <'", "See the end of 'age <'."),
        ("--label y --rule 'y < age'", "names 'y', which is the --label column"),
        ("--rule 'y < age'", "rows.csv lacks the column 'y', which a relation names"),
    ],
)
def test_a_mistake_is_named_in_one_line(flags, message, capsys):
    assert explain(flags) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
