"""The commands from end to end, with every answer put to the model again."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

pd = pytest.importorskip("pandas")
skops = pytest.importorskip("skops.io")

from sklearn.compose import make_column_transformer  # noqa: E402
from sklearn.linear_model import LinearRegression, LogisticRegression  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import OneHotEncoder, StandardScaler  # noqa: E402
from support.applicants import NUMBERS, applicants, pipeline  # noqa: E402

import scfe  # noqa: E402
from scfe._cli import main  # noqa: E402

ROOT = Path(__file__).parents[2]
X, Y = applicants()
MODEL = pipeline().fit(X, Y)
REFUSED = X[MODEL.predict(X) == "refused"].head(8).reset_index(drop=True)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skops.dump(MODEL, "model")
    X.assign(decision=Y).to_csv("training.csv", index=False)
    REFUSED.to_csv("rows.csv", index=False)


def explain(flags=""):
    return main(["explain", "model", "training.csv", "rows.csv", *shlex.split(flags)])


def advice(flags=""):
    assert explain(f"{flags} -o advice.parquet") == 0
    return pd.read_parquet("advice.parquet")


def test_csv_advice_is_valid_and_keeps_the_rules(capsys):
    assert explain("--target Approved --max-changes 2 --immutable Ratio -o advice.csv") == 0
    new = pd.read_csv("advice.csv", dtype={"id": str, "branch": str}, keep_default_na=False)
    assert set(MODEL.predict(new)) == {"approved"}
    assert new["row"].tolist() == list(range(8))
    assert new[["id", "ratio"]].to_dict() == REFUSED[["id", "ratio"]].to_dict()
    assert (new[list(X)] != REFUSED).sum(axis=1).between(1, 2).all()
    out, err = capsys.readouterr()
    assert "8 found" in out
    assert not err


@pytest.mark.slow
def test_the_command_gives_the_library_s_answers():
    explainer = scfe.Explainer(MODEL, max_changes=2).fit(X, Y)
    expected = explainer.explain(REFUSED, "approved").counterfactuals
    assert explain("--target approved --max-changes 2 --label decision -o advice.json") == 0
    assert (
        scfe.Explanations.from_json("advice.json").counterfactuals.to_dict() == expected.to_dict()
    )


@pytest.mark.slow
def test_the_label_column_and_dropped_columns_are_optional():
    expected = advice()["advice"]
    X.drop(columns="id").to_csv("training.csv", index=False)
    REFUSED.drop(columns="id").to_csv("rows.csv", index=False)
    new = advice()
    assert new["advice"].equals(expected)
    assert "id" not in new


def test_without_output_it_prints_sentences(capsys):
    assert explain() == 0
    assert re.search(r"Row 0: .*from .* to .*and 3 more", capsys.readouterr().out, re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("classes", "typed"),
    [((0, 1), "1.0"), ((-1.0, 1.0), "1"), ((False, True), "true"), (("1", "01"), "01")],
)
def test_a_typed_target_is_matched_to_the_model_s_labels(classes, typed):
    model = pipeline().fit(X, np.array(classes)[(Y == "approved").astype(int)])
    skops.dump(model, "model")
    assert set(model.predict(advice(f"--target {typed}"))) == {classes[1]}


def test_flags_lie_over_the_config():
    Path("rules.toml").write_text(
        'max_changes = 3\nimmutable = ["ratio"]\ndensity = "none"\n'
        "[multiple_of]\nannual_income = 500\n"
    )
    new = advice("--config rules.toml --max-changes 1 --immutable city age owner branch")
    assert (new["annual_income"] % 500 == 0).all()
    assert new["ratio"].equals(REFUSED["ratio"])
    assert set(new["n_changes"]) == {1}


def test_alternatives_and_no_rows():
    assert advice("--n-counterfactuals 2")["alternative"].tolist() == [0, 1] * 8
    REFUSED.head(0).to_csv("rows.csv", index=False)
    assert advice().empty


def test_a_regressor(capsys):
    model = pipeline(LinearRegression()).fit(X, X["annual_income"] / 1000 - X["ratio"])
    skops.dump(model, "model")
    assert (model.predict(advice("--at-least 35")) >= 35).all()
    assert explain("--target 35") == 2
    assert "--at-least" in capsys.readouterr().err


def test_a_model_fitted_on_an_array():
    model = LogisticRegression().fit(X[["age", "ratio"]].to_numpy(), Y)
    skops.dump(model, "model")
    X[["age", "ratio"]].assign(y=Y).to_csv("training.csv", index=False)
    new = advice("--label y --target refused")
    assert set(model.predict(new[["age", "ratio"]].to_numpy())) == {"refused"}


class Ratio:
    """A user's own step, which records no column names."""

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return (X["annual_income"] / X["ratio"] / 10_000).to_numpy()[:, None]


def test_a_model_that_starts_with_the_user_s_own_step(monkeypatch, capsys):
    model = make_pipeline(Ratio(), LogisticRegression()).fit(X, Y)
    monkeypatch.setattr("scfe._cli.explain.load_model", lambda *_: model)
    X[NUMBERS].assign(y=Y).to_csv("training.csv", index=False, sep=";", decimal=",")
    assert set(model.predict(advice("--label y --target approved"))) == {"approved"}
    X[["age", "ratio"]].to_csv("training.csv", index=False)
    assert explain() == 2
    assert "annual_income" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_a_booster_s_own_file_with_categories(library):
    module = pytest.importorskip(library)
    X.replace("None", "Oslo").to_csv("training.csv", index=False)
    REFUSED.replace("None", "Oslo").to_csv("rows.csv", index=False)
    dtypes = {
        "city": pd.CategoricalDtype(["Oslo", "São Paulo", "Zürich"]),
        "branch": pd.CategoricalDtype(["012", "007"]),  # not in sorted order
    }
    train = X[[*NUMBERS, *dtypes]].replace("None", "Oslo").astype(dtypes)
    if library == "xgboost":
        model = module.XGBClassifier(n_estimators=10, enable_categorical=True, n_jobs=1)
        model.fit(train, Y == "approved").save_model("model.json")
        Path("model.json").replace("model")
    else:
        model = module.LGBMClassifier(n_estimators=20, min_child_samples=5, n_jobs=1, verbose=-1)
        model.fit(train, Y == "approved").booster_.save_model("model")
    new = advice("--target 1")
    probability = model.predict_proba(new[list(train)].astype(dtypes))[:, 1]
    assert (probability > 0.5).all()
    np.testing.assert_allclose(new["probability"], probability, atol=1e-6)


def test_formulas_are_kept_as_text():
    notes = ["=1+1", "+SUM(A1)", "-2+3", "@A1", "\t=1", "-5", "plain", "a=b"]
    REFUSED.assign(**{"=note": notes}).to_csv("rows.csv", index=False)
    assert explain("-o advice.csv") == 0
    written = pd.read_csv("advice.csv")["'=note"].tolist()
    assert written == [f"'{note}" for note in notes[:5]] + notes[5:]
    assert advice()["=note"].tolist() == notes


@pytest.mark.parametrize("output", ["rows.csv", "./training.csv", "link.csv"])
def test_an_input_is_never_overwritten(output, capsys):
    Path("link.csv").hardlink_to("model")
    before = Path(output).read_bytes()
    assert explain(f"-o {output}") == 2
    assert "also an input" in capsys.readouterr().err
    assert Path(output).read_bytes() == before


def test_a_failed_write_leaves_the_earlier_output(monkeypatch, tmp_path):
    def fail(_, file, **__):
        file.write(b"half")
        raise KeyboardInterrupt

    Path("advice.csv").write_text("earlier")
    before = set(tmp_path.iterdir())
    monkeypatch.setattr(pd.DataFrame, "to_csv", fail)
    assert explain("-o advice.csv") == 130
    assert Path("advice.csv").read_text() == "earlier"
    assert set(tmp_path.iterdir()) == before


@pytest.mark.slow
def test_missing_cells_that_the_model_cannot_take(capsys):
    X.assign(age=X["age"].mask(X.index == 3)).to_csv("training.csv", index=False)
    assert advice()["age"].dtype.kind == "i"
    assert re.search(r"training.csv, line 5: .*left out \(1 of 120\)", capsys.readouterr().err)
    Path("training.csv").replace("rows.csv")
    X.to_csv("training.csv", index=False)
    assert explain() == 2
    assert re.search("rows.csv, line 5: .*'age'", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target yes", "no class 'yes'.*'approved', 'refused'"),
        ("--at-least 1", "for regressors"),
        ("--immutable agee", "'agee'.*'age'"),
        ("--max-changes some", "whole number or 'fewest'"),
        ("--threshold 2", "threshold"),
        ("--label outcome", "no column 'outcome'"),
        ("--label age", "one of the model's inputs"),
        ("--config absent.toml", "absent.toml: No such file"),
        ("--config rows.csv", "rows.csv is not valid TOML"),
        ("--config typo.toml", "typo.toml: 'max_change' is not a setting.*'max_changes'"),
        ("-o advice.xlsx", "must end in"),
        ("-o absent/advice.csv", "folder"),
        ("--fast", "unrecognized"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(flags, message, capsys):
    Path("typo.toml").write_text("max_change = 2")
    assert explain(flags) == 2
    assert re.fullmatch(f"scfe: error: .*{message}.*\n", capsys.readouterr().err)


def test_the_manual_s_example():
    page = (ROOT / "docs/command-line.md").read_text(encoding="utf-8")
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL))
    exec(blocks["python"], made := {})
    Path("rules.toml").write_text(blocks["toml"])
    assert main([*blocks["sh"].split()[1:], "--config", "rules.toml"]) == 0
    new = pd.read_csv("advice.csv").query("status == 'found'")
    assert len(new) >= 10
    assert set(made["model"].predict(new[list(made["X"])])) == {1}


def test_the_bank_table():
    bank = ROOT.parent / "shared/data/bank.csv"
    if not bank.exists():
        pytest.skip("the bank table is absent")
    table = pd.read_csv(bank, sep=";")
    labels, texts = table.pop("y"), list(table.select_dtypes(exclude="number"))
    prepare = make_column_transformer((OneHotEncoder(), texts), remainder=StandardScaler())
    model = make_pipeline(prepare, LogisticRegression(max_iter=500)).fit(table, labels)
    skops.dump(model, "model")
    Path("training.csv").write_bytes(bank.read_bytes())
    Path("rows.csv").write_text("\n".join(bank.read_text().splitlines()[:21]))
    assert model.predict(advice("--target yes --label y")).tolist() == ["yes"] * 20


def test_a_config_file_has_the_limit_of_a_constraints_file(monkeypatch, capsys):
    monkeypatch.setattr("scfe._toml.MAX_CONSTRAINTS_BYTES", 10)
    Path("rules.toml").write_text("max_changes = 2")
    assert explain("--config rules.toml") == 2
    assert re.search("rules.toml: .*over scfe's limit", capsys.readouterr().err)
