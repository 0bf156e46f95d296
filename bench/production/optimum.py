"""Trees without a cap on changes, beside an integer program."""

from __future__ import annotations

import time
from functools import partial

import numpy as np
from sklearn.ensemble import GradientBoostingClassifier

import scfe
from bench import clock
from bench.pages import machine, markdown
from bench.production.bureau import bureau
from bench.production.integer_program import Program

_EFFORTS = 1, 10, 100
_HEADINGS = "`effort`", "Within 1% of the optimum", "Proved", "Bounds above it", "ms a row"
_HEADINGS += ("Times as fast as the program",)


def report(n_trees: int = 100, width: int = 20, n_rows: int = 20, rounds: int = 3) -> str:
    frame, y = bureau(4000, width)
    X = frame.to_numpy()
    model = GradientBoostingClassifier(n_estimators=n_trees, max_depth=4, random_state=0).fit(X, y)
    rows, program = X[model.predict(X) == 0][:n_rows], Program(model, X.std(axis=0))
    options = {"density": None, "penalty": None, "continuous": True, "infer": False}
    explainers = [
        scfe.Explainer(model, effort=effort, ranges=False, n_threads=1, **options).fit(X)
        for effort in _EFFORTS
    ]
    results = [each.explain(rows, 1) for each in explainers]
    exact = rows.copy()

    def solve() -> None:
        exact[:] = [program.nearest(row) for row in rows]

    jobs = [partial(each.explain, rows, 1) for each in explainers]
    *ours, theirs = clock.seconds(*jobs, solve, rounds=rounds, clock=time.process_time)
    if not model.predict(exact).all():
        raise RuntimeError("The model refuses an answer of the integer program.")
    least = np.linalg.norm((exact - rows) / X.std(axis=0), axis=1)
    lines = [
        [
            *(effort, f"{np.mean(result.distance <= 1.01 * least):.0%}"),
            *(f"{result.optimal.mean():.0%}", int((result.lower_bound > least).sum())),
            *(clock.median(1e3 * seconds / len(rows)), clock.spread(theirs / seconds)),
        ]
        for effort, result, seconds in zip(_EFFORTS, results, ours, strict=True)
    ]
    each = clock.median(1e3 * theirs / len(rows))
    return (
        f"{markdown(_HEADINGS, lines)}\n\nThe program takes {each}"
        f" ms a row, and its answers change {(exact != rows).sum(axis=1).mean():.1f} features. "
        f"Measured on {machine()}."
    )
