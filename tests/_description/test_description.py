"""`features_`, `to_toml` and `scfe draft` say what was assumed."""

import pickle
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support.command import main

import scfe

N = 600
RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "id": [f"c{i}" for i in range(N)],
        "sex": RNG.integers(0, 2, N),
        "age": RNG.integers(18, 80, N),
        "net loan": RNG.integers(10, 300, N) * 100,
        "value": RNG.integers(9000, 50_000, N),
        "term": RNG.choice([36, 60], N),
        "late": np.where(RNG.random(N) < 0.1, -9, RNG.integers(0, 30, N)),
    }
)
X["ltv"] = (X["net loan"] / X.value).round(3)
X = X.join(pd.get_dummies(RNG.choice(["own", "rent", "free"], N), prefix="home", dtype=int))
Y = X.sex - X.ltv - X.late / 20 - X.age / 50 + X.home_own > -1.2
STEPS = make_column_transformer(("drop", ["id"]), remainder=StandardScaler())
MODEL = make_pipeline(STEPS, LogisticRegression()).fit(X, Y)


def fitted(**options):
    return scfe.Explainer(MODEL, density=None, **options).fit(X)


def test_a_line_for_each_column():
    table = fitted(constraints=scfe.Constraints(decrease_only=["late"])).features_
    assert table["column"].tolist() == list(X)
    lines = table.set_index("column").to_dict("index")
    for column, expected in {
        "id": {"kind": "unused", "moves": "no"},
        "sex": {"moves": "fixed", "source": "inferred: sex"},
        "age": {"moves": "up", "values": "18 to 79", "step": "1"},
        "net loan": {"moves": "freely", "step": "100"},
        "term": {"values": "36 or 60"},
        "late": {"moves": "down", "codes": "-9", "source": "given; inferred: codes"},
        "ltv": {"moves": "follows", "follows": "round(`net loan` / value, 3)"},
        "home_own": {"kind": "dummy of home", "values": "free, own or rent"},
    }.items():
        assert {key: lines[column][key] for key in expected} == expected


def test_the_table_prints_whole_and_pickles():
    table = fitted().features_
    assert len(str(table).splitlines()) == X.shape[1] + 1 and "..." not in str(table)
    assert pickle.loads(pickle.dumps(table)).equals(table)


@pytest.mark.parametrize(
    "model",
    [
        lambda: HistGradientBoostingClassifier(max_iter=3, monotonic_cst={"age": 1, "late": -1}),
        lambda: pytest.importorskip("xgboost").XGBClassifier(
            n_estimators=3, n_jobs=1, monotone_constraints={"age": 1, "late": -1}
        ),
        lambda: pytest.importorskip("lightgbm").LGBMClassifier(
            n_estimators=3, n_jobs=1, verbose=-1, monotone_constraints=[1, 0, -1]
        ),
        lambda: pytest.importorskip("catboost").CatBoostClassifier(
            3, verbose=False, allow_writing_files=False, monotone_constraints={"age": 1, "late": -1}
        ),
    ],
)
@pytest.mark.slow
def test_a_models_monotone_directions_are_listed(model):
    table = X[["age", "value", "late"]]
    text = scfe.Explainer(model().fit(table, Y), density=None).fit(table).to_toml()
    assert "only rises with age." in text and "only falls with late." in text


def test_a_function_among_the_options_is_named():
    def positive(old, new):
        return new["value"] > 0

    with pytest.raises(ValueError, match="the function positive"):
        fitted(constraints=scfe.Constraints(rules=[positive])).to_toml()


@pytest.mark.slow
def test_a_draft_gives_the_same_answers_until_it_is_edited(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("model").write_bytes(pickle.dumps(MODEL))
    X.to_csv("training", index=False)
    X[~MODEL.predict(X)].head(25).to_csv("rows", index=False)

    def advice(*flags):
        command = "explain model training rows --allow-pickle --density none -o out.csv"
        assert main([*command.split(), *flags]) == 0
        return pd.read_csv("out.csv")

    assert main(["draft", "model", "training", "--allow-pickle"]) == 0
    draft = capsys.readouterr().out
    assert tomllib.loads(draft) == tomllib.loads(fitted().to_toml())
    assert main(["draft", "model", "training", "--allow-pickle", "-o", "draft.toml"]) == 0
    usual = advice()
    pd.testing.assert_frame_equal(advice("--config", "draft.toml"), usual)
    assert not usual["advice"].str.contains("sex").any()

    Path("draft.toml").write_text(draft.replace('    "sex",  # sex\n', ""))
    for flags in (["--config", "draft.toml"], ["--no-infer"]):
        assert advice(*flags)["advice"].str.contains("sex").any()
