"""Every method's answers, held to the model and to an enumeration of the legal rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bench.peers.case import Case
from bench.peers.relations.actions import distance, legal, reachable


class Score(NamedTuple):
    """Counts of rows, but for the last."""

    usable: int  # legal, and approved by the model
    illegal: int
    refused: int  # legal, but not approved
    missed: int  # has recourse, but no usable answer
    proved: int
    wrongly_proved: int
    distance_ratio: float | None  # the mean, over usable answers, against the least possible


def least_distances(case: Case) -> np.ndarray:
    """To a legal row that the model approves. It is infinite for a row without recourse."""
    least, deviations = [], case.train.std(axis=0)
    for row in case.rows:
        points = reachable(row)
        approved = points[case.classifier.predict(points) == 1]
        least.append(distance(row, approved, deviations).min(initial=np.inf))
    return np.array(least)


def proved(answers: np.ndarray) -> np.ndarray:
    """An answer is infinite where the method says that none exists, and NaN where it found none."""
    return np.isinf(answers).all(axis=1)


def score(case: Case, answers: np.ndarray, least: np.ndarray) -> Score:
    answered, exists = np.isfinite(answers).all(axis=1), np.isfinite(least)
    new = np.where(answered[:, None], answers, case.rows)
    allowed = answered & legal(case.rows, new)
    usable = allowed & (case.classifier.predict(new) == 1)
    ratios = distance(case.rows, new, case.train.std(axis=0))[usable] / least[usable]
    counted = usable, answered & ~allowed, allowed & ~usable, exists & ~usable
    counted += proved(answers), proved(answers) & exists
    return Score(*(int(rows.sum()) for rows in counted), ratios.mean() if usable.any() else None)
