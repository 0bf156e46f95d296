"""Pruning, precision, codes, filling and `Robust` give the library's answers."""

import shlex
from functools import cache
from pathlib import Path

import numpy as np
import pytest

pd = pytest.importorskip("pandas")
skops = pytest.importorskip("skops.io")

import joblib  # noqa: E402
from sklearn.compose import make_column_transformer  # noqa: E402
from sklearn.impute import SimpleImputer  # noqa: E402
from sklearn.linear_model import LogisticRegression  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import OneHotEncoder, StandardScaler  # noqa: E402
from support.command import main  # noqa: E402

import scfe  # noqa: E402

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "income": rng.uniform(10, 90, 120).round(1),
        "late": rng.integers(0, 8, 120),
        "months": rng.integers(1, 40, 120),
        "cards": rng.integers(0, 9, 120),
    }
)
SCORE = X.income / 20 - X.late / 2 + X.months / 15
X["late"], X["months"] = X.late.mask(X.index % 5 == 0), X.months.mask(X.index % 7 == 0, -9)


def fitted(y):
    return make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression()).fit(X, y)


MODEL, STRICT = fitted(SCORE > 2), fitted(SCORE > 3)
REFUSED = X[~MODEL.predict(X)].head(12).reset_index(drop=True)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("setup").mkdir()
    skops.dump(MODEL, "model")
    skops.dump(STRICT, "setup/strict")
    X.to_csv("training.csv", index=False, float_format="%g")
    REFUSED.to_csv("rows.csv", index=False, float_format="%g")


def explain(flags, toml=""):
    Path("setup/advice.toml").write_text(toml)
    command = "explain model training.csv rows.csv --target true --config setup/advice.toml"
    return main(shlex.split(f"{command} --max-changes 3 {flags}"))


def answers(flags, toml=""):
    assert explain(f"{flags} -o advice.json", toml) == 0
    return scfe.Explanations.from_json("advice.json")


def in_python(training=X, rows=REFUSED, **options):
    explainer = scfe.Explainer(MODEL, max_changes=3, **{"sentinels": []} | options)
    return explainer.fit(training).explain(rows, True).counterfactuals


@cache
def by_default():
    return in_python()


FILLING = scfe.Constraints(mutable=["late", "months"], fillable=["months"])
CASES = [
    ("--no-prune", "prune = false", {"prune": False}),
    ("--continuous", "continuous = true", {"continuous": True}),
    ("--continuous Late", "continuous = 'Late'", {"continuous": ["late"]}),
    ("--sentinels -8 -9", "sentinels = [-8, -9]", {"sentinels": [-8, -9]}),
    (
        "--sentinels Months=-9 --fillable MONTHS --mutable late months",
        "sentinels = { Months = [-9] }\nfillable = ['MONTHS']\nmutable = ['late', 'months']",
        {"sentinels": {"months": [-9]}, "constraints": FILLING},
    ),
    *(
        (
            f"--robust-{key} {flag}",
            f"robust.{key} = {text}",
            {"robust": scfe.Robust(**{key: value})},
        )
        for key, flag, text, value in [
            ("probability", "0.9", "0.9", 0.9),
            ("tolerance", "0.4", "0.4", 0.4),
            ("models", "setup/strict", "['strict']", [STRICT]),
        ]
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "toml", "options"), CASES)
def test_a_flag_and_the_file_do_what_the_option_does(flags, toml, options):
    expected = in_python(**options)
    assert not expected.equals(by_default())
    for result in (answers(f"--sentinels {flags}"), answers("--sentinels", toml)):
        pd.testing.assert_frame_equal(result.counterfactuals, expected)


@pytest.mark.slow
@pytest.mark.parametrize(("n_rows", "is_whole"), [(120, True), (40, False)])
def test_a_count_with_missing_cells_has_the_librarys_precision(n_rows, is_whole):
    X.head(n_rows).to_csv("training.csv", index=False, float_format="%g")
    new = answers("--sentinels").counterfactuals
    pd.testing.assert_frame_equal(new, in_python(X.head(n_rows)))
    assert (new.late.dropna() % 1 == 0).all() == is_whole


@pytest.mark.slow
def test_a_column_of_integers_can_be_made_continuous():
    new = answers("--sentinels --continuous months --mutable months").counterfactuals
    assert (new.months % 1 != 0).any()


@pytest.mark.slow
def test_flags_add_to_the_files_lists_and_replace_its_values():
    toml = "sentinels.months = -9\ncontinuous = ['late']\n"
    toml += "robust = { tolerance = 0.1, probability = 0.6 }"
    flags = "--sentinels months=-8 --continuous income --robust-tolerance 0.2"
    options = answers(flags, toml).options
    assert options["sentinels"] == {"months": [-9, -8]}
    assert options["continuous"] == ["late", "income"]
    assert options["robust"] == "Robust(probability=0.6, tolerance=0.2)"


@pytest.mark.slow
def test_a_column_that_only_a_further_model_reads_is_typed_for_it():
    table, numbers = X.fillna(0), (StandardScaler(), ["income", "late"])
    model, other = (
        make_pipeline(make_column_transformer(*parts), LogisticRegression()).fit(table, SCORE > 2)
        for parts in ([numbers], [numbers, (OneHotEncoder(), ["cards"])])
    )
    skops.dump(model, "model")
    skops.dump(other, "other")
    table.to_csv("training.csv", index=False)
    table[~model.predict(table)].head(5).to_csv("rows.csv", index=False)
    result = answers("--sentinels --robust-models other")
    found = result.status == "found"
    assert found.any() and (other.predict(result.counterfactuals) == found).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "toml", "message"),
    [
        ("--sentinels months", "", "give a number or COLUMN=NUMBER"),
        ("--sentinels -9", "sentinels.months = [-8]", "Give one kind"),
        ("--sentinels moths=-9", "", "'moths'"),
        ("--robust-tolerance 5", "", "tolerance is a share of a move"),
        ("", "robust = 0.6", "advice.toml: robust must be a table"),
        ("", "robust.tolerence = 0.1", "Did you mean 'tolerance'?"),
        ("", "robust.models = 'strict'", "must be a list of file names"),
        ("", "robust.models = ['absent']", "absent: No such file"),
        ("", "robust.models = ['strict.joblib']", "add --allow-pickle"),
        ("--sentinels --robust-models setup/strict words", "", "words: It has the classes"),
        ("--robust-models other.json -o other.json", "", "is also an input"),
    ],
)
def test_a_mistake_is_named_in_one_line(flags, toml, message, capsys):
    joblib.dump(STRICT, "setup/strict.joblib")
    Path("other.json").touch()
    if "words" in flags:
        skops.dump(fitted(np.where(SCORE > 2, "yes", "no")), "words")
    assert explain(flags, toml) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
