"""How the time grows with threads, rows, training rows and features."""

from __future__ import annotations

import subprocess
import sys
import tracemalloc
import warnings
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
from sklearn.datasets import make_classification
from sklearn.neighbors import LocalOutlierFactor
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

import scfe
from bench import clock
from bench.pages import markdown
from bench.paper.cases import Case
from bench.throughput.end_to_end import explainer, jittered

_FEW_ROUNDS = 3  # for the slowest measures

Line = tuple[str, str]


def _threads(case: Case) -> Iterator[Line]:
    X, one, two = jittered(case, 40_000), explainer(case, 1), explainer(case, 2)
    jobs = lambda: one.explain(X), lambda: two.explain(X)
    for fitted in one, two:
        fitted.explain(case.test.X)  # warm-up
    serial, parallel = clock.seconds(*jobs)
    yield "Two threads against one, on idle cores", f"{clock.spread(serial / parallel)} as fast"
    with ExitStack() as stack:
        for _ in range(2):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(spinner.kill)
        serial, parallel = clock.seconds(*jobs, rounds=_FEW_ROUNDS)
    yield "The same beside two busy processes", f"{clock.spread(parallel / serial)} the time"


def _rows(case: Case) -> Iterator[Line]:
    X, fitted = jittered(case, 1_000_000), explainer(case, 2)
    fitted.explain(case.test.X)  # warm-up
    # Both sides answer the same rows and keep every result, so only the size of a call differs.
    ten, large = clock.seconds(
        lambda: [fitted.explain(part) for part in np.split(X[:500_000], 10)],
        lambda: fitted.explain(X[:500_000]),
        rounds=_FEW_ROUNDS,
    )
    yield (
        "500,000 rows against 50,000, on two threads",
        f"{clock.spread(10 * large / ten)} the time",
    )
    tracemalloc.start()
    result = fitted.explain(X)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    figures = f"{(peak - kept) / 1e6:.0f} MB, beyond the input and a result of {kept / 1e6:.0f} MB"
    yield f"Peak memory for {len(result):,} rows", figures


def _generated(n_rows: int, n_features: int) -> tuple[MLPClassifier, np.ndarray, np.ndarray]:
    X, y = make_classification(
        n_rows, n_features, n_informative=8, n_clusters_per_class=3, random_state=0
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a short training is enough to time
        model = MLPClassifier((20, 20), max_iter=30, random_state=0).fit(X[:5000], y[:5000])
    return model, X, y


def _training_rows() -> Iterator[Line]:
    model, X, y = _generated(1_005_000, 12)
    rows, X, y = X[-5000:], X[:-5000], y[:-5000]
    small, large, exact = (
        scfe.Explainer(model, max_changes=2, density=density, infer=False, n_threads=1)
        for density in ("kde", "kde", scfe.KDE(exact=True))
    )
    fits = clock.seconds(
        lambda: small.fit(X[:10_000], y[:10_000]), lambda: large.fit(X, y), rounds=_FEW_ROUNDS
    )
    for fitted in small, large:
        fitted.explain(rows[:100])  # warm-up
    few, many = clock.seconds(lambda: small.explain(rows), lambda: large.explain(rows))
    figures = f"{clock.spread(many / few)} the time a row; "
    figures += f"`fit` takes {clock.median(fits[1])} s against {clock.median(fits[0])}"
    yield "1,000,000 training rows against 10,000", figures

    rows = rows[model.predict(rows) == 0][:96]
    exact.set_params(n_threads=2).fit(X, y)
    results = [fitted.explain(rows, 1) for fitted in (large, exact)]
    both, scale = results[0].valid & results[1].valid, X.std(axis=0)
    detector = LocalOutlierFactor(30, algorithm="brute", novelty=True)
    detector.fit(X[y == 1][:20_000] / scale)
    lof = [-detector.score_samples(r.counterfactuals[both] / scale).mean() for r in results]
    distance = [result.distance[both].mean() for result in results]
    gap = np.abs(results[0].plausibility - results[1].plausibility)[both].mean()
    yield (
        f"Those answers against the exact KDE's, on {both.sum()} rows",
        f"LOF {lof[0] / lof[1] - 1:+.2%}, distance {distance[0] / distance[1] - 1:+.2%}; "
        f"`plausibility` differs by {gap:.3f} on average",
    )


def _features() -> Iterator[Line]:
    jobs = []
    for n_features in (100, 1000):
        model, X, y = _generated(5000, n_features)
        fitted = scfe.Explainer(model, max_changes=3, infer=False, n_threads=1).fit(X, y)
        fitted.explain(X[:16])  # warm-up
        jobs.append(lambda e=fitted, rows=X[:500]: e.explain(rows))
    narrow, wide = clock.seconds(*jobs, rounds=_FEW_ROUNDS)
    yield "1,000 features against 100", f"{clock.spread(wide / narrow)} the time a row"


def report(case: Case) -> str:
    with threadpool_limits(1, "blas"):
        lines = [*_threads(case), *_rows(case), *_training_rows(), *_features()]
    return markdown(("Measure", "Result"), lines)
