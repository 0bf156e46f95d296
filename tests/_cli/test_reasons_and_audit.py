"""`scfe reasons` and `scfe audit` give what the library gives."""

import shlex
from functools import cache
from pathlib import Path

import numpy as np
import pytest

pd = pytest.importorskip("pandas")
skops = pytest.importorskip("skops.io")

from support.applicants import applicants, pipeline  # noqa: E402
from support.command import main  # noqa: E402

import scfe  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Too few refused")]
X, Y = applicants()
MODEL = pipeline().fit(X, Y)
ROWS = X.head(60).assign(Sex=np.resize(["=f", "m", None], 60))
TOML = """
target = "approved"
immutable = ["age", "city"]
n_reasons = 2
reference = "peers.csv"
groups.money = ["Annual income", "ratio"]
by = "sex"
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skops.dump(MODEL, "model")
    X.to_csv("training.csv", index=False)
    ROWS.to_csv("rows.csv", index=False)
    Path("shared").mkdir()
    X.tail(30).to_csv("shared/peers.csv", index=False)
    Path("shared/all.toml").write_text(TOML)


def run(command, flags):
    return main(shlex.split(f"{command} model training.csv rows.csv {flags}"))


@cache
def explainer():
    return scfe.Explainer(MODEL, constraints=scfe.Constraints(immutable=["age", "city"])).fit(X)


@pytest.mark.parametrize(
    "flags",
    [
        "--config shared/all.toml",
        "--target approved --immutable age city --n-reasons 2 --reference shared/peers.csv "
        "--group money annual_income Ratio",
    ],
)
def test_reasons(flags):
    assert run("reasons", f"{flags} -o out.csv") == 0
    groups = {"money": ["annual_income", "ratio"]}
    expected = explainer().reasons(ROWS, "approved", n=2, reference=X.tail(30), groups=groups)
    table = pd.read_csv(
        "out.csv", dtype=dict.fromkeys(["id", "value", "typical"], str), keep_default_na=False
    )
    assert table["id"].tolist() == ROWS["id"][expected["row"]].tolist()
    for name in ("value", "typical"):
        texts = [
            None if cell is None else str(cell).removesuffix(".0") for cell in expected.pop(name)
        ]
        assert table.pop(name).fillna("").tolist() == [text or "" for text in texts]
    pd.testing.assert_frame_equal(table.drop(columns=["id", "Sex"]), expected, check_dtype=False)


def test_reasons_count_a_record_that_was_left_out(capsys):
    header, *lines = Path("rows.csv").read_text("utf-8").splitlines()
    Path("rows.csv").write_text("\n".join([header, "," * header.count(","), *lines]), "utf-8")
    assert run("reasons", "--target approved --reference all") == 0
    refused, out = np.flatnonzero(MODEL.predict(ROWS) == "refused"), capsys.readouterr().out
    assert out.splitlines()[1].split()[:2] == [str(refused[0] + 1), "1"]
    assert f"Reasons for {len(refused)} of 60 rows." in out


def test_audit(capsys):
    for suffix in ("csv", "html", "json"):
        assert run("audit", f"--config shared/all.toml -o out.{suffix}") == 0
    assert "proved without" in capsys.readouterr().out
    table, expected = pd.read_csv("out.csv"), scfe.audit(explainer(), ROWS, "approved", by="Sex")
    assert table.pop("Sex").fillna("").tolist() == ["'=f", "m", ""]
    pd.testing.assert_frame_equal(table, expected.groups.drop(columns="Sex"), rtol=1e-3)
    assert "<svg" in Path("out.html").read_text("utf-8")
    assert len(scfe.Explanations.from_json("out.json")) == 60
    assert run("explain", "--config shared/all.toml") == 0


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        ("reasons", "-o out.json", "must end in .csv or .parquet"),
        ("reasons", "--config shared/all.toml -o shared/peers.csv", "is also an input"),
        ("reasons", "--reference nowhere.csv", "nowhere.csv"),
        ("reasons", "--n-reasons 0", "n_reasons must be at least 1"),
        ("reasons", "--group a age --group a ratio", "--group names 'a' twice"),
        ("reasons", "--group age", "--group 'age' lists no columns"),
        ("audit", "--by sx", "not a column of rows.csv. Did you mean 'Sex'?"),
    ],
)
def test_a_mistake_is_named(command, flags, message, capsys):
    assert run(command, f"--target approved {flags}") == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("column", ["Sex", "id"])  # the model was fitted with an id, and drops it
def test_padding_makes_no_group_in_a_column_that_the_model_does_not_read(column):
    cells = np.resize(["Zoë", " Zoe\N{COMBINING DIAERESIS} ", "m", "m ", "", " "], 60)
    ROWS.assign(**{column: cells}).to_csv("rows.csv", index=False)
    assert run("audit", f"--target approved --by {column} -o out.parquet") == 0
    table = pd.read_parquet("out.parquet")
    assert table[column].fillna("missing").tolist() == ["Zoë", "m", "missing"]
    assert table["rows"].tolist() == [20, 20, 20]


def test_files_in_the_wrong_order_name_no_other_command(capsys):
    assert main(["audit", "training.csv", "model", "rows.csv"]) == 2
    assert "The order is: MODEL TRAINING ROWS." in capsys.readouterr().err


def test_a_policy_ranges_and_a_reference_group(capsys):
    Path("policy.toml").write_text('target = "approved"\n[policy]\nfloor = "Annual_Income >= 1e9"')
    assert run("reasons", "--config policy.toml --policy ratio<1e9 -o out.parquet") == 0
    table = pd.read_parquet("out.parquet").query("rank == 1")
    assert set(table["reason"]) == {"floor"} and set(table["kind"]) == {"policy"}
    assert len(table) == ROWS["annual_income"].notna().sum()
    assert run("audit", "--target approved --by Sex --reference-group m") == 0
    assert "Against the reference group (m)" in capsys.readouterr().out
    assert run("explain", "--policy ratio<1e9") == 2 and "--target" in capsys.readouterr().err
    assert run("explain", "--target approved --mutable annual_income -o out.csv") == 0
    found = pd.read_csv("out.csv").query("status == 'found'")
    assert len(found) and found["ranges"].str.fullmatch(r"[\w ]+: [\d.]+ to [\d.]+").all()
