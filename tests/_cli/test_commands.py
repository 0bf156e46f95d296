"""The commands from end to end, with every answer put to the model again."""

import errno
import json
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

pd = pytest.importorskip("pandas")
skops = pytest.importorskip("skops.io")

from sklearn.compose import make_column_transformer  # noqa: E402
from sklearn.ensemble import HistGradientBoostingClassifier  # noqa: E402
from sklearn.linear_model import LinearRegression, LogisticRegression  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler  # noqa: E402
from support.applicants import NUMBERS, applicants, pipeline  # noqa: E402
from support.command import main  # noqa: E402

import scfe  # noqa: E402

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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_flags_lie_over_the_config():
    Path("rules.toml").write_text(
        'max_changes = 3\nimmutable = ["ratio"]\ndensity = "none"\n'
        "[multiple_of]\nannual_income = 500\n"
    )
    new = advice("--config rules.toml --max-changes 1 --immutable city age owner branch")
    assert (new["annual_income"] % 500 == 0).all()
    assert new["ratio"].equals(REFUSED["ratio"])
    assert set(new["n_changes"]) == {1}


@pytest.mark.slow
def test_alternatives_and_no_rows():
    assert advice("--n-counterfactuals 2")["alternative"].tolist() == [0, 1] * 8
    REFUSED.head(0).to_csv("rows.csv", index=False)
    assert advice().empty


@pytest.mark.slow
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
    monkeypatch.setattr("scfe._cli.job.load_model", lambda *_: model)
    X[NUMBERS].assign(y=Y).to_csv("training.csv", index=False, sep=";", decimal=",")
    assert set(model.predict(advice("--label y --target approved"))) == {"approved"}
    X[["age", "ratio"]].to_csv("training.csv", index=False)
    assert explain() == 2
    assert "annual_income" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_a_booster_s_own_file_with_categories(library, capsys):
    module = pytest.importorskip(library)
    X.replace("None", "Oslo").to_csv("training.csv", index=False)
    REFUSED.replace("None", "Oslo").to_csv("rows.csv", index=False)
    dtypes = {
        "city": pd.CategoricalDtype(["Zürich", "Oslo", "São Paulo"]),
        "branch": pd.CategoricalDtype(["012", "007"]),  # not in sorted order
    }
    train = X[[*NUMBERS, *dtypes]].replace("None", "Oslo").astype(dtypes)
    if library == "xgboost":
        model = module.XGBClassifier(n_estimators=10, enable_categorical=True, n_jobs=1)
        model.fit(train, Y == "approved").save_model("model.json")
        Path("model.json").replace("model")
        # XGBoost garbles the levels that are not ASCII.
        assert explain() == 2 and "--levels 'city'" in capsys.readouterr().err
        assert explain("--levels city Oslo") == 2 and "none out" in capsys.readouterr().err
        assert explain("--levels age 1") == 2 and "no category" in capsys.readouterr().err
        flags = "--levels City Zürich Oslo 'São Paulo'"
    else:
        flags = ""
        model = module.LGBMClassifier(n_estimators=20, min_child_samples=5, n_jobs=1, verbose=-1)
        model.fit(train, Y == "approved").booster_.save_model("model")
    new = advice(f"--target 1 {flags}")
    probability = model.predict_proba(new[list(train)].astype(dtypes))[:, 1]
    assert (probability > 0.5).all()
    np.testing.assert_allclose(new["probability"], probability, atol=1e-6)


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("which", [0, 1])
def test_the_manual_s_example(which):
    page = (ROOT / "docs/command-line.md").read_text(encoding="utf-8")
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)[::-1])  # the first of each
    exec(blocks["python"], made := {})
    Path("rules.toml").write_text(re.findall(r"```toml\n(.*?)```", page, re.DOTALL)[which])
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


@pytest.mark.slow
def test_the_config_spells_columns_as_freely_as_a_flag(capsys):
    Path("rules.toml").write_text(
        'immutable = ["Ratio", "CITY"]\nmultiple_of = { "Annual Income" = 500 }\n'
        'costs = { AGE = 9 }\nordinal = { Branch = ["007", "012"] }\n'
    )
    assert (advice("--config rules.toml")["annual_income"] % 500 == 0).all()
    Path("rules.toml").write_text("costs = { age = 1, Age = 2 }")
    assert explain("--config rules.toml") == 2
    assert "'age' twice" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("output", ["advice.csv", "advice.parquet", "advice.json"])
def test_a_failed_write_names_its_file(output, monkeypatch, capsys):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left")

    monkeypatch.setattr("os.fsync", fail)
    assert explain(f"-o {output}") == 2
    assert f"{output} cannot be written: No space left" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "rows"),
    [(HistGradientBoostingClassifier(max_iter=5), [0, 1, 2]), (LogisticRegression(), [0, 2])],
)
def test_a_record_of_empty_fields_keeps_its_place(model, rows, capsys):
    skops.dump(model.fit(X[["age", "ratio"]], Y), "model")
    Path("rows.csv").write_text("age,ratio\n30,2.5\n,\n\n40,1.5\n")
    assert advice()["row"].tolist() == rows
    assert "rows.csv, line 3: records with only empty fields" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*'price'")
@pytest.mark.parametrize("takes_text", [True, False])
def test_the_user_s_own_step_gets_money_as_it_takes_it(takes_text, monkeypatch):
    def parse(table):
        return table["price"].str[1:].astype(float).to_frame() if takes_text else np.log(table)

    numbers = pd.DataFrame({"price": np.tile(np.arange(1, 9), 5)})
    texts = "$" + numbers.astype(str)
    model = make_pipeline(FunctionTransformer(parse), LogisticRegression())
    model.fit(texts if takes_text else numbers, numbers["price"] > 4)
    monkeypatch.setattr("scfe._cli.job.load_model", lambda *_: model)
    texts.to_csv("training.csv", index=False)
    texts.head(2).to_csv("rows.csv", index=False)
    assert model.predict(advice()[["price"]]).all()


def coded_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.choice([1, 2, 3, 7], 200) for name in ("a", "b", "c")})
    table.to_csv("training.csv", index=False)
    table.head(12).to_csv("rows.csv", index=False)
    return table, ((table["a"] > 1) & (table["b"] != 2) & (table["c"] < 7)).astype(int)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("as_categories", "ordered", "categorical"),
    [("a", True, ["c"]), ("b", True, "auto"), ("ac", False, ["b"]), ("c", False, ["a", "c"])],
)
def test_lightgbm_s_levels_go_to_their_own_columns(as_categories, ordered, categorical):
    table, labels = coded_table()
    dtypes = dict.fromkeys(as_categories, pd.CategoricalDtype([7, 1, 3, 2, 4, 5, 6, 8], ordered))
    model = pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=20, n_jobs=1, verbose=-1)
    model.fit(table.astype(dtypes), labels, categorical_feature=categorical)
    model.booster_.save_model("model")
    new = advice(f"--target 1 --categorical {' '.join(as_categories)}")
    probability = model.predict_proba(new[list(table)].astype(dtypes))[:, 1]
    assert (probability > 0.5).all()
    np.testing.assert_allclose(new["probability"], probability, atol=1e-6)


@pytest.mark.slow
def test_lightgbm_s_levels_that_fit_two_columns_are_asked_for(capsys):
    table, labels = coded_table()
    table = table.replace(7, 0)
    table.to_csv("training.csv", index=False)
    table.head(3).to_csv("rows.csv", index=False)
    model = pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1)
    dtypes = {"b": pd.CategoricalDtype([3, 2, 1, 0], True)}
    model.fit(table.astype(dtypes), labels)
    model.booster_.save_model("model")
    for flags in ("", "--categorical a b"):
        assert explain(flags) == 2 and "--categorical" in capsys.readouterr().err
    new = advice("--categorical b --target 1")
    probability = model.predict_proba(new[list(table)].astype(dtypes))[:, 1]
    np.testing.assert_allclose(new["probability"], probability, atol=1e-6)
    assert not capsys.readouterr().err


@pytest.mark.slow
def test_lightgbm_s_levels_that_fit_one_column_need_no_flag():
    table, labels = coded_table()
    table["b"] *= 10
    table.to_csv("training.csv", index=False)
    table.head(3).to_csv("rows.csv", index=False)
    dtypes = {"b": pd.CategoricalDtype([70, 10, 1, 30, 20, 0, 5, 6], ordered=True)}
    model = pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1)
    model.fit(table.astype(dtypes), labels, categorical_feature=["c"]).booster_.save_model("model")
    new = advice("--target 1")
    probability = model.predict_proba(new[list(table)].astype(dtypes))[:, 1]
    np.testing.assert_allclose(new["probability"], probability, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("save", [pd.DataFrame.to_csv, pd.DataFrame.to_parquet])
def test_numbers_as_levels_that_xgboost_did_not_store(save, monkeypatch):
    table, labels = coded_table()
    save(table, "training.csv", index=False)
    dtypes = {"b": pd.CategoricalDtype([7, 1, 9, 3, 2])}
    xgboost = pytest.importorskip("xgboost")
    model = xgboost.XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1)
    skops.dump(model.fit(table.astype(dtypes), labels), "model")
    monkeypatch.setattr("scfe._models.libraries.xgboost._stored_levels", lambda booster: {})
    assert explain() == 2
    new = advice("--target 1 --levels b 7 1 9 3 2")
    probability = model.predict_proba(new[list(table)].astype(dtypes))[:, 1]
    np.testing.assert_allclose(new["probability"], probability, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{"booster": "gblinear"}, {"feature_types": ["q", "c", "c"], "enable_categorical": True}],
)
def test_other_xgboost_models(options):
    table, labels = coded_table()
    model = pytest.importorskip("xgboost").XGBClassifier(n_estimators=8, n_jobs=1, **options)
    model.fit(table, labels).save_model("model.json")
    Path("model.json").replace("model")
    new = advice("--target 1")
    probability = model.predict_proba(new[list(table)])[:, 1]
    assert (probability > 0.5).all()
    np.testing.assert_allclose(new["probability"], probability, atol=1e-6)


@pytest.mark.parametrize(("part", "value"), [("left_child", 0), ("split_feature", 99)])
def test_a_lightgbm_tree_that_leads_astray_is_refused(part, value, capsys):
    model = pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=2, n_jobs=1, verbose=-1)
    text = re.sub("tree_sizes=.*\n", "", model.fit(*coded_table()).booster_.model_to_string())
    Path("model").write_text(re.sub(rf"{part}=\S+", f"{part}={value}", text))
    assert explain() == 2
    assert "trees is damaged" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("is_skops", [False, True])
def test_an_absent_input_is_refused_before_lightgbm_writes_there(is_skops, monkeypatch, capsys):
    lightgbm = pytest.importorskip("lightgbm")
    model = lightgbm.LGBMClassifier(n_estimators=2, n_jobs=1, verbose=-1)
    model.fit(*coded_table())

    def damaged(text):
        text = re.sub(r"tree_sizes=[\d ]+", "", text)
        return re.sub(r"split_feature=\d+", "split_feature=2000000000", text)

    if is_skops:
        skops.dump(model, "sound")
        with zipfile.ZipFile("sound") as sound, zipfile.ZipFile("model", "w") as out:
            for name in sound.namelist():
                stored = sound.read(name)
                out.writestr(name, damaged(stored.decode()) if name == "schema.json" else stored)
    else:
        Path("model").write_text(damaged(model.booster_.model_to_string()))
    for loader in ("__init__", "__setstate__"):  # either would corrupt this process's memory
        monkeypatch.setattr(lightgbm.Booster, loader, lambda *_, **__: pytest.fail("It was read."))
    assert explain() == 2
    assert "trees is damaged" in capsys.readouterr().err


def test_an_xgboost_tree_that_leads_astray_is_refused(capsys):
    model = pytest.importorskip("xgboost").XGBClassifier(n_estimators=2, n_jobs=1)
    stored = json.loads(model.fit(*coded_table()).get_booster().save_raw("json"))
    stored["learner"]["gradient_booster"]["model"]["trees"][0]["split_indices"][0] = 99
    Path("model").write_text(json.dumps(stored))
    assert explain() == 2
    assert "trees is damaged" in capsys.readouterr().err


@pytest.mark.slow
def test_a_crash_in_a_library_gets_status_2():
    pytest.importorskip("xgboost")
    Path("model").write_text('{"a":' + "[" * 1_000_000)
    command = [sys.executable, "-m", "scfe", "explain", "model", "training.csv", "rows.csv"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert re.search(
        "scfe: error: .*(crashed.* model is damaged|model cannot be read)", done.stderr
    )


LETTER = """
target = "approved"
mutable = ["annual_income"]
[wording]
outcome = { Approved = "get the loan" }
figures = false
names = { "Annual income" = "your income" }
formats = { annual_income = "${:,.0f}" }
"""


@pytest.mark.slow
def test_the_files_wording_is_printed_and_written(capsys):
    Path("letter.toml").write_text(LETTER)
    texts = advice("--config letter.toml")["advice"]
    amount = r"\$\d+,\d{3}(\.\d+)?"
    assert re.fullmatch(
        f"To get the loan, raise your income from {amount} to at least {amount}.", texts[0]
    )
    assert explain("--config letter.toml") == 0
    assert f"Row 0: {texts[0]}\n" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("names =", "name =", "letter.toml.*'name' is not a key of"),
        (":,.0f}", ":,.0f", "letter.toml.*must be a format"),
        ("Annual income", "salary", "names has 'salary', which is not a column"),
    ],
)
def test_a_mistake_in_the_wording_is_named(right, wrong, message, capsys):
    Path("letter.toml").write_text(LETTER.replace(right, wrong))
    assert explain("--config letter.toml -o advice.json") == 2
    assert re.search(message, capsys.readouterr().err)
