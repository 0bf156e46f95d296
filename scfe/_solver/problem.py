"""What a caller states, and what it gets back. For each row x, the solver seeks the δ that solves

    minimise    ‖costs·δ‖² − τ·q̂(x + δ) + the penalty
    subject to  M(x + δ) ≥ the row's clearance,  q̂(x + δ) ≥ the floor,
                δ in the row's box and in the ball,  at most `max_changes` variables change

A `Problem` holds what all rows share, so that it is compiled once for many a `Batch`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from scfe._penalties import Lp, LpBall, Penalty
from scfe._solver.terms import Margin, Term
from scfe._typing import Bools, Floats, Ints

ON_GRID = 1e-6  # a number within this share of a step from a grid point is on it


@dataclass(frozen=True, eq=False)
class Variables:
    """What δ's entries mean, and where each goes in a *point*: the input of M and q̂.

    A number's δ is added to its coordinate of the point. A *listed* variable has a finite list of
    levels, and its δ is its new level less its old. A level gives the coordinate a position, or
    fills a one-hot slot with √½, or both.
    """

    width: int  # of a point
    density_width: int  # the first coordinates, which are all that a density sees
    coordinate: Ints  # −1 for levels without an order
    first_slot: Ints  # −1 for a variable without slots
    grid: Floats  # the δ between a number's neighbouring values, or 0 if it has no grid
    unit: Floats  # the change of `Batch.values` that is a δ of 1
    n_levels: Ints  # 0 unless it is listed
    positions: Floats  # of every level of every variable, end to end
    allowed: Bools  # which of those levels may be moved to

    @classmethod
    def continuous(cls, d: int) -> Variables:
        """`d` real numbers, which are the point itself."""
        return cls(
            width=d,
            density_width=d,
            coordinate=np.arange(d),
            first_slot=np.full(d, -1),
            grid=np.zeros(d),
            unit=np.ones(d),
            n_levels=np.zeros(d, np.int64),
            positions=np.empty(0),
            allowed=np.empty(0, bool),
        )

    @cached_property
    def is_listed(self) -> Bools:
        return self.n_levels > 0

    @cached_property
    def is_unordered(self) -> Bools:
        return self.coordinate < 0

    @cached_property
    def has_slots(self) -> Bools:
        return self.first_slot >= 0

    @cached_property
    def spacing(self) -> Floats:
        """The δ between neighbouring values: 1 for ordered levels, and 0 where there are none."""
        ordered_levels = np.where(self.is_unordered, 0.0, 1.0)
        return np.where(self.is_listed, ordered_levels, self.grid)

    # A search of one row asks these often, and has no time for a pass over an array.

    @cached_property
    def n_listed(self) -> int:
        return int(np.count_nonzero(self.is_listed))

    @cached_property
    def any_slots(self) -> bool:
        return bool(self.has_slots.any())

    @cached_property
    def any_grid(self) -> bool:
        return bool(self.grid.any())

    @cached_property
    def any_ordered_levels(self) -> bool:
        return bool((self.is_listed & ~self.is_unordered).any())


class Density(NamedTuple):
    """q̂ and its part in the problem."""

    term: Term
    curvature: Floats  # for each coordinate, a bound on how fast q̂ can curve down
    weight: float  # τ
    floor: float | None = None


class Targets(NamedTuple):
    """Rows of the target class. Runs start from a row's nearest."""

    points: Floats  # the coordinates that a density sees
    values: Floats  # as `Batch.values`, with NaN for one that is missing


@dataclass(frozen=True, eq=False)
class Problem:
    """A user's own penalty needs variables that are not listed, and no floor."""

    variables: Variables
    margin: Margin
    # Room for rounding, above 0. Steps aim this far beyond a row's clearance, and an iterate is
    # valid if it gets half as far.
    margin_tolerance: float
    costs: Floats
    max_changes: int
    penalty: Lp | Penalty | None = None
    ball: LpBall | None = None  # not with an `Lp`
    density: Density | None = None
    targets: Targets | None = None
    n_offsets: int = 0  # the width of `Batch.offsets`
    typical_move: float = 1.0  # such as the points' standard deviation
    needs_objective: bool = True  # if not, `Solution.objective` may be too high, which saves time

    @cached_property
    def own_penalty(self) -> Penalty | None:
        """The penalty, if the kernels do not know it."""
        return None if isinstance(self.penalty, Lp) else self.penalty

    @property
    def floor(self) -> float | None:
        return None if self.density is None else self.density.floor


class Batch(NamedTuple):
    """The rows to solve. Each can move, and has no more forced moves than the cap."""

    points: Floats
    values: Floats  # of each variable: a number, or the position of a level in its list
    lower: Floats  # the box on δ, which is finite. A variable may also stay, unless it is forced
    upper: Floats
    forced: Bools
    # For a listed variable, its level, which ends in a half between two. On a grid, the δ to the
    # nearest grid point. Otherwise 0.
    anchors: Floats
    clearance: Floats  # how far past the boundary the row must go, in M's units. It may be negative
    centres: Floats  # what the density needs to know of the row, such as gravity's G
    offsets: Floats  # what the margin needs to know of it
    start: Floats | None = None  # values of valid answers, which are then only refined

    @classmethod
    def in_box(cls, points: Floats, lower: Floats, upper: Floats) -> Batch:
        """For continuous variables, whose new values must lie between `lower` and `upper`."""
        n, d = points.shape
        return cls(
            points=points,
            values=points,
            lower=np.ascontiguousarray(lower - points, np.float64),
            upper=np.ascontiguousarray(upper - points, np.float64),
            forced=(points < lower) | (points > upper),
            anchors=np.zeros((n, d)),
            clearance=np.zeros(n),
            centres=np.empty((n, 0)),
            offsets=np.empty((n, 0)),
        )


class Budget(NamedTuple):
    """What a batch may spend."""

    threads: int | None = None  # None for as many as OpenMP allows
    is_overdue: Callable[[], bool] | None = None  # asked before each step
    is_last_resort: bool = True  # False spares the dearest tries at an unsolved row
    effort: float = 1.0  # multiplies the starts


class Solution(NamedTuple):
    """Each row's best valid δ. It is below the floor only if no valid δ was found above it."""

    delta: Floats  # 0 for an unsolved row
    objective: Floats  # infinite for an unsolved row
    solved: Bools
