"""Which rows float32 can search. The choice never depends on the other rows of a batch."""

from __future__ import annotations

import numpy as np

from scfe._problem.task import Task
from scfe._typing import Bools

_SIZES = 1e-4, 1e6  # whose squares and products stay far inside float32's range
_MOST_RATIO = 1e3  # of a term to the distance, which it would otherwise drown in rounding
_FURTHEST_BOUND = 1e9  # units


def suits_single(task: Task, unit: float, margin_spread: float) -> Bools:
    embedding, box = task.objective.embedding, task.box
    if task.requirement.clearance.any() or not _moderate_objective(task, unit, margin_spread):
        return np.zeros(len(task), bool)
    units = np.where(embedding.is_number, unit * embedding.scale, np.inf)
    ends = np.where(box.forced, np.clip(box.own, box.lower, box.upper), box.own)
    near = np.abs(ends - embedding.centre) < _MOST_RATIO * units
    near &= np.abs(box.own - ends) < _MOST_RATIO * units
    near &= box.upper - box.lower < _FURTHEST_BOUND * units
    return np.asarray(near.all(axis=1))


def _moderate_objective(task: Task, unit: float, margin_spread: float) -> bool:
    objective = task.objective
    sizes = [unit, objective.costs.min(), objective.costs.max(), margin_spread]
    ratios = [0.0]
    if objective.lp is not None:
        ratios.append(objective.lp.weight / unit ** (2 - objective.lp.p))
    if objective.density is not None:
        bend = float(objective.density.curvature.max())
        sizes.append(bend**-0.5)
        ratios.append(objective.weight * bend)
    return all(_SIZES[0] < size < _SIZES[1] for size in sizes) and max(ratios) < _MOST_RATIO
