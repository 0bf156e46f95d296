"""CEM and DCFE, against optima that are known in closed form."""

import pickle

import numpy as np
import pytest
from scipy.optimize import brentq
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import scfe
from scfe.baselines import CEM, DCFE

X = np.random.default_rng(0).normal(size=(300, 5))
y = (X @ [2.0, -1.0, 0.5, 0.2, 0.0] > 0).astype(int)
MODEL = LogisticRegression().fit(X, y)
ROWS = X[MODEL.decision_function(X) < -1][:8]
FREE = {"scale": None, "constraints": scfe.Constraints(bounds=(-20, 20))}


def optimum(row, beta, tau=0.0, centre=0.0):
    """The valid δ of least ‖δ‖² + β‖δ‖₁ + τ‖row + δ − centre‖², from its Lagrangian."""

    def delta(c):
        pull = c * MODEL.coef_[0] + 2 * tau * (centre - row)
        return np.sign(pull) * np.maximum(np.abs(pull) - beta, 0) / (2 + 2 * tau)

    return delta(brentq(lambda c: MODEL.decision_function([row + delta(c)])[0], 0, 100))


def moves(explainer):
    result = explainer.fit(X, y).explain(ROWS, target=1)
    assert isinstance(result, scfe.Explanations)
    assert (MODEL.predict(result.counterfactuals) == 1).all()
    return result.counterfactuals - ROWS


@pytest.mark.slow
@pytest.mark.parametrize("initial_weight", [1e-3, 10, 1e3])
@pytest.mark.parametrize("beta", [0.1, 2.0])
def test_cem_reaches_the_elastic_net_optimum_from_any_first_weight(beta, initial_weight):
    found = moves(CEM(MODEL, l1_weight=beta, initial_weight=initial_weight, **FREE))
    np.testing.assert_allclose(found, [optimum(row, beta) for row in ROWS], atol=0.03)


def test_dcfe_reaches_the_optimum_with_gravity():
    centres = ROWS + scfe.Gravity().fit(X[y == 1]).value_and_grad(ROWS)[1] / 2
    best = [optimum(row, 1.0, 0.5, centre) for row, centre in zip(ROWS, centres, strict=True)]
    np.testing.assert_allclose(moves(DCFE(MODEL, **FREE)), best, atol=0.03)


def test_one_way_moves_only_away_from_the_median():
    side = np.sign(ROWS - np.median(X, axis=0))
    assert (moves(CEM(MODEL, **FREE)) * side < 0).any()
    result = CEM(MODEL, one_way=True, **FREE).fit(X, y).explain(ROWS, target=1)
    assert result.valid.any()
    assert ((result.counterfactuals - ROWS) * side >= 0).all()
    assert "infeasible" not in list(result.status)


def test_an_autoencoder_pulls_answers_towards_what_it_can_rebuild():
    def last_feature(**options):
        return np.abs(ROWS + moves(CEM(MODEL, n_rounds=4, **options)))[:, 4].mean()

    pulled = last_feature(autoencoder=lambda rows: rows * [1, 1, 1, 1, 0], autoencoder_weight=3)
    assert pulled < 0.4 * last_feature()


@pytest.mark.slow
def test_a_module_gives_the_exact_gradient_of_the_autoencoder_term():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layers = torch.nn.Linear(5, 2), torch.nn.Tanh(), torch.nn.Linear(2, 5)
    module = torch.nn.Sequential(*layers).double()
    method = CEM(MODEL, autoencoder=module, scale=[1, 2, 3, 4, 5]).fit(X, y)
    term = method._fitted.routes[0].search.term
    numeric = [
        (term.log_density(ROWS + h, ROWS) - term.log_density(ROWS - h, ROWS))
        for h in 1e-6 * np.eye(5)
    ]
    np.testing.assert_allclose(term._evaluate(ROWS)[1], np.transpose(numeric) / 2e-6, atol=1e-5)
    assert module.training
    assert all(parameter.grad is None for parameter in module.parameters())


@pytest.mark.parametrize("kind", [CEM, DCFE])
def test_baselines_keep_constraints_and_survive_clone_and_pickle(kind):
    explainer = kind(MODEL, n_rounds=4, constraints=scfe.Constraints(immutable=[1]))
    found = moves(clone(explainer))
    assert not found[:, 1].any()
    again = pickle.loads(pickle.dumps(explainer.fit(X, y))).explain(ROWS[:3], target=1)
    np.testing.assert_array_equal(again.counterfactuals - ROWS[:3], found[:3])
    assert explainer.search_.startswith(f"gradient: {kind.__name__}")


@pytest.mark.parametrize("kind", [CEM, DCFE])
@pytest.mark.parametrize("model", [DecisionTreeClassifier().fit(X, y), MODEL.predict_proba])
def test_a_model_without_gradients_is_refused(kind, model):
    with pytest.raises(TypeError, match=f"{kind.__name__} needs gradients"):
        kind(model).fit(X, y)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("l1_weight", -1),
        ("initial_weight", 0),
        ("n_rounds", 0),
        ("n_steps", 2.5),
        ("one_way", "yes"),
        ("autoencoder", "pca"),
        ("autoencoder", lambda rows: rows[:, :2]),
        ("autoencoder", lambda rows: rows * np.nan),
        ("autoencoder_weight", np.nan),
    ],
)
def test_bad_options_are_named(option, value):
    with pytest.raises((TypeError, ValueError), match=option):
        CEM(MODEL, **{option: value}).fit(X, y)
