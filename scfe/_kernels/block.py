"""The state of many starts, in tiles that put one start in each lane of a vector."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from scfe import _core
from scfe._kernels.dispatch import kernels, threads_for
from scfe._rows import slices
from scfe._typing import Floats, Ints

_ALIGNMENT = 64
_MOST_BYTES = 32 << 20  # of one block: more saves Python calls on wide tables, and costs memory
_MOST_WORK = 200_000_000  # vector operations between two chances for Ctrl-C

# A field, a C-ordered matrix of the block's dtype, and the row of it that each start has.
Copy = tuple[str, Floats, Ints | None]


class Shape(NamedTuple):
    n_features: int
    width: int
    density_width: int
    n_centre: int = 0
    n_offsets: int = 0


class Stage(NamedTuple):
    """A compiled piece of work on each tile, and about how many vector operations it takes."""

    compiled: _core.CompiledStage
    work: int


# Fills in one term of a step. It returns compiled stages that will, or does so itself in Python.
Term = Callable[["Block"], list[Stage]]


@lru_cache(maxsize=64)
def _fields(shape: Shape) -> dict[str, slice]:
    d = shape.n_features
    sizes = {
        # From the start's row. These come first, so that one copy fills them all.
        "origin": shape.width,  # the factual's point
        "lower": d,  # the box on δ
        "upper": d,
        "forced": d,  # 1 where the feature may not stay
        "clearance": 1,  # the margin that a step aims at
        "start_level": d,  # the factual's level. On a grid it is `grid_offset`: see `DeltaSpace`
        "centre": shape.n_centre,  # gravity's G
        "offsets": shape.n_offsets,  # what missing cells add to a network's first layer
        # The iterate.
        "delta": d,
        "point": shape.width,
        "margin_grad": shape.width,
        "log_density_grad": shape.density_width,
        "previous": d,  # the last prox, before momentum
        "best": d,  # the best valid iterate
        "kept": d,  # LOGISTIC: the last accepted δ. ADAPTIVE_GAMMA: the mean of the slopes
        "pinned": d,  # 1 where a feature must keep its starting δ
        "margin": 1,
        "log_density": 1,  # q̂
        "extra_penalty": 1,  # terms of the objective that Python adds
        "legal": 1,  # 0 for a starting point that breaks a constraint
        "active": 1,  # 0 once the start has converged
        # The next four are read in one copy. Two are the score of `best`, infinite without one.
        "best_below_floor": 1,
        "best_value": 1,
        "merit": 1,  # the objective plus a price on each violation: it ranks any start
        "support_hash": 1,  # equal where the same features change, to the same levels
        "kept_value": 1,  # LOGISTIC: the objective at `kept`
        "gamma": 1,  # the multipliers of the margin, the floor and the ball
        "floor_weight": 1,
        "ball_weight": 1,
        "loss_curvature": 1,  # the loss's share of the inverse step size
        "momentum_age": 1,  # steps since momentum restarted
    }
    ends = np.cumsum(list(sizes.values())).tolist()
    return {name: slice(end - sizes[name], end) for name, end in zip(sizes, ends, strict=True)}


@lru_cache(maxsize=64)
def _layout(shape: Shape) -> dict[str, int]:
    fields = _fields(shape)
    starts = {name: field.start for name, field in fields.items()}
    starts["grid_offset"] = starts["start_level"]
    return shape._asdict() | starts | {"size": max(field.stop for field in fields.values())}


class Block:
    """`n_starts` starts, whose fields are read and written as ordinary row-major arrays."""

    def __init__(self, shape: Shape, dtype: DTypeLike, n_starts: int, threads: int | None) -> None:
        self.dtype, self.n_starts, self._threads = np.dtype(dtype), n_starts, threads
        self._fields, layout, table = _fields(shape), _layout(shape), kernels(dtype)
        self._n_tiles = -(-n_starts // table.lanes)
        n_bytes = self._n_tiles * layout["size"] * table.lanes * self.dtype.itemsize
        raw = np.empty(n_bytes + _ALIGNMENT, np.uint8)
        first = -raw.__array_interface__["data"][0] % _ALIGNMENT
        memory = raw[first : first + n_bytes].view(self.dtype)
        self._memory = memory.reshape(self._n_tiles, layout["size"], table.lanes)
        self._tiles = _core.Tiles(table, layout, self._memory, n_starts)

    def scatter(self, *copies: Copy) -> None:
        """Fill each field, and the fields after it if its rows are wider."""
        self._tiles.transfer(self._placed(copies), False)

    def gather(self, *copies: Copy) -> None:
        """The reverse of `scatter`."""
        self._tiles.transfer(self._placed(copies), True)

    def _placed(self, copies: Sequence[Copy]) -> tuple[tuple[int, Floats, Ints | None], ...]:
        return tuple([(self._fields[field].start, rows, index) for field, rows, index in copies])

    def write(self, field: str, rows: ArrayLike) -> None:
        """Give each start its own row or number."""
        rows = np.ascontiguousarray(rows, dtype=self.dtype)
        self.scatter((field, rows.reshape(len(rows), -1), None))

    def read(self, field: str) -> Floats:
        """A copy of `field`, one row a start."""
        place = self._fields[field]
        out = np.empty((self.n_starts, place.stop - place.start), self.dtype)
        self.gather((field, out, None))
        return out

    def scalars(self, field: str) -> Floats:
        """A copy of a field that holds one number a start."""
        return self._memory[:, self._fields[field].start].flatten()[: self.n_starts]

    def any_active(self) -> bool:
        return self._tiles.any_active()

    def run(self, stages: Sequence[Stage], *, only_active: bool = False) -> None:
        """Run the stages in turn on each tile, in one call and without the GIL."""
        threads = threads_for(self._n_tiles * sum([stage.work for stage in stages]), self._threads)
        self._tiles.run(tuple([stage.compiled for stage in stages]), only_active, threads)


def batches(n: int, shape: Shape, dtype: DTypeLike, work: int, most: int) -> Iterator[slice]:
    """Split `n` starts into blocks of bounded memory, and bounded time for `work` on each tile."""
    lanes = kernels(dtype).lanes
    tile_bytes = _layout(shape)["size"] * lanes * np.dtype(dtype).itemsize
    n_tiles = min(_MOST_BYTES // tile_bytes, _MOST_WORK // max(work, 1), most // lanes)
    return slices(n, lanes * max(n_tiles, 1))
