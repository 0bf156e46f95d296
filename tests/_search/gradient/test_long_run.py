"""The search for wide problems with many changes."""

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier
from support.problems import gradient_alone

import scfe
from scfe._solver import long_runs, relaxation
from scfe._solver.long_runs import _shrinking_cap, long_search
from scfe._solver.restarts import restart_search

X, y = load_digits(return_X_y=True)
X, y = X[y < 4] / 16, y[y < 4]
ROWS = X[y == 0][:6]
UNIT_BOX = {"scale": None, "constraints": scfe.Constraints(bounds=(0, 1))}


@pytest.fixture(scope="module")
def perceptron():
    return MLPClassifier((32, 16), solver="lbfgs", tol=1e-2, random_state=0).fit(X, y)


class Bowl:
    """Its margin, 3 − Σ w·(x − 1)², has a known best answer. It counts the rows that it sees."""

    classes_, weights = np.array([0, 1]), np.r_[np.ones(8), np.full(56, 1e-3)]

    def __init__(self):
        self.passes = 0

    def predict(self, X):
        return (3 - (np.asarray(X) - 1) ** 2 @ self.weights > 0).astype(int)

    def margin_and_grad(self, X, target_index):
        self.passes += len(X)
        sign = 2 * target_index - 1
        return sign * (3 - (X - 1) ** 2 @ self.weights), sign * -2 * (X - 1) * self.weights


class Groups:
    """Features help only together: each of 200 small groups scores its sum beyond 1."""

    classes_ = np.array([0, 1])
    members = 1.0 * (np.random.default_rng(3).random((64, 200)) < 0.06)

    def __init__(self, needed):
        self.needed = needed

    def predict(self, X):
        return (self.margin_and_grad(np.asarray(X), 1)[0] > 0).astype(int)

    def margin_and_grad(self, X, target_index):
        sign, beyond = 2 * target_index - 1, np.einsum("ij,jk->ik", X, self.members) - 1
        margin = np.maximum(beyond, 0).sum(axis=1) + 0.01 * X.sum(axis=1) - self.needed
        return sign * margin, sign * ((beyond > 0) @ self.members.T + 0.01)


def explain_groups(needed, rows):
    explainer = scfe.Explainer(Groups(needed), max_changes=8, density=None, prune=False, **UNIT_BOX)
    return explainer.fit(np.random.default_rng(0).random((50, 64))).explain(rows, target=1)


def explain_with(script, model, **options):
    explainer = scfe.Explainer(model, infer=False, **UNIT_BOX, **options).fit(X, y)
    gradient_alone(explainer, script)
    return explainer.explain(ROWS, target=1)


@pytest.mark.slow
def test_a_long_run_finds_a_known_optimum_and_only_hard_rows_pay_for_more():
    model = Bowl()
    train = np.random.default_rng(0).random((200, 64))
    explainer = scfe.Explainer(model, max_changes=8, density=None, **UNIT_BOX).fit(train)
    model.passes = 0
    answer = explainer.explain(np.zeros((1, 64)), target=1).counterfactuals[0]
    np.testing.assert_allclose(
        answer, np.r_[np.full(8, 1 - np.sqrt(2.944 / 8)), [0] * 56], atol=0.01
    )
    easy, model.passes = model.passes, 0
    hopeless = scfe.Constraints(bounds=(0, 0.1))
    assert not explainer.explain(np.zeros((1, 64)), target=1, constraints=hopeless).valid.any()
    assert easy < 300 < model.passes


@pytest.mark.slow
def test_the_relaxation_solves_a_row_that_long_runs_leave_just_short(monkeypatch):
    row = np.zeros((1, 64))
    result = explain_groups(45.5, row)
    assert Groups(45.5).predict(result.counterfactuals).all()
    assert result.n_changes[0] == 8
    monkeypatch.setattr(relaxation, "_ROUNDS", 0)
    assert not explain_groups(45.5, row).valid.any()


@pytest.mark.parametrize("needed", [20, 500])
def test_easy_and_hopeless_rows_do_not_pay_for_the_relaxation(needed, monkeypatch):
    monkeypatch.setattr(relaxation, "_anneal", lambda *_, **__: pytest.fail("it ran"))
    assert explain_groups(needed, np.zeros((1, 64))).valid[0] == (needed == 20)


@pytest.mark.slow
def test_the_relaxation_keeps_to_the_box_and_counts_forced_moves(monkeypatch):
    rows = np.zeros((3, 64))
    rows[0, 0], rows[1, 1], rows[2, 2] = 1.01, 0.1, -0.2  # the first and last must enter the box
    found = []

    def watched(*arguments):
        found.append(relaxation.valid_ends(*arguments))
        return found[-1]

    monkeypatch.setattr(long_runs, "valid_ends", watched)
    together = explain_groups(44.5, rows)
    assert found[0].rows.tolist() == [0, 1, 2]
    assert found[0].delta[0, 0, 0] < 0 < found[0].delta[0, 2, 2]
    assert together.valid.all()
    assert (together.n_changes <= 8).all()
    assert ((together.counterfactuals >= 0) & (together.counterfactuals <= 1)).all()
    alone = explain_groups(44.5, rows[2:])
    np.testing.assert_array_equal(alone.counterfactuals, together.counterfactuals[2:])


def test_iterates_over_the_cap_never_count(perceptron):
    counts = []

    def only_wide_steps(runs):
        starts = runs.unchanged(np.arange(len(ROWS)))._replace(gamma=1e6)
        results = runs.run(starts, _shrinking_cap(6, 60, 0.9)[:20])
        counts.append(
            (np.count_nonzero(results.delta, axis=2), np.count_nonzero(runs.best, axis=1))
        )

    explain_with(only_wide_steps, perceptron, max_changes=5)
    assert counts[0][0].max() > 5
    assert counts[0][1].max() <= 5


@pytest.mark.parametrize("options", [{"max_changes": 12}, {}, {"penalty": scfe.Lp(1, 0.2)}])
def test_long_runs_alone_are_about_as_close_as_restarts(perceptron, options):
    def alone(runs):
        long_search(runs, np.arange(len(runs.best)))

    long, short = (
        explain_with(script, perceptron, density=None, **options)
        for script in (alone, restart_search)
    )
    assert (long.status == "found").all()
    assert long.distance.mean() < 1.05 * short.distance.mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"max_changes": 12, "density": "gmm"},
        {"max_changes": 40, "min_plausibility": 0.01},
        {"penalty": scfe.LpBall(1, 12)},
    ],
)
def test_a_rows_answer_is_the_same_alone(perceptron, options):
    explainer = scfe.Explainer(perceptron, **UNIT_BOX, **options).fit(X, y)
    together = explainer.explain(ROWS[:3], target=1)
    assert (together.status == "found").all()
    alone = explainer.explain(ROWS[2:3], target=1)
    np.testing.assert_array_equal(alone.counterfactuals, together.counterfactuals[2:])


@pytest.mark.slow
@pytest.mark.parametrize("density", ["kde", "gmm", "knn"])
@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 50)])
def test_images_and_time_series_come_back_in_their_shape(shape, density):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    convolution = (torch.nn.Conv2d if len(shape) == 3 else torch.nn.Conv1d)(shape[0], 2, 5, 3)
    rows = torch.rand(60, *shape)
    body = torch.nn.Sequential(convolution, torch.nn.Tanh(), torch.nn.Flatten())
    module = torch.nn.Sequential(body, torch.nn.Linear(body(rows).shape[1], 1))
    module[1].bias.data -= module(rows).mean().item()
    explainer = scfe.Explainer(module, max_changes=20, density=density).fit(rows.numpy())
    result = explainer.explain(rows[:2].numpy())
    assert result.counterfactuals.shape == (2, *shape)
    assert ((module(torch.tensor(result.counterfactuals)) > 0) != (module(rows[:2]) > 0)).all()
    assert (result.n_changes <= 20).all()
    assert density == "knn" or np.isfinite(result.plausibility).all()
