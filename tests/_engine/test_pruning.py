from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from support.advice import (
    NUMBERS,
    SEARCHES,
    borrowers,
    chance,
    explain,
    model_for,
    needless,
    refused,
)
from support.black_boxes import Problem

from scfe import Constraints, Explainer, Range
from scfe._engine.follow_ups import pruning

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shared_forms")]
BUYING = {"max_changes": 4, "density_weight": 1.0}  # a density that pays for changes


def accepts(search):
    return lambda X: chance(model_for(search), X) > 0.5


@pytest.mark.parametrize("search", SEARCHES)
def test_no_change_is_needless_and_an_unread_column_stays(search):
    loose, pruned = (explain(search, prune=prune, **BUYING) for prune in (False, True))
    assert needless(loose, accepts(search))
    assert pruned.valid.all()
    assert not needless(pruned, accepts(search))
    assert pruned.counterfactuals["unread"].equals(pruned.factuals["unread"])


@pytest.mark.parametrize("search", SEARCHES)
def test_alternatives_and_rules_keep_only_needed_changes(search):
    limits = Constraints(rules=["if change(income) > 0: change(late) <= -1"])
    rows = refused(model_for(search), 2)
    result = explain(
        search, rows, n=2, prune=True, constraints=limits, max_model_calls=1500, **BUYING
    )

    def keeps_rule(X):
        old = rows.loc[X.index]
        return ((X["income"] <= old["income"]) | (X["late"] <= old["late"] - 1)).to_numpy()

    for each in (result, *result.alternatives):
        assert each.valid.any()
        assert keeps_rule(each.counterfactuals).all()
        assert not needless(each, lambda X: accepts(search)(X) & keeps_rule(X))


def test_trials_in_several_blocks_give_the_same_answers(monkeypatch):
    together = explain("gradient", prune=True, **BUYING)
    monkeypatch.setattr(pruning, "_CELLS_AT_ONCE", 20)
    apart = explain("gradient", prune=True, **BUYING)
    assert apart.counterfactuals.equals(together.counterfactuals)
    assert apart._record.importance == pytest.approx(together._record.importance, nan_ok=True)


def test_a_change_that_the_floor_needs_stays():
    options = {"min_plausibility": 0.5, "max_changes": 4}
    loose, pruned = (explain("gradient", prune=prune, **options) for prune in (False, True))
    assert pruned.status.tolist() == loose.status.tolist()
    assert (pruned.plausibility[pruned.status == "found"] >= 0.49).all()
    assert needless(pruned, accepts("gradient"))


@pytest.mark.parametrize(
    ("options", "prunes"),
    [({}, True), ({"max_changes": 8}, True), ({"max_changes": 9}, False), (BUYING, False)],
)
def test_auto_prunes_unless_the_weight_is_given_or_the_cap_is_high(options, prunes):
    result = explain("gradient", refused(model_for("gradient"), 2), **options)
    assert (result._record.importance is not None) == prunes


class Pull:
    """A density that wants both columns at 4, each the more so as the other is there."""

    def fit(self, points):
        return self

    def value_and_grad(self, points):
        a, b = points.T
        return -((a - b) ** 2) - (b - 4) ** 2, np.column_stack([2 * (b - a), 2 * a - 4 * b + 8])


@pytest.mark.parametrize("is_opaque", [False, True])
def test_the_rest_is_improved_again(is_opaque):
    X = np.random.default_rng(0).uniform(-5, 5, (200, 2))
    X -= X.mean(axis=0)
    model = (lambda X: X[:, 0]) if is_opaque else LinearRegression().fit(X, X[:, 0])
    options = {"scale": None, "density": Pull(), "density_weight": 20, "max_changes": 2}
    loose, pruned = (
        Explainer(model, model_output="value", prune=prune, **options)
        .fit(X)
        .explain(np.zeros((1, 2)), Range(1, None))
        .counterfactuals[0]
        for prune in (False, True)
    )
    assert loose.min() > 2
    assert pruned.tolist() == pytest.approx([1, 0], abs=0.01)


def test_the_black_box_keeps_a_start_that_it_could_not_find():
    X = np.random.default_rng(0).uniform(0, 1, (100, 3))
    problem = Problem(lambda X: (np.abs(X - 0.6) < 0.002).all(axis=1), X, np.full((1, 3), 0.1))
    assert not problem.solve().solved.any()
    found = problem.solve(replace(problem.task, start=np.full((1, 3), 0.6)))
    assert found.solved.all()
    assert found.codes.sum() < 1.8
    assert problem.spent < 700


@pytest.mark.parametrize("budget", [8, 13, 30, 70, 300])
def test_pruning_keeps_within_the_budget(budget):
    model = model_for("black box")
    explainer = Explainer(model, prune=True, max_model_calls=budget, **BUYING).fit(*borrowers())
    rows = refused(model, 3)
    for at in range(len(rows)):
        before = model.rows
        explainer.explain(rows.iloc[[at]], 1)
        assert model.rows - before <= budget


def test_importance_is_the_fall_in_margin_and_orders_the_letter():
    model, costs = model_for("gradient"), Constraints(costs={"late": 4, "debt": 0.5})
    result = explain("gradient", density=None, max_changes=3, constraints=costs)
    old, new, record = result.factuals, result.counterfactuals, result._record
    for row, letter in enumerate(result.sentences(outcome="be approved")):
        names = [name for name in old if old[name].iloc[row] != new[name].iloc[row]]
        answer = new.iloc[[row]]
        undone = [model.decision_function(answer.assign(**{n: old[n]})).item() for n in names]
        assert len(names) > 1
        falls = model.decision_function(answer).item() - np.array(undone)
        assert record.importance[record.changes.rows == row] == pytest.approx(falls, abs=1e-6)
        assert sorted(names, key=letter.index) == [names[at] for at in np.argsort(-falls)]


@pytest.mark.parametrize("container", ["array", "float32", "polars"])
def test_a_regressor_in_any_container(container):
    X = borrowers()[0][NUMBERS].to_numpy(np.float32 if container == "float32" else float)
    weights = np.array([0.05, -0.5, -0.1, 0])
    rows = X[X @ weights < -2][:8]
    given = [X, rows]
    if container == "polars":
        given = [pytest.importorskip("polars").DataFrame(x, NUMBERS, orient="row") for x in given]
    model = LinearRegression().fit(given[0], X @ weights)
    result = Explainer(model, prune=True, **BUYING).fit(given[0]).explain(given[1], Range(0, None))
    new = np.asarray(result.counterfactuals)
    assert result.valid.all()
    assert new.dtype == X.dtype
    for at, decimals in enumerate([2, 1, 0, 3]):
        undone = np.where(np.arange(4) == at, rows, new)[new[:, at] != rows[:, at]]
        assert (undone @ weights < 1e-6).all()
        assert (new[:, at].astype(float).round(decimals).astype(X.dtype) == new[:, at]).all()
