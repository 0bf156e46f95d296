"""The black-box search's table of known candidates, against a dict."""

import numpy as np
import pytest

from scfe import _blackbox


@pytest.mark.parametrize("stride", [1, 4096])  # with 4,096, every key wants the same slot at first
def test_the_table_agrees_with_a_dict_as_it_grows(stride):
    rng = np.random.default_rng(stride)
    table, known = _blackbox.HashTable(2), {}
    for _ in range(12):
        keys = rng.choice([-1, 1], 300) * rng.integers(1, 1500, 300) * stride
        expected = np.array([known.get(key, [np.nan, np.nan]) for key in keys])
        np.testing.assert_array_equal(table.recall(keys), expected)

        firsts = np.sort(np.unique(keys, return_index=True)[1])
        unseen = firsts[np.isnan(expected[firsts]).any(axis=1)]
        np.testing.assert_array_equal(table.unseen(keys), unseen)

        values = np.where(rng.random((300, 2)) < 0.1, np.nan, rng.normal(size=(300, 2)))
        table.store(keys, values)
        known.update(zip(keys, values, strict=True))
    assert len(known) > 1024  # the table's first size


def test_keys_tell_rows_and_candidates_apart():
    codes = np.array([[0.0, 1.0], [1.0, 0.0], [0.0, 1.0], [0.0, 1.0], [0.0, 0.0]])
    keys = _blackbox.keys(np.array([0, 0, 1, 0, 0]), codes)
    assert keys[0] == keys[3]
    assert len(set(keys)) == 4
    assert keys.all()  # 0 marks a free slot
