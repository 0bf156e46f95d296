import sys
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

dice_ml = pytest.importorskip("dice_ml")

import pandas as pd  # noqa: E402
from dice_ml.counterfactual_explanations import CounterfactualExplanations  # noqa: E402
from dice_ml.explainer_interfaces.explainer_base import ExplainerBase  # noqa: E402
from raiutils.exceptions import UserConfigValidationException  # noqa: E402

import scfe  # noqa: E402
from scfe.integrations.dice import Dice  # noqa: E402

pytestmark = pytest.mark.usefixtures("shared_forms")
NUMBERS, LEVELS = ["age", "income"], ["job", "grade", "owner"]
rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "age": rng.integers(18, 70, 400),
        "income": rng.uniform(1, 9, 400).round(2),
        "job": rng.choice(["clerk", "nurse", "pilot"], 400),
        "grade": rng.choice([1, 2, 10], 400),
        "owner": rng.random(400) < 0.5,
    }
)
SCORE = X["age"] / 15 + X["income"] / 2 + (X["job"] == "pilot") + X["grade"] / 10 + X["owner"]
GAP = SCORE - SCORE.median()
LABELS = np.where(GAP.gt(0), "yes", "no")
REFUSED = X[GAP.between(-1.5, -0.5)].head(10)


def build(y=LABELS, final=None, table=X, data=None, **options):
    steps = make_column_transformer(
        (StandardScaler(), NUMBERS), (OneHotEncoder(sparse_output=False), LEVELS)
    )
    pipeline = make_pipeline(steps, final or LogisticRegression()).fit(table, y)
    kind = "regressor" if isinstance(final, LinearRegression) else "classifier"
    model = dice_ml.Model(model=pipeline, backend="sklearn", model_type=kind)
    return Dice(data_of(table, y, **data or {}), model, method="random", **options), pipeline


@cache
def shared(**options):
    """Most of a test's time would go to fitting the same explainer again."""
    return build(**options)


def data_of(table, y, **details):
    frame = table.assign(y=y)
    return dice_ml.Data(dataframe=frame, continuous_features=NUMBERS, outcome_name="y", **details)


def answers(result):
    return pd.concat(example.final_cfs_df for example in result.cf_examples_list)


@pytest.mark.slow
def test_the_whole_batch_is_explained_at_once_on_the_compiled_path(monkeypatch):
    calls, explain = [], scfe.Explainer.explain

    def counting(self, rows, *args, **options):
        calls.append((len(rows), "black" in str(self.search_)))
        return explain(self, rows, *args, **options)

    monkeypatch.setattr(scfe.Explainer, "explain", counting)
    dice, pipeline = shared()
    result = dice.generate_counterfactuals(REFUSED, total_CFs=2, random_seed=1)
    assert isinstance(dice, ExplainerBase) and isinstance(result, CounterfactualExplanations)
    assert calls == [(10, False)]
    for example, (_, row) in zip(result.cf_examples_list, REFUSED.iterrows(), strict=True):
        found = example.final_cfs_df
        assert example.test_instance_df.iloc[0].tolist() == [*row, "no"]
        assert list(found["y"]) == list(pipeline.predict(found[X.columns])) == ["yes"] * 2
        assert len((found[X.columns] != row).drop_duplicates()) == 2
        assert found.dtypes[:-1].equals(X.dtypes)


def test_opposite_is_chosen_for_each_row():
    dice, pipeline = shared()
    found = answers(dice.generate_counterfactuals(X[:8], 1))
    assert (pipeline.predict(found[X.columns]) != pipeline.predict(X[:8])).all()


@pytest.mark.slow
def test_desired_class_is_a_position_or_a_text_label():
    dice, pipeline = build(pd.qcut(SCORE, 3, labels=["low", "mid", "high"]).astype(str))
    for desired in (2, np.int64(2), "mid"):
        found = answers(dice.generate_counterfactuals(X[:5], 1, desired_class=desired))
        assert set(pipeline.predict(found[X.columns])) == set(found["y"]) == {"mid"}
    with pytest.raises(UserConfigValidationException, match="cannot be opposite"):
        dice.generate_counterfactuals(X[:5], 1)


@pytest.mark.slow
@pytest.mark.parametrize(("desired", "stop"), [(1, 0.9), (0, 0.9), (0, 0.1)])
def test_stopping_threshold(desired, stop):
    dice, pipeline = shared()
    result = dice.generate_counterfactuals(X[:6], 1, desired_class=desired, stopping_threshold=stop)
    assert (pipeline.predict_proba(answers(result)[X.columns])[:, desired] >= 0.9).all()


@pytest.mark.slow
def test_desired_range():
    dice, pipeline = build(SCORE, LinearRegression())
    result = dice.generate_counterfactuals(REFUSED, 2, desired_range=[8, 8.5])
    found = answers(result)
    assert found["y"].between(8, 8.5).all() and len(found) > 10
    assert found["y"].to_numpy() == pytest.approx(pipeline.predict(found[X.columns]))
    assert CounterfactualExplanations.from_json(result.to_json()) == result


@pytest.mark.slow
def test_ranges_precision_and_features_to_vary():
    data = {"permitted_range": {"income": [1, 8]}, "continuous_features_precision": {"income": 1}}
    dice, _ = build(data=data)
    result = dice.generate_counterfactuals(
        REFUSED,
        4,
        permitted_range={"job": ["nurse"], "grade": ["2"], "age": [30, 60]},
        features_to_vary=["age", "income", "job", "grade"],
    )
    for example in result.cf_examples_list:
        old, new = example.test_instance_df.iloc[0], example.final_cfs_df
        assert new["age"].between(30, 60).all() and (new["income"] <= 8).all()
        assert set(new["job"]) <= {old["job"], "nurse"} and set(new["grade"]) <= {old["grade"], 2}
        assert (new["owner"] == old["owner"]).all()
        assert all(value in (old["income"], round(value, 1)) for value in new["income"])


@pytest.mark.slow
def test_rows_without_an_answer():
    dice, _ = shared()
    near = X[GAP.between(-0.5, -0.3) & ~X["owner"]]
    rows = pd.concat([near.head(1), X.loc[[SCORE.idxmin()]]])
    result = dice.generate_counterfactuals(rows, 3, features_to_vary=["owner"])
    first, second = (example.final_cfs_df for example in result.cf_examples_list)
    assert (list(first["owner"]), second) == ([True], None)
    with pytest.raises(UserConfigValidationException, match="No counterfactuals found"):
        dice.generate_counterfactuals(rows[1:], 3, features_to_vary=["owner"])


@pytest.mark.slow
@pytest.mark.parametrize("y", [LABELS, LABELS == "yes", (LABELS == "yes") * 1.0])
def test_dices_display_and_json(y, capsys, monkeypatch):
    shown = []
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=shown.append))
    result = build(y)[0].generate_counterfactuals(REFUSED[:2], 2)
    result.visualize_as_dataframe(show_only_changes=True)
    result.visualize_as_list()
    assert len(shown) == 4 and (shown[1] == "-").any(axis=None)
    assert capsys.readouterr().out.count("Diverse Counterfactual set") == 4
    again = CounterfactualExplanations.from_json(result.to_json())
    assert answers(again).to_numpy().tolist() == answers(result).to_numpy().tolist()


@pytest.mark.slow
def test_dices_feature_importance():
    dice, _ = shared()
    varied = ["age", "income", "job", "grade"]
    overall = dice.global_feature_importance(REFUSED, features_to_vary=varied)
    assert overall.summary_importance["owner"] == 0 < overall.summary_importance["income"]
    (local,) = dice.local_feature_importance(REFUSED[:1]).local_importance
    assert set(local) == set(X.columns) and sum(local.values()) >= 1
    assert {len(example.final_cfs_df) for example in overall.cf_examples_list} == {10}
    given = dice.generate_counterfactuals(REFUSED, 3).cf_examples_list
    overall = dice.feature_importance(REFUSED, given)
    again = dice.global_feature_importance(REFUSED, cf_examples_list=given)
    assert again.summary_importance == overall.summary_importance
    again = dice.local_feature_importance(REFUSED, cf_examples_list=given)
    assert (again.local_importance, again.summary_importance) == (overall.local_importance, None)


@pytest.mark.slow
def test_queries_in_other_forms_and_dtypes():
    table = X.astype({"job": "category", "grade": "category"})
    dice, pipeline = build(table=table, max_changes=1)
    row = {"owner": False, "age": 50, "income": 4, "job": "clerk", "grade": 2}
    lone_levels = pd.DataFrame([row]).astype({"job": "category", "grade": "category"})
    for query in (row, [pd.DataFrame([row])], lone_levels):
        found = answers(dice.generate_counterfactuals(query, 2))[X.columns]
        assert set(pipeline.predict(found)) == {"yes"} and found["income"].dtype == float
        assert list((found.astype(object) != pd.Series(row)[X.columns]).sum(axis=1)) == [1, 1]


@pytest.mark.slow
def test_a_model_behind_dices_own_transform():
    data = data_of(X, LABELS)
    encoded = data.get_ohe_min_max_normalized_data(X)
    linear = LogisticRegression().fit(encoded, LABELS)
    model = dice_ml.Model(model=linear, backend="sklearn", func="ohe-min-max")
    found = answers(Dice(data, model).generate_counterfactuals(REFUSED[:2], 1))
    predicted = linear.predict(data.get_ohe_min_max_normalized_data(found[X.columns]))
    assert list(predicted) == list(found["y"]) == ["yes", "yes"]


def test_a_pytorch_model_with_one_output():
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(2, 1)
    layer.load_state_dict({"weight": torch.tensor([[0.1, 1.0]]), "bias": torch.tensor([-12.0])})
    model = dice_ml.Model(model=torch.nn.Sequential(layer, torch.nn.Sigmoid()), backend="PYT")
    dice = Dice(data_of(X[NUMBERS], LABELS == "yes"), model)
    found = answers(dice.generate_counterfactuals(REFUSED[NUMBERS][:2], 1))
    assert (found["age"] / 10 + found["income"] > 12).all() and list(found["y"]) == [1, 1]


@pytest.mark.slow
def test_the_explainer_survives_dices_serialisation(tmp_path):
    dice, _ = shared()
    first = answers(dice.generate_counterfactuals(REFUSED, 1))
    dice.serialize_explainer(tmp_path / "dice.pkl")
    again = Dice.deserialize_explainer(tmp_path / "dice.pkl")
    assert answers(again.generate_counterfactuals(REFUSED, 1)).equals(first)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (REFUSED.assign(y=0), {}, "column 'y'"),
        (REFUSED.drop(columns="age"), {}, "lacks the feature 'age'"),
        (REFUSED[:0], {}, "no rows"),
        (REFUSED.assign(job=3), {}, "holds 3 for 'job'"),
        (REFUSED, {"permitted_range": {"incme": [1, 2]}}, "incme"),
        (REFUSED, {"permitted_range": {"job": ["judge"]}}, "judge"),
        (REFUSED, {"features_to_vary": ["incme"]}, "incme"),
        (REFUSED, {"features_to_vary": "age"}, "'all' or a list"),
        (REFUSED, {"feature_to_vary": ["age"]}, "no option 'feature_to_vary'"),
        (REFUSED, {"desired_range": [0, 1]}, "should not be set"),
        (REFUSED, {"desired_class": 5}, "not present"),
    ],
)
def test_bad_calls(rows, options, message):
    with pytest.raises((TypeError, ValueError, UserConfigValidationException), match=message):
        shared()[0].generate_counterfactuals(rows, 1, **options)


def test_bad_construction():
    with pytest.raises(TypeError, match="stopping_threshold"):
        build(threshold=0.9)
    with pytest.raises(TypeError, match="max_change"):
        build(max_change=1)
    private = dice_ml.Data(features={"age": [18, 70]}, outcome_name="y")
    with pytest.raises(TypeError, match="needs the training rows"):
        Dice(private, shared()[0].model)


@pytest.mark.slow
def test_a_module_is_called_in_eval_mode_and_put_back():
    nn, modes = pytest.importorskip("torch").nn, set()
    module = nn.Sequential(nn.Linear(2, 1), nn.Sigmoid())
    nn.init.ones_(module[0].weight), nn.init.zeros_(module[0].bias)
    module.register_forward_pre_hook(lambda part, _: modes.add(part.training))
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2)), columns=["a", "b"])
    frame = rows.assign(y=(rows.sum(axis=1) > 0).astype(int))
    data = dice_ml.Data(dataframe=frame, continuous_features=["a", "b"], outcome_name="y")
    Dice(data, dice_ml.Model(model=module, backend="PYT")).generate_counterfactuals(rows[:1], 1)
    assert modes == {False} and module.training


@pytest.mark.slow
@pytest.mark.parametrize("varied", [["income"], ["income", "job"], "all"])
def test_a_row_gets_total_cfs_distinct_answers(varied):
    dice, pipeline = shared(max_changes=2)
    rows = REFUSED[REFUSED["income"] < 5][:3]
    result = dice.generate_counterfactuals(rows, 12, features_to_vary=varied)
    for example, (_, row) in zip(result.cf_examples_list, rows.iterrows(), strict=True):
        found = example.final_cfs_df[X.columns]
        assert len(found.drop_duplicates()) == len(found) == 12 and found.dtypes.equals(X.dtypes)
        assert set(pipeline.predict(found)) == {"yes"} and (found != row).sum(axis=1).max() <= 2
        assert varied == "all" or (found == row).drop(columns=varied).all(axis=None)


@pytest.mark.slow
def test_every_answer_is_given_when_there_are_fewer_than_total_cfs():
    dice, pipeline = shared()
    row = X[GAP.between(-0.5, -0.2) & (X["job"] != "pilot") & ~X["owner"]].head(1)
    ways = X[LEVELS].drop_duplicates().assign(**row[NUMBERS].iloc[0])
    found = answers(dice.generate_counterfactuals(row, 30, features_to_vary=LEVELS))
    assert len(found.drop_duplicates()) == len(found) == (pipeline.predict(ways) == "yes").sum()


@pytest.mark.slow
def test_whole_numbers_past_32_bits_are_refused_by_name_and_work_as_floats():
    table, row = X.assign(age=X["age"] * 10**8), X["age"].idxmax()
    dice, pipeline = build(table=table)
    with pytest.raises(ValueError, match="'age' holds whole numbers past 32 bits"):
        dice.generate_counterfactuals(table.loc[[row]], 1)
    dice = Dice(data_of(table.astype({"age": float}), LABELS), dice.model)
    found = answers(dice.generate_counterfactuals(table.loc[[row]], 1))[X.columns]
    assert pipeline.predict(found) != pipeline.predict(table.loc[[row]])
