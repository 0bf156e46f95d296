"""What names and patterns are taken for, and how that gives way to the user."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.linear_model import LogisticRegression
from support.columns import drafted

import scfe
from scfe import Constraints

N = 1000
RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=N)


def of_column(values, name="x", **options):
    return drafted(pd.DataFrame({name: values, "noise": NOISE}), **options)


def answers(X, y, **options):
    """Some refused rows, and their answers."""
    model = LogisticRegression(max_iter=1000).fit((X - X.mean()) / X.std(), y)
    model.coef_ /= X.std().to_numpy()
    model.intercept_ -= model.coef_ @ X.mean()
    rows = X[~model.predict(X)].head(30)
    result = scfe.Explainer(model, density=None, **options).fit(X).explain(rows, True)
    return rows[result.valid], result.counterfactuals[result.valid]


@pytest.mark.parametrize(
    "name",
    [
        "SEX",
        "applicantGender",
        "is_female",
        "race2",
        "native-country",
        "Marital Status",
        "DOB_year",
    ],
)
def test_a_protected_name_is_fixed(name):
    assert of_column(RNG.integers(0, 2, N), name) == {"immutable": [name]}


@pytest.mark.parametrize("name", ["Essex", "grace_period", "mortgage", "wage", "country", "births"])
def test_a_part_of_a_word_says_nothing(name):
    assert of_column(RNG.integers(0, 60, N), name) == {}


def test_dummies_of_a_protected_column_are_fixed():
    X = pd.get_dummies(pd.DataFrame({"race": RNG.choice([*"abc"], N), "x": NOISE}))
    assert drafted(X)["immutable"] == ["race"]


def test_nobody_changes_sex_or_gets_younger():
    X = pd.DataFrame({"sex": RNG.integers(0, 2, N), "age": RNG.integers(18, 80, N), "pay": NOISE})
    y = X.pay + 2 * X.sex - X.age / 20 > -1
    old, new = answers(X, y)
    assert len(new) > 15 and new.sex.equals(old.sex) and (new.age >= old.age).all()
    old, new = answers(X, y, infer=False)
    assert (new.sex != old.sex).any() and (new.age < old.age).any()


@pytest.mark.parametrize(
    "limits",
    [
        Constraints(mutable=["age", "sex"]),
        Constraints(bounds={"age": (18, 99), "sex": (0, 1)}),
        Constraints(max_step={"age": 50, "sex": 1}),
        Constraints(decrease_only=["age"], increase_only=["sex"]),
    ],
)
def test_a_limit_on_a_columns_moves_frees_it(limits):
    X = pd.DataFrame({"sex": RNG.integers(0, 2, N), "age": RNG.integers(18, 80, N)})
    old, new = answers(X, 2 * X.sex - X.age / 20 > -1.3, constraints=limits)
    assert (new.sex != old.sex).any() and (new.age < old.age).any()


def test_few_values_with_gaps_are_the_only_ones():
    X = pd.DataFrame({"term": RNG.choice([36, 60], N), "pay": NOISE})
    assert drafted(X) == {"allowed": {"term": [36, 60]}}
    old, new = answers(X, X.pay + X.term / 6 > 9)
    assert set(new.term) <= {36, 60} and (new.term != old.term).any()
    assert "allowed" not in drafted(X.astype(float), continuous=["term"])


def test_the_mean_that_fills_a_flag_is_no_value():
    flag = RNG.integers(0, 2, N).astype(float)
    flag[:50] = flag[50:].mean()
    assert of_column(flag) == {"allowed": {"x": [0, 1]}}


@pytest.mark.parametrize("step", [100, 500, 0.25])
def test_a_grid(step):
    values = RNG.integers(10, 400, N) * float(step)
    values[:10] += 1 / 3
    assert of_column(values) == {"multiple_of": {"x": step}}


def test_last_bit_noise_hides_no_grid():
    values = RNG.integers(0, 900, N) * 0.001 + 0.1 + 0.2
    X = pd.DataFrame({"rate": values, "noise": NOISE})
    _, new = answers(X, X.rate > 0.7, max_changes=1)
    assert len(new) and np.allclose(new.rate, new.rate.round(3), rtol=0, atol=1e-12)


def test_a_grid_gives_way_to_a_smaller_step():
    limits = Constraints(max_step={"x": 30})
    assert "multiple_of" not in of_column(RNG.integers(10, 400, N) * 100, constraints=limits)


@pytest.mark.parametrize("layout", ["%Y%m%d", "%d%m%Y", "%Y%m"])
def test_a_date_as_a_number_stays_a_date(layout):
    days = pd.Timestamp("2015") + pd.to_timedelta(RNG.integers(0, 3000, N), "D")
    X = pd.DataFrame({"opened": days.strftime(layout).astype(int), "noise": NOISE})
    assert drafted(X) == {"immutable": ["opened"]}
    y = X.opened > X.opened.median()
    _, new = answers(X, y, constraints=Constraints(mutable=["opened"]))
    assert len(new) and new.opened.isin(X.opened).all()


@pytest.mark.parametrize(
    "formula", [lambda X: X.loan + X.value, lambda X: (X.loan / X.value).round(3)]
)
def test_a_column_follows_those_that_determine_it(formula):
    X = pd.DataFrame({"loan": RNG.integers(50, 900, N), "value": RNG.integers(300, 2000, N)})
    X["third"] = formula(X)
    old, new = answers(X, X.third < X.third.median())
    assert len(new) == 30 and (new.third != old.third).all()
    np.testing.assert_allclose(new.third, formula(new), atol=1e-9)


def test_a_band_moves_with_its_number():
    X = pd.DataFrame({"pay": RNG.integers(0, 90, N)})
    X["band"] = X.pay // 30
    _, new = answers(X, X.pay >= 60)
    assert len(new) == 30 and (new.band == new.pay // 30).all()


def test_a_level_moves_with_its_number():
    years = {"school": 10, "college": 14, "trade": 12, "doctorate": 20}
    X = pd.DataFrame({"study": RNG.choice(list(years), N), "noise": NOISE})
    X["years"] = X.study.map(years)
    rows = X[X.years < 13].head(9)
    explainer = scfe.Explainer(lambda rows: 0.1 + 0.8 * (rows.years > 13), density=None).fit(X)
    new = explainer.explain(rows, 1).counterfactuals
    assert (new.years == 14).all() and (new.study == "college").all()


def test_a_habit_is_no_limit():
    low = RNG.integers(0, 500, N)
    assert drafted(pd.DataFrame({"low": low, "high": low + RNG.integers(0, 500, N)})) == {}


@pytest.mark.slow
@pytest.mark.parametrize("load", [load_wine, load_breast_cancer, load_digits])
def test_measurements_are_not_fixed_or_tied(load):
    assert drafted(load(as_frame=True).data).keys() <= {"multiple_of"}


def test_an_infinite_training_cell_is_left_out_of_the_range():
    X = np.column_stack([np.arange(N) % 50, NOISE])
    model = LogisticRegression().fit(X, X[:, 0] > 25)
    X[7, 0] = np.inf
    assert scfe.Explainer(model).fit(X).features_["values"][0] == "0 to 49"
