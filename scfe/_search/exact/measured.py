"""The exact search's forms of a model whose steps bend or mix columns.

A curve's entries come from its table. An interaction's features form a block, and the steps
themselves give its inputs for each of that block's options.
"""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np

from scfe._features.feature import Changes
from scfe._models.network import Network
from scfe._models.preprocessing import Preprocessing
from scfe._models.probing import CELLS, attempt
from scfe._models.trees.model import TreeModel
from scfe._problem.task import Task
from scfe._rows import ragged, slices
from scfe._search.exact.kernel import Entries, NetworkScorer, TreeScorer
from scfe._search.exact.menus import Options
from scfe._search.gradient.margins import TABLE_CLEARANCE, CurveInputs
from scfe._tables.table import groups_of
from scfe._typing import Bools, Floats, Ints

# Gradient steps miss more of the best answers on curves, so menus get this many times the budget.
_MORE_WORK = 16


class _Mixed(NamedTuple):
    """The mixed inputs that options move, by option."""

    options: Ints
    inputs: Ints  # positions in `Preprocessing.mixed_inputs`
    values: list[Floats]  # at `codes[0]`, and then at each corner of the perturbations
    is_refused: Bools  # for each option: whether the steps failed on its row


def _mixed_inputs(
    task: Task, preprocessing: Preprocessing, options: Options, codes: list[Floats]
) -> _Mixed:
    n_options, inputs = len(options.rows), preprocessing.mixed_inputs
    owners, moves = np.repeat(np.arange(n_options), options.n_entries), []
    place = np.zeros(task.codes.shape[1], dtype=np.intp)  # of each feature in its interaction
    for interaction in preprocessing.interactions:
        touches = (
            np.bincount(owners, np.isin(options.features, interaction.features), n_options) > 0
        )
        moves += [touches] * len(interaction.inputs)
        place[interaction.features] = np.arange(len(interaction.features))
    tried = codes[:1]
    for corner in product((0, 1), repeat=place.max() + 1) if len(codes) > 1 else ():
        tried.append(np.where(np.array(corner)[place[options.features]], codes[2], codes[1]))

    is_moved, starts = np.column_stack(moves), np.cumsum(options.n_entries) - options.n_entries
    values, is_refused = np.zeros((len(tried), *is_moved.shape)), np.zeros(n_options, dtype=bool)
    asked = np.flatnonzero(is_moved.any(axis=1))
    for part in slices(len(asked), CELLS // max(preprocessing.n_inputs, task.rows.n_columns)):
        at = asked[part]
        runs, places = ragged(options.n_entries[at])
        cells, rows = starts[at][runs] + places, task.rows.take(options.rows[at])
        for found, each in zip(values, tried, strict=True):
            changed = preprocessing.space.decode(
                rows, Changes(runs, options.features[cells], each[cells])
            )
            found[at], taken = attempt(preprocessing.transform, changed, inputs)
            # Many failures end an attempt, and one row's must not cost another row its options.
            left = np.flatnonzero(~taken & ~is_refused[at])
            for _, own in groups_of(options.rows[at[left]]) if len(left) else ():
                again = left[own]
                found[at[again]], taken[again] = attempt(
                    preprocessing.transform, changed.take(again), inputs
                )
            is_refused[at] |= ~taken
    owners, moved = np.nonzero(is_moved)
    return _Mixed(owners, moved, list(values[:, is_moved]), is_refused)


def _with_more(entries: Entries, mixed: _Mixed, inputs: Ints, values: list[Floats]) -> Entries:
    """The entries, with one more for each of `mixed`."""
    if len(values) > 1:
        values = [values[0], np.min(values, axis=0), np.max(values, axis=0)]
    ends = entries.start[mixed.options + 1]
    start = entries.start + np.cumsum(np.bincount(mixed.options + 1, minlength=len(entries.start)))
    values = [np.insert(old, ends, new) for old, new in zip(entries.values, values, strict=True)]
    return Entries(
        start,
        np.insert(entries.inputs, ends, inputs),
        values,
        mixed.is_refused | entries.is_refused,
    )


def _within_tables(
    preprocessing: Preprocessing, options: Options, codes: list[Floats], entries: Entries
) -> Entries:
    """Refuse a move, or a perturbation, to where a curve ends because the steps fail there."""
    low, high = np.full((2, len(preprocessing.space.features)), [[-np.inf], [np.inf]])
    for at, knots in ((curve.feature, curve.knots) for curve in preprocessing.curves):
        low[at], high[at] = max(low[at], knots[0]), min(high[at], knots[-1])
    low, high = low[options.features], high[options.features]
    is_outside = np.any([(each < low) | (each > high) for each in codes], axis=0)
    owners = np.repeat(np.arange(len(options.rows)), options.n_entries)
    return entries._replace(is_refused=np.bincount(owners, is_outside, len(options.rows)) > 0)


class CurvedNetworkScorer(NetworkScorer):
    """The first layer's inputs are the point, then the curves' values, then the mixed inputs."""

    def __init__(self, task: Task, network: Network) -> None:
        super().__init__(task, network)
        preprocessing, folded, spread = (
            network.preprocessing,
            network.folded(task.goal),
            network.spread(task.goal),
        )
        self._assembled, self.is_monotonic = preprocessing, False
        self._curves = [CurveInputs.of(curve, folded.entry) for curve in preprocessing.curves]
        first, biases, activation, leak = self._layers[0]
        weights = [
            first,
            *(each.weights for each in self._curves),
            folded.entry[preprocessing.mixed_inputs],
        ]
        self._is_read: Bools = np.asarray(first.any(axis=1))
        self._starts = np.cumsum([len(each) for each in weights])
        self._layers[0] = np.ascontiguousarray(np.vstack(weights)), biases, activation, leak
        self.work *= _MORE_WORK
        if any(curve.exact_range[0] == np.inf for curve in preprocessing.curves):
            self.required = np.minimum(
                self.required + TABLE_CLEARANCE * spread, folded.greatest / 2
            )

        jumps: dict[int, Floats] = {}
        for curve in preprocessing.curves:
            if len(curve.jumps):
                jumps[curve.feature] = np.union1d(jumps.get(curve.feature, []), curve.jumps)
        self.thresholds, self.varies = jumps, ~preprocessing.is_binned
        self.is_binned = not (
            self.varies & preprocessing.space.embedding.is_number & task.rules.movable
        ).any()
        self._mixed: Floats | None = None
        if preprocessing.interactions:
            inputs, index = task.once(
                preprocessing.interactions, lambda rows, _: preprocessing.transform(rows)
            )
            self._mixed = inputs[np.ix_(index, preprocessing.mixed_inputs)]

    def entries(self, rows: Ints, features: Ints, codes: Floats) -> tuple[Ints, Floats]:
        index, value = super().entries(rows, features, codes)
        value *= self._is_read[index]  # the kernel follows the perturbations of only a few entries
        widths = np.diff(self._starts)[:-1]
        used = np.ones(self._task.codes.shape[1], dtype=np.intp)  # a number has one entry so far
        most = np.bincount([each.curve.feature for each in self._curves], widths).max(initial=0)
        more = (0, 0), (0, max(int(most) - 1, 0))
        index, value = np.pad(index, more), np.pad(value, more)
        for (curve, _), start, width in zip(self._curves, self._starts, widths, strict=False):
            at = np.flatnonzero(features == curve.feature)
            places = slice(used[curve.feature], used[curve.feature] + width)
            own = self._assembled.on_curve(curve, self._task.codes)[rows[at]]
            index[at, places], value[at, places] = (
                start + np.arange(width),
                curve.at(codes[at]) - own,
            )
            used[curve.feature] += width
        return index, value

    def with_mixed(self, options: Options, codes: list[Floats], entries: Entries) -> Entries:
        entries = _within_tables(self._assembled, options, codes, entries)
        if self._mixed is None:
            return entries
        mixed = _mixed_inputs(self._task, self._assembled, options, codes)
        with np.errstate(invalid="ignore"):
            moves = np.array(mixed.values) - self._mixed[options.rows[mixed.options], mixed.inputs]
        mixed.is_refused[mixed.options[~np.isfinite(moves).all(axis=0)]] = True
        moves[~np.isfinite(moves)] = 0
        return _with_more(entries, mixed, self._starts[-2] + mixed.inputs, list(moves))


class CurvedTreeScorer(TreeScorer):
    """Each mixed input is one more feature of the forest, with bins of its own values."""

    def __init__(self, task: Task, model: TreeModel) -> None:
        super().__init__(task, model)
        self._task, self._assembled, self._mixed = task, model.preprocessing, model.mixed
        if model.mixed is None:
            return
        self._layout, own = model.mixed.layout, self._bins.own
        # Every row lists its own side at these inputs' splits, and so needs no bin there.
        own = np.insert(own, [-1] * len(model.preprocessing.mixed_inputs), -1, axis=1)
        self._bins = self._bins._replace(own=np.ascontiguousarray(own))

    def with_mixed(self, options: Options, codes: list[Floats], entries: Entries) -> Entries:
        entries = _within_tables(self._assembled, options, codes, entries)
        if self._mixed is None:
            return entries
        mixed = _mixed_inputs(self._task, self._assembled, options, codes)
        bins: list[Floats] = [
            self._mixed.bins_of(mixed.inputs, each).astype(np.float64) for each in mixed.values
        ]
        return _with_more(entries, mixed, self._task.codes.shape[1] + mixed.inputs, bins)
