"""How every ratio is timed: its sides take turns, and it is the median of the rounds' ratios.

A shared machine's speed drifts. The sides of one round meet much the same speed, so their times are
divided round by round, and never one side's best by the other's. Peers' environments import this.
"""

from __future__ import annotations

import time
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

ROUNDS = 5

Clock = Callable[[], float]
Side = Callable[[], float]  # does its work once, and returns the seconds that count


def timed(job: Callable[[], object], clock: Clock = time.perf_counter) -> Side:
    def side() -> float:
        start = clock()
        job()
        return clock() - start

    return side


def in_turns(*sides: Side, rounds: int = ROUNDS) -> np.ndarray:
    """Seconds, with a row for each side and a column for each round."""
    return np.reshape([side() for _ in range(rounds) for side in sides], (rounds, len(sides))).T


def seconds(
    *jobs: Callable[[], object], rounds: int = ROUNDS, clock: Clock = time.perf_counter
) -> np.ndarray:
    """`in_turns` for whole jobs, by default in wall time."""
    return in_turns(*(timed(job, clock) for job in jobs), rounds=rounds)


def median(values: ArrayLike) -> str:
    middle = np.median(values)
    return format(middle, _form(middle))


def spread(values: ArrayLike, unit: str = "×") -> str:
    """The median and the range, such as "112× (104–119)"."""
    form = _form(np.median(values))
    return f"{median(values)}{unit} ({np.min(values):{form}}–{np.max(values):{form}})"


def _form(value: float) -> str:
    return ",.0f" if value >= 20 else ".1f" if value >= 3 else ".2f" if value >= 0.1 else ".3f"
