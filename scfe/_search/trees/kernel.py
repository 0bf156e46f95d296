"""The arrays that the compiled search takes and gives, and the call to it.

src/trees/forest.h describes each field.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scfe import _forest
from scfe._memo import Memo
from scfe._models.trees.model import TreeModel
from scfe._models.trees.scores import MarginTrees
from scfe._problem.task import Task
from scfe._search.separable import SeparableCosts, Shortlist
from scfe._typing import Bools, Floats, Ints

FIXED, FREE, FORCED = 0, 1, 2
PENDING, _EXHAUSTED = 0, 2

# A row's budget is the nodes that this many predictions visit, kept within a range. A larger one
# finds and proves more of the best answers, and makes the hard rows slower.
_EXACT_PREDICTIONS, _EXACT_RANGE = 4000, (3_000_000, 8_000_000)
_IMPROVE_PREDICTIONS, _IMPROVE_RANGE = 100, (60_000, 1_500_000)
_MANY_PREDICTIONS, _MANY_RANGE = 3000, (100_000, 5_000_000)
# The share of the first that oblivious trees get, to prove that no number of changes is enough.
# Nearly every leaf of theirs is within reach, so their bounds are loose, and more proves few rows.
_OBLIVIOUS_SHARE = 0.25
# Nodes for each thread in one call. Fewer answers Ctrl-C and the deadline sooner, in more calls.
_NODES_PER_CALL = 3_000_000
# Starting points for rows that greedy steps cannot solve. More are nearer, and slower to sort.
_MOST_TARGET_ROWS = 256


class KernelRows(NamedTuple):
    """A task's rows and their legal inputs: the fields of `Batch` other than the costs."""

    max_changes: int
    grids: Floats
    codes: Floats
    lower: Floats
    upper: Floats
    states: Ints
    own: Ints
    unbinned_index: Ints
    unbinned_sides: Ints
    choice_start: Ints
    choice_bin: Ints
    choice_code: Floats
    target_bins: Ints
    required_margin: Floats
    ceilings: Floats

    @classmethod
    def of(cls, model: TreeModel, task: Task, required_margin: Floats, memo: Memo) -> KernelRows:
        """`memo` keeps what is the same for other rows of this model."""
        box, objective = task.box, task.objective
        embedding, max_changes = objective.embedding, task.rules.max_changes
        scale = np.where(embedding.is_category, 0, embedding.scale)
        tolerances = task.requirement.tolerance * task.rules.is_perturbable
        grids = [box.grid.numerator, box.grid.denominator, scale, tolerances, task.rules.whole]
        states = np.where(box.forced, FORCED, np.where(box.movable, FREE, FIXED))

        choice_bins = memo.get(box.domain, _choice_bins, model, box.choices)
        targets = task.target_rows[:: max(1, -(-len(task.target_rows) // _MOST_TARGET_ROWS))]
        return cls(
            max_changes,
            contiguous(np.column_stack(grids)),
            contiguous(task.codes),
            contiguous(box.lower),
            contiguous(box.upper),
            np.ascontiguousarray(states, dtype=np.uint8),
            *model.row_bins(task.anchor(model)),
            box.choice_list.start,
            choice_bins,
            box.choice_list.codes,
            model.bins(targets),
            contiguous(required_margin),
            np.full(len(task), np.inf),
        )

    def take(self, index: Ints) -> KernelRows:
        by_row = ("codes", "lower", "upper", "states", "own", "unbinned_index")
        names = *by_row, "required_margin", "ceilings"
        return self._replace(**{name: getattr(self, name)[index] for name in names})


def _choice_bins(model: TreeModel, choices: dict[int, Floats]) -> Ints:
    bins = [model.layout.bins_of(at, choices[at]) for at in sorted(choices)]
    return np.concatenate([np.zeros(0, np.int64), *bins], dtype=np.int64)


def contiguous(array: Floats) -> Floats:
    return np.ascontiguousarray(array, dtype=np.float64)


class NodeBudget(NamedTuple):
    """The kernel's `Budget`."""

    exact: int
    proof: int
    improve: int
    many: int
    per_call: int
    threads: int

    @classmethod
    def of(cls, model: TreeModel, effort: float, threads: int) -> NodeBudget:
        length = model.path_length
        exact = np.clip(_EXACT_PREDICTIONS * length, *_EXACT_RANGE)
        improve = np.clip(_IMPROVE_PREDICTIONS * length, *_IMPROVE_RANGE)
        proof = exact * (_OBLIVIOUS_SHARE if model.is_oblivious else 1)
        many = np.clip(_MANY_PREDICTIONS * length, *_MANY_RANGE)
        exact, proof, improve, many = (
            int(effort * nodes) for nodes in (exact, proof, improve, many)
        )
        return cls(exact, proof, improve, many, _NODES_PER_CALL, threads)


class KeptRows(NamedTuple):
    """Each row's shortlist of valid answers, and what the search proved."""

    slack: float
    costs: Floats
    bins: Ints
    codes: Floats
    progress: Ints
    lower_bounds: Floats  # on the cost of a valid row; −inf where nothing is known

    @property
    def none_exists(self) -> Bools:
        return np.asarray((self.progress == _EXHAUSTED) & np.isinf(self.costs).all(axis=1))


def run_kernel(
    model: TreeModel,
    trees: MarginTrees,
    task: Task,
    inputs: KernelRows,
    costs: SeparableCosts,
    shortlist: Shortlist,
) -> KeptRows:
    """Search each row that the deadline leaves time for."""
    n, d = inputs.codes.shape
    kept = KeptRows(
        shortlist.slack,
        np.full((n, shortlist.size), np.inf),
        np.empty((n, shortlist.size, d), dtype=np.int64),
        np.empty((n, shortlist.size, d)),
        np.full(n, PENDING, dtype=np.uint8),
        np.full(n, -np.inf),
    )
    while not task.overdue:
        pending = int((kept.progress == PENDING).sum())
        if not pending:
            break
        budget = NodeBudget.of(model, task.effort, max(1, min(task.threads, pending)))
        _forest.search(model.layout, trees, inputs, costs, budget, kept)
    return kept
