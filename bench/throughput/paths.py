"""The gradient, tree and black-box searches, on Pipelines over a mixed table."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from threadpoolctl import threadpool_limits

import scfe
from bench import clock
from bench.pages import markdown
from bench.peers.cases import KINDS, catalogue
from bench.peers.compare import bulk
from bench.peers.frames import to_frame


def _lines(kind: str) -> Iterator[list[Any]]:
    case, pipeline = catalogue(None, None)[f"loans-{kind}"](1000)
    train = to_frame(case, case.train)
    models = [(pipeline, 1000)] + [(pipeline.predict_proba, 100)] * (kind == "mlp")
    for model, n_rows in models:
        rows = to_frame(case, bulk(case, n_rows).rows)
        fitted = scfe.Explainer(model, infer=False, n_threads=1).fit(train, case.labels)
        jobs = lambda e=fitted, X=rows: e.explain(X, 1), lambda X=rows: pipeline.predict(X)
        fitted.explain(rows.head(1), 1)  # warm-up
        ours, predict = clock.seconds(*jobs)
        path = fitted.search_.partition(":")[0]
        figures = clock.median(1e3 * ours / n_rows), clock.spread(ours / predict)
        yield [kind, path, f"{n_rows:,}", *figures]


def report() -> str:
    with threadpool_limits(1):
        lines = [line for kind in KINDS for line in _lines(kind)]
    return markdown(("Model", "Search", "Rows", "ms a row", "Times the model's `predict`"), lines)
