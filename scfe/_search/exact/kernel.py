"""The arrays that the compiled exact search takes and gives, for each form of model.

src/exact/exact.h describes each field.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from scfe import _forest
from scfe._features.embedding import SLOT
from scfe._features.feature import Changes
from scfe._models.network import MODEL_ROUNDING, Network
from scfe._models.trees.model import TreeModel
from scfe._problem.perturbations import perturbed_ends
from scfe._problem.task import Task
from scfe._rows import cells_at, ragged, starts_of_runs
from scfe._search.exact.menus import Menus, Options
from scfe._search.separable import SeparableCosts, Shortlist
from scfe._search.trees.kernel import PENDING, contiguous
from scfe._solver.network import ACTIVATIONS
from scfe._tables.table import groups_of
from scfe._typing import Bools, Floats, Ints

# Work for each thread in one call. Less answers Ctrl-C and the deadline sooner, in more calls.
WORK_PER_CALL = 100_000_000
_LEAST_MARGIN = 1e-9  # that counts as valid, as a share of a network's usual margin
_KERNEL_WORK = 40  # of one unit of a kernel machine: FUNCTION_WORK in src/exact/scorer.c
_FAR = 1e30  # stands in for the end of a derived value that is perturbed without bound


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
    entry_low: Floats | None
    entry_high: Floats | None
    seeks_nearest: bool


class KeptChoices(NamedTuple):
    slack: float
    costs: Floats
    options: Ints
    progress: Ints
    lower_bounds: Floats


class Entries(NamedTuple):
    """Each option's run of the kernel's entries."""

    start: Ints
    inputs: Ints
    values: list[Floats]  # and if moves are perturbed, also their least and their greatest
    is_refused: Bools | bool = False  # the options that the model cannot score


class Scorer(Protocol):
    """A model as the kernel takes it, for the rows of one task."""

    required: Floats  # the margin that each row needs
    tolerance: Floats
    thresholds: Mapping[int, Floats]  # for each number, those of a forest, or its jumps
    varies: Bools | bool = False  # the numbers whose effect changes between their thresholds
    is_binned: bool = False  # whether `thresholds` make a few wide bins, in which nothing varies
    is_monotonic: bool  # whether each number's best effect is at an end of its box
    work: int  # of scoring one row

    def entries(self, rows: Ints, features: Ints, codes: Floats) -> tuple[Ints, Floats]:
        """The kernel's entries for changed cells: (cells, entries for each)."""

    def with_mixed(self, options: Options, codes: list[Floats], entries: Entries) -> Entries:
        """Add the entries that depend on several cells. `codes` go with `entries.values`."""
        return entries

    def choose(self, menus: KernelMenus, kept: KeptChoices, threads: int) -> None:
        """Call the kernel once."""


class NetworkScorer(Scorer):
    varies: Bools | bool = True

    def __init__(self, task: Task, network: Network) -> None:
        folded, spread = network.folded(task.goal), network.spread(task.goal)
        anchor = task.anchor(network)
        self._task, self._soft = task, folded.soft
        self._layers = [
            (contiguous(weights), contiguous(biases), ACTIVATIONS.index(activation), leak)
            for weights, biases, activation, leak in folded.layers
        ]
        self._sums = network.first_sums(anchor, task.codes, task.goal)
        self.required = (_LEAST_MARGIN + task.requirement.clearance) * spread
        # Aiming deeper would leave too little of a narrow Range.
        self.required = np.minimum(self.required, folded.greatest / 2)
        self.tolerance = MODEL_ROUNDING * (spread + np.abs(self._sums).max(axis=1))
        self.thresholds: Mapping[int, Floats] = {}
        first, *rest = folded.layers
        self.is_monotonic = network.is_linear and len(first.biases) == 1
        self.work = sum(layer.weights.size for layer in rest) + 4 * len(first.biases)
        kernels = (layer for layer in folded.layers if layer.activation in ("gaussian", "power"))
        self.work += _KERNEL_WORK * sum(len(layer.biases) for layer in kernels)

    def entries(self, rows: Ints, features: Ints, codes: Floats) -> tuple[Ints, Floats]:
        """A number moves its coordinate. A level fills its slot, and empties the old level's."""
        embedding, old = self._task.objective.embedding, cells_at(self._task.codes, rows, features)
        index, value = np.zeros((len(codes), 2), np.int64), np.zeros((len(codes), 2))
        index[:, 0] = embedding.coordinate.take(features)
        value[:, 0] = (codes - old) / embedding.scale.take(features)
        at = (~embedding.is_number).take(features).nonzero()[0]
        if len(at):
            slots, old = embedding.first_slot.take(features[at]), old[at]
            index[at, 0], index[at, 1] = slots + codes[at], np.where(old >= 0, slots + old, 0)
            value[at, 0], value[at, 1] = SLOT, np.where(old >= 0, -SLOT, 0)
        return index, value

    def choose(self, menus: KernelMenus, kept: KeptChoices, threads: int) -> None:
        _forest.choose_for_network(
            self._layers, self._soft, self._sums, menus, kept, WORK_PER_CALL, threads
        )


class TreeScorer(Scorer):
    is_monotonic = False

    def __init__(self, task: Task, model: TreeModel) -> None:
        self._layout, self._trees = model.layout, model.margin_trees(task.goal)
        self._bins = model.row_bins(task.anchor(model))
        self.required = model.least_margin(task.requirement.clearance)
        self.tolerance = np.full(len(task), model.leaf_sum.tolerance)
        numbers = np.flatnonzero(model.preprocessing.space.embedding.is_number).tolist()
        self.thresholds: Mapping[int, Floats] = {
            at: self._layout.bin_high[self._layout.span(at)][:-1] for at in numbers
        }
        self.work = int(8 * model.path_length)

    def entries(self, rows: Ints, features: Ints, codes: Floats) -> tuple[Ints, Floats]:
        bins = np.empty(len(codes))
        for feature, at in groups_of(features):
            bins[at] = self._layout.bins_of(feature, codes[at])
        return features[:, None].astype(np.int64), bins[:, None]

    def choose(self, menus: KernelMenus, kept: KeptChoices, threads: int) -> None:
        _forest.choose_for_trees(
            self._layout, self._trees, self._bins, menus, kept, WORK_PER_CALL, threads
        )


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
    n_options, features = len(options.rows), options.features
    owners = np.repeat(np.arange(n_options), options.n_entries)
    rows, is_own = options.rows[owners], ~task.rules.is_derived[features]

    def totals(values: Floats | Bools) -> Floats:
        return np.asarray(np.bincount(owners, values, n_options), dtype=np.float64)

    ball_use: Floats = np.zeros(n_options)
    if costs.radius < np.inf:
        delta = task.objective.delta(task.codes[rows, features], options.codes, features)
        ball_use = totals(np.abs(delta) ** costs.power * is_own)
    # Under a density, a second choice of the same levels' features may be the better one.
    is_kind = task.objective.embedding.is_category[features] & (not task.objective.is_separable)
    marks = _marks(task.codes.shape[1])[features] * np.where(is_kind, options.codes + 1, is_own)
    entry_start = np.append(0, np.cumsum(options.n_entries)).astype(np.int64)
    entries = _entries(task, scorer, options, owners, entry_start)
    value, low, high = [*entries.values, None, None][:3]
    assert value is not None
    cost = totals(costs.of_cells(task, rows, features, options.codes))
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
        np.where(entries.is_refused, np.inf, cost),
        ball_use,
        totals(is_own).astype(np.int64),
        totals(marks).astype(np.int64),
        entries.start,
        entries.inputs,
        value,
        contiguous(limits.limit),
        contiguous(scorer.required),
        contiguous(scorer.tolerance),
        np.full(n, limits.budget, dtype=np.int64),
        low,
        high,
        limits.seeks_nearest,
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
    runs, places = ragged(options.n_entries[taken[taken >= 0]])
    cells = entry_start[taken[taken >= 0]][runs] + places
    codes[answers[runs], features[cells]] = options.codes[cells]
    return Chosen(found[0], codes, kept.costs[found], kept.lower_bounds)


def _entries(task: Task, scorer: Scorer, options: Options, owners: Ints, starts: Ints) -> Entries:
    tried = _perturbations(task, options, owners) if task.requirement.tolerance else [options.codes]
    found = [scorer.entries(options.rows[owners], options.features, codes) for codes in tried]
    index, values = found[0][0], [value.ravel() for _, value in found]
    if len(values) > 1:
        values[1:] = np.minimum(*values[1:]), np.maximum(*values[1:])
    return scorer.with_mixed(
        options, tried, Entries(starts * index.shape[1], index.ravel(), values)
    )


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


@lru_cache(maxsize=16)
def _marks(n_features: int) -> Floats:
    """A random whole number for each feature. Their sum over an answer's features is its hash."""
    return np.random.default_rng(0).integers(1, 1 << 30, n_features).astype(np.float64)
