"""One row a call, as a web service sends it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import scfe
from bench import clock
from bench.pages import markdown
from bench.paper.cases import Case
from bench.peers.cases import KINDS, catalogue
from bench.peers.frames import to_frame
from bench.throughput.end_to_end import explainer
from bench.throughput.plain import yardstick

_ROWS = 30
_HEADINGS = "Model", "`explain`, ms", "`predict`, ms", "Times `predict`"
_HEADINGS += "Yardstick rows", "First call against the next"


class Service(NamedTuple):
    name: str
    model: Any
    fit: Callable[[], scfe.Explainer]
    calls: list[tuple[Any, int]]  # a table of one row, and its target
    yardstick: tuple[Callable[[], None], float] | None = None


def _services(case: Case, kinds: Sequence[str], n_rows: int) -> Iterator[Service]:
    calls = [(case.test.X[[at]], int(case.test.target[at])) for at in range(n_rows)]
    fit = partial(explainer, case, 1)
    yield Service("Network on an array", case.model, fit, calls, yardstick(case))
    for kind in kinds:
        yield _pipeline(kind, n_rows)


def _pipeline(kind: str, n_rows: int) -> Service:
    case, model = catalogue(None, None)[f"loans-{kind}"](n_rows)
    train = to_frame(case, case.train)
    calls = [(to_frame(case, row[None]), 1) for row in case.rows]

    def fit() -> scfe.Explainer:
        return scfe.Explainer(model, infer=False, n_threads=1).fit(train, case.labels)

    return Service(f"Pipeline, {kind}", model, fit, calls)


def _line(service: Service, rounds: int) -> list[str]:
    calls, fitted = service.calls, service.fit()
    for call in calls:  # warm-up, which also pays what a process pays once, such as imports
        fitted.explain(*call)
    fresh = fitted

    def first_call() -> float:
        nonlocal fresh
        fresh = service.fit()
        return clock.timed(partial(fresh.explain, *calls[0]))()

    plain, plain_rows = service.yardstick or (lambda: None, None)
    first, again, ours, predict, theirs = clock.in_turns(
        first_call,
        clock.timed(lambda: fresh.explain(*calls[0])),
        clock.timed(lambda: [fitted.explain(*call) for call in calls]),
        clock.timed(lambda: [service.model.predict(row) for row, _ in calls]),
        clock.timed(plain),
        rounds=rounds,
    )
    ours, predict = np.divide([ours, predict], len(calls))
    return [
        *(service.name, clock.median(1e3 * ours), clock.median(1e3 * predict)),
        clock.spread(ours / predict),
        clock.spread(ours / (theirs / plain_rows), "") if plain_rows else "",
        clock.spread(first / again),
    ]


def report(
    case: Case, kinds: Sequence[str] = KINDS, n_rows: int = _ROWS, rounds: int = clock.ROUNDS
) -> str:
    with threadpool_limits(1):
        return markdown(_HEADINGS, [_line(each, rounds) for each in _services(case, kinds, n_rows)])
