"""Small searches that reach every branch of src/apg, in both precisions."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from support import references
from support.problems import classifier, gradient_alone, refused, scaled, table
from support.references import POWERS
from support.tasks import accepts

import scfe
from scfe import Constraints, Lp, LpBall
from scfe._search.gradient import search
from scfe._search.gradient.axes import Axes
from scfe._search.gradient.search import GradientSearch
from scfe._solver.apg import descend
from scfe._solver.restarts import restart_search
from scfe._solver.runs import Starts
from scfe._solver.steps import Step, StepKind

pytestmark = pytest.mark.usefixtures("shared_forms")
X, y = table()
WIDE = Constraints(bounds=(-1e4, 1e4))
KINDS = {
    "numbers": Constraints(),
    "grids": Constraints(multiple_of={0: 0.25, 1: 5}),
    "levels": Constraints(allowed={0: [0, 2, 3, 4], 3: [4, 12]}, bounds={2: (0.05, 0.2)}),
}


@pytest.fixture(autouse=True)
def precision(dtype, monkeypatch):
    single = dtype is np.float32
    monkeypatch.setattr(search, "suits_single", lambda task, *_: np.full(len(task), single))


@pytest.fixture(autouse=True)
def no_fallback(monkeypatch):
    """Otherwise the black-box search would mend what the gradient search gets wrong."""
    monkeypatch.setattr("scfe._engine.routes.SEARCHES", (GradientSearch,))


def explain(model, rows, script=None, **options):
    explainer = scfe.Explainer(model, prune=False, **options).fit(X, y)
    if script is not None:
        gradient_alone(explainer, script)
    return explainer.explain(rows, target=1)


@pytest.mark.slow
@pytest.mark.parametrize("m", [1, 2, 4])
def test_a_linear_model_gets_the_closed_form(m):
    """On the m steepest features, δ = −margin·w/‖w‖²."""
    model = classifier()
    rows, w = refused(model), model[-1].coef_[0]
    w = np.where(np.abs(w) >= np.sort(np.abs(w))[-m], w, 0)
    result = explain(model, rows, max_changes=m, density=None, constraints=WIDE)
    expected = -model.decision_function(rows)[:, None] * w / (w @ w)
    assert_allclose(scaled(result.counterfactuals - rows), expected, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("m", [5, 20])
def test_a_wide_table_changes_its_steepest_features(m):
    rows = np.random.default_rng(0).normal(size=(200, 70))
    model = LogisticRegression().fit(rows, rows[:, :30].sum(axis=1) > 0)
    options = {"max_changes": m, "density": None, "scale": None, "constraints": WIDE}
    result = scfe.Explainer(model, **options).fit(rows).explain(rows[:9])
    steepness = np.linalg.norm(np.sort(np.abs(model.coef_[0]))[-m:])
    expected = np.abs(model.decision_function(rows[:9])) / steepness
    assert_allclose(result.distance, expected, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("penalty", "floor"),
    [*((Lp(p, 0.5), None) for p in POWERS), (LpBall(2 / 3, 4), None), (LpBall(1, 5), 0.3)],
)
def test_the_search_alone_meets_every_constraint(kind, penalty, floor, monkeypatch):
    """No answer may need the retries that follow a failed last check."""
    attempts, search = [], GradientSearch.__call__
    monkeypatch.setattr(
        GradientSearch,
        "__call__",
        lambda s, task: attempts.append(task.requirement.clearance.any()) or search(s, task),
    )
    model = classifier("relu")
    options = {"penalty": penalty, "min_plausibility": floor, "constraints": KINDS[kind]}
    result = explain(model, refused(model, 9), max_changes=3, **options)
    assert (result.status == "found").all()
    assert model.predict(result.counterfactuals).all()
    assert not any(attempts)


@cache
def coded_problem(n_continuous, cut):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 4, (200, 3))
    rows = np.column_stack([codes, rng.normal(1.5, 1, (200, n_continuous))])
    labels = (rows.sum(axis=1) > cut).astype(int)
    return rows, labels, LogisticRegression().fit(rows, labels)


@pytest.mark.slow
@pytest.mark.parametrize("density", ["kde", "knn", scfe.GMM(2, "full")])
@pytest.mark.parametrize("penalty", [None, LpBall(1, 6)])
def test_categories_and_ordinals(density, penalty):
    codes, labels, model = coded_problem(0, 4)
    explainer = scfe.Explainer(
        model,
        density=density,
        penalty=penalty,
        min_plausibility=None if density == "knn" else 0.1,
        categorical=[0],
        ordinal={1: [0, 1, 2, 3]},
        integer=[2],
    )
    answers = explainer.fit(codes, labels).explain(codes[labels == 0][:9], 1).counterfactuals
    assert model.predict(answers).all()
    assert np.isin(answers, range(4)).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["numbers", "levels"])
@pytest.mark.parametrize(
    "step",
    [
        Step(StepKind.LOGISTIC, momentum=1),
        Step(StepKind.HINGE, length=0.2),
        Step(StepKind.ADAPTIVE_GAMMA, length=0.3, memory=0.5, growth=1.1),
    ],
    ids=lambda step: step.kind.name,
)
def test_each_kind_of_step_for_a_given_gamma_finds_valid_rows(kind, step):
    def script(runs):
        starts = Starts(np.arange(9), np.zeros((1, 9, 4)), gamma=20.0)
        runs.run(starts, [step] * 60)

    model = classifier("tanh")
    result = explain(model, refused(model, 9), script, max_changes=3, constraints=KINDS[kind])
    assert model.predict(result.counterfactuals).all()


@pytest.mark.slow
@pytest.mark.parametrize(("p", "weight", "m"), [(0, 0, 2), *((p, 0.3, 4) for p in POWERS)])
def test_with_fixed_gamma_the_objective_falls_to_a_fixed_point(dtype, p, weight, m):
    model, gamma, tau, path, state = classifier("tanh"), 4.0, 1.5, [], {}
    rows = refused(model, 9)

    def script(runs):
        n, zeros = len(rows), np.zeros(rows.shape)
        tiles = runs.initialise(Starts(np.arange(n), zeros[None], gamma=gamma))
        step = Step(StepKind.LOGISTIC, momentum=1)
        for _ in range(150):
            descend(tiles, runs.compiled.terms, runs.compiled.stepper, [step])
            path.append(tiles.read("kept").astype(float))
        state.update(loss_curvature=tiles.read("loss_curvature"), batch=runs.batch)

    def smooth(delta):
        loss = -np.log(model.predict_proba(rows + delta * X.std(axis=0))[:, 1])
        log_density = references.log_kde(scaled(rows) + delta, scaled(X[y == 1]), 1.0)
        return (delta**2).sum(axis=1) + gamma * loss - tau * log_density

    options = {"density": scfe.KDE(1.0), "density_weight": tau, "penalty": Lp(p, weight)}
    explain(model, rows, script, max_changes=m, **options)
    del path[40:-1]  # by then the steps are too short to tell
    values = [smooth(delta) + weight * references.raised(delta, p).sum(axis=1) for delta in path]
    assert np.diff(values, axis=0).max() < 500 * np.finfo(dtype).eps
    assert (values[-1] < values[0]).all()

    delta, lipschitz = path[-1], 2 + tau + state["loss_curvature"].astype(float)
    z = delta - references.finite_differences(smooth, delta) / lipschitz
    for i, box in enumerate(zip(state["batch"].lower, state["batch"].upper, strict=True)):
        again = scfe.prox.project_l0(z[i], m, *box, p=p, weight=weight / lipschitz[i, 0])
        assert_allclose(again, delta[i], atol=5e-3 if dtype is np.float32 else 2e-5)


def mixed_search(**options):
    """After a search on a category, an ordinal, a whole number and two continuous numbers."""
    rows, labels, model = coded_problem(2, 7.5)
    explainer = scfe.Explainer(
        model,
        categorical=[0],
        ordinal={1: [0, 1, 2, 3]},
        integer=[2],
        constraints=Constraints(costs={0: 0.5, 1: 0.7, 3: 2}),
        **options,
    ).fit(rows, labels)
    scripted = gradient_alone(explainer, restart_search, needs_objective=True)
    explainer.explain(rows[rows.sum(axis=1) < 7][:40], 1)
    return scripted.tasks[0], scripted.runs[0]


def codes_after(task, runs, delta):
    axes = Axes(task.objective.embedding, task.box.domain)
    return axes.moved(task.codes, task.box, runs.batch, delta, runs.compiled.dtype == np.float32)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        *({"penalty": Lp(p, 0.7), "density": None} for p in POWERS),
        *({"density": density} for density in ("kde", "gmm", "knn")),
        {"min_plausibility": 0.9, "max_changes": 2},
    ],
    ids=str,
)
def test_the_kernels_score_is_the_objectives(dtype, options):
    task, runs = mixed_search(**options)
    codes, solved = codes_after(task, runs, runs.best), runs.has_valid
    assert (codes != task.codes).any(axis=0).sum() >= 4
    below_floor, value = task.objective.score(task.codes[solved], codes[solved]).T
    assert_allclose(runs.score[solved, 1], value, rtol=1e3 * np.finfo(dtype).eps, atol=1e-9)
    assert_allclose(runs.score[solved, 0], below_floor, atol=5e-4)  # the floor's clearance
    assert below_floor.any() == ("min_plausibility" in options)


@pytest.mark.parametrize(
    ("needs_objective", "floor", "is_bound"),
    [(False, None, True), (True, None, False), (False, 0.1, False)],
)
def test_a_step_that_keeps_its_bound_leaves_that_for_the_density(needs_objective, floor, is_bound):
    model, seen = classifier("tanh"), []

    def script(runs):
        tiles = runs.initialise(Starts(np.arange(9), np.full((1, 9, 4), 0.1)))
        stepper, evaluate = runs.compiled.stepper, Step(StepKind.EVALUATE)
        for schedule in [evaluate], [Step(keeps_bound=True), evaluate], [evaluate]:
            descend(tiles, runs.compiled.terms, stepper, schedule)
            seen.append([tiles.read(name) for name in ("point", "log_density", "log_density_grad")])

    explainer = scfe.Explainer(model, density=scfe.KDE(0.5), min_plausibility=floor).fit(X, y)
    gradient_alone(explainer, script, needs_objective=needs_objective)
    explainer.explain(refused(model, 9), 1)
    (start, value, slope), (end, *kept), (_, *true) = seen[:3]
    move, curvature = end - start, 1 / 0.5**2
    rise = (move * (slope - curvature / 2 * move)).sum(axis=1, keepdims=True)
    bound = value + rise, slope - curvature * move
    assert (bound[0] < true[0] - 1e-3).all()
    for ours, expected in zip(kept, bound if is_bound else true, strict=True):
        assert_allclose(ours, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("p", POWERS[1:])
def test_the_kernels_ball_is_the_rules(p):
    task, runs = mixed_search(penalty=LpBall(p, 5), density=None)
    upper, rng = runs.batch.upper, np.random.default_rng(1)
    delta = upper * rng.random(upper.shape) ** 0.3
    delta[:, :2] = upper[:, :2]
    delta[:, 2] = 0
    codes = codes_after(task, runs, delta)
    accepted = accepts(task, codes)
    inside = task.rules.joint_excess(task.codes, codes)[accepted] == 0
    results = runs.run(Starts(np.arange(len(task)), delta[None]), [Step(StepKind.EVALUATE)])
    assert 0 < inside.sum() < len(inside)
    assert_array_equal(np.isfinite(results.value[0, accepted]), inside)


@pytest.mark.slow
@pytest.mark.parametrize("m", [1, 2, 3, 4])
def test_the_kernels_cap_is_the_rules(m):
    task, runs = mixed_search(max_changes=m, density=None)
    codes = codes_after(task, runs, runs.best)
    assert not task.rules.excess(task.codes, codes).any()
    assert task.rules.with_cap(m - 1).excess(task.codes, codes).any()
