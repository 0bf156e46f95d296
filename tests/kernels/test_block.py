"""A block moves its active starts into fewer tiles, which no caller may notice."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from scfe._densities.mixture import Mixture
from scfe._kernels.block import Block, Format, Shape


@pytest.mark.parametrize("n_starts", [33, 64, 203])
def test_starts_keep_their_fields_as_others_stop(n_starts, dtype):
    rng = np.random.default_rng(n_starts)
    mixture = Mixture(rng.normal(size=(2000, 3)), np.zeros(2000), 1.0)
    format = Format.of(Shape(3, 3, 3), dtype)
    block = Block(format, n_starts, threads=1)
    block.write("gamma", np.arange(n_starts))
    draws = rng.uniform(size=n_starts)
    for share in (1, 0.6, 0.25, 0.1):
        points, is_active = rng.normal(size=(n_starts, 3)).astype(dtype), draws < share
        block.write("point", points)
        block.write("active", is_active)
        block.write("log_density", np.zeros(n_starts))
        block.run([mixture.stage(dtype)], True)
        values = block.scalars("log_density")
        assert_array_equal(values[is_active], mixture.evaluate(points)[0][is_active])
        assert_array_equal(block.scalars("gamma"), np.arange(n_starts))
        assert_array_equal(block.scalars("active"), is_active)
        assert block.any_active() == is_active.any()
        # Only the tiles that the active starts need were run.
        assert np.count_nonzero(values) < is_active.sum() + format.table.lanes
