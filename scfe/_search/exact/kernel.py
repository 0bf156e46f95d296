"""The arrays that the compiled exact search takes and gives, for each form of model.

src/exact/exact.h describes each field.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from scfe import _forest
from scfe._features.embedding import SLOT
from scfe._features.feature import Changes
from scfe._models.curves import TABLE_CLEARANCE
from scfe._models.form import Form
from scfe._models.network import MODEL_ROUNDING, Network
from scfe._models.trees.model import TreeModel
from scfe._problem.perturbations import perturbed_ends
from scfe._problem.task import Task
from scfe._rows import cells_at, starts_of_runs
from scfe._rules.box import ChoiceList
from scfe._search.exact.measured import Cells, through_steps
from scfe._search.exact.menus import Menus, Options
from scfe._search.gradient.margins import CurveInputs
from scfe._search.separable import SeparableCosts, Shortlist
from scfe._search.trees.kernel import PENDING, contiguous
from scfe._typing import Bools, Floats, Ints

# Work for each thread in one call. Less answers Ctrl-C and the deadline sooner, in more calls.
WORK_PER_CALL = 100_000_000
_LEAST_MARGIN = 1e-9  # that counts as valid, as a share of a network's usual margin
_KERNEL_WORK = 40  # of one unit of a kernel machine: FUNCTION_WORK in src/exact/scorer_state.h
_FAR = 1e30  # stands in for the end of a derived value that is perturbed without bound
# Gradient steps miss more of the best answers on curves, so menus get this many times the budget.
_MORE_WORK = 16


class KernelMenus(NamedTuple):
    max_changes: int
    radius: float
    first: Ints
    counts: Ints
    forced: Ints
    n_leading: Ints
    cost: Floats
    ball_use: Floats
    changes: Ints
    support: Ints
    entry_start: Ints
    entry_index: Ints
    entry_value: Floats
    limit: Floats
    required: Floats
    tolerance: Floats
    budget: Ints
    seeks_proof: Bools
    entry_low: Floats | None
    entry_high: Floats | None
    seeks_nearest: bool
    needs_each: bool


class KeptChoices(NamedTuple):
    slack: float
    costs: Floats
    options: Ints
    progress: Ints
    lower_bounds: Floats


class Scorer(Protocol):
    """A model as the kernel takes it, for the rows of one task."""

    form: Form | None = None  # whose steps the options go through
    required: Floats  # the margin that each row needs
    tolerance: Floats
    thresholds: ChoiceList | None = None  # for each number, those of a forest, or its jumps
    varies: Bools | bool = False  # the numbers whose effect changes between their thresholds
    is_binned: bool = False  # whether `thresholds` make a few wide bins, in which nothing varies
    is_monotonic: bool  # whether each number's best effect is at an end of its box
    work: int  # of scoring one row

    def entries(self, rows: Ints, features: Ints, codes: Floats) -> tuple[Ints, Floats]:
        """The kernel's entries for changed cells: (cells, entries for each)."""

    def choose(self, menus: KernelMenus, kept: KeptChoices, threads: int) -> None:
        """Call the kernel once."""

    def rises(self, may_change: Bools) -> Floats | None:
        """For each row, about how much its margin rises at each of `thresholds`, if known."""
        return None


class NetworkScorer(Scorer):
    varies: Bools | bool = True

    def __init__(self, task: Task, network: Network) -> None:
        folded, spread = network.folded(task.goal), network.spread(task.goal)
        anchor = task.anchor(network)
        self._own, self._soft, self.form = task.codes, folded.soft, network
        embedding = task.objective.embedding
        self._coordinate, self._scale = embedding.coordinate, embedding.scale
        self._first_slot = embedding.first_slot
        self._layers = folded.dense.copy()
        self._sums = network.first_sums(anchor, task.codes, task.goal)
        self.required = (_LEAST_MARGIN + task.requirement.clearance) * spread
        # Aiming deeper would leave too little of a narrow Range.
        self.required = np.minimum(self.required, folded.greatest / 2)
        self.tolerance = MODEL_ROUNDING * (spread + np.abs(self._sums).max(axis=1))
        first, *rest = folded.layers
        self.is_monotonic = network.is_linear and len(first.biases) == 1
        self.work = sum(layer.weights.size for layer in rest) + 4 * len(first.biases)
        kernels = (layer for layer in folded.layers if layer.activation in ("gaussian", "power"))
        self.work += _KERNEL_WORK * sum(len(layer.biases) for layer in kernels)

    def entries(self, rows: Ints, features: Ints, codes: Floats) -> tuple[Ints, Floats]:
        """A number moves its coordinate. A level fills its slot, and empties the old level's."""
        old, slots = cells_at(self._own, rows, features), self._first_slot
        index = self._coordinate.take(features)[:, None]
        value = ((codes - old) / self._scale.take(features))[:, None]
        at = (slots >= 0).take(features).nonzero()[0] if slots.max() >= 0 else rows[:0]
        if len(at):
            index, value = (np.hstack([each, np.zeros_like(each)]) for each in (index, value))
            slots, old = slots.take(features[at]), old[at]
            index[at, 0], index[at, 1] = slots + codes[at], np.where(old >= 0, slots + old, 0)
            value[at, 0], value[at, 1] = SLOT, np.where(old >= 0, -SLOT, 0)
        return index, value

    def choose(self, menus: KernelMenus, kept: KeptChoices, threads: int) -> None:
        _forest.choose_for_network(
            self._layers, self._soft, self._sums, menus, kept, WORK_PER_CALL, threads
        )


class CurvedNetworkScorer(NetworkScorer):
    """The first layer's inputs are the point, then the curves' values, then the mixed inputs."""

    def __init__(self, task: Task, network: Network) -> None:
        super().__init__(task, network)
        preprocessing, folded = network.preprocessing, network.folded(task.goal)
        self._preprocessing, self.is_monotonic = preprocessing, False
        self._curves = [CurveInputs.of(curve, folded.entry) for curve in preprocessing.curves]
        first, biases, activation, leak = self._layers[0]
        weights = [
            first,
            *(each.weights for each in self._curves),
            folded.entry[preprocessing.mixed_inputs],
        ]
        self._starts = np.cumsum([len(each) for each in weights])
        self._layers[0] = np.ascontiguousarray(np.vstack(weights)), biases, activation, leak
        self._is_read: Bools = np.asarray(self._layers[0][0].any(axis=1))
        self.work *= _MORE_WORK
        if any(curve.exact_range[0] == np.inf for curve in preprocessing.curves):
            required = self.required + TABLE_CLEARANCE * network.spread(task.goal)
            self.required = np.minimum(required, folded.greatest / 2)

        jumps: dict[int, Floats] = {}
        for curve in preprocessing.curves:
            if len(curve.jumps):
                jumps[curve.feature] = np.union1d(jumps.get(curve.feature, []), curve.jumps)
        self.thresholds = ChoiceList.of(jumps, task.codes.shape[1]) if jumps else None
        self.varies = ~preprocessing.is_binned
        self.is_binned = not (
            self.varies & preprocessing.space.embedding.is_number & task.rules.movable
        ).any()
        if preprocessing.interactions:  # a mixed column is a number whose coordinate is its input
            mixed, offsets = preprocessing.mixed_inputs, task.anchor(network).own_offsets
            assert offsets is not None
            self._own = np.hstack([task.codes, (preprocessing.intercept + offsets)[:, mixed]])
            self._coordinate = np.append(self._coordinate, self._starts[-2] + np.arange(len(mixed)))
            self._scale = np.append(self._scale, np.ones(len(mixed)))
            self._first_slot = np.append(self._first_slot, np.full(len(mixed), -1))

    def entries(self, rows: Ints, features: Ints, codes: Floats) -> tuple[Ints, Floats]:
        index, value = super().entries(rows, features, codes)
        value *= self._is_read.take(index)  # the kernel follows perturbations of only a few entries
        widths = np.diff(self._starts)[:-1]
        most = np.bincount([each.curve.feature for each in self._curves], widths).max(initial=0)
        more = (0, 0), (0, max(1 + int(most) - index.shape[1], 0))
        index, value = np.pad(index, more), np.pad(value, more)
        used = np.ones(self._own.shape[1], dtype=np.intp)  # a number has one entry so far
        for (curve, _), start, width in zip(self._curves, self._starts, widths, strict=False):
            at = np.flatnonzero(features == curve.feature)
            places = slice(used[curve.feature], used[curve.feature] + width)
            own = self._preprocessing.on_curve(curve, self._own)[rows[at]]
            index[at, places] = start + np.arange(width)
            value[at, places] = curve.at(codes[at]) - own
            used[curve.feature] += width
        return index, value


class TreeScorer(Scorer):
    is_monotonic = False

    def __init__(self, task: Task, model: TreeModel) -> None:
        self._layout, self._trees = model.wide_layout, model.margin_trees(task.goal)
        self._bins, self.form = model.row_bins(task.anchor(model)), model
        if model.preprocessing.interactions:
            # Every row lists its own side at the mixed columns' splits, and so needs no bin there.
            more = (0, 0), (0, len(model.preprocessing.mixed_inputs))
            self._bins = self._bins._replace(own=np.pad(self._bins.own, more, constant_values=-1))
        self.required = model.least_margin(task.requirement.clearance)
        self.tolerance = np.full(len(task), model.leaf_sum.tolerance)
        self.thresholds = model.thresholds
        self.work = int(8 * model.path_length)

    def entries(self, rows: Ints, features: Ints, codes: Floats) -> tuple[Ints, Floats]:
        return features[:, None], self._layout.bins_of(features, codes)[:, None].astype(np.float64)

    def choose(self, menus: KernelMenus, kept: KeptChoices, threads: int) -> None:
        _forest.choose_for_trees(
            self._layout, self._trees, self._bins, menus, kept, WORK_PER_CALL, threads
        )

    def rises(self, may_change: Bools) -> Floats | None:
        if self.thresholds is None:
            return None
        rises = np.zeros((len(self._bins.own), len(self.thresholds.codes)))
        _forest.add_rises(
            self._layout, self._trees, self._bins, may_change, self.thresholds.start, rises
        )
        return rises


class Chosen(NamedTuple):
    """Valid answers, several for some rows, and what the search proved of each row."""

    rows: Ints
    codes: Floats
    costs: Floats
    lower_bounds: Floats  # on the cost of a valid choice; −inf where the search did not finish


class SearchLimits(NamedTuple):
    """What the search is asked for. The arrays have one entry a row."""

    limit: Floats  # only an answer that costs less is of use
    n_leading: Ints  # only one that moves one of this many first blocks is looked for
    budget: int
    shortlist: Shortlist
    needs_each: bool = False  # whether a choice counts only if it needs each of its options
    seeks_proof: Bools | bool = True  # if not, a row with an answer may leave some budget unspent
    seeks_nearest: bool = False  # the choice of highest margin, valid or not


def choose(
    task: Task,
    scorer: Scorer,
    menus: Menus,
    costs: SeparableCosts,
    limits: SearchLimits,
) -> Chosen:
    """The cheapest valid choices of each row that the deadline leaves time for."""
    options, (n, n_blocks) = menus.options, menus.forced.shape
    n_options, totals = len(options.rows), options.totals(task, costs)
    owners = np.repeat(np.arange(n_options), options.n_entries)
    tried = _perturbations(task, options, owners) if task.requirement.tolerance else [options.codes]
    cells = Cells(owners, options.features, tried, np.zeros(n_options, dtype=bool))
    if scorer.form is not None:
        cells = through_steps(task, scorer.form, options.rows, cells)
    entry_start, entry_index, values = _entries(scorer, options.rows, cells)
    low, high = values[1:] or (None, None)
    menu, first = options.rows * n_blocks + options.blocks, np.zeros(n * n_blocks, np.int64)
    starts = starts_of_runs(menu)
    first[menu[starts]] = starts
    arrays = KernelMenus(
        task.rules.max_changes,
        costs.radius,
        first.reshape(n, n_blocks),
        np.bincount(menu, minlength=n * n_blocks).astype(np.int64),
        menus.forced.view(np.uint8),
        limits.n_leading.astype(np.int64),
        np.where(cells.is_refused, np.inf, totals.cost),
        totals.ball_use,
        totals.n_changes,
        totals.support,
        entry_start,
        entry_index,
        values[0],
        contiguous(limits.limit),
        contiguous(scorer.required),
        contiguous(scorer.tolerance),
        np.full(n, limits.budget, dtype=np.int64),
        np.full(n, limits.seeks_proof),
        low,
        high,
        limits.seeks_nearest,
        limits.needs_each,
    )
    size, slack = limits.shortlist
    kept = KeptChoices(
        slack,
        np.full((n, size), np.inf),
        np.full((n, size, n_blocks), -1, dtype=np.int64),
        np.full(n, PENDING, dtype=np.uint8),
        np.full(n, -np.inf),
    )
    n_pending = n
    while n_pending and not task.overdue:
        scorer.choose(arrays, kept, max(1, min(task.threads, n_pending)))
        n_pending = int(np.count_nonzero(kept.progress == PENDING))

    best = kept.costs.min(axis=1, keepdims=True)
    with np.errstate(invalid="ignore"):
        found = np.nonzero((kept.costs < np.inf) & (kept.costs <= best + slack * np.abs(best)))
    codes, taken = task.codes[found[0]], kept.options[found]
    answers, _ = np.nonzero(taken >= 0)
    picked = options.take(taken[taken >= 0])
    codes[answers.repeat(picked.n_entries), picked.features] = picked.codes
    return Chosen(found[0], codes, kept.costs[found], kept.lower_bounds)


def _entries(scorer: Scorer, rows: Ints, cells: Cells) -> tuple[Ints, Ints, list[Floats]]:
    """Where each option's run of entries starts, their inputs, and values as in `Cells.codes`."""
    found = [
        scorer.entries(rows.take(cells.options), cells.columns, codes) for codes in cells.codes
    ]
    index, values = found[0][0], [value.ravel() for _, value in found]
    if len(values) > 1:
        values[1:] = np.minimum(*values[1:]), np.maximum(*values[1:])
    counts = np.bincount(cells.options, minlength=len(rows))
    return np.append(0, counts.cumsum()) * index.shape[1], index.ravel(), values


def _perturbations(task: Task, options: Options, owners: Ints) -> list[Floats]:
    """The cells' codes where every move falls short, and then their least and greatest."""
    rows, features, rules = options.rows[owners], options.features, task.rules
    old = task.codes[rows, features]
    short, far = perturbed_ends(rules, task.requirement.tolerance, features, old, options.codes)
    low, high = np.minimum(short, far), np.maximum(short, far)
    derived = np.flatnonzero(rules.is_derived[features])
    if len(derived):
        chosen, numbers = np.unique(owners[derived], return_inverse=True)
        at = np.flatnonzero(np.isin(owners, chosen))
        before, moved = task.codes[options.rows[chosen]], chosen.searchsorted(owners[at])
        shortest = Changes(moved, features[at], short[at]).applied_to(before)
        lowest = Changes(moved, features[at], low[at]).applied_to(before)
        highest = Changes(moved, features[at], high[at]).applied_to(before)
        places = numbers, features[derived]
        short[derived] = rules.relations.complete(before, shortest)[places]
        spans = rules.relations.spans(before, lowest, highest)
        low[derived], high[derived] = (np.clip(ends[places], -_FAR, _FAR) for ends in spans)
    return [short, low, high]
