"""One clock and one time limit for every method."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bench.peers.case import Case

_LONG_ENOUGH = 0.3  # seconds; quicker runs are repeated
_MOST_RUNS = 5
BULK_ROWS = 2000


class Method(NamedTuple):
    """A fitted explainer. Only `explain` is timed."""

    explain: Callable[[Any, np.ndarray], Any]  # (rows, targets) -> its own result
    rows_a_call: int
    prepare: Callable[[np.ndarray], Any] = np.copy  # codes -> its own rows
    answers: Callable[[Any], np.ndarray] = np.asarray  # its own result -> codes, NaN for none


def run(method: Method, case: Case, limit: float) -> dict[str, Any]:
    """Answer the case's rows in order, until they or `limit` CPU seconds run out."""
    method.explain(method.prepare(case.rows[:1]), case.targets[:1])  # warm-up
    answers, seconds = _one_pass(method, case, limit)
    spent = seconds
    for _ in range(_MOST_RUNS - 1):
        if spent > _LONG_ENOUGH or len(answers) < len(case.rows):
            break
        again = _one_pass(method, case, np.inf)[1]
        seconds, spent = min(seconds, again), spent + again
    rows_a_call = min(method.rows_a_call, len(answers))
    return {"answers": answers, "seconds": seconds, "rows_a_call": rows_a_call}


def bulk_ms_a_row(method: Method, case: Case) -> float:
    """In one large call, made of the case's rows over and over. No row's work is reused."""
    picks = np.arange(BULK_ROWS) % len(case.rows)
    rows, start = method.prepare(case.rows[picks]), time.process_time()
    method.explain(rows, case.targets[picks])
    return 1e3 * (time.process_time() - start) / BULK_ROWS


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
