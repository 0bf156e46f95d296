"""ONNX graphs give the answers of the models that they were made from."""

import pickle
import shlex

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, linear_model, neighbors, neural_network
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support.command import main

import scfe

onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
skl2onnx = pytest.importorskip("skl2onnx")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*converge")]

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "net pay": RNG.normal(50, 10, 400).astype(np.float32),
        "debt": RNG.normal(5, 2, 400).astype(np.float32),
        "term": RNG.integers(1, 4, 400),
        "job": pd.Series(RNG.choice(["cook", "nurse", "poet"], 400), dtype=object),
    }
)
SCORE = X["net pay"] / 10 - X.debt / 2 + (X.job == "nurse") + (X.term == 2) - 3
LABELS = {"two": np.where(SCORE > 0, "yes", "no"), "three": np.digitize(SCORE, [-1, 1]) + 1}
NUMBERS = ["net pay", "debt"]


def converted(estimator, y, **options):
    steps = make_column_transformer(
        (StandardScaler(), NUMBERS), (OneHotEncoder(), ["term"]), (OneHotEncoder(), ["job"])
    )
    model = make_pipeline(steps, estimator).fit(X, y)
    return model, skl2onnx.to_onnx(model, X[:1], **options)


def explained(model, target, table=X, **options):
    explainer = scfe.Explainer(model, density=None, max_changes=2, **options).fit(table)
    return explainer.search_, explainer.explain(table[:25], target)


def assert_alike(model, graph, target):
    (usual, theirs), (search, ours) = explained(model, target), explained(graph, target)
    assert search.partition(":")[0] == usual.partition(":")[0], search
    assert ours.status.tolist() == theirs.status.tolist()
    assert (
        np.isclose(ours.distance, theirs.distance, rtol=0.02, atol=1e-3, equal_nan=True).mean()
        > 0.9
    )


@pytest.mark.parametrize(("labels", "target"), [("two", "yes"), ("three", 3)])
@pytest.mark.parametrize(
    "estimator",
    [
        linear_model.LogisticRegression(),
        neural_network.MLPClassifier((6,), solver="lbfgs", max_iter=30, random_state=0),
        ensemble.RandomForestClassifier(7, max_depth=5, random_state=0),
        ensemble.GradientBoostingClassifier(n_estimators=12, random_state=0),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_classifier(estimator, labels, target):
    assert_alike(*converted(estimator, LABELS[labels]), target)


@pytest.mark.parametrize(
    "estimator",
    [
        linear_model.Ridge(),
        neural_network.MLPRegressor(
            hidden_layer_sizes=(6,), solver="lbfgs", max_iter=30, random_state=0
        ),
        ensemble.RandomForestRegressor(7, max_depth=5, random_state=0),
        ensemble.GradientBoostingRegressor(n_estimators=20, random_state=0),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_regressor(estimator):
    assert_alike(*converted(estimator, SCORE), scfe.Range(low=1))


@pytest.mark.parametrize(("labels", "target"), [("two", "yes"), ("three", 3)])
def test_scores_in_place_of_probabilities(labels, target):
    estimator = linear_model.LogisticRegression()
    options = {id(estimator): {"raw_scores": True, "zipmap": False}}
    assert_alike(*converted(estimator, LABELS[labels], options=options), target)


def stump(mode, missing_is_true):
    """It gives 1 where the test against 2 is true."""
    helper = onnx.helper
    node = helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=[0, 0, 0],
        nodes_nodeids=[0, 1, 2],
        nodes_featureids=[0, 0, 0],
        nodes_modes=[mode, "LEAF", "LEAF"],
        nodes_values=[2.0, 0.0, 0.0],
        nodes_truenodeids=[1, 0, 0],
        nodes_falsenodeids=[2, 0, 0],
        nodes_missing_value_tracks_true=[missing_is_true, 0, 0],
        target_treeids=[0, 0],
        target_nodeids=[1, 2],
        target_ids=[0, 0],
        target_weights=[1.5, 0.25],
    )
    ends = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None, 1])] for name in "xy"
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(
        helper.make_graph([node], "stump", *ends), opset_imports=opsets, ir_version=9
    )


@pytest.mark.parametrize("missing_is_true", [0, 1])
@pytest.mark.parametrize(
    ("mode", "start", "end"), [("LEQ", 4, 2), ("LT", 4, 1), ("GTE", 0, 2), ("GT", 0, 3)]
)
def test_each_comparison(mode, start, end, missing_is_true):
    train = np.resize([0, 1, 2, 3, 4, np.nan], (120, 1))
    explainer = scfe.Explainer(stump(f"BRANCH_{mode}", missing_is_true), density=None).fit(train)
    result = explainer.explain(np.array([[start]], float), scfe.Range(low=1))
    assert explainer.search_.startswith("trees") and result.counterfactuals[0, 0] == end


def test_any_other_graph_or_a_session_is_a_black_box():
    table = X[NUMBERS].to_numpy()
    model = neighbors.KNeighborsClassifier().fit(table, LABELS["two"])
    graph = skl2onnx.to_onnx(model, table[:1])
    for each in (graph, runtime.InferenceSession(graph.SerializeToString())):
        explainer = scfe.Explainer(each, density=None, max_model_calls=60).fit(table)
        result = explainer.explain(table[:4], "yes")
        assert explainer.search_.startswith("black box")
        assert (model.predict(result.counterfactuals) == "yes").all()


def test_a_graph_that_takes_one_row_at_a_time():
    table = X[NUMBERS].to_numpy()
    graph = skl2onnx.to_onnx(linear_model.Ridge().fit(table, SCORE), table[:1])
    graph.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    search, result = explained(graph, scfe.Range(low=1), table)
    assert search.startswith("gradient") and result.valid.all()


def test_a_file_in_python_and_on_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model, graph = converted(linear_model.LogisticRegression(), LABELS["two"])
    onnx.save(graph, "model.onnx")
    explainer = pickle.loads(pickle.dumps(scfe.Explainer("model.onnx").fit(X.iloc[:, ::-1])))
    assert explainer.explain(X[:9], "yes").valid.all()
    X.to_csv("table.csv", index=False)
    command = shlex.split("explain model.onnx table.csv table.csv --target yes -o out.csv")
    assert main(command) == 0
    assert (model.predict(pd.read_csv("out.csv")[list(X)]) == "yes").mean() > 0.98
    (tmp_path / "model.onnx").write_bytes(graph.SerializeToString()[:300])
    assert main(command) == 2 and "cannot be read as an ONNX model" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_stack_that_pytorch_exported(tmp_path):
    torch = pytest.importorskip("torch")
    nn, path, table = torch.nn, tmp_path / "net.onnx", X[NUMBERS].to_numpy()
    net = nn.Sequential(nn.Linear(2, 8), nn.LeakyReLU(), nn.BatchNorm1d(8), nn.Linear(8, 2)).eval()
    torch.onnx.export(net, (torch.zeros(1, 2),), path, dynamo=False)
    assert "plain stack" in scfe.Explainer(path, model_output="logits").fit(table).search_
