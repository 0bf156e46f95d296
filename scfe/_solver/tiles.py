"""The state of many starts, in tiles that put one start in each lane of a vector."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from scfe import _core
from scfe._solver.dispatch import MOST_WORK, kernels, threads_for
from scfe._typing import Floats, Ints

_MOST_BYTES = 32 << 20  # of one `Tiles`: more saves Python calls on wide problems, and costs memory


class Shape(NamedTuple):
    n_features: int
    width: int
    density_width: int
    n_centre: int = 0
    n_offsets: int = 0


@dataclass(frozen=True)
class Stage:
    """A compiled piece of work on each tile, and about how many vector operations it takes."""

    compiled: _core.CompiledStage
    work: int

    def __call__(self, tiles: Tiles) -> None:
        """It runs before the next field is read, on the tiles that have an active start."""
        tiles.add(self.compiled, self.work)


def _fields(shape: Shape) -> dict[str, slice]:
    d = shape.n_features
    sizes = {
        # From the start's row. These come first, so that one copy fills them all.
        "origin": shape.width,  # the row's own point
        "lower": d,  # the box on δ
        "upper": d,
        "forced": d,  # 1 where the variable may not stay
        "clearance": 1,  # the margin that a step aims at: `Problem.margin_tolerance`
        "start_level": d,  # `Batch.anchors`, which the kernels also call `grid_offset`
        "centre": shape.n_centre,  # `Batch.centres`
        "offsets": shape.n_offsets,  # `Batch.offsets`
        # A start, which one copy fills too.
        "pinned": d,  # 1 where a variable must keep its starting δ
        "legal": 1,  # 0 for a starting point that breaks a constraint
        "gamma": 1,  # the margin's multiplier
        "delta": d,  # the iterate. One copy reads a run's result, from here to `squared_size`
        "best": d,  # the best valid iterate
        "best_below_floor": 1,  # these two are its score, which is infinite without one
        "best_value": 1,
        "merit": 1,  # the objective plus a price on each violation: it ranks any start
        "support_hash": 1,  # equal where the same variables change, to the same levels
        "squared_size": 1,  # about the squared distance: a change of level counts as a δ of 1
        # The rest of a step's state.
        "point": shape.width,
        "margin_grad": shape.width,
        "log_density": 1,  # q̂. One copy reads it and its gradient
        "log_density_grad": shape.density_width,
        "previous": d,  # the last prox, before momentum
        "kept": d,  # LOGISTIC: the last accepted δ. ADAPTIVE_GAMMA: the mean of the slopes
        "margin": 1,
        "extra_penalty": 1,  # a penalty that Python adds to the objective
        "active": 1,  # 0 once the start has converged
        "kept_value": 1,  # LOGISTIC: the objective at `kept`
        "floor_weight": 1,  # the multipliers of the floor and the ball
        "ball_weight": 1,
        "loss_curvature": 1,  # the loss's share of the inverse step size
        "momentum_age": 1,  # steps since momentum restarted
        "swaps": _core.SWAPS_SIZE,  # the best that were probed: see src/apg/swaps.h
    }
    ends = np.cumsum(list(sizes.values())).tolist()
    return {name: slice(end - sizes[name], end) for name, end in zip(sizes, ends, strict=True)}


class TileFormat:
    """What all tiles of one shape and dtype share."""

    threads_for = staticmethod(threads_for)

    def __init__(self, shape: Shape, dtype: DTypeLike, table: _core.KernelTable) -> None:
        self.shape, self.fields, self.table = shape, _fields(shape), table
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        starts = {name: field.start for name, field in self.fields.items()}
        starts["grid_offset"] = starts["start_level"]
        size = max(field.stop for field in self.fields.values())
        self.layout = _core.TileLayout(shape._asdict() | starts | {"size": size})
        self._most_tiles = _MOST_BYTES // (size * table.lanes * self.dtype.itemsize)

    @staticmethod
    def of(shape: Shape, dtype: DTypeLike) -> TileFormat:
        return _formats(shape, np.dtype(dtype), kernels(dtype))

    def capacity(self, work: int, most: int) -> int:
        """How many starts take bounded memory, and bounded time for `work` on each tile."""
        lanes = self.table.lanes
        return lanes * max(min(self._most_tiles, MOST_WORK // max(work, 1), most // lanes), 1)


_formats = lru_cache(maxsize=64)(TileFormat)


class Tiles(_core.Tiles):
    """`n_starts` starts, whose fields are read and written as ordinary row-major arrays."""

    rows: Ints  # in a run, each start's row of the batch

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.format.dtype

    def write(self, field: str, rows: ArrayLike) -> None:
        """Give each start its own row or number."""
        rows = np.ascontiguousarray(rows, dtype=self.dtype)
        self.scatter(field, rows.reshape(len(rows), -1))

    def read(self, field: str) -> Floats:
        """A copy of `field`, one row a start."""
        place = self.format.fields[field]
        out = np.empty((self.n_starts, place.stop - place.start), self.dtype)
        self.gather(field, out)
        return out

    def scalars(self, field: str) -> Floats:
        """A copy of a field that holds one number a start."""
        return self.read(field)[:, 0]
