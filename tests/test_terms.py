"""The small public value types: Lp, LpBall and Range."""

import pickle

import numpy as np
import pytest

from scfe import Lp, LpBall, Range


@pytest.mark.parametrize(("p", "size"), [(0, 2), (1 / 2, 9), (0.667, 17), (1, 65)])
def test_values(p, size):
    delta = np.array([[64.0, -1, 0], [0, 0, 0]])
    assert Lp(p, 2).value(delta) == pytest.approx([2 * size, 0])
    assert LpBall(p, size).value(delta).tolist() == [0, 0]
    assert LpBall(p, size - 0.5).value(delta).tolist() == [np.inf, 0]


@pytest.mark.parametrize("value", [Lp(2 / 3), LpBall(1, 2), Range(high=3), Range(1, None)])
def test_they_pickle_compare_and_hash(value):
    assert pickle.loads(pickle.dumps(value)) in {value}


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        (Lp, (2,), "p must"),
        (Lp, ("1",), "p must"),
        (Lp, (1, -1), "weight"),
        (LpBall, (1, np.inf), "radius"),
        (Range, (), "finite"),
        (Range, (2, 2), "low < high"),
        (Range, (np.nan, 2), "low"),
    ],
)
def test_bad_values_are_named(kind, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kind(*arguments)
