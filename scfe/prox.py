"""Proximal operators and projections on a box, for any solver.

They take NumPy arrays in any memory layout, and write to none but `out`. float32 gives float32, and
anything else float64. `lower` and `upper` broadcast to `z`, and None or an infinity leaves a side
open. A radius is kept to within the rounding of the sum. This module needs NumPy alone.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from scfe._checks import non_negative, whole_number
from scfe._penalties import POWERS, known_power
from scfe._solver.grouped import projected, thresholded
from scfe._solver.operators import BALL, L0, THRESHOLD, Bound, apply, copied
from scfe._typing import Floats

__all__ = ["half", "hard", "project_l0", "project_l1", "project_lp", "soft", "two_thirds"]


def hard(
    z: ArrayLike,
    weight: ArrayLike,
    lower: Bound = None,
    upper: Bound = None,
    *,
    out: Floats | None = None,
) -> Floats:
    """Hard thresholding: elementwise argmin ½(x − z)² + weight·[x ≠ 0] on the box.

    Parameters
    ----------
    z : array of any shape
    weight : float or array
        Finite, and 0 or more. An array broadcasts to `z`.
    lower, upper : array or float, optional
        The box. It need not contain 0.
    out : ndarray, optional
        Where to put the result, whose shape and dtype it must have. It may be `z` itself. After
        an error it may be partly written.

    Returns
    -------
    ndarray
        The minimisers, in the shape of `z`.

    Examples
    --------
    >>> hard([0.5, 2.0], weight=1.0)
    array([0., 2.])
    """
    return _threshold(0, z, weight, lower, upper, out)


def half(
    z: ArrayLike,
    weight: ArrayLike,
    lower: Bound = None,
    upper: Bound = None,
    *,
    out: Floats | None = None,
) -> Floats:
    """Half thresholding: elementwise argmin ½(x − z)² + weight·|x|^(1/2) on the box.

    The parameters and the result are as for `hard`.
    """
    return _threshold(1, z, weight, lower, upper, out)


def two_thirds(
    z: ArrayLike,
    weight: ArrayLike,
    lower: Bound = None,
    upper: Bound = None,
    *,
    out: Floats | None = None,
) -> Floats:
    """Two-thirds thresholding: elementwise argmin ½(x − z)² + weight·|x|^(2/3) on the box.

    The parameters and the result are as for `hard`.
    """
    return _threshold(2, z, weight, lower, upper, out)


def soft(
    z: ArrayLike,
    weight: ArrayLike,
    lower: Bound = None,
    upper: Bound = None,
    *,
    out: Floats | None = None,
) -> Floats:
    """Soft thresholding: elementwise argmin ½(x − z)² + weight·|x| on the box.

    The parameters and the result are as for `hard`.
    """
    return _threshold(3, z, weight, lower, upper, out)


def project_l0(
    z: ArrayLike,
    m: int,
    lower: Bound = None,
    upper: Bound = None,
    *,
    p: float = 0,
    weight: ArrayLike = 0.0,
    groups: ArrayLike | None = None,
    out: Floats | None = None,
) -> Floats:
    """For each row of `z`, the nearest point of the box with at most `m` non-zeros.

    Parameters
    ----------
    z : array of shape (..., d)
    m : int
        The most non-zeros. Ties go to the first features.
    lower, upper : array or float, optional
        The box. Features whose box leaves out 0 are taken first.
    p : {0, 1/2, 2/3, 1}, default 0
    weight : float or array, default 0
        With a weight, minimise ½‖x − z‖² + Σ weight·|x|^p over the same set.
    groups : array of shape (d,), optional
        A label for each feature. A group with any non-zero then counts as one, and for p = 0 pays
        once, the greatest of its weights.
    out : ndarray, optional
        As for `hard`.

    Returns
    -------
    ndarray
        The exact minimisers, in the shape of `z`.

    Raises
    ------
    ValueError
        If a row's box leaves out 0 in more than `m` features.

    Examples
    --------
    >>> project_l0([[3.0, -2.0, 1.0]], m=1, upper=0.1)
    array([[ 0., -2.,  0.]])
    """
    m, p = whole_number("m", m, least=0), known_power(p)
    if groups is not None or _is_array(weight):
        return copied(projected(z, m, p, weight, lower, upper, groups), out)
    return apply(L0[p], z, non_negative("weight", weight), m, lower, upper, out)


def project_l1(
    z: ArrayLike,
    radius: float,
    lower: Bound = None,
    upper: Bound = None,
    *,
    out: Floats | None = None,
) -> Floats:
    """For each row of `z`, the nearest point of the box with Σ|x| ≤ radius.

    The parameters and the result are as for `project_lp`.
    """
    return project_lp(z, 1, radius, lower, upper, out=out)


def project_lp(
    z: ArrayLike,
    p: float,
    radius: float,
    lower: Bound = None,
    upper: Bound = None,
    *,
    out: Floats | None = None,
) -> Floats:
    """For each row of `z`, a near point of the box with Σ|x|^p ≤ radius.

    Parameters
    ----------
    z : array of shape (..., d)
    p : {0, 1/2, 2/3, 1}
        For 0 and 1 the point is the nearest. For 1/2 and 2/3, where no closed form is known,
        it is feasible but may not be the nearest.
    radius : float
    lower, upper : array or float, optional
        The box.
    out : ndarray, optional
        As for `hard`.

    Returns
    -------
    ndarray
        The points, in the shape of `z`.

    Raises
    ------
    ValueError
        If a row's box lies wholly outside the ball.
    """
    p, radius = known_power(p), non_negative("radius", radius)
    if p == 0:
        return project_l0(z, int(radius), lower, upper, out=out)
    # The kernel gives up at a box that leaves out 0, so `out` must not be written before that.
    return copied(apply(BALL[p], z, radius, 0, lower, upper, None), out)


def _is_array(weight: ArrayLike) -> bool:
    return type(weight) is not float and np.ndim(weight) > 0


def _threshold(
    power: int, z: ArrayLike, weight: ArrayLike, lower: Bound, upper: Bound, out: Floats | None
) -> Floats:
    if _is_array(weight):
        return copied(thresholded(z, POWERS[power], weight, lower, upper), out)
    return apply(THRESHOLD[power], z, non_negative("weight", weight), 0, lower, upper, out)
