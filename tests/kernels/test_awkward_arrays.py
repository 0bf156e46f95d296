"""Whatever array a public kernel gets, it gives a sound answer or a clear error."""

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from numpy.testing import assert_array_equal
from support.awkward import LAYOUTS, finite, seeded
from support.references import raised

import scfe
from scfe import prox

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

# Each takes (z, size, lower, upper), and keeps Σ|x|^p within `size` if it has a p.
OPERATORS = {
    "hard": (prox.hard, None),
    "half": (prox.half, None),
    "two_thirds": (prox.two_thirds, None),
    "soft": (prox.soft, None),
    "l0": (lambda z, m, *box: prox.project_l0(z, int(m), *box, p=1 / 2, weight=0.1), 0),
    "l1": (prox.project_l1, 1),
    "l1/2": (lambda z, *rest: prox.project_lp(z, 1 / 2, *rest), 1 / 2),
    "l2/3": (lambda z, *rest: prox.project_lp(z, 2 / 3, *rest), 2 / 3),
}
DENSITIES = [scfe.KDE(), scfe.KDE(1.0), scfe.GMM(2), scfe.GMM(2, "full"), scfe.Gravity()]


@pytest.mark.slow
@seeded
@given(st.data(), st.sampled_from([0, 1e-300, 1e-42, 1e-20, 1, 3, 1e30, 1e300]))
def test_operators(dtype, data, size):
    z = data.draw(finite(dtype, array_shapes(max_dims=3, min_side=0, max_side=4)))
    shape = z.shape[data.draw(st.integers(0, z.ndim)) :]
    ends = np.abs(data.draw(finite(dtype, (2, *shape))))
    lower, upper = data.draw(st.sampled_from([(-ends[0], ends[1]), (-np.inf, np.inf)]))
    awkward = data.draw(st.sampled_from(LAYOUTS))(z.copy())
    for name in OPERATORS:  # a draw takes longer than all the operators
        note(name)
        check_operator(name, z, awkward, size, lower, upper)


def check_operator(name, z, awkward, size, lower, upper):
    (operator, p), dtype = OPERATORS[name], z.dtype
    x = operator(z, size, lower, upper)
    assert_array_equal(operator(awkward, size, lower, upper), x, strict=True)
    assert_array_equal(awkward, z)
    assert (x.shape, x.dtype) == (z.shape, z.dtype)
    nearest = np.clip(z, lower, upper)
    assert ((np.minimum(nearest, 0) <= x) & (x <= np.maximum(nearest, 0))).all()
    if p is not None:
        assert (
            raised(x, p).sum(axis=-1) <= size * (1 + max(1e-13, 4 * float(np.finfo(dtype).eps)))
        ).all()
    elif size == 0:
        assert_array_equal(x, nearest)


@pytest.mark.slow
@settings(seeded, max_examples=8)
@given(st.data(), st.integers(1, 5), st.integers(0, 3), st.integers(1, 3))
def test_densities(dtype, data, n_rows, n_queries, d):
    rows, X = data.draw(finite(dtype, (n_rows, d))), data.draw(finite(dtype, (n_queries, d)))
    layout = data.draw(st.sampled_from(LAYOUTS))
    for density in DENSITIES:
        note(repr(density))
        check_density(density, rows, X, layout)


def check_density(density, rows, X, layout):
    try:
        results = density.fit(layout(rows)).value_and_grad(layout(X))
    except ValueError as error:
        assert "Rescale" in str(error) or "so far from the data" in str(error)
        sizes = np.abs(np.concatenate([rows, X]), dtype=float)
        assert sizes.max() > 1e9 or 0 < np.ptp(rows, axis=0).max() < 1e-6
        return
    for result, plain, shape in zip(
        results, density.value_and_grad(X), [X.shape[:1], X.shape], strict=True
    ):
        assert_array_equal(result, plain)
        assert (result.shape, result.dtype) == (shape, X.dtype)
        assert np.isfinite(result).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_cell_that_is_not_finite_is_named(dtype, bad):
    rows = np.arange(6, dtype=dtype).reshape(3, 2)
    spoilt = np.where(rows == 5, bad, rows)
    calls = [lambda z, f=operator: f(z, 1) for operator, _ in OPERATORS.values()]
    calls += [method for d in DENSITIES for method in (d.fit(rows).value_and_grad, d.fit)]
    for call in calls:
        with pytest.raises(ValueError, match=r"finite.*\[2, 1\]"):
            call(spoilt)
