"""Keras, JAX, skorch, MLflow and scorecards get the search, and the answers, of what is in them."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

import scfe

os.environ.setdefault("KERAS_BACKEND", "jax")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
pytestmark = pytest.mark.slow

X = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)
Y = (X[:, 0] * X[:, 1] + X[:, 2] > 0).astype(int)
MLP = MLPClassifier((8,), solver="lbfgs", max_iter=2000, tol=1e-2, random_state=0).fit(X, Y)
(W0, W1), (B0, B1) = MLP.coefs_, MLP.intercepts_
ROWS = X[MLP.predict(X) == 0][:20]


def explained(model, train=X, rows=ROWS, target=1, **options):
    explainer = scfe.Explainer(model, density=None, max_changes=2, **options).fit(train)
    return explainer.search_, explainer.explain(rows, target)


def assert_as_close(model, how, **options):
    search, result = explained(model, **options)
    assert search.startswith("gradient") and how in search
    assert (result.distance < 1.02 * explained(MLP, **options)[1].distance).mean() >= 0.9


def in_keras(kind):
    keras = pytest.importorskip("keras")
    layers, cells = keras.layers, keras.Input((4,))
    first, last = layers.Dense(8), layers.Dense(1, "sigmoid")
    if kind == "sequential":
        scaling = layers.Normalization(mean=1.0, variance=4.0), layers.Rescaling(2, 1)
        model = keras.Sequential([cells, *scaling, first, layers.ReLU(), layers.Dropout(0.5), last])
    elif kind == "functional":
        hidden = layers.BatchNormalization(epsilon=1e-9)(first(cells))
        model = keras.Model(cells, last(layers.Activation("relu")(hidden)))
    else:
        hidden = first(cells)
        model = keras.Model(cells, last((hidden + keras.ops.abs(hidden)) / 2))
    first.set_weights([W0, B0])
    last.set_weights([W1, B1])
    return model


@pytest.mark.parametrize(
    ("kind", "how"), [("sequential", "stack"), ("functional", "stack"), ("branching", "autograd")]
)
def test_keras(kind, how, capsys):
    assert_as_close(in_keras(kind), how, threshold=0.7)
    assert capsys.readouterr().out == ""


def test_keras_on_pytorch():
    pytest.importorskip("keras"), pytest.importorskip("torch")
    command = [sys.executable, "-m", "pytest", "-n0", f"{__file__}::test_keras"]
    done = subprocess.run(command, env=os.environ | {"KERAS_BACKEND": "torch"}, capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


def test_an_embedded_column_of_keras_is_a_category():
    keras = pytest.importorskip("keras")
    cells, table = keras.Input((2,)), keras.layers.Embedding(5, 1)
    model = keras.Model(cells, table(cells[:, 1]) + 0.1 * cells[:, :1] - 3)
    table.set_weights([np.array([[0.0], [1], [0], [9], [2]])])
    train = np.column_stack([X[:, 0], np.arange(len(X)) % 5])
    search, result = explained(model, train, train[:3])
    assert search.startswith("gradient") and (result.counterfactuals[:, 1] == 3).all()


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("ending", ["logit", "sigmoid", "softmax", "log_softmax", "absolute"])
def test_jax(ending, jit):
    jax = pytest.importorskip("jax")
    shapes = set()

    def model(rows):
        shapes.add(rows.shape)
        sums = jax.numpy.dot(rows, W0) + B0
        hidden = (sums + abs(sums)) / 2 if ending == "absolute" else jax.nn.leaky_relu(sums, 0.0)
        score = hidden @ W1 + B1
        if "softmax" in ending:
            return getattr(jax.nn, ending)(score @ np.array([[0.0, 1]]))
        return jax.nn.sigmoid(score[:, 0]) if ending == "sigmoid" else score

    assert_as_close(
        jax.jit(model) if jit else model, "autograd" if ending == "absolute" else "stack"
    )
    assert len(shapes) <= 7


def test_a_function_that_is_not_jaxs_is_only_called():
    jax = pytest.importorskip("jax")
    for model in (lambda rows: rows[:, 0], lambda rows: jax.numpy.array(np.asarray(rows)[:, 0])):
        search, result = explained(model, rows=X[:2])
        assert search.startswith("black box") and result.valid.all()


def torch_stack():
    torch = pytest.importorskip("torch")
    stack = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 1))
    for layer, weights, biases in zip(stack[::2], (W0, W1), (B0, B1), strict=True):
        layer.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(biases)})
    return stack


@pytest.mark.parametrize("cut", [0.5, 0.8])
def test_skorch_with_its_own_cut(cut):
    net = pytest.importorskip("skorch").NeuralNetBinaryClassifier(torch_stack(), threshold=cut)
    search, result = explained(net.initialize())
    assert "stack" in search and result.valid.all()
    own = net.predict_proba(result.counterfactuals)[:, 1]
    np.testing.assert_allclose(result.probability, own, atol=1e-5)
    np.testing.assert_allclose(
        result.distance, explained(MLP, threshold=cut)[1].distance, rtol=0.02
    )


def test_a_skorch_net_that_predicts_in_its_own_way_is_only_called():
    class Strict(pytest.importorskip("skorch").NeuralNetBinaryClassifier):
        def predict(self, rows):
            return super().predict(rows) * (rows[:, 3] < 9)

    explainer = scfe.Explainer(Strict(torch_stack()).initialize()).fit(X)
    assert explainer.search_.startswith("black box")


@pytest.mark.parametrize("method", ["predict", "predict_proba"])
def test_mlflow(method, tmp_path):
    pytest.importorskip("mlflow.sklearn")
    pyfunc, flavour = pytest.importorskip("mlflow.pyfunc"), sys.modules["mlflow.sklearn"]
    model = GradientBoostingClassifier(n_estimators=9).fit(X, Y + 1)
    options = {"pip_requirements": [], "serialization_format": "cloudpickle"}
    flavour.save_model(model, tmp_path / "model", pyfunc_predict_fn=method, **options)
    wrapper = pyfunc.load_model(tmp_path / "model")
    search, result = explained(wrapper, target=2)
    assert search.startswith("trees")
    np.testing.assert_array_equal(
        result.counterfactuals, explained(model, target=2)[1].counterfactuals
    )
    explainer = scfe.Explainer(wrapper).fit(X)
    wrapper.predict = lambda rows: np.ones(len(rows), int)
    with pytest.raises(ValueError, match="fit"):
        limits = scfe.Constraints(max_step=dict.fromkeys(range(4), 1e-6))
        explainer.explain(ROWS, 2, constraints=limits)


def test_a_scorecard_is_its_bins_and_its_line():
    optbinning = pytest.importorskip("optbinning")
    table = pd.DataFrame(X.astype(float)).add_prefix("x")
    card = optbinning.Scorecard(optbinning.BinningProcess(list(table)), LogisticRegression())
    card.fit(table, Y)
    search, result = explained(card, table, table[card.predict(table) == 0][:9])
    assert "bins of" in search and result.optimal.all()
    assert card.predict(result.counterfactuals).all()
    assert (
        pickle.loads(pickle.dumps(scfe.Explainer(card).fit(table))).explain(table[:1]).valid.all()
    )
