import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import scfe
from scfe.metrics import Evaluator

X = np.random.default_rng(0).normal(size=(300, 3)) * [1, 10, 100]
ROWS = X[(X[:, 0] < 0) & (X[:, 0] > -1)][:6]
TABLE = pd.DataFrame(
    {
        "id": np.arange(300),
        "age": np.resize(np.arange(20, 70), 300),
        "income": X[:, 0],
        "job": np.resize(["cook", "clerk", "nurse"], 300),
    }
)


def positive_first(rows):
    return 1.0 * (rows[:, 0] > 0)


def positive_income(rows):
    return 1.0 * (rows["income"] > 0)


def moved(rows, **columns):
    rows = rows.copy()
    for name, value in columns.items():
        rows[:, int(name[1:])] = value
    return rows


def test_figures_match_their_definitions():
    new = moved(ROWS, x0=0.5)
    new[1, 2] += 30
    new[5] = ROWS[5]
    scores = Evaluator(positive_first, X, n_neighbors=10).score(ROWS, new, 1)

    l2 = np.linalg.norm((new - ROWS) / X.std(axis=0), axis=1)[:5]
    members = X[X[:, 0] > 0] / X.std(axis=0)
    lof = -LocalOutlierFactor(10, novelty=True).fit(members).score_samples(new[:5] / X.std(axis=0))
    np.testing.assert_array_equal(scores.valid, [True] * 5 + [False])
    np.testing.assert_array_equal(scores.l0, [1, 2, 1, 1, 1, np.nan])
    np.testing.assert_allclose(scores.l2, [*l2, np.nan])
    np.testing.assert_allclose(scores.lof, [*lof, np.nan])
    summary = scores.summary()
    assert summary["validity"] == pytest.approx(5 / 6)
    assert (summary["l2"], summary["l2_std"]) == pytest.approx((l2.mean(), l2.std()))
    assert (summary["l0"], summary["l0_std"], summary["violations"]) == pytest.approx((1.2, 0.4, 0))


def test_each_row_is_scored_against_its_own_label():
    y = np.where(X[:, 0] > 0, "yes", "no")
    evaluator = Evaluator(LogisticRegression().fit(X, y), X, y)
    new = moved(ROWS[:3], x0=[2, -2, 2])
    scores = evaluator.score(ROWS[:3], new, ["yes", "no", "no"])
    assert scores.valid.tolist() == [True, True, False]
    assert scores.lof[1] == pytest.approx(evaluator.score(ROWS[1], new[1], "no").lof[0])


def test_threshold_and_range_decide_validity():
    model = LogisticRegression().fit(X, X[:, 0] > 0)
    new = moved(ROWS[:2], x0=[0.2, 2.0])
    assert Evaluator(model, X).score(ROWS[:2], new, True).valid.all()
    strict = Evaluator(model, X, threshold=0.99).score(ROWS[:2], new, True)
    assert strict.valid.tolist() == [False, True]
    ranged = Evaluator(LinearRegression().fit(X, X[:, 0]), X).score(ROWS[:2], new, scfe.Range(0, 1))
    assert ranged.valid.tolist() == [True, False]
    assert 0.9 < ranged.lof[0] < 2


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_mixed_tables_and_each_kind_of_violation(library):
    rules = scfe.Constraints(increase_only=["age"], allowed={"job": ["cook", "clerk"]})
    old = pd.DataFrame({"id": 7, "age": [30] * 6, "income": -1.0, "job": ["cook"] * 5 + ["pilot"]})
    new = old.assign(
        age=[30, 25, 31.5, 30, 30, 30],
        income=[1, 1, 1, 1, 99, 1.0],
        job=["clerk", "cook", "cook", "nurse", "cook", "diver"],
    )
    tables = TABLE, old, new[new.columns[::-1]]
    if library == "polars":
        pl = pytest.importorskip("polars")
        tables = [pl.DataFrame(table.to_dict("list")) for table in tables]
    evaluator = Evaluator(positive_income, tables[0], constraints=rules)
    scores = evaluator.score(*tables[1:], target=1)
    assert scores.violations.tolist() == [0, 1, 1, 1, 1, 1]
    assert scores.l0.tolist() == [2, 2, 2, 2, 1, 2]
    assert scores.l2[0] == pytest.approx(np.hypot(2 / X[:, 0].std(), 1))


def test_a_row_of_missing_values_is_no_answer_and_ignored_columns_do_not_count():
    steps = make_column_transformer(
        (StandardScaler(), ["age", "income"]), (OneHotEncoder(), ["job"])
    )
    model = make_pipeline(steps, LogisticRegression()).fit(TABLE, TABLE["income"] > 0)
    old = TABLE[TABLE["income"] < 0][:2]
    new = old.assign(income=2.0, id=0)[:1].reindex(old.index)
    scores = Evaluator(model, TABLE).score(old, new, True)
    np.testing.assert_array_equal(scores.l0, [1, np.nan])


def test_filling_a_missing_cell_is_a_change_and_a_violation():
    old = moved(ROWS[:2], x1=np.nan)
    scores = Evaluator(positive_first, X).score(old, moved(old, x0=1, x1=[np.nan, 3]), 1)
    assert (scores.l0.tolist(), scores.violations.tolist()) == ([1, 2], [0, 1])


def test_tolerance_forgives_float32():
    new = moved(ROWS, x0=1).astype(np.float32)
    rules = scfe.Constraints(immutable=[1, 2])
    exact = Evaluator(positive_first, X, constraints=rules).score(ROWS, new, 1).summary()
    loose = Evaluator(positive_first, X, constraints=rules, tolerance=1e-6).score(ROWS, new, 1)
    assert (exact["l0"], exact["violations"]) == (3, 2)
    assert (loose.summary()["l0"], loose.summary()["violations"]) == (1, 0)


def test_images_keep_their_shape_for_the_model():
    images = np.random.default_rng(0).uniform(size=(50, 1, 2, 2))
    evaluator = Evaluator(lambda rows: 1.0 * (rows[:, 0, 1, 1] > 0.5), images, scale=None)
    old = np.full((1, 1, 2, 2), 0.25)
    assert evaluator.score(old, old + np.eye(2) / 2, 1).l2 == pytest.approx([np.sqrt(0.5)])


def test_no_rows_or_no_valid_rows_give_nan():
    evaluator = Evaluator(positive_first, X)
    assert np.isnan(list(evaluator.score(ROWS[:0], ROWS[:0], 1).summary().values())).all()
    summary = evaluator.score(ROWS, ROWS, 1).summary()
    assert summary["validity"] == 0 and np.isnan(summary["lof"])


def test_stability_tells_a_steady_method_from_one_that_follows_its_input():
    evaluator = Evaluator(positive_first, X)
    rows, sizes = moved(ROWS, x1=0, x2=0), [0, 0.1, 0.3]
    steady = evaluator.stability(lambda rows: np.ones_like(rows), rows, 1, sizes)
    follows = evaluator.stability(lambda rows: rows + np.array([3, 0, 0]), rows, 1, sizes)
    assert [result.summary()["distance"] for result in steady] == [0, 0, 0]
    for size, result in zip(sizes, follows, strict=True):
        np.testing.assert_allclose([result.shift, result.distance], size)
        assert (result.summary()["size"], result.summary()["compared"]) == (size, 1)
    (failing,) = evaluator.stability(lambda rows: rows, rows, 1, [0.001])
    assert failing.summary()["compared"] == 0


def test_stability_keeps_dtypes_and_levels():
    rows, seen = TABLE[100:110], []

    def explain(shifted):
        seen.append(shifted)
        return shifted.assign(income=1.0)

    Evaluator(positive_income, TABLE).stability(explain, rows, 1, [0.5])
    assert seen[1].dtypes.equals(rows.dtypes) and seen[1]["job"].equals(rows["job"])
    assert not seen[1]["age"].equals(rows["age"])


def both_classes(rows):
    return np.column_stack([1 - positive_first(rows), positive_first(rows)])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda e: e.score(ROWS, ROWS[:2], 1), ValueError, "2 counterfactuals for 6 rows"),
        (lambda e: e.score(ROWS, ROWS, "yes"), ValueError, "'yes'.*the model's labels are 0, 1"),
        (lambda e: e.score(ROWS, ROWS, [1, 0]), ValueError, "2 labels for 6 rows"),
        (
            lambda e: Evaluator(both_classes, X).score(ROWS, ROWS, scfe.Range(0, 1)),
            TypeError,
            "for a regressor",
        ),
        (lambda e: e.score(ROWS, moved(ROWS, x1=np.inf), 1), ValueError, "infinite"),
        (lambda e: e.stability(np.copy, ROWS, 1, [-1]), ValueError, "sizes"),
        (lambda e: Evaluator(positive_first, X, n_neighbors=0), ValueError, "n_neighbors"),
        (lambda e: Evaluator(positive_first, X, [0, 1]), ValueError, "y has 2 labels"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call(Evaluator(positive_first, X))
