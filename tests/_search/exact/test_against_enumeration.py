"""Under random relations, the compiled searches find what trying every row finds."""

from functools import cache
from itertools import product

import numpy as np
import pytest

pd = pytest.importorskip("pandas")

from support import relations as small  # noqa: E402
from support.grid import MEASURED, with_searches  # noqa: E402
from support.relations import FAMILIES, TRAIN, Drawn, as_columns, as_frame, pick  # noqa: E402

import scfe  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::RuntimeWarning")]
N_ROWS, N_SEEDS = 8, 3


def count(delta):
    return (delta > 0).sum(axis=1)


def squares(delta):
    return (delta**2).sum(axis=1)


def capped(cap):
    return lambda delta: np.where(count(delta) <= cap, squares(delta), np.inf)


# The explainer's options, and the objective of a move, which is infinite if they forbid it.
OBJECTIVES = {
    "no cap": ({}, squares),
    "one change": ({"max_changes": 1}, capped(1)),
    "two changes": ({"max_changes": 2}, capped(2)),
    "fewest": ({"max_changes": "fewest"}, lambda delta: 1000 * count(delta) + squares(delta)),
    "l0": ({"penalty": scfe.Lp(0, 2)}, lambda delta: squares(delta) + 2 * count(delta)),
    "l1": ({"penalty": scfe.Lp(1, 3)}, lambda delta: squares(delta) + 3 * delta.sum(axis=1)),
    "l1/2": ({"penalty": scfe.Lp(0.5, 2)}, lambda d: squares(d) + 2 * np.sqrt(d).sum(axis=1)),
    "ball": (
        {"penalty": scfe.LpBall(1, 2.5)},
        lambda delta: np.where(delta.sum(axis=1) <= 2.5, squares(delta), np.inf),
    ),
}


@cache
def explainer_for(family, integer=tuple(small.WHOLE), **options):
    """It has no black-box search to fall back on."""
    # Naming the column that the model does not read makes it a feature.
    named = scfe.Constraints(rules=["unread >= 0"])
    options = {"density": None, "penalty": None, "constraints": named} | options
    explainer = scfe.Explainer(
        small.model_and_target(family)[0], integer=integer, infer=False, **options
    )
    train = as_frame(TRAIN)
    if "a" not in integer:  # one long decimal shows that these columns are continuous
        train.loc[(train.a == 2).idxmax(), ["a", "total"]] += 1e-10 / 3
    explainer.fit(train)
    assert not explainer.search_.startswith("black box")
    return with_searches(explainer, explainer._fitted.routes[0].searches[0])


def some_rows(seed, n=N_ROWS):
    return pick(TRAIN, np.random.default_rng(seed).choice(len(TRAIN["a"]), n, replace=False))


def explain(family, drawn, frame, options=(), **more):
    explainer, target = explainer_for(family, **dict(options)), small.model_and_target(family)[1]
    return explainer.explain(frame, target, constraints=drawn.constraints, **more)


def legal_answers(family, drawn, rows, result, rtol=1e-12):
    """The answers' columns, once they are known to be legal and valid."""
    answers, valid = as_columns(result.counterfactuals), result.valid
    followed, legal = drawn.follow(rows, answers)
    assert legal[valid].all(), drawn.constraints
    for name in small.FOLLOWERS:
        np.testing.assert_allclose(answers[name], followed[name], rtol=rtol, atol=rtol)
    assert small.reaches(family, answers)[valid].all()
    assert (result.n_changes == count(small.deltas(rows, answers))).all()
    return answers


def least(family, drawn, rows, objective, every=small.EVERY):
    owners, new = drawn.candidates(family, rows, every)
    values = objective(small.deltas(pick(rows, owners), new))
    return small.least_by_row(len(rows["a"]), owners, values)


def check(family, seed, name, rows=None, convert=lambda frame: frame, drawn=None):
    drawn, rows = drawn or Drawn.draw(seed), rows or some_rows(seed)
    options, objective = OBJECTIVES[name]
    result = explain(family, drawn, convert(as_frame(rows)), options)
    answers = legal_answers(family, drawn, rows, result)
    best, note = least(family, drawn, rows, objective), f"{family} {name} {drawn.constraints}"
    found = np.where(result.valid, objective(small.deltas(rows, answers)), np.inf)
    assert (result._record.figures["lower_bound"] <= best + 1e-9).all(), note
    np.testing.assert_allclose(found, best, rtol=1e-9, err_msg=note)
    if family in FAMILIES:  # a measured form need not prove it
        assert ((result.status == "infeasible") == np.isinf(best)).all(), note
    return result


# Each family meets two objectives in three.
CASES = [(seed, *case) for seed, case in enumerate(product(FAMILIES, OBJECTIVES)) if seed % 3]


@pytest.mark.parametrize(("seed", "family", "name"), CASES)
def test_the_optimum_or_a_proof(seed, family, name):
    check(family, seed, name)


@pytest.mark.parametrize(("seed", "family"), list(enumerate(MEASURED, 900)))
def test_steps_that_bend_or_mix_columns(seed, family):
    check(family, seed, list(OBJECTIVES)[seed % len(OBJECTIVES)])


def test_the_draws_hold_rows_of_each_kind():
    statuses = [check("linear", seed, "two changes").status for seed in range(100, 100 + N_SEEDS)]
    assert set(np.concatenate(statuses)) == {"found", "already", "infeasible"}


@pytest.mark.parametrize("family", ["linear", "network"])
def test_a_combination_with_a_derived_column_that_cannot_move(family):
    total = {"total": small.Term("a + b", lambda old, new: new["a"] + new["b"], {"a", "b"})}
    drawn = Drawn(total, [], [["total", "job", "grade"]], ["c", "job", "grade"], {})
    for ends in (TRAIN["total"] >= 7, TRAIN["total"] <= 1):  # where few combinations occur
        check(family, 0, "no cap", pick(TRAIN, np.flatnonzero(ends)[:16]), drawn=drawn)


def with_missing_cells(seed):
    rows = some_rows(seed)
    for row, name in enumerate("abcabc"):
        rows[name][row] = np.nan
    return rows


@pytest.mark.parametrize(("seed", "family"), list(enumerate(FAMILIES, 200)))
def test_missing_cells(seed, family):
    drawn, rows = Drawn.draw(seed), with_missing_cells(seed)
    for name, term in drawn.derived.items():
        rows[name][np.isnan(sum(rows[each] for each in term.names))] = np.nan
    check(family, seed, "two changes", rows)


@pytest.mark.parametrize(("seed", "family"), list(enumerate(FAMILIES[::3], 300)))
def test_polars(seed, family):
    polars = pytest.importorskip("polars")
    grades = polars.col("grade").cast(polars.String).cast(polars.Enum(small.LEVELS["grade"]))
    check(family, seed, "no cap", convert=lambda X: polars.from_pandas(X).with_columns(grades))


@pytest.mark.parametrize(("seed", "family"), list(enumerate(FAMILIES, 400)))
def test_float32(seed, family):
    drawn, rows = Drawn.draw(seed), some_rows(seed)
    # No rule reads the ratio, which float32 would move across a boundary.
    drawn = drawn._replace(rules=[term for term in drawn.rules if "ratio" not in term.names])
    frame = as_frame(rows).astype(dict.fromkeys([*small.WHOLE, "ratio"], np.float32))
    result = explain(family, drawn, frame)
    assert result.counterfactuals.dtypes.equals(frame.dtypes)
    legal_answers(family, drawn, as_columns(frame), result, rtol=1e-6)
    best = least(family, drawn, as_columns(frame), squares)
    np.testing.assert_allclose(np.where(result.valid, result.distance**2, np.inf), best, rtol=1e-6)


@pytest.mark.parametrize(("seed", "family"), list(enumerate(FAMILIES[::2], 500)))
@pytest.mark.parametrize(
    "options", [{"density": "kde"}, {"density": "gmm", "min_plausibility": 0.3}]
)
def test_a_density_loses_no_answer(seed, family, options):
    drawn, rows = Drawn.draw(seed), some_rows(seed)
    result = explain(family, drawn, as_frame(rows), options | {"max_changes": 2})
    legal_answers(family, drawn, rows, result)
    has_answer = np.isfinite(least(family, drawn, rows, capped(2)))
    assert (result.valid == has_answer).all() and (result.status != "not_found").all()
    floor = options.get("min_plausibility", 0)
    assert (result.plausibility[result.status == "found"] >= floor - 0.01).all()


@pytest.mark.parametrize(("seed", "family"), list(enumerate(FAMILIES, 600)))
def test_alternatives(seed, family):
    drawn, rows = Drawn.draw(seed), some_rows(seed)
    result = explain(family, drawn, as_frame(rows), {"max_changes": 2}, n_counterfactuals=2)
    first, second = (
        small.deltas(rows, legal_answers(family, drawn, rows, each))
        for each in (result, *result.alternatives)
    )
    owners, new = drawn.candidates(family, rows)
    delta = small.deltas(pick(rows, owners), new)
    differs = ((first[owners] > 0) & (delta == 0)).any(axis=1)
    best = small.least_by_row(N_ROWS, owners[differs], capped(2)(delta[differs]))
    found = np.where(result.alternatives[0].valid, squares(second), np.inf)
    np.testing.assert_allclose(found, best, rtol=1e-9)


# Here `a` is continuous, and the others take their few values.
FINE = [np.linspace(0, 5, 51), *list(small.VALUES.values())[1:]]
FINE = dict(zip(small.FREE, np.array([*product(*FINE)]).T, strict=True))
CONTINUOUS = {"integer": ("b", "c", "unread"), "max_changes": 2}


def check_continuous(family, seed):
    drawn, rows = Drawn.draw(seed), some_rows(seed, 4)
    drawn = drawn._replace(combinations=[])
    result = explain(family, drawn, as_frame(rows), CONTINUOUS)
    best = least(family, drawn, rows, capped(2), FINE)
    assert (result._record.figures["lower_bound"] <= best + 1e-9).all(), drawn.constraints
    assert np.isinf(best[result.status == "infeasible"]).all(), drawn.constraints
    found = np.where(result.valid, result.distance, np.inf)
    assert (found <= 1.03 * np.sqrt(best) + 1e-3).all(), (found, np.sqrt(best), drawn.constraints)


@pytest.mark.parametrize(("seed", "family"), list(enumerate(FAMILIES, 700)))
def test_a_continuous_column_against_a_fine_grid(seed, family):
    check_continuous(family, seed)


@pytest.mark.parametrize(("seed", "family"), list(enumerate(FAMILIES[1:5], 800)))
def test_an_answer_depends_on_neither_batch_nor_threads(seed, family):
    drawn, frame = Drawn.draw(seed), as_frame(some_rows(seed, 24))
    options = CONTINUOUS | {"density": "kde" if seed % 2 else None}
    whole = explain(family, drawn, frame, options | {"n_threads": 2})
    for part in (slice(None, None, -3), slice(5, 6)):
        some = explain(family, drawn, frame[part], options | {"n_threads": 1})
        pd.testing.assert_frame_equal(
            some.counterfactuals, whole.counterfactuals[part], check_exact=True
        )
        assert some.status.tolist() == whole.status[part].tolist()


@pytest.mark.parametrize("family", ["network", "forest"])
def test_a_deadline_at_any_moment_proves_nothing_false(family, monkeypatch):
    drawn, rows = Drawn.draw(7), some_rows(7)
    best, n_asked = least(family, drawn, rows, squares), [0]
    statuses = set()
    for allowed in (0, 1, 2, 3, 4, 6, 8, 11, 15, 20, 30, 10_000):
        n_asked[0] = 0

        def overdue(task, allowed=allowed):
            n_asked[0] += 1
            return n_asked[0] > allowed

        monkeypatch.setattr("scfe._problem.task.Task.overdue", property(overdue))
        result = explain(family, drawn, as_frame(rows), time_limit=1000)
        legal_answers(family, drawn, rows, result)
        assert (result._record.figures["lower_bound"] <= best + 1e-9).all()
        assert np.isinf(best[result.status == "infeasible"]).all()
        statuses.update(result.status)
    assert {"found", "not_found"} <= statuses
