"""The rounding of src/rules/legal.h, against Python's own decimals and NumPy's search."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from scfe import _cells


def test_a_value_keeps_thirteen_digits_whatever_its_size():
    leading = [1.0000000000123456, 1.2345678901234567, -5.678901234567891, 9.987654321987654]
    values = np.outer(10.0 ** np.arange(-10, 12), leading).ravel()
    assert _cells.short(values).tolist() == [float(f"{value:.12e}") for value in values]


@pytest.mark.parametrize("count", range(1, 10))
def test_the_next_listed_value_is_found_in_a_list_of_any_length(count):
    choices, values = np.arange(float(count)), np.arange(-1, count + 1, 0.5)
    above = np.append(choices, np.inf)[choices.searchsorted(values)]
    below = np.append(-np.inf, choices)[choices.searchsorted(values, "right")]
    assert_array_equal(_cells.nearest_listed(choices, values, 1), above)
    assert_array_equal(_cells.nearest_listed(choices, values, -1), below)
