"""Active starts are moved into fewer tiles, which no caller may notice."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from scfe._solver.mixture import Mixture
from scfe._solver.tiles import Shape, TileFormat, Tiles


@pytest.mark.parametrize("width", [1, 3, 4, 7, 8, 9, 16, 17, 35])
@pytest.mark.parametrize("n_starts", [1, 16, 37])
def test_a_field_of_any_width_reads_as_it_was_written(n_starts, width, dtype):
    """Rows are transposed in squares of a vector's width, of which the last may overlap."""
    tiles = Tiles(TileFormat.of(Shape(width, width, width), dtype), n_starts, threads=1)
    values = np.arange(3 * n_starts * width, dtype=dtype).reshape(3, n_starts, width)
    for field, at in ("origin", 0), ("upper", 2), ("lower", 1):  # the last lies between the others
        tiles.write(field, values[at])
    assert_array_equal([tiles.read(field) for field in ("origin", "lower", "upper")], values)


@pytest.mark.parametrize("n_starts", [33, 64, 203])
def test_starts_keep_their_fields_as_others_stop(n_starts, dtype):
    rng = np.random.default_rng(n_starts)
    mixture = Mixture(rng.normal(size=(2000, 3)), np.zeros(2000), 1.0)
    format = TileFormat.of(Shape(3, 3, 3), dtype)
    tiles = Tiles(format, n_starts, threads=1)
    tiles.write("gamma", np.arange(n_starts))
    draws = rng.uniform(size=n_starts)
    for share in (1, 0.6, 0.25, 0.1):
        points, is_active = rng.normal(size=(n_starts, 3)).astype(dtype), draws < share
        tiles.write("point", points)
        tiles.write("active", is_active)
        tiles.write("log_density", np.zeros(n_starts))
        assert_array_equal(tiles.scalars("active"), is_active)
        mixture.stage(dtype)(tiles)
        values = tiles.scalars("log_density")
        assert_array_equal(values[is_active], mixture.evaluate(points)[0][is_active])
        assert_array_equal(tiles.scalars("gamma"), np.arange(n_starts))
        assert_array_equal(tiles.scalars("active"), is_active)
        assert tiles.have_stopped() != is_active.any()
        # Only the tiles that the active starts need were run.
        assert np.count_nonzero(values) < is_active.sum() + format.table.lanes


@pytest.mark.parametrize("n_copies", [1, 31, 32, 100])
def test_any_number_of_stages_may_wait_and_they_run_in_order(n_copies, dtype):
    tiles = Tiles(TileFormat.of(Shape(2, 2, 2), dtype), 37, threads=1)
    tiles.write("margin", np.arange(37))
    for value in range(n_copies):
        tiles.write("gamma", np.full(37, value))
    assert (tiles.scalars("gamma") == n_copies - 1).all()
    assert_array_equal(tiles.scalars("margin"), np.arange(37))


def test_tiles_that_were_not_kept_cannot_be_read_again(dtype):
    tiles, out = Tiles(TileFormat.of(Shape(2, 2, 2), dtype), 37, 1), np.empty((37, 1), dtype)
    tiles.write("gamma", np.arange(37))
    tiles.gather("gamma", out, is_last=True)
    assert_array_equal(out[:, 0], np.arange(37))
    with pytest.raises(ValueError, match="last use"):
        tiles.read("gamma")
