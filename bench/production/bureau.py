"""A generated table of correlated amounts, as wide as a credit bureau's."""

from __future__ import annotations

import numpy as np
import pandas as pd

_FACTORS = 6


def bureau(n_rows: int, width: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Balances, counts and shares in turn, and labels of which about a third are refusals."""
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(n_rows, _FACTORS))[:, np.arange(width) % _FACTORS]
    normal = 0.6 * shared + 0.8 * rng.normal(size=(n_rows, width))
    kinds = {
        "balance": lambda z: np.rint(3000 * np.exp(0.7 * z)),
        "count": lambda z: np.rint(2 * np.exp(0.6 * z)),
        "share": lambda z: np.round(0.5 + np.arctan(z) / np.pi, 3),
    }
    names = np.resize(list(kinds), width)
    X = pd.DataFrame({f"{name}{at}": kinds[name](normal[:, at]) for at, name in enumerate(names)})
    weights = rng.normal(size=width) / np.sqrt(1 + np.arange(width))
    score = np.sin(normal.clip(-2, 2)) @ weights + 0.4 * normal[:, 0] * normal[:, 1]
    return X, (0.9 + 2 * score / score.std() + rng.logistic(size=n_rows) > 0).astype(int)
