"""NICE, behind a NumPy encoder. It takes no constraints, and one row a call."""

from __future__ import annotations

import numpy as np
from nice import NICE

from bench.peers.case import Case
from bench.peers.timing import Method


def fit(case: Case, setting: str) -> Method:
    explainer = NICE(
        case.probabilities,
        case.train.copy(),
        cat_feat=list(case.levels),
        num_feat=case.numbers,
        y_train=case.labels,
        optimization=setting,
        num_normalization="std",  # the units of the score
    )

    def explain(row: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return explainer.explain(row, [int(targets[0])])

    return Method(explain, rows_a_call=1)
