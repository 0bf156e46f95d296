"""`prune=True` against `prune=False`, on a large batch."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial

import scfe
from bench import clock
from bench.advice.lenders import KINDS, Lender
from bench.pages import machine, markdown

ROWS = {"linear": 8000, "mlp": 8000, "boosting": 2000}
_SETTINGS = {"`max_changes=3`": {"max_changes": 3}, "Defaults": {}}
_HEADINGS = (
    *("Model", "Setting", "Rows", "µs a row, unpruned", "Pruned", "Times as long"),
    *("Changes, unpruned", "Pruned"),
)


def _lines(kind: str, n_rows: int) -> Iterator[list[str]]:
    lender = Lender.train(kind)
    rows, results = lender.refused(n_rows), {}

    def explain(explainer: scfe.Explainer) -> None:
        results[explainer.prune] = explainer.explain(rows, 1)

    for setting, options in _SETTINGS.items():
        sides = [lender.explainer(prune=so, ranges=False, **options) for so in (False, True)]
        for side in sides:
            side.explain(rows.head(1), 1)  # warm-up
        jobs = [partial(explain, side) for side in sides]
        unpruned, pruned = clock.seconds(*jobs, clock=time.process_time)
        yield [
            *(KINDS[kind], setting, f"{len(rows):,}"),
            *(clock.median(1e6 * seconds / len(rows)) for seconds in (unpruned, pruned)),
            clock.spread(pruned / unpruned),
            *(f"{results[so].n_changes[results[so].valid].mean():.2f}" for so in (False, True)),
        ]


def report(n_rows: dict[str, int] = ROWS) -> str:
    lines = [line for kind, count in n_rows.items() for line in _lines(kind, count)]
    return f"{markdown(_HEADINGS, lines)}\n\nMeasured on {machine()}."
