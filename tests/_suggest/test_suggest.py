import warnings

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier

from scfe import Constraints, Explainer, suggest_constraints

pd = pytest.importorskip("pandas")
N = 600


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def X(rng):
    columns = {name: rng.integers(100, 9000, N) for name in "abc"}
    return pd.DataFrame(columns | {"p": rng.uniform(1, 50, N).round(2), "u": rng.normal(size=N)})


def suggested(X):
    """The suggestions, once they have been pasted as code and accepted by `fit`."""
    constraints = suggest_constraints(X)
    assert eval(repr(constraints)) == constraints
    y = np.arange(len(X)) % 2
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        Explainer(DummyClassifier().fit(X, y), constraints=constraints, density=None).fit(X, y)
    return constraints


@pytest.mark.slow
@pytest.mark.parametrize(
    "formula",
    [
        "a + b + c",
        "a - b",
        "a",
        "2020 - a",
        "a + p",
        "round(a + p)",
        "round(a + u, 1)",
        "a * p",
        "p * u",
        "a / b",
        "a * 12",
        "round(a / 12, 2)",
        "round(a / b, 2)",
        "round(a / b * 100)",
        "round(p * u, 1)",
        "round((a + b) / c, 3)",
        "(a - b) / c",
        "round((a - b) / b * 100, 1)",
    ],
)
@pytest.mark.parametrize("missing", [0, 0.1])
def test_formulas_are_found(X, rng, formula, missing):
    X["z"] = eval(formula, {}, dict(X.items()))
    if missing:
        X = X.mask(rng.random(X.shape) < missing)
    constraints = suggested(X)
    assert constraints.derived == {"z": formula}
    assert not constraints.combinations


def test_a_total_is_derived_wherever_it_stands_and_needs_no_rule(X):
    X.insert(0, "total", X.a + X.b)
    assert suggested(X) == Constraints(derived={"total": "a + b"})


def test_parts_may_have_been_rounded_after_they_were_added(rng):
    parts = rng.uniform(0, 500, (N, 3))
    rows = np.column_stack([parts, parts.sum(axis=1)]).round(2)
    assert suggested(rows) == Constraints(derived={3: "round(x0 + x1 + x2, 2)"})


def test_overlapping_formulas_are_stated_once_each(X):
    X = X.assign(s=X.a + X.b, t=X.a + X.b + X.c, ab=X.a / X.b, bc=X.b / X.c, ac=X.a / X.c)
    assert list(suggested(X).derived) == ["s", "t", "ab", "bc", "ac"]


def test_awkward_names_and_whole_columns(X):
    X = pd.DataFrame({"1st floor": X.a, "if": X.b.astype(float), "all": X.a + X.b, "a`": X.a})
    assert suggested(X).derived == {"all": "round(`1st floor` + `if`)"}


def test_containers_agree(X):
    pl = pytest.importorskip("polars")
    X = X.assign(s=X.a + X.p, r=X.b / X.c)
    assert suggested(pl.DataFrame(X.to_dict("list"))) == suggested(X)
    assert suggested(X.to_numpy(np.float32)).derived == {5: "x0 + x3", 6: "x1 / x2"}


def test_one_row_outside_the_sample_refutes_a_relation(rng):
    a, b, c = rng.integers(0, 1000, (3, 20_000))
    X = pd.DataFrame({"a": a, "b": b, "sum": a + b, "c": c, "part": rng.binomial(c, 0.7)})
    assert suggest_constraints(X) == Constraints(derived={"sum": "a + b"}, rules=["part <= c"])
    for row in range(3):
        wrong = X.copy()
        wrong.loc[row, ["sum", "part"]] += 1000
        found = suggest_constraints(wrong)
        assert not found.derived and "part <= c" not in found.rules


def test_order_is_a_chain_and_needs_ranges_that_overlap(rng):
    held = rng.integers(0, 30, N)
    used = rng.binomial(held, 0.8)
    X = pd.DataFrame({"used": used, "held": held, "late": rng.binomial(used, 0.8)})
    X["limit"] = 100 * held + rng.integers(30, 900, N)
    assert suggested(X) == Constraints(rules=["late <= used <= held"])


def test_flags(rng):
    score, home = rng.random(N), rng.integers(3, size=N)
    X = pd.DataFrame({f"over{t}": score > t / 10 for t in (6, 2, 8, 4)})
    for at, name in enumerate(["rents", "owns", "lodges"]):
        X.insert(2 * at, name, (home == at).astype(int))
    X["mortgage"] = X.owns * rng.integers(2, size=N)
    assert suggested(X).rules == (
        "rents + owns + lodges == 1",
        "over8 <= over6 <= over4 <= over2",
        "mortgage <= owns",
    )


def test_a_rare_flag_joins_the_chain_that_shares_its_name():
    X = pd.DataFrame({f"top{count}": np.arange(N) < count for count in (2, 9, 99)})
    assert suggested(X).rules == ("top2 <= top9 <= top99",)
    assert suggested(X.rename(columns={"top2": "best"})).rules == ("top9 <= top99",)


def test_dummies_get_a_rule(rng):
    X = pd.get_dummies(pd.DataFrame({"job": rng.choice([*"abcd"], N)}), drop_first=True)
    assert suggested(X).rules == ("job_b + job_c + job_d <= 1",)


@pytest.mark.slow
@pytest.mark.parametrize("width", [110, 130])
def test_wide_groups_keep_to_the_limits_on_formulas(width):
    found = suggested(np.eye(width)[np.arange(20 * width) % width])
    assert len(found.rules) + len(found.combinations) == 1


def test_levels(rng):
    line, grade = rng.choice(["dsl", "fibre", "none"], N), rng.integers(6, size=N)
    X = pd.DataFrame({"line": line, "school": np.array([*"qwerty"])[grade], "years": grade + 8})
    for name in ("tv", "backup", "support"):
        X[name] = np.where(line == "none", "no line", rng.choice(["yes", "no"], N))
    follow = [("line", name) for name in ("tv", "backup", "support")]
    assert suggested(X) == Constraints(combinations=[*follow, ("school", "years")])


@pytest.mark.parametrize("n", [1, 5, 30, 200, pytest.param(5000, marks=pytest.mark.slow)])
def test_independent_columns_show_nothing(rng, n):
    kinds = [
        lambda: rng.normal(size=n),
        lambda: rng.lognormal(rng.integers(8), 1, n).round(),
        lambda: rng.poisson(rng.choice([0.02, 1, 20]), n),
        lambda: rng.random(n) < rng.choice([0.005, 0.05, 0.5, 0.98]),
        lambda: rng.integers(1, 6, n),
        lambda: rng.exponential(900, n).round(2) * (rng.random(n) < 0.03),
        lambda: np.where(rng.random(n) < 0.7, np.nan, rng.random(n).round(1)),
        lambda: rng.zipf(1.7, n).clip(max=60).astype(str),
        lambda: rng.choice([*"abc"], n, p=[0.9, 0.09, 0.01]),
        lambda: np.ones(n),
    ]
    X = pd.DataFrame({f"c{at}": kinds[at % len(kinds)]() for at in range(50)})
    assert suggest_constraints(X) == Constraints()


def test_long_constraints_print_over_lines():
    rules = [f"{name * 20} <= {name * 21}" for name in "ab"]
    assert repr(Constraints(immutable=["a"], rules=rules)).splitlines() == [
        "Constraints(",
        "    immutable=('a',),",
        "    rules=[",
        *(f"        {rule!r}," for rule in rules),
        "    ],",
        ")",
    ]


def test_bad_tables_are_refused():
    with pytest.raises(ValueError, match="empty"):
        suggest_constraints(np.empty((0, 3)))
    with pytest.raises(ValueError, match="1,001 columns"):
        suggest_constraints(np.zeros((3, 1001)))
