"""Shared actions do what their table says, within each row's limits."""

import itertools
import re
import tracemalloc

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import scfe
from scfe import Constraints, Explainer, shared_actions

pd = pytest.importorskip("pandas")
from support import lenders  # noqa: E402

X = lenders.table(400)
LINEAR = lenders.linear(X)
SCALES = X[["income", "loan", "age"]].std(ddof=0).to_dict() | {
    "late": X["late"][X["late"] >= 0].std(ddof=0)
}
LIMITS = Constraints(
    max_step={"income": 15_000}, decrease_only=["loan"], rules=["loan >= income / 10"]
)


def after(lines):
    """The rows after one action's lines of the table, under `LIMITS`, and their costs."""
    new = X.copy()
    for _, feature, move, level in lines.itertuples(index=False):
        if feature not in SCALES:
            new[feature] = level
            continue
        amounts = X[feature].where(X[feature] >= 0)
        move = np.clip(move, -15_000, 15_000) if feature == "income" else move
        new[feature] = (amounts + move).clip(amounts.min(), amounts.max()).fillna(X[feature])
    new["total"] = new["income"] + new["loan"]
    squares = sum(((new[name] - X[name]) / scale) ** 2 for name, scale in SCALES.items())
    return new, np.sqrt(squares + (new["job"] != X["job"]))


def approves(model, rows):
    is_good = model(rows) > 0.5 if callable(model) else model.predict(rows) == "yes"
    return np.asarray(is_good & (rows["loan"] <= 25_000))


@pytest.mark.parametrize("model", [LINEAR, lenders.network(X), lenders.tree(X), lenders.function])
def test_each_row_takes_its_cheapest_legal_action_that_the_model_confirms(model):
    options = {"max_changes": 2, "constraints": LIMITS, "policy": ["loan <= 25000"]}
    explainer = Explainer(model, **options).fit(X)
    shared = shared_actions(explainer, X, 1 if callable(model) else "yes", n=3)
    is_refused, costs, tables = ~approves(model, X), [], []
    for _, lines in shared.table.groupby("action"):
        assert len(lines) <= 2 and not {"sex", "total", "ssn"} & set(lines["feature"])
        assert (lines["move"][lines["feature"] == "income"] <= 15_000).all()
        new, cost = after(lines)
        helps = (
            is_refused
            & approves(model, new)
            & (
                (new["loan"] >= new["income"] / 10)
                | (new["total"] == X["total"]) & (new["loan"] == X["loan"])
            )
        )
        costs.append(np.where(helps, cost, np.inf))
        tables.append(new)
    is_helped = np.isfinite(costs).any(axis=0)
    assert len(costs) == 3 and ((shared.action >= 0) == is_helped).all()
    paid = np.array(costs)[shared.action, np.arange(len(X))][is_helped]
    assert paid == pytest.approx(np.min(costs, axis=0)[is_helped])
    for at, new in [(-1, X), *enumerate(tables)]:
        rows = shared.action == at
        pd.testing.assert_frame_equal(shared.counterfactuals[rows], new[rows].astype(X.dtypes))
    assert shared.coverage == pytest.approx(is_helped.sum() / is_refused.sum())
    assert shared.cost == pytest.approx(paid.mean())
    assert 0.5 < shared.coverage < 1


def test_the_choice_is_near_the_best_of_all():
    rng = np.random.default_rng(0)
    cells = rng.integers(0, 12, (300, 2))
    model = LogisticRegression().fit(cells, cells @ [2, 1] > 16)
    rows = cells[~model.predict(cells)]
    shared = shared_actions(Explainer(model, max_changes=2).fit(cells), rows, True, n=2)
    costs = []
    for move in itertools.product(range(12), repeat=2):
        new = np.minimum(rows + move, 11)
        costs.append(
            np.where(model.predict(new), np.hypot(*((new - rows) / cells.std(0)).T), np.inf)
        )
    best = np.minimum(np.array(costs)[:, None], costs).mean(axis=2).min()
    assert shared.coverage == 1 and best <= shared.cost + 1e-9 <= 1.05 * best


def test_a_rare_kind_of_row_gets_an_action_of_its_own():
    def model(X):
        return 1.0 * (np.where(X[:, 2] > 0.5, X[:, 1], X[:, 0]) >= 8)

    X = np.random.default_rng(0).integers(0, 10, (1000, 3)).astype(float)
    X[:, 2] = np.arange(1000) < 200
    explainer = Explainer(model, integer=[0, 1], constraints=Constraints(immutable=[2])).fit(X)
    rows = np.tile([7.0, 7.0, 0.0], (390, 1))
    rows[100, 2] = 1
    shared = shared_actions(explainer, rows, 1, n=2)
    assert shared.coverage == 1


def test_levels_are_set_only_where_a_row_may_take_them():
    limits = Constraints(mutable=["job"], max_step={"job": 1})
    explainer = Explainer(LINEAR, constraints=limits, ordinal={"job": ["clerk", "nurse", "owner"]})
    shared = shared_actions(explainer.fit(X), X, "yes")
    assert shared.table[["action", "feature", "level"]].to_numpy().tolist() == [[0, "job", "owner"]]
    gap = -lenders.points(X)
    assert ((shared.action == 0) == ((X["job"] == "nurse") & (gap >= 0) & (gap < 1))).all()
    assert "0: set job to 'owner'" in str(shared) and "owner" in shared._repr_html_()


def test_actions_withstand_what_the_explainer_asks():
    stricter = lenders.linear(X, -3.2)
    robust = scfe.Robust(tolerance=0.2, models=[stricter])
    explainer = Explainer(LINEAR, max_changes=1, robust=robust, min_plausibility=0.1).fit(X)
    shared = shared_actions(explainer, X, "yes")
    old, new = X[shared.action >= 0], shared.counterfactuals[shared.action >= 0]
    assert len(new) > 50 and (stricter.predict(new) == "yes").all()
    short = new.assign(**{name: old[name] + 0.81 * (new[name] - old[name]) for name in SCALES})
    assert (lenders.points(short) > 0).all()
    assert (Explainer(LINEAR).fit(X).explain(new, "yes").plausibility >= 0.0999).all()


def test_assign_and_the_plot():
    pytest.importorskip("matplotlib").use("agg")
    explainer = Explainer(lenders.regressor(X), max_changes=2).fit(X)
    shared = shared_actions(explainer, X[:200], scfe.Range(low=0))
    whole = shared.assign(X)
    assert whole.table.equals(shared.table) and (whole.action[:200] == shared.action).all()
    assert (lenders.points(whole.counterfactuals[whole.action >= 0]) >= 0).all()
    costs, coverages = whole.plot().lines[0].get_data()
    assert (costs[-1], coverages[-1]) == (whole.cost, whole.coverage) and len(costs) == 4
    assert (np.diff(coverages) >= 0).all() and costs[0] > costs[-1]


def test_nobody_to_help():
    explainer = Explainer(LINEAR).fit(X)
    fixed = Explainer(LINEAR, constraints=Constraints(mutable=["age"])).fit(X)
    for which, rows in ((explainer, X[lenders.points(X) > 0]), (explainer, X[:0]), (fixed, X)):
        shared = shared_actions(which, rows, "yes")
        assert not len(shared.table) and (shared.action == -1).all() and np.isnan(shared.cost)
        assert shared.counterfactuals.equals(rows) and "none is helped" in str(shared)
    assert shared.coverage == 0


@pytest.mark.parametrize(
    ("rows", "target", "n", "message"),
    [
        (X, None, 4, "needs a target"),
        (X, ["yes"] * len(X), 4, "one target for all"),
        (X, "yes", 0, "n must"),
        (X.assign(loan=X["loan"].where(X.index != 317, np.inf)), "yes", 4, "Row 317"),
    ],
)
def test_bad_arguments(rows, target, n, message):
    with pytest.raises(ValueError, match=message):
        shared_actions(Explainer(LINEAR).fit(X), rows, target, n=n)


@pytest.mark.slow
def test_many_rows_take_little_more_memory_than_the_result(capsys):
    cells = np.random.default_rng(0).normal(size=(300_000, 8))
    model = LogisticRegression().fit(cells[:500], cells[:500, :3].sum(axis=1) > 1)
    explainer = Explainer(model, max_changes=2, n_threads=2).fit(cells[:5000])
    tracemalloc.start()
    shared = shared_actions(explainer, cells, True, progress=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * cells.nbytes and "300000/300000" in capsys.readouterr().err
    assert (
        shared.coverage > 0.99 and model.predict(shared.counterfactuals[shared.action >= 0]).all()
    )


def test_an_audits_page_says_whom_each_action_helps(tmp_path):
    limits = Constraints(max_step={"income": 9000, "loan": 4000}, costs={"job": 0.1})
    explainer = Explainer(LINEAR, max_changes=2, constraints=limits).fit(X)
    scfe.audit(explainer, X, "yes", by="job", names={"loan": "<loan>"}).to_html(tmp_path / "a.html")
    section = (tmp_path / "a.html").read_text().partition("A few actions")[2].partition("<h2>")[0]
    assert "ower &lt;loan&gt; by 4000" in section and "job" not in section
    best = lenders.points(X) + (X["income"].max() - X["income"]).clip(0, 9000) / 10_000
    best += (X["loan"] - 2000).clip(0, 4000) / 5000
    unhelped = re.findall(r">(\d+)%<", section.partition("Helped by none")[2])
    is_refused = lenders.points(X) <= 0
    at_most = 100 * (best <= 0)[is_refused].groupby(X["job"]).mean()
    assert len(unhelped) == 3 and (np.array(unhelped, int) <= at_most + 3).all()
    assert (np.array(unhelped, int) > at_most / 2).all()
