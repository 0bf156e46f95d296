"""What the model's steps make of the cells that options change.

A mixed input is one more column after the features. It follows its features as a derived column
does, but the steps give its value, it costs nothing, and no answer shows it.
"""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np

from scfe._features.feature import Changes
from scfe._models.form import Can, Form
from scfe._models.preprocessing import Preprocessing
from scfe._models.probing import CELLS, attempt
from scfe._problem.task import Task
from scfe._rows import mask_of, slices
from scfe._tables.table import groups_of
from scfe._typing import Bools, Floats, Ints


class Cells(NamedTuple):
    """The cells that options change. Those of one option are a run."""

    options: Ints
    columns: Ints
    codes: list[Floats]  # and if moves are perturbed, also their least and their greatest
    is_refused: Bools  # for each option: whether the steps fail on it


def through_steps(task: Task, form: Form, rows: Ints, cells: Cells) -> Cells:
    """With the mixed columns' cells, and the steps' refusals. `rows` has each option's row."""
    preprocessing = form.preprocessing
    for curve in preprocessing.curves:  # a table ends where the steps fail
        at = np.flatnonzero(cells.columns == curve.feature)
        for each in cells.codes:
            is_outside = (each[at] < curve.knots[0]) | (each[at] > curve.knots[-1])
            cells.is_refused[cells.options[at[is_outside]]] = True
    if not preprocessing.interactions:
        return cells

    moves = []
    place = np.zeros(task.codes.shape[1], dtype=np.intp)  # of each feature in its interaction
    for features, inputs in preprocessing.interactions:
        touches = mask_of(cells.options[np.isin(cells.columns, features)], len(rows))
        moves += [touches] * len(inputs)
        place[features] = np.arange(len(features))
    is_moved = np.column_stack(moves)
    tried = cells.codes[:1]
    if len(cells.codes) > 1:
        for corner in product((False, True), repeat=place.max() + 1):
            is_high = np.array(corner)[place[cells.columns]]
            tried.append(np.where(is_high, cells.codes[2], cells.codes[1]))
    asked = np.flatnonzero(is_moved.any(axis=1))
    values = _mixed_inputs(task, preprocessing, rows, cells._replace(codes=tried), asked)
    values = values[:, is_moved[asked]]
    options, mixed = np.nonzero(is_moved)
    if not form.can(Can.BINS):  # only trees take NaN and infinity
        is_unusable = ~np.isfinite(values).all(axis=0)
        cells.is_refused[options[is_unusable]] = True
        values[:, is_unusable] = 0

    spans = [values[0]]
    if len(values) > 1:  # NaN counts as the greatest, since its bin comes last
        spans += [np.fmin.reduce(values), values.max(axis=0)]
    options = np.append(cells.options, options)
    columns = np.append(cells.columns, task.codes.shape[1] + mixed)
    order = np.argsort(options, kind="stable")
    codes = [np.append(old, new)[order] for old, new in zip(cells.codes, spans, strict=True)]
    return Cells(options[order], columns[order], codes, cells.is_refused)


def _mixed_inputs(
    task: Task, preprocessing: Preprocessing, rows: Ints, cells: Cells, asked: Ints
) -> Floats:
    """(codes, `asked` options, mixed inputs). It marks failures in `cells.is_refused`."""
    inputs, transform = preprocessing.mixed_inputs, preprocessing.transform
    values = np.zeros((len(cells.codes), len(asked), len(inputs)))
    for part in slices(len(asked), CELLS // max(preprocessing.n_inputs, task.rows.n_columns)):
        options = asked[part]
        at = np.flatnonzero(np.isin(cells.options, options))
        table, owners = task.rows.take(rows[options]), options.searchsorted(cells.options[at])
        for found, codes in zip(values[:, part], cells.codes, strict=True):
            changes = Changes(owners, cells.columns[at], codes[at])
            changed = preprocessing.space.decode(table, changes)
            found[:], taken = attempt(transform, changed, inputs)
            # Many failures end an attempt, and one row's must not cost another row its options.
            left = np.flatnonzero(~taken & ~cells.is_refused[options])
            for _, own in groups_of(rows[options[left]]) if len(left) else ():
                again = left[own]
                found[again], taken[again] = attempt(transform, changed.take(again), inputs)
            cells.is_refused[options[~taken]] = True
    return values
