"""One pass over a case's rows, timed in the same way for every method."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bench.peers.case import Case

_LONG_ENOUGH = 0.15  # seconds; a quicker pass is the mean of several
SMALL_ROWS, BULK_ROWS = 50, 2000  # in one of scfe's calls


class Method(NamedTuple):
    """A fitted explainer. Only `explain` is timed."""

    explain: Callable[[Any, np.ndarray], Any]  # (rows, targets) -> its own result
    rows_a_call: int
    prepare: Callable[[np.ndarray], Any] = np.copy  # codes -> its own rows
    answers: Callable[[Any], np.ndarray] = np.asarray  # its own result -> codes, NaN for none


class Runner:
    """A side for `clock.in_turns`: it does a pass, and returns the CPU seconds a row."""

    def __init__(self, run: Callable[[], dict[str, Any]]) -> None:
        self._run = run
        self.first: dict[str, Any] = {}  # the pass whose answers are scored

    @classmethod
    def of(cls, method: Method, case: Case) -> Runner:
        return cls(partial(run, warmed(method, case), case))

    def __call__(self) -> float:
        done = self._run()
        self.first = self.first or done
        return done["seconds"] / len(done["answers"])


def warmed(method: Method, case: Case) -> Method:
    method.explain(method.prepare(case.rows[:1]), case.targets[:1])
    return method


def run(method: Method, case: Case, limit: float = np.inf) -> dict[str, Any]:
    """Answer the case's rows in order, until they or `limit` CPU seconds run out."""
    answers, spent = _one_pass(method, case, limit)
    passes = 1
    while spent < _LONG_ENOUGH and len(answers) == len(case.rows):
        spent, passes = spent + _one_pass(method, case, np.inf)[1], passes + 1
    rows_a_call = min(method.rows_a_call, len(answers))
    return {"answers": answers, "seconds": spent / passes, "rows_a_call": rows_a_call}


def _one_pass(method: Method, case: Case, limit: float) -> tuple[np.ndarray, float]:
    answers, seconds = [], 0.0
    for first in range(0, len(case.rows), method.rows_a_call):
        batch = slice(first, first + method.rows_a_call)
        rows = method.prepare(case.rows[batch])
        start = time.process_time()
        result = method.explain(rows, case.targets[batch])
        seconds += time.process_time() - start
        answers.append(method.answers(result))
        if seconds > limit:
            break
    return np.vstack(answers), seconds
