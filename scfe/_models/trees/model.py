"""The form of a tree ensemble: sums of leaves, on the bins of one feature space."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import sparse

from scfe import _forest
from scfe._features.feature import Changes, differs
from scfe._goal import Goal
from scfe._models.adapter import LibraryTrees
from scfe._models.form import Anchor, Boxes, Can, Form
from scfe._models.head import Decision, Head, Layer
from scfe._models.libraries import read_trees
from scfe._models.preprocessing import Preprocessing
from scfe._models.probing import Prober, probing
from scfe._models.trees.ensemble import Ensemble, Splits
from scfe._models.trees.layout import Layout, lay_out, united, with_mixed_columns, with_sums_mixed
from scfe._models.trees.scores import LeafSum, MarginTrees
from scfe._rows import slices
from scfe._rules.box import ChoiceList
from scfe._tables.table import Table
from scfe._typing import Bools, Floats, Ints

_SIDES_AT_ONCE = 4_000_000  # rows × splits in a block: more is quicker, and takes more memory
_NODES_PER_CALL = 50_000_000  # fewer answers Ctrl-C sooner, in more calls
_MOST_BOXES = 2000  # into which `holds` cuts one. More proves more, and takes longer to give up
_USUAL_BOXES = 100  # for one row, by which a call's size is set


class RowBins(NamedTuple):
    """Rows' bins. A missing or unseen value has none, so its side at each split is listed."""

    own: Ints  # (n, d + 1) bins, −1 where there is none. A row with any −1 has one in its last
    unbinned_index: Ints  # for a row with a −1, its row of `unbinned_sides`
    unbinned_sides: Ints  # (rows with a −1, splits)


@dataclass(frozen=True, kw_only=True)
class TreeModel(Form):
    """Made by `compile_trees`, or by joining such forms."""

    head: Head
    layout: Layout
    leaf_sum: LeafSum
    # Each estimator's splits, and how many of the preprocessing's inputs it takes.
    readers: tuple[tuple[Splits, int], ...]
    wide_layout: Layout  # `with_mixed_columns`, for a search that gives them values
    path_length: float  # the mean number of nodes that a row visits, over all the trees
    absent_is_missing: bool  # this and the next two are as in `LibraryTrees`
    is_oblivious: bool
    clause: str

    @property
    def abilities(self) -> Can:
        return self._abilities_of_copy | Can.BINS

    @property
    def rows_at_once(self) -> int:
        """How many rows can have a side at every split in bounded memory."""
        return max(1, _SIDES_AT_ONCE // (len(self.layout.splits) + len(self.leaf_sum.trees)))

    def margin_trees(self, goal: Goal) -> MarginTrees:
        """`LeafSum.margin_trees`, kept for the next search."""
        return self._memo.get(goal, self.leaf_sum.margin_trees, self.head, goal)

    def spread(self, goal: Goal) -> float:
        return self.leaf_sum.spread

    def least_margin(self, clearance: Floats) -> Floats:
        """The margin that a row settles for if no leaves give its whole clearance.

        On an exact form, a clearance only has to outweigh the library's rounding.
        """
        if self.is_exact:
            return self.leaf_sum.least_margin(clearance)
        return clearance * self.leaf_sum.spread

    def bins(self, codes: Floats) -> Ints:
        """The bin of each code, or −1."""
        return self.layout.bins_of(np.arange(codes.shape[1]), codes)

    def anchor(self, rows: Table, codes: Floats, keep_input_dtypes: bool = False) -> Anchor:
        bins = np.full((len(codes), codes.shape[1] + 1), self.layout.bin_start[-2])
        bins[:, :-1] = np.where(self._is_fraction(codes), -1, self.bins(codes))
        given = self._inputs_as_given(rows) if keep_input_dtypes else None
        if given is not None:
            for part in slices(len(codes), self.rows_at_once):
                self._unbin_misplaced(bins[part], given[part])
        has_other_inputs = self.preprocessing.has_fixed_columns or self.preprocessing.is_mixed.any()
        unbinned = np.flatnonzero((bins < 0).any(axis=1) | has_other_inputs)
        bins[unbinned, -1] = -1
        places = np.zeros(len(codes), dtype=np.int64)
        places[unbinned] = np.arange(len(unbinned))
        inputs: Floats = np.empty((0, self.preprocessing.n_inputs))
        if len(unbinned):
            inputs = (
                self.preprocessing.transform(rows.take(unbinned))
                if given is None
                else given[unbinned]
            )
        sides = self._sides(bins[unbinned], inputs) if len(unbinned) <= self.rows_at_once else None
        # Some libraries take a sparse matrix's absent cells for missing, and a dense 0 for a value.
        misreads = self.absent_is_missing and self.preprocessing.space.reads_zeros_otherwise(rows)
        return Anchor(
            codes,
            np.arange(len(codes)),
            self.is_exact and not misreads,
            bins=bins,
            unbinned_index=places,
            unbinned_inputs=inputs,
            unbinned_sides=sides,
        )

    def opaque_cells(self, anchor: Anchor) -> Bools:
        assert anchor.bins is not None
        return anchor.bins[anchor.origin, :-1] < 0

    def row_bins(self, anchor: Anchor) -> RowBins:
        """The anchored rows as the kernels take them. See `rows_at_once` for its size."""
        assert anchor.bins is not None and anchor.unbinned_index is not None
        bins, places = anchor.bins.take(anchor.origin, axis=0), anchor.unbinned_index[anchor.origin]
        if anchor.unbinned_sides is not None:
            return RowBins(bins, places, anchor.unbinned_sides)
        assert anchor.unbinned_inputs is not None
        used, places = np.unique(places, return_inverse=True)
        return RowBins(bins, places, self._sides(bins, anchor.unbinned_inputs[used]))

    def with_head(self, head: Head) -> TreeModel:
        return replace(self, head=head, leaf_sum=self.leaf_sum.with_noise())

    @classmethod
    def concatenate(cls, forms: Sequence[Form], head: Head) -> TreeModel:
        forests = cast(Sequence[TreeModel], forms)
        preprocessing = Preprocessing.side_by_side([form.preprocessing for form in forms])
        sums = [forest.leaf_sum for forest in forests]
        layout = united([forest.layout for forest in forests], [len(each.leaves) for each in sums])
        readers = tuple(reader for forest in forests for reader in forest.readers)
        leaf_sum = LeafSum.concatenate(sums)
        if head.curves:  # they only approximate, so no proof has to allow for rounding
            spread = sum(float(np.ptp(curve[:, 1])) for curve in head.curves) / 2
            leaf_sum = replace(leaf_sum, spread=spread, noise=0.0, tolerance=0.0)
        return replace(
            forests[0],
            preprocessing=preprocessing,
            head=head,
            layout=layout,
            leaf_sum=leaf_sum,
            readers=readers,
            wide_layout=with_mixed_columns(layout, preprocessing, readers),
            path_length=sum(forest.path_length for forest in forests),
            absent_is_missing=any(forest.absent_is_missing for forest in forests),
            is_exact=all(form.is_exact for form in forms),
        )

    def mapped(self, layer: Layer, head: Head) -> TreeModel:
        return replace(self, leaf_sum=self.leaf_sum.mapped(layer).measured(head.link), head=head)

    def _scores(self, anchor: Anchor, codes: Floats) -> Floats:
        trees = self._memo.get(None, self.leaf_sum.score_trees)
        return self._sums(trees, anchor, codes)[:, : len(self.leaf_sum.base)]

    def _margins(self, anchor: Anchor, codes: Floats, goal: Goal) -> tuple[Floats, float]:
        trees = self.margin_trees(goal)
        return trees.margins(self._sums(trees, anchor, codes)), self.leaf_sum.tolerance

    def _sums(self, trees: MarginTrees, anchor: Anchor, codes: Floats) -> Floats:
        sums = np.empty((len(codes), len(trees.base)))
        for part, some in self._parts(anchor, self.path_length):
            _forest.fill_scores(self.layout, trees, self._moved(some, codes[part]), sums[part])
        return sums

    def _check(self, anchor: Anchor, codes: Floats, boxes: Boxes, goal: Goal) -> None:
        trees, ends = self.margin_trees(goal), boxes.ends
        required = self.leaf_sum.tolerance if self.leaf_sum.noise else 0.0
        for part, some in self._parts(anchor, self.path_length * _USUAL_BOXES):
            own = (
                None
                if ends is None
                else ends._replace(start=ends.start[part.start : part.stop + 1])
            )
            block = Boxes(boxes.lower[part], boxes.upper[part], boxes.holds[part], own)
            bins, origins = self.row_bins(some), np.ascontiguousarray(some.codes)
            _forest.check_forest_boxes(
                self.layout, trees, bins, origins, required, block, _MOST_BOXES
            )

    @property
    def reads(self) -> Bools:
        return np.diff(self.layout.bin_start)[:-1] > 1

    @property
    def thresholds(self) -> ChoiceList | None:
        """The edges between each number's bins."""
        return self._memo.get("thresholds", self._list_thresholds)

    def _list_thresholds(self) -> ChoiceList | None:
        layout, is_number = self.wide_layout, self.preprocessing.space.embedding.is_number
        numbers = np.flatnonzero(is_number).tolist()
        edges = {at: layout.bin_high[layout.span(at)][:-1] for at in numbers}
        return ChoiceList.of(edges, len(is_number)) if edges else None

    def _parts(self, anchor: Anchor, nodes_per_row: float) -> Iterator[tuple[slice, Anchor]]:
        size = int(_NODES_PER_CALL / (1 + nodes_per_row))
        if anchor.unbinned_sides is None:
            size = min(size, self.rows_at_once)
        for part in slices(len(anchor.codes), size):
            yield part, anchor._replace(codes=anchor.codes[part], origin=anchor.origin[part])

    def _moved(self, anchor: Anchor, codes: Floats) -> RowBins:
        """The bins of moved rows. A cell keeps its own if it stays, or if its new code has none."""
        located, (rows, features, new) = self.row_bins(anchor), Changes.between(anchor.codes, codes)
        bins = self.layout.bins_of(features, new)
        located.own[rows, features] = np.where(bins >= 0, bins, located.own[rows, features])
        return located

    def _needs_new_anchor(self, anchor: Anchor, codes: Floats) -> Bools:
        needs = super()._needs_new_anchor(anchor, codes)
        is_fraction = self._is_fraction(codes)
        if np.count_nonzero(is_fraction):
            needs |= (is_fraction & differs(anchor.codes, codes)).any(axis=1)
        return needs

    def _is_fraction(self, codes: Floats) -> Bools:
        """The edges of a whole number are exact only for whole values."""
        return np.asarray(self.preprocessing.space.whole & (codes > np.floor(codes)))

    def _inputs_as_given(self, rows: Table) -> Floats | None:
        """The rows' inputs, or None if the edges, found in the training dtypes, hold for them."""
        space = self.preprocessing.space
        table = space.for_model(rows, keep_input_dtypes=True)
        if space.has_training_dtypes(table) and not space.decimals:
            return None
        return self.preprocessing.run_steps(table)

    def _unbin_misplaced(self, bins: Ints, inputs: Floats) -> None:
        """In another dtype, the steps can round a value to the other side of a threshold."""
        features = self.layout.splits[:, 0]
        which = np.flatnonzero(features < bins.shape[1] - 1)
        is_misplaced = self.layout.go_right(bins)[:, which] != self._go_right(inputs, which)
        rows, splits = np.nonzero(is_misplaced)
        bins[rows, features[which[splits]]] = -1

    def _sides(self, bins: Ints, inputs: Floats) -> Ints:
        """The sides of `inputs` at the splits of each feature that has a −1 among `bins`."""
        sides = np.zeros((len(inputs), len(self.layout.splits)), dtype=np.uint8)
        if len(inputs):
            which = np.flatnonzero(bins.min(axis=0)[self.layout.splits[:, 0]] < 0)
            sides[:, which] = self._go_right(inputs, which)
        return sides

    def _go_right(self, inputs: Floats, which: Ints) -> Bools:
        """`Splits.go_right`, with splits and inputs numbered through the readers in turn."""
        sides = []
        for splits, n_inputs in self.readers:
            sides.append(splits.go_right(inputs, which[which < len(splits)]))
            inputs, which = inputs[:, n_inputs:], which[which >= len(splits)] - len(splits)
        return np.hstack(sides)


def compile_trees(
    estimator: Any, preprocessing: Preprocessing, train: Table, decision: Decision | None
) -> TreeModel:
    """Restate an estimator's trees, or `LibraryTrees`, on the features. Or raise NotCompilable."""
    library = estimator if isinstance(estimator, LibraryTrees) else read_trees(estimator)
    prober = Prober(preprocessing.transform, preprocessing.space, train, preprocessing.base_codes)
    if library.absent_is_missing and _reaches_as_sparse(preprocessing, prober.base):
        library = replace(library, blanks=tuple({*library.blanks, 0.0}))
    ensemble = Ensemble.of(library)
    preprocessing = with_sums_mixed(preprocessing, ensemble.splits)
    with probing():
        layout = lay_out(ensemble, preprocessing, prober)

    decision = decision or library.decision
    if decision is not None and decision.response_method == "decision_function":
        decision = decision._replace(cut=decision.cut * library.decision_unit)
    leaf_sum = LeafSum(
        np.column_stack([ensemble.roots, ensemble.outputs]),
        np.ascontiguousarray(ensemble.leaves),
        ensemble.leaf_outputs,
        np.asarray(library.base, dtype=np.float64),
        library.noise,
        library.decision_unit,
    )
    readers = ((ensemble.splits, preprocessing.n_inputs),)
    return TreeModel(
        preprocessing=preprocessing,
        head=Head(len(library.base), library.link, decision, tie_winner=library.tie_winner),
        layout=layout,
        leaf_sum=leaf_sum.measured(library.link),
        readers=readers,
        wide_layout=with_mixed_columns(layout, preprocessing, readers),
        path_length=ensemble.path_length,
        absent_is_missing=library.absent_is_missing,
        is_oblivious=library.is_oblivious,
        clause=library.clause,
        is_exact=library.is_exact,
    )


def _reaches_as_sparse(preprocessing: Preprocessing, rows: Table) -> bool:
    return bool(
        sparse.issparse(
            preprocessing.input_adapter.for_estimator(preprocessing.space.for_model(rows))
        )
    )
