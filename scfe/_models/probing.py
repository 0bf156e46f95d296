"""Running a pipeline's steps on made-up rows, to learn which features each input follows."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from scfe._features.feature import UNSEEN, Changes
from scfe._features.space import FeatureSpace
from scfe._models import NotCompilable
from scfe._models.columns import InputAdapter
from scfe._models.pipelines import numeric_parameters, runs_own_code
from scfe._rows import evenly_spaced, slices
from scfe._tables.table import Table
from scfe._typing import Bools, Floats, Ints

CELLS = 2_000_000  # in one batch of probes
_CELLS_OF_LIBRARY = 400_000  # of training rows, for steps that are unlikely to hide an interaction
_MOST_ROWS = 20_000  # of the training table, that a fold is checked on
_MADE_UP_ROWS = 256  # of each kind. More catch a rarer interaction, and slow `fit`
_SWAPPED_ROWS = 4
_MOST_FAILURES = 32  # calls that may fail on one batch, before the rest of it is given up
_BEYOND = np.array([0.01, 1, 1000])  # training ranges past each end, where a step may clip


@contextmanager
def probing() -> Iterator[None]:
    """Made-up rows are no concern of the user's: their warnings and errors stay here."""
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            yield
    except NotCompilable:
        raise
    except Exception as error:  # each library refuses a value in its own way
        said = str(error).partition("\n")[0]
        raise NotCompilable(f"its inputs are not numbers for every value ({said})") from error


def integer_limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    """The range of an integer dtype, short of where a float would overflow it when cast."""
    info = np.iinfo(dtype.name)
    return max(info.min, -(2.0**62)), min(info.max, 2.0**62)


def missing_or_unseen(space: FeatureSpace, codes: Floats) -> Bools:
    """Which cells are missing, or hold an unseen level."""
    is_missing, embedding = np.isnan(codes), space.embedding
    if embedding.width > embedding.n_ranked:
        is_missing |= (codes == UNSEEN) & ~embedding.is_number
    return is_missing


def attempt(run: Callable[[Table], Floats], rows: Table, inputs: Ints) -> tuple[Floats, Bools]:
    """Some inputs of rows that the steps may refuse, and which rows they took."""
    values, taken = np.full((len(rows), len(inputs)), np.nan), np.zeros(len(rows), dtype=bool)
    parts, failures = [slice(0, len(rows))] if len(rows) else [], 0
    while parts and failures < _MOST_FAILURES:
        part = parts.pop(0)
        try:
            with np.errstate(all="ignore"):
                values[part] = run(rows.slice(part.start, part.stop))[:, inputs]
            taken[part] = True
        except Exception:  # each library refuses a value in its own way
            failures, middle = failures + 1, (part.start + part.stop) // 2
            if middle > part.start:
                parts += [slice(part.start, middle), slice(middle, part.stop)]
    return values, taken


class Measured(NamedTuple):
    """Rows, and the inputs that the steps made of them."""

    rows: Table
    codes: Floats
    inputs: Floats

    def take(self, index: Ints) -> Measured:
        return Measured(self.rows.take(index), self.codes[index], self.inputs[index])


class Trial(NamedTuple):
    """The same rows before and after their cells change. Missing, unseen and fixed cells stay."""

    before: Measured
    after: Measured


class Steps:
    """The user's steps, and the rows on which a guess at their structure is checked."""

    def __init__(
        self, input_adapter: InputAdapter, space: FeatureSpace, sample: Table, train: Table
    ) -> None:
        """The steps take all the rows of `sample`, and may refuse some of `train`."""
        self.input_adapter, self.space, self.sample = input_adapter, space, sample
        self.n_inputs = self.run(sample.slice(0, 1)).shape[1]
        self.width = max(self.n_inputs, space.embedding.width, train.n_columns)
        cells = CELLS if runs_own_code(input_adapter.parts.steps) else _CELLS_OF_LIBRARY
        size = min(len(train), _MOST_ROWS, max(2, cells // self.width))
        self._rows = train.take(evenly_spaced(len(train), size))
        self.spans = np.where(
            space.high > space.low, space.high - space.low, abs(space.low).clip(1)
        )
        self._random = np.random.default_rng(0)
        # Numbers that a step may treat specially, as an imputer does its `missing_values`.
        self.markers = np.unique([0.0, *numeric_parameters(input_adapter.parts.steps)])

    def run(self, rows: Table) -> Floats:
        return self.input_adapter.as_numbers(self.space.for_model(rows))

    def measure(self, rows: Table) -> Measured:
        return Measured(rows, self.space.encode(rows), self.run(rows))

    @cached_property
    def training(self) -> Measured:
        inputs, taken = attempt(self.run, self._rows, np.arange(self.n_inputs))
        measured = Measured(self._rows, self.space.encode(self._rows), inputs)
        return measured if taken.all() else measured.take(np.flatnonzero(taken))

    @cached_property
    def dtypes(self) -> list[np.dtype[Any]]:
        first, features = self.sample.slice(0, 1), self.space.features
        if first.dtype is not None:
            return [first.dtype] * len(features)
        return [first.column(feature.columns[0]).dtype for feature in features]

    def held(self, feature: int, values: Floats) -> Floats:
        """The nearest values that a number's training column can hold."""
        dtype, described = self.dtypes[feature], self.space.features[feature]
        if described.whole or described.places is not None:
            values = np.round(values, 0 if described.whole else described.places or 0)
        if dtype.kind in "iu":
            return np.asarray(np.clip(values, *integer_limits(dtype)))
        if dtype.kind == "f" and dtype.itemsize < 8:
            most = float(np.finfo(dtype.name).max)
            return np.asarray(np.clip(values, -most, most).astype(dtype), dtype=np.float64)
        return np.asarray(np.clip(values, 0, 1) if dtype.kind == "b" else values)

    def can_be_blank(self, feature: int) -> bool:
        return bool(self.space.embedding.is_number[feature]) and self.dtypes[feature].kind == "f"

    def changed(self, given: Measured, codes: Floats) -> Table:
        """The rows with these codes, but for their missing and unseen cells."""
        stays = missing_or_unseen(self.space, given.codes) | missing_or_unseen(self.space, codes)
        for at, values in self.space.sentinels.items():
            stays[:, at] |= np.isin(codes[:, at], values)
        changes = Changes.between(given.codes, np.where(stays, given.codes, codes))
        return self.space.decode(given.rows, changes)

    def shuffled(self, n_rows: int) -> Floats:
        """Rows in which each cell comes from a training row of its own."""
        codes = self.training.codes
        picks = self._random.integers(len(codes), size=(n_rows, codes.shape[1]))
        return np.take_along_axis(codes, picks, axis=0)

    def trial(self, before: Measured, codes: Floats) -> Trial:
        """The trial of those rows that the steps take with these codes."""
        rows = self.changed(before, codes)
        inputs, taken = attempt(self.run, rows, np.arange(self.n_inputs))
        after = Measured(rows, self.space.encode(rows), inputs)
        if taken.all():
            return Trial(before, after)
        return Trial(*(each.take(np.flatnonzero(taken)) for each in (before, after)))

    @cached_property
    def trials(self) -> list[Trial]:
        """Training rows that become shuffled rows, or corners of the ranges, or that have a blank.

        An imputer may mix columns in none but the last kind.
        """
        space, n = self.space, len(self.training.codes)
        trials = [self.trial(self.training, self.shuffled(n))]
        n = min(n // 4 + 1, _MADE_UP_ROWS)
        few, corners = self.training.take(np.arange(n)), self.shuffled(n)
        for ends, share in ((space.low, 1 / 3), (space.high, 1 / 2)):
            at_end = (self._random.random(corners.shape) < share) & space.embedding.is_number
            corners = np.where(at_end, ends, corners)
        trials.append(self.trial(few, corners))
        if blankable := [at for at in range(len(space.features)) if self.can_be_blank(at)]:
            blanks = Changes(np.arange(n), np.resize(blankable, n), np.full(n, np.nan))
            try:
                blanked = self.measure(space.decode(few.rows, blanks))
            except Exception:  # then the model takes no such rows either
                return trials
            trials.append(self.trial(blanked, self.shuffled(n)))
        return trials

    def beyond(self) -> Trial:
        """Rows whose numbers all lie past one end of the training range, or on a marker."""
        space, n = self.space, 2 * len(_BEYOND) + len(self.markers)
        numbers = np.flatnonzero(space.embedding.is_number)
        rows = space.decode(
            self.sample.slice(0, 1), Changes(0 * numbers, numbers, space.low[numbers])
        )
        before = self.measure(rows).take(np.zeros(n, dtype=np.intp))
        far = np.outer(_BEYOND, self.spans)
        marks = np.outer(self.markers, np.ones_like(self.spans))
        values = np.vstack([space.low - far, space.high + far, marks])
        codes, alike = before.codes.copy(), defaultdict(list)
        for at in numbers.tolist():
            alike[self.dtypes[at], space.features[at].whole, space.features[at].places].append(at)
        for group in alike.values():
            codes[:, group] = self.held(group[0], values[:, group])
        return Trial(before, self.measure(self.changed(before, codes)))

    def plainly_mixed(self) -> tuple[Measured, Ints]:
        """A few rows, and the inputs whose sum over two rows changes when those swap some cells."""
        n = min(len(self.trials[0].before.codes), _SWAPPED_ROWS)
        first, second = (side.take(np.arange(n)) for side in self.trials[0])
        is_swapped = self._random.random(first.codes.shape) < 0.5
        change = first.inputs + second.inputs
        for one, other in ((first, second), (second, first)):
            rows = self.changed(one, np.where(is_swapped, other.codes, one.codes))
            change -= attempt(self.run, rows, np.arange(self.n_inputs))[0]
        size = np.abs(first.inputs) + np.abs(second.inputs) + np.nanstd(first.inputs, axis=0)
        return first, np.flatnonzero((np.abs(change) > 1e-3 * size).any(axis=0))

    def sources(self, contexts: Measured, inputs: Ints) -> Bools:
        """(features, inputs): whether a change of that feature alone ever moved that input."""
        n, d = contexts.codes.shape
        found = np.zeros((d, len(inputs)), dtype=bool)
        for part in slices(d if len(inputs) else 0, CELLS // (n * self.width)):
            features = np.arange(part.start, part.stop).repeat(n)
            before, rows = contexts.take(np.arange(len(features)) % n), np.arange(len(features))
            codes = before.codes.copy()
            codes[rows, features] = self.shuffled(len(rows))[rows, features]
            values, taken = attempt(self.run, self.changed(before, codes), inputs)
            moved = _have_moved(before.inputs[:, inputs], values) & taken[:, None]
            found[part] = moved.reshape(-1, n, len(inputs)).any(axis=1)
        return found

    def moved_by_others(self, features: Bools, inputs: Ints) -> Iterator[Measured]:
        """Rows in which these inputs move although these features stay."""
        for before, after in self.trials:
            trial = self.trial(before, np.where(features, before.codes, after.codes))
            moved = _have_moved(trial.before.inputs[:, inputs], trial.after.inputs[:, inputs])
            if len(rows := np.flatnonzero(moved.any(axis=1))):
                yield from (each.take(rows) for each in trial)


def _have_moved(first: Floats, second: Floats) -> Bools:
    """Which inputs differ by more than the rounding of a product, which depends on the batch."""
    return ~np.isclose(first, second, rtol=1e-6, atol=1e-12, equal_nan=True)
