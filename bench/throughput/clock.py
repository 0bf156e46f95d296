"""Timing, as the best of a few interleaved runs, so that a ratio's sides share conditions."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from scfe._kernels.dispatch import instruction_set


def best_seconds(
    *jobs: Callable[[], object], rounds: int = 3, clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    """Each job's shortest time, by default wall time."""
    best = [float("inf")] * len(jobs)
    for _ in range(rounds):
        for at, job in enumerate(jobs):
            start = clock()
            job()
            best[at] = min(best[at], clock() - start)
    return best


@contextmanager
def simd(name: str) -> Iterator[None]:
    before = instruction_set()
    os.environ["SCFE_SIMD"] = name
    try:
        yield
    finally:
        os.environ["SCFE_SIMD"] = before
