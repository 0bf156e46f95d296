"""`optimal`, against enumeration and fine grids, and on answers that are made worse on purpose."""

import json
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, SplineTransformer
from sklearn.tree import DecisionTreeClassifier

import scfe
from scfe._problem.search import Found
from scfe._search.exact import additive
from scfe._search.exact.search import ExactSearch

CLOSER = 0.99**2
RNG = np.random.default_rng(0)
X = np.column_stack(
    [RNG.normal(size=(300, 2)), RNG.integers(0, 90, 300), RNG.integers(0, 4, (300, 2))]
)
SPREAD = X.std(axis=0)
SCORES = (X - X.mean(axis=0)) / SPREAD @ [1.0, -0.8, 0.9, 1.1, -1.0] + RNG.normal(0, 0.5, 300)
LINEAR = LogisticRegression(max_iter=500).fit(X, SCORES > 0)
THREE = LogisticRegression(solver="newton-cg").fit(X, np.digitize(SCORES, [-1, 1]))
REFUSED = X[~LINEAR.predict(X)][:12]
VALUES = [np.linspace(c.min(), c.max(), 161) for c in X.T[:2]] + [np.unique(c) for c in X.T[2:]]


def explain(model=LINEAR, rows=REFUSED, target=1, train=X, **options):
    return scfe.Explainer(model, **{"density": None} | options).fit(train).explain(rows, target)


def objective(old, new, penalty=None):
    delta = (new - old) / SPREAD
    return (delta**2).sum(axis=-1) + (0 if penalty is None else penalty.value(delta))


def least_of_pairs(row, is_valid, penalty=None):
    """Over all rows that change up to two features, on a fine grid."""
    least = np.inf
    for pair in combinations(range(5), 2):
        grid = np.meshgrid(*(np.append(VALUES[at], row[at]) for at in pair))
        new = np.tile(row, (grid[0].size, 1))
        new[:, pair] = np.column_stack([axis.ravel() for axis in grid])
        least = objective(row, new[is_valid(new)], penalty).min(initial=least)
    return least


def assert_sound(result, is_valid, penalty=None):
    least = np.array([least_of_pairs(row, is_valid, penalty) for row in result.factuals])
    values = objective(result.factuals, result.counterfactuals, penalty)
    assert (result._record.figures["lower_bound"] <= least * (1 + 1e-9)).all()
    assert (least > CLOSER * values)[result.optimal].all()
    assert not result.optimal[~result.valid].any()


def altered(monkeypatch, change):
    """Have the search's answers go through `change(task, codes)`."""
    search = ExactSearch.__call__

    def worse(self, task):
        found = search(self, task)
        return found._replace(codes=change(task, found.codes))

    monkeypatch.setattr(ExactSearch, "__call__", worse)


def without_closer_rows(monkeypatch):
    """Have a proof give its bound alone, and not the closer row that it meets."""
    prove = ExactSearch.prove

    def bound_only(self, task, answers):
        return prove(self, task, answers)._replace(solved=np.zeros(len(task), dtype=bool))

    monkeypatch.setattr(ExactSearch, "prove", bound_only)


@pytest.mark.slow
@pytest.mark.parametrize("power", [0, 1 / 2, 2 / 3, 1])
@pytest.mark.parametrize("weight", [0, 0.6])
def test_a_linear_model_is_proved_under_each_penalty(power, weight):
    penalty = scfe.Lp(power, weight)
    result = explain(max_changes=2, penalty=penalty)
    assert_sound(result, LINEAR.predict, penalty)
    assert result.valid.any() and (result.optimal == result.valid).all()


@pytest.mark.slow
@pytest.mark.parametrize("target", [0, 1, 2])
def test_rival_classes(target):
    result = explain(THREE, X[THREE.predict(X) != target][:10], target, max_changes=2)
    assert_sound(result, lambda new: THREE.predict(new) == target)
    assert result.optimal.mean() >= 0.7


def with_step(step, columns):
    steps = make_column_transformer((step, columns), remainder="passthrough")
    return make_pipeline(steps, LogisticRegression(solver="newton-cg")).fit(X, SCORES > 0)


@pytest.mark.slow
def test_an_additive_model_of_bins_and_lines():
    model = with_step(
        make_pipeline(SimpleImputer(), KBinsDiscretizer(6, strategy="uniform")), [0, 2]
    )
    result = explain(model, X[~model.predict(X)][:12], max_changes=2)
    assert_sound(result, model.predict)
    assert result.optimal.mean() >= 0.9

    gaps = np.where(np.arange(5) == 2, np.nan, X)
    result = explain(model, gaps[~model.predict(gaps)][:12], max_changes=2)
    assert result.valid.any() and (result.optimal == result.valid).all()


@pytest.mark.slow
def test_a_curve_that_a_table_only_approximates_proves_nothing():
    model = with_step(SplineTransformer(), [0])
    result = explain(model, X[~model.predict(X)][:3], max_changes=2)
    assert result.valid.all() and not result.optimal.any()


@pytest.mark.slow
def test_a_range_and_a_forced_move():
    model, limits = LinearRegression().fit(X, SCORES), scfe.Constraints(bounds={2: (40, 89)})
    result = explain(model, target=scfe.Range(0.5, 1), max_changes=2, constraints=limits)
    assert_sound(result, lambda new: (abs(model.predict(new) - 0.75) <= 0.25) & (new[:, 2] >= 40))
    assert (REFUSED[result.optimal, 2] < 40).any()


@pytest.mark.slow
@pytest.mark.parametrize("cap", [1, 2, 4])
def test_the_linear_bound_is_the_least_value_among_levels_and_grids(cap, monkeypatch):
    columns = {"a": range(7), "b": range(0, 50, 5), "job": list("pqrs"), "grade": list("xyz")}
    every = pd.DataFrame(product(*columns.values()), columns=list(columns))
    effects = every.job.map({"p": 0, "q": 1.7, "r": -1, "s": 0.6})
    effects += every.grade.map({"x": 0, "y": 2, "z": 0.5})
    steps = make_column_transformer((OneHotEncoder(), ["job", "grade"]), remainder="passthrough")
    model = make_pipeline(steps, LinearRegression()).fit(every, effects + every.a - every.b / 9)
    rows, valid = every[model.predict(every) < 3.01][::29], every[model.predict(every) >= 3.01]
    calls = []

    def bound_alone(search, task):
        calls.append(additive.additive_bounds(task, search._form, np.full(len(task), 1e3))[0])
        return Found.nothing(task)

    monkeypatch.setattr(ExactSearch, "__call__", bound_alone)
    limits = scfe.Constraints(multiple_of={"b": 5})
    options = {"max_changes": cap, "constraints": limits, "ordinal": {"grade": list("xyz")}}
    explain(model, rows, scfe.Range(3.01, np.inf), every, **options)

    def ranked(table):
        return table.assign(grade=table.grade.map("xyz".index), job=table.job.map("pqrs".index))

    delta = (ranked(valid).to_numpy() - ranked(rows).to_numpy()[:, None]).astype(float)
    delta /= ranked(every).to_numpy().astype(float).std(axis=0)
    delta[..., 2] = delta[..., 2] != 0
    least = np.where((delta != 0).sum(axis=2) <= cap, (delta**2).sum(axis=2), 1e3).min(axis=1)
    assert (calls[0] <= least).all() and (calls[0] >= 0.99 * least).all()


@pytest.mark.slow
@pytest.mark.parametrize("model", [LINEAR, DecisionTreeClassifier(max_depth=4, random_state=0)])
@pytest.mark.parametrize("stretch", [1, 1.02, 1.2])
def test_a_longer_move_is_never_claimed(model, stretch, monkeypatch):
    model = model if model is LINEAR else model.fit(X, SCORES > 0)
    rows = X[~model.predict(X)][:20]
    options = {"max_changes": 1, "constraints": scfe.Constraints(mutable=[0, 1])}
    best = explain(model, rows, **options)
    assert best.valid.any() and (best.optimal == best.valid).all()

    def longer(task, codes):
        return np.clip(task.codes + stretch * (codes - task.codes), X.min(axis=0), X.max(axis=0))

    altered(monkeypatch, longer)
    without_closer_rows(monkeypatch)
    result = explain(model, rows, **options)
    is_worse = 0.99 * result.distance > best.distance
    assert is_worse.any() == (stretch > 1) and not result.optimal[is_worse].any()


def test_a_closer_row_that_the_proof_meets_becomes_the_answer(monkeypatch):
    best, search = explain(max_changes=2), ExactSearch.__call__

    def without_the_first_feature(self, task):
        hidden = (np.arange(5) == 0) & ~task.box.forced
        return search(self, replace(task, box=task.box.without(hidden)))._replace(
            lower_bound=np.full(len(task), -np.inf)
        )

    monkeypatch.setattr(ExactSearch, "__call__", without_the_first_feature)
    mended = explain(max_changes=2)
    without_closer_rows(monkeypatch)
    missed = explain(max_changes=2)
    is_worse = 0.99 * missed.distance > best.distance
    assert is_worse.any() and not missed.optimal[is_worse].any() and mended.optimal[is_worse].all()
    np.testing.assert_allclose(mended.distance[is_worse], best.distance[is_worse], rtol=0.01)


@pytest.mark.parametrize("model", [LogisticRegression(C=100), DecisionTreeClassifier()])
def test_values_between_a_columns_decimals_count(model):
    train = np.tile(np.arange(101) / 10, 2)[:, None]
    model.fit(train, train[:, 0] > 9)
    result = explain(model, np.array([[8.9], [0.0]]), train=train, max_changes=1)
    assert result.counterfactuals.ravel().tolist() == [9.1, 9.1]
    assert result.optimal.tolist() == [False, True]  # 9.06 is valid too


def test_a_cheaper_filling_that_the_search_missed_is_not_overlooked(monkeypatch):
    model = make_pipeline(SimpleImputer(), LogisticRegression()).fit(X[:, :2], SCORES > 0)
    rows = np.array([[np.nan, 0.4], [np.nan, 2.5]])
    monkeypatch.setattr("scfe._engine.loop.fill_more_cells", lambda pool: [])
    limits = scfe.Constraints(fillable=[0])
    result = explain(model, rows, train=X[:, :2], max_changes=2, constraints=limits)
    assert result.distance[0] < 1 < result.distance[1] and result.optimal.tolist() == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "is_valid"),
    [
        (
            {"robust": scfe.Robust(probability=0.8)},
            lambda new: LINEAR.predict_proba(new)[:, 1] > 0.8,
        ),
        ({"constraints": scfe.Constraints(rules=["x0 <= 5 + x1"])}, LINEAR.predict),
    ],
)
def test_other_options_keep_the_proof_sound(options, is_valid):
    result = explain(**{"max_changes": 2} | options)
    assert_sound(result, is_valid)
    assert result.optimal.any()


def test_the_fewest_changes_are_not_claimed_where_more_are_closer():
    fewest, free = explain(max_changes="fewest"), explain(max_changes=5)
    is_beaten = free.distance < 0.99 * fewest.distance
    assert is_beaten.any() and not fewest.optimal[is_beaten].any() and free.optimal.all()


def test_a_derived_column_that_moves_gives_no_linear_proof():
    limits = scfe.Constraints(derived={1: "old(x1) - change(x0)"})
    result = explain(rows=REFUSED[:3], max_changes=2, constraints=limits)
    assert result.valid.all() and not result.optimal.any()


@pytest.mark.slow
def test_without_a_proof_only_unchanged_rows_are_claimed(monkeypatch):
    rows, already = X[:8], LINEAR.predict(X[:8]).tolist()
    assert explain(rows=rows, max_changes=2).optimal.all() and not all(already)
    assert explain(rows=rows, max_changes=2, density="kde").optimal.tolist() == already
    assert explain(lambda t: 1 * LINEAR.predict(t), rows).optimal.tolist() == already

    explainer = scfe.Explainer(LINEAR, max_changes=2, density=None).fit(X)
    (further,) = explainer.explain(rows, 1, n_counterfactuals=2).alternatives
    assert further.valid.any() and not further.optimal.any()
    with monkeypatch.context() as patch:
        patch.setattr(additive, "_LEAST_WORK", 0)
        patch.setattr(additive, "_WORK_PER_PIECE", 0)
        assert explainer.explain(rows, 1).optimal.tolist() == already
    object.__setattr__(explainer._fitted.form, "is_exact", False)
    assert explainer.explain(rows, 1).optimal.tolist() == already


@pytest.mark.parametrize("model", [LogisticRegression(max_iter=500), RidgeClassifier()])
def test_a_model_that_has_changed_since_fit_gets_no_claim(model):
    model.fit(X, SCORES > 0)
    explainer = scfe.Explainer(model, max_changes=2, density=None).fit(X)
    model.intercept_ += 0.1
    result = explainer.explain(REFUSED, 1)
    assert (result.status == "found").any() and not result.optimal[result.status == "found"].any()


def test_the_claim_is_stored_and_older_files_make_none():
    result = explain(rows=X[:8], max_changes="fewest")
    claims, stored = result.optimal.tolist(), json.loads(result.to_json())
    assert set(claims) == {True, False} and not result.optimal.flags.writeable
    assert [row.optimal for row in result] == [row.to_dict()["optimal"] for row in result] == claims
    assert scfe.Explanations.from_json(json.dumps(stored))[::-1].optimal.tolist() == claims[::-1]
    stored["answers"][0]["optimal"][0] = 0.5
    with pytest.raises(ValueError, match="'optimal' must hold 0 or 1"):
        scfe.Explanations.from_json(json.dumps(stored))
    del stored["answers"][0]["optimal"]
    assert not scfe.Explanations.from_json(json.dumps(stored)).optimal.any()
