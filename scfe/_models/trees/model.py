"""A tree ensemble, compiled for one feature space."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from scfe import _codes
from scfe._goal import Goal
from scfe._memo import Memo
from scfe._models.adapter import LibraryTrees
from scfe._models.agreement import Judged
from scfe._models.fold import Fold
from scfe._models.head import Decision, Head
from scfe._models.libraries import read_trees
from scfe._models.probing import Prober, probing
from scfe._models.trees.ensemble import Ensemble, Splits
from scfe._models.trees.layout import Layout, MixedLayout, lay_out, with_sums_mixed
from scfe._models.trees.scores import LeafSum, MarginTrees
from scfe._rows import slices
from scfe._tables.table import Table
from scfe._typing import Bools, Floats, Ints

_SIDES_AT_ONCE = 4_000_000  # rows × splits in a block: more is quicker, and takes more memory


class RowBins(NamedTuple):
    """Rows' bins. A missing or unseen value has none, so its side at each split is listed."""

    own: Ints  # (n, d + 1) bins, −1 where there is none
    unbinned_index: Ints  # for a row with a −1, its row of `unbinned_sides`
    unbinned_sides: Ints  # (rows with a −1, splits)

    @classmethod
    def of(cls, own: Ints, unbinned_sides: Ints) -> RowBins:
        """A row with any −1 has one in its last column too. Those rows' sides come in order."""
        is_unbinned = own[:, -1] < 0
        index = np.where(is_unbinned, np.cumsum(is_unbinned, dtype=np.int64) - 1, 0)
        return cls(np.ascontiguousarray(own), index, unbinned_sides)


@dataclass(frozen=True)
class TreeModel:
    """Made by `compile_trees`."""

    fold: Fold
    ensemble: Ensemble
    layout: Layout
    leaf_sum: LeafSum
    absent_is_missing: bool = False  # as in `LibraryTrees`
    mixed: MixedLayout | None = None  # for a search that moves the features of an interaction
    checked: Judged | None = None  # the rows on which it agreed with the model
    is_exact: bool = True  # False if it only approximates the model, and so proves nothing
    clause: str = ""  # as in `LibraryTrees`
    _margin_trees: Memo = field(default_factory=Memo, init=False, repr=False)

    @property
    def head(self) -> Head:
        return self.leaf_sum.head

    def with_head(self, head: Head) -> TreeModel:
        return replace(self, leaf_sum=self.leaf_sum.with_head(head))

    @property
    def readers(self) -> list[tuple[Splits, int]]:
        """Each estimator's splits, and how many of the fold's inputs it takes."""
        return [(self.ensemble.splits, self.fold.n_inputs)]

    @property
    def n_trees(self) -> int:
        return len(self.ensemble.roots)

    @property
    def n_leaves(self) -> int:
        return len(self.layout.nodes) + self.n_trees

    @property
    def path_length(self) -> float:
        """The mean number of nodes that a row visits, over all the trees."""
        return self.ensemble.path_length

    @property
    def rows_at_once(self) -> int:
        """How many rows can have a side at every split in bounded memory."""
        return max(1, _SIDES_AT_ONCE // (len(self.layout.splits) + self.n_trees))

    def margin_trees(self, goal: Goal) -> MarginTrees:
        """`LeafSum.margin_trees`, kept for the next search."""
        return self._margin_trees.get(goal, self.leaf_sum.margin_trees, goal)

    def is_exact_for(self, rows: Table) -> bool:
        """Not if the library reads these rows' zeros otherwise than the training rows'."""
        differs = self.absent_is_missing and self.fold.space.reads_zeros_otherwise(rows)
        return self.is_exact and not differs

    def bins(self, codes: Floats) -> Ints:
        """The bin of each code, or −1."""
        return _codes.bins(codes, self.layout.bin_start, self.layout.bin_low, self.layout.bin_high)

    def locate(self, rows: Table, codes: Floats, own_numbers: bool = False) -> RowBins:
        # The edges of a whole number are exact only for whole values.
        bins = np.where(self.fold.space.whole & (codes != np.rint(codes)), -1, self.bins(codes))
        given = self._inputs_as_given(rows) if own_numbers else None
        if given is not None:
            self._unbin_misplaced(bins, given)
        is_unbinned = (bins < 0).any(axis=1) | (self.fold.has_fixed_columns or bool(self.mixed))
        own = np.column_stack([bins, np.where(is_unbinned, -1, self.layout.bin_start[-2])])
        splits = self.ensemble.splits
        unbinned_sides = np.zeros((int(is_unbinned.sum()), len(splits)), dtype=np.uint8)
        if len(unbinned_sides):
            which = np.flatnonzero(own.min(axis=0)[self.layout.splits[:, 0]] < 0)
            at = np.flatnonzero(is_unbinned)
            inputs = self.fold.transform(rows.take(at)) if given is None else given[at]
            unbinned_sides[:, which] = splits.go_right(inputs, which)
        return RowBins.of(own, unbinned_sides)

    def _inputs_as_given(self, rows: Table) -> Floats | None:
        """The rows' inputs, or None if the edges, found in the training dtypes, hold for them."""
        space = self.fold.space
        table = space.for_model(rows, own_numbers=True)
        if space.has_training_dtypes(table) and not space.decimals:
            return None
        return self.fold.input_adapter.as_numbers(table)

    def _unbin_misplaced(self, bins: Ints, inputs: Floats) -> None:
        """In another dtype, the steps can round a value to the other side of a threshold."""
        features = self.layout.splits[:, 0]
        which = np.flatnonzero(features < bins.shape[1])
        padded = np.column_stack([bins, np.full(len(bins), self.layout.bin_start[-2])])
        real = self.ensemble.splits.go_right(inputs, which)
        rows, splits = np.nonzero(self.layout.go_right(padded)[:, which] != real)
        bins[rows, features[which[splits]]] = -1

    def sides(self, located: RowBins, at: Ints) -> Bools:
        """Whether some of the located rows go right at each split."""
        own = located.own[at]
        sides, is_unbinned = self.layout.go_right(own), own[:, -1] < 0
        has_no_bin = (own[is_unbinned] < 0)[:, self.layout.splits[:, 0]]
        listed = located.unbinned_sides[located.unbinned_index[at[is_unbinned]]]
        sides[is_unbinned] = np.where(has_no_bin, listed, sides[is_unbinned])
        return sides

    def margin(self, rows: Table, goal: Goal) -> Floats:
        """Each row's margin as the search sees it: positive where the goal is met."""
        return self.leaf_sum.margin_trees(goal).margin(self.leaves_reached(rows))

    def leaves_reached(self, rows: Table) -> Ints:
        """Each row's leaf in each tree, found by its bins."""
        reached = np.empty((len(rows), len(self.ensemble.roots)), dtype=np.int64)
        for block in slices(len(rows), self.rows_at_once):
            part = rows.slice(block.start, block.stop)
            located = self.locate(part, self.fold.space.encode(part, block.start))
            reached[block] = self.ensemble.leaves_reached(self.sides(located, np.arange(len(part))))
        return reached


def compile_trees(estimator: Any, fold: Fold, train: Table, decision: Decision | None) -> TreeModel:
    """Restate an estimator's trees, or `LibraryTrees`, on the features. Or raise NotCompilable."""
    library_trees = estimator if isinstance(estimator, LibraryTrees) else read_trees(estimator)
    prober = Prober(fold.transform, fold.space, train, fold.base_codes)
    if library_trees.absent_is_missing and _reaches_as_sparse(fold, prober.base):
        library_trees = replace(library_trees, blanks=tuple({*library_trees.blanks, 0.0}))
    ensemble = Ensemble.of(library_trees)
    fold = with_sums_mixed(fold, ensemble.splits)
    with probing():
        layout = lay_out(ensemble, fold, prober)
    mixed = MixedLayout.of(layout, fold, [(ensemble.splits, fold.n_inputs)])
    leaf_sum = LeafSum(library_trees, ensemble, decision or library_trees.decision)
    trees = TreeModel(fold, ensemble, layout, leaf_sum, library_trees.absent_is_missing, mixed)
    return replace(trees, is_exact=library_trees.is_exact, clause=library_trees.clause)


def _reaches_as_sparse(fold: Fold, rows: Table) -> bool:
    return bool(sparse.issparse(fold.input_adapter.for_estimator(fold.space.for_model(rows))))
