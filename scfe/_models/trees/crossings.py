"""Where a curve crosses each threshold, which a curve that turns may do several times.

The table gives the intervals, and bisection on the user's own steps gives the exact edges.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scfe._models.curves import Curve
from scfe._models.probing import Prober
from scfe._models.trees.edges import Brackets, Crossings
from scfe._models.trees.ensemble import Splits
from scfe._rows import ragged
from scfe._tables.table import groups_of
from scfe._typing import Bools, Floats, Ints


class CurveEdges(NamedTuple):
    """One number's edges, and what they mean to its splits."""

    bounds: Floats  # rising. Codes up to each lie on one side of some split
    inside: Floats  # a code that the steps take in each bin, and so one more than `bounds`
    # For each split whose sides are two runs of bins, its edge and whether the left run is lower.
    edges: Floats
    rising: Bools
    is_regular: Bools


def curve_edges(
    splits: Splits, curves: Sequence[Curve], prober: Prober, members: dict[int, Ints]
) -> dict[int, CurveEdges]:
    """The edges of each number that has a curve. `members` lists each feature's splits."""
    features = sorted({curve.feature for curve in curves}.intersection(members))
    if not features:
        return {}
    found = [_brackets(splits, curves, prober, at, members[at]) for at in features]
    which, thresholds, rising, below, above = map(np.concatenate, zip(*found, strict=True))
    owners = np.repeat(features, [len(each[0]) for each in found])
    slopes = np.where(rising, 1.0, -1.0)
    crossings = Crossings(owners, splits.input[which], thresholds, slopes, 0 * slopes)
    brackets = Brackets(crossings, splits, prober, below, above)
    edges = brackets.narrow(np.arange(len(which)))

    counts = np.bincount(which, minlength=len(splits))
    # A split that nothing crosses keeps its side in the base row.
    is_left = ~splits.go_right(prober.base_inputs[None], np.arange(len(splits)))[0]
    edge_of, rises = np.full(len(splits), np.inf), is_left
    edge_of[which], rises[which] = edges, rising
    is_regular = (counts <= 1) & (splits.subset < 0) & ~(splits.takes_blanks & bool(splits.blanks))
    result = {}
    for at in features:
        own, ours = owners == at, members[at]
        bounds, first = np.unique(edges[own], return_index=True)
        last = brackets.above[own][first[-1:]] if len(bounds) else prober.base_codes[[at]]
        inside = np.append(brackets.below[own][first], last)
        result[at] = CurveEdges(bounds, inside, edge_of[ours], rises[ours], is_regular[ours])
    return result


def _brackets(
    splits: Splits, curves: Sequence[Curve], prober: Prober, feature: int, which: Ints
) -> tuple[Ints, Floats, Bools, Floats, Floats]:
    """Each crossing's split, threshold and direction, and the codes on its two sides."""
    knots = np.unique(np.concatenate([curve.knots for curve in curves if curve.feature == feature]))
    # The steps' own values: adding up a table's could round one to the other side of a threshold.
    inputs = prober.along(feature, knots, np.unique(splits.input[which]))
    parts = []
    for values, (_, at) in zip(inputs.T, groups_of(splits.input[which]), strict=True):
        values, ours = splits.as_compared(values), which[at]
        ours, cuts = _cuts(splits, ours, values)
        order = cuts.argsort()
        start = cuts[order].searchsorted(np.minimum(values[:-1], values[1:]))
        counts = cuts[order].searchsorted(np.maximum(values[:-1], values[1:])) - start
        intervals, places = ragged(counts)
        picks = order[start[intervals] + places]
        rising = values[intervals + 1] > values[intervals]
        parts.append((ours[picks], cuts[picks], rising, knots[intervals], knots[intervals + 1]))
    ours, cuts, rising, below, above = map(np.concatenate, zip(*parts, strict=True))
    return ours, cuts, rising, below, above


def _cuts(splits: Splits, which: Ints, values: Floats) -> tuple[Ints, Floats]:
    """The values of one input at which its splits may turn, each with one such split."""
    is_subset = splits.subset[which] >= 0
    owners, cuts = [which[~is_subset]], [splits.threshold[which[~is_subset]]]
    for split in which[is_subset][:1]:  # a category's code is the whole part of the value
        cuts.append(np.unique(np.trunc(values)))
        owners.append(np.full(len(cuts[-1]), split))
    for split in which[splits.takes_blanks[which]][:1]:
        cuts.append(np.ravel(splits.blank_ends))
        owners.append(np.full(len(cuts[-1]), split))
    return np.concatenate(owners), np.concatenate(cuts)
