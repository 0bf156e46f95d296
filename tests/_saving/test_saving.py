"""A loaded explainer is the one that was saved, and holds nothing else."""

import copy
import pickle
import zipfile

import numpy as np
import pytest
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from support.results import assert_same

import scfe
from scfe import Constraints, Explainer, Robust

pd = pytest.importorskip("pandas")
from support import lenders  # noqa: E402

X = lenders.table()
LINEAR = lenders.linear(X)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "lender.scfe"


def reloaded(explainer, path, **given):
    explainer.save(path)
    return scfe.load(path, explainer.model, **given)


def contents(path):
    with zipfile.ZipFile(path) as archive:
        return b"".join(archive.read(name) for name in archive.namelist())


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (LINEAR, "yes"),
        (lenders.network(X), "yes"),
        (lenders.tree(X), "yes"),
        (lenders.function, 1),
        (lenders.function, scfe.Range(low=0.8)),
        (lenders.regressor(X), scfe.Range(low=1)),
        (lambda X: np.where(lenders.points(X) > 0, "yes", "no"), "yes"),
    ],
)
def test_each_kind_of_model_gives_the_same_answers_and_reasons(model, target, path):
    explainer = Explainer(model, max_changes=2, policy={"cap": "loan <= 25000"}).fit(X)
    loaded = reloaded(explainer, path)
    result = explainer.explain(X[:12], target)
    assert (result.status == "found").any()
    assert_same(loaded.explain(X[:12], target), result)
    assert loaded.reasons(X[:12], target).equals(explainer.reasons(X[:12], target))
    assert str(loaded.features_) == str(explainer.features_)
    assert (loaded.to_toml(), loaded.search_) == (explainer.to_toml(), explainer.search_)


LIMITS = Constraints(
    immutable={"age"},
    bounds={"loan": (None, np.inf), "income": (0, 95_000)},
    allowed={"job": ["nurse", "owner"]},
    costs={"loan": 2},
    rules=["loan <= income"],
    combinations=[["job", "late"]],
    fillable=["late"],
)


@pytest.mark.parametrize(
    "options",
    [
        {"constraints": LIMITS, "max_changes": "fewest", "threshold": 0.7},
        {"density": scfe.GMM(2, "full"), "min_plausibility": 0.2, "random_state": 7},
        {"density": scfe.KDE(0.9, exact=True), "penalty": scfe.Lp(0.5, 0.3)},
        {"density": scfe.Gravity(2), "penalty": scfe.LpBall(1, 3.0), "scale": "mad"},
        {"ordinal": {"job": ["clerk", "nurse", "owner"]}, "sentinels": {"late": [-9]}},
        {"robust": Robust(0.7, 0.1), "infer": False, "scale": {"loan": 900}, "effort": 2},
    ],
)
def test_options_come_back(options, path):
    explainer = Explainer(LINEAR, **options).fit(X)
    loaded = reloaded(explainer, path)
    assert_same(loaded.explain(X[:20], "yes"), explainer.explain(X[:20], "yes"))
    first = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == first


def polars(X):
    return pytest.importorskip("polars").DataFrame(X, schema=list("abcdef"))


def tensor(X):
    return pytest.importorskip("torch").tensor(X)


@pytest.mark.parametrize(
    "container", [np.asarray, np.float32, sparse.csr_matrix, polars, tensor, pd.DataFrame]
)
def test_containers_and_dummies_come_back(container, path):
    rng = np.random.default_rng(0)
    cells = np.column_stack(
        [rng.normal(size=(200, 3)).round(2), np.eye(3)[rng.integers(0, 3, 200)]]
    )
    rows = container(cells)
    model = LogisticRegression().fit(rows, cells[:, 0] + cells[:, 3] > 0.5)
    explainer = Explainer(model, max_changes=2).fit(rows)
    assert_same(reloaded(explainer, path).explain(rows[:9]), explainer.explain(rows[:9]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [make_pipeline(PCA(), LogisticRegression()), GradientBoostingClassifier(n_estimators=5)],
)
def test_a_large_table_is_kept_as_a_sample_that_gives_the_same_answers(model, path):
    rng = np.random.default_rng(0)
    cells = np.column_stack([rng.normal(size=(60_000, 2)), rng.integers(0, 300, (60_000, 2))])
    y = np.where(rng.random(60_000) < 0.002, 2, cells[:, 0] + cells[:, 2] / 100 > 2)
    limits = Constraints(combinations=[[2, 3]])
    explainer = Explainer(model.fit(cells[:4000], y[:4000]), constraints=limits).fit(cells, y)
    loaded = reloaded(explainer, path)
    held = contents(path)
    assert 1 / 4 < np.mean([row.tobytes() in held for row in cells[::200]]) < 1 / 2
    assert_same(loaded.explain(cells[:10], 1), explainer.explain(cells[:10], 1))
    with pytest.raises(ValueError, match="only a sample of the training rows"):
        loaded.explain(cells[:1], 1, constraints=Constraints(combinations=[[0, 1]]))


def test_a_row_that_the_steps_treat_otherwise_joins_the_sample(monkeypatch, path):
    cells = np.random.default_rng(0).normal(size=(4000, 3))
    y = cells[:, 0] > 0
    monkeypatch.setattr("scfe._engine.fitted._KEPT_ROWS", 100)
    monkeypatch.setattr("scfe._models.measuring.runs_own_code", lambda _: False)  # as a library's
    Explainer(LogisticRegression().fit(cells, y), density=None).fit(cells, y).save(path)
    held = contents(path)
    row = next(row for row in cells if row.tobytes() not in held)

    def rare(X):
        is_near = (np.abs(X[:, 0] - row[0]) < 1e-9) & (X[:, 2] <= row[2])
        return np.column_stack([X[:, 0] + 3 * is_near, X[:, 1:]])

    model = make_pipeline(FunctionTransformer(rare), LogisticRegression()).fit(cells, y)
    explainer = Explainer(model, density=None).fit(cells, y)
    assert "proves nothing" in explainer.search_
    assert reloaded(explainer, path).search_ == explainer.search_


def test_constraints_of_a_later_call_see_the_same_training_rows(path):
    explainer = Explainer(LINEAR).fit(X)
    later = Constraints(combinations=[["job", "loan"]], fillable=["late"])
    ours, theirs = (
        each.explain(X[:20], "yes", constraints=later)
        for each in (explainer, reloaded(explainer, path))
    )
    assert_same(theirs, ours)


@pytest.mark.parametrize("model", [LINEAR, lenders.function])
@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_no_unread_column_or_index_is_stored(model, dtype, path):
    private = X.astype({"ssn": dtype}).set_index("name-" + X["ssn"].str[-5:])
    Explainer(model).fit(private).save(path)
    assert b"nurse" in contents(path)
    assert b"900-55-" not in contents(path) and b"name-0" not in contents(path)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (lenders.linear(X, intercept=-2.21), "scores them otherwise"),
        (lenders.network(X), "scores them otherwise"),
        (lenders.regressor(X), "classes are None"),
        (LogisticRegression().fit([[0], [1]], ["no", "yes"]), "fails on them"),
    ],
)
def test_another_model_is_refused(other, cause, path):
    Explainer(LINEAR).fit(X).save(path)
    with pytest.raises(ValueError, match=f"not the one that .*lender.scfe.*{cause}"):
        scfe.load(path, other)


def test_further_models_are_given_again_and_checked(path):
    others = [lenders.linear(X, -2.6), lenders.network(X)]
    explainer = Explainer(LINEAR, robust=Robust(models=others)).fit(X)
    loaded = reloaded(explainer, path, models=others)
    assert_same(loaded.explain(X[:9], "yes"), explainer.explain(X[:9], "yes"))
    with pytest.raises(ValueError, match=r"with 2 further models in Robust, and is given 0"):
        scfe.load(path, LINEAR)
    with pytest.raises(ValueError, match=r"Robust's models\[0\] is not the one"):
        scfe.load(path, LINEAR, models=others[::-1])


def affordable(old, new):
    return np.asarray(new["loan"] < new["income"])


class Flat:
    def fit(self, rows):
        return self

    def value_and_grad(self, X):
        return np.zeros(len(X)), np.zeros_like(X)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"constraints": Constraints(rules=[affordable])}, "constraints.*function affordable"),
        ({"density": Flat()}, "density.*Flat"),
    ],
)
def test_code_is_refused_by_name_and_the_old_file_stays(options, named, path):
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match=named):
        Explainer(LINEAR, **options).fit(X).save(path)
    assert path.read_bytes() == b"old" and list(path.parent.iterdir()) == [path]


def test_it_saves_what_was_fitted(path):
    policy, model = ["loan <= 25000"], lenders.linear(X)
    explainer = Explainer(model, policy=policy, max_changes=1)
    with pytest.raises(NotFittedError):
        explainer.save(path)
    explainer.fit(X).set_params(max_changes=3)
    policy.append("age > 30")
    loaded = reloaded(explainer, path)
    assert (loaded.max_changes, loaded.policy) == (1, ["loan <= 25000"])
    model[-1].intercept_ += 1
    with pytest.raises(ValueError, match="has changed since"):
        explainer.save(path)


def test_a_baseline_is_not_saved_as_an_explainer(path):
    with pytest.raises(TypeError, match="not a DCFE"):
        scfe.baselines.DCFE(LINEAR).fit(X).save(path)


def test_a_pickle_of_other_code_points_to_save():
    explainer = Explainer(LINEAR).fit(X)
    stored = pickle.dumps(explainer)
    for same in (pickle.loads(stored), copy.deepcopy(explainer)):
        assert_same(same.explain(X[:3], "yes"), explainer.explain(X[:3], "yes"))
    stamp = explainer.__reduce__()[1][1].encode()
    unstamped = b"\x80\x02cscfe._explainer\nExplainer\n)\x81cscfe._gone\nGone\nb."
    for other in (stored.replace(stamp, stamp[::-1]), unstamped):
        with pytest.raises(ValueError, match=r"another version of scfe.*explainer\.save"):
            pickle.loads(other)
