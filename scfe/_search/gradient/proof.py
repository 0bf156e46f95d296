"""The proof that no allowed change gets a linear model's row to its goal."""

from __future__ import annotations

import numpy as np

from scfe._features.embedding import SLOT
from scfe._models.forms import Layer
from scfe._problem.task import Task
from scfe._typing import Bools, Floats

_ROUNDING = 1e-6  # of the terms' sizes: the fold and the model may each work in float32


def out_of_reach(task: Task, layer: Layer, offsets: Floats) -> Bools:
    """Whether some shortfall stays positive when each of the best m features does its utmost."""
    box, m = task.box, task.rules.max_changes
    points = task.objective.embedding.points(task.codes)
    proved = np.zeros(len(task), bool)
    for k, (weights, bias) in enumerate(zip(layer.weights.T, layer.biases, strict=True)):
        falls = np.where(box.movable, _greatest_falls(task, points, weights), 0)
        falls = np.where(box.forced, falls, np.maximum(falls, 0))
        order = np.argsort(np.where(box.forced, -np.inf, -falls), axis=1)[:, :m]
        fall = np.take_along_axis(falls, order, axis=1).sum(axis=1)
        terms = points * weights
        shortfall = terms.sum(axis=1) + bias + (offsets[:, k] if offsets.size else 0)
        proved |= shortfall - fall > _ROUNDING * (np.abs(terms).sum(1) + abs(bias) + np.abs(fall))
    return proved


def _greatest_falls(task: Task, points: Floats, weights: Floats) -> Floats:
    """How far a move of each cell can lower points @ weights."""
    box, embedding = task.box, task.objective.embedding
    rate = np.where(embedding.is_category, 0, weights[embedding.coordinate]) / embedding.scale
    falls = -np.minimum(rate * (box.lower - box.own), rate * (box.upper - box.own))
    for j, levels in box.choices.items():
        if embedding.is_number[j] or not len(levels):
            continue
        slots = slice(embedding.first_slot[j], embedding.first_slot[j] + embedding.n_levels[j])
        own = (points[:, slots] * weights[slots]).sum(axis=1, keepdims=True)
        rises = SLOT * weights[slots][levels.astype(int)] - own
        rises += rate[j] * (levels - box.own[:, [j]])
        inside = (box.lower[:, [j]] <= levels) & (levels <= box.upper[:, [j]])
        falls[:, j] = -np.where(inside, rises, np.inf).min(axis=1)
    return np.asarray(falls)
