"""The gradient, tree and black-box searches, on Pipelines over a mixed table."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import scfe
from bench.pages import markdown
from bench.peers.cases import KINDS, catalogue
from bench.peers.frames import to_frame
from bench.throughput.clock import best_seconds


def _lines(kind: str) -> Iterator[list[Any]]:
    case, pipeline = catalogue(None, None)[f"loans-{kind}"](None)
    train = to_frame(case, case.train)
    models = [(pipeline, 1000)] + [(pipeline.predict_proba, 100)] * (kind == "mlp")
    for model, n_rows in models:
        rows = to_frame(case, case.rows[np.arange(n_rows) % len(case.rows)])
        fitted = scfe.Explainer(model, n_threads=1).fit(train, case.labels)
        jobs = lambda e=fitted, X=rows: e.explain(X, 1), lambda X=rows: pipeline.predict(X)
        ours, predict = best_seconds(*jobs, rounds=2)
        path = fitted.search_.partition(":")[0]
        yield [kind, path, f"{n_rows:,}", f"{1e3 * ours / n_rows:.2f}", f"{ours / predict:.0f}"]


def report() -> str:
    with threadpool_limits(1):
        lines = [line for kind in KINDS for line in _lines(kind)]
    return markdown(("Model", "Search", "Rows", "ms a row", "Times the model's `predict`"), lines)
