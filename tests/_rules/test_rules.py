from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scfe import Constraints
from scfe._features.feature import Changes
from scfe._features.space import FeatureSpace
from scfe._rules.rules import Rules
from scfe._tables import as_table

UNIT = np.array([[0.0], [1.0]])
SIZES = ["S", "M", "L", "XL"]
SHOP = pd.DataFrame(
    {"size": pd.Categorical(SIZES, SIZES, ordered=True), "job": list("abca"), "n": [0, 5, 7, 100]}
)


def resolve(training, rows, *constraints, **options):
    space = FeatureSpace.fit(as_table(training), **options)
    table = space.conform(as_table(rows))
    return Rules.resolve(space, table, *constraints), space.encode(table)


def box_of(training, rows, *more, options=None, **fields):
    rules, codes = resolve(training, rows, Constraints(**fields), *more, **(options or {}))
    return rules.box(codes)


def ends(box, feature=0):
    return list(zip(box.lower[:, feature].tolist(), box.upper[:, feature].tolist(), strict=True))


def snap(box, value, direction=0, feature=0):
    return box.snap(np.array([feature]), np.array([0]), np.array([value]), direction)[0]


def test_the_default_is_the_training_range_widened_to_the_row():
    box = box_of(UNIT, [[0.5], [-2], [3], [np.nan]])
    assert ends(box) == [(0, 1), (-2, 1), (0, 3), (0, 0)]
    assert box.movable[:, 0].tolist() == [True, True, True, False] and not box.forced.any()


def test_a_row_outside_its_bounds_is_forced():
    box = box_of(UNIT, [[0.1], [0.7], [np.nan]], bounds={0: (0.6, 5)})
    assert ends(box)[:2] == [(0.6, 5)] * 2 and box.forced[:, 0].tolist() == [True, False, False]
    for stuck in ({"immutable": [0]}, {"decrease_only": [0]}, {"max_step": {0: 0.2}}):
        box = box_of(UNIT, [[0.1]], bounds={0: (0.6, 5)}, **stuck)
        assert box.forced.all() and not box.movable.any() and ends(box) == [(0.1, 0.1)]


def test_none_keeps_the_default_and_infinity_opens_it():
    assert ends(box_of(UNIT, [[0.5]], bounds={0: (None, 0.8)})) == [(0, 0.8)]
    ((low, high),) = ends(box_of(UNIT * 1e16, [[0.5]], bounds=(-np.inf, np.inf)))
    assert -np.inf < low < -1e21 and 1e21 < high < np.inf
    narrow = np.array([[0], [9]], dtype="int8")
    assert ends(box_of(narrow, narrow[:1], bounds=(-np.inf, np.inf))) == [(-128, 127)]
    ((_, high),) = ends(box_of(narrow, np.array([[1]]), bounds=(0, 1e30)))
    assert 2**62 < int(high) < 2**63


def test_a_bound_beyond_the_training_range_can_be_reached():
    assert ends(box_of(UNIT, [[0.5]], bounds={0: (4.5, None)}, multiple_of={0: 2})) == [(6, 6)]
    assert ends(box_of(UNIT, [[0.5]], allowed={0: [-3, 9]})) == [(-3, 9)]


def test_bounds_for_all_features():
    images = np.zeros((2, 2, 1, 3))
    upper = np.arange(1.0, 7).reshape(2, 1, 3)
    for given_upper in (upper, upper.ravel(), upper[None]):
        box = box_of(images, images[0], bounds=(-1, given_upper))
        assert box.upper.tolist() == [[1, 2, 3, 4, 5, 6]] and (box.lower == -1).all()
    by_channel = box_of(images, images[0], bounds=(0, [[[1]], [[2]]]))
    assert by_channel.upper.tolist() == [[1, 1, 1, 2, 2, 2]]
    mixed = box_of(SHOP, SHOP[:1], bounds=(2, 4))
    assert (mixed.lower.tolist(), mixed.upper.tolist()) == ([[0, 0, 2]], [[3, 2, 4]])


def test_the_stricter_wins_and_later_costs_override():
    first = Constraints(bounds={"n": (0, 70)}, multiple_of={"n": 4}, costs={"n": 2, "job": 3})
    second = Constraints(bounds={"n": (5, 90)}, multiple_of={"n": 6}, costs={"n": 1})
    lists = [Constraints(allowed={"job": levels}) for levels in (["a", "b"], ["b", "c"])]
    rules, codes = resolve(SHOP, SHOP[2:3], first, None, second, *lists)
    box = rules.box(codes)
    assert ends(box, 2) == [(12, 60)] and box.step.tolist() == [0, 0, 12]
    assert box.choices[1].tolist() == [1] and rules.costs.tolist() == [1, 3, 1]


def test_grids_give_the_nearest_float_to_the_decimal():
    box = box_of(UNIT, [[0.1]], multiple_of={0: 0.01})
    wanted = np.arange(101) / 100
    zeros = np.zeros(101, dtype=int)
    for direction, nudge in ((0, 0.004), (1, -0.009), (-1, 0.009), (1, 0), (-1, 0)):
        assert (box.snap(zeros, zeros, wanted + nudge, direction) == wanted).all()
    assert snap(box, np.nextafter(0.51, 1), 1) == 0.52
    assert not np.signbit(snap(box_of(UNIT - 1, [[1]], multiple_of={0: 1}), -0.2))
    assert box_of(SHOP, SHOP, multiple_of={"n": 2.5}).step[2] == 5


def test_a_decimal_step_reaches_the_next_point_of_its_grid():
    box = box_of(UNIT, [[0.7]], multiple_of={0: 0.1}, max_step={0: 0.1})
    assert ends(box) == [(0.6, 0.8)]


def test_float32_cells():
    rows = np.array([[0.6], [0.1]], dtype="float32")
    box = box_of(UNIT, rows, bounds={0: (0, 0.6)})
    assert not box.forced.any()
    assert box.upper[1, 0] == np.nextafter(rows[0, 0], np.float32(0))
    assert snap(box, 0.3, -1) < 0.3 < snap(box, 0.3, 1) == np.float32(0.3)
    assert ends(box_of(UNIT, rows, bounds={0: (0.6, 0.6)}))[1] == (rows[0, 0], rows[0, 0])
    assert box_of(UNIT, rows, bounds={0: (0, 0.6)}, multiple_of={0: 0.1}).upper[1] == rows[0]


def test_an_integer_batch_stays_whole():
    box = box_of(UNIT * 9.5, np.array([[3]]))
    assert ends(box) == [(0, 9)] and box.step.tolist() == [1]


def test_ordinals():
    assert ends(box_of(SHOP, SHOP, increase_only=["size"])) == [(0, 3), (1, 3), (2, 3), (3, 3)]
    assert ends(box_of(SHOP, SHOP, max_step={"size": 1})) == [(0, 1), (0, 2), (1, 3), (2, 3)]
    box = box_of(SHOP, SHOP, bounds={"size": ("M", "L")})
    assert ends(box) == [(1, 2)] * 4 and box.forced[:, 0].tolist() == [True, False, False, True]
    box = box_of(SHOP, SHOP, allowed={"size": ["S", "XL"]})
    assert [snap(box, 1, direction) for direction in (-1, 0, 1)] == [0, 0, 3]
    terms = {"ordinal": {"n": [0, 5, 7, 100]}}
    assert ends(box_of(SHOP, SHOP[:1], options=terms, bounds={"n": (1, 50)}), 2) == [(1, 2)]


def test_levels_that_training_never_held_are_not_proposed():
    assert box_of(SHOP.iloc[[0, 2]], SHOP).choices[0].tolist() == [0, 2]
    box = box_of(SHOP, SHOP[:2].assign(job=["new", "b"]), allowed={"job": ["b"]})
    assert box.movable[:, 1].tolist() == [True, False] and ends(box, 1) == [(0, 2), (1, 1)]
    assert not box_of(SHOP, SHOP, allowed={"job": []}).movable[:, 1].any()


def test_the_dtype_limits_the_levels():
    rows = SHOP[:2]
    assert box_of(SHOP, rows.astype({"job": "category"})).choices[1].tolist() == [0, 1]
    enum = pl.from_pandas(rows).cast({"job": pl.Enum(["b", "a", "z"])})
    assert box_of(SHOP, enum).choices[1].tolist() == [0, 1]
    assert box_of(SHOP, rows.astype({"n": "category"})).choices[2].tolist() == [0, 5]
    assert box_of(np.array([["a"], ["long"]]), np.array([["a"]])).choices[0].tolist() == [0]
    levels = np.array([[1], [1.5], [300]])
    box = box_of(levels, np.array([[1]], dtype="int8"), options={"categorical": [0]})
    assert box.choices[0].tolist() == [0]


def test_take_and_without():
    box = box_of(UNIT, [[0.2], [0.9]], bounds={0: (0.5, 1)}).take(np.array([1, 0, 0]))
    box = box.without(np.array([[True], [True], [False]]))
    assert ends(box) == [(0.9, 0.9), (0.2, 0.2), (0.5, 1)]
    assert box.movable[:, 0].tolist() == [False, False, True]
    assert box.forced[:, 0].tolist() == [False, True, True]


def test_cells_that_no_search_should_give_are_broken():
    rules, codes = resolve(SHOP, SHOP[:1], Constraints())
    for feature, code in [(0, 0.5), (0, 4), (1, -1), (1, 3), (2, np.nan), (2, np.inf), (2, 101)]:
        new = codes.copy()
        new[0, feature] = code
        assert np.flatnonzero(rules.broken(codes, new)).tolist() == [feature]
    rules, codes = resolve(UNIT, np.array([[np.nan], [np.nan], [0]], dtype="float32"))
    assert rules.broken(codes, np.array([[np.nan], [0], [0.1]])).tolist() == [[0], [1], [1]]


def optional(strategy):
    return st.none() | strategy


@st.composite
def constraints_on(draw, values, steps):
    def field(strategy):
        value = draw(optional(strategy))
        return None if value is None else {0: value}

    def sometimes():
        return [0] if draw(st.integers(0, 5)) == 5 else []

    low, high = sorted([draw(values), draw(values)])
    interval = st.tuples(
        st.sampled_from([low, None, -np.inf]), st.sampled_from([high, None, np.inf])
    )
    return Constraints(
        immutable=sometimes() and sometimes(),
        increase_only=sometimes(),
        decrease_only=sometimes(),
        bounds=field(interval),
        max_step=field(values.map(abs)),
        multiple_of=field(steps),
        allowed=field(st.lists(values, max_size=6)) if sometimes() else None,
    )


QUARTERS = st.integers(-24, 24).map(lambda count: count / 4)


def obeys(rules, old, new, whole):
    """The rules as the manual states them, in exact arithmetic. Training spans −2 to 3."""
    low, high = (rules.bounds or {}).get(0, (None, None))
    within = (low is None or new >= low) and (high is None or new <= high)
    if new == old:
        return within
    return (
        within
        and not rules.immutable
        and not (rules.increase_only and new < old)
        and not (rules.decrease_only and new > old)
        and abs(new - old) <= (rules.max_step or {0: np.inf})[0]
        and (not rules.multiple_of or Fraction(new) % Fraction(rules.multiple_of[0]) == 0)
        and (not rules.allowed or new in rules.allowed[0])
        and (not whole or new == int(new))
    )


@pytest.mark.slow
@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    constraints_on(QUARTERS, st.sampled_from([0.25, 0.5, 0.75, 1.5, 2])), QUARTERS, st.booleans()
)
def test_the_box_and_the_check_agree_with_brute_force(constraints, old, whole):
    training, trials = np.array([[-2.0], [3.0]]), np.arange(-80, 81) / 4
    rules, codes = resolve(training, [[old]], constraints, integer=[0] if whole else None)
    box = rules.box(codes)
    legal = np.array([obeys(constraints, old, new, whole) for new in trials])
    low, high = (constraints.bounds or {}).get(0, (None, None))
    if not constraints.allowed:  # which lifts the default range
        bounds_only = Constraints(bounds=constraints.bounds, multiple_of=constraints.multiple_of)
        inside = trials[[obeys(bounds_only, np.inf, new, whole) for new in trials]]
        if low is None:
            legal &= trials >= min(-2, old, *inside[-1:])
        if high is None:
            legal &= trials <= max(3, old, *inside[:1])

    assert (rules.broken(np.full((len(trials), 1), old), trials[:, None])[:, 0] == ~legal).all()
    assert box.forced[0, 0] == (not obeys(constraints, old, old, whole))
    zeros = np.zeros(len(trials), dtype=int)
    reached = (box.snap(zeros, zeros, trials) == trials) & box.movable[0, 0]
    assert (reached == legal)[trials != old].all()


@pytest.mark.slow
@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.data(), st.sampled_from(["f8", "f4", "f2", "i2", "i8"]), st.sampled_from([1, 1e-8, 1e16]))
def test_whatever_the_box_offers_is_legal_and_survives_storage(data, dtype, unit):
    unit = 1 if dtype in ("f2", "i2") else unit
    values = (st.floats(-99, 99) | st.integers(-999, 999).map(lambda n: n / 10)).map(
        lambda x: x * unit
    )
    steps = st.sampled_from([0.1, 0.01, 1 / 3, 2.5, 7, 1e-12, 1e15])
    constraints = data.draw(st.lists(constraints_on(values, steps), max_size=2))
    rows = np.array(data.draw(st.lists(values, min_size=4, max_size=4))).astype(dtype)[:, None]
    space = FeatureSpace.fit(as_table(np.array([[-20.1], [30.3]]) * unit))
    table = as_table(rows.repeat(9, axis=0))
    rules, old = Rules.resolve(space, table, *constraints), space.encode(table)
    box = rules.box(old)
    assert np.isfinite([box.lower, box.upper]).all() and (box.lower <= box.upper).all()

    wanted = np.tile(np.repeat([-np.inf, data.draw(values), np.inf], 3), 4)
    direction = np.tile([-1, 0, 1], 12)
    new = box.snap(np.zeros(36, dtype=int), np.arange(36), wanted, direction)[:, None]
    assert (rules.broken(old, new) == (box.forced & ~box.movable)).all()
    assert (space.encode(space.decode(table, Changes.between(old, new))) == new).all()
    clipped = np.clip(wanted, box.lower[:, 0], box.upper[:, 0])
    assert (direction * (new[:, 0] - clipped) >= 0).all()


@pytest.mark.slow
@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(constraints_on(QUARTERS, st.sampled_from([0.1, 2])), min_size=4, max_size=4))
def test_a_feature_is_unaffected_by_its_neighbours(each):
    values = np.array([[-2.3], [0.1], [3.7]]).repeat(4, axis=1)
    X = pd.DataFrame(values).astype({1: "float32", 2: "int8", 3: "float16"}).assign(job=list("aba"))
    together, codes = resolve(X, X, *(moved_to(at, given) for at, given in enumerate(each)))
    box = together.box(codes)
    for at, constraints in enumerate(each):
        column = X[[at]].set_axis([0], axis=1)
        rules, own = resolve(column, column, constraints)
        alone = rules.box(own)
        assert ends(box, at) == ends(alone) and snap(box, 0.77, 1, at) == snap(alone, 0.77, 1)
        assert (box.movable[:, [at]] == alone.movable).all()
        assert (together.broken(codes, codes + 1)[:, [at]] == rules.broken(own, own + 1)).all()


def moved_to(feature, constraints):
    fields = {name: value for name, value in vars(constraints).items() if value}
    return Constraints(
        **{
            name: {feature: v[0]} if isinstance(v, dict) else [feature]
            for name, v in fields.items()
        }
    )
