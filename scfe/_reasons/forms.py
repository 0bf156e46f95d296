"""Scores of swapped rows from a compiled form, without calling the model.

Most steps before an estimator give each of its inputs from one feature. A swapped row's inputs are
then the row's own, with the donor's for the swapped features. So the steps run on the rows and on
the donors, and not on every pair.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from scfe import _forest
from scfe._features.feature import differs
from scfe._goal import Goal, Range
from scfe._models import NotCompilable
from scfe._models.compile import Network
from scfe._models.fold import Fold
from scfe._models.head import Head, activated, forward
from scfe._models.trees.model import TreeModel
from scfe._reasons.responses import Responses, bounded_log_odds
from scfe._rows import slices
from scfe._tables.splicing import spliced
from scfe._tables.table import Table
from scfe._typing import Floats, Ints

_OWN_SIDE, _DONOR_SIDE = -2, -1  # as in src/trees/swaps.h
_CELLS = 1 << 17  # of a network's widest layer, for the candidates that are scored at once
_ROUNDING = 1e-5  # of a score's size: the model may put a row this near on either side

# For each derived number that follows: how each candidate's code moves, as (rows, donors).
FollowerMoves = Mapping[int, tuple[Floats, Floats]]


def is_known(form: object) -> bool:
    """Whether it is the model itself, and of a kind that this module reads."""
    if not isinstance(form, Network | TreeModel) or type(form) not in (Network, TreeModel):
        return False
    return form.is_exact and not (form.fold.interactions or form.fold.runs_own_code)


def is_straight(fold: Fold, feature: int) -> bool:
    """Whether it is a number that the steps only shift and scale."""
    is_bent = any(curve.feature == feature for curve in fold.curves)
    return bool(fold.space.embedding.is_number[feature]) and not is_bent


def n_splits(form: object) -> int:
    return len(form.ensemble.splits) if isinstance(form, TreeModel) else 0


class Inputs:
    """The estimator's inputs for rows and donors, and the feature that each comes from, or −1."""

    def __init__(self, fold: Fold, rows: Table, donors: Table) -> None:
        run, features = fold.input_adapter.as_numbers, fold.space.features
        self.own, self.given = run(rows), run(donors)
        # For each input and each feature, a row and a donor that differ in it, if any do.
        own = np.hstack([self.own, fold.space.encode(rows)])
        given = np.hstack([self.given, fold.space.encode(donors)])
        in_donors, in_rows = differs(own[:1], given), differs(own, given[:1])
        first = np.where(in_donors.any(axis=0), 0, in_rows.argmax(axis=0))
        at, to = np.divmod(np.unique(first * len(donors) + in_donors.argmax(axis=0)), len(donors))
        own, given, pairs = self.own[at], self.given[to], (rows.take(at), donors.take(to))
        # Probe b swaps the features whose number has bit b set. So the probes in which an input
        # changes spell its feature's number in binary.
        numbers = np.zeros(own.shape[1], dtype=np.intp)
        for bit in (1 << b for b in range(len(features).bit_length())):
            columns = [c for n, f in enumerate(features, 1) if n & bit for c in f.columns]
            probed = run(spliced(*pairs, columns))
            is_swapped = np.asarray(differs(probed, own).any(axis=0))
            if differs(probed, given)[:, is_swapped].any():
                raise NotCompilable("an input comes from several features")
            numbers += bit * is_swapped
        self._owners = numbers - 1

    def of(self, features: Sequence[int]) -> Ints:
        return np.flatnonzero(np.isin(self._owners, features))


class NetworkScores:
    def __init__(self, form: Network, rows: Table, donors: Table) -> None:
        self.head, self.fold, self._inputs = form.head, form.fold, Inputs(form.fold, rows, donors)
        first, *rest = form.layers
        self._first, self._rest = first, rest
        self._sums = self._inputs.own @ first.weights + first.biases
        self._widest = max(len(layer.biases) for layer in form.layers)

    def __call__(
        self, features: Sequence[int], rows: Ints, donors: Ints, moves: FollowerMoves
    ) -> Floats:
        inputs, first, embedding = self._inputs, self._first, self.fold.space.embedding
        swapped = inputs.of(features)
        weights = first.weights[swapped]
        without = self._sums[rows] - inputs.own[np.ix_(rows, swapped)] @ weights
        added = inputs.given[np.ix_(donors, swapped)] @ weights
        slopes = {
            at: (self.fold.matrix[embedding.coordinate[at]] @ first.weights) / embedding.scale[at]
            for at in moves
        }
        scores = np.empty((len(rows), len(donors), self.head.n_scores))
        for part in slices(len(rows), _CELLS // (len(donors) * self._widest)):
            sums = without[part, None] + added
            for at, (old, new) in moves.items():
                sums += np.nan_to_num(new[part] - old[part])[..., None] * slopes[at]
            values = forward(self._rest, activated(first, sums.reshape(-1, sums.shape[2])))
            scores[part] = values.reshape(-1, *scores.shape[1:])
        return scores


class TreeScores:
    def __init__(self, form: TreeModel, rows: Table, donors: Table) -> None:
        if not (form.is_exact_for(rows) and form.is_exact_for(donors)):
            raise NotCompilable("it reads these rows' zeros otherwise")
        self.head, self.fold, self._form = form.head, form.fold, form
        self._inputs, ensemble = Inputs(form.fold, rows, donors), form.ensemble
        sides = ensemble.splits.go_right(self._inputs.own, np.arange(len(ensemble.splits)))
        self._own_sides = np.ascontiguousarray(sides).view(np.uint8)
        self._trees = np.column_stack([ensemble.roots, ensemble.outputs]).astype(np.int64)

    def __call__(
        self, features: Sequence[int], rows: Ints, donors: Ints, moves: FollowerMoves
    ) -> Floats:
        ensemble, layout = self._form.ensemble, self._form.layout
        which = np.flatnonzero(np.isin(ensemble.splits.input, self._inputs.of(features)))
        sides = ensemble.splits.go_right(self._inputs.given[donors], which).view(np.uint8)
        repeats = None
        if not moves:  # donors that no split tells apart are scored once
            seen: dict[bytes, int] = {}
            repeats = np.array([seen.setdefault(row.tobytes(), len(seen)) for row in sides])
            sides = sides[np.unique(repeats, return_index=True)[1]]
        tables = [(_DONOR_SIDE, which, sides)]
        bins = np.empty((len(moves), len(rows), len(sides)), dtype=np.int64)
        for source, (at, (old, new)) in enumerate(moves.items()):
            first, end = layout.bin_start[at : at + 2]
            bins[source] = np.where(np.isnan(new - old), -1, layout.bins_of(at, new) - first)
            padded = np.tile(layout.bin_start[:-1], (end - first, 1))
            padded[:, at] = np.arange(first, end)
            which = np.flatnonzero(layout.splits[:, 0] == at)
            tables.append((source, which, layout.go_right(padded)[:, which].view(np.uint8)))
        splits, start = np.full((len(ensemble.splits), 2), _OWN_SIDE, dtype=np.int64), 0
        for source, which, table in tables:
            splits[which, 0], splits[which, 1] = source, start + len(table) * np.arange(len(which))
            start += table.size
        listed = np.concatenate([table.T.ravel() for *_, table in tables])
        scores = np.tile(self._form.leaf_sum.base.astype(np.float64), (len(rows), len(sides), 1))
        trees = ensemble.nodes, self._trees, ensemble.leaves
        _forest.score_swaps(*trees, splits, self._own_sides[rows], listed, bins, scores)
        return scores if repeats is None else scores[:, repeats]


def scorer_of(form: object, rows: Table, donors: Table) -> NetworkScores | TreeScores:
    """Raises `NotCompilable` if the model itself has to be called."""
    if not is_known(form):
        raise NotCompilable("it has no exact form")
    if isinstance(form, Network):
        return NetworkScores(form, rows, donors)
    assert isinstance(form, TreeModel)
    return TreeScores(form, rows, donors)


def read_scores(
    head: Head, scores: Floats, goal: Goal, has_probabilities: bool, decides: bool
) -> Responses:
    """If `decides`, a row so near the boundary that only the model can place it gets NaN."""
    if not (isinstance(goal, Range) or has_probabilities):
        values = head.margin(scores, goal)
    elif head.link is None:
        raise NotCompilable("its scores do not give its outputs")
    elif isinstance(goal, Range):
        values = head.outputs(scores)[:, -1]
    else:
        values = bounded_log_odds(head.outputs(scores)[:, goal.index])
    if not decides:
        return Responses(values, np.zeros(len(values), dtype=bool))
    margins, cuts = head.margin(scores, goal), head.shortfalls(goal)[0].biases
    size = 1 + np.abs(cuts).max() + np.abs(scores).max(axis=1) / head.spread
    return Responses(np.where(np.abs(margins) > _ROUNDING * size, values, np.nan), margins > 0)
