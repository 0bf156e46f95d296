import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM

pytest.importorskip("pandas")

from support.compiling import blobs, compiled

import scfe
from scfe._goal import ClassGoal
from scfe._models.head import forward
from scfe._search.gradient.margins import NetworkMargin

X, Y = blobs(n=120)
X = X + 3
KERNELS = [
    {"kernel": "rbf"},
    {"kernel": "poly", "degree": 2, "coef0": -9.0, "gamma": 0.3},
    {"kernel": "poly", "degree": 3, "gamma": 0.05},
    {"kernel": "sigmoid", "gamma": 0.01, "coef0": -0.5},
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Singular matrix")
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("machine", [SVC(), NuSVC(), SVR(), NuSVR(), OneClassSVM(), KernelRidge()])
def test_the_layers_give_its_scores(machine, kernel):
    model = clone(machine).set_params(**kernel).fit(X, Y)
    result = compiled(model, X)
    assert result.form is not None and result.form.is_exact, result.why
    theirs = getattr(model, "decision_function", model.predict)(X + 0.3)
    np.testing.assert_allclose(forward(result.form.layers, X + 0.3)[:, 0], theirs, atol=1e-7)


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_compiled_margin_and_its_gradient(kernel):
    model = SVC(**kernel).fit(sparse.csr_matrix(X), Y)
    result = compiled(model, X)
    embedding, margin = result.space.embedding, NetworkMargin(result.form, ClassGoal(1))
    values, gradients = margin.value_and_grad(embedding.points(X))
    np.testing.assert_allclose(values, model.decision_function(X), atol=1e-7)
    steps = 1e-5 * np.diag(embedding.scale)
    rises = [model.decision_function(X + s) - model.decision_function(X - s) for s in steps]
    np.testing.assert_allclose(gradients, np.transpose(rises) / 2e-5, atol=1e-5)
    _, in_numpy = result.form.margin_and_grad(X, ClassGoal(1))
    np.testing.assert_allclose(in_numpy * embedding.scale, gradients, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_vote_among_classes_guides_and_proves_nothing(kernel):
    X, y = blobs(n_classes=4)
    X = np.rint(2 * X).astype(int)
    model = SVC(kernel=kernel, decision_function_shape="ovo").fit(X, y)
    layers = compiled(model, X).form.layers
    np.testing.assert_allclose(forward(layers, 1.0 * X), model.decision_function(X), atol=1e-9)

    explainer, rows = scfe.Explainer(model, density=None).fit(X), X[model.predict(X) != 2][:20]
    assert explainer.search_.startswith("gradient") and "proves nothing" in explainer.search_
    result = explainer.explain(rows, 2)
    assert result.valid.all() and (result._record.figures["lower_bound"] == -np.inf).all()
    stuck = scfe.Constraints(immutable=[0, 1, 2], max_step={3: 1})
    status = set(explainer.explain(rows, 2, constraints=stuck).status)
    assert "not_found" in status and "infeasible" not in status


def test_another_kernel_is_a_black_box():
    result = compiled(KernelRidge(kernel="laplacian").fit(X, Y), X)
    assert result.form is None and "its kernel is not" in result.why
