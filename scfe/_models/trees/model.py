"""A tree ensemble, compiled for one feature space."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from scfe._features.space import FeatureSpace
from scfe._goal import Goal
from scfe._libraries import comes_from
from scfe._models.adapter import Reading
from scfe._models.fold import Fold
from scfe._models.head import Decision, Head
from scfe._models.libraries import read_trees
from scfe._models.trees.edges import Probe
from scfe._models.trees.ensemble import Ensemble
from scfe._models.trees.layout import Layout, lay_out
from scfe._models.trees.scores import Scorer, Scores
from scfe._tables.table import Table
from scfe._typing import Floats, Ints

_SIDES_AT_ONCE = 4_000_000


class Places(NamedTuple):
    """Where rows stand. A missing or unseen value has no cell, so its sides are listed instead."""

    own: Ints  # (n, d + 1) cells, −1 where there is none
    odd_line: Ints  # for a row with a −1, its line of `odd_sides`
    odd_sides: Ints  # (lines, splits)


@dataclass(frozen=True)
class TreeModel:
    """Made by `compile_trees`."""

    fold: Fold
    space: FeatureSpace
    ensemble: Ensemble
    layout: Layout
    scorer: Scorer

    @property
    def rows_at_once(self) -> int:
        """How many rows can have a side at every split in bounded memory."""
        return max(1, _SIDES_AT_ONCE // (len(self.ensemble.splits) + len(self.ensemble.roots)))

    def scores(self, goal: Goal, caution: int = 0) -> Scores:
        return self.scorer.scores(self.ensemble, goal, caution)

    def cells(self, codes: Floats) -> Ints:
        """The cell of each code, or −1."""
        cells = np.empty(codes.shape, dtype=np.int64)
        for feature in range(codes.shape[1]):
            cells[:, feature] = self.layout.cells_of(feature, codes[:, feature])
        return cells

    def locate(self, rows: Table, codes: Floats) -> Places:
        # The edges of a whole number are exact only for whole values.
        cells = np.where(self.space.whole & (codes != np.rint(codes)), -1, self.cells(codes))
        is_odd = np.asarray((cells < 0).any(axis=1) | self.fold.has_fixed_columns)
        own = np.column_stack([cells, np.where(is_odd, -1, self.layout.cell_start[-2])])
        splits = self.ensemble.splits
        odd_sides = np.zeros((int(is_odd.sum()), len(splits)), dtype=np.uint8)
        if len(odd_sides):
            which = np.flatnonzero(own.min(axis=0)[self.layout.splits[:, 0]] < 0)
            inputs = self.fold.transform(rows.take(np.flatnonzero(is_odd)))
            odd_sides[:, which] = splits.go_right(inputs, which)
        odd_line = np.where(is_odd, np.cumsum(is_odd, dtype=np.int64) - 1, 0)
        return Places(np.ascontiguousarray(own), odd_line, odd_sides)

    def margin(self, rows: Table, goal: Goal) -> Floats:
        """Each row's margin as the search sees it: positive where the goal is met."""
        scores, margins = self.scores(goal), np.empty(len(rows))
        for start in range(0, len(rows), self.rows_at_once):
            part = rows.slice(start, start + self.rows_at_once)
            own, _, odd_sides = self.locate(part, self.space.encode(part, start))
            sides, is_odd = self.layout.go_right(own), own[:, -1] < 0
            has_no_cell = (own[is_odd] < 0)[:, self.layout.splits[:, 0]]
            sides[is_odd] = np.where(has_no_cell, odd_sides, sides[is_odd])
            margins[start : start + len(part)] = scores.margin(self.ensemble.leaves_reached(sides))
        return margins


def compile_trees(
    estimator: Any, fold: Fold, space: FeatureSpace, train: Table, decision: Decision | None
) -> TreeModel:
    """Restate an estimator's trees on the features of `space`, or raise NotFoldable."""
    reading = read_trees(estimator)
    probe = Probe(fold, space, train)
    if comes_from(estimator, "xgboost") and probe.is_sparse:  # what it lacks is missing, not 0
        reading = replace(reading, blanks=tuple({*reading.blanks, 0.0}))
    ensemble = Ensemble.of(reading)
    layout = lay_out(ensemble, probe)
    return TreeModel(fold, space, ensemble, layout, _scorer(reading, ensemble, decision))


def _scorer(reading: Reading, ensemble: Ensemble, decision: Decision | None) -> Scorer:
    if decision is not None and decision.response_method == "decision_function":
        decision = decision._replace(cut=decision.cut * reading.decision_unit)
    head = Head(len(reading.base), reading.link, decision)
    typical_sum = np.abs(ensemble.leaves).mean() * len(ensemble.roots)
    magnitude = float(np.abs(reading.base).max() + typical_sum)
    if reading.link != "identity":
        magnitude += 1  # the link's own rounding does not shrink with the scores
    return Scorer(head, reading.base, magnitude or 1.0, reading.noise, reading.tie_winner)
