"""Checking the measured preprocessing on other rows, and tracing the inputs that fail."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from scfe._features.feature import Changes
from scfe._models.preprocessing import Preprocessing
from scfe._models.probing import CELLS, Prober, attempt, missing_or_unseen
from scfe._rows import evenly_spaced, slices
from scfe._tables.table import Table
from scfe._typing import Bools, Floats, Ints

TABLE_TOLERANCE = 1e-3  # of an input's standard deviation, for a sum of curves
_TOLERANCE = 1e-4  # of an input's size; steps may work in float32
_FLOAT32_ROUNDING = 1e-6  # relative: about eight units in float32's last place
_CELLS_OF_LIBRARY = 400_000  # of training rows, for steps that are unlikely to hide an interaction
_MOST_ROWS = 20_000  # of the training table, that a preprocessing is checked on
_MADE_UP_ROWS = 256  # of each kind. More catch a rarer interaction, and slow `fit`
_SWAPPED_ROWS = 4
_BEYOND = np.array([0.01, 1, 1000])  # training ranges past each end, where a step may clip


class Measured(NamedTuple):
    """Rows, and the inputs that the steps made of them."""

    rows: Table
    codes: Floats
    inputs: Floats

    @classmethod
    def of(cls, rows: Table, prober: Prober) -> Measured:
        return cls(rows, prober.space.encode(rows), prober.transform(rows))

    def take(self, index: Ints) -> Measured:
        return Measured(self.rows.take(index), self.codes[index], self.inputs[index])


class Trial(NamedTuple):
    """The same rows before and after their cells change. Missing, unseen and fixed cells stay."""

    before: Measured
    after: Measured


class Trials:
    """Makes trials from the training rows, and holds a preprocessing to them."""

    def __init__(self, prober: Prober, train: Table, runs_own_code: bool, missed: Ints) -> None:
        """The steps may refuse some rows of `train`. Its `missed` rows are sure to be tried."""
        self._prober, self._train = prober, train
        self._space = prober.space
        self._random = np.random.default_rng(0)
        cells = CELLS if runs_own_code else _CELLS_OF_LIBRARY
        size = min(_MOST_ROWS, max(2, cells // prober.width))
        self._tried = np.append(missed, evenly_spaced(len(train), size))
        measured, taken = self._attempt(train.take(self._tried))
        self.training = measured if taken.all() else measured.take(np.flatnonzero(taken))

        inputs = np.ma.masked_invalid(self.training.inputs)
        self._size = np.abs(inputs).max(axis=0).filled(0)
        self.spread: Floats = inputs.std(axis=0).filled(0)
        self.spread[self.spread == 0] = 1
        # The user's own step may bend or mix a column slightly, compared to its distance from 0.
        self._unit = self.spread if runs_own_code else self._size

    def allowed(self, preprocessing: Preprocessing, codes: Floats) -> Floats:
        """(rows, inputs): how far the preprocessing may lie from the steps."""
        space, embedding, weights = self._space, self._space.embedding, abs(preprocessing.matrix)
        terms = np.abs(embedding.points(codes)) @ weights
        # A step that works in float32 loses more on a column that lies far from 0.
        reach = (np.abs(embedding.centre) / embedding.scale)[~embedding.is_category]
        rounding = _FLOAT32_ROUNDING * (self._size + reach @ weights[: embedding.n_ranked])
        outside = np.fmax(space.low - codes, codes - space.high) / self._prober.spans
        outside = np.nan_to_num(np.where(embedding.is_number, outside, 0))
        growth = 1 + outside.max(axis=1, initial=0, keepdims=True)
        allowed = _TOLERANCE * (self._unit + terms) + rounding * growth
        return np.asarray(
            allowed + TABLE_TOLERANCE * self.spread if preprocessing.curves else allowed
        )

    def misfits(self, preprocessing: Preprocessing, trial: Trial) -> Bools:
        """(rows, inputs): where a row has offsets that it should not have, or that do not stay."""
        before, after = (side.inputs - preprocessing.inputs(side.codes) for side in trial)
        allowed = sum(self.allowed(preprocessing, side.codes) for side in trial)
        stays = (np.abs(after - before) <= allowed) | (np.isnan(before) & np.isnan(after))
        is_unknown = missing_or_unseen(self._space, trial.before.codes).any(axis=1, keepdims=True)
        is_explained = is_unknown | preprocessing.has_fixed_columns | (np.abs(before) <= allowed)
        return np.asarray(~(stays & is_explained))

    def misfit_rows(self, preprocessing: Preprocessing, even_if_tried: bool = False) -> Ints:
        """The first of the training rows beyond the sample that the preprocessing gets wrong."""
        every = np.arange(len(self._train))
        rest = every if even_if_tried else np.delete(every, self._tried)
        for part in slices(len(rest), CELLS // self._prober.width):
            measured, taken = self._attempt(self._train.take(rest[part]))
            rows, before = rest[part][taken], measured.take(np.flatnonzero(taken))
            # The offsets of a missing or fixed cell show only in whether they stay in another row.
            after = before
            if (
                preprocessing.has_fixed_columns
                or missing_or_unseen(self._space, before.codes).any()
            ):
                after, taken = self._attempt(self._changed(before, self._shuffled(len(rows))))
            else:
                taken = np.ones(len(rows), dtype=bool)
            is_wrong = self.misfits(preprocessing, Trial(before, after)).any(axis=1) & taken
            if is_wrong.any():
                return rows[is_wrong][:_MADE_UP_ROWS]
        return rest[:0]

    @cached_property
    def within_range(self) -> list[Trial]:
        """Training rows that become shuffled rows, or corners of the ranges, or that have a blank.

        An imputer may mix columns in none but the last kind.
        """
        space, n_training = self._space, len(self.training.codes)
        trials = [self._trial(self.training, self._shuffled(n_training))]
        n = min(n_training // 4 + 1, _MADE_UP_ROWS)
        few, corners = self.training.take(np.arange(n)), self._shuffled(n)
        for ends, share in ((space.low, 1 / 3), (space.high, 1 / 2)):
            at_end = (self._random.random(corners.shape) < share) & space.embedding.is_number
            corners = np.where(at_end, ends, corners)
        trials.append(self._trial(few, corners))
        blankable = np.flatnonzero(self._prober.storable.can_be_blank)
        if not len(blankable):
            return trials
        blanks = Changes(np.arange(n), np.resize(blankable, n), np.full(n, np.nan))
        try:
            blanked = Measured.of(space.decode(few.rows, blanks), self._prober)
        except Exception:  # then the model takes no such rows either
            return trials
        return [*trials, self._trial(blanked, self._shuffled(n))]

    def beyond_range(self, prober: Prober, markers: Floats) -> Trial:
        """A base row whose numbers all go past one end of the training range, or to a marker."""
        space = self._space
        far = np.outer(_BEYOND, prober.spans)
        marks = np.outer(markers, np.ones_like(prober.spans))
        values = np.vstack([space.low - far, space.high + far, marks])
        values = self._prober.storable.nearest(np.arange(len(space.features)), values)
        base = Measured(prober.base, prober.base_codes[None], prober.base_inputs[None])
        before = base.take(np.zeros(len(values), dtype=np.intp))
        codes = np.where(space.embedding.is_number, values, before.codes)
        return Trial(before, Measured.of(self._changed(before, codes), prober))

    def plainly_mixed(self) -> tuple[Measured, Ints]:
        """A few rows, and the inputs whose sum over two rows changes when those swap some cells."""
        shuffled = self.within_range[0]
        few = np.arange(min(len(shuffled.before.codes), _SWAPPED_ROWS))
        first, second = shuffled.before.take(few), shuffled.after.take(few)
        is_swapped = self._random.random(first.codes.shape) < 0.5
        change = first.inputs + second.inputs
        for one, other in ((first, second), (second, first)):
            rows = self._changed(one, np.where(is_swapped, other.codes, one.codes))
            change -= self._attempt(rows)[0].inputs
        size = np.abs(first.inputs) + np.abs(second.inputs) + np.nanstd(first.inputs, axis=0)
        return first, np.flatnonzero((np.abs(change) > 1e-3 * size).any(axis=0))

    def sources(self, contexts: Measured, inputs: Ints) -> Bools:
        """(features, inputs): whether a change of that feature alone ever moved that input."""
        n, d = contexts.codes.shape
        found = np.zeros((d, len(inputs)), dtype=bool)
        if not len(inputs):
            return found
        for part in slices(d, CELLS // (n * self._prober.width)):
            features = np.arange(part.start, part.stop).repeat(n)
            rows = np.arange(len(features))
            before = contexts.take(rows % n)
            codes = before.codes.copy()
            codes[rows, features] = self._shuffled(len(rows))[rows, features]
            values, taken = attempt(self._prober.transform, self._changed(before, codes), inputs)
            moved = _have_moved(before.inputs[:, inputs], values) & taken[:, None]
            found[part] = moved.reshape(-1, n, len(inputs)).any(axis=1)
        return found

    def moved_by_others(self, features: Ints, inputs: Ints) -> Iterator[Measured]:
        """Rows in which these inputs move although these features stay."""
        for before, after in self.within_range:
            codes = after.codes.copy()
            codes[:, features] = before.codes[:, features]
            trial = self._trial(before, codes)
            moved = _have_moved(trial.before.inputs[:, inputs], trial.after.inputs[:, inputs])
            yield from rows_where(trial, moved)

    def _shuffled(self, n_rows: int) -> Floats:
        """Rows in which each cell comes from a training row of its own."""
        codes = self.training.codes
        picks = self._random.integers(len(codes), size=(n_rows, codes.shape[1]))
        return np.take_along_axis(codes, picks, axis=0)

    def _changed(self, given: Measured, codes: Floats) -> Table:
        """The rows with these codes, but for their missing and unseen cells."""
        space = self._space
        stays = missing_or_unseen(space, given.codes) | missing_or_unseen(space, codes)
        for at, values in space.sentinels.items():
            stays[:, at] |= np.isin(codes[:, at], values)
        changes = Changes.between(given.codes, np.where(stays, given.codes, codes))
        return space.decode(given.rows, changes)

    def _attempt(self, rows: Table) -> tuple[Measured, Bools]:
        inputs, taken = attempt(self._prober.transform, rows, np.arange(self._prober.n_inputs))
        return Measured(rows, self._space.encode(rows), inputs), taken

    def _trial(self, before: Measured, codes: Floats) -> Trial:
        """The trial of those rows that the steps take with these codes."""
        after, taken = self._attempt(self._changed(before, codes))
        if taken.all():
            return Trial(before, after)
        kept = np.flatnonzero(taken)
        return Trial(before.take(kept), after.take(kept))


def rows_where(trial: Trial, is_wrong: Bools) -> list[Measured]:
    """Both sides of the rows that have a wrong input, or nothing if there are none."""
    rows = np.flatnonzero(is_wrong.any(axis=1))
    return [side.take(rows) for side in trial] if len(rows) else []


def _have_moved(first: Floats, second: Floats) -> Bools:
    """Which inputs differ by more than the rounding of a product, which depends on the batch."""
    return ~np.isclose(first, second, rtol=1e-6, atol=1e-12, equal_nan=True)
