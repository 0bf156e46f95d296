"""Features that a model reads and its own gradients do not show, such as the codes of levels."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from scfe._goal import Goal
from scfe._models import NotCompilable
from scfe._models.network import Differentiable
from scfe._typing import Bools, Floats

_MOST_PASSES = 200  # for one gradient: one for each level that is measured
_PROBE_ROWS = 64


def with_measured_levels(form: Differentiable, codes: Floats, goal: Goal) -> Differentiable:
    """The form, with the features whose levels need a pass each. `codes` are training rows.

    It raises `NotCompilable` for a number that matters and never has a slope.
    """
    preprocessing, embedding = form.preprocessing, form.preprocessing.space.embedding
    sources, has_slots = preprocessing.sources().astype(np.float64), ~embedding.is_number
    form = replace(form, code_inputs=_code_inputs(form, codes))
    is_flat = ~_has_slope(form, codes, goal)
    if is_flat.all() and not has_slots.any():
        raise NotCompilable("its gradient is zero on the training rows")
    _refuse_flat_numbers(form, codes[:_PROBE_ROWS], is_flat & ~has_slots, goal)

    # A slope along one input says nothing of levels that it only numbers.
    is_code = (sources.getnnz(axis=1) == 1) & (embedding.n_levels > 2)
    is_measured = has_slots & (is_flat | is_code)
    if embedding.n_levels[is_measured].sum() > _MOST_PASSES:
        is_measured &= is_flat
    if embedding.n_levels[is_measured].sum() > _MOST_PASSES:
        raise NotCompilable(f"it reads over {_MOST_PASSES} levels that have no gradient")
    return replace(form, measured=tuple(np.flatnonzero(is_measured).tolist()))


def _code_inputs(form: Differentiable, codes: Floats) -> tuple[int, ...]:
    """The sum that gives a level's code rounds, and a model may cut 2.9999999 down to 2."""
    preprocessing, embedding = form.preprocessing, form.preprocessing.space.embedding
    sources, has_slots = preprocessing.sources().astype(np.float64), ~embedding.is_number
    levels = np.resize(codes, (int(embedding.n_levels.max()) or 1, codes.shape[1]))
    every = np.arange(len(levels))[:, None] % np.maximum(embedding.n_levels, 1)
    inputs = preprocessing.inputs(np.where(has_slots, every, levels))
    is_whole = (np.abs(inputs - np.rint(inputs)) < 1e-6).all(axis=0)
    follows_one_category = (sources.getnnz(axis=0) == 1) & (has_slots @ sources > 0)
    return tuple(np.flatnonzero(is_whole & follows_one_category).tolist())


def _inputs(form: Differentiable, codes: Floats) -> Floats:
    return form.with_whole_codes(form.preprocessing.inputs(codes))


def _has_slope(form: Differentiable, codes: Floats, goal: Goal) -> Bools:
    _, gradients = form.margin_and_grad(_inputs(form, codes), goal)
    return np.asarray(form.preprocessing.sources() @ gradients.any(axis=0))


def _refuse_flat_numbers(form: Differentiable, codes: Floats, is_flat: Bools, goal: Goal) -> None:
    """Each is tried at both ends of its range, which the training rows may miss."""
    space = form.preprocessing.space

    def margins(rows: Floats) -> Floats:
        return form.margin_and_grad.margins(_inputs(form, rows), goal)

    while is_flat.any():
        moved = codes.copy()
        moved[::2, is_flat], moved[1::2, is_flat] = space.low[is_flat], space.high[is_flat]
        if np.array_equal(margins(moved), margins(codes)):
            return
        has_slope = _has_slope(form, moved, goal) & is_flat
        if not has_slope.any():
            raise NotCompilable("it reads a column that has no gradient, such as an index")
        is_flat = is_flat & ~has_slope
