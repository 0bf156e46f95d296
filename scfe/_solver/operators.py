"""The compiled proximal operators, on any arrays. `scfe.prox` documents them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scfe._penalties import POWERS, power_sum
from scfe._solver.arrays import finite_array, real_array, where
from scfe._solver.dispatch import kernels, threads_for
from scfe._typing import Floats

Bound = ArrayLike | None
_DTYPES = np.dtype(np.float64), np.dtype(np.float32)
MOST_WORK = 1 << 28  # vector operations between two chances for Ctrl-C


class _Operator(NamedTuple):
    kernel: str
    power: int  # its place in `POWERS`
    work: int  # rough operations an element


THRESHOLD = [_Operator("threshold", at, work) for at, work in enumerate([10, 40, 70, 10])]
L0 = {p: _Operator("l0", at, 30 + THRESHOLD[at].work) for at, p in enumerate(POWERS)}
BALL = {p: _Operator("ball", at, 4000) for at, p in enumerate(POWERS)}


def apply(
    operator: _Operator,
    z: ArrayLike,
    size: float,
    m: int,
    lower: Bound,
    upper: Bound,
    out: Floats | None = None,
) -> Floats:
    """`size` is the weight or the radius, and `m` the most features that the box may force.

    The kernel takes ordinary arguments as they are, and checks their values as it works. The rest
    of this module converts other arguments, and puts into words a fault that the kernel found.
    """
    if type(z) is np.ndarray and z.dtype in _DTYPES:
        x = _compiled(operator, z, size, m, lower, upper, out)
        if x is not None:
            return x
    z = finite_array("z", z)
    if z.ndim == 0 and operator.kernel != "threshold":
        raise ValueError("z must have at least one dimension: its last holds the features.")
    low, high = checked_box(z, lower, upper)
    if not z.size:
        return copied(np.empty_like(z), out)
    low, high = _on_last_axes(low, z.shape), _on_last_axes(high, z.shape)
    if operator.kernel == "l0":
        _refuse_outside(low, high, z.shape[-1], 0, m, f"more than m={m} non-zeros")
    elif operator.kernel == "ball":
        p, m = POWERS[operator.power], z.shape[-1]
        _refuse_outside(low, high, z.shape[-1], p, size, f"a sum above radius={size:g}")
    return copied(_apply_checked(operator, z, size, m, low, high), out)


def checked_box(z: Floats, lower: Bound, upper: Bound, of: str = "z") -> tuple[Floats, Floats]:
    """Ends that broadcast to `z`, in its dtype. `of` is its name."""
    low, high = _bound("lower", lower, z, -np.inf, of), _bound("upper", upper, z, np.inf, of)
    if (low > high).any():
        raise ValueError(f"lower is above upper{where(np.asarray(low > high))}.")
    return _narrowed(low, high, z.dtype)


def _compiled(
    operator: _Operator,
    z: Floats,
    size: float,
    m: int,
    lower: Bound,
    upper: Bound,
    out: Floats | None,
) -> Floats | None:
    kernel, power, work = operator
    m = m if m < z.size else z.size  # so that it fits a C integer
    return kernels(z.dtype).prox(
        kernel, z, lower, upper, out, power, size, m, work, MOST_WORK, threads_for
    )


def _apply_checked(
    operator: _Operator, z: Floats, size: float, m: int, lower: Floats, upper: Floats
) -> Floats:
    limits = np.finfo(z.dtype)
    if limits.bits == 32 and (0 < size < float(limits.tiny) or size > float(limits.max)):
        z, lower, upper = (a.astype(np.float64) for a in (z, lower, upper))  # to hold the size
        wide = _apply_checked(operator, z, size, m, lower, upper)
        narrow = wide.astype(np.float32)  # towards 0, which stays in the box and the ball
        return np.where(abs(narrow) > abs(wide), np.nextafter(narrow, np.float32(0)), narrow)
    x = _compiled(operator, z, size, m, lower, upper, None)
    if x is None:
        raise RuntimeError("A kernel refused arrays that had passed the checks.")
    return x


def copied(x: Floats, out: object) -> Floats:
    """`x`, in `out` if there is one."""
    if out is None:
        return x
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not a {type(out).__name__}.")
    if out.dtype.type is not x.dtype.type:
        raise TypeError(f"out must have the result's dtype, {x.dtype}, not {out.dtype}.")
    if out.shape != x.shape:
        raise ValueError(f"out must have z's shape, {x.shape}, not {out.shape}.")
    if not out.flags.writeable:
        raise ValueError("out is read-only.")
    out[...] = x
    return out


def _on_last_axes(bound: Floats, shape: tuple[int, ...]) -> Floats:
    """A bound broadcast to as few of the last axes of `shape` as will hold it."""
    while bound.shape[:1] == (1,):
        bound = bound[0, ...]
    return np.require(np.broadcast_to(bound, shape[len(shape) - bound.ndim :]), None, ["C", "E"])


def _refuse_outside(
    lower: Floats, upper: Floats, d: int, p: float, most: float, fault: str
) -> None:
    if (lower <= 0).all() and (upper >= 0).all():
        return
    nearest = np.clip(np.zeros(d), lower, upper)
    outside = power_sum(nearest, p) > most
    if outside.any():
        raise ValueError(f"The box forces {fault} in row {outside.argmax()}. Widen it.")


def _bound(name: str, bound: Bound, z: Floats, open_end: float, of: str) -> Floats:
    given = real_array(name, open_end if bound is None else bound)
    if bound is None or (not given.ndim and abs(float(given)) < 1e38):
        return given.astype(z.dtype)  # the usual case needs none of the array checks below
    try:
        np.broadcast_to(given, z.shape)
    except ValueError:
        raise ValueError(f"{name} of shape {given.shape} does not fit {of}'s {z.shape}.") from None
    faults = np.asarray(np.isnan(given) | (given == -open_end))
    if faults.any():
        raise ValueError(f"{name} is NaN or {-open_end}{where(faults)}. Use None for no bound.")
    with np.errstate(over="ignore"):
        ends = given.astype(z.dtype, copy=False)
    faults = np.asarray(ends == -open_end)
    if faults.any():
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
    crossed = inner_low > inner_high
    if crossed.any():
        return np.where(crossed, low, inner_low), np.where(crossed, low, inner_high)
    return inner_low, inner_high
