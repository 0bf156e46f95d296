"""reachml's responsiveness scores, under the same actions as its answers."""

from __future__ import annotations

import numpy as np
from reachml.mip.backends.cplex import CplexBackend
from reachml.scoring import ResponsivenessScorer

from bench.peers.case import Case
from bench.peers.relations.with_reachml import _action_set, _on_one_thread
from bench.peers.timing import Method


def fit(case: Case, setting: str) -> Method:
    CplexBackend.configure = _on_one_thread
    actions = _action_set(case)

    def scores(rows: np.ndarray, _: np.ndarray) -> np.ndarray:
        # A scorer remembers each row's moves, so an old one would do no work on a repeated run.
        return ResponsivenessScorer(actions)(rows, case.classifier)

    return Method(scores, len(case.rows))
