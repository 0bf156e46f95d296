"""The menus, and a forest's scores of their options, against brute force."""

from itertools import product

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.neural_network import MLPClassifier
from support.tasks import make_task

import scfe
from scfe import _relations
from scfe._goal import ClassGoal
from scfe._rules.expression import Expression
from scfe._rules.program import program_of
from scfe._search.exact.blocks import Blocks
from scfe._search.exact.kernel import NetworkScorer, SearchLimits, TreeScorer, choose
from scfe._search.exact.menus import MenuSize, Window, build_menus
from scfe._search.separable import Shortlist, costs_around, plain_costs
from scfe._tables import as_table

X = np.random.default_rng(0).integers(0, 6, (400, 5)).astype(float)
X[:, 3] = X[:, 0] + X[:, 1]
X[:, 4] = X[:, 2] // 2 + (X[:, 4] > 3)
WHOLE = MenuSize(128, 16, 4096, 4096)


def task_for(rows, train, constraints=None, max_changes=None):
    labels = np.sin(train[:, 0]) + np.cos(train[:, 1]) * train[:, 2] / train[:, 2].max() > 0.4
    model = GradientBoostingClassifier(n_estimators=25, max_depth=4, random_state=0)
    explainer = scfe.Explainer(model.fit(train, labels), constraints=constraints, infer=False)
    fitted = explainer.set_params(density=None, max_changes=max_changes).fit(train)._fitted
    task = make_task(fitted.oracle, fitted.space, rows, ClassGoal(1), train[:0])
    rules = fitted.plan(task.rows, constraints).rules
    return task.but(rules=rules, box=rules.box(task.codes)), fitted.form, model


def menus_of(task, size, thresholds=None):
    costs, room = plain_costs(task), np.full(len(task), np.inf)
    window = Window.within(task, costs, room)
    return build_menus(task, Blocks(task.rules), window, size, costs, room, thresholds)


def moved_rows(task, options):
    rows = task.codes[options.rows]
    rows[np.arange(len(rows)).repeat(options.n_entries), options.features] = options.codes
    return rows


@pytest.mark.parametrize("cap", [1, 2, 4])
def test_a_whole_menu_lists_each_legal_move_once(cap):
    rules = ["x3 <= 7 or x2 > old(x2)"]
    limits = scfe.Constraints(derived={3: "x0 + x1"}, rules=rules, combinations=[[2, 4]])
    task, _, _ = task_for(X[:6], X, limits, cap)
    menus, seen = menus_of(task, WHOLE), {tuple(row) for row in X[:, [2, 4]]}
    assert not menus.is_sampled.any()
    for at, own in enumerate(X[:6]):
        expected = []
        for a, b, c, e in product(range(6), range(6), range(6), range(4)):
            n_changes = np.count_nonzero([a, b, c, e] != own[[0, 1, 2, 4]])
            is_excused = (a + b, c) == (own[3], own[2])
            if 0 < n_changes <= cap and (c, e) in seen and (is_excused or a + b <= 7 or c > own[2]):
                expected.append([a, b, c, a + b, e])
        assert (
            sorted(moved_rows(task, menus.options)[menus.options.rows == at].tolist()) == expected
        )


def test_a_thinned_menu_says_that_it_is_a_sample():
    task, _, _ = task_for(X[:6], X, scfe.Constraints(rules=["x0 + x1 + x2 != 4"]))
    menus = menus_of(task, MenuSize(128, 16, 20, 20))
    assert (menus.is_sampled == [True, True, True, False, False]).all()
    assert np.bincount(menus.options.rows[menus.options.blocks == 0]).max() <= 3 * 20


def test_a_forest_gives_the_cheapest_single_move_that_the_model_accepts():
    """So many options are scored by one sweep."""
    train = np.random.default_rng(1).uniform(0, 9, (500, 3))
    task, form, model = task_for(train[:40], train, max_changes=1)
    task = task.take(np.flatnonzero(~model.predict(train[:40])))
    scorer, costs, n = TreeScorer(task, form), plain_costs(task), len(task)
    menus = menus_of(task, WHOLE, scorer.thresholds)
    assert np.bincount(menus.options.rows).min() > 100
    limits = SearchLimits(np.full(n, np.inf), np.full(n, 3), 10**6, Shortlist(3, 1e9))
    chosen = choose(task, scorer, menus, costs, limits)
    is_valid = model.predict(moved_rows(task, menus.options))
    least = np.full((n, 3), np.inf)
    cells = menus.options.rows[is_valid], menus.options.features[is_valid]
    np.minimum.at(least, cells, menus.options.totals(task, costs).cost[is_valid])
    found = np.full((n, 3), np.inf)
    found[chosen.rows, (chosen.codes != task.codes[chosen.rows]).argmax(axis=1)] = chosen.costs
    assert np.isfinite(least).sum() > n
    np.testing.assert_array_equal(found, least)


@pytest.mark.parametrize("feature", range(3))
def test_the_rises_of_a_forest(feature):
    train = np.random.default_rng(1).uniform(0, 9, (500, 3))
    task, form, model = task_for(train[:20], train)
    scorer = TreeScorer(task, form)
    rises, thresholds = scorer.rises(np.arange(3) == feature), scorer.thresholds
    is_own = thresholds.features == feature
    assert not rises[:, ~is_own].any()
    for own, found in zip(train[:20], rises[:, is_own], strict=True):
        np.testing.assert_allclose(
            found, mean_rises(model, own, feature, thresholds.codes[is_own]), atol=1e-9
        )


def mean_rises(model, row, feature, edges):
    """What src/trees/rises.h describes, from scikit-learn's own trees."""
    rises = np.zeros(len(edges))

    def mean_leaf(tree, node, chance):
        children = tree.children_left[node], tree.children_right[node]
        if children[0] < 0:
            return model.learning_rate * tree.value[node].item()
        side = int(row[tree.feature[node]] > tree.threshold[node])
        if tree.feature[node] != feature or chance < 0.05:
            return mean_leaf(tree, children[side], chance)
        shares = np.where(np.arange(2) == side, 0.85, 0.15)
        means = [mean_leaf(tree, children[at], chance * shares[at]) for at in range(2)]
        rises[abs(edges - tree.threshold[node]).argmin()] += chance * (means[1] - means[0])
        return shares @ means

    for (estimator,) in model.estimators_:
        mean_leaf(estimator.tree_, 0, 1)
    return rises


def with_density(kind):
    """A task that a density pays to move, with its scorer, costs, whole menus and model."""
    y = np.sin(X[:, 0]) + X[:, 1] / 3 + X[:, 2] / 4 + X[:, 4] / 5 > 1.9
    model = {
        "trees": GradientBoostingClassifier(n_estimators=25, random_state=0),
        "network": MLPClassifier((8,), solver="lbfgs", max_iter=2000, tol=0.01, random_state=0),
    }[kind].fit(X, y)
    limits, rows = scfe.Constraints(derived={3: "x0 + x1"}), X[~model.predict(X)][:12]
    explainer = scfe.Explainer(model, constraints=limits, infer=False, max_changes=3)
    fitted = explainer.fit(X, y)._fitted
    table, goal = fitted.space.conform(as_table(rows)), ClassGoal(1)
    codes, plan = fitted.space.encode(table), fitted.plan(table, limits)
    task = fitted.task(plan, table, codes, goal, False, fitted.populations.of(goal))
    scorer = (TreeScorer if kind == "trees" else NetworkScorer)(task, fitted.form)
    costs = costs_around(task, codes, np.full(len(task), 20.0))
    return task, scorer, costs, menus_of(task, WHOLE), model


def every_move(task, row):
    """The legal rows of `with_density`, as positions in the task and codes."""
    a, b, c, e = np.indices((6, 6, 6, 4)).reshape(4, -1)
    codes = np.column_stack([a, b, c, a + b, e]).astype(float)
    codes = codes[(codes != task.codes[row])[:, [0, 1, 2, 4]].sum(axis=1) <= 3]
    return np.full(len(codes), row), codes


def test_no_row_costs_less_than_the_least():
    task, _, costs, _, _ = with_density("trees")
    for row, least in enumerate(costs.least(task)):
        rows, codes = every_move(task, row)
        own = costs._replace(move_costs=costs.move_costs[rows], choice_cost=costs.choice_cost[rows])
        assert least <= own.of_rows(task.take(rows), codes).min()


@pytest.mark.parametrize("kind", ["trees", "network"])
def test_the_cheapest_choice_that_needs_each_option(kind):
    task, scorer, costs, menus, model = with_density(kind)
    n, found = len(task), {}
    for needs_each in False, True:
        limits = SearchLimits(np.full(n, np.inf), np.full(n, 3), 10**9, Shortlist(1, 0.0))
        found[needs_each] = choose(
            task, scorer, menus, costs, limits._replace(needs_each=needs_each)
        )
    assert (found[False].costs < found[True].costs - 0.1).any()
    for row, cost in zip(found[True].rows, found[True].costs, strict=True):
        rows, codes = every_move(task, row)
        is_kept = model.predict(codes)
        for block in [0, 1, 3], [2], [4]:
            undone = codes.copy()
            undone[:, block] = task.codes[row, block]
            is_kept &= (undone == codes).all(axis=1) | ~model.predict(undone)
        own = costs._replace(move_costs=costs.move_costs[rows], choice_cost=costs.choice_cost[rows])
        assert cost == pytest.approx(own.of_rows(task.take(rows), codes)[is_kept].min())


@pytest.mark.parametrize("seed", range(4))
def test_greedy_steps_give_only_choices_that_the_model_accepts(seed):
    """Single moves gain next to nothing, so that the guided passes find no answer."""
    train = np.random.default_rng(seed).integers(0, 6, (3000, 5)).astype(float)
    labels = (train[:, :3] > 3).all(axis=1)
    model = GradientBoostingClassifier(n_estimators=25, max_depth=4, random_state=0)
    fitted = scfe.Explainer(model.fit(train, labels), infer=False).fit(train)._fitted
    rows = train[(train[:, :3] > 3).sum(axis=1) == 1][:40]
    task = make_task(fitted.oracle, fitted.space, rows, ClassGoal(1), train[:0])
    scorer, unlimited = TreeScorer(task, fitted.form), np.full(len(task), np.inf)
    limits = SearchLimits(unlimited, np.full(len(task), 5), 10**6, Shortlist(6, 1e9), True)
    chosen = choose(task, scorer, menus_of(task, WHOLE), plain_costs(task), limits)
    assert set(chosen.rows) == set(range(len(task)))
    assert model.predict(chosen.codes).all()


@pytest.mark.parametrize(("step", "field"), [(0, 4), (1, 3), (2, 1), (2, 2), (2, 0)])
def test_a_formula_that_points_outside_its_arrays_is_refused(step, field):
    total = Expression.of("+", Expression("new", value=1), Expression.number(2))
    steps, numbers, features = program_of(total)
    assert _relations.Formula(steps, numbers, features).values(X[:1], X[:1]) == X[0, 1] + 2
    steps[step, field] = 99
    with pytest.raises(ValueError, match="outside"):
        _relations.Formula(steps, numbers, features)
    with pytest.raises(ValueError, match="reads 2 features"):
        total(X[:1, :1], X[:1, :1])
