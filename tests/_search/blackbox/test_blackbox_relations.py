"""The black-box search under relations, against enumeration and against answers known by hand."""

import itertools
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import scfe
from scfe import Constraints
from scfe._problem import task as task_module
from scfe._search.blackbox.search import BlackBoxSearch
from scfe._tables import as_table

pytestmark = pytest.mark.filterwarnings("ignore:.*training rows break the rule")

NUMBERS = ["a", "b", "c", "d", "e"]
FORMULAS = ["change(a) == change(b)", "c >= d", "if changed(job): change(e) >= 1"]


def keeps_rules(old, new):
    a, b, c, d, e = (new[name].to_numpy() - old[name].to_numpy() for name in NUMBERS)
    keeps = (a == b) & ((new.c.to_numpy() >= new.d.to_numpy()) | ((c == 0) & (d == 0)))
    return keeps & ((new.job.to_numpy() == old.job.to_numpy()) | (e >= 1))


def total(old, new):
    return new.a.to_numpy() + new.c.to_numpy()


RELATIONS = {
    "formulas": {"rules": FORMULAS, "derived": {"total": "a + c"}},
    "functions": {"rules": [keeps_rules], "derived": {"total": total}},
    "mixed": {"rules": FORMULAS, "derived": {"total": total}},
}
each_form = pytest.mark.parametrize("form", RELATIONS)


class Case:
    """Five whole numbers below `size`, a category and a derived column, under a random model."""

    def __init__(self, seed, size=4, n_rows=4):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(rng.integers(size, size=(300, 5)), columns=NUMBERS)
        self.X = X.assign(job=rng.choice(["x", "y", "z"], len(X)), total=X.a + X.c)
        self.size, self.weights, self.sent = size, rng.normal(size=6), []
        self.bar = np.quantile(self.value(self.X), 0.7)
        self.rows = self.X[self.value(self.X) < self.bar - 0.1].head(n_rows)
        grid = itertools.product(*[range(size)] * 5, "xyz")
        self.grid = pd.DataFrame(grid, columns=[*NUMBERS, "job"]).astype(X.dtypes)
        self.grid["total"] = self.grid.a + self.grid.c

    def value(self, rows):
        x = rows[[*NUMBERS, "total"]].to_numpy(float) / self.size
        return (x * self.weights).sum(axis=1) + x[:, 0] * x[:, 3] + 0.5 * (rows.job == "y").values

    def model(self, rows):
        self.sent.append(rows)
        return 1 / (1 + np.exp(self.bar - self.value(rows)))

    def explainer(self, form, bounds=None, model=None, **options):
        limits = Constraints(**RELATIONS[form], bounds=bounds or {})
        options = {"density": None, "max_changes": 4, "scale": None} | options
        explainer = scfe.Explainer(model or self.model, constraints=limits, **options).fit(self.X)
        self.sent.clear()
        return explainer

    def legal(self, at, cap=4):
        """Every legal row for one of `rows`, with its distance and its count of changes."""
        old, new = self.rows.iloc[[at] * len(self.grid)].reset_index(drop=True), self.grid
        moves = np.column_stack([new[NUMBERS] - old[NUMBERS], new.job != old.job]).astype(float)
        new = new.assign(distance=np.sqrt((moves**2).sum(axis=1)), count=(moves != 0).sum(axis=1))
        return new[keeps_rules(old, new) & (new["count"] <= cap)]

    def winners(self, at, cap=4):
        legal = self.legal(at, cap)
        return legal[self.value(legal) > self.bar]

    def least(self, select=lambda rows: rows):
        return [select(self.winners(at)).distance.min() for at in range(len(self.rows))]

    def assert_legal(self, result):
        old, new = self.rows[result.valid], result.counterfactuals[result.valid]
        assert len(new) and keeps_rules(old, new).all() and (new.total == new.a + new.c).all()


@pytest.mark.slow
@each_form
@pytest.mark.parametrize("seed", range(3))
def test_a_small_space_gets_its_best_answer(form, seed):
    case = Case(seed)
    result = case.explainer(form).explain(case.rows, 1)
    case.assert_legal(result)
    np.testing.assert_allclose(result.distance, case.least())
    assert "infeasible" not in result.status


@pytest.mark.slow
@each_form
@pytest.mark.parametrize("seed", range(2))
def test_a_space_too_large_to_judge_gets_its_best_answer(form, seed, request):
    if (form, seed) == ("functions", 0):
        reason = "One row's answer is far off, and needs an equality that only a function states."
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    case = Case(seed, size=9, n_rows=3)
    assert len(case.legal(0)) > 500
    result = case.explainer(form, max_model_calls=500, prune=False).explain(case.rows, 1)
    case.assert_legal(result)
    np.testing.assert_allclose(result.distance, case.least())


@pytest.mark.slow
@each_form
def test_a_derived_column_is_brought_within_its_bounds(form):
    case = Case(3)
    case.rows = case.X[case.X.total < 3].head(6)
    result = case.explainer(form, bounds={"total": (4, 5)}).explain(case.rows, 1)
    case.assert_legal(result)
    least = case.least(lambda rows: rows[rows.total.between(4, 5)])
    np.testing.assert_allclose(result.distance, least)


@pytest.mark.slow
@each_form
def test_fewest_changes(form):
    case = Case(4)
    result = case.explainer(form, max_changes="fewest").explain(case.rows, 1)
    case.assert_legal(result)
    best = [case.winners(at, 6).sort_values(["count", "distance"]).iloc[0] for at in range(4)]
    assert result.n_changes.tolist() == [row["count"] for row in best]
    np.testing.assert_allclose(result.distance, [row.distance for row in best])


@pytest.mark.slow
@each_form
def test_alternatives_are_legal_and_differ(form):
    case = Case(0, n_rows=1)
    result = case.explainer(form).explain(case.rows, 1, n_counterfactuals=2)
    answers = [result, *result.alternatives]
    for each in answers:
        case.assert_legal(each)
    assert len(pd.concat([each.counterfactuals for each in answers]).drop_duplicates()) == 2


@pytest.mark.slow
@each_form
def test_a_range_is_met(form):
    case = Case(5)
    low, high = case.bar, case.bar + 0.1
    explainer = case.explainer(form, model=case.value, model_output="value")
    result = explainer.explain(case.rows, scfe.Range(low, high))
    case.assert_legal(result)
    least = case.least(lambda rows: rows[case.value(rows) <= high])
    np.testing.assert_allclose(result.distance, least)


@pytest.mark.slow
@each_form
@pytest.mark.parametrize("options", [{"density_weight": 2.0}, {"min_plausibility": 0.5}])
def test_a_density_counts_as_in_enumeration(form, options, monkeypatch):
    case, seen, search = Case(6), [], BlackBoxSearch.__call__

    def spy(self, task):
        seen.append((task, search(self, task)))
        return seen[-1][1]

    monkeypatch.setattr(BlackBoxSearch, "__call__", spy)
    case.assert_legal(case.explainer(form, density="kde", **options).explain(case.rows, 1))
    task, found = seen[0]
    new = task.rules.relations.complete(task.codes, found.codes, task.rows)
    space = task.requirement.space
    for at, score in enumerate(task.objective.score(task.codes, new)):
        codes = space.encode(space.conform(as_table(case.winners(at)[list(case.X)])))
        scores = task.objective.score(task.codes[[at] * len(codes)], codes)
        np.testing.assert_allclose(score, min(scores.tolist()), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("budget", [8, 40, 300])
def test_the_budget_holds_and_is_spent_on_legal_rows(budget):
    case = Case(1, size=9, n_rows=1)
    case.explainer("formulas", max_model_calls=budget).explain(case.rows, 1)
    sent = pd.concat(case.sent, ignore_index=True)
    assert 3 < len(sent) <= budget
    assert keeps_rules(case.rows.iloc[[0] * len(sent)].reset_index(drop=True), sent).all()
    assert (sent.total == sent.a + sent.c).all()


@pytest.mark.slow
@pytest.mark.parametrize(("form", "density"), [("formulas", "kde"), ("functions", None)])
def test_an_answer_does_not_depend_on_its_batch(form, density):
    case = Case(2, size=9, n_rows=3)
    case.X["e"] = case.X.e + np.random.default_rng(0).uniform(size=len(case.X))
    case.rows = case.X.loc[case.rows.index]
    explainer = case.explainer(form, density=density, max_model_calls=150)
    together = explainer.explain(case.rows, 1).counterfactuals
    alone = [explainer.explain(case.rows.iloc[[at]], 1).counterfactuals for at in range(3)]
    pd.testing.assert_frame_equal(together, pd.concat(alone), check_exact=True)


@pytest.mark.slow
@pytest.mark.parametrize("size", [4, 9])
def test_the_search_stops_at_the_time_limit(size, monkeypatch):
    case = Case(0, size=size)
    explainer = case.explainer("formulas", max_model_calls=500)
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 1e6 * (len(case.sent) >= 3))
    monkeypatch.setattr(task_module, "time", clock)
    result = explainer.explain(case.rows, 1, time_limit=1000)
    assert 3 <= len(case.sent) <= 6  # the last check still confirms what was found
    assert keeps_rules(case.rows, result.counterfactuals).all()


def continuous_table(columns):
    return pd.DataFrame(np.random.default_rng(0).uniform(0, 10, (300, len(columns))), None, columns)


def explain_ones(model, X, relations, **options):
    limits = Constraints(**relations)
    options = {"density": None, "scale": None, "max_changes": X.shape[1]} | options
    row = pd.DataFrame(1.0, [0], X.columns).astype(X.dtypes)
    return scfe.Explainer(model, constraints=limits, **options).fit(X).explain(row, 1)


@pytest.mark.slow
@pytest.mark.parametrize("gives_labels", [False, True])
def test_continuous_equalities_in_two_blocks(gives_labels):
    def model(rows):
        margin = np.minimum(rows.a - 4, rows.d - 5).to_numpy()
        return (margin > 0) * 1.0 if gives_labels else 1 / (1 + np.exp(-margin))

    rules = ["change(a) == change(b)", "change(c) == 2 * change(d)"]
    result = explain_ones(model, continuous_table(list("abcde")), {"rules": rules})
    assert result.distance[0] == pytest.approx(np.sqrt(9 + 9 + 64 + 16), rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule", ["change(b) >= 2 * change(a)", lambda old, new: new.b - old.b >= 2 * (new.a - old.a)]
)
def test_an_answer_slides_along_a_rule(rule):
    def model(rows):
        return 1 / (1 + np.exp(10 - 3 * rows.a - rows.c).to_numpy())

    result = explain_ones(model, continuous_table(list("abc")), {"rules": [rule]})
    # On the rule, a step of a costs 5 and gains 3. One of c costs 1 and gains 1, and 6 is needed.
    assert result.distance[0] == pytest.approx(6 / np.sqrt(9 / 5 + 1), rel=0.02)


@pytest.mark.slow
def test_five_categories_move_to_a_combination_that_exists():
    X, names = continuous_table(["x"]), list("pqrst")
    X[names] = np.random.default_rng(1).integers(6, size=(len(X), 1)).astype(str).repeat(5, axis=1)

    def model(rows):
        return ((rows.p == "3") & (rows.x > 6)).to_numpy(float)

    limits, row = Constraints(combinations=[names]), X[(X.p == "0") & (X.x < 6)].head(1)
    explainer = scfe.Explainer(model, constraints=limits, density=None, max_changes=6).fit(X)
    answer = explainer.explain(row, 1).counterfactuals.iloc[0]
    assert (answer[names] == "3").all() and answer.x == pytest.approx(6, abs=0.05)


@pytest.mark.slow
def test_it_takes_over_a_compiled_answer_that_breaks_a_function():
    from sklearn.linear_model import LogisticRegression

    X = continuous_table(list("ab"))
    model = LogisticRegression().fit(X, X.a + X.b > 10)
    model.coef_[:], model.intercept_[:] = 1, -10
    result = explain_ones(model, X, {"rules": [lambda old, new: new.a <= 3]}, max_changes=2)
    assert result.distance[0] == pytest.approx(np.hypot(2, 6), rel=0.02)
