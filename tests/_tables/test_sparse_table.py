import json

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LinearRegression, LogisticRegression

import scfe

RNG = np.random.default_rng(0)
DENSE = RNG.random((200, 6)) * (RNG.random((200, 6)) < 0.4)
Y = (DENSE[:, 0] - DENSE[:, 1] > 0.1).astype(int)
CSR = sparse.csr_matrix(DENSE)
MODEL = LogisticRegression().fit(CSR, Y)


@pytest.fixture(scope="module")
def explainer():
    return scfe.Explainer(MODEL, density=None).fit(CSR, Y)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["matrix", "array"])
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
def test_results_come_back_in_the_same_class(explainer, format, family):
    rows = getattr(sparse, f"{format}_{family}")(CSR[:5].astype("float32").tobsr((1, 1)))
    result = explainer.explain(rows, 1)
    reopened = scfe.Explanations.from_json(result.to_json())
    for new in (result.counterfactuals, reopened.counterfactuals, result[:5].counterfactuals):
        assert type(new) is type(rows) and new.dtype == "float32"
        assert MODEL.predict(new).all() and new.tocsr().data.all()
    assert str(reopened) == str(result) and str(result.summary())
    assert result[0].counterfactuals.shape == (1, 6)
    assert len(result.changes()["row"]) == result.n_changes.sum() > 0
    assert (result.to_frame()["x0"] == result.counterfactuals.toarray()[:, 0]).all()


def test_only_the_users_own_zeros_are_stored():
    rows = sparse.csr_array(([0.0, 2.0, 3.0], [0, 1, 2], [0, 3]), shape=(1, 4))
    limits = scfe.Constraints(allowed={1: [0], 3: [5]}, mutable=[1, 3])
    X = sparse.csr_array(5 * DENSE[:, :4])
    model = LinearRegression().fit(X, X @ np.array([0, -1, 0, 1]))
    explainer = scfe.Explainer(model, density=None, constraints=limits).fit(X)
    new = explainer.explain(rows, scfe.Range(low=4.5)).counterfactuals
    assert new.indices.tolist() == [0, 2, 3] and new.data.tolist() == [0, 3, 5]
    assert rows.data.tolist() == [0, 2, 3]


def test_a_large_table_is_never_dense_whole(monkeypatch):
    monkeypatch.setattr("scfe._tables.sampling.MAX_DENSITY_CELLS", 500)
    monkeypatch.setattr("scfe._tables.sparse_table.MAX_DENSE_CELLS", 3000)
    X, y = sparse.vstack([CSR] * 5, format="csr"), np.tile(Y, 5)
    result = scfe.Explainer(MODEL).fit(X, y).explain(X[:5], 1)
    evaluator = scfe.metrics.Evaluator(MODEL, X, y)
    assert evaluator.score(X[:5], result.counterfactuals, 1).valid.all()
    with pytest.raises(ValueError, match="sparse matrix"):
        evaluator.score(X, X, 1)


@pytest.mark.slow
@pytest.mark.parametrize("training", [CSR, DENSE])
@pytest.mark.parametrize("rows", [CSR[:8], DENSE[:8]])
def test_xgboost_accepts_the_rows_in_the_form_returned(training, rows):
    model = pytest.importorskip("xgboost").XGBClassifier(n_estimators=5, n_jobs=1).fit(CSR, Y)
    result = scfe.Explainer(model, density=None).fit(training, Y).explain(rows, 1)
    assert result.valid.any() and "infeasible" not in result.status
    assert model.predict(result.counterfactuals)[result.valid].all()


@pytest.mark.parametrize(
    ("key", "value"),
    [("indices", 6), ("indices", -1), ("indptr", 10**6), ("indptr", -1), ("shape", 10**12)],
)
def test_a_damaged_file_is_refused(explainer, key, value):
    document = json.loads(explainer.explain(CSR[:5], 1).to_json())
    document["factuals"][key][1] = value
    with pytest.raises(ValueError, match=f"damaged.*{key}"):
        scfe.Explanations.from_json(json.dumps(document))
