"""Proximal operators and projections on a box, for any solver.

They take NumPy arrays in any memory layout, and never write to them. float32 gives float32, and
anything else float64. `lower` and `upper` broadcast to `z`, and None or an infinity leaves a side
open. A radius is kept to within the rounding of the sum. This module needs NumPy alone.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scfe._checks import non_negative, whole_number
from scfe._kernels.arrays import finite_array, real_array, where
from scfe._kernels.dispatch import kernels, threads_for
from scfe._penalties import POWERS, known_power, power_sum
from scfe._typing import Floats

__all__ = ["half", "hard", "project_l0", "project_l1", "project_lp", "soft", "two_thirds"]

_Bound = ArrayLike | None
_WORK = {"threshold": 10, "l0": 40, "ball": 4000}  # rough operations an element
_ELEMENTS = 1 << 28  # of work in one call, so that Ctrl-C gets its turn


def hard(z: ArrayLike, weight: float, lower: _Bound = None, upper: _Bound = None) -> Floats:
    """Hard thresholding: elementwise argmin ½(x − z)² + weight·[x ≠ 0] on the box.

    Parameters
    ----------
    z : array of any shape
    weight : float
        Finite, and 0 or more.
    lower, upper : array or float, optional
        The box. It need not contain 0.

    Returns
    -------
    ndarray
        The minimisers, in the shape of `z`.

    Examples
    --------
    >>> hard([0.5, 2.0], weight=1.0)
    array([0., 2.])
    """
    return _threshold(z, 0, weight, lower, upper)


def half(z: ArrayLike, weight: float, lower: _Bound = None, upper: _Bound = None) -> Floats:
    """Half thresholding: elementwise argmin ½(x − z)² + weight·|x|^(1/2) on the box.

    The parameters and the result are as for `hard`.
    """
    return _threshold(z, 1 / 2, weight, lower, upper)


def two_thirds(z: ArrayLike, weight: float, lower: _Bound = None, upper: _Bound = None) -> Floats:
    """Two-thirds thresholding: elementwise argmin ½(x − z)² + weight·|x|^(2/3) on the box.

    The parameters and the result are as for `hard`.
    """
    return _threshold(z, 2 / 3, weight, lower, upper)


def soft(z: ArrayLike, weight: float, lower: _Bound = None, upper: _Bound = None) -> Floats:
    """Soft thresholding: elementwise argmin ½(x − z)² + weight·|x| on the box.

    The parameters and the result are as for `hard`.
    """
    return _threshold(z, 1, weight, lower, upper)


def project_l0(
    z: ArrayLike,
    m: int,
    lower: _Bound = None,
    upper: _Bound = None,
    *,
    p: float = 0,
    weight: float = 0.0,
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
    weight : float, default 0
        With a weight, minimise ½‖x − z‖² + weight·Σ|x|^p over the same set.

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
    m, weight = whole_number("m", m, least=0), non_negative("weight", weight)
    rows = _Rows.of(z, lower, upper)
    rows.refuse_outside(0, m, f"more than m={m} non-zeros")
    return rows.solve("l0", known_power(p), weight=weight, m=min(m, rows.z.shape[1]))


def project_l1(z: ArrayLike, radius: float, lower: _Bound = None, upper: _Bound = None) -> Floats:
    """For each row of `z`, the nearest point of the box with Σ|x| ≤ radius.

    The parameters and the result are as for `project_lp`.
    """
    return project_lp(z, 1, radius, lower, upper)


def project_lp(
    z: ArrayLike, p: float, radius: float, lower: _Bound = None, upper: _Bound = None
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
        return project_l0(z, int(radius), lower, upper)
    rows = _Rows.of(z, lower, upper)
    rows.refuse_outside(p, radius, f"a sum above radius={radius:g}")
    return rows.solve("ball", p, radius=radius)


def _threshold(z: ArrayLike, p: float, weight: float, lower: _Bound, upper: _Bound) -> Floats:
    weight = non_negative("weight", weight)
    return _Rows.of(z, lower, upper, elementwise=True).solve("threshold", p, weight=weight)


class _Rows(NamedTuple):
    """`z` as (n, d), with bounds of (n, d) or (1, d)."""

    z: Floats
    lower: Floats
    upper: Floats
    shape: tuple[int, ...]

    @classmethod
    def of(cls, z: ArrayLike, lower: _Bound, upper: _Bound, elementwise: bool = False) -> _Rows:
        z = finite_array("z", z)
        if z.ndim == 0 and not elementwise:
            raise ValueError("z must have at least one dimension: its last holds the features.")
        low, high = _bound("lower", lower, z, -np.inf), _bound("upper", upper, z, np.inf)
        if (low > high).any():
            raise ValueError(f"lower is above upper{where(np.asarray(low > high))}.")
        low, high = _narrowed(low, high, z.dtype)
        d = 1 if elementwise else z.shape[-1]
        n = z.size // d if d else 0

        def as_rows(bound: Floats) -> Floats:
            if bound.size == 1 or (not elementwise and bound.shape[-1] == bound.size):
                return np.full((1, d), bound.reshape(1, -1))
            return np.ascontiguousarray(np.broadcast_to(bound, z.shape)).reshape(n, d)

        return cls(z.reshape(n, d), as_rows(low), as_rows(high), z.shape)

    def refuse_outside(self, p: float, most: float, fault: str) -> None:
        if not self.z.size or ((self.lower <= 0).all() and (self.upper >= 0).all()):
            return
        outside = power_sum(np.clip(0, self.lower, self.upper).astype(np.float64), p) > most
        if outside.any():
            raise ValueError(f"The box forces {fault} in row {outside.argmax()}. Widen it.")

    def solve(
        self, name: str, p: float, weight: float = 0, radius: float = 0, m: int = 0
    ) -> Floats:
        limits = np.finfo(self.z.dtype)
        size = max(weight, radius)
        if limits.bits == 32 and (0 < size < float(limits.tiny) or size > float(limits.max)):
            z64, low, high = (a.astype(np.float64) for a in self[:3])  # to hold the parameter
            wide = _Rows(z64, low, high, self.shape).solve(name, p, weight, radius, m)
            narrow = wide.astype(np.float32)  # towards 0, which stays in the box and the ball
            return np.where(abs(narrow) > abs(wide), np.nextafter(narrow, np.float32(0)), narrow)
        table, out = kernels(self.z.dtype), np.empty_like(self.z)
        row_work = max(self.z.shape[1], 1) * _WORK[name] / table.lanes
        n_rows = max(int(_ELEMENTS / row_work), table.lanes)
        for first in range(0, len(self.z), n_rows):
            part = slice(first, first + n_rows)
            z, lower, upper = (a if len(a) == 1 else a[part] for a in self[:3])
            threads = threads_for(len(z) * row_work)
            table.prox(
                name, z, lower, upper, out[part], POWERS.index(p), weight, radius, m, threads
            )
        return out.reshape(self.shape)


def _bound(name: str, bound: _Bound, z: Floats, open_end: float) -> Floats:
    given = real_array(name, open_end if bound is None else bound)
    if bound is None or (not given.ndim and abs(float(given)) < 1e38):
        return given.astype(z.dtype)  # the usual case needs none of the array checks below
    try:
        np.broadcast_to(given, z.shape)
    except ValueError:
        raise ValueError(f"{name} of shape {given.shape} does not fit z's {z.shape}.") from None
    faults = np.asarray(np.isnan(given) | (given == -open_end))
    if faults.any():
        raise ValueError(f"{name} is NaN or {-open_end}{where(faults)}. Use None for no bound.")
    with np.errstate(over="ignore"):
        ends = given.astype(z.dtype, copy=False)
    if ends is not given and (faults := np.asarray(ends == -open_end)).any():
        raise ValueError(
            f"{name} is beyond the range of float32{where(faults)}. Pass z in float64."
        )
    return given if given.ndim else ends  # as in NumPy, a plain number takes the array's dtype


def _narrowed(lower: Floats, upper: Floats, dtype: np.dtype[Any]) -> tuple[Floats, Floats]:
    """The box in `dtype`, rounded inward wherever that leaves a point in it."""
    if lower.dtype == upper.dtype == dtype:
        return lower, upper
    with np.errstate(over="ignore"):
        low, high, far = lower.astype(dtype), upper.astype(dtype), dtype.type(np.inf)
        inner_low = np.where(low < lower, np.nextafter(low, far), low)
        inner_high = np.where(high > upper, np.nextafter(high, -far), high)
    if (crossed := inner_low > inner_high).any():
        return np.where(crossed, low, inner_low), np.where(crossed, low, inner_high)
    return inner_low, inner_high
