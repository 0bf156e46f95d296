import ast

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support.columns import warnings_of

RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "age": RNG.normal(size=300),
        "home_type": RNG.choice(["flat", "house", "old_boat"], 300),
        "home_size": RNG.choice(list("abcd"), 300),
    }
)


def suggested(X):
    (message,) = warnings_of(X)
    groups = ast.literal_eval(message.partition("one_hot_groups=")[2])
    assert not warnings_of(X, one_hot_groups=groups)
    return groups


@pytest.mark.parametrize("drop_first", [False, True])
@pytest.mark.parametrize("dtype", [bool, int, float, "boolean"])
def test_dummies_get_the_groups_to_pass(dtype, drop_first):
    X = pd.get_dummies(PEOPLE, dtype=dtype, drop_first=drop_first)
    names = ("home_type", "home_size")
    assert suggested(X) == {name: [c for c in X if c.startswith(name)] for name in names}


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array])
def test_dummies_without_names(wrap):
    X = pd.get_dummies(PEOPLE, drop_first=True).to_numpy(float)
    assert list(suggested(wrap(X)).values()) == [[1, 2], [3, 4, 5]]


@pytest.mark.parametrize("rate", [0.003, 0.03, 0.1, 0.5])
def test_independent_flags_raise_no_alarm(rate):
    flags = np.random.default_rng(1).random((300, 60)) < rate
    assert not warnings_of(pd.DataFrame(flags).add_prefix("has_"))
    assert not warnings_of(pd.DataFrame(flags[:, :4]).add_prefix("symptom_"))


@pytest.mark.parametrize("count", [30, 300])
@pytest.mark.parametrize("form", ["${:,}", "{:,}", "{} €", "{}%", "-£{}.50", "(US${})", "CHF {}"])
def test_amounts_as_text_are_named(form, count):
    cells = ["n/a", *(form.format(900 + 7 * i) for i in range(count))] * 2
    X = pd.DataFrame({"fee": cells, "x": np.arange(len(cells))})
    (message,) = warnings_of(X)
    assert "'fee' holds numbers as text" in message
    assert not warnings_of(X, categorical=["fee"])


@pytest.mark.parametrize("form", ["{:05}", "${0}-${0}", "<{}%", "A{}"])
def test_other_text_is_a_category(form):
    assert not warnings_of(pd.DataFrame({"band": [form.format(i) for i in range(150)] * 2}))
