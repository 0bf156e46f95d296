"""Precision, sentinels and filled cells, and how near a row without an answer came."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor
from support.advice import DECIMALS, SEARCHES, borrowers, chance, explain, model_for
from support.black_boxes import Counted

from scfe import Constraints, Explainer, Range

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shared_forms")]
PLAIN = {"density": None, "penalty": None}


def regressor(search, X, y):
    """A fitted model for that search, and its predictions. It takes a missing number for 0."""
    numbers = list(X.select_dtypes("number"))
    others = [name for name in X if name not in numbers]
    levels = {name: set(X[name]) for name in others}
    steps = make_column_transformer(
        (SimpleImputer(strategy="constant", fill_value=0), numbers),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), others),
    )
    last = DecisionTreeRegressor(random_state=0) if search == "trees" else LinearRegression()
    model = make_pipeline(steps, last).fit(X, y)

    def opaque(X):  # the same, without the pipeline's time
        cells = [X[name].fillna(0) for name in numbers]
        cells += [X[name] == level for name in others for level in sorted(levels[name])]
        return np.column_stack(cells).astype(float) @ last.coef_ + last.intercept_

    return opaque if search == "black box" else model, model.predict


def fitted(search, model, X, **options):
    explainer = Explainer(model, model_output="value", n_threads=1, **PLAIN | options).fit(X)
    assert explainer.search_.startswith(search)
    return explainer


def line(search, values, **options):
    """An explainer of a model that predicts its one column."""
    X = pd.DataFrame({"x": values})
    model = regressor(search, X, X["x"])[0] if search != "black box" else lambda X: X["x"].fillna(0)
    return fitted(search, model, X, **options)


def answer(explainer, x, goal):
    result = explainer.explain(pd.DataFrame({"x": [x]}), goal)
    return result.counterfactuals["x"].item() if result.valid.item() else None


@pytest.mark.parametrize("search", SEARCHES)
def test_values_have_their_columns_decimals_unless_continuous(search):
    new = explain(search, max_changes=3).counterfactuals
    assert new.round(DECIMALS).equals(new)
    new = explain(search, max_changes=3, density=None, continuous=["late"]).counterfactuals
    assert new.round(DECIMALS).drop(columns="late").equals(new.drop(columns="late"))
    assert not new.round(DECIMALS).equals(new)


@pytest.mark.parametrize("search", ["gradient", "black box"])
def test_finer_values_are_taken_only_where_the_columns_own_fail(search):
    tenths = np.arange(100) / 10
    assert answer(line(search, tenths), 1.0, Range(5.02, None)) == 5.1
    assert 5.02 <= answer(line(search, tenths), 1.0, Range(5.02, 5.08)) <= 5.08
    assert answer(line(search, tenths, continuous=True), 1.0, Range(5.02, None)) < 5.03
    assert answer(line(search, tenths[20:69]), 2.0, Range(5.02, None)) < 5.03  # too few rows
    assert answer(line(search, tenths * 10), 1.0, Range(5.2, 5.8)) is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"continuous": ["home"]}, "continuous names 'home'"),
        ({"sentinels": {"home": [0]}}, "sentinels names 'home'"),
        ({"sentinels": ["none"]}, "sentinels"),
        ({"prune": "yes"}, "prune must be"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        explain("gradient", **options)


@pytest.mark.parametrize("search", SEARCHES)
def test_a_code_is_never_moved_or_proposed(search):
    explainer = line(search, np.arange(60.0), sentinels=[7, 30, 31])
    assert answer(explainer, 7.0, Range(20, None)) is None
    assert answer(explainer, 10.0, Range(29.7, None)) == 32
    assert answer(explainer, 50.0, Range(None, 31.2)) == 29
    assert answer(explainer, 10.0, Range(29.7, 31.2)) is None


@pytest.mark.parametrize("search", ["trees", "black box"])
def test_a_code_that_the_model_favours_does_not_hide_the_answer(search):
    X = pd.DataFrame({"x": np.arange(60.0)})
    model, _ = regressor("trees", X, (X["x"] == 20) | (X["x"] >= 40))
    model = model if search == "trees" else Counted(model.predict)
    explainer = fitted(search, model, X, sentinels=[20], max_model_calls=300)
    assert answer(explainer, 10.0, Range(0.5, None)) == 40


@pytest.mark.parametrize("search", SEARCHES)
def test_a_filled_cell_gets_no_code(search):
    limits = Constraints(fillable=["x"])
    explainer = line(search, np.arange(60.0), sentinels=[-9, 40], constraints=limits)
    assert answer(explainer, -9.0, Range(39.7, None)) == 41


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_codes_count_as_missing_in_scale_range_and_density(dtype):
    X = np.random.default_rng(0).uniform(0, 5, (200, 2)).astype(dtype)
    coded, blank = X.copy(), X.copy()
    coded[::5, 0], blank[::5, 0] = -99.9, np.nan
    y = X.sum(axis=1) < 4
    model, rows = HistGradientBoostingClassifier(max_iter=8, learning_rate=0.5).fit(X, y), X[~y][:5]
    ours, expected = (
        Explainer(model, sentinels=codes).fit(train, y).explain(rows, True)
        for train, codes in ((coded, {0: [-99.9]}), (blank, None))
    )
    assert np.array_equal(ours.counterfactuals, expected.counterfactuals)
    assert np.array_equal(ours.distance, expected.distance)


def test_likely_codes_are_never_proposed():
    values = np.where(np.arange(300) % 10, np.arange(300) % 47, -9).astype(float)
    assert answer(line("gradient", values), 5.0, Range(None, -1)) is None
    assert answer(line("gradient", values, sentinels=[]), 5.0, Range(None, -1.5)) == -2


@pytest.mark.parametrize(("search", "cap"), [*product(SEARCHES[:2], [1, 2, 3]), ("black box", 2)])
def test_filling_agrees_with_enumeration(search, cap):
    levels = {"a": np.arange(7.0), "b": np.arange(5.0), "c": np.arange(3.0), "job": ["no", "yes"]}
    X = pd.DataFrame(product(*levels.values()), columns=list(levels))
    y = X["a"] + 1.3 * X["b"] + 0.7 * X["c"] + 2.2 * (X["job"] == "yes")
    model, predict = regressor(search, X, y)
    fillable = ["a", "b", "job"]
    rows = X.iloc[[0, 0, 40, 9]].reset_index(drop=True)
    rows.loc[0, "a"] = rows.loc[1, ["a", "b"]] = rows.loc[2, ["b", "job"]] = np.nan
    rows.loc[3, ["a", "c"]] = np.nan
    limits = Constraints(fillable=fillable, bounds={"a": (0, 5)})
    explainer = fitted(search, model, X, max_changes=cap, constraints=limits)
    result = explainer.explain(rows, Range(7.35, None))

    for at, row in rows.iterrows():
        values = [
            [row[n], *(v[:6] if n in fillable or pd.notna(row[n]) else [])]
            for n, v in levels.items()
        ]
        every = pd.DataFrame(product(*values), columns=list(levels)).astype(X.dtypes)
        changed = every.notna() & (every != row)
        squares = changed["job"].astype(float)
        for name in "abc":
            start = X[name].median() if pd.isna(row[name]) else row[name]
            moves = (every[name] - start) / X[name].std(ddof=0)
            squares += (changed[name] * (pd.isna(row[name]) + moves**2)).fillna(0)
        squares = squares[(predict(every) >= 7.35) & (changed.sum(axis=1) <= cap)]
        if len(squares):
            assert result.distance[at] ** 2 == pytest.approx(squares.min())
            assert result._record.figures["lower_bound"][at] <= squares.min() + 1e-9
        else:
            assert result.status[at] == ("not_found" if search == "black box" else "infeasible")


@pytest.mark.parametrize("search", SEARCHES)
def test_a_derived_column_becomes_known_with_its_input(search):
    X = pd.DataFrame({"x": np.arange(60.0), "twice": 2 * np.arange(60.0)})
    limits = Constraints(fillable=["x"], derived={"twice": "2 * x"})
    explainer = fitted(search, regressor(search, X, X["x"])[0], X, constraints=limits)
    result = explainer.explain(X.iloc[:1] * np.nan, Range(44.7, None))
    assert result.counterfactuals.to_numpy().tolist() == [[45, 90]]
    assert result.n_changes.tolist() == [1]


def test_a_row_that_fills_a_cell_below_the_floor_is_not_also_proved_hopeless():
    values = np.r_[np.arange(30.0), np.arange(70.0, 100)]
    limits = Constraints(fillable=["x"], bounds={"x": (50, 50)})
    explainer = line("gradient", values, constraints=limits, density="kde", min_plausibility=0.9)
    result = explainer.explain(pd.DataFrame({"x": [np.nan]}), Range(20, None))
    assert result.status.tolist() == ["implausible"]
    assert result._record.figures["lower_bound"].item() < np.inf


@pytest.mark.parametrize("budget", [8, 12, 25, 100])
def test_filling_keeps_within_the_budget(budget):
    X = pd.DataFrame(np.random.default_rng(0).uniform(0, 1, (60, 5)), columns=list("abcde"))
    model, limits = Counted(lambda X: X.sum(axis=1)), Constraints(fillable=list("abcd"))
    explainer = fitted("black box", model, X, constraints=limits, max_model_calls=budget)
    for least in (0.3, 0.8, 9):
        model.rows = 0
        explainer.explain(X.iloc[:1] * [*[np.nan] * 4, 0.2], Range(least, None))
        assert model.rows <= budget


@pytest.mark.parametrize("search", SEARCHES)
def test_nearest_is_the_best_that_a_row_without_an_answer_can_do(search):
    model, (X, _) = model_for(search), borrowers()
    best = np.max([chance(model, X.assign(late=float(late))) for late in range(25)], axis=0)
    rows = np.flatnonzero((best < 0.5) & (best > chance(model, X) + 0.02))[:6]
    result = explain(search, X.iloc[rows], constraints=Constraints(mutable=["late"]))
    assert len(rows) and not result.valid.any()
    assert result._record.figures["nearest"] == pytest.approx(best[rows])
    assert all("best probability" in text for text in result.sentences())
