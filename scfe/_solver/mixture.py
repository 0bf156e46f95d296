"""A Gaussian mixture on the compiled kernels, which is what a KDE and a GMM share."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from functools import cached_property
from math import e, log2
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from scfe import _core
from scfe._memo import Memo
from scfe._rows import ragged, slices
from scfe._solver.dispatch import kernels
from scfe._solver.terms import Evaluate, Term
from scfe._solver.tiles import Shape, Stage, TileFormat, Tiles
from scfe._typing import Floats, Ints

_LOG2E = log2(e)
# The quick form expands ‖x − c‖² into products, and loses about eps·‖c‖²/h² to cancellation.
_MOST_CANCELLATION = {4: 1e-3, 8: 1e-10}  # by the bytes of a float
_SLOT_WORK = 2.5  # a listed slot takes as long as this many dense coordinates
# Two columns of slots are joined if they make this few pairs. More take longer than they save, or
# leave the nearest cache.
_CENTRES_PER_PAIR, _MOST_PAIRS = 3, 128
SINGLE_RANGE = 1e8  # the largest size that is worked on in float32


@dataclass(frozen=True, eq=False)
class Mixture(Term):
    """logsumexp(log_weights − ½·quadratic form) over the centres."""

    centres: Floats
    log_weights: Floats  # with every normalising constant
    precisions: float | Floats  # one for all, (k, width) diagonals, or (k, width, width) factors
    first_slot: int | None = None  # from this coordinate on, the centres are known to be one-hot
    _packed: Memo = field(default_factory=Memo, repr=False, init=False)

    @property
    def is_kde(self) -> bool:
        return isinstance(self.precisions, float)

    @property
    def work(self) -> int:
        return 16 * len(self.centres) + 2 * max(self.centres.size, np.size(self.precisions))

    def curvature(self) -> Floats:
        """For each coordinate, a bound on how fast the log density can curve down."""
        width = self.centres.shape[1]
        if isinstance(self.precisions, float):
            return np.full(width, self.precisions)
        if self.precisions.ndim == 2:
            return np.asarray(self.precisions.max(axis=0))
        return np.full(width, np.linalg.norm(self.precisions, 2, axis=(1, 2)).max() ** 2)

    def bind(self, format: TileFormat) -> Evaluate:
        return self.stage(format.dtype)

    def stage(self, dtype: DTypeLike, first_self: int = -1) -> Stage:
        """With `first_self`, start i leaves out centre `first_self + i`."""
        dtype = np.dtype(dtype)
        form, centres, biases, precisions, transposed = self._packed.get(dtype, self._pack, dtype)
        compiled = _core.MixtureStage(
            kernels(dtype), form, centres, biases, precisions, transposed, *self._slots, first_self
        )
        return Stage(compiled, self.work)

    @cached_property
    def _slots(self) -> tuple[int, Ints, Ints]:
        """`n_dense`, `slots` and `pairs` of src/density/kde.h. Slots are used only if quicker."""
        n, width = self.centres.shape
        first = width if self.first_slot is None else self.first_slot
        rows, filled = np.nonzero(self.centres[:, first:])
        counts = np.bincount(rows, minlength=n)
        slots = np.full((n, counts.max()), width, np.int64)
        slots[ragged(counts)] = first + filled
        slots, pairs = _paired(slots, width + 1)
        if _SLOT_WORK * (slots.size + pairs.size) >= n * (width - first):
            return width, np.empty((n, 0), np.int64), pairs[:0]
        return first, slots, pairs

    def expands_in(self, dtype: np.dtype[Any]) -> bool:
        """Whether a KDE's squared distances may be taken from products, in this precision."""
        return bool(self._norms.max() * np.finfo(dtype).eps < _MOST_CANCELLATION[dtype.itemsize])

    @cached_property
    def _norms(self) -> Floats:
        return np.asarray(self.precisions * np.einsum("ij,ij->i", self.centres, self.centres))

    def _pack(self, dtype: np.dtype[Any]) -> tuple[Any, ...]:
        def cast(array: Floats) -> Floats:
            return np.ascontiguousarray(array, dtype=dtype)

        centres, biases, precisions = cast(self.centres), self.log_weights * _LOG2E, self.precisions
        if isinstance(precisions, float):
            if self.expands_in(dtype):
                transposed = cast(self.centres.T * (precisions * _LOG2E))
                biases = biases - self._norms * _LOG2E / 2
                return "kde", centres, cast(biases), precisions, transposed
            precisions = np.full((1, centres.shape[1]), precisions)
        if precisions.ndim == 2:
            return "diagonal", centres, cast(biases), cast(precisions), None
        return "full", centres, cast(biases), cast(precisions), cast(precisions.swapaxes(1, 2))

    def evaluate(
        self, points: Floats, *, leave_out: bool = False, threads: int | None = None
    ) -> tuple[Floats, Floats]:
        """Values and gradients. With `leave_out`, point i is centre i and does not count itself."""
        dtype = points.dtype
        format = TileFormat.of(Shape(0, points.shape[1], points.shape[1]), dtype)
        results = np.empty((len(points), 1 + points.shape[1]), dtype)
        for part in slices(len(points), format.capacity(self.work, len(points))):
            tiles = Tiles(format, part.stop - part.start, threads)
            tiles.write("point", points[part])
            self.stage(dtype, part.start if leave_out else -1)(tiles)
            tiles.gather("log_density", results[part], is_last=True)
        return results[:, 0].copy(), results[:, 1:].copy()

    @cached_property
    def suits_single(self) -> bool:
        """Whether the squares of near points' gaps stay well inside the range of float32."""
        sharpest = np.abs(np.asarray(self.precisions)).max()
        size = max(sharpest, 1 / sharpest, np.abs(self.centres).max())
        return bool(size < SINGLE_RANGE)


def _paired(slots: Ints, n_slots: int) -> tuple[Ints, Ints]:
    """Fewer columns of slots, and the pairs of slots for which the new ones stand.

    Two columns become one where the centres have few distinct pairs in them.
    """
    waiting, done, pairs = deque(slots.T), [], [np.empty((0, 2), np.int64)]
    most = min(len(slots) // _CENTRES_PER_PAIR, _MOST_PAIRS)
    while len(waiting) > 1:
        column = waiting.popleft()
        keys, places = np.unique(column * n_slots + waiting[0], return_inverse=True)
        if len(keys) > most:
            done.append(column)
            continue
        pairs.append(np.column_stack(np.divmod(keys, n_slots)))
        waiting.popleft()
        waiting.append(n_slots + places)
        n_slots += len(keys)
    return np.column_stack([slots[:, :0], *done, *waiting]), np.concatenate(pairs)
