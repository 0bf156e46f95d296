"""What every search promises, with nothing to fall back on and no second try.

It finds what enumeration finds, breaks no rule, and claims no false bound. What is legal and what
is better are worked out here without scfe.
"""

import itertools
from copy import copy
from functools import cache

import numpy as np
import pytest

pd = pytest.importorskip("pandas")

from support.grid import (  # noqa: E402
    EVERY_ROW,
    FAMILIES,
    GUIDED_WRAPPERS,
    LEVELS,
    LIBRARY_FAMILIES,
    PLAIN,
    TRAIN,
    TREE_LIBRARIES,
    WRAPPERS,
    model_and_target,
    reaches,
    with_searches,
)
from support.problems import ScriptedSearch  # noqa: E402

import scfe  # noqa: E402
from scfe._engine.routes import SEARCHES  # noqa: E402
from scfe._search.blackbox.search import BlackBoxSearch  # noqa: E402
from scfe._search.exact.search import ExactSearch  # noqa: E402
from scfe._search.gradient.search import GradientSearch  # noqa: E402

pytestmark = pytest.mark.usefixtures("shared_forms")
N_ROWS = 16
NURSE = LEVELS["job"].index("nurse")


def columns_of(frame):
    """Each level is its position."""
    columns = {name: frame[name].tolist() for name in LEVELS}
    for name in ("job", "grade"):
        columns[name] = [LEVELS[name].index(level) for level in columns[name]]
    return list(columns.values())


def cells_of(frame):
    """A record array, which broadcasts as a frame does not."""
    return np.rec.fromarrays(columns_of(frame), names=list(LEVELS))


EVERY_CELLS, TRAIN_CELLS = cells_of(EVERY_ROW), cells_of(TRAIN)


def moves(old, new):
    """δ, with the features along the first axis."""
    ranked = [(new[n] - old[n]) / TRAIN_CELLS[n].std() for n in ("years", "loans", "grade")]
    return np.array([*ranked, new.job != old.job, new.owner != old.owner])


def n_changes(old, new):
    return (moves(old, new) != 0).sum(axis=0)


def limited(old, new):
    return (
        (new.owner == old.owner)
        & (new.grade >= old.grade)
        & (abs(new.years - old.years) <= 2)
        & ((new.job == old.job) | (new.job == NURSE))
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
        lambda old, new: (new.loans >= 2) & (new.loans <= 4) & (n_changes(old, new) <= 2),
        0,
    ),
    "ball": (
        {"penalty": scfe.LpBall(1, 2.6)},
        lambda old, new: abs(moves(old, new)).sum(axis=0) <= 2.6,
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
PAIRS += [("onnx booster", "exact"), ("onnx network", "exact"), ("onnx network", "gradient")]
PAIRS += [("own linear", "gradient")]
# To the black-box search the two of a pair are alike, so they take the cases in turn.
ALIKE = [("linear", "network"), ("forest", "booster")]


def cases_for(family, search):
    for pair in ALIKE:
        if search == "black box" and family in pair:
            return list(CASES)[pair.index(family) :: 2]
    return list(CASES)


TRIALS = [(*pair, case) for pair in PAIRS for case in cases_for(*pair)]


def has_trees(family):
    return bool({"forest", "booster", *TREE_LIBRARIES} & {*family.split()})


def objective(old, new, price):
    return (moves(old, new) ** 2).sum(axis=0) + price * n_changes(old, new)


@cache
def verdicts(family, reach):
    """The model's verdict on every row, with `reach` more values at each end of both numbers."""
    others = EVERY_ROW.query("years == 0 and loans == 0")
    shape = len(LEVELS["years"]) + 2 * reach, len(LEVELS["loans"]) + 2 * reach, len(others)
    years, loans, at = np.indices(shape).reshape(3, -1)
    rows = others.iloc[at].assign(years=years - reach, loans=loans - reach)
    is_taken = np.ones(len(rows), bool)
    if "log" in family.split():  # its steps fail below 0, so no perturbed row may end there
        is_taken = (years >= reach) & (loans >= reach)
    valid = np.zeros(len(rows), bool)
    valid[is_taken] = reaches(family, rows[is_taken])
    return valid.reshape(*shape[:2], *(len(LEVELS[name]) for name in ("job", "grade", "owner")))


def accepts(family, new, more_years=0, more_loans=0, reach=0):
    table = verdicts(family, reach)
    years, loans = new.years + more_years + reach, new.loans + more_loans + reach
    return table.take(
        np.ravel_multi_index((years, loans, new.job, new.grade, new.owner), table.shape)
    )


@cache
def refused(family, n=N_ROWS):
    return TRAIN[~accepts(family, TRAIN_CELLS)][:n].reset_index(drop=True)


def by_enumeration(family, old, is_legal, price):
    old, new = old[:, None], EVERY_CELLS[accepts(family, EVERY_CELLS)]
    return np.where(is_legal(old, new), objective(old, new, price), np.inf).min(axis=1)


def tabulated(family):
    """The model's own outputs, without the time that its pipeline takes over each call."""
    model = model_and_target(family)[0]
    outputs = getattr(model, "predict_proba", model.predict)(EVERY_ROW)
    shape = [len(levels) for levels in LEVELS.values()]
    return lambda rows: outputs[np.ravel_multi_index(columns_of(rows), shape)]


@cache
def fitted(family, case, is_opaque):
    model, options = model_and_target(family)[0], CASES[case][0]
    if is_opaque:
        model = tabulated(family)
        options = options | {"model_output": "value" if "regressor" in family else "probabilities"}
    return scfe.Explainer(model, density=None, **options).fit(TRAIN)


def test_every_search_is_under_contract():
    assert set(SEARCHES) == set(KINDS.values())


@pytest.mark.slow
@pytest.mark.parametrize(("family", "name", "case"), TRIALS)
def test_a_search_alone(family, name, case, monkeypatch):
    _, is_legal, price = CASES[case]
    explainer, rows = copy(fitted(family, case, name == "black box")), refused(family)
    target = model_and_target(family)[1]
    (search,) = (
        search for search in explainer._fitted.routes[0].searches if type(search) is KINDS[name]
    )
    monkeypatch.setattr("scfe._engine.follow_ups.retries.MAX_TRIES", 1)
    result = with_searches(explainer, search).explain(rows, target)

    old, new, valid = cells_of(rows), cells_of(result.counterfactuals), result.valid
    least = by_enumeration(family, old, is_legal, price)
    assert np.isfinite(least).any()
    is_guided = family in GUIDED_WRAPPERS  # its form may propose a row where there is no answer
    is_refused = np.array(["did not confirm" in text for text in result.sentences()])
    assert not is_refused[np.isfinite(least) | (not is_guided)].any()
    np.testing.assert_array_equal(valid, np.isfinite(least))
    assert (accepts(family, new) & is_legal(old, new))[valid].all()
    assert (result._record.figures["lower_bound"] <= least + 1e-9).all()
    if is_guided or "ratio" in family.split():  # the user's own function proves nothing either
        assert (result._record.figures["lower_bound"] == -np.inf).all()
    elif name == "exact":
        assert (result.status[~valid] == "infeasible").all()
    is_best = objective(old, new, price)[valid] <= least[valid] + 1e-9
    assert is_best.mean() >= (1 if name == "exact" and not is_guided else 0.8)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["linear", "three classes", "regressor"])
def test_a_row_that_the_steps_miss_is_not_called_infeasible(family):
    _, is_legal, price = CASES["one change"]
    explainer, rows = copy(fitted(family, "one change", False)), refused(family)
    target = model_and_target(family)[1]
    _, search, _ = explainer._fitted.routes[0].searches
    result = with_searches(explainer, ScriptedSearch(search, lambda _: None)).explain(rows, target)

    least = by_enumeration(family, cells_of(rows), is_legal, price)
    assert np.isfinite(least).any() and not result.valid.any()
    assert (result._record.figures["lower_bound"] <= least).all()


@pytest.mark.slow
@pytest.mark.parametrize("demand", ["relation", "slip", "second model"])
@pytest.mark.parametrize("family", LIBRARY_FAMILIES + WRAPPERS)
def test_a_librarys_or_wrappers_form_with_relations_and_robust(family, demand):
    model, target = model_and_target(family)
    # Where the steps refuse some perturbed rows, finding which takes seconds for each row.
    rows = refused(family, 2 if demand == "slip" and "ratio" in family.split() else 8)
    other = "booster" if has_trees(family) else "rbf" if family == "poly" else "linear"
    other = "regressor" if "regressor" in family else other

    def is_legal(old, new):
        legal = n_changes(old, new) <= 2
        if demand == "relation":
            return legal & (new.years - old.years <= old.loans - new.loans)
        if demand == "second model":
            return legal & accepts(other, new)
        errors = [abs(new[name] - old[name]) // 2 for name in ("years", "loans")]
        for most, *ways in itertools.product((1, 2, 3), (-1, 0, 1), (-1, 0, 1)):
            more = [way * error.clip(0, most) for way, error in zip(ways, errors, strict=True)]
            legal &= accepts(family, new, *more, reach=3)
        return legal

    options = {
        "relation": {"constraints": scfe.Constraints(rules=["change(years) <= -change(loans)"])},
        "slip": {"robust": scfe.Robust(tolerance=0.5)},
        "second model": {"robust": scfe.Robust(models=[model_and_target(other)[0]])},
    }[demand]
    # A row without an answer would spend the black-box search's whole default budget.
    options |= {"max_changes": 2, "max_model_calls": 300}
    explainer = scfe.Explainer(model, density=None, **options).fit(TRAIN)
    result = explainer.explain(rows, target)
    old, new = cells_of(rows), cells_of(result.counterfactuals)
    least = by_enumeration(family, old, is_legal, 0)
    found = result.status == "found"
    assert not explainer.search_.startswith("black") and found.any()
    np.testing.assert_array_equal(found, np.isfinite(least))
    assert (accepts(family, new) & is_legal(old, new))[found].all()
    assert (result._record.figures["lower_bound"][found] <= least[found] + 1e-9).all()
    assert (objective(old, new, 0)[found] <= least[found] + 1e-9).mean() >= 0.8
