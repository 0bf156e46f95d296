"""Several tree models side by side, on the union of their bins."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scfe._limits import MAX_TREE_NODES
from scfe._models import NotCompilable
from scfe._models.stacks import StackedFold
from scfe._models.trees.ensemble import Splits
from scfe._models.trees.layout import Layout, MixedLayout
from scfe._models.trees.model import RowBins, TreeModel
from scfe._models.trees.scores import LeafSum
from scfe._tables.table import Table
from scfe._typing import Floats, Ints


@dataclass(frozen=True, kw_only=True)
class TreeUnion(TreeModel):
    """Splits, nodes, trees and leaves are numbered through the members in turn.

    Each member reads a row through its own steps. `ensemble` is the first member's.
    """

    members: tuple[TreeModel, ...]

    @classmethod
    def of(cls, members: Sequence[TreeModel], leaf_sum: LeafSum) -> TreeUnion:
        first = members[0]
        fold = StackedFold.of([member.fold for member in members])
        layout = _united([member.layout for member in members], [m.n_leaves for m in members])
        return cls(
            fold,
            first.ensemble,
            layout,
            leaf_sum,
            mixed=MixedLayout.of(layout, fold, [p for member in members for p in member.readers]),
            checked=first.checked,
            is_exact=all(member.is_exact for member in members),
            members=tuple(members),
        )

    @property
    def readers(self) -> list[tuple[Splits, int]]:
        return [reader for member in self.members for reader in member.readers]

    @property
    def n_trees(self) -> int:
        return sum(member.n_trees for member in self.members)

    @property
    def path_length(self) -> float:
        return sum(member.path_length for member in self.members)

    def is_exact_for(self, rows: Table) -> bool:
        return self.is_exact and all(member.is_exact_for(rows) for member in self.members)

    def locate(self, rows: Table, codes: Floats, own_numbers: bool = False) -> RowBins:
        located = [member.locate(rows, codes, own_numbers) for member in self.members]
        own = np.column_stack([self.bins(codes), np.full(len(codes), self.layout.bin_start[-2])])
        for each in located:
            own[each.own < 0] = -1
        at = np.flatnonzero(own[:, -1] < 0)
        sides = [m.sides(each, at) for m, each in zip(self.members, located, strict=True)]
        return RowBins.of(own, np.ascontiguousarray(np.hstack(sides), dtype=np.uint8))

    def leaves_reached(self, rows: Table) -> Ints:
        starts = _starts([member.n_leaves for member in self.members])
        reached = [member.leaves_reached(rows) for member in self.members]
        return np.hstack([leaves + start for leaves, start in zip(reached, starts, strict=True)])


def united_roots(members: Sequence[TreeModel], roots: Sequence[Ints]) -> Ints:
    """The members' roots, as their union numbers them."""
    nodes = _starts([len(member.layout.nodes) for member in members])
    leaves = _starts([member.n_leaves for member in members])
    return np.concatenate(list(map(_shifted, roots, nodes, leaves)))


def _starts(sizes: Sequence[int]) -> Ints:
    return np.cumsum([0, *sizes[:-1]])


def _shifted(children: Ints, first_node: int, first_leaf: int) -> Ints:
    return np.where(children < 0, children - first_leaf, children + first_node)


def _united(layouts: Sequence[Layout], n_leaves: Sequence[int]) -> Layout:
    if len(layouts) == 1:
        return layouts[0]
    if sum(n_leaves) + sum(len(layout.nodes) for layout in layouts) > MAX_TREE_NODES:
        raise NotCompilable(f"its members have over {MAX_TREE_NODES:,} tree nodes")
    features = range(len(layouts[0].bin_start) - 1)
    lows, highs = (
        [
            np.unique(np.concatenate([getattr(each, end)[_span(each, at)] for each in layouts]))
            for at in features
        ]
        for end in ("bin_low", "bin_high")
    )
    bin_start = np.cumsum([0, *map(len, highs)], dtype=np.int64)

    splits, nodes, masks, n_mask_bytes = [], [], [np.zeros(0, np.uint8)], 0
    starts = zip(
        _starts([len(layout.splits) for layout in layouts]),
        _starts([len(layout.nodes) for layout in layouts]),
        _starts(n_leaves),
        strict=True,
    )
    for layout, (first_split, first_node, first_leaf) in zip(layouts, starts, strict=True):
        # The member's bin that holds each bin of the union. It never falls, so it can be searched.
        parents = np.concatenate([layout.bins_of(at, highs[at]) for at in features])
        table = layout.splits.copy()
        table[:, 2:4] = np.searchsorted(parents, table[:, 2:4])
        table[:, 4:] = np.searchsorted(parents, table[:, 4:], side="right") - 1
        for split in np.flatnonzero(table[:, 1] >= 0):
            feature, mask = table[split, :2]
            places = parents[bin_start[feature] : bin_start[feature + 1]]
            masks.append(layout.masks[mask + places - layout.bin_start[feature]])
            table[split, 1], n_mask_bytes = n_mask_bytes, n_mask_bytes + len(places)
        splits.append(table)
        children = _shifted(layout.nodes[:, 1:], first_node, first_leaf)
        nodes.append(np.column_stack([layout.nodes[:, 0] + first_split, children]))
    return Layout(bin_start, *map(np.concatenate, (lows, highs, splits, masks, nodes)))


def _span(layout: Layout, feature: int) -> slice:
    return slice(*layout.bin_start[feature : feature + 2])
