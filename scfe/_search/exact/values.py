"""The values that each cell is offered: all its legal ones if they are few, or else a sample."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from scfe._problem.task import Task
from scfe._rows import ragged
from scfe._tables.table import groups_of
from scfe._typing import Bools, Floats, Ints

# A continuous value stops this far past a threshold, in scaled units, and further with a clearance.
LEAST_GAP, _GAP_PER_CLEARANCE, _MOST_GAP = 1e-6, 0.1, 5e-4


def gap_past_threshold(clearance: Floats) -> Floats:
    return np.asarray(LEAST_GAP + np.clip(_GAP_PER_CLEARANCE * clearance, 0, _MOST_GAP))


class Window(NamedTuple):
    """The part of the box that is searched. Each array is (rows, features)."""

    movable: Bools
    low: Floats
    high: Floats
    centre: Floats  # a sample spreads out from here to both ends
    is_whole_box: Bools  # one a row. So wide a window is sampled most densely near its centre


class Sampling(NamedTuple):
    most_listed: int  # a number with more legal values in its window is sampled
    per_side: int  # values in a sample, on each side of the centre. A power of two


class CellValues(NamedTuple):
    """Each cell's values, in a run. Any first few of a run are spread over the window."""

    first: Ints  # (rows, features), as are the next two
    counts: Ints
    is_sampled: Bools
    cells: Ints  # row × features + feature, for each value
    codes: Floats


def cell_values(
    task: Task,
    window: Window,
    sampling: Sampling,
    lists: Mapping[int, Floats],
    thresholds: Mapping[int, Floats],
    needs_more: Bools,
) -> CellValues:
    """`lists` has the only values that some features may take, and `thresholds` a forest's.

    Unless it `needs_more`, a number gets just the nearest value between any two thresholds.
    """
    box, (n, d) = task.box, task.codes.shape
    rows, features = np.nonzero(window.movable)
    cells, low, high = rows * d + features, window.low[rows, features], window.high[rows, features]
    is_done, is_number = np.zeros(len(cells), dtype=bool), task.objective.embedding.is_number
    parts: list[tuple[Ints, Floats, Floats]] = []  # positions in `cells`, values, and their order

    def add_run(at: Ints, values: Floats, start: Ints, stop: Ints, whole: Bools) -> None:
        """Offer values[start:stop] to the cells `at` where `whole`."""
        runs, places = ragged(np.where(whole, np.maximum(stop - start, 0), 0))
        order = _coarse_to_fine(places, (stop - start)[runs], window.is_whole_box[rows[at[runs]]])
        parts.append((at[runs], values[start[runs] + places], order))

    for feature, at in groups_of(features) if lists or thresholds else ():
        if feature in lists:
            values = lists[feature]
            start, stop = values.searchsorted(low[at]), values.searchsorted(high[at], "right")
            is_done[at] = (stop - start <= sampling.most_listed) | ~is_number[feature]
            add_run(at, values, start, stop, is_done[at])
        if feature in thresholds and not is_done[at].all():
            edges = thresholds[feature]
            start, stop = edges.searchsorted(low[at]), edges.searchsorted(high[at])
            few = ~is_done[at] & (stop - start <= 4 * sampling.most_listed)
            add_run(at, edges, start, stop, few)
            owners, crossed, order = parts.pop()
            parts.append((owners, _past(task, rows[owners], feature, edges, crossed), order))
            nearest = box.snap(features[at], rows[at], window.centre[rows[at], feature])
            parts.append((at, nearest, np.zeros(len(at))))
            is_done[at] |= few & ~needs_more[feature]

    step = box.step[features]
    with np.errstate(all="ignore"):
        least, most = np.ceil(low / step - 1e-6), np.floor(high / step + 1e-6)
        at = np.flatnonzero(~is_done & (step > 0) & (most - least < sampling.most_listed))
    counts = np.maximum(most[at] - least[at] + 1, 0).astype(np.int64)
    runs, places = ragged(counts)
    on_grid = box.snap(
        features[at[runs]], rows[at[runs]], (least[at[runs]] + places) * step[at[runs]]
    )
    order = _coarse_to_fine(places, counts[runs], window.is_whole_box[rows[at[runs]]])
    parts.append((at[runs], on_grid, order))
    is_done[at] = True

    at = np.flatnonzero(~is_done)
    parts.append(_sample(task, window, sampling.per_side, rows[at], features[at], at))
    owners, codes, order = map(np.concatenate, zip(*parts, strict=True))

    kept = np.lexsort((order, codes, owners))
    is_new = np.diff(codes[kept], prepend=np.nan) != 0
    is_new[1:] |= np.diff(owners[kept]) != 0
    kept = kept[is_new & (codes[kept] != task.codes.ravel()[cells[owners[kept]]])]
    kept = kept[np.argsort(owners[kept] + order[kept] / (order[kept] + 1), kind="stable")]
    counts = np.bincount(cells[owners[kept]], minlength=n * d)
    is_sampled = np.zeros((n, d), dtype=bool)
    is_sampled[rows[at], features[at]] = True
    first = (np.cumsum(counts) - counts).reshape(n, d)
    return CellValues(first, counts.reshape(n, d), is_sampled, cells[owners[kept]], codes[kept])


def _coarse_to_fine(places: Ints, counts: Any, ends_first: Bools) -> Floats:
    """A key that puts the middle of a run first, then its quarters, and so on.

    The ends of a whole box come before those, since a row that has no answer yet may need them.
    The ends of a narrower window cost too much to join with other moves.
    """
    order = counts / np.maximum(places & -places, 1)
    return np.where((places == 0) | (places == counts - 1), np.where(ends_first, 0, counts), order)


def _past(task: Task, rows: Ints, feature: int, edges: Floats, crossed: Floats) -> Floats:
    """The nearest legal values on the far side of thresholds. A bin includes its high edge."""
    up, at = crossed >= task.codes[rows, feature], edges.searchsorted(crossed)
    gap = gap_past_threshold(task.requirement.clearance[rows])
    gap *= task.objective.embedding.scale[feature] * task.box.continuous[feature]
    following = np.concatenate([[-np.inf], edges, [np.inf]])[np.where(up, at + 2, at)]
    gap = np.minimum(gap, np.abs(following - crossed) / 2)
    values = np.where(up, np.nextafter(crossed + gap, np.inf), crossed - gap)
    tolerance = task.requirement.tolerance
    if tolerance and task.rules.is_perturbable[feature]:
        own = task.codes[rows, feature]
        values = own + (values - own) / (1 - tolerance)  # past it even if the move falls short
    return task.box.snap(np.full(len(rows), feature), rows, values, np.where(up, 1, -1))


def _sample(
    task: Task, window: Window, per_side: int, rows: Ints, features: Ints, owners: Ints
) -> tuple[Ints, Floats, Floats]:
    steps = np.arange(-per_side, per_side + 1)
    shares = (np.abs(steps) / per_side) ** np.where(window.is_whole_box[rows, None], 2, 1)
    centre, low, high = (x[rows, features, None] for x in (window.centre, window.low, window.high))
    ends = np.where(steps < 0, low, high)
    values = np.where(shares == 1, ends, centre + shares * (ends - centre))
    order = _coarse_to_fine(np.abs(steps), per_side + 1, window.is_whole_box[rows, None])
    order[:, per_side] = 0
    values = task.box.snap(features.repeat(len(steps)), rows.repeat(len(steps)), values.ravel())
    return np.repeat(owners, len(steps)), values, order.ravel()
