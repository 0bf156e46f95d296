"""The exact search's forms of a model whose steps bend or mix columns.

A curve's entries come from its table. A mixture's features form a block, and the steps themselves
give its inputs for each of that block's options.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scfe._features.feature import Changes
from scfe._models.fold import Fold
from scfe._models.probing import CELLS, attempt
from scfe._models.trees.model import TreeModel
from scfe._problem.task import Task
from scfe._rows import slices
from scfe._search.exact.kernel import Entries, NetworkForm, TreeForm
from scfe._search.exact.menus import Options
from scfe._search.exact.values import ragged
from scfe._search.gradient.curves import TABLE_CLEARANCE
from scfe._search.gradient.margins import NetworkMargin
from scfe._typing import Bools, Floats, Ints


class _Mixed(NamedTuple):
    """The mixed inputs that options move, by option."""

    options: Ints
    inputs: Ints  # positions in `Fold.mixed_inputs`
    values: Floats
    is_refused: Bools  # for each option: whether the steps failed on its row


def _mixed_inputs(task: Task, fold: Fold, options: Options) -> _Mixed:
    n_options, inputs = len(options.rows), fold.mixed_inputs
    owners, moves = np.repeat(np.arange(n_options), options.n_entries), []
    for mixture in fold.mixtures:
        touches = np.bincount(owners, np.isin(options.features, mixture.features), n_options) > 0
        moves += [touches] * len(mixture.inputs)
    is_moved, starts = np.column_stack(moves), np.cumsum(options.n_entries) - options.n_entries
    values, is_refused = np.zeros(is_moved.shape), np.zeros(n_options, dtype=bool)
    asked = np.flatnonzero(is_moved.any(axis=1))
    for part in slices(len(asked), CELLS // max(fold.n_inputs, task.rows.n_columns)):
        at = asked[part]
        runs, places = ragged(options.n_entries[at])
        cells = starts[at][runs] + places
        changes = Changes(runs, options.features[cells], options.codes[cells])
        rows = fold.space.decode(task.rows.take(options.rows[at]), changes)
        values[at], taken = attempt(fold.input_adapter, fold.space, rows, inputs)
        is_refused[at] = ~taken
    return _Mixed(*np.nonzero(is_moved), values[is_moved], is_refused)


def _with_more(entries: Entries, mixed: _Mixed, index: Ints, value: Floats) -> Entries:
    """The entries, with one more for each of `mixed`."""
    ends, n_more = entries.start[mixed.options + 1], np.bincount(mixed.options + 1, minlength=1)
    start = entries.start + np.cumsum(np.pad(n_more, (0, len(entries.start) - len(n_more))))
    index, value = np.insert(entries.index, ends, index), np.insert(entries.value, ends, value)
    return Entries(start, index, value, mixed.is_refused)


class CurvedNetworkForm(NetworkForm):
    """The first layer's inputs are the point, then the curves' values, then the mixed inputs."""

    def __init__(self, task: Task, margin: NetworkMargin, fold: Fold, spread: float) -> None:
        super().__init__(task, margin, fold, spread)
        self._fold, self._curves, self.is_monotonic = fold, margin.curves, False
        first, *rest = self._layers[0]
        weights = [first, *(each.weights for each in self._curves), margin.mixed_weights]
        self._starts = np.cumsum([len(each) for each in weights])
        self._layers[0] = np.ascontiguousarray(np.vstack(weights)), *rest
        for curve, weights_on_it in self._curves:
            self._sums += np.einsum("ij,jk->ik", fold.on_curve(curve, task.codes), weights_on_it)
        self.tolerance = self.rounding(spread)
        if any(curve.exact_range[0] == np.inf for curve in fold.curves):
            deepest = np.inf if margin.has_rivals else margin.greatest / 2
            self.required = np.minimum(self.required + TABLE_CLEARANCE * spread, deepest)

        jumps: dict[int, Floats] = {}
        for curve in fold.curves:
            if len(curve.jumps):
                jumps[curve.feature] = np.union1d(jumps.get(curve.feature, []), curve.jumps)
        self.thresholds, self.varies = jumps, ~fold.is_binned
        self._mixed = fold.transform(task.rows)[:, fold.mixed_inputs] if fold.mixtures else None

    def cell_entries(self, rows: Ints, features: Ints, codes: Floats) -> tuple[Ints, Floats]:
        index, value = super().cell_entries(rows, features, codes)
        widths = np.diff(self._starts)[:-1]
        used = np.ones(self._task.codes.shape[1], dtype=np.intp)  # a number has one entry so far
        most = np.bincount([each.curve.feature for each in self._curves], widths).max(initial=0)
        more = (0, 0), (0, max(int(most) - 1, 0))
        index, value = np.pad(index, more), np.pad(value, more)
        for (curve, _), start, width in zip(self._curves, self._starts, widths, strict=False):
            at = np.flatnonzero(features == curve.feature)
            places = slice(used[curve.feature], used[curve.feature] + width)
            own = self._fold.on_curve(curve, self._task.codes)[rows[at]]
            index[at, places], value[at, places] = (
                start + np.arange(width),
                curve.at(codes[at]) - own,
            )
            used[curve.feature] += width
        return index, value

    def entries(self, options: Options) -> Entries:
        entries = super().entries(options)
        if self._mixed is None:
            return entries
        mixed = _mixed_inputs(self._task, self._fold, options)
        with np.errstate(invalid="ignore"):
            moves = mixed.values - self._mixed[options.rows[mixed.options], mixed.inputs]
        mixed.is_refused[mixed.options[~np.isfinite(moves)]] = True
        moves = np.where(np.isfinite(moves), moves, 0)
        return _with_more(entries, mixed, self._starts[-2] + mixed.inputs, moves)


class MixedTreeForm(TreeForm):
    """Each mixed input is one more feature of the forest, with bins of its own values."""

    def __init__(self, task: Task, model: TreeModel) -> None:
        super().__init__(task, model)
        assert model.mixed is not None
        self._task, self._fold, self._mixed = task, model.fold, model.mixed
        self._layout, own = model.mixed.layout, self._bins.own
        # Every row lists its own side at these inputs' splits, and so needs no bin there.
        own = np.insert(own, [-1] * len(model.fold.mixed_inputs), -1, axis=1)
        self._bins = self._bins._replace(own=np.ascontiguousarray(own))

    def entries(self, options: Options) -> Entries:
        mixed = _mixed_inputs(self._task, self._fold, options)
        bins = self._mixed.bins_of(mixed.inputs, mixed.values)
        features = self._task.codes.shape[1] + mixed.inputs
        return _with_more(super().entries(options), mixed, features, bins.astype(np.float64))
