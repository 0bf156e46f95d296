"""InterpretML's explainable boosting machines. Each term's table of scores becomes one tree.

A number is compared in float64, and one that equals a cut falls in the bin above it. On each axis
of a table, cell 0 is for a missing value and the last for an unseen level.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np

from scfe._models import NotCompilable
from scfe._models.adapter import Adapter, LibraryTrees, Tree, directions
from scfe._models.libraries.lookups import Branch, Test, by_levels, lookup_of
from scfe._tables import as_table
from scfe._typing import Floats

_LINKS = {"identity": "identity", "log": "exp", "logit": "logistic", "mlogit": "softmax"}
_MOST_CELLS = 5_000_000  # of all the tables: more would take gigabytes as trees


def _read_trees(estimator: Any) -> LibraryTrees:
    if estimator.link_ not in _LINKS:
        raise NotCompilable(f"its link is {estimator.link_!r}")
    if sum(scores.size for scores in estimator.term_scores_) > _MOST_CELLS:
        raise NotCompilable(f"its terms have over {_MOST_CELLS:,} scores")
    base = np.array(estimator.intercept_, dtype=np.float64).ravel()
    terms = zip(estimator.term_features_, estimator.term_scores_, strict=True)
    trees = [_tree(estimator, inputs, scores, len(base)) for inputs, scores in terms]
    n_joint = sum(len(inputs) > 1 for inputs in estimator.term_features_)
    clause = f"is read as one tree for each of its {len(trees)} terms, {n_joint} of them joint"
    return LibraryTrees(trees, base, _LINKS[estimator.link_], single=False, clause=clause)


class InterpretAdapter(Adapter):
    name = "InterpretML"
    package = "interpret"
    tree_readers = dict.fromkeys(
        [
            f"interpret.{family}ExplainableBoosting{task}"
            for family in ("glassbox.", "privacy.DP")
            for task in ("Classifier", "Regressor")
        ],
        _read_trees,
    )

    def owns(self, model: Any) -> bool:
        # Its other models list nominal features too, but read them as numbers.
        return super().owns(model) and hasattr(model, "bins_")

    def input_names(self, estimator: Any) -> list[str] | None:
        names = list(estimator.feature_names_in_)
        return None if names == [f"feature_{i:04}" for i in range(len(names))] else names

    def categorical_inputs(self, estimator: Any) -> list[int]:
        kinds = enumerate(estimator.feature_types_in_)
        return [position for position, kind in kinds if kind in ("nominal", "ordinal")]

    def known_levels(self, estimator: Any) -> list[tuple[int | None, Sequence[Any]]]:
        return [(at, list(estimator.bins_[at][0])) for at in self.categorical_inputs(estimator)]

    def monotone_inputs(self, estimator: Any) -> dict[int, int]:
        return directions(getattr(estimator, "monotone_constraints", None), None)

    def as_numbers(self, data: Any, estimator: Any) -> Floats:
        table = as_table(data)
        numbers = np.zeros((len(table), table.n_columns))
        used = {at for inputs in estimator.term_features_ for at in inputs}
        categories = sorted(used.intersection(self.categorical_inputs(estimator)))
        for at in used.difference(categories):
            cells = table.column(at)
            if cells.dtype.kind not in "biuf" and any(isinstance(cell, str) for cell in cells):
                raise ValueError("it reads a column of text as numbers")
            numbers[:, at] = cells
        if categories:
            numbers[:, categories] = _level_codes(estimator, data, categories)
        return numbers


def _codes(bins: list[dict[str, int]]) -> dict[str, int]:
    """A code from 1 for each level of an input. Its joint terms may have bins of their own."""
    levels = dict.fromkeys(level for bin_of in bins for level in bin_of)
    return {level: code for code, level in enumerate(levels, 1)}


def _level_codes(estimator: Any, data: Any, inputs: list[int]) -> Floats:
    """The codes of cells, from a copy whose scores are codes: only it knows how it spells them."""
    coder = copy(estimator)
    coder.bins_ = [
        [_codes(bins)] if at in inputs else bins for at, bins in enumerate(estimator.bins_)
    ]
    coder.term_features_, coder.intercept_ = [(at,) for at in inputs], 0.0
    coder.term_scores_ = [np.arange(len(coder.bins_[at][0]) + 2.0) for at in inputs]
    return np.asarray(coder.eval_terms(data))


def _tree(estimator: Any, inputs: tuple[int, ...], scores: Floats, width: int) -> Tree:
    lookup = lookup_of(0)
    for axis, at in enumerate(inputs):
        all_bins, size = estimator.bins_[at], scores.shape[axis]
        bins = all_bins[min(len(all_bins), len(inputs)) - 1]
        if isinstance(bins, dict):
            codes = _codes(all_bins)
            groups = [([0], 0), *(([codes[level]], int(cell)) for level, cell in bins.items())]
            root = by_levels(at, [*groups, ([], size - 1)], hashed=False)
        else:
            slices = np.moveaxis(scores, axis, 0).reshape(size, -1)[1 : len(bins) + 2]
            matters = np.flatnonzero((slices[1:] != slices[:-1]).any(axis=1))
            thresholds = np.nextafter(bins[matters], -np.inf).tolist()
            numbers = _by_thresholds(at, thresholds, [1, *(matters + 2).tolist()])
            root = Test(at, math.inf, missing_left=False), numbers, 0
        lookup = lookup.then(lookup_of(root), size)
    return lookup.tree(scores.reshape(-1, width))


def _by_thresholds(at: int, thresholds: list[float], cells: list[int]) -> Branch:
    """Bisect the thresholds that lie between these cells."""
    if not thresholds:
        return cells[0]
    middle = len(thresholds) // 2
    left = _by_thresholds(at, thresholds[:middle], cells[: middle + 1])
    right = _by_thresholds(at, thresholds[middle + 1 :], cells[middle + 1 :])
    return Test(at, thresholds[middle]), left, right
