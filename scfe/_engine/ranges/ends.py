"""The ends of an answer's ranges, how far each may go, and the figures of the finished ranges."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scfe._features.feature import Changes
from scfe._problem.task import Task
from scfe._results.record import HIGH, LOW, OPEN_HIGH, OPEN_LOW, PROVED, blank_ranges
from scfe._rows import cells_at, ragged
from scfe._rules.rule import Combination
from scfe._typing import Bools, Floats, Ints


class Ends(NamedTuple):
    """Row by row: the ends that face the row's own values, and then the others."""

    rows: Ints
    features: Ints
    limits: Floats

    @classmethod
    def of(cls, task: Task, answers: Floats) -> Ends:
        rules, domain = task.rules, task.rules.readable_domain
        rows, features, new = _ranged_cells(task, answers)
        old = cells_at(task.codes, rows, features)
        low = cells_at(task.box.lower, rows, features)
        high = cells_at(task.box.upper, rows, features)
        way = np.where(new < old, -1, 1)
        past_own = domain.nearest(features, np.nextafter(old, new), way)
        if rules.may_fill:
            least, _, most = rules.fill_range
            low = np.where(np.isnan(old), least[features], low)
            high = np.where(np.isnan(old), most[features], high)
        low = np.where(new > old, np.maximum(low, past_own), low)
        high = np.where(new < old, np.minimum(high, past_own), high)

        for feature, sentinels in task.requirement.space.sentinels.items():
            at = np.flatnonzero(features == feature)
            for code in sentinels.tolist() if len(at) else ():
                beside = domain.nearest(features[at], np.nextafter(code, new[at]), new[at] - code)
                low[at] = np.where(code < new[at], np.maximum(low[at], beside), low[at])
                high[at] = np.where(code > new[at], np.minimum(high[at], beside), high[at])
        for rule in rules.relations.rules:
            if isinstance(rule, Combination):  # the values between two that exist may not
                is_held = rules.relations.sources(rule.features)[features]
                low[is_held] = high[is_held] = new[is_held]

        low, high = np.minimum(low, new), np.maximum(high, new)
        limits = np.concatenate([np.where(way > 0, low, high), np.where(way > 0, high, low)])
        order = np.argsort(np.concatenate([rows, rows]), kind="stable")
        cells = order % max(len(rows), 1)
        return cls(rows[cells], features[cells], limits[order])

    @property
    def turns(self) -> Ints:
        """Each end's place among those of its row."""
        return ragged(np.bincount(self.rows))[1]


def _ranged_cells(task: Task, answers: Floats) -> Changes:
    rows, features, new = Changes.between(task.codes, answers)
    has_range = ~(task.rules.is_derived | task.rules.embedding.is_category)[features]
    return Changes(rows[has_range], features[has_range], new[has_range])


def as_figures(task: Task, answers: Floats, lower: Floats, upper: Floats, proved: Bools) -> Floats:
    """The boxes as in `Answers.ranges`."""
    rules, space = task.rules, task.requirement.space
    rows, features, new = _ranged_cells(task, answers)
    old, figures = cells_at(task.codes, rows, features), blank_ranges(len(rows))
    figures[:, LOW] = cells_at(lower, rows, features)
    figures[:, HIGH] = cells_at(upper, rows, features)
    figures[:, PROVED] = proved[rows]
    # An end is open if it is the last of its box, and no training row could lie beyond it.
    for side, flag, way, box, trained in (
        (LOW, OPEN_LOW, -1, task.box.lower, space.low),
        (HIGH, OPEN_HIGH, 1, task.box.upper, space.high),
    ):
        end, last = figures[:, side], cells_at(box, rows, features)
        if rules.may_fill:
            last = np.where(np.isnan(old), rules.fill_range[1 + way][features], last)
        beyond = rules.readable_domain.nearest(features, np.nextafter(end, way * np.inf), way)
        has_beyond = (way * (beyond - end) > 0) & (way * (beyond - trained[features]) <= 0)
        figures[:, flag] = (way * (end - last) >= 0) & ~has_beyond & ~(way * (new - old) < 0)
    ranges = blank_ranges(*answers.shape)
    ranges[rows, features] = figures
    if rules.relations.derived and not rules.relations.has_derived_function:
        at = np.flatnonzero(rules.is_derived & rules.embedding.is_number)
        spans = rules.relations.spans(task.codes, lower, upper)
        is_known = (np.isfinite(spans[0]) & np.isfinite(spans[1]))[:, at]
        for side, span in zip((LOW, HIGH), spans, strict=True):
            ranges[:, at, side] = np.where(is_known, span[:, at], np.nan)
    return ranges
