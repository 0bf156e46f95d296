"""Gives new values few enough digits for a person to read them."""

from __future__ import annotations

import numpy as np

from scfe._features.feature import Changes
from scfe._search.task import Task

_MOST_GROWTH = 3e-4  # of a move
_EXACT_POWERS = 22  # of ten, in float64


def shortened(task: Task, changes: Changes) -> Changes:
    """Each continuous move, made a little longer so that it ends on a short decimal."""
    rows, features, new = changes
    box, moves = task.box, new - task.codes[rows, features]
    continuous = box.step == 0
    continuous[list(box.choices)] = False
    digits = -np.floor(np.log10(np.abs(moves) * _MOST_GROWTH + 1e-300))
    inside = (box.lower[rows, features] < new) & (new < box.upper[rows, features])
    at = np.flatnonzero(continuous[features] & inside & (np.abs(digits) <= _EXACT_POWERS))

    way, power, fractional = np.sign(moves[at]), 10.0 ** np.abs(digits[at]), digits[at] >= 0
    units = way * np.ceil(way * np.where(fractional, new[at] * power, new[at] / power))
    short = np.where(fractional, units / power, units * power) + 0.0
    new = new.copy()
    new[at] = box.snap(features[at], rows[at], short)
    return Changes(rows, features, new)
