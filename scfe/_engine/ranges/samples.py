"""Rows from the boxes of ranges, and the user's own model's word on them."""

from __future__ import annotations

from functools import lru_cache
from itertools import product

import numpy as np

from scfe._engine.judge import by_model
from scfe._problem.task import Task
from scfe._rows import accepted_parts, slices
from scfe._tables.table import groups_of
from scfe._typing import Bools, Floats, Ints

_MOST_CORNERS = 8
_CELLS_AT_ONCE = 1 << 20


def box_points(
    task: Task, rows: Ints, lower: Floats, upper: Floats, n_inside: Ints
) -> tuple[Ints, Floats]:
    """Corners of boxes of the task's `rows`, and some legal points inside each. It says which box
    each is from. They come unsorted, and their derived features have yet to follow."""
    varies = (lower < upper) & ~task.rules.is_derived
    kinds = varies.sum(axis=1) * (n_inside.max(initial=0) + 1) + n_inside
    owners: list[Ints] = [np.empty(0, dtype=np.intp)]
    points = [lower[:0]]
    for _, members in groups_of(kinds):
        features = np.nonzero(varies[members])[1].reshape(len(members), -1)
        inside = int(n_inside[members[0]])
        shares, cells = _shares(features.shape[1], inside), (members[:, None], features)
        falls = upper[cells] < task.codes[rows[cells[0]], features]
        towards_high = np.where(falls[:, None], 1 - shares, shares)
        low, high = lower[cells][:, None], upper[cells][:, None]
        values = np.where(towards_high == 1, high, low)
        each, features = members.repeat(len(shares)), features.repeat(len(shares), axis=0)
        if inside and values.size:
            aims = (low + towards_high * (high - low)).ravel()
            legal = task.rules.readable_domain.nearest(features.ravel(), aims, 0)
            values = np.where(shares % 1 > 0, legal.reshape(values.shape).clip(low, high), values)
        codes = lower.take(each, axis=0)
        codes[np.arange(len(each))[:, None], features] = values.reshape(features.shape)
        owners.append(each)
        points.append(codes)
    return np.concatenate(owners), np.concatenate(points)


@lru_cache(maxsize=64)
def _shares(count: int, n_inside: int) -> Floats:
    """Points in [0, 1]^count, where 0 is the end of a range that faces the row's own value."""
    random = np.random.default_rng(0)
    if 2**count <= _MOST_CORNERS:
        corners = np.array(list(product((0.0, 1.0), repeat=count)))
    else:
        corners = random.integers(0, 2, (_MOST_CORNERS, count)).astype(np.float64)
        corners[0], corners[1] = 0, 1
    if not (count and n_inside):
        return corners
    evenly = (np.arange(n_inside) + 0.5) / n_inside
    return np.vstack([corners, np.column_stack([random.permutation(evenly) for _ in range(count)])])


def passes(task: Task, rows: Ints, codes: Floats) -> Bools:
    """Whether the user's models and rules pass each of these moves of the task's `rows`."""

    def judge(part: slice) -> Bools:
        return by_model(task.take(rows[part]), codes[part]).passed

    passed = np.zeros(len(rows), dtype=bool)
    parts = slices(len(rows), _CELLS_AT_ONCE // task.objective.embedding.width)
    with np.errstate(all="ignore"):  # far from the answer, the model's steps may divide by zero
        for part, verdicts in accepted_parts(judge, parts, ValueError):
            passed[part] = verdicts
    return passed
