"""The Explainer's promises, on the gradient path."""

import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support.problems import (
    SPREADS,
    OwnDensity,
    OwnModel,
    OwnPenalty,
    classifier,
    fit_quietly,
    scaled,
    table,
)

import scfe
from scfe import Constraints, Lp, LpBall, Range

pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.usefixtures("shared_forms"),
]
X, y = table()
LINEAR, NETWORK = classifier(), classifier("relu")
ROWS = X[(LINEAR.predict(X) == 0) & (NETWORK.predict(X) == 0)][:20]
ARRAYS = ("counterfactuals", "status", "probability", "n_changes", "distance", "plausibility")


def fitted(model=NETWORK, **options):
    return scfe.Explainer(model, **options).fit(X)


def assert_same(ours, theirs):
    for name in ARRAYS:
        if name == "probability":  # the model's own, through BLAS
            assert_allclose(ours.probability, theirs.probability)
        else:
            assert_array_equal(getattr(ours, name), getattr(theirs, name))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["linear", "identity", "relu", "tanh", "logistic"])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("threshold", [None, 0.6])
def test_each_row_gets_its_own_target(kind, n_classes, threshold):
    model, rows, targets = classifier(kind, n_classes), X[:24], np.arange(24) % n_classes
    explainer = fitted(model, threshold=threshold)
    result = explainer.explain(rows, targets)
    assert explainer.search_.startswith("gradient")
    assert result.valid.all()
    assert_array_equal(result.target, targets)
    alone = np.vstack([model.predict_proba(row[None]) for row in result.counterfactuals])
    assert_array_equal(alone.argmax(axis=1), targets)
    assert_allclose(result.probability, alone[range(24), targets])
    assert (alone[range(24), targets] >= (threshold or 0)).all()
    before = model.predict_proba(rows)
    met = (before.argmax(axis=1) == targets) & (before[range(24), targets] >= (threshold or 0))
    assert_array_equal(result.status, np.where(met, "already", "found"))
    assert_array_equal(result.n_changes, (result.counterfactuals != rows).sum(axis=1))
    assert_array_equal(result.n_changes == 0, met)


def test_no_target_means_the_likeliest_other_label():
    labels = np.array(["low", "mid", "top"])[table(n_classes=3)[1]]
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, labels)
    result = scfe.Explainer(model).fit(X, labels).explain(X[:20])
    assert_array_equal(result.target, model.classes_[model.predict_proba(X[:20]).argsort()[:, -2]])
    assert_array_equal(model.predict(result.counterfactuals), result.target)


def test_a_threshold_below_one_half_is_all_that_counts():
    result = fitted(LINEAR, threshold=0.2, density=None).explain(ROWS, 1)
    assert_allclose(result.probability[result.status == "found"], 0.2, atol=1e-3)
    assert_array_equal(result.status == "already", LINEAR.predict_proba(ROWS)[:, 1] >= 0.2)


@pytest.mark.parametrize(
    ("scale", "units"),
    [
        ("std", X.std(axis=0)),
        ("range", np.ptp(X, axis=0)),
        ("mad", np.median(np.abs(X - np.median(X, axis=0)), axis=0)),
        (None, 1),
        ([1, 2, 3, 4], [1, 2, 3, 4]),
    ],
)
def test_distance_is_in_scaled_units_times_costs(scale, units):
    result = fitted(scale=scale, constraints=Constraints(costs={0: 2})).explain(ROWS, 1)
    assert result.valid.all()
    delta = (result.counterfactuals - ROWS) / units * [2, 1, 1, 1]
    assert_allclose(result.distance, np.linalg.norm(delta, axis=1))


@cache
def model_in(unit):
    return make_pipeline(StandardScaler(), LogisticRegression()).fit(scaled(X) * unit, y)


@cache
def distances_in(unit, scale, density):
    rows = scaled(X) * unit
    explainer = scfe.Explainer(model_in(unit), scale=scale, density=density).fit(rows, y)
    return explainer.explain(rows[:10]).distance


@pytest.mark.slow
@pytest.mark.parametrize("unit", [2.0**-100, 2.0**-20, 2.0**20, 2.0**100])
@pytest.mark.parametrize("scale", ["std", None])
@pytest.mark.parametrize("density", ["kde", "gmm", "knn", None])
def test_answers_do_not_depend_on_the_unit(unit, scale, density):
    distances = distances_in(unit, scale, density) / (1 if scale else unit)
    assert_allclose(distances, distances_in(1, scale, density), rtol=0.02)


@pytest.mark.parametrize("distance", [1e2, 1e5, 1e9])
def test_a_far_outlier_gets_an_answer_and_spoils_no_other(distance):
    rows, explainer = ROWS.copy(), fitted(LINEAR, max_changes=2)
    rows[0, 0] = -distance
    result = explainer.explain(rows, 1)
    assert result.valid.all()
    assert_same(result[1:], explainer.explain(ROWS[1:], 1))


def test_the_default_penalty_is_sparse_and_is_off_under_a_cap():
    assert 1 <= fitted().explain(ROWS, 1).n_changes.mean() <= 3
    free = fitted(penalty=None, prune=False).explain(ROWS, 1)
    assert (free.n_changes == 4).all()
    assert_same(fitted(max_changes=99).explain(ROWS, 1), free)


@pytest.mark.slow
def test_the_users_own_prox_is_kept_to_grids():
    explainer = fitted(penalty=OwnPenalty(), constraints=Constraints(multiple_of={0: 1}))
    assert explainer.search_.startswith("gradient")
    result = explainer.explain(ROWS[:3], 1)
    new = result.counterfactuals[:, 0]
    assert result.valid.all() and ((new % 1 == 0) | (new == ROWS[:3, 0])).all()


@pytest.mark.parametrize("weight", [1e3, 1e6])
def test_a_steep_price_on_changes_still_leaves_the_distance_to_decide(weight):
    result = fitted(LINEAR, density=None, penalty=Lp(0, weight)).explain(ROWS, 1)
    single = fitted(LINEAR, density=None, max_changes=1).explain(ROWS, 1)
    assert_allclose(result.distance[single.valid], single.distance[single.valid], rtol=0.01)


def test_an_l0_ball_is_a_cap():
    capped = fitted(max_changes=2).explain(ROWS, 1)
    assert_same(fitted(penalty=LpBall(0, 2.5)).explain(ROWS, 1), capped)


@pytest.mark.slow
@pytest.mark.parametrize("density", ["kde", "gmm", scfe.GMM(2, "full"), OwnDensity()])
def test_a_density_draws_answers_in_and_a_floor_holds_them(density):
    def explain(**options):
        return fitted(max_changes=2, density=density, **options).explain(ROWS, 1)

    bare, pulled = explain(density_weight=0), explain()
    assert pulled.plausibility.mean() > bare.plausibility.mean()
    assert pulled.distance.mean() > bare.distance.mean()
    floored = explain(density_weight=0, min_plausibility=0.8)
    assert set(floored.status) == {"found", "implausible"}
    assert_array_equal(floored.status == "found", floored.plausibility >= 0.8)
    assert floored.valid.all()
    assert (floored.plausibility >= np.minimum(pulled.plausibility, 0.8) - 0.02).all()


@pytest.mark.parametrize("density", ["knn", None])
def test_plausibility_needs_a_true_density(density):
    assert np.isnan(fitted(density=density).explain(ROWS, 1).plausibility).all()


@pytest.mark.slow
@pytest.mark.parametrize("floor", [None, 0.5])
def test_fewest_is_the_lowest_cap_that_works(floor):
    steps = Constraints(max_step=dict(enumerate(1.2 * SPREADS)))
    options = {"constraints": steps, "min_plausibility": floor}
    result = fitted(max_changes="fewest", **options).explain(ROWS, 1)
    works = np.array(
        [fitted(max_changes=m, **options).explain(ROWS, 1).status == "found" for m in range(5)]
    )
    found = works.any(axis=0)
    assert_array_equal(result.status == "found", found)
    assert_array_equal(result.n_changes[found], works.argmax(axis=0)[found])
    assert len(set(result.n_changes[found])) > 1


@pytest.mark.slow
@pytest.mark.parametrize("m", [1, 2, 4])
def test_infeasible_is_proved_for_a_linear_model_and_claimed_for_no_other(m):
    rules = Constraints(bounds=(-1e4, 1e4), max_step=dict(enumerate(0.5 * X.std(axis=0))))
    reach = 0.5 * np.sort(np.abs(LINEAR[-1].coef_[0]))[-m:].sum()
    result = fitted(LINEAR, max_changes=m, constraints=rules).explain(ROWS, 1)
    lost = LINEAR.decision_function(ROWS) + reach < 0
    assert 0 < lost.sum() < len(ROWS)
    assert_array_equal(result.status, np.where(lost, "infeasible", "found"))
    assert_array_equal(result.counterfactuals[lost], ROWS[lost])
    assert np.isnan(result.distance[lost]).all()
    unproved = fitted(max_changes=m, constraints=rules).explain(ROWS, 1)
    assert set(unproved.status) == {"found", "not_found"}


@pytest.mark.parametrize(
    "options",
    [
        {"max_changes": 0},
        {"constraints": Constraints(immutable=range(4))},
        {"constraints": Constraints(immutable=[0], bounds={0: (50, 60)})},
        {"constraints": Constraints(decrease_only=[0], bounds={0: (50, 60)})},
        {"constraints": Constraints(bounds=(500, 600)), "max_changes": 3},
    ],
)
def test_constraints_that_leave_no_move_are_a_proof(options):
    assert set(fitted(**options).explain(ROWS, 1).status) == {"infeasible"}


def test_bounds_move_even_a_row_that_has_the_target():
    rows = X[(LINEAR.predict(X) == 1) & (X[:, 0] < 3)][:9]
    rules = Constraints(bounds={0: (3, None)})
    result = fitted(LINEAR, density=None).explain(rows, 1, constraints=rules)
    assert set(result.status) == {"found"}
    assert_array_equal(result.counterfactuals, np.maximum(rows, [3, -np.inf, -np.inf, -np.inf]))


def test_constraints_of_a_call_go_on_top_and_do_not_last():
    explainer = fitted(constraints=Constraints(immutable=[0], max_step={1: 9}, costs={2: 5}))
    before = explainer.explain(ROWS, 1)
    both = Constraints(immutable=[0, 3], max_step={1: 9}, costs={2: 0.5})
    extra = Constraints(immutable=[3], max_step={1: 99}, costs={2: 0.5})
    assert_same(
        explainer.explain(ROWS, 1, constraints=extra), fitted(constraints=both).explain(ROWS, 1)
    )
    assert_same(explainer.explain(ROWS, 1), before)


@pytest.mark.slow
@pytest.mark.parametrize(
    "last", [LinearRegression(), MLPRegressor(solver="lbfgs", max_iter=30, random_state=0)]
)
@pytest.mark.parametrize(
    "goal", [Range(1300), Range(high=800), Range(1100, 1200), Range(990, 990.01)]
)
def test_regression(last, goal):
    values = scaled(X) @ [1, -1, 0.5, 0] * 200 + 800
    model = fit_quietly(make_pipeline(StandardScaler(), last), X, values)
    explainer = fitted(model, max_changes=3, density="kde" if goal.high - goal.low > 1 else None)
    result = explainer.explain(X[:20], goal)
    assert explainer.search_.startswith("gradient")
    predictions = model.predict(result.counterfactuals)
    assert ((goal.low <= predictions) & (predictions <= goal.high)).all()
    assert result.valid.all()
    with pytest.raises(ValueError, match="Range"):
        explainer.explain(X[:2])


def test_a_target_without_training_rows_warns_or_refuses_a_floor():
    with pytest.warns(UserWarning, match="No training row"):
        scfe.Explainer(LINEAR).fit(ROWS).explain(ROWS, 1)
    with pytest.raises(ValueError, match="min_plausibility"):
        scfe.Explainer(LINEAR, min_plausibility=0.1).fit(ROWS).explain(ROWS, 1)


@pytest.mark.slow
@pytest.mark.parametrize("max_changes", [1, 2, None, "fewest"])
def test_alternatives_change_other_features(max_changes):
    explainer = fitted(max_changes=max_changes)
    result = explainer.explain(ROWS, 1, n_counterfactuals=6)
    assert_same(result, explainer.explain(ROWS, 1))
    assert len(result.alternatives) == 5
    assert result.alternatives[0].valid.mean() > 0.8
    for i, row in enumerate(ROWS):
        answers = [r.counterfactuals[i] for r in (result, *result.alternatives) if r.valid[i]]
        assert len({tuple(answer != row) for answer in answers}) == len(answers)
        assert not answers or NETWORK.predict(answers).all()
    if max_changes == 1:
        assert set(result.alternatives[3].status) == {"not_found"}
        single = [Constraints(immutable=set(range(4)) - {j}) for j in range(4)]
        exist = sum(explainer.explain(ROWS, 1, constraints=c).valid for c in single)
        assert_array_equal(sum(r.valid for r in (result, *result.alternatives)), exist)


def test_time_limit_keeps_the_best_so_far(monkeypatch):
    """On a clock that ticks with each of the model's gradients."""
    model, ticks = OwnModel(), []
    gradients = model.margin_and_grad
    model.margin_and_grad = lambda *arguments: ticks.append(1) or gradients(*arguments)
    explainer, rows = fitted(model), X[model.margin(X) < 0][:20]
    monkeypatch.setattr(time, "monotonic", lambda: len(ticks))
    explainer.explain(rows, "yes")
    unhurried = len(ticks)
    ticks.clear()
    result = explainer.explain(rows, "yes", time_limit=8)
    assert len(ticks) < 16 < unhurried
    assert result.valid.any()
    assert_array_equal(result.valid, model.margin(result.counterfactuals) > 0)
    assert set(result.status) <= {"found", "not_found"}


@pytest.mark.slow
@pytest.mark.parametrize("lie", [0.01, 1, 100])
def test_the_last_check_refuses_a_margin_that_lies(lie):
    model = OwnModel(lie)
    rows = X[model.margin(X) < 0][:10]
    result = fitted(model, density=None).explain(rows, "yes")
    assert_array_equal(result.valid, model.predict(result.counterfactuals) == "yes")
    assert_array_equal(result.counterfactuals[~result.valid], rows[~result.valid])
    assert set(result.status) <= {"found", "not_found"}
    assert lie > 0.01 or result.valid.all()


@pytest.mark.slow
@pytest.mark.parametrize("budget", [60, 300])
@pytest.mark.parametrize(
    ("options", "count"), [({}, 1), ({"max_changes": "fewest"}, 1), ({"min_plausibility": 0.3}, 3)]
)
def test_max_model_calls_is_kept(budget, options, count):
    sent = []

    def model(rows):
        sent.append(len(rows))
        return LINEAR.predict_proba(rows)

    explainer = fitted(model, max_model_calls=budget, **options)
    for row in ROWS[:3]:
        sent.clear()
        explainer.explain(row, 1, n_counterfactuals=count)
        assert 1 < sum(sent) <= budget


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_changes": "fewest", "density": "gmm", "min_plausibility": 0.3},
        {"penalty": LpBall(1 / 2, 3), "density": "knn"},
        {"constraints": Constraints(multiple_of={0: 0.5, 3: 1}, allowed={1: [20, 50, 80]})},
        {"penalty": OwnPenalty(), "density": OwnDensity()},
    ],
    ids=["default", "fewest", "ball", "grids", "own"],
)
def test_the_same_answer_in_any_batch_order_thread_count_and_copy(options, monkeypatch):
    explainer, rows = fitted(n_threads=1, **options), X[:70]
    whole, order = explainer.explain(rows), np.random.default_rng(0).permutation(70)
    assert_same(explainer.explain(rows[order]), whole[order])
    for i in range(0, 70, 9):
        assert_same(explainer.explain(rows[i]), whole[i : i + 1])
    assert_same(pickle.loads(pickle.dumps(explainer)).explain(rows), whole)
    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(explainer.explain, [rows] * 2):
            assert_same(result, whole)
    monkeypatch.setattr("scfe._solver.dispatch._LEAST_PARALLEL_WORK", 0)
    assert_same(clone(explainer).set_params(n_threads=2).fit(X).explain(rows), whole)


def test_a_batch_of_several_blocks_keeps_its_order_and_row_numbers():
    explainer, rows = fitted(LINEAR, density=None), np.tile(X, (20, 1))
    assert_same(explainer.explain(rows)[-len(X) :], explainer.explain(X))
    rows[4700, 2] = np.inf
    with pytest.raises(ValueError, match=r"4,?700"):
        explainer.explain(rows)


def test_scikit_learns_conventions():
    model = pickle.loads(pickle.dumps(NETWORK))
    stored, explainer = pickle.dumps(model), scfe.Explainer(model, density=scfe.KDE(0.5))
    with pytest.raises(NotFittedError):
        explainer.explain(ROWS)
    assert not [name for name in vars(explainer) if name.endswith("_")]
    assert explainer.fit(X, y) is explainer
    result = explainer.explain(ROWS)
    assert pickle.dumps(model) == stored
    assert not hasattr(explainer.density, "bandwidth_")
    assert explainer.get_params()["density__bandwidth"] == 0.5
    assert not hasattr(clone(explainer), "search_")
    assert_same(explainer.set_params(density__bandwidth=9, max_changes=1).explain(ROWS), result)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "layout",
    [np.asfortranarray, lambda a: np.repeat(a, 2, 1)[:, ::2], lambda a: a[:1], lambda a: a[:0]],
)
def test_any_layout_and_any_length(dtype, layout):
    rows, explainer = layout(ROWS.astype(dtype)), fitted()
    rows.flags.writeable = False
    result = explainer.explain(rows, 1, n_counterfactuals=2)
    assert (result.counterfactuals.shape, result.counterfactuals.dtype) == (rows.shape, dtype)
    assert_same(result, explainer.explain(ROWS.astype(dtype), 1)[: len(rows)])
    assert not np.shares_memory(result.factuals, rows)


def test_progress_shows_a_bar_only_when_asked(capsys):
    fitted().explain(ROWS)
    assert capsys.readouterr() == ("", "")
    fitted().explain(ROWS, progress=True)
    assert "20/20" in capsys.readouterr().err


BAD_OPTIONS = {
    "max_changes": [-1, 1.5, "few", True],
    "penalty": ["l1", 1, Lp],
    "density": ["kernel", 3, scfe.KDE],
    "density_weight": [-1, np.nan, "big"],
    "min_plausibility": [-0.1, 5],
    "threshold": [0, 1.5, "high"],
    "scale": ["z", [1, 2], [1, 1, 0, 1]],
    "constraints": [{"immutable": [0]}],
    "model_output": ["odds"],
    "max_model_calls": [0, "many"],
    "n_threads": [0, 10**9],
    "random_state": [-1, 0.5],
}


@pytest.mark.parametrize(("name", "value"), [(k, v) for k in BAD_OPTIONS for v in BAD_OPTIONS[k]])
def test_a_bad_option_is_named_by_fit(name, value):
    explainer = scfe.Explainer(LINEAR, **{name: value})
    with pytest.raises((ValueError, TypeError), match=name):
        explainer.fit(X)


def spoilt(value):
    rows = ROWS.copy()
    rows[7, 2] = value
    return rows


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: fitted(LogisticRegression()), "fit"),
        (lambda e: fitted("model.pkl"), "model"),
        (lambda e: fitted(RidgeClassifier().fit(X, y), threshold=0.7), "threshold"),
        (lambda e: fitted(density="knn", min_plausibility=0.1), "min_plausibility"),
        (lambda e: fitted(constraints=Constraints(immutable=["age"])), "age"),
        (lambda e: fitted(constraints=Constraints(bounds={0: (2, 1)})), "bounds"),
        (lambda e: e.fit(X[:0]), "row"),
        (lambda e: e.fit(X[:, :3]), "3"),
        (lambda e: e.fit(X, y[:5]), "y has shape"),
        (lambda e: e.fit(X, y + 1), "y holds 2"),
        (lambda e: e.explain(ROWS[:, :3]), "3"),
        (lambda e: e.explain(spoilt(-np.inf)), "[Rr]ow 7"),
        (lambda e: e.explain(spoilt(np.nan)), "[Rr]ow 7"),
        (lambda e: e.explain(ROWS, "yes"), "'yes'.*0, 1"),
        (lambda e: e.explain(ROWS, [0, 1]), "target has shape"),
        (lambda e: e.explain(ROWS, Range(1)), "classifier"),
        (lambda e: e.explain(ROWS, n_counterfactuals=0), "n_counterfactuals"),
        (lambda e: e.explain(ROWS, n_counterfactuals=10**6), "n_counterfactuals"),
        (lambda e: e.explain(ROWS, time_limit=-1), "time_limit"),
        (lambda e: e.explain(ROWS, constraints=[0]), "constraints"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(fitted())
