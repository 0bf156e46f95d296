"""Nearest neighbours by brute force, with answers that do not depend on the batch."""

from __future__ import annotations

import numpy as np

from scfe._kernels.dispatch import kernels
from scfe._kernels.threads import threads_for
from scfe._typing import Floats, Ints


def nearest(queries: Floats, centres: Floats, k: int, threads: int | None = None) -> Ints:
    """The positions of each query's `k` nearest centres, nearest first, in the queries' dtype."""
    dtype, table = queries.dtype, kernels(queries.dtype)
    out = np.empty((len(queries), k), np.int64)
    table.nearest(
        np.ascontiguousarray(queries),
        np.ascontiguousarray(centres.T, dtype=dtype),
        (-0.5 * np.einsum("ij,ij->i", centres, centres)).astype(dtype),
        out,
        threads_for(len(queries) * centres.size / table.lanes, threads),
    )
    return out
