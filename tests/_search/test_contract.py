"""What every search promises, with nothing to fall back on and no second try.

It finds what enumeration finds, breaks no rule, and claims no false bound. What is legal and what
is better are worked out here without scfe.
"""

import itertools

import numpy as np
import pytest

pd = pytest.importorskip("pandas")

from support.grid import (  # noqa: E402
    EVERY_ROW,
    FAMILIES,
    GUIDED_WRAPPERS,
    LIBRARY_FAMILIES,
    PLAIN,
    TRAIN,
    TREE_LIBRARIES,
    WRAPPERS,
    model_and_target,
    moves,
    rank,
    reaches,
    with_searches,
)
from support.problems import ScriptedSearch  # noqa: E402

import scfe  # noqa: E402
from scfe._engine.fitted import SEARCHES  # noqa: E402
from scfe._search.blackbox.search import BlackBoxSearch  # noqa: E402
from scfe._search.exact.search import ExactSearch  # noqa: E402
from scfe._search.gradient.search import GradientSearch  # noqa: E402

N_ROWS = 16


def n_changes(old, new):
    return (moves(old, new) != 0).sum(axis=1)


def limited(old, new):
    return (
        (new.owner == old.owner)
        & (rank(new, "grade") >= rank(old, "grade"))
        & ((new.years - old.years).abs() <= 2)
        & ((new.job == old.job) | (new.job == "nurse"))
        & (n_changes(old, new) <= 3)
    )


# Each has the explainer's options, which rows are legal, and the objective beyond the distance.
CASES = {
    "one change": ({"max_changes": 1}, lambda old, new: n_changes(old, new) <= 1, 0),
    "limits": (
        {
            "max_changes": 3,
            "constraints": scfe.Constraints(
                immutable=["owner"],
                increase_only=["grade"],
                max_step={"years": 2},
                allowed={"job": ["nurse"]},
            ),
        },
        limited,
        0,
    ),
    "forced": (
        {"max_changes": 2, "constraints": scfe.Constraints(bounds={"loans": (2, 4)})},
        lambda old, new: new.loans.between(2, 4) & (n_changes(old, new) <= 2),
        0,
    ),
    "ball": (
        {"penalty": scfe.LpBall(1, 2.6)},
        lambda old, new: moves(old, new).abs().sum(axis=1) <= 2.6,
        0,
    ),
    "price": ({"penalty": scfe.Lp(0, 0.7)}, lambda old, new: n_changes(old, new) >= 0, 0.7),
}
# Without relations, the exact search leaves trees to the tree search.
KINDS = {"exact": ExactSearch, "gradient": GradientSearch, "black box": BlackBoxSearch}
PAIRS = [
    (family, search)
    for family in FAMILIES + WRAPPERS
    for search in KINDS
    if search != "black box" or family in PLAIN  # to which all steps are alike
    if search != "gradient" or not {"forest", "booster", "binned", "ratio"} & {*family.split()}
]
PAIRS += [(family, "exact") for family in LIBRARY_FAMILIES]
PAIRS += [(family, "gradient") for family in LIBRARY_FAMILIES if family not in TREE_LIBRARIES]


def has_trees(family):
    return bool({"forest", "booster", *TREE_LIBRARIES} & {*family.split()})


def objective(old, new, price):
    return ((moves(old, new) ** 2).sum(axis=1) + price * n_changes(old, new)).to_numpy()


def by_enumeration(family, rows, is_legal, price):
    valid = EVERY_ROW[reaches(family, EVERY_ROW)]
    old = rows.iloc[np.repeat(np.arange(len(rows)), len(valid))].reset_index(drop=True)
    new = pd.concat([valid] * len(rows), ignore_index=True)
    values = np.where(is_legal(old, new), objective(old, new, price), np.inf)
    return values.reshape(len(rows), -1).min(axis=1)


def test_every_search_is_under_contract():
    assert set(SEARCHES) == set(KINDS.values())


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("family", "name"), PAIRS)
def test_a_search_alone(family, name, case, monkeypatch):
    (model, target), (options, is_legal, price) = model_and_target(family), CASES[case]
    rows = TRAIN[~reaches(family, TRAIN)][:N_ROWS].reset_index(drop=True)
    explainer = scfe.Explainer(model, density=None, **options).fit(TRAIN)
    (search,) = (search for search in explainer._fitted.searches if type(search) is KINDS[name])
    monkeypatch.setattr("scfe._engine.follow_ups.retries.MAX_TRIES", 1)
    result = with_searches(explainer, search).explain(rows, target)

    least, new, valid = (
        by_enumeration(family, rows, is_legal, price),
        result.counterfactuals,
        result.valid,
    )
    assert np.isfinite(least).any()
    is_guided = family in GUIDED_WRAPPERS  # its form may propose a row where there is no answer
    is_refused = np.array(["did not confirm" in str(row) for row in result])
    assert not is_refused[np.isfinite(least) | (not is_guided)].any()
    np.testing.assert_array_equal(valid, np.isfinite(least))
    assert (reaches(family, new) & is_legal(rows, new))[valid].all()
    assert (result._record.figures["lower_bound"] <= least + 1e-9).all()
    if is_guided or "ratio" in family.split():  # the user's own function proves nothing either
        assert (result._record.figures["lower_bound"] == -np.inf).all()
    elif name == "exact":
        assert (result.status[~valid] == "infeasible").all()
    is_best = objective(rows, new, price)[valid] <= least[valid] + 1e-9
    assert is_best.mean() >= (1 if name == "exact" and not is_guided else 0.8)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["linear", "three classes", "regressor"])
def test_a_row_that_the_steps_miss_is_not_called_infeasible(family):
    (model, target), (options, is_legal, price) = model_and_target(family), CASES["one change"]
    rows = TRAIN[~reaches(family, TRAIN)][:N_ROWS].reset_index(drop=True)
    explainer = scfe.Explainer(model, density=None, **options).fit(TRAIN)
    _, search, _ = explainer._fitted.searches
    result = with_searches(explainer, ScriptedSearch(search, lambda _: None)).explain(rows, target)

    least = by_enumeration(family, rows, is_legal, price)
    assert np.isfinite(least).any() and not result.valid.any()
    assert (result._record.figures["lower_bound"] <= least).all()


@pytest.mark.slow
@pytest.mark.parametrize("demand", ["relation", "slip", "second model"])
@pytest.mark.parametrize("family", LIBRARY_FAMILIES + WRAPPERS)
def test_a_librarys_or_wrappers_form_with_relations_and_robust(family, demand):
    model, target = model_and_target(family)
    rows = TRAIN[~reaches(family, TRAIN)][:8].reset_index(drop=True)
    other = "booster" if has_trees(family) else "rbf" if family == "poly" else "linear"
    other = "regressor" if "regressor" in family else other

    def is_legal(old, new):
        legal = n_changes(old, new) <= 2
        if demand == "relation":
            return legal & (new.years - old.years <= old.loans - new.loans)
        if demand == "second model":
            return legal & reaches(other, new)
        slips = [((new[name] - old[name]).abs() // 2, name) for name in ("years", "loans")]
        for ways in itertools.product((-1, 0, 1), repeat=2):
            for most in (1, 2, 3):
                ends = zip(ways, slips, strict=True)
                slipped = {name: new[name] + way * slip.clip(0, most) for way, (slip, name) in ends}
                if "log" in family.split():  # its steps fail below 0, so no slip may end there
                    legal &= (slipped["years"] >= 0) & (slipped["loans"] >= 0)
                    slipped = {name: values.clip(0) for name, values in slipped.items()}
                legal &= reaches(family, new.assign(**slipped))
        return legal

    options = {
        "relation": {"constraints": scfe.Constraints(rules=["change(years) <= -change(loans)"])},
        "slip": {"robust": scfe.Robust(tolerance=0.5)},
        "second model": {"robust": scfe.Robust(models=[model_and_target(other)[0]])},
    }[demand]
    explainer = scfe.Explainer(model, density=None, max_changes=2, **options).fit(TRAIN)
    result = explainer.explain(rows, target)
    least, new = by_enumeration(family, rows, is_legal, 0), result.counterfactuals
    found = result.status == "found"
    assert not explainer.search_.startswith("black") and found.any()
    np.testing.assert_array_equal(found, np.isfinite(least))
    assert (reaches(family, new) & is_legal(rows, new))[found].all()
    assert (result._record.figures["lower_bound"][found] <= least[found] + 1e-9).all()
    assert (objective(rows, new, 0)[found] <= least[found] + 1e-9).mean() >= 0.8
