"""Shared actions, beside a plain greedy pick from the rows' own answers."""

from __future__ import annotations

import time
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import scfe
from bench import clock
from bench.pages import machine, markdown
from bench.peers.cases import fit_briefly
from bench.production.bureau import bureau

_N_ACTIONS, _CANDIDATES = 4, 200
_MODELS = {
    "Linear": LogisticRegression(),
    "Network": MLPClassifier((32, 16), max_iter=40, random_state=0),
    "Booster": HistGradientBoostingClassifier(max_depth=4, random_state=0),
}
_HEADINGS = "Model", "Helped (greedy's)", "Mean cost (greedy's)", "Of other rows (greedy's)"
_HEADINGS += "Seconds", "Times as fast"


def _costs(model: Any, X: pd.DataFrame, rows: pd.DataFrame, moves: np.ndarray) -> np.ndarray:
    """For each move and row: the distance, or infinity if the model still refuses the row."""
    costs = []
    for move in moves:
        new = (rows + move).clip(X.min(), X.max(), axis=1)
        distance = np.linalg.norm((new - rows) / X.std(ddof=0), axis=1)
        costs.append(np.where(model.predict(new) == 1, distance, np.inf))
    return np.array(costs)


def greedy(explainer: scfe.Explainer, X: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
    """Each move helps the most rows that those before it leave, and then saves the most."""
    result = explainer.explain(rows[:_CANDIDATES], 1)
    moves = (result.counterfactuals - result.factuals)[result.valid].to_numpy()
    costs = _costs(explainer.model, X, rows, moves)
    least, picks = np.full(len(rows), 2 * costs[np.isfinite(costs)].max()), []
    for _ in range(_N_ACTIONS):
        picks.append(np.minimum(costs, least).sum(axis=1).argmin())
        least = np.minimum(least, costs[picks[-1]])
    return moves[picks]


def _line(name: str, n_rows: int, rounds: int) -> list[str]:
    X, y = bureau(8 * n_rows, 20)
    model = fit_briefly(make_pipeline(StandardScaler(), _MODELS[name]), X, y)
    refused = X[model.predict(X) == 0]
    rows, others = refused[:n_rows], refused[n_rows : 2 * n_rows]
    options = {"max_changes": 3, "density": None, "ranges": False, "infer": False}
    explainer = scfe.Explainer(model, n_threads=1, **options).fit(X, y)
    jobs = (
        lambda: scfe.shared_actions(explainer, rows, 1, n=_N_ACTIONS),
        lambda: greedy(explainer, X, rows),
    )
    shared, moves = (job() for job in jobs)
    ours, theirs = clock.seconds(*jobs, rounds=rounds, clock=time.process_time)
    paid, later = (_costs(model, X, each, moves).min(axis=0) for each in (rows, others))
    return [
        name,
        f"{shared.coverage:.1%} ({np.isfinite(paid).mean():.1%})",
        f"{shared.cost:.2f} ({paid[np.isfinite(paid)].mean():.2f})",
        f"{shared.assign(others).coverage:.1%} ({np.isfinite(later).mean():.1%})",
        clock.median(ours),
        clock.spread(theirs / ours),
    ]


def report(n_rows: int = 1000, rounds: int = 3, names: tuple[str, ...] = (*_MODELS,)) -> str:
    lines = [_line(name, n_rows, rounds) for name in names]
    return f"{markdown(_HEADINGS, lines)}\n\nMeasured on {machine()}."
