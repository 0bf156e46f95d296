import json

import numpy as np
import pytest

pd = pytest.importorskip("pandas")
catboost = pytest.importorskip("catboost")

from support.command import main  # noqa: E402
from support.problems import QUIET_CATBOOST  # noqa: E402
from support.trees import Compiled, scores  # noqa: E402

import scfe  # noqa: E402
from scfe._cli.model_files import load_model  # noqa: E402
from scfe._models.libraries import catboost_trees  # noqa: E402

pytestmark = pytest.mark.slow

RNG, N = np.random.default_rng(0), 600
X = pd.DataFrame(
    {
        "job": RNG.choice(["cook", "007", "7", "médecin", "poet"], N),
        "income": np.where(RNG.random(N) < 0.1, np.nan, RNG.normal(size=N)),
        "branch": RNG.choice([-3, 10, 20, 70], N),
        "age": RNG.integers(18, 80, N),
        "owner": RNG.random(N) < 0.5,
        "city": pd.Categorical(RNG.choice(["Oslo", "Pisa", "Rome"], N)),
    }
)
CATEGORIES = ["job", "branch", "owner", "city"]
SCORE = 2.0 * (X.job.isin(["cook", "7"]) ^ (X.branch > 10)) + X.income.fillna(2) + X.age / 40
SCORE += X.owner * (X.city == "Pisa") + X.job.isin(["007", "cook"]) - 3
Y = (SCORE > 0).astype(int)


def fitted(kind="Classifier", y=Y, **options):
    options = {"max_ctr_complexity": 4, "learning_rate": 0.3, "depth": 4} | options
    model = getattr(catboost, f"CatBoost{kind}")
    return model(25, cat_features=CATEGORIES, **options, **QUIET_CATBOOST).fit(X, y)


def hard_rows(model):
    """New combinations, unseen levels, and numbers on each side of each border."""
    rows = X.apply(lambda column: column.sample(frac=1, random_state=len(column.name)).array)
    rows.loc[::7, "job"], rows.loc[::11, "branch"] = "judge", 5
    borders = np.array([b for b in model.get_borders()[1] if abs(b) < 10], dtype=np.float32)
    middles = (borders.astype(float) + np.nextafter(borders, np.float32(np.inf))) / 2
    near = np.concatenate([borders, middles, np.nextafter(middles, 9), np.nextafter(middles, -9)])
    rows.loc[: len(near) - 1, "income"] = near
    return rows.astype(X.dtypes)


@pytest.mark.parametrize(
    ("kind", "y", "options"),
    [
        ("Classifier", Y, {}),
        ("Classifier", Y, {"nan_mode": "Max", "one_hot_max_size": 10}),
        ("Classifier", Y, {"grow_policy": "Lossguide"}),
        ("Classifier", np.array(["low", "mid", "top"])[np.digitize(SCORE, [-1, 1])], {}),
        ("Classifier", np.digitize(SCORE, [-1, 1]), {"loss_function": "MultiClassOneVsAll"}),
        ("Regressor", SCORE, {"simple_ctr": ["BinarizedTargetMeanValue", "Counter"]}),
        ("Regressor", SCORE, {"combinations_ctr": "Buckets:TargetBorderCount=3"}),
        ("Regressor", np.exp(SCORE / 3), {"loss_function": "Poisson", "grow_policy": "Depthwise"}),
    ],
)
def test_the_trees_give_its_scores(kind, y, options):
    model = fitted(kind, y, **options)
    model.set_scale_and_bias(0.9, np.add(model.get_scale_and_bias()[1], 0.1).tolist())
    # These rows lack a level that the model knows.
    compiled, rows = Compiled.of(model, X[X.job != "poet"]), hard_rows(model)
    assert compiled.trees is not None and compiled.trees.is_exact, compiled.why
    theirs = model.predict(rows, prediction_type="RawFormulaVal").reshape(len(rows), -1)
    np.testing.assert_allclose(scores(compiled.trees, rows), theirs, atol=1e-12)


def test_its_own_probability_threshold_is_the_boundary():
    model = fitted()
    model.set_probability_threshold(0.8)
    explainer = scfe.Explainer(model, density=None).fit(X)
    result = explainer.explain(X[Y == 0].head(5), 1)
    assert explainer.search_.startswith("trees") and result.valid.all()
    assert (model.predict_proba(result.counterfactuals)[:, 1] > 0.8).all()


def test_a_poor_approximation_is_no_guide(monkeypatch):
    monkeypatch.setattr(catboost_trees, "_MOST_CELLS", 1)
    compiled = Compiled.of(fitted(), X)
    assert compiled.trees is None and "can only approximate it" in compiled.why


@pytest.mark.parametrize("limit", [None, 60])
def test_simplified_combinations_prove_nothing(limit, monkeypatch):
    if limit:
        monkeypatch.setattr(catboost_trees, "_ALL_PATHS", limit)
    explainer = scfe.Explainer(fitted(), density=None).fit(X)
    assert explainer.search_.startswith("trees")
    assert ("combine categories" in explainer.search_) == bool(limit)
    rows = X[SCORE < -2].head(5)
    assert explainer.explain(rows, 1).valid.all()
    stuck = scfe.Constraints(immutable=[*CATEGORIES, "age"], max_step={"income": 1e-3})
    result = explainer.explain(rows, 1, constraints=stuck)
    assert set(result.status) == {"not_found" if limit else "infeasible"}


@pytest.mark.parametrize("form", ["cbm", "json"])
@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
def test_its_files_open(kind, form, tmp_path):
    y, options = np.where(Y, "yes", "no"), {}
    if kind == "Regressor":
        y, options = np.exp(SCORE / 3), {"loss_function": "Poisson"}
    model = fitted(kind, y, **options)
    model.save_model(str(tmp_path / "model"), form)
    loaded = load_model(tmp_path / "model")
    assert type(loaded) is type(model)
    assert loaded.predict(X).tolist() == pytest.approx(model.predict(X).tolist())


@pytest.fixture
def command(tmp_path):
    """It explains some rows with a model whose levels all look like numbers."""
    table = X.assign(job=X.job.replace({"cook": "01", "médecin": "1", "poet": "2"}))
    model = catboost.CatBoostClassifier(20, 0.3, 3, cat_features=CATEGORIES, **QUIET_CATBOOST)
    model.fit(table, Y)
    table.to_csv(tmp_path / "train.csv", index=False)
    table[model.predict(table) == 0].head(30).to_csv(tmp_path / "rows.csv", index=False)
    paths = [str(tmp_path / name) for name in ("model", "train.csv", "rows.csv", "out.json")]
    return model, ["explain", *paths[:3], "--target", "1", "--output", paths[3]]


def test_the_command_keeps_the_spelling_of_levels(command):
    model, arguments = command
    model.save_model(arguments[1])
    assert main(arguments) == 0
    result = scfe.Explanations.from_json(arguments[-1])
    assert "007" in set(result.factuals["job"]) and (model.predict(result.factuals) == 0).all()
    assert (model.predict(result.counterfactuals) == 1).all()


@pytest.mark.parametrize("damage", ["cbm", "json", "split", "leaves", "input", "counts"])
def test_a_damaged_file_is_refused(command, damage, tmp_path, capsys):
    (model, arguments), path = command, tmp_path / "model"
    model.save_model(str(path), "cbm" if damage == "cbm" else "json")
    if damage in ("cbm", "json"):
        path.write_bytes(path.read_bytes()[:3000])
    else:
        content = json.loads(path.read_bytes())
        tree, number = content["oblivious_trees"][1], content["features_info"]["float_features"][0]
        part, key, value = {
            "split": (tree["splits"][0], "split_index", 10**6),
            "leaves": (tree, "leaf_values", [0.0]),
            "input": (number, "flat_feature_index", 99),
            "counts": (content, "ctr_data", {}),
        }[damage]
        part[key] = value
        path.write_text(json.dumps(content))
    assert main(arguments) == 2
    assert "cannot be read as a CatBoost model" in capsys.readouterr().err
