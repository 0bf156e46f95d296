"""The smooth terms of a problem: the margin M and the log density q̂."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from scfe import _core
from scfe._solver.tiles import Shape, Stage, TileFormat, Tiles
from scfe._typing import Floats

# Fills in a term's value and gradient at each start's point. A compiled `Stage` is one.
Evaluate = Callable[[Tiles], None]
# Values and gradients, given points and their rows' `Batch.offsets`.
Callback = Callable[[Floats, Floats], tuple[Floats, Floats]]

# How far past the boundary every row aims, as a share of the margin's spread. More lengthens the
# answers, and less lets float32's rounding put them on the wrong side.
MARGIN_TOLERANCE = 2e-5
_PROBE_DISTANCE = 0.3  # in units of spread: less finds sharper curvature, and so shorter steps
NATURAL_WEIGHT = 3  # the default τ, times the curvature: the same as the KDE's


class Term(ABC):
    """A function of a point, with a gradient."""

    n_centre = 0  # the width of `Batch.centres` that it needs

    @property
    def is_kde(self) -> bool:
        """Whether it sums many equal kernels, which takes long and keeps it near its bound."""
        return False

    @property
    def work(self) -> int:
        """About how many vector operations it takes on each tile."""
        return 0

    @abstractmethod
    def bind(self, format: TileFormat) -> Evaluate:
        """What evaluates it on tiles of this format."""


class Margin(Term):
    """M, which is positive where the model gives the target. It fills `margin` and its gradient."""

    is_compiled = False
    is_linear = False
    has_rivals = True  # whether it may be the least of several margins, as over several classes

    def value_and_grad(
        self, points: Floats, dtype: DTypeLike = np.float64
    ) -> tuple[Floats, Floats]:
        """At points that have no offsets."""
        n, width = points.shape
        tiles = Tiles(TileFormat.of(Shape(0, width, 0), dtype), n, threads=1)
        tiles.write("point", points)
        self.bind(tiles.format)(tiles)
        return tiles.scalars("margin"), tiles.read("margin_grad")


class CallbackMargin(Margin):
    """It sees only the active starts."""

    def __init__(self, function: Callback) -> None:
        self._function = function

    def values(self, points: Floats, offsets: Floats) -> Floats:
        """A subclass may know a quicker way than with their gradients."""
        return self._function(points, offsets)[0]

    def bind(self, format: TileFormat) -> Evaluate:
        return self._fill

    def _fill(self, tiles: Tiles) -> None:
        active = np.flatnonzero(tiles.scalars("active"))
        points, offsets = tiles.read("point"), tiles.read("offsets")
        margins, gradients = np.zeros(len(points)), np.zeros_like(points)
        margins[active], gradients[active] = self._function(points[active], offsets[active])
        tiles.write("margin", margins)
        tiles.write("margin_grad", gradients)


class CallbackDensity(Term):
    """It sees the coordinates that a density does."""

    def __init__(self, function: Callback) -> None:
        self._function = function

    def bind(self, format: TileFormat) -> Evaluate:
        return self._fill

    def _fill(self, tiles: Tiles) -> None:
        points = tiles.read("point")[:, : tiles.format.shape.density_width]
        values, gradients = self._function(points, tiles.read("offsets"))
        tiles.write("log_density", values)
        tiles.write("log_density_grad", gradients)


class PullToCentre(Term):
    """q̂(x) = −‖x − G‖², where G is the row's own of `Batch.centres`."""

    def __init__(self, width: int) -> None:
        self.n_centre = width

    def bind(self, format: TileFormat) -> Evaluate:
        return Stage(_core.GravityStage(format.table, self.n_centre), 3 * self.n_centre)


def greatest_curvature(
    gradient: Callable[[Floats], Floats], points: Floats, unit: float, seed: int
) -> float:
    """How fast a density's gradient turns near some points, at most."""
    steps = np.random.default_rng(seed).normal(0, _PROBE_DISTANCE * unit, points.shape)
    turn = gradient(points + steps) - gradient(points)
    return float((np.linalg.norm(turn, axis=1) / np.linalg.norm(steps, axis=1)).max(initial=0))
