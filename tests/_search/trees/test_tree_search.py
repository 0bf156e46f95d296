"""The tree search against brute force, and at its edges."""

import time
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from support.trees import Compiled

import scfe
from scfe._densities.levels import LevelKernels
from scfe._densities.mixture import Mixture, MixtureDensity
from scfe._goal import ClassGoal, Range
from scfe._memo import Memo
from scfe._penalties import Lp, LpBall
from scfe._rules.constraints import Constraints
from scfe._search.separable import DensitySurrogate, density_surrogate, plain_costs
from scfe._search.trees import kernel

pd = pytest.importorskip("pandas")

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "a": RNG.integers(-3, 4, 400),
        "b": RNG.integers(0, 7, 400) / 10,
        "c": RNG.integers(0, 4, 400),
        "kind": pd.Categorical(RNG.choice(list("vwxyz"), 400)),
        "grade": pd.Categorical(RNG.choice(list("ABCD"), 400), ordered=True),
    }
)
VALUE = (
    TABLE["a"].abs() / 2
    + 3 * TABLE["b"]
    - TABLE["c"] / 2 * TABLE["kind"].isin(["w", "y"])
    + TABLE["grade"].cat.codes % 2
    + RNG.normal(0, 0.5, 400)
).to_numpy()
TABLE.loc[::9, "b"] = np.nan
SQUARE = RNG.uniform(0, 1, (400, 2))
TENTHS = {"b": 0.1}


def estimator(family, regression):
    suffix = "Regressor" if regression else "Classifier"
    if family == "forest":
        return getattr(ensemble, "RandomForest" + suffix)(8, max_depth=7, random_state=0)
    if family == "deep forest":
        return getattr(ensemble, "ExtraTrees" + suffix)(5, min_samples_split=3, random_state=0)
    if family == "histogram":
        return getattr(ensemble, "HistGradientBoosting" + suffix)(max_iter=8, learning_rate=0.4)
    if family == "lightgbm":
        options = {"n_jobs": 1, "verbose": -1, "min_data_per_group": 5, "learning_rate": 0.4}
        return getattr(pytest.importorskip(family), "LGBM" + suffix)(n_estimators=8, **options)
    return getattr(pytest.importorskip("xgboost"), "XGB" + suffix)(n_estimators=8, n_jobs=1)


@cache
def compiled_for(family, n_classes):
    model = estimator(family, regression=not n_classes)
    if family in ("forest", "deep forest", "sparse xgboost"):
        steps = make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), ["kind", "grade"]),
            (StandardScaler(), ["b", "c"]),
            remainder="passthrough",
            sparse_threshold=family == "sparse xgboost",
        )
        model = make_pipeline(steps, model)
    cuts = np.quantile(VALUE, np.linspace(0, 1, n_classes + 1)[1:-1])
    return Compiled.of(model.fit(TABLE, np.digitize(VALUE, cuts) if n_classes else VALUE), TABLE)


def proved(found):
    return found.lower_bound == np.inf


def with_clearance(task, clearance):
    clearance = np.zeros(len(task)) + clearance
    return replace(task, requirement=replace(task.requirement, clearance=clearance))


def assert_optimal(compiled, task, tolerance=1e-6):
    found, least = compiled.search(task), compiled.brute_force(task)
    np.testing.assert_array_equal(found.solved, least < np.inf)
    assert compiled.accepts(task, found.codes)[found.solved].all()
    below_floor, value = task.objective.score(task.codes, found.codes).T
    np.testing.assert_allclose(value[found.solved], least[found.solved], atol=tolerance)
    assert not below_floor[found.solved].any()
    assert (found.lower_bound <= least).all()
    return found


GOALS = [
    (2, ClassGoal(0)),
    (2, ClassGoal(1)),
    (2, ClassGoal(1, 0.8)),
    (4, ClassGoal(0)),
    (4, ClassGoal(2)),
    (4, ClassGoal(3, 0.6)),
    (0, Range(low=2.5)),
    (0, Range(0.9, 1.0)),
]
PENALTIES = [None, Lp(0, 0.5), Lp(1 / 2, 1), Lp(2 / 3, 2), Lp(1, 1), LpBall(1, 2.2), LpBall(0, 2)]
RULES = [
    {},
    {"immutable": ["kind"], "increase_only": ["a", "grade"]},
    {"bounds": {"a": (1, 2)}, "costs": {"b": 3, "kind": 0.2}},
    {"allowed": {"kind": ["w", "z"], "a": [-3, 0, 2]}, "max_step": {"c": 1}},
]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["forest", "histogram", "sparse xgboost", "lightgbm"])
@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(GOALS),
    st.sampled_from(PENALTIES),
    st.sampled_from(RULES),
    st.integers(1, 5),
    st.integers(0, 390),
)
def test_the_answer_is_the_best_or_none_exists(family, goal, penalty, rules, max_changes, start):
    compiled, rules = compiled_for(family, goal[0]), Constraints(multiple_of=TENTHS, **rules)
    task = compiled.task(TABLE[start : start + 3], goal[1], max_changes, rules, penalty=penalty)
    found = assert_optimal(compiled, task)
    np.testing.assert_array_equal(proved(found), ~found.solved)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n_classes", "goal"), [(2, ClassGoal(1, 0.9)), (4, ClassGoal(1, 0.9)), (0, Range(3.0, 3.05))]
)
@pytest.mark.parametrize("max_changes", [2, 3, 5])
def test_trees_with_more_leaves_in_reach_than_a_word_has_bits(n_classes, goal, max_changes):
    """Few rows meet these goals, so most of each tree stays in reach."""
    compiled, rules = compiled_for("deep forest", n_classes), Constraints(multiple_of=TENTHS)
    assert len(compiled.trees.layout.nodes) > 5 * 100
    found = assert_optimal(compiled, compiled.task(TABLE[:10], goal, max_changes, rules))
    assert found.solved.any() and (found.lower_bound > -np.inf).all()


@pytest.mark.slow
def test_an_unseen_level_may_stay_or_be_left():
    compiled, rules = compiled_for("forest", 2), Constraints(multiple_of=TENTHS)
    tasks = [compiled.task(TABLE[:30].assign(kind="new"), ClassGoal(c), 2, rules) for c in (0, 1)]
    stays = np.concatenate([assert_optimal(compiled, task).codes[:, 3] < 0 for task in tasks])
    assert set(stays) == {True, False}


@dataclass
class Bowl:
    """A density that is a sum over features, so the search's model of it is exact."""

    centre: np.ndarray

    def log_density(self, points, factual_codes):
        return -((points - self.centre) ** 2).sum(axis=1) / 2


@pytest.mark.slow
@pytest.mark.parametrize("max_changes", [1, 2, 5])
@pytest.mark.parametrize("penalty", [None, Lp(0, 0.5), Lp(1, 0.5)])
def test_a_density_is_part_of_the_objective(penalty, max_changes):
    compiled, rules = compiled_for("histogram", 2), Constraints(multiple_of=TENTHS)
    bowl = Bowl(np.random.default_rng(1).normal(size=compiled.space.embedding.density_width))
    objective = {"penalty": penalty, "density": bowl, "weight": 2.0}
    assert_optimal(
        compiled, compiled.task(TABLE[:12], ClassGoal(1), max_changes, rules, **objective)
    )


def kde_of(compiled, goal):
    """A KDE on the goal's training rows, and the median of its log densities there."""
    codes = compiled.space.encode(compiled.train)[compiled.judge(compiled.train).meets(goal)]
    points = compiled.space.embedding.density_points(codes)
    mixture = Mixture(points, np.zeros(len(points)), 1.0)
    log_densities = mixture.evaluate(points)[0]
    by_level = LevelKernels(points, 0.0, 1.0, compiled.space.embedding)
    return MixtureDensity(mixture, mixture, log_densities, 3.0, by_level), np.median(log_densities)


def test_a_kdes_kernels_give_what_probes_measure():
    compiled = compiled_for("forest", 2)
    rows = TABLE[:20].assign(kind=["new", "v", "w", "x"] * 5)
    task = compiled.task(rows, ClassGoal(1), 2, density=kde_of(compiled, ClassGoal(1))[0])
    moves, elsewhere = task.box.choice_list, compiled.space.encode(compiled.train)[:20]
    numbers = np.flatnonzero(~compiled.space.embedding.is_category)
    far = elsewhere + 200 * compiled.space.embedding.scale * compiled.space.embedding.is_number
    for centres in (task.codes, elsewhere, far):
        quick, slow = density_surrogate(task, centres), DensitySurrogate(task, centres)
        assert type(quick) is not DensitySurrogate
        np.testing.assert_allclose(quick.level_gains(moves), slow.level_gains(moves), atol=1e-9)
        (curvature, slope), expected = quick.parabolas(numbers), slow.parabolas(numbers)
        np.testing.assert_allclose(curvature, expected[0], atol=5e-3)
        np.testing.assert_allclose(slope, expected[1], rtol=2e-2, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("with_floor", "share"), [(False, 0.95), (True, 0.75)])
def test_under_a_kde_most_answers_are_the_best(with_floor, share):
    compiled, rules = compiled_for("histogram", 2), Constraints(multiple_of=TENTHS)
    density, median = kde_of(compiled, ClassGoal(1))
    objective = {"floor": median} if with_floor else {"weight": 3.0}
    task = compiled.task(TABLE[:40], ClassGoal(1), 2, rules, density=density, **objective)
    below_floor, value = task.objective.score(task.codes, compiled.search(task).codes).T
    least = compiled.brute_force(task)
    possible = least < np.inf
    assert (below_floor[possible] == 0).mean() >= 0.95
    assert (value <= least + 0.05)[possible].mean() >= share


@pytest.mark.slow
@pytest.mark.parametrize("density", ["kde", "gmm", "knn", None])
def test_the_explainer_takes_this_path(density):
    model = estimator("histogram", regression=False).fit(TABLE, VALUE > 2)
    explainer = scfe.Explainer(model, density=density).fit(TABLE)
    result = explainer.explain(TABLE[:20], target=True)
    assert "trees" in explainer.search_
    assert result.valid.all()
    assert model.predict(result.counterfactuals).all()


def stump():
    return Compiled.of(DecisionTreeClassifier(max_depth=1).fit(SQUARE, SQUARE[:, 0] > 0.5), SQUARE)


def test_a_density_draws_a_number_past_the_edge_of_its_bin():
    compiled = stump()
    bowl = Bowl(compiled.space.embedding.points(np.array([[0.9, 0.5]]))[0])
    task = compiled.task([[0.3, 0.5]], ClassGoal(1), 1, density=bowl, weight=6.0)
    assert compiled.search(task).codes[0] == pytest.approx([(0.3 + 3 * 0.9) / 4, 0.5])


class Valley:
    """A density that is no sum over features: it is highest where two of them add up to 2."""

    def log_density(self, points, factual_codes):
        return -((points[:, 0] + points[:, 1] - 2) ** 2) / 2


def test_numbers_are_refined_inside_their_bins_by_the_true_objective():
    model = DecisionTreeClassifier(max_depth=2).fit(SQUARE, (SQUARE > 0.5).all(axis=1))
    compiled = Compiled.of(model, SQUARE)
    task = compiled.task([[0.45, 0.45]], ClassGoal(1), 2, density=Valley(), weight=1.0)
    grid = np.stack(np.meshgrid(*[np.linspace(0.45, 0.8, 400)] * 2), axis=2).reshape(-1, 2)
    grid = grid[model.predict(grid)]
    least = task.objective.score(task.codes.repeat(len(grid), axis=0), grid)[:, 1].min()
    assert task.objective.score(task.codes, compiled.search(task).codes)[0, 1] < 1.005 * least


@pytest.mark.parametrize(("floor", "expected"), [(-0.125, 0.5), (1.0, 0.0)])
def test_the_floor_is_met_at_least_cost_or_else_neared(floor, expected):
    compiled = stump()
    bowl = Bowl(compiled.space.embedding.points(np.array([[0.9, 0.5]]))[0])
    task = compiled.task([[0.3, 0.5]], ClassGoal(1), 1, density=bowl, floor=floor)
    gap = (0.9 - compiled.search(task).codes[0, 0]) / compiled.space.embedding.scale[0]
    assert expected - 0.02 <= gap <= (expected or 0.02)


class FixedCosts:
    def value(self, delta):
        return (delta != 0) @ np.array([3.0, 0.0, 1.0, 0.0, 0.2]) + np.abs(delta).sum(axis=1)


@pytest.mark.slow
def test_the_users_own_penalty_steers():
    compiled, rules = compiled_for("forest", 2), Constraints(multiple_of=TENTHS)
    assert_optimal(
        compiled, compiled.task(TABLE[:20], ClassGoal(1), 2, rules, penalty=FixedCosts())
    )


@pytest.mark.parametrize("unit", [1e-6, 1, 1e12])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_free_number_stops_just_past_the_threshold(unit, dtype):
    X = ((SQUARE + 3) * unit).astype(dtype)
    model = make_pipeline(StandardScaler(), DecisionTreeClassifier(max_depth=1))
    compiled = Compiled.of(model.fit(X, SQUARE[:, 0] > 0.5), X)
    task = compiled.task(X[SQUARE[:, 0] < 0.4][:3].astype(np.float32), ClassGoal(1), 1)
    codes = compiled.search(task).codes
    assert compiled.accepts(task, codes).all()
    assert (codes == codes.astype(np.float32)).all()
    codes[:, 0] -= 1e-5 * unit
    assert not compiled.accepts(task, codes).any()


def test_a_range_includes_its_ends():
    model = DecisionTreeRegressor().fit(SQUARE, 0.3 * (SQUARE[:, 0] > 0.5))
    compiled, top = Compiled.of(model, SQUARE), model.predict([[1, 1]])[0]
    assert compiled.search(compiled.task([[0.1, 0.1]], Range(low=top), 2)).solved[0]
    assert proved(compiled.search(compiled.task([[0.1, 0.1]], Range(low=top + 1e-9), 2)))[0]


def test_a_model_without_a_split():
    compiled = Compiled.of(DecisionTreeRegressor().fit(SQUARE, np.ones(400)), SQUARE)
    assert proved(compiled.search(compiled.task(SQUARE[:2], Range(low=2), 2))).all()


@cache
def all_needed(d):
    """A tree that says yes only when every feature is 1, so that no single change shows a gain."""
    X = np.vstack([np.ones((1, d)), 1 - np.eye(d), np.zeros((1, d))])
    return Compiled.of(DecisionTreeClassifier().fit(X, X.all(axis=1)), X)


@pytest.mark.parametrize("target_rows", [True, False])
def test_an_answer_that_needs_every_feature(target_rows):
    compiled = all_needed(30)
    task = compiled.task(np.zeros((1, 30)), ClassGoal(1), 30, target_rows=target_rows)
    assert compiled.search(task).codes[0] == pytest.approx(0.5, abs=1e-5)
    fewer = replace(task, rules=task.rules.with_cap(29))
    assert proved(compiled.search(fewer))[0]


@pytest.mark.slow
def test_an_answer_that_needs_many_small_gains():
    X = np.random.default_rng(2).integers(0, 2, (1500, 24))
    model = ensemble.HistGradientBoostingRegressor(max_iter=150, max_depth=2, learning_rate=0.5)
    compiled = Compiled.of(model.fit(X, X.sum(axis=1)), X)
    task = compiled.task(0 * X[:1], Range(low=17.5), 24, target_rows=False, penalty=Lp(0, 0.5))
    assert compiled.search(task).codes.sum() == 18


def test_a_search_that_was_cut_short_proves_nothing(monkeypatch):
    compiled = compiled_for("forest", 0)
    task = compiled.task(TABLE[:40], Range(0.9, 0.900001), 3)
    assert proved(compiled.search(task)).all()
    assert not proved(compiled.search(with_clearance(task, 3e-4))).any()
    late = compiled.search(replace(task, deadline=time.monotonic() - 1))
    assert not (proved(late) | late.solved).any()
    monkeypatch.setattr(kernel, "_EXACT_RANGE", (50, 50))
    assert not proved(compiled.search(task)).any()


def test_an_answer_depends_on_no_other_row_nor_on_threads(monkeypatch):
    compiled = compiled_for("forest", 4)
    task = compiled.task(TABLE[:60], ClassGoal(1), 5)
    monkeypatch.setattr(kernel, "_IMPROVE_RANGE", (300, 300))  # so that budgets run out
    together = compiled.search(task).codes
    monkeypatch.setattr(kernel, "_NODES_PER_CALL", 1000)
    order = np.random.default_rng(0).permutation(60)
    shuffled = compiled.search(replace(task.take(order), threads=3)).codes
    np.testing.assert_array_equal(shuffled, together[order])
    np.testing.assert_array_equal(compiled.search(task.take(order[:1])).codes, shuffled[:1])


@pytest.mark.slow
@pytest.mark.parametrize("family", ["forest", "histogram", "sparse xgboost", "lightgbm"])
@pytest.mark.parametrize(("n_classes", "goal"), [GOALS[1], GOALS[4], GOALS[6]])
def test_the_lower_bound_is_sound_and_tight(family, n_classes, goal):
    compiled, rules = compiled_for(family, n_classes), Constraints(multiple_of=TENTHS)
    task = compiled.task(TABLE[:16], goal, 2, rules, penalty=Lp(1 / 2, 0.3))
    bound, least = compiled.search(task).lower_bound, compiled.brute_force(task)
    assert (bound <= least).all()
    moved = (least > 0) & (least < np.inf)
    assert (bound >= 0.99 * least)[moved].mean() >= 0.8


@pytest.mark.slow
@pytest.mark.parametrize("max_changes", [1, 3, 5])
@pytest.mark.parametrize("family", ["forest", "histogram"])
def test_a_bound_on_an_answer_reaches_its_cost_or_else_the_ceiling(family, max_changes):
    compiled, rules = compiled_for(family, 4), Constraints(multiple_of=TENTHS)
    task = compiled.task(TABLE[:24], ClassGoal(3), max_changes, rules)
    least = compiled.brute_force(task)
    task, least = task.take(rows := np.flatnonzero((least > 0) & (least < np.inf))), least[rows]
    ceilings = least * np.resize([0.5, 0.98, 1.02, 3], len(rows))
    bounds = compiled.tree_search().lower_bounds(task, ceilings)
    expected = np.minimum(least, ceilings)
    assert (bounds <= expected).all()
    # A tie of a forest's votes, which rounding might have won, holds its bound down.
    assert (bounds >= 0.999 * expected).mean() >= (0.9 if family == "forest" else 1)


@pytest.mark.slow
@pytest.mark.parametrize("penalty", PENALTIES)
def test_the_kernels_costs_cap_and_ball_are_those_of_the_objective_and_rules(penalty):
    compiled = compiled_for("forest", 4)
    rules = Constraints(multiple_of=TENTHS, costs={"b": 3, "kind": 0.2})
    task = compiled.task(TABLE[:40], ClassGoal(3), 2, rules, penalty=penalty)
    inputs = kernel.KernelRows.of(compiled.trees, task, np.zeros(40), Memo())
    trees, costs = compiled.trees.margin_trees(task.goal), plain_costs(task)
    kept = kernel.run_kernel(compiled.trees, trees, task, inputs, costs, kernel.Shortlist(16, 50))
    rows, slots = np.nonzero(kept.costs < np.inf)
    old = task.codes[rows]
    new = np.where(kept.bins[rows, slots] >= 0, kept.codes[rows, slots], old)
    assert len(rows) > 40
    np.testing.assert_allclose(kept.costs[rows, slots], task.objective.evaluate(old, new)[0])
    assert not task.rules.excess(old, new).any()


def test_a_surrogate_objective_gives_no_lower_bound():
    compiled = compiled_for("forest", 2)
    for terms in ({"penalty": FixedCosts()}, {"density": Bowl(0.0), "weight": 1.0}):
        found = compiled.search(compiled.task(TABLE[:10], ClassGoal(1), 2, **terms))
        assert found.solved.all()
        assert (found.lower_bound == -np.inf).all()


STAIRS = np.arange(4.0).repeat(10)[:, None]


def test_proofs_cover_rows_that_only_float32_rounding_accepts():
    model = pytest.importorskip("xgboost").XGBRegressor(n_estimators=30, n_jobs=1)
    compiled = Compiled.of(model.fit(STAIRS, STAIRS[:, 0]), STAIRS)
    error = 4 * compiled.trees.leaf_sum.rounding
    second, top = model.predict([[2.0], [3.0]]).astype(float)
    task = compiled.task([[0.0]], Range(low=second + error), 1)
    found = compiled.search(task)
    assert found.codes[0, 0] == 3
    assert found.lower_bound[0] <= task.objective.evaluate(task.codes, np.array([[2.0]]))[0][0]
    assert not proved(compiled.search(compiled.task([[0.0]], Range(low=top + error), 1)))[0]
    assert proved(compiled.search(compiled.task([[0.0]], Range(low=top + 1e-3), 1)))[0]


def test_each_row_gets_its_own_clearance():
    values = np.array([0, 1.0001, 1.002, 2])[STAIRS[:, 0].astype(int)]
    compiled = Compiled.of(DecisionTreeRegressor().fit(STAIRS + 0.25, values), STAIRS + 0.25)
    task = with_clearance(compiled.task([[0.25]] * 3, Range(low=1), 1), [0, 3e-4, 5e-3])
    found = compiled.search(task)
    gaps = (found.codes[:, 0] - [0.75, 1.75, 2.75]) / compiled.space.embedding.scale
    np.testing.assert_allclose(gaps, [1e-6, 3.1e-5, 5.01e-4], rtol=0.15)
    np.testing.assert_array_equal(found.lower_bound > 0, [True, False, False])
    for row in range(3):
        assert compiled.search(task.take(np.array([row]))).codes[0] == found.codes[row]


@pytest.mark.parametrize("clearance", [3e-4, 5e-3])
def test_a_clearance_that_no_leaf_gives_does_not_lose_the_row(clearance):
    compiled = Compiled.of(DecisionTreeRegressor().fit(STAIRS, STAIRS[:, 0]), STAIRS)
    task = compiled.task([[0.0]], Range(low=3 - 1e-9), 1)
    assert compiled.search(with_clearance(task, clearance)).codes[0, 0] > 2.5
    on_the_boundary = compiled.task([[0.0]], Range(low=3), 1)
    assert not compiled.search(with_clearance(on_the_boundary, clearance)).solved[0]
