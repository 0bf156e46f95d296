"""The paper's algorithm on plain arrays, for other libraries. This module needs NumPy alone.

A callback takes ``(points, rows)``: trial points of shape (n, d) in float64, and for each the
position of the row of `X` that it belongs to. It returns ``(values, gradients)``, of the shapes
(n,) and (n, d).
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scfe._checks import non_negative, whole_number
from scfe._penalties import Lp, LpBall, Penalty
from scfe._solver.arrays import finite_array, finite_matrix, values_and_gradients
from scfe._solver.closest import Function, closest
from scfe._solver.composite import Descent
from scfe._solver.grouped import group_numbers
from scfe._solver.operators import Bound, checked_box
from scfe._solver.sparsity import Sparsity
from scfe._typing import Bools, Floats, Ints

__all__ = ["Minimum", "Solution", "minimize", "solve"]


class Minimum(NamedTuple):
    """What `minimize` returns.

    Attributes
    ----------
    points : ndarray of shape (n, d)
    objective : ndarray of shape (n,)
        The smooth loss plus the penalty.
    n_gradients : ndarray of shape (n,)
        How many of each row's points the callback was given.
    converged : ndarray of shape (n,)
        Whether a further step would move the row by under `tol`, or not improve it.
    """

    points: Floats
    objective: Floats
    n_gradients: Ints
    converged: Bools


class Solution(NamedTuple):
    """What `solve` returns.

    Attributes
    ----------
    points : ndarray of shape (n, d)
        A row that is not solved is unchanged.
    objective : ndarray of shape (n,)
        ‖costs·δ‖² plus the penalty, less the weighted density. It is infinite if not solved.
    n_gradients : ndarray of shape (n,)
        How many of each row's points the margin was given.
    solved : ndarray of shape (n,)
        Whether the margin is positive at the point, as it is returned.
    """

    points: Floats
    objective: Floats
    n_gradients: Ints
    solved: Bools


def minimize(
    smooth: Function,
    X: ArrayLike,
    *,
    penalty: Lp | LpBall | Penalty | None = None,
    max_changes: int | None = None,
    lower: Bound = None,
    upper: Bound = None,
    groups: ArrayLike | None = None,
    lipschitz: float | None = None,
    start: ArrayLike | None = None,
    max_iter: int = 1000,
    tol: float = 1e-7,
    callback: Callable[[Minimum], object] | None = None,
) -> Minimum:
    """For each row of `X`, minimise a smooth loss at x plus a penalty on x − X, by APG.

    The objective never rises. Where it is not convex, the minimum is a local one.

    Parameters
    ----------
    smooth : callable
        The loss and its gradient, as a callback.
    X : array of shape (n, d)
    penalty : Lp, LpBall or an object with `value` and `prox`, optional
        A ball goes with neither `max_changes` nor `groups`.
    max_changes : int, optional
        The most columns, or groups, that may differ from `X`.
    lower, upper : array or float, optional
        The box on x. They broadcast to `X`.
    groups : array of shape (d,), optional
        A label for each column. A group is one change, for `max_changes` and for ``Lp(0, weight)``.
    lipschitz : float, optional
        A bound on how fast the gradient changes. Without it, or where it is too small, steps are
        found by backtracking.
    start : array, optional
        The first points, by default `X`. They are first moved into the box and under the cap.
    max_iter : int, default 1000
    tol : float, default 1e-7
        A row stops once a step is under this share of its largest change.
    callback : callable, optional
        It gets a `Minimum` after each step, and may return True to stop.

    Returns
    -------
    Minimum

    Examples
    --------
    >>> def squares(points, rows):
    ...     return ((points - [3, 1]) ** 2).sum(axis=1), 2 * (points - [3, 1])
    >>> minimize(squares, [[0, 0]], max_changes=1).points.round(3)
    array([[3., 0.]])
    """
    rows, box = _rows_and_box(X, lower, upper)
    sparsity = _sparsity(penalty, max_changes, groups, rows.shape[1])
    loss = _Checked("smooth", smooth, len(rows))
    if lipschitz is not None and not non_negative("lipschitz", lipschitz):
        raise ValueError("lipschitz must be above 0.")
    first = rows if start is None else _like_rows("start", start, rows.shape)
    n_steps, tolerance = whole_number("max_iter", max_iter, least=0), non_negative("tol", tol)
    descent = Descent(
        lambda delta, at: loss(_moved(rows[at], delta, box[0][at], box[1][at]), at),
        sparsity,
        (box[0] - rows, box[1] - rows),
        first - rows,
        lipschitz,
    )

    def result() -> Minimum:
        figures = descent.objective.copy(), loss.counts.copy(), descent.converged.copy()
        return Minimum(_moved(rows, descent.delta, *box), *figures)

    for _ in islice(descent.steps(tolerance), n_steps):
        if callback is not None and callback(result()):
            break
    return result()


def solve(
    margin: Function,
    X: ArrayLike,
    *,
    penalty: Lp | LpBall | Penalty | None = None,
    max_changes: int | None = None,
    lower: Bound = None,
    upper: Bound = None,
    groups: ArrayLike | None = None,
    costs: ArrayLike | None = None,
    density: Any = None,
    density_weight: float | Literal["auto"] = "auto",
) -> Solution:
    """For each row of `X`, find the closest point at which a margin is positive.

    This is the explainer's own gradient search, with its restarts and swaps. It minimises
    ‖costs·δ‖² plus the penalty, less the weighted density. A row whose margin is already positive
    stays, unless it is outside the box.

    Parameters
    ----------
    margin : callable
        A callback whose value is positive where a point has its target.
    X : array of shape (n, d)
    penalty, max_changes, lower, upper, groups
        As for `minimize`.
    costs : array of shape (d,), optional
        Positive factors on the moves.
    density : callable or object, optional
        A log density: a callback, or anything with ``value_and_grad(points)``, such as a fitted
        `scfe.KDE`.
    density_weight : float or "auto", default "auto"
        The paper's τ. ``"auto"`` sets it from the density's curvature near `X`.

    Returns
    -------
    Solution

    Examples
    --------
    >>> def plane(points, rows):
    ...     return points @ [2, 1] - 4, np.tile([2.0, 1.0], (len(points), 1))
    >>> solve(plane, [[0, 0]], max_changes=1).points.round(3)
    array([[2., 0.]])
    """
    rows, box = _rows_and_box(X, lower, upper)
    sparsity = _sparsity(penalty, max_changes, groups, rows.shape[1])
    checked = _Checked("margin", margin, len(rows))
    factors = _like_rows("costs", 1 if costs is None else costs, rows.shape[1:])
    if (factors <= 0).any():
        raise ValueError("costs must be above 0. To hold a column still, close its box.")
    is_auto = isinstance(density_weight, str) and density_weight == "auto"
    weight = None if is_auto else non_negative("density_weight", density_weight)
    log_density = None
    if hasattr(density, "value_and_grad"):
        log_density = _Checked(
            "density", lambda points, _: density.value_and_grad(points), len(rows)
        )
    elif density is not None:
        log_density = _Checked("density", density, len(rows))

    found = closest(checked, rows, box, sparsity, factors, log_density, weight)
    points = _moved(rows, found.delta, *box)
    solved = found.solved & (checked(points, np.arange(len(rows)))[0] > 0)
    objective = np.where(solved, found.objective, np.inf)
    return Solution(np.where(solved[:, None], points, rows), objective, checked.counts, solved)


class _Checked:
    """A user's callback, whose results are checked and whose points are counted."""

    def __init__(self, name: str, function: Function, n_rows: int) -> None:
        if not callable(function):
            raise TypeError(f"{name} must be a function of (points, rows), not {function!r}.")
        self._name, self._function = name, function
        self.counts: Ints = np.zeros(n_rows, dtype=np.int64)

    def __call__(self, points: Floats, rows: Ints) -> tuple[Floats, Floats]:
        if not len(rows):
            return np.empty(0), np.empty_like(points)
        self.counts += np.bincount(rows, minlength=len(self.counts))
        result = self._function(points.copy(), rows.copy())
        values, gradients = values_and_gradients(self._name, result, points.shape)
        if not (np.isfinite(values).all() and np.isfinite(gradients).all()):
            at = (np.isfinite(values) & np.isfinite(gradients).all(axis=1)).argmin()
            raise ValueError(
                f"{self._name} returned NaN or infinity for a point of row {rows[at]}. If it is "
                "defined only on a part of the space, give lower and upper."
            )
        return values, gradients


def _rows_and_box(X: ArrayLike, lower: Bound, upper: Bound) -> tuple[Floats, tuple[Floats, Floats]]:
    rows = finite_matrix("X", X).astype(np.float64)
    low, high = (np.broadcast_to(end, rows.shape) for end in checked_box(rows, lower, upper, "X"))
    return rows, (low, high)


def _like_rows(name: str, given: ArrayLike, shape: tuple[int, ...]) -> Floats:
    array = finite_array(name, given)
    try:
        return np.broadcast_to(array, shape).astype(np.float64)
    except ValueError:
        raise ValueError(f"{name} of shape {array.shape} does not fit {shape}.") from None


def _moved(rows: Floats, delta: Floats, lower: Floats, upper: Floats) -> Floats:
    """The sum can round to just outside the box."""
    return np.clip(rows + delta, lower, upper)


def _sparsity(penalty: Any, max_changes: int | None, groups: ArrayLike | None, d: int) -> Sparsity:
    if isinstance(penalty, type) or not isinstance(penalty, Lp | LpBall | Penalty | None):
        raise TypeError(
            "penalty must be None, an Lp, an LpBall, or an object with the methods value and prox, "
            f"not {penalty!r}."
        )
    cap = d if max_changes is None else min(whole_number("max_changes", max_changes, least=0), d)
    if isinstance(penalty, LpBall) and penalty.p == 0:
        cap, penalty = min(cap, int(penalty.radius)), None
    if isinstance(penalty, LpBall) and not (max_changes is None and groups is None):
        raise ValueError("An LpBall goes with neither max_changes nor groups. Use an Lp.")
    return Sparsity(penalty, cap, group_numbers(groups, d))
