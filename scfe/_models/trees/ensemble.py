"""One form for the trees of every library, on the inputs that the estimator itself receives."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from scfe._limits import MAX_TREE_NODES, check_limit
from scfe._models import NotCompilable
from scfe._models.adapter import HASH_UNIT, CategorySplit, LibraryTrees
from scfe._rows import distinct_keys
from scfe._typing import Bools, Floats, Ints

MAX_DEPTH = 1000  # the search recurses down a tree


@dataclass(frozen=True)
class Splits:
    """The distinct tests of an ensemble. The fields are those of `Tree` and `LibraryTrees`."""

    input: Ints
    threshold: Floats
    missing_left: Bools
    takes_blanks: Bools
    subset: Ints  # a position in `subsets`, or −1
    subsets: tuple[CategorySplit, ...]
    single: bool
    blanks: tuple[float, ...]

    def __len__(self) -> int:
        return len(self.input)

    @property
    def blank_ends(self) -> list[tuple[float, float]]:
        """The two thresholds that hold each blank between them."""
        precision = np.float32 if self.single else np.float64
        return [(float(np.nextafter(precision(b), precision(-np.inf))), b) for b in self.blanks]

    def as_compared(self, values: Floats) -> Floats:
        """Values in the precision in which the library compares them."""
        with np.errstate(over="ignore"):
            return values.astype(np.float32).astype(np.float64) if self.single else values

    def go_right(self, inputs: Floats, which: Ints) -> Bools:
        """For each row of the estimator's inputs, the side that it takes at some splits."""
        return self.sides(inputs[:, self.input[which]], which)

    def sides(self, values: Floats, which: Ints) -> Bools:
        """Whether each value goes right at the split of its column."""
        given, values = values, self.as_compared(values)
        left = values <= self.threshold[which]
        for column in np.flatnonzero(self.subset[which] >= 0):
            codes, go_left, hashed = self.subsets[self.subset[which[column]]]
            held = given[:, column] / HASH_UNIT if hashed else np.trunc(values[:, column])
            left[:, column] = np.isin(held, codes) == go_left
        missing = np.isnan(values)
        for blank in self.blanks:
            missing |= (values == blank) & self.takes_blanks[which]
        return ~np.where(missing, self.missing_left[which], left)


@dataclass(frozen=True)
class Ensemble:
    """All the trees in shared arrays. A negative child or root i stands for the leaf ~i."""

    splits: Splits
    nodes: Ints  # (nodes, 3): split, left child, right child
    roots: Ints
    outputs: Ints  # of each tree
    leaves: Floats  # (leaves, width)
    leaf_outputs: Ints
    path_length: float  # the mean number of nodes that a row visits, over all the trees

    @classmethod
    def of(cls, library_trees: LibraryTrees) -> Ensemble:
        trees = library_trees.trees
        if not trees:
            raise NotCompilable("it has no trees")
        sizes = np.array([len(tree.left) for tree in trees])
        check_limit(int(sizes.sum()), MAX_TREE_NODES, "tree nodes", "Explain a smaller ensemble.")
        starts = np.cumsum(sizes) - sizes
        children = np.concatenate([np.column_stack([tree.left, tree.right]) for tree in trees])
        is_leaf = children[:, 0] < 0
        children = children + np.repeat(starts, sizes)[:, None]
        reached, path_length = _reach(children, is_leaf, starts)
        inner, outer = np.flatnonzero(reached & ~is_leaf), np.flatnonzero(reached & is_leaf)
        number = np.zeros(len(is_leaf), dtype=np.int64)
        number[inner], number[outer] = np.arange(len(inner)), ~np.arange(len(outer))

        splits, split_of = _distinct_splits(library_trees, starts, inner)
        outputs = np.array([tree.output for tree in trees], dtype=np.int64)
        leaves = np.concatenate([tree.values for tree in trees], dtype=np.float64)[outer]
        if not (np.isfinite(leaves).all() and np.isfinite(library_trees.base).all()):
            raise NotCompilable("some of its leaves are not finite")
        nodes = np.ascontiguousarray(np.column_stack([split_of, number[children[inner]]]))
        leaf_outputs = np.repeat(outputs, sizes)[outer]
        return cls(splits, nodes, number[starts], outputs, leaves, leaf_outputs, path_length)


def renumbered(children: Ints, first_node: int, first_leaf: int) -> Ints:
    """Children or roots, once so many nodes and leaves of other trees come before theirs."""
    return np.where(children < 0, children - first_leaf, children + first_node)


def _reach(children: Ints, is_leaf: Bools, roots: Ints) -> tuple[Bools, float]:
    """The nodes that pruning has left in use, and the summed mean depth of the trees."""
    reached, level, depths = np.zeros(len(is_leaf), dtype=bool), roots, 0
    for depth in range(MAX_DEPTH + 1):
        reached[level] = True
        depths += depth * int(is_leaf[level].sum())
        level = children[level[~is_leaf[level]]].ravel()
        if not len(level):
            return reached, len(roots) * depths / int((reached & is_leaf).sum())
        if level.min() < 0 or level.max() >= len(reached) or np.bincount(level).max() > 1:
            raise NotCompilable("its nodes do not form trees")
    raise NotCompilable(f"one of its trees is over {MAX_DEPTH:,} levels deep")


def _distinct_splits(library_trees: LibraryTrees, starts: Ints, inner: Ints) -> tuple[Splits, Ints]:
    trees = library_trees.trees

    def gather(arrays: Iterable[Ints | Floats | Bools]) -> Floats:
        return np.concatenate(list(arrays), dtype=np.float64)[inner]

    subsets: dict[CategorySplit, int] = {}
    subset = np.full(starts[-1] + len(trees[-1].left), -1)
    for start, tree in zip(starts, trees, strict=True):
        for node, split in tree.category_splits.items():
            subset[start + node] = subsets.setdefault(split, len(subsets))
    keys = np.array(
        [
            gather(tree.input for tree in trees),
            np.where(subset[inner] < 0, gather(tree.threshold for tree in trees), 0),
            gather(tree.missing_left for tree in trees),
            gather(np.broadcast_to(tree.takes_blanks, len(tree.left)) for tree in trees),
            subset[inner],
        ]
    )
    first, split_of = distinct_keys(list(keys[::-1]))
    inputs, threshold, missing_left, takes_blanks, position = keys[:, first]
    splits = Splits(
        inputs.astype(np.int64),
        threshold.copy(),
        missing_left > 0,
        takes_blanks > 0,
        position.astype(np.int64),
        tuple(subsets),
        library_trees.single,
        library_trees.blanks,
    )
    return splits, split_of
