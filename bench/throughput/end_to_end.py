"""Whole calls of `explain`, against the yardstick."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import scfe
from bench import clock
from bench.pages import markdown
from bench.paper.cases import AS_PUBLISHED, Case
from bench.throughput.plain import yardstick
from scfe._core import INSTRUCTION_SETS
from scfe._solver.dispatch import instruction_set

ROWS = 32_000


class Speed(NamedTuple):
    data: str
    setting: str
    seconds: np.ndarray  # a row, in each round
    yardstick: np.ndarray


@contextmanager
def simd(name: str) -> Iterator[None]:
    before = instruction_set()
    os.environ["SCFE_SIMD"] = name
    try:
        yield
    finally:
        os.environ["SCFE_SIMD"] = before


def explainer(case: Case, n_threads: int | None) -> scfe.Explainer:
    options = {"density": scfe.KDE(1.0), "density_weight": 3, **case.options, **AS_PUBLISHED}
    fresh = scfe.Explainer(case.model, max_changes=2, n_threads=n_threads, **options)
    return fresh.fit(case.X, case.y)


def jittered(case: Case, n_rows: int) -> np.ndarray:
    """The test rows over and over, each time a little different."""
    X = np.random.default_rng(0).normal(0, 0.05, (n_rows, case.X.shape[1]))
    for first in range(0, n_rows, len(case.test.X)):  # in place, to keep the memory test honest
        part = X[first : first + len(case.test.X)]
        part += case.test.X[: len(part)]
    return np.clip(X, *case.bounds, out=X)


def measure(case: Case) -> list[Speed]:
    X, (plain, plain_rows), speeds = jittered(case, ROWS), yardstick(case), []
    settings = [(name, 1) for name in INSTRUCTION_SETS] + [(INSTRUCTION_SETS[-1], os.cpu_count())]
    for name, threads in settings:
        with simd(name), threadpool_limits(1):
            fitted = explainer(case, threads)
            fitted.explain(case.test.X)  # warm-up
            ours, theirs = clock.seconds(lambda e=fitted: e.explain(X), plain)
        setting = f"{name}, {threads} thread{'s' * (threads != 1)}"
        speeds.append(Speed(case.name, setting, ours / ROWS, theirs / plain_rows))
    return speeds


def report(speeds: list[Speed]) -> str:
    headings = "Data", "Setting", "µs a row", "Yardstick, µs a row", "Times as fast"
    rows = [
        [data, setting, *map(clock.median, (1e6 * ours, 1e6 * theirs)), clock.spread(theirs / ours)]
        for data, setting, ours, theirs in speeds
    ]
    return markdown(headings, rows)
