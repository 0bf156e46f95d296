import pickle
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer
from sklearn.tree import DecisionTreeClassifier
from support.advice import (
    SEARCHES,
    borrowers,
    chance,
    explain,
    model_for,
    needless,
    refused,
    worst_slip,
)
from support.black_boxes import Counted

import scfe
from scfe import Constraints, Explainer, Robust

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shared_forms")]
PLAIN = {"density": None, "max_changes": 3}
LINE = pd.DataFrame({"x": np.linspace(0, 100, 1001)})
START = LINE.iloc[:1]


def asked(search, parts):
    others = [model_for(search, refit) for refit in (1, 2)]
    given = {"probability": 0.7, "tolerance": 0.2, "models": others}
    return Robust(**{name: given[name] for name in parts})


@cache
def answers(search, parts=""):
    return explain(search, robust=asked(search, parts.split()), **PLAIN)


def holds(model, robust, old, new):
    passes = chance(model, new) >= (robust.probability or 0.5)
    for other in robust.models:
        passes &= chance(other, new) >= 0.5
    if robust.tolerance:
        passes &= worst_slip(partial(chance, model), old, new, robust.tolerance) >= 0.5
    return passes


def on_line(is_valid, search):
    """A model of one column, whose verdict changes only midway between the values of LINE."""
    tree = DecisionTreeClassifier(random_state=0).fit(LINE, is_valid(LINE["x"]).astype(int))
    return tree if search == "trees" else lambda X: is_valid(X["x"].round(1)).to_numpy(float)


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize(
    "parts", ["probability", "tolerance", "models", "probability tolerance models"]
)
def test_answers_hold_where_plain_ones_do_not(search, parts):
    model, robust = model_for(search), asked(search, parts.split())
    plain, result = answers(search), answers(search, parts)
    check = partial(holds, model, robust, result.factuals)
    assert not check(plain.counterfactuals).all()
    assert (result.status == "found").all()
    assert check(result.counterfactuals).all()
    assert not needless(result, check)


@pytest.mark.parametrize("parts", ["tolerance", "models", "probability tolerance models"])
def test_the_black_box_comes_as_close_as_the_compiled_search(parts):
    compiled, opaque = (answers(search, parts).distance for search in ("gradient", "black box"))
    assert opaque.mean() <= 1.03 * compiled.mean()


def test_the_black_box_moves_a_column_that_only_a_further_model_reads():
    def other(X):
        return 1 / (1 + np.exp(2.5 - X["unread"].to_numpy()))

    result = explain("black box", robust=Robust(models=[other]), **PLAIN)
    assert (result.status == "found").all()
    assert np.allclose(result.counterfactuals["unread"], 2.5, atol=0.1)


@pytest.mark.parametrize("search", ["trees", "black box"])
def test_a_valid_pocket_narrower_than_the_slips_is_passed_over(search):
    model = on_line(lambda x: x.between(30, 32) | (x >= 60), search)
    explainer = Explainer(model, density=None, robust=Robust(tolerance=0.1)).fit(LINE)
    result = explainer.explain(START, 1)
    assert result.status.tolist() == ["found"]
    assert 59.95 / 0.9 <= result.counterfactuals["x"].item() <= 66.9


def test_trees_hold_between_the_slips_that_are_sampled():
    model = on_line(lambda x: (x >= 45) & (x.round(1) != 50.6), "trees")
    explainer = Explainer(model, density=None, robust=Robust(tolerance=0.1)).fit(LINE)
    assert 50.65 / 0.9 <= explainer.explain(START, 1).counterfactuals["x"].item() <= 56.5


def test_trees_hold_between_them_even_if_a_further_model_is_a_black_box():
    model = on_line(lambda x: (x >= 45) & (x.round(1) != 50.6), "trees")
    robust = Robust(tolerance=0.1, models=[on_line(lambda x: x >= 10, "black box")])
    result = Explainer(model, density=None, robust=robust).fit(LINE).explain(START, 1)
    assert result.status.item() == "fragile" or result.counterfactuals["x"].item() >= 50.65 / 0.9


@pytest.mark.parametrize("search", ["trees", "black box"])
def test_slips_need_only_keep_the_explained_models_decision(search):
    robust = Robust(tolerance=0.1, models=[on_line(lambda x: x >= 95, search)])
    explainer = Explainer(on_line(lambda x: x >= 50, search), density=None, robust=robust)
    result = explainer.fit(LINE).explain(START, 1)
    assert result.status.tolist() == ["found"]
    assert 94.95 <= result.counterfactuals["x"].item() <= 95


def test_pruning_keeps_a_change_that_bridges_a_dip_between_the_sampled_slips():
    X = pd.concat([LINE.assign(z=0), LINE.assign(z=1)], ignore_index=True)
    y = (X["x"] >= 45) & ((X["x"].round(1) != 50.6) | (X["z"] == 1))
    tree = DecisionTreeClassifier(random_state=0).fit(X, y)
    limits, robust = Constraints(bounds={"x": (0, 52)}), Robust(tolerance=0.1)
    explainer = Explainer(tree, density=None, constraints=limits, robust=robust).fit(X)
    result = explainer.explain(X.iloc[:1], True)
    assert result.status.tolist() == ["found"]
    assert result.counterfactuals["z"].item() == 1


@pytest.mark.parametrize("search", ["trees", "black box"])
@pytest.mark.parametrize(("least", "expected"), [(9, 9), (10, 11), (28, 31)])
def test_whole_numbers_slip_by_whole_steps(search, least, expected):
    explainer = Explainer(on_line(lambda x: x >= least, search), robust=Robust(tolerance=0.1))
    result = explainer.set_params(density=None).fit(LINE.iloc[::10]).explain(START, 1)
    assert result.counterfactuals["x"].item() == expected


@pytest.mark.parametrize("is_opaque", [False, True])
def test_derived_columns_follow_the_slips(is_opaque):
    X = LINE.assign(square=LINE["x"] ** 2)
    linear = LinearRegression().fit(X, X["square"])
    explainer = Explainer(
        (lambda X: X["square"].to_numpy()) if is_opaque else linear,
        model_output="value",
        density=None,
        continuous=True,
        constraints=Constraints(derived={"square": "x ** 2"}),
        robust=Robust(tolerance=0.2),
    )
    result = explainer.fit(X).explain(X.iloc[:1], scfe.Range(1600, 4000))
    assert result.status.tolist() == ["found"]
    assert 50 <= result.counterfactuals["x"].item() <= 50.3
    # The overshoot of 50 is 60, whose square is outside this range.
    assert explainer.explain(X.iloc[:1], scfe.Range(1600, 3500)).status.tolist() == ["fragile"]


@pytest.mark.parametrize("search", SEARCHES)
def test_the_decision_alone_says_who_is_already_there_and_who_is_fragile(search):
    model, (X, _) = model_for(search), borrowers()
    rows = X[chance(model, X) < 0.8].iloc[:40]
    limits = Constraints(mutable=["late"])
    result = explain(search, rows, robust=Robust(probability=0.8), constraints=limits, **PLAIN)
    best = np.max([chance(model, rows.assign(late=float(late))) for late in range(25)], axis=0)
    cases = [chance(model, rows) > 0.5, best >= 0.8, best > 0.5]
    expected = np.select(cases, ["already", "found", "fragile"], "none")
    assert set(expected) == {"already", "found", "fragile", "none"}
    assert np.where(result.valid, result.status, "none").tolist() == expected.tolist()
    assert (chance(model, result.counterfactuals)[result.valid] > 0.5).all()


def test_robust_alternatives_come_before_fragile_ones():
    X = pd.DataFrame(np.random.default_rng(0).uniform(0, 1, (200, 3)), columns=["a", "b", "c"])

    def model(X):
        return np.select([X["a"] > 0.5, X["c"] > 0.9, X["b"] > 0.3], [0.9, 0.9, 0.6], 0.1)

    options = {"density": None, "max_changes": 1, "robust": Robust(probability=0.8)}
    row = pd.DataFrame({"a": [0.1], "b": [0.1], "c": [0.1]})
    result = Explainer(model, **options).fit(X).explain(row, 1, n_counterfactuals=3)
    statuses = [each.status.item() for each in (result, *result.alternatives)]
    assert statuses == ["found", "found", "fragile"]


@pytest.mark.parametrize("search", SEARCHES)
def test_it_goes_with_rules_a_floor_and_the_fewest_changes(search):
    model, robust = model_for(search), asked(search, ["tolerance", "models"])
    rule = Constraints(rules=["change(income) <= 30 - 2 * change(debt)"])
    options = {"max_changes": "fewest", "min_plausibility": 0.02, "constraints": rule}
    options["max_model_calls"] = 15_000
    result = explain(search, refused(model, 2), robust=robust, **options)
    old, new = result.factuals, result.counterfactuals
    assert (result.status == "found").all()
    assert holds(model, robust, old, new).all()
    assert (new["income"] - old["income"] <= 30 - 2 * (new["debt"] - old["debt"]) + 1e-9).all()


@pytest.mark.parametrize(
    ("budget", "fillable"), [(200, []), (700, []), (200, ["late"]), (2500, ["debt", "late"])]
)
def test_all_the_models_calls_are_within_the_budget(budget, fillable):
    def counted(refit):
        return Counted(lambda X: model_for("black box", refit)(X.fillna({"debt": 9, "late": 24})))

    models, rows = [counted(refit) for refit in range(3)], refused(model_for("black box"), 1)
    explainer = Explainer(
        models[0],
        max_changes=2,
        max_model_calls=budget,
        constraints=Constraints(fillable=fillable),
        robust=Robust(tolerance=0.1, models=models[1:]),
    ).fit(*borrowers())
    before = sum(model.rows for model in models)
    result = explainer.explain(rows.assign(**dict.fromkeys(fillable, np.nan)), 1)
    assert sum(model.rows for model in models) - before <= budget
    assert budget < 700 or result.status.tolist() == ["found"]


def test_a_budget_too_small_for_the_checks_is_refused():
    with pytest.raises(ValueError, match="max_model_calls must be at least 151"):
        explain("black box", max_changes=2, max_model_calls=150, robust=Robust(tolerance=0.1))


def test_it_survives_pickle_and_clone():
    model, robust = model_for("gradient"), asked("gradient", ["tolerance", "models"])
    explainer = Explainer(model, robust=robust, **PLAIN).fit(*borrowers())
    expected = explainer.explain(refused(model, 2), 1).counterfactuals
    for copy in (pickle.loads(pickle.dumps(explainer)), clone(explainer).fit(*borrowers())):
        assert copy.explain(refused(model, 2), 1).counterfactuals.equals(expected)


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize(("before", "after"), [(60, 80), (200, 60)])
def test_a_further_model_that_is_trained_again_gives_no_false_claim(is_wrapped, before, after):
    def labels(least):
        return (LINE["x"] >= least) | ((LINE["x"] < 5) & (least > 100))

    other = DecisionTreeClassifier(random_state=0)
    other = GridSearchCV(other, {"max_depth": [3]}, cv=2) if is_wrapped else other
    model = DecisionTreeClassifier().fit(LINE, labels(50))
    robust = Robust(models=[other.fit(LINE, labels(before))])
    explainer = Explainer(model, density=None, robust=robust).fit(LINE)
    other.fit(LINE, labels(after))
    try:
        result = explainer.explain(START, True)
    except ValueError as error:
        assert "models[0] has changed" in str(error)
    else:
        assert result.status.tolist() == ["found"]
        assert other.predict(result.counterfactuals).all()


@pytest.mark.parametrize(
    ("given", "error", "cause"),
    [
        ({"probability": 1.5}, ValueError, "probability"),
        ({"tolerance": -0.1}, ValueError, "tolerance"),
        ({"tolerance": 1}, ValueError, "under 1"),
        ({"tolerance": float("nan")}, ValueError, "tolerance"),
        ({"models": LogisticRegression()}, TypeError, "list of fitted models"),
        ({"models": "refit.pkl"}, TypeError, "list of fitted models"),
    ],
)
def test_bad_arguments_are_named(given, error, cause):
    with pytest.raises(error, match=cause):
        Robust(**given)


def test_what_does_not_suit_the_model_is_named_at_fit():
    model, value = on_line(lambda x: x > 50, "trees"), LinearRegression().fit(LINE, LINE["x"])
    for explained, robust, cause in [
        (value, Robust(probability=0.7), "needs probabilities"),
        (model, Robust(models=[model, value]), r"models\[1\]: It has no classes"),
        (model, Robust(models=[LogisticRegression()]), r"models\[0\]"),
        (model, 0.7, "robust must be"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            Explainer(explained, robust=robust).fit(LINE)


def test_a_tolerance_on_a_filled_cell():
    rng = np.random.default_rng(0)
    train = rng.uniform(0, 10, (300, 3))
    approved = train.sum(axis=1) > 15
    train[:, :2][rng.random((300, 2)) < 0.2] = np.nan
    model = make_pipeline(SimpleImputer(strategy="constant"), LogisticRegression())
    model.fit(train, approved)
    options = {"constraints": scfe.Constraints(fillable=[0, 1]), "density": None}
    explainer = scfe.Explainer(model, robust=scfe.Robust(tolerance=0.3), **options).fit(train)
    rows = train[~model.predict(train) & np.isnan(train).any(axis=1)][:12]
    result = explainer.explain(rows, True)
    new = result.counterfactuals[result.status == "found"]
    old = rows[result.status == "found"]
    assert (np.isnan(old) & ~np.isnan(new)).any()
    assert model.predict(new - 0.3 * np.nan_to_num(new - old)).all()
    for at in range(len(rows)):
        assert explainer.explain(rows[[at]], True).status[0] == result.status[at]


def test_a_robust_answer_across_a_pipelines_bins_is_found():
    train = 1 + np.arange(210)[:, None] % 7
    network = MLPClassifier(6, solver="lbfgs", random_state=0)
    model = make_pipeline(KBinsDiscretizer(4, strategy="uniform"), network)
    model.fit(train, train[:, 0] < 4)
    explainer = scfe.Explainer(model, density=None, robust=scfe.Robust(tolerance=0.5)).fit(train)
    result = explainer.explain(np.array([[5], [6]]), True)
    # From 5 to 2 may end on 1 to 3, and from 6 to 1 on −1 to 3.
    assert set(result.status) == {"found"} and result.counterfactuals.tolist() == [[2], [1]]


def test_an_answer_whose_perturbations_miss_the_probability_is_found():
    """Only 40 reaches the probability, and 28 to 52 keep the decision."""
    train = np.repeat(np.arange(60), 10)[:, None]
    votes = np.select([train[:, 0] == 40, abs(train[:, 0] - 40) <= 12], [10, 6])
    votes[train[:, 0] == 20] = 10  # a closer pocket, which no perturbation leaves valid
    model = DecisionTreeClassifier().fit(train, np.tile(np.arange(10), 60) < votes)
    robust = Robust(probability=0.9, tolerance=0.3)
    result = Explainer(model, density=None, robust=robust).fit(train).explain(train[:1], True)
    assert result.status[0] == "found" and result.counterfactuals[0, 0] == 40
