"""A task's rows and their legal moves, as arrays for the compiled search."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scfe._models.trees import TreeModel
from scfe._problem.task import Task
from scfe._typing import Bools, Floats, Ints

_FIXED, _FREE, _FORCED = 0, 1, 2
_MOST_ANCHORS = 256


class Moves(NamedTuple):
    """The fields of `Batch` in src/trees/forest.h that do not depend on the objective's value."""

    max_changes: int
    axes: Floats
    codes: Floats
    lower: Floats
    upper: Floats
    freedom: Ints
    own: Ints
    odd_line: Ints
    odd_sides: Ints
    choice_start: Ints
    choice_cell: Ints
    choice_code: Floats
    anchors: Ints

    @classmethod
    def of(cls, model: TreeModel, task: Task) -> Moves:
        box, objective = task.box, task.objective
        embedding, max_changes = objective.embedding, task.rules.max_changes
        scale = np.where(embedding.is_category, 0, embedding.scale)
        freedom = np.where(box.forced, _FORCED, np.where(box.movable, _FREE, _FIXED))

        listed = sorted(box.choices)
        counts = np.zeros(len(scale) + 1, dtype=np.int64)
        counts[1:][listed] = [len(box.choices[feature]) for feature in listed]
        cells = [model.layout.cells_of(feature, box.choices[feature]) for feature in listed]
        anchors = task.target_rows[:: max(1, -(-len(task.target_rows) // _MOST_ANCHORS))]
        return cls(
            max_changes,
            _floats(np.column_stack([box.grid.numerator, box.grid.denominator, scale])),
            _floats(task.codes),
            _floats(box.lower),
            _floats(box.upper),
            np.ascontiguousarray(freedom, dtype=np.uint8),
            *model.locate(task.rows, task.codes),
            np.cumsum(counts),
            np.concatenate([counts[:0], *cells], dtype=np.int64),
            np.concatenate([np.zeros(0), *(box.choices[feature] for feature in listed)]),
            model.cells(anchors),
        )

    @property
    def choice_feature(self) -> Ints:
        return np.repeat(np.arange(len(self.axes)), np.diff(self.choice_start))

    @property
    def is_listed(self) -> Bools:
        return np.asarray(np.diff(self.choice_start) > 0)

    def take(self, index: Ints) -> Moves:
        by_row = ("codes", "lower", "upper", "freedom", "own", "odd_line")
        return self._replace(**{name: getattr(self, name)[index] for name in by_row})


def _floats(array: Floats) -> Floats:
    return np.ascontiguousarray(array, dtype=np.float64)
