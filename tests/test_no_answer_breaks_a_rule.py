"""Random constraints and options, checked by arithmetic that shares nothing with scfe's own."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support.awkward import LAYOUTS, seeded
from support.problems import SPREADS, classifier, fit_quietly, scaled, table
from support.references import POWERS, raised

import scfe

pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.usefixtures("shared_forms"),
]
GRADES, JOBS = ["C", "B", "A"], ["clerk", "cook", "nurse"]
OPTIONS = st.fixed_dictionaries(
    {
        "max_changes": st.sampled_from([None, 1, 2, 3, "fewest"]),
        "penalty": st.just("auto")
        | st.builds(scfe.Lp, st.sampled_from(POWERS), st.sampled_from([0, 0.3, 50]))
        | st.builds(scfe.LpBall, st.sampled_from(POWERS), st.sampled_from([1, 3.5])),
        "threshold": st.sampled_from([None, 0.8]),
    }
).flatmap(
    lambda options: st.sampled_from(
        [{"density": d} for d in ("kde", "knn", None)] + [{"min_plausibility": 0.2}]
    ).map(options.__or__)
)


def some(features, values):
    return st.dictionaries(st.sampled_from(features), values, max_size=2)


@st.composite
def rules_for(draw, spreads):
    """For numbers that lie about two spreads above 0."""
    names, size = list(spreads), st.floats(0.1, 3)
    ways = draw(some(names, st.sampled_from(["immutable", "increase_only", "decrease_only"])))
    rules = {way: [name for name in ways if ways[name] == way] for way in ways.values()}
    in_spreads = {
        "bounds": st.tuples(size, size).map(np.cumsum),
        "max_step": size,
        "multiple_of": st.sampled_from([0.1, 0.5, 1]),
        "allowed": st.lists(st.integers(0, 4), min_size=1, max_size=4, unique=True),
    }
    for field, values in in_spreads.items():
        drawn = draw(some(names, values)).items()
        rules[field] = {
            name: np.round(np.multiply(v, spreads[name]), 4).tolist() for name, v in drawn
        }
    rules["bounds"] = {name: tuple(ends) for name, ends in rules["bounds"].items()}
    return rules | {"costs": draw(some(names, st.sampled_from([0.01, 5])))}


def check_number(name, old, new, train, rules):
    """The cells of valid rows. A float32 cell may be a rounding away from a decimal."""
    fuzz = 2 * np.finfo(new.dtype if new.dtype.kind == "f" else float).eps * np.nanmax(train)
    assert (np.isnan(old) == np.isnan(new)).all()
    old, new = (cells[~np.isnan(cells)].astype(float) for cells in (old, new))
    moved, listed = new[new != old], rules["allowed"].get(name)
    seen = np.nanmin([*train, *(listed or [])]), np.nanmax([*train, *(listed or [])])
    low, high = rules["bounds"].get(name, (np.minimum(old, seen[0]), np.maximum(old, seen[1])))
    assert ((low - fuzz <= new) & (new <= high + fuzz)).all()
    assert (np.abs(new - old) <= rules["max_step"].get(name, np.inf) + fuzz).all()
    assert name not in rules.get("immutable", []) or not len(moved)
    assert name not in rules.get("increase_only", []) or (new >= old).all()
    assert name not in rules.get("decrease_only", []) or (new <= old).all()
    if grid := rules["multiple_of"].get(name):
        assert (np.abs(moved - grid * np.rint(moved / grid)) <= fuzz).all()
    if listed:
        assert (np.abs(moved[:, None] - listed).min(axis=1) <= fuzz).all()


def check_rows(result, model, changed, options):
    valid, cap = result.valid, options["max_changes"]
    assert (
        model.predict_proba(result.counterfactuals)[valid, 1] >= (options["threshold"] or 0.5)
    ).all()
    assert not changed[~valid].any()
    assert (changed.sum(axis=1) == result.n_changes).all()
    assert not isinstance(cap, int) or result.n_changes.max() <= cap


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["linear", "relu"])
@seeded
@given(rules_for(dict(enumerate(SPREADS))), OPTIONS, st.sampled_from([np.float32, np.float64]))
def test_arrays(kind, rules, options, dtype):
    model, X = classifier(kind), table()[0]
    explainer = scfe.Explainer(model, constraints=scfe.Constraints(**rules), **options).fit(X)
    result = explainer.explain(old := X[:12].astype(dtype), 1)
    new, valid = result.counterfactuals, result.valid
    check_rows(result, model, new != old, options)
    for j in range(4):
        check_number(j, old[valid, j], new[valid, j], X[:, j], rules)
    if isinstance(ball := options["penalty"], scfe.LpBall):
        assert raised(scaled(new.astype(float) - old), ball.p).sum(axis=1).max() <= ball.radius


@pytest.mark.slow
@seeded
@given(
    st.sampled_from(LAYOUTS),
    st.sampled_from([np.float32, np.float64]),
    st.lists(st.sampled_from([1, 0, 1e-40, -1e6, 1e30, np.nan, np.inf]), max_size=3),
    st.sampled_from([0, 2, 99]),
)
def test_awkward_rows(layout, dtype, factors, m):
    model, X = classifier(), table()[0]
    old = (X[: len(factors)] * np.array(factors)[:, None]).astype(dtype)
    explainer = scfe.Explainer(model, max_changes=m).fit(layout(X.astype(dtype)))
    if not np.isfinite(old).all():
        with pytest.raises(ValueError, match=r"[Rr]ow"):
            explainer.explain(layout(old))
        return
    result = explainer.explain(layout(old))
    assert (result.counterfactuals != old).sum(axis=1).max(initial=0) <= m
    assert m < 99 or result.valid.all()
    for row, target, valid in zip(result.counterfactuals, result.target, result.valid, strict=True):
        assert (model.predict(row[None]) == target) == valid


@cache
def mixed_problem(kind):
    pd, rng = pytest.importorskip("pandas"), np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "age": rng.integers(20, 60, 200),
            "debt": np.where(np.arange(200) % 5, rng.normal(2, 1, 200), np.nan).astype("float32"),
            "job": rng.choice(JOBS, 200),
            "grade": pd.Categorical(rng.choice(GRADES, 200), GRADES, ordered=True),
            "owner": rng.random(200) > 0.5,
        },
        index=np.arange(200)[::-1],
    )
    score = X.age / 10 - X.debt.fillna(2) + (X.job == "cook") + X.grade.cat.codes + X.owner
    prepare = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age", "debt"]),
        (OneHotEncoder(handle_unknown="ignore"), ["job", "grade", "owner"]),
    )
    network = MLPClassifier(8, solver="lbfgs", alpha=1, max_iter=40, random_state=0)
    model = make_pipeline(prepare, LogisticRegression() if kind == "linear" else network)
    return X, fit_quietly(model, X, (score > 4.5).astype(int))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["linear", "relu"])
@seeded
@given(rules_for({"age": 20, "debt": 1}), OPTIONS, st.sets(st.sampled_from(JOBS), min_size=1))
def test_mixed_tables(kind, rules, options, jobs):
    X, model = mixed_problem(kind)
    old = X[:12].assign(job=["pilot", *X.job[1:12]])
    extra = scfe.Constraints(increase_only=["grade"], max_step={"grade": 1}, allowed={"job": jobs})
    explainer = scfe.Explainer(model, constraints=scfe.Constraints(**rules), **options).fit(X)
    result = explainer.explain(old, 1, constraints=extra)
    new, valid = result.counterfactuals, result.valid
    assert explainer.search_.startswith("gradient")
    assert new.dtypes.equals(old.dtypes)
    assert new.index.equals(old.index)
    check_rows(result, model, ((new != old) & old.notna()).to_numpy(), options)
    for name in ("age", "debt"):
        check_number(name, *(t[name].to_numpy() for t in (old[valid], new[valid], X)), rules)
    assert set(new.job[new.job != old.job]) <= jobs
    assert set(new.grade.cat.codes - old.grade.cat.codes) <= {0, 1}
