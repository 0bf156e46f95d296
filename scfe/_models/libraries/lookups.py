"""Trees for models that look a score up in a table, with one axis for each thing that they test."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scfe._models.adapter import CategorySplit, Tree
from scfe._typing import Bools, Floats, Ints


class Test(NamedTuple):
    """What one node asks. The fields are those of `Tree`."""

    input: int
    threshold: float = 0.0
    missing_left: bool = True
    levels: CategorySplit | None = None


class Lookup(NamedTuple):
    """A tree whose leaves name cells of a table. Node 0 is the root, and each node has a test."""

    children: Ints  # (nodes, 2), −1 at a leaf
    cell: Ints  # read at the leaves
    input: Ints
    threshold: Floats
    missing_left: Bools
    category_splits: dict[int, CategorySplit]

    def then(self, below: Lookup, n_cells: int) -> Lookup:
        """Go on from each leaf with `below`, whose `n_cells` cells become the table's last axis."""
        is_leaf = self.children[:, 0] < 0
        inner, leaves = np.flatnonzero(~is_leaf), np.flatnonzero(is_leaf)
        starts = len(inner) + len(below.cell) * np.arange(len(leaves))
        place = np.empty(len(is_leaf), dtype=np.int64)
        place[inner], place[leaves] = np.arange(len(inner)), starts
        copies = np.where(below.children < 0, -1, below.children + starts[:, None, None])
        cells = n_cells * self.cell[leaves, None] + below.cell
        splits = {int(place[node]): split for node, split in self.category_splits.items()}
        for node, split in below.category_splits.items():
            splits.update(dict.fromkeys((starts + node).tolist(), split))
        return Lookup(
            np.concatenate([place[self.children[inner]], copies.reshape(-1, 2)]),
            np.concatenate([self.cell[inner], cells.ravel()]),
            np.concatenate([self.input[inner], np.tile(below.input, len(leaves))]),
            np.concatenate([self.threshold[inner], np.tile(below.threshold, len(leaves))]),
            np.concatenate([self.missing_left[inner], np.tile(below.missing_left, len(leaves))]),
            splits,
        )

    def tree(self, table: Floats) -> Tree:
        """The tree that gives each cell's row of `table`."""
        left, right = self.children.T
        tests = self.input, self.threshold, self.missing_left
        return Tree(left, right, *tests, table[self.cell], self.category_splits)


# A lookup as it is written by hand: a cell, or a test with what follows on its left and right.
Branch = int | tuple[Test, "Branch", "Branch"]


def lookup_of(root: Branch) -> Lookup:
    nodes: list[Branch] = [root]
    children, cells, tests = [], [], []
    for node in nodes:  # which grows as it is read
        if isinstance(node, int):
            children.append((-1, -1))
            cells.append(node)
            tests.append(Test(0))
        else:
            children.append((len(nodes), len(nodes) + 1))
            cells.append(0)
            tests.append(node[0])
            nodes += node[1:]
    return _with_tests(np.array(children), np.array(cells), tests, np.arange(len(nodes)))


def oblivious(tests: Sequence[Test]) -> Lookup:
    """Ask every test. A cell's bits are the sides taken, with the first test's as the highest."""
    n_inner = 2 ** len(tests) - 1
    nodes = np.arange(2 * n_inner + 1)
    children = np.where(nodes[:, None] < n_inner, 2 * nodes[:, None] + [1, 2], -1)
    depth = np.repeat(np.arange(len(tests) + 1), 2 ** np.arange(len(tests) + 1))
    return _with_tests(children, np.maximum(nodes - n_inner, 0), [*tests, Test(0)], depth)


def by_levels(at: int, groups: Sequence[tuple[Sequence[int], Branch]], hashed: bool) -> Branch:
    """Choose among groups of an input's codes. The last group also takes all unlisted codes."""
    if len(groups) == 1:
        return groups[0][1]
    left, right = groups[: len(groups) // 2], groups[len(groups) // 2 :]
    listed = CategorySplit(tuple(sorted(code for codes, _ in left for code in codes)), True, hashed)
    test = Test(at, missing_left=False, levels=listed)
    return test, by_levels(at, left, hashed), by_levels(at, right, hashed)


def _with_tests(children: Ints, cells: Ints, tests: Sequence[Test], test_of: Ints) -> Lookup:
    inputs, thresholds, missing_left, levels = zip(*tests, strict=True)
    on_levels = np.flatnonzero(np.array([split is not None for split in levels])[test_of])
    splits = {node: levels[test_of[node]] for node in on_levels.tolist()}
    fields = (np.array(field)[test_of] for field in (inputs, thresholds, missing_left))
    return Lookup._make((children, cells, *fields, splits))
