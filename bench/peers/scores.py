"""One scorer for every method. It trusts no method's own account of its answers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.neighbors import LocalOutlierFactor

from bench.peers.case import Case

_NEIGHBOURS = 30
_NOISE = 1e-6  # in standard deviations; DiCE passes untouched cells through float32


@dataclass(frozen=True)
class Scored:
    """One method on one case. The arrays cover the first rows: those that it had time for."""

    method: str
    usable: np.ndarray
    changes: np.ndarray
    distance: np.ndarray
    lof: np.ndarray
    ms_a_row: np.ndarray  # in each round
    rows_a_call: int

    def means(self) -> dict[str, Any]:
        over_usable = {"changes": self.changes, "distance": self.distance, "lof": self.lof}
        return {
            "method": self.method,
            "rows": len(self.usable),
            "rows_a_call": self.rows_a_call,
            "usable_percent": 100 * float(self.usable.mean()),
            **{name: _mean(values[self.usable]) for name, values in over_usable.items()},
            "passes": len(self.ms_a_row),
            "ms_a_row": float(np.median(self.ms_a_row)),
        }


class Scorer:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._units = np.ones(len(case.names))
        self._units[case.numbers] = case.scale
        self._outliers = {
            target: LocalOutlierFactor(_NEIGHBOURS, novelty=True).fit(
                self._points(np.unique(case.train[case.labels == target], axis=0))
            )
            for target in np.unique(case.targets)
        }

    def score(
        self, method: str, answers: np.ndarray, ms_a_row: np.ndarray, rows_a_call: int
    ) -> Scored:
        case, levels = self._case, list(self._case.levels)
        rows, targets = case.rows[: len(answers)], case.targets[: len(answers)]
        answered = np.isfinite(answers).all(axis=1)
        moved = answered[:, None] & (np.abs(answers - rows) > _NOISE * self._units)
        answers = np.where(moved, answers, rows)
        steps = (answers - rows) / self._units
        steps[:, levels] = moved[:, levels]

        low, high = case.box(rows)
        slack = _NOISE * self._units
        usable = answered & (case.classifier.predict(case.encode(answers)) == targets)
        usable &= ((low - slack <= answers) & (answers <= high + slack)).all(axis=1)
        usable &= (answers[:, case.whole + levels] % 1 == 0).all(axis=1)
        usable &= moved.sum(axis=1) <= case.max_changes
        lof = np.empty(len(rows))
        for target in np.unique(targets):
            points = self._points(answers[targets == target])
            lof[targets == target] = -self._outliers[target].score_samples(points)
        distance = np.linalg.norm(steps, axis=1)
        return Scored(method, usable, moved.sum(axis=1), distance, lof, ms_a_row, rows_a_call)

    def _points(self, codes: np.ndarray) -> np.ndarray:
        """Rows in the units of the distance, where two levels are 1 apart."""
        points = self._case.encode(codes)
        points[:, len(self._case.numbers) :] /= np.sqrt(2)
        return points


def against_fastest(
    ours: Scored, bulk: Scored, predict_ms: np.ndarray, peers: list[Scored]
) -> dict[str, Any] | None:
    """Distance, and each round's speed, beside the fastest peer that gave any usable answer."""
    useful = [peer for peer in peers if peer.usable.any()]
    peer = min(useful, key=lambda each: np.median(each.ms_a_row), default=None)
    if peer is None:
        return None
    tried = min(len(ours.usable), len(peer.usable))
    both = np.flatnonzero(ours.usable[:tried] & peer.usable[:tried])
    return {
        "method": ours.method,
        "peer": peer.method,
        "speed_ratios": (peer.ms_a_row / ours.ms_a_row).tolist(),
        "bulk_ratios": (peer.ms_a_row / bulk.ms_a_row).tolist(),
        "predict_ratios": (peer.ms_a_row / predict_ms).tolist(),
        "usable_percent": 100 * float(ours.usable.mean()),
        "peer_usable_percent": 100 * float(peer.usable.mean()),
        "peer_ms_a_row": float(np.median(peer.ms_a_row)),
        "rows_both_solved": len(both),
        "distance": _mean(ours.distance[both]),
        "peer_distance": _mean(peer.distance[both]),
    }


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None
