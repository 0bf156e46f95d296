"""The commands keep IDs, positions and spellings, and ask where a file has two readings."""

import shlex
from pathlib import Path

import numpy as np
import pytest

pd = pytest.importorskip("pandas")
joblib = pytest.importorskip("joblib")

from sklearn.compose import make_column_transformer  # noqa: E402
from sklearn.impute import SimpleImputer  # noqa: E402
from sklearn.linear_model import LogisticRegression  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from support.command import main  # noqa: E402

import scfe  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Too few refused")
rng = np.random.default_rng(0)
X = pd.DataFrame({name: rng.integers(20, 90, 80) for name in ("net_income", "debt", "age")})
Y = (X.net_income > X.debt).astype(int)
MODEL = LogisticRegression().fit(X, Y)
REFUSED = X[MODEL.predict(X) == 0].head(3).reset_index(drop=True)
IDS = ["A-17", "007", "A-9"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    joblib.dump(MODEL, "model")
    X.to_csv("training", index=False)
    REFUSED.to_csv("rows", index=False)


def run(flags="", command="explain"):
    line = f"{command} model training rows --allow-pickle --density none --target 1 {flags}"
    return main(shlex.split(line))


def output(flags="", command="explain"):
    assert run(f"{flags} -o out.csv", command) == 0
    return pd.read_csv("out.csv", dtype=str, keep_default_na=False)


@pytest.fixture
def refusal(capsys):
    def message(flags="", command="explain"):
        assert run(flags, command) == 2
        return capsys.readouterr().err

    return message


def save_sheets(path, index=False, **sheets):
    pytest.importorskip("openpyxl")
    with open(path, "wb") as file, pd.ExcelWriter(file, engine="openpyxl") as book:
        for title, table in sheets.items():
            table.to_excel(book, sheet_name=title, index=index)


@pytest.mark.parametrize("command", ["explain", "reasons"])
@pytest.mark.parametrize("form", ["csv", "parquet", "xlsx"])
def test_an_unnamed_index_is_kept(form, command):
    if form == "xlsx":
        save_sheets("rows", index=True, only=REFUSED.set_axis(IDS))
    else:
        getattr(REFUSED.set_axis(IDS), f"to_{form}")("rows")
    table = output(command=command).drop_duplicates("row")
    assert table["Unnamed: 0"].tolist() == IDS


def test_an_unnamed_index_is_no_input_of_a_model_without_names():
    joblib.dump(LogisticRegression().fit(X.to_numpy(), Y), "model")
    X.to_csv("training")
    REFUSED.set_axis(IDS).to_csv("rows")
    assert output()["Unnamed: 0"].tolist() == IDS


def test_each_level_of_a_parquet_index_is_kept_once():
    rows = REFUSED.set_axis(IDS).set_index("age", append=True, drop=False)
    rows.to_parquet("rows")
    assert list(output())[:5] == ["row", "Unnamed: 0", "age", "net_income", "debt"]
    REFUSED.to_parquet("rows")
    assert list(output())[:4] == ["row", *X]


def test_a_long_id_beside_a_missing_one_is_not_rounded():
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    columns = REFUSED.to_dict("list") | {"id": [2**60 + 1, None, 5]}
    parquet.write_table(arrow.table(columns), "rows")
    assert output()["id"].tolist() == [str(2**60 + 1), "", "5"]
    assert run("-o out.json") == 0
    assert scfe.Explanations.from_json("out.json").factuals["id"][0] == 2**60 + 1


def test_reasons_give_way_to_the_users_columns():
    REFUSED.assign(row=IDS, reason="car").to_csv("rows", index=False)
    table = output("--n-reasons 1", "reasons")
    assert list(table)[:5] == ["scfe_row", "row", "reason", "rank", "scfe_reason"]
    assert table["row"].tolist() == IDS


@pytest.mark.filterwarnings("ignore:.*only empty fields")
@pytest.mark.parametrize("command", ["explain", "audit"])
def test_json_keeps_each_records_position(command):
    Path("rows").write_text("net_income,debt,age\n30,50,40\n,,\n30,60,40\n")
    assert run("-o out.json", command) == 0
    assert scfe.Explanations.from_json("out.json").factuals.index.tolist() == [0, 2]


def test_names_are_spelled_as_in_the_rows(capsys):
    REFUSED.set_axis(["Net Income", "DEBT", "Age"], axis=1).to_csv("rows", index=False)
    table = output("--mutable net_income")
    assert list(table)[:4] == ["row", "Net Income", "DEBT", "Age"]
    assert table["advice"].str.contains("raise Net Income").all()
    assert "net_income" not in capsys.readouterr().out
    assert {"Net Income", "DEBT"} <= set(output(command="reasons")["reason"])
    assert next(iter(output("--by age", "audit"))) == "Age"
    assert "\nAge " in capsys.readouterr().out


def test_a_respelled_column_keeps_its_codes_and_its_wording():
    X.assign(net_income=X.net_income.mask(X.index < 9, -9)).to_csv("training", index=False)
    Path("rows").write_text("Net Income,debt,age\n-9,40,40\n")
    flags = "--sentinels -9 --fillable net_income --mutable net_income"
    assert "provide Net Income (" in output(flags)["advice"][0]
    Path("letter.toml").write_text("wording.names.net_income = 'your pay'")
    assert "provide your pay (" in output(f"{flags} --config letter.toml")["advice"][0]


def test_a_respelled_column_does_not_clash_with_ours():
    table = X.rename(columns={"age": "Status"})
    joblib.dump(LogisticRegression().fit(table, Y), "model")
    table.to_csv("training", index=False)
    REFUSED.rename(columns={"age": "status"}).to_csv("rows", index=False)
    assert set(output()["scfe_status"]) == {"found"}


@pytest.mark.slow
def test_lightgbm_s_underscores_are_never_shown():
    table = X.rename(columns={"net_income": "net income"})
    model = pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=9, n_jobs=1, verbose=-1)
    model.fit(table, Y).booster_.save_model("model")
    for name in ("training", "rows"):
        table.to_csv(name, index=False)
    for command, name in [("explain", "a.json"), ("reasons", "a.csv"), ("audit", "a.html")]:
        assert run(f"--immutable age -o {name}", command) == 0
        text = Path(name).read_text("utf-8")
        assert "net income" in text and "net_income" not in text


@pytest.mark.parametrize("heading", ["debt", "Debt "])
def test_identical_copies_of_a_column_are_one(heading):
    expected = output()
    for name, table in (("training", X), ("rows", REFUSED)):
        pd.concat([table, table.debt.rename(heading)], axis=1).to_csv(name, index=False)
    assert output().equals(expected)


def test_copies_that_differ_are_refused(refusal):
    pd.concat([REFUSED, REFUSED.debt + 1], axis=1).to_csv("rows", index=False)
    assert "2 columns called 'debt', which differ" in refusal()
    Path("rows").write_text("net_income,debt,age,sex,sex\n30,50,40,f,m\n")
    assert "different columns called 'sex'" in refusal("--by sex", "audit")
    pd.concat([X, Y.rename("y"), 1 - Y.rename("y")], axis=1).to_csv("training", index=False)
    assert "different columns called 'y'" in refusal("--label y")


@pytest.mark.parametrize("columns", [list(X), ["net_income", "debt"]])
def test_several_sheets_need_the_flag(columns, refusal):
    save_sheets("rows", January=REFUSED, February=X[columns])
    assert "'January', 'February'. Name one, such as --sheet rows=January" in refusal()
    assert "no sheet 'March'" in refusal("--sheet March")
    assert "one --sheet" in refusal("--sheet January --sheet February")
    assert len(output("--sheet january")) == len(REFUSED)


def test_each_table_has_its_own_sheet():
    for name in ("training", "rows", "peers"):
        save_sheets(name, old=X, new=REFUSED, good=X[Y == 1])
    flags = "--reference peers --sheet old --sheet rows=new --sheet reference=good"
    table = output(flags, "reasons")
    explainer = scfe.Explainer(MODEL, density=None).fit(X)
    expected = explainer.reasons(REFUSED, 1, reference=X[Y == 1])
    np.testing.assert_allclose(table["shortfall"].astype(float), expected["shortfall"])


def test_a_sheet_that_describes_the_columns_needs_no_flag():
    save_sheets("rows", notes=pd.DataFrame({"column": list(X), "unit": "?"}), data=REFUSED)
    assert len(output()) == len(REFUSED)


def test_rows_under_a_faulty_first_header_are_no_title(refusal):
    Path("rows").write_text("net_income,dept,age\n30,50,40\nnet_income,debt,age\n30,60,40\n")
    assert "lacks the model's column 'debt'" in refusal()


def test_a_workbook_s_percent_needs_the_flag(refusal):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(list(X))
    book.active.append([30, 0.55, 40])
    book.active["B2"].number_format = "0%"
    book.save("rows")
    assert "'55%' could be 0.55 or 55. Give --percent" in refusal()
    assert output("--percent number")["status"][0] == "found"
    assert output("--percent fraction")["status"][0] == "already"


def test_each_table_has_its_own_encoding(refusal):
    X.assign(name="Wałęsa").to_csv("training", index=False, encoding="cp1250")
    REFUSED.assign(name="Dvořák").to_csv("rows", index=False)
    assert "--encoding training=" in refusal()
    assert output("--encoding training=cp1250")["name"][0] == "Dvořák"


def test_only_training_rows_that_the_model_refuses_are_left_out(capsys):
    steps = make_column_transformer((SimpleImputer(), ["debt"]), remainder="passthrough")
    joblib.dump(make_pipeline(steps, LogisticRegression()).fit(X, Y), "model")
    table = X.assign(debt=X.debt.mask(X.index < 30), age=X.age.mask(X.index == 40))
    table.to_csv("training", index=False)
    assert run() == 0
    assert "in 'age', so training rows that have them are left out (1 of" in capsys.readouterr().err


def test_a_total_that_does_not_add_up_is_no_record(refusal):
    REFUSED.set_axis(["Lee", "Diaz", "Total"]).to_csv("rows")
    assert "line 4 looks like a row of totals" in refusal()


def test_labels_that_are_not_the_models_are_refused(refusal, capsys):
    X.assign(y=np.where(Y, "yes", "no")).to_csv("training", index=False)
    assert "Leave out --label" in refusal("--label y")
    joblib.dump(LogisticRegression().fit(X.to_numpy(), Y), "model")
    assert run("--label y") == 0
    assert "Its predictions group" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["reasons", "audit"])
def test_reasons_and_audits_need_a_target(command, capsys):
    assert main([command, "model", "training", "rows", "--allow-pickle"]) == 2
    assert "Give --target, one of '0', '1'" in capsys.readouterr().err


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize("name", ["training", "rows", "peers"])
def test_too_wide_a_table_is_refused_before_any_work(name, form, monkeypatch, refusal):
    monkeypatch.setattr("scfe._cli.sheets.MAX_FEATURES", 3)
    monkeypatch.setattr("scfe._cli.inputs.make_tables", None)
    getattr(X.assign(more=1), f"to_{form}")(name, index=False)
    assert f"4 columns in {name} is over scfe's limit" in refusal("--reference peers", "reasons")


def test_too_wide_a_model_is_refused_before_its_tables_are_read(monkeypatch, refusal):
    monkeypatch.setattr("scfe._cli.model_files.MAX_FEATURES", 2)
    Path("training").unlink()
    assert "model: 3 columns is over scfe's limit" in refusal()


@pytest.mark.slow
def test_the_order_of_a_parquet_dictionary_is_not_the_models(refusal, monkeypatch):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    grade = pd.CategoricalDtype(["low", "mid", "high"])
    table = X.assign(grade=np.resize(["high", "low", "mid"], len(X)))
    xgboost = pytest.importorskip("xgboost")
    model = xgboost.XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1)
    joblib.dump(model.fit(table.astype({"grade": grade}), table.grade == "high"), "model")
    monkeypatch.setattr("scfe._models.libraries.xgboost._stored_levels", lambda booster: {})
    table.head(3).to_csv("rows", index=False)
    columns = table.to_dict("list") | {"grade": arrow.array(table.grade).dictionary_encode()}
    parquet.write_table(arrow.table(columns), "training")
    assert "--levels 'grade'" in refusal()

    table.astype({"grade": "category"}).to_parquet("training")
    assert run("--levels grade low mid high -o out.json") == 0
    rows = scfe.Explanations.from_json("out.json").factuals
    assert rows["grade"].cat.categories.tolist() == ["low", "mid", "high"]


@pytest.mark.slow
def test_na_is_a_level_for_catboost():
    table = X.assign(country=np.resize(["NA", "ZA", "None"], len(X)))
    catboost = pytest.importorskip("catboost")
    quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
    model = catboost.CatBoostClassifier(5, cat_features=["country"], **quiet)
    model.fit(table, Y).save_model("model")
    table.to_csv("training", index=False)
    table.head(3).to_csv("rows", index=False)
    assert output("--immutable country")["country"].tolist() == ["NA", "ZA", "None"]
