"""Bounds worked out from formulas never leave out a value that can occur."""

import numpy as np
import pytest

pd = pytest.importorskip("pandas")

from support import relations as small  # noqa: E402

import scfe  # noqa: E402
from scfe._features.space import FeatureSpace  # noqa: E402
from scfe._rules.formula import Formula  # noqa: E402
from scfe._rules.rules import Rules  # noqa: E402
from scfe._tables import as_table  # noqa: E402

AWKWARD = ["a / b", "a ** b", "(a - 2) ** -1", "2 ** (a * b)", "log(a) * b", "exp(a * 400) - b"]


@pytest.mark.slow
def test_a_span_holds_every_value():
    rng, space = np.random.default_rng(0), FeatureSpace.fit(as_table(small.as_frame(small.TRAIN)))
    drawn = [small.number(rng, ["a", "b", "c", "ratio"], 3).text for _ in range(150)]
    old, *ends = rng.integers(-4, 5, (3, 300, len(space.features))) / 2
    low, high, n_finite = np.minimum(*ends), np.maximum(*ends), 0
    for text in AWKWARD + drawn:
        expression = Formula(text, "derived").value(space)
        least, most = expression.compiled.span(old, low, high)
        n_finite += np.isfinite(most).mean()
        for shares in rng.integers(5, size=(8, *low.shape)) / 4:
            values = expression(old, low + shares * (high - low))
            assert not ((values < least - 1e-9) | (values > most + 1e-9)).any(), text
    assert n_finite > 100


def moves(text, values, own, other):
    """For each row and each of `values`: whether it is legal, and whether the box has it."""
    table = as_table(pd.DataFrame({"a": np.append(values, own), "b": 1.0}))
    space, limits = FeatureSpace.fit(table), scfe.Constraints(rules=[text], immutable=["b"])
    rules = Rules.resolve(space, table, limits)
    old = np.repeat(np.column_stack(np.broadcast_arrays(own, other)) + 0.0, len(values), axis=0)
    new, box = old.copy(), rules.box(old)
    new[:, 0] = np.tile(values, len(own))
    room = 1e-12  # which a rule leaves for rounding, and a continuous box need not
    in_box = (box.movable & (box.lower - room <= new) & (new <= box.upper + room))[:, 0]
    moved = new[:, 0] != old[:, 0]
    return (rules.excess(old, new) == 0)[moved], in_box[moved]


@pytest.mark.parametrize("own", [np.arange(-9, 30), np.array([10**6 + 1, -(10**9) - 7])])
@pytest.mark.parametrize(
    "text",
    [
        "0.1 * a >= 0",
        "a / 3 <= 1",
        "a / 7 > 1",
        "a * 0.3 + b >= b + 0.9",
        "a * 0.1 + 1e6 <= 1e6 + 0.7",
        "abs(a * 0.7 - 2.8) <= 2.1",
        "max(a, 2 * a - 3) < min(20, b + 9) and -a / 10 <= b",
    ],
)
def test_the_box_holds_just_the_legal_moves(text, own):
    legal, in_box = moves(text, np.arange(-12, 33), own, 0.3)
    assert legal.any() and (legal == in_box).all()


@pytest.mark.parametrize("sign", ["<=", ">="])
def test_a_slope_of_rounding_errors_limits_nothing(sign):
    legal, in_box = moves(f"a * 0.1 + a * 0.2 {sign} a * 0.3", np.arange(40), np.arange(40), 0)
    assert legal.all() and in_box.all()


@pytest.mark.slow
@pytest.mark.parametrize("step", [1, 0.1])
def test_no_random_rule_cuts_off_a_legal_move(step):
    rng, n_cut = np.random.default_rng(0), 0
    for _ in range(120):
        terms = (small.number(rng, ["a", "b"], 2).text for _ in range(2))
        text = rng.choice([" < ", " <= ", " >= "]).join(terms).replace("grade", "a")
        values = np.arange(-12, 13) * step
        legal, in_box = moves(text.replace("/ c", "/ b"), values, values, np.resize([0, 2, -3], 25))
        assert not (legal & ~in_box).any(), text
        n_cut += not in_box.all()
    assert n_cut > 20
