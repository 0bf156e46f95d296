"""Small searches that reach every branch of src/apg, in both precisions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from support import twins
from support.problems import classifier, refused, scaled, table
from support.twins import POWERS

import scfe
from scfe import Constraints, Lp, LpBall
from scfe._search.gradient import search
from scfe._search.gradient.apg import Rule, Step, descend
from scfe._search.gradient.leads import Starts
from scfe._search.gradient.search import GradientSearch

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


def explain(model, rows, strategy=None, **options):
    explainer = scfe.Explainer(model, **options).fit(X, y)
    if strategy is not None:
        explainer._fitted.searches[0]._strategy = strategy
    return explainer.explain(rows, target=1)


@pytest.mark.parametrize("m", [1, 2, 4])
def test_a_linear_model_gets_the_closed_form(m):
    """On the m steepest features, δ = −margin·w/‖w‖²."""
    model = classifier()
    rows, w = refused(model), model[-1].coef_[0]
    w = np.where(np.abs(w) >= np.sort(np.abs(w))[-m], w, 0)
    result = explain(model, rows, max_changes=m, density=None, constraints=WIDE)
    expected = -model.decision_function(rows)[:, None] * w / (w @ w)
    assert_allclose(scaled(result.counterfactuals - rows), expected, atol=2e-3)


@pytest.mark.parametrize("m", [5, 20])
def test_a_wide_table_changes_its_steepest_features(m):
    rows = np.random.default_rng(0).normal(size=(200, 70))
    model = LogisticRegression().fit(rows, rows[:, :30].sum(axis=1) > 0)
    options = {"max_changes": m, "density": None, "scale": None, "constraints": WIDE}
    result = scfe.Explainer(model, **options).fit(rows).explain(rows[:9])
    steepness = np.linalg.norm(np.sort(np.abs(model.coef_[0]))[-m:])
    expected = np.abs(model.decision_function(rows[:9])) / steepness
    assert_allclose(result.distance, expected, atol=2e-3)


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


@pytest.mark.parametrize("density", ["kde", "knn", scfe.GMM(2, "full")])
@pytest.mark.parametrize("penalty", [None, LpBall(1, 6)])
def test_categories_and_ordinals(density, penalty):
    codes = np.random.default_rng(0).integers(0, 4, (200, 3)).astype(float)
    labels = (codes.sum(axis=1) > 4).astype(int)
    model = LogisticRegression().fit(codes, labels)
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


@pytest.mark.parametrize("kind", ["numbers", "levels"])
@pytest.mark.parametrize(
    "step",
    [
        Step(Rule.LOGISTIC, momentum=1),
        Step(Rule.HINGE, length=0.2),
        Step(Rule.NUDGE, length=0.3, memory=0.5, growth=1.1),
    ],
    ids=lambda step: step.rule.name,
)
def test_each_rule_for_a_given_gamma_finds_valid_rows(kind, step):
    def strategy(solver):
        starts = Starts(np.arange(9), np.zeros((1, 9, 4), solver.dtype), gamma=20.0)
        solver.run(starts, [step] * 60)

    model = classifier("tanh")
    result = explain(model, refused(model, 9), strategy, max_changes=3, constraints=KINDS[kind])
    assert model.predict(result.counterfactuals).all()


@pytest.mark.parametrize(("p", "weight", "m"), [(0, 0, 2), *((p, 0.3, 4) for p in POWERS)])
def test_with_fixed_gamma_the_objective_falls_to_a_fixed_point(dtype, p, weight, m):
    model, gamma, tau, path, state = classifier("tanh"), 4.0, 1.5, [], {}
    rows = refused(model, 9)

    def strategy(solver):
        n, zeros = len(rows), np.zeros(rows.shape)
        block = solver.launch(Starts(np.arange(n), zeros[None], gamma=gamma))
        for _ in range(150):
            descend(block, solver.terms, solver.prox, [Step(Rule.LOGISTIC, momentum=1)])
            path.append(block.read("kept").astype(float))
        state.update(stiffness=block.read("stiffness"), moves=solver.moves)

    def smooth(delta):
        loss = -np.log(model.predict_proba(rows + delta * X.std(axis=0))[:, 1])
        height = twins.log_kde(scaled(rows) + delta, scaled(X[y == 1]), 1.0)
        return (delta**2).sum(axis=1) + gamma * loss - tau * height

    options = {"density": scfe.KDE(1.0), "density_weight": tau, "penalty": Lp(p, weight)}
    explain(model, rows, strategy, max_changes=m, **options)
    del path[40:-1]  # by then the steps are too short to tell
    values = [smooth(delta) + weight * twins.raised(delta, p).sum(axis=1) for delta in path]
    assert np.diff(values, axis=0).max() < 500 * np.finfo(dtype).eps
    assert (values[-1] < values[0]).all()

    delta, lipschitz = path[-1], 2 + tau + state["stiffness"].astype(float)
    z = delta - twins.finite_differences(smooth, delta) / lipschitz
    for i, box in enumerate(zip(state["moves"].lower, state["moves"].upper, strict=True)):
        again = scfe.prox.project_l0(z[i], m, *box, p=p, weight=weight / lipschitz[i, 0])
        assert_allclose(again, delta[i], atol=5e-3 if dtype is np.float32 else 2e-5)
