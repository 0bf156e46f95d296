"""A small call: the model runs once, plans are kept, and the answers are those of any batch."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, StandardScaler
from support.problems import classifier, refused, table

import scfe
from scfe._densities.kde import KDE
from scfe._memo import Memo
from scfe._rules.rules import Rules
from scfe._search.exact.search import ExactSearch
from scfe._solver.runs import CompiledProblem

X, y = table()


def model_of(kind):
    trees = {
        "forest": RandomForestClassifier(8, max_depth=4, random_state=0),
        "boosting": HistGradientBoostingClassifier(max_iter=10, max_depth=3),
    }
    if kind in trees:
        return make_pipeline(StandardScaler(), trees[kind]).fit(X, y)
    if kind == "bins":
        bins = KBinsDiscretizer(4, encode="onehot-dense", strategy="uniform")
        return make_pipeline(StandardScaler(), bins, LogisticRegression()).fit(X, y)
    return classifier("relu", 3) if kind == "three classes" else classifier(kind)


@pytest.fixture
def sizes(monkeypatch):
    """The number of rows in each call of a Pipeline's first step."""
    seen, transform = [], StandardScaler.transform
    monkeypatch.setattr(
        StandardScaler,
        "transform",
        lambda step, rows: seen.append(len(rows)) or transform(step, rows),
    )
    return seen


def assert_same(ours, theirs, rows=slice(None)):
    for name in ("counterfactuals", "status", "target", "distance", "plausibility", "optimal"):
        assert_array_equal(getattr(ours, name), getattr(theirs, name)[rows])


@pytest.mark.slow
@pytest.mark.parametrize("target", [1, None])
@pytest.mark.parametrize("kind", ["linear", "relu", "forest", "boosting", "three classes", "bins"])
def test_the_model_gets_a_row_and_its_answer_together_once(kind, target, sizes):
    model = model_of(kind)
    explainer, rows = scfe.Explainer(model, max_changes=3).fit(X), refused(model, 6)
    for row in rows:
        sizes.clear()
        result = explainer.explain(row, target)
        ends = result.ranges()
        corners = 2 ** np.count_nonzero(ends["low"] < ends["high"])  # the answer may be one
        assert len(sizes) == (2 if kind == "three classes" and target is None else 1)
        assert sum(sizes) - corners in (1, 2)
        assert model.predict(result.counterfactuals)[0] == result.target[0] != 0


@pytest.mark.parametrize("n_rows", [1, 300])
@pytest.mark.parametrize(
    ("options", "target", "needs_labels"),
    [
        ({"threshold": 0.7}, 1, False),
        ({"threshold": 0.7}, None, True),
        ({"robust": scfe.Robust(probability=0.7)}, 1, True),
    ],
    ids=str,
)
def test_predict_is_called_unless_a_threshold_decides_alone(
    options, target, needs_labels, n_rows, monkeypatch
):
    model, calls, predict = classifier(), [], LogisticRegression.predict
    explainer, rows = scfe.Explainer(model, **options).fit(X), np.resize(X, (n_rows, 4))
    monkeypatch.setattr(LogisticRegression, "predict", lambda *a: calls.append(a) or predict(*a))
    result = explainer.explain(rows, target)
    assert bool(calls) == needs_labels
    found = np.flatnonzero(result.status == "found")
    chances = model.predict_proba(result.counterfactuals)[found, result.target[found]]
    assert result.valid.all() and (chances >= 0.7).all()


def test_a_row_that_needs_no_change_is_sent_alone_once(sizes):
    explainer = scfe.Explainer(classifier()).fit(X)
    row = X[classifier().predict(X) == 1][0]
    sizes.clear()
    assert explainer.explain(row, 1).status[0] == "already"
    assert sizes == [1]


@pytest.mark.slow
@pytest.mark.parametrize("prune", [True, False])
@pytest.mark.parametrize("kind", ["linear", "relu", "boosting", "three classes"])
def test_a_row_alone_gets_its_answer_in_a_large_batch(kind, prune):
    rows = np.vstack([X, 1.01 * X[:60]])
    explainer = scfe.Explainer(model_of(kind), max_changes=3, prune=prune, n_threads=1).fit(X)
    for target in (1, None):
        whole = explainer.explain(rows, target)
        assert_same(explainer.explain(rows[:40], target), whole, slice(40))
        for at in range(8):
            assert_same(explainer.explain(rows[at], target), whole, [at])


@pytest.mark.slow
@pytest.mark.parametrize("n_rows", [1, 30, 300])
@pytest.mark.parametrize("shift", [-0.002, 3.0])
def test_the_model_overrules_its_form(shift, n_rows):
    """After `fit`, the model comes to refuse the form's answers, or to accept its refused rows."""
    model = deepcopy(classifier())
    explainer, rows = scfe.Explainer(model).fit(X), np.resize(refused(model, 30), (n_rows, 4))
    model[-1].intercept_ += shift
    result = explainer.explain(rows, 1)
    assert_array_equal(result.status == "already", model.predict(rows) == 1)
    assert result.valid.all() and model.predict(result.counterfactuals).all()
    assert_array_equal(
        result.probability.round(12), model.predict_proba(result.counterfactuals)[:, 1].round(12)
    )


def test_a_row_that_the_model_cannot_take_is_named():
    rows = refused(classifier(), 3).copy()
    rows[2, 1] = np.nan
    with pytest.raises(ValueError, match=r"[Rr]ow 2"):
        scfe.Explainer(classifier()).fit(X).explain(rows, 1)


class Cautious(LogisticRegression):
    def predict(self, X):
        return (self.predict_proba(X)[:, 1] > 0.8).astype(int)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["subclass", "instance", "class"])
def test_a_predict_of_the_users_own_decides(how, monkeypatch):
    rows = X / X.std(axis=0)
    model = (Cautious if how == "subclass" else LogisticRegression)().fit(rows, y)
    if how == "instance":
        model.predict = lambda given: Cautious.predict(model, given)
    if how == "class":
        monkeypatch.setattr(LogisticRegression, "predict", Cautious.predict)
    between = rows[np.abs(model.predict_proba(rows)[:, 1] - 0.65) < 0.1][:2]
    result = scfe.Explainer(model, max_model_calls=300).fit(rows).explain(between, 1)
    assert result.status.tolist() == ["found"] * 2
    assert model.predict(result.counterfactuals).all()


def test_predict_settles_a_tie_of_probabilities():
    model = LogisticRegression().fit([[-1.0], [1.0]], [0, 1])
    model.intercept_[:] = 0
    row = np.array([[1e-20]])
    assert model.predict(row)[0] == 1 and model.predict_proba(row)[0, 1] == 0.5
    result = scfe.Explainer(model, density=None).fit([[-1.0], [1.0]]).explain(row, 1)
    assert result.status[0] == "already"


def test_later_calls_resolve_no_rules_and_the_first_fits_no_density(monkeypatch):
    explainer = scfe.Explainer(classifier(), constraints=scfe.Constraints(immutable=[0])).fit(X)
    monkeypatch.setattr(Rules, "resolve", lambda *_, **__: pytest.fail("resolved again"))
    monkeypatch.setattr(KDE, "_for_class", lambda *_: pytest.fail("fitted late"))
    assert explainer.explain(refused(classifier(), 1), 1).valid.all()


@pytest.mark.slow
def test_a_kept_plan_serves_only_its_own_dtypes_and_constraints():
    rows, limits = refused(classifier(), 4), [scfe.Constraints(immutable=[at]) for at in range(3)]
    calls = [(rows.astype(dtype), each) for dtype in "dfi" for each in (None, *limits)]
    explainer = scfe.Explainer(classifier()).fit(X)
    for given, each in calls * 2:
        fresh = scfe.Explainer(classifier()).fit(X).explain(given, 1, constraints=each)
        assert_same(kept := explainer.explain(given, 1, constraints=each), fresh)
        assert kept.options == fresh.options


@pytest.mark.slow
def test_threads_and_pickles_of_one_explainer_agree():
    model = classifier("relu")
    explainer, rows = scfe.Explainer(model, max_changes=2).fit(X), refused(model, 40)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda row: explainer.explain(row, 1), rows))
    whole = pickle.loads(pickle.dumps(explainer)).explain(rows, 1)
    for at, result in enumerate(results):
        assert_same(result, whole, [at])


def test_a_memo_is_bounded_and_keeps_none():
    memo, made = Memo(), []
    for key in [0, 0, *range(1, 100), 99, 0]:
        assert memo.get(key, made.append, key) is None
    assert made == [*range(100), 0]


@pytest.mark.parametrize("n_rows", [10, 300])
@pytest.mark.parametrize("prune", [True, False])
def test_answers_found_just_before_the_time_limit_are_kept(n_rows, prune, monkeypatch):
    model, search, clock = model_of("forest"), ExactSearch.__call__, [0]
    explainer = scfe.Explainer(model, prune=prune).fit(X)
    rows = np.resize(refused(model, 10), (n_rows, X.shape[1]))

    def ends_late(self, task):
        found, clock[0] = search(self, task), 9
        return found

    monkeypatch.setattr(ExactSearch, "__call__", ends_late)
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    assert explainer.explain(rows, 1, time_limit=1).valid[:10].all()
    assert clock == [9]


def test_a_range_is_prepared_once(monkeypatch):
    made, make = [], CompiledProblem.__init__
    monkeypatch.setattr(CompiledProblem, "__init__", lambda *given: made.append(1) or make(*given))
    values = X.sum(axis=1)
    explainer = scfe.Explainer(Ridge().fit(X, values)).fit(X)
    counts = []
    for _ in range(3):
        assert explainer.explain(X[[values.argmin()]], scfe.Range(values.mean(), np.inf)).valid
        counts.append(len(made))
    assert counts[0] == counts[2] > 0


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("size", ["f4", "f8"])
def test_an_array_may_name_its_byte_order(order, size):
    model = model_of("linear")
    rows, dtype = refused(model, 5).astype(size), np.dtype(size).newbyteorder(order)
    plain = scfe.Explainer(model).fit(X.astype(size)).explain(rows, 1)
    assert_same(scfe.Explainer(model).fit(X.astype(dtype)).explain(rows.astype(dtype), 1), plain)
