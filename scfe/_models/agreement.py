"""Rows on which a compiled form is compared with the model, and what the model said of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scfe._features.feature import UNSEEN, Changes
from scfe._features.space import FeatureSpace
from scfe._goal import ClassGoal, Goal
from scfe._models.oracle import Oracle
from scfe._models.verdict import Verdict
from scfe._rows import join, take
from scfe._tables.table import Table
from scfe._typing import Floats, Ints

# A path joins two training rows of different verdicts. Each round tries `_STOPS` points on it, and
# the next round divides the stretch in which the verdict changed.
_STOPS, _ROUNDS = 16, 2
_MOST_PATHS = 8
_SAME = 1e-5  # relative: a model that works in float32 may differ so much on another machine


class Judged(NamedTuple):
    """Rows, and the model's verdict on them at `fit`."""

    rows: Table
    verdict: Verdict

    @classmethod
    def of(cls, rows: Table, oracle: Oracle, space: FeatureSpace) -> Judged:
        """Those of `rows` that the model can score."""
        verdict = oracle.judge(space.for_model(rows), trial=True)
        usable = verdict.is_usable
        return cls(rows.take(np.flatnonzero(usable)), take(verdict, usable))

    def still_holds(self, oracle: Oracle, space: FeatureSpace) -> bool:
        """Whether the model says the same of these rows now."""
        then, now = self.verdict, oracle.judge(space.for_model(self.rows), trial=True)
        if then.scores is None:
            return _same(then.predicted, now.predicted)
        clear = np.abs(then.raw_margin(ClassGoal(then.predicted))) > _SAME
        if (then.predicted != now.predicted)[clear].any():
            return False
        if then.probabilities is None:
            return _same(then.scores, now.scores)
        return _same(then.probabilities, now.probabilities)


def _same(then: Floats, now: Floats | None) -> bool:
    slack = _SAME * (then.std() + np.abs(then) / 10) if then.size else 0
    return now is not None and bool((np.abs(now - then) <= slack).all())


def with_boundary_rows(
    sample: Judged, goals: Sequence[Goal], oracle: Oracle, space: FeatureSpace
) -> Judged:
    """The sample, and after it rows that close in on the model's boundary from both sides.

    Training rows can all lie far from the boundary, and then agree with a form that misplaces it.
    """
    rng, met = np.random.default_rng(0), [sample.verdict.meets(goal) for goal in goals]
    dividing = [at for at, meets in enumerate(met) if meets.any() and not meets.all()]
    if not dividing:
        return sample
    n_paths = min(_MOST_PATHS, max(1, len(sample.rows) // (_STOPS * _ROUNDS)))
    goal_of = np.resize(dividing, n_paths)
    starts = np.array([rng.choice(np.flatnonzero(~met[at])) for at in goal_of])
    ends = np.array([rng.choice(np.flatnonzero(met[at])) for at in goal_of])
    codes, paths = space.encode(sample.rows), np.arange(n_paths).repeat(_STOPS)
    turns = rng.random((n_paths, codes.shape[1]))
    origins = sample.rows.take(starts[paths])
    low, length, tables, verdicts = np.zeros(n_paths), 1.0, [], [sample.verdict]
    for _ in range(_ROUNDS):
        length /= _STOPS
        shares = (low[:, None] + length * np.arange(1, _STOPS + 1)).reshape(-1, 1)
        changes = _part_way(space, codes[starts[paths]], codes[ends[paths]], shares, turns[paths])
        tables.append(space.decode(origins, changes))
        verdicts.append(oracle.judge(space.for_model(tables[-1]), trial=True))
        for path, at in enumerate(goal_of):
            low[path] += length * verdicts[-1].meets(goals[at])[paths == path].argmax()

    n_rows = len(sample.rows)
    places: list[Ints] = np.split(n_rows + np.arange(_ROUNDS * len(paths)), _ROUNDS)
    rows = sample.rows.take(np.append(np.arange(n_rows), np.tile(starts[paths], _ROUNDS)))
    return Judged(rows.with_rows(list(zip(places, tables, strict=True))), join(verdicts))


def with_every_level(checked: Judged, oracle: Oracle, space: FeatureSpace) -> Judged:
    """The rows, and after them copies that hold each level which they lack.

    The copies are of the last rows, which lie near the boundary, where an output tells most.
    """
    if not space.seen:
        return checked
    codes, parts = space.encode(checked.rows), []
    for at, seen in space.seen.items():
        absent = np.setdiff1d(seen, codes[:, at])
        parts.append(Changes(np.arange(len(absent)), np.full(len(absent), at), absent))
    n_rows, n_added = len(codes), max(len(part.rows) for part in parts)
    if not n_added:
        return checked
    sources = n_rows - 1 - np.arange(n_added) % min(n_rows, _STOPS)
    added = space.decode(checked.rows.take(sources), join(parts))
    rows = checked.rows.take(np.append(np.arange(n_rows), sources))
    return Judged.of(rows.with_rows([(n_rows + np.arange(n_added), added)]), oracle, space)


def _part_way(
    space: FeatureSpace, start: Floats, end: Floats, shares: Floats, turns: Floats
) -> Changes:
    """Numbers go a share of the way to `end`. A level switches once the share passes its turn."""
    is_number = space.embedding.is_number
    numbers = start + shares * (end - start)
    numbers = np.where(space.whole, np.rint(numbers), numbers)
    codes = np.where(is_number, numbers, np.where(shares > turns, end, start))
    stays = ~np.isfinite(codes) | (~is_number & (codes == UNSEEN))
    return Changes.between(start, np.where(stays, start, codes))
