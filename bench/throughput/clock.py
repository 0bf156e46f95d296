"""Timing, always as the best of a few interleaved runs, so that a ratio's sides share conditions."""

from __future__ import annotations

import os
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from scfe._kernels.dispatch import instruction_set


def best_seconds(*jobs: Callable[[], object], rounds: int = 3) -> list[float]:
    """Each job's shortest wall time."""
    best = [float("inf")] * len(jobs)
    for _ in range(rounds):
        for at, job in enumerate(jobs):
            start = time.perf_counter()
            job()
            best[at] = min(best[at], time.perf_counter() - start)
    return best


@contextmanager
def simd(name: str) -> Iterator[None]:
    before = instruction_set()
    os.environ["SCFE_SIMD"] = name
    try:
        yield
    finally:
        os.environ["SCFE_SIMD"] = before


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    name = names[0] if names else platform.machine()
    return f"{name}, {os.cpu_count()} cores, {instruction_set()}, Python {platform.python_version()}"


def markdown(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
