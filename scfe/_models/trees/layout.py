"""An ensemble's splits restated on bins: runs of a feature's values that no tree tells apart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scfe import _codes
from scfe._limits import MAX_TREE_NODES
from scfe._models import NotCompilable
from scfe._models.preprocessing import Preprocessing
from scfe._models.probing import Prober
from scfe._models.trees.crossings import CurveEdges, curve_edges
from scfe._models.trees.edges import Crossings, find_edges, turning_point
from scfe._models.trees.ensemble import Ensemble, Splits, renumbered
from scfe._tables.table import groups_of
from scfe._typing import Bools, Floats, Ints

_MAX_MASK_BYTES = 1 << 28  # a model that needs more memory is left to the black-box search


@dataclass(frozen=True)
class Layout:
    """The arrays that src/trees/forest.h describes. Each level of a feature is one bin.

    After the features comes one more, of one bin, for the inputs that no change reaches.
    """

    bin_start: Ints
    bin_low: Floats
    bin_high: Floats
    splits: Ints  # (splits, 6): feature, mask, each side's first bin, each side's last bin
    masks: Ints
    nodes: Ints

    def span(self, feature: int) -> slice:
        """The feature's bins."""
        return slice(self.bin_start[feature], self.bin_start[feature + 1])

    def bins_of(self, features: Ints | int, codes: Floats) -> Ints:
        """The bin of each code, or −1 for an unseen level, or a missing value that has none."""
        return _codes.bins(features, codes, self.bin_start, self.bin_low, self.bin_high)

    def go_right(self, bins: Ints) -> Bools:
        """The side that rows of bins take at every split."""
        feature, mask, first, _, last, _ = self.splits.T
        at = bins[:, feature]
        sides = (at < first) | (at > last)
        mixed = mask >= 0
        places = mask[mixed] + np.maximum(at[:, mixed] - self.bin_start[feature[mixed]], 0)
        sides[:, mixed] = self.masks[places] > 0
        return np.asarray(sides)


def united(layouts: Sequence[Layout], n_leaves: Sequence[int]) -> Layout:
    """Layouts on the union of their bins, with splits, nodes and leaves numbered in turn."""
    if len(layouts) == 1:
        return layouts[0]
    if sum(n_leaves) + sum(len(layout.nodes) for layout in layouts) > MAX_TREE_NODES:
        raise NotCompilable(f"its members have over {MAX_TREE_NODES:,} tree nodes")
    features = range(len(layouts[0].bin_start) - 1)
    lows, highs = [], []
    for at in features:
        lows.append(np.unique(np.concatenate([each.bin_low[each.span(at)] for each in layouts])))
        highs.append(np.unique(np.concatenate([each.bin_high[each.span(at)] for each in layouts])))
    bin_start = np.cumsum([0, *map(len, highs)], dtype=np.int64)

    splits, nodes, masks = [], [], [np.zeros(0, np.uint8)]
    first_split = first_node = first_leaf = n_mask_bytes = 0
    for layout, own_leaves in zip(layouts, n_leaves, strict=True):
        # The member's bin that holds each bin of the union. It never falls, so it can be searched.
        parents = np.concatenate([layout.bins_of(at, highs[at]) for at in features])
        table = layout.splits.copy()
        table[:, 2:4] = np.searchsorted(parents, table[:, 2:4])
        table[:, 4:] = np.searchsorted(parents, table[:, 4:], side="right") - 1
        for split in np.flatnonzero(table[:, 1] >= 0):
            feature, mask = table[split, :2]
            places = parents[bin_start[feature] : bin_start[feature + 1]]
            masks.append(layout.masks[mask + places - layout.bin_start[feature]])
            table[split, 1] = n_mask_bytes
            n_mask_bytes += len(places)
        splits.append(table)
        children = renumbered(layout.nodes[:, 1:], first_node, first_leaf)
        nodes.append(np.column_stack([layout.nodes[:, 0] + first_split, children]))
        first_split += len(layout.splits)
        first_node += len(layout.nodes)
        first_leaf += own_leaves
    low, high = np.concatenate(lows), np.concatenate(highs)
    return Layout(bin_start, low, high, np.vstack(splits), np.concatenate(masks), np.vstack(nodes))


class _FeatureBins(NamedTuple):
    """One feature's bins, and the sides that they take at its splits, counted from 0."""

    low: Floats
    high: Floats
    spans: Ints  # (splits, 4), as in `Layout.splits`
    tables: dict[int, Bools]  # for the splits whose sides are not two runs of bins


def lay_out(ensemble: Ensemble, preprocessing: Preprocessing, prober: Prober) -> Layout:
    splits, space = ensemble.splits, prober.space
    d = len(space.features)
    owner, slope, offset = _sources(splits, preprocessing)
    members = dict(groups_of(owner[splits.input]))
    edges = _number_edges(splits, preprocessing, prober, owner, slope, offset)
    on_curves = curve_edges(splits, preprocessing.curves, prober, members)
    level_inputs = _level_inputs(splits, prober, owner)
    parts = []
    for feature in range(d + 1):
        which = members.get(feature, np.zeros(0, dtype=np.intp))
        if feature == d:
            part = _from_sides(splits.go_right(prober.base_inputs[None], which))
        elif feature in on_curves:
            part = _curve_part(splits, which, on_curves[feature], prober, feature)
        elif space.embedding.is_number[feature]:
            part = _number_part(splits, which, edges[:, which], slope[splits.input[which]] > 0)
        else:
            n_levels = space.embedding.n_levels[feature]
            part = _from_sides(_level_sides(splits, which, level_inputs, n_levels))
        parts.append((which, part))
    return _assembled(ensemble.nodes, parts)


def _assembled(nodes: Ints, parts: list[tuple[Ints, _FeatureBins]]) -> Layout:
    """The layout from each feature's splits and bins."""
    table = np.full((sum(len(which) for which, _ in parts), 6), -1, dtype=np.int64)
    lows, highs, masks = [], [], [np.zeros(0, dtype=bool)]
    bin_start, n_mask_bytes = np.zeros(len(parts) + 1, dtype=np.int64), 0
    for feature, (which, part) in enumerate(parts):
        table[which, 0], table[which, 2:] = feature, part.spans + bin_start[feature]
        for position, sides in part.tables.items():
            table[which[position], 1] = n_mask_bytes
            masks.append(sides)
            n_mask_bytes += len(sides)
        lows.append(part.low)
        highs.append(part.high)
        bin_start[feature + 1] = bin_start[feature] + len(part.low)
    all_masks = np.concatenate(masks).view(np.uint8)
    return Layout(bin_start, np.concatenate(lows), np.concatenate(highs), table, all_masks, nodes)


def _sources(splits: Splits, preprocessing: Preprocessing) -> tuple[Ints, Floats, Floats]:
    """Each input's feature and, if that is a number, the slope and offset from code to input."""
    embedding = preprocessing.space.embedding
    d, n_inputs = len(embedding.scale), preprocessing.matrix.shape[1]
    if len(splits) and not 0 <= splits.input.min() <= splits.input.max() < n_inputs:
        raise NotCompilable("its trees split on inputs that it does not have")
    sources = preprocessing.sources().tocoo()
    owner, slope, offset = np.full(n_inputs, d), np.zeros(n_inputs), np.zeros(n_inputs)
    owner[sources.col] = sources.row
    entries = preprocessing.matrix[: embedding.n_ranked].tocoo()
    features, inputs = np.flatnonzero(~embedding.is_category)[entries.row], entries.col
    slope[inputs] = entries.data / embedding.scale[features]
    offset[inputs] = preprocessing.intercept[inputs] - slope[inputs] * embedding.centre[features]
    return owner, slope, offset


def _number_edges(
    splits: Splits,
    preprocessing: Preprocessing,
    prober: Prober,
    owner: Ints,
    slope: Floats,
    offset: Floats,
) -> Floats:
    """For each split on a number: the edge of its threshold, and the two around each blank."""
    is_number = np.append(prober.space.embedding.is_number, False)
    is_number[[curve.feature for curve in preprocessing.curves]] = False
    which = np.flatnonzero(is_number[owner[splits.input]])
    for split in which[splits.subset[which] >= 0][:1]:
        name = prober.space.features[owner[splits.input[split]]].name
        raise NotCompilable(
            f"it takes {name!r} as a category, which `categorical` should then list"
        )
    ends = splits.blank_ends
    used, position = np.unique(splits.input[which], return_inverse=True)
    inputs = np.concatenate([splits.input[which], np.tile(used, 2 * len(ends))])
    thresholds = np.concatenate([splits.threshold[which], np.repeat(np.ravel(ends), len(used))])
    crossings = Crossings(owner[inputs], inputs, thresholds, slope[inputs], offset[inputs])
    found = find_edges(crossings, splits, prober)
    edges = np.zeros((1 + 2 * len(ends), len(splits)))
    edges[0, which] = found[: len(which)]
    edges[1:, which] = found[len(which) :].reshape(2 * len(ends), len(used))[:, position]
    return edges


def _number_part(splits: Splits, which: Ints, edges: Floats, rising: Bools) -> _FeatureBins:
    bounds = np.unique(edges[np.isfinite(edges)])
    n_under, n_bins = _bins_under(bounds, edges), len(bounds) + 1
    part = _from_bounds(bounds, n_under[0], rising)

    # A blank is a number that the library reads as missing, such as 0. Its bin takes the side of
    # a missing value, which may not be the side of the bins around it.
    blank_bins = np.sort(n_under[1:].reshape(len(splits.blanks), 2, len(which)), axis=1)
    blank_left = (blank_bins[:, 0] < n_under[0]) == rising
    against = (blank_bins[:, 0] < blank_bins[:, 1]) & (blank_left != splits.missing_left[which])
    irregular = np.flatnonzero(against.any(axis=0) & splits.takes_blanks[which])
    _check_size(len(irregular) * n_bins)
    bins = np.arange(n_bins)[:, None]
    sides = (bins < n_under[0, irregular]) != rising[irregular]
    for start, end in blank_bins[:, :, irregular]:
        sides = np.where(
            (bins >= start) & (bins < end), ~splits.missing_left[which[irregular]], sides
        )
    return _patched(part, irregular, sides)


def _curve_part(
    splits: Splits, which: Ints, found: CurveEdges, prober: Prober, feature: int
) -> _FeatureBins:
    part = _from_bounds(found.bounds, _bins_under(found.bounds, found.edges), found.rising)
    irregular = np.flatnonzero(~found.is_regular)
    if not len(irregular):
        return part
    _check_size(8 * len(irregular) * len(part.low))
    values = prober.along(feature, found.inside, splits.input[which[irregular]])
    return _patched(part, irregular, splits.sides(values, which[irregular]))


def _bins_under(bounds: Floats, edges: Floats) -> Ints:
    """How many bins lie under each edge, which is one of `bounds` or infinite."""
    return np.where(edges == np.inf, len(bounds) + 1, bounds.searchsorted(edges, side="right"))


def _from_bounds(bounds: Floats, n_under: Ints, rising: Bools) -> _FeatureBins:
    """The part whose bins end at `bounds`. A `rising` split sends its `n_under` lowest left."""
    first, last = np.zeros_like(n_under), np.full_like(n_under, len(bounds))
    spans = np.column_stack([first, n_under, n_under - 1, last])
    spans[~rising] = spans[~rising][:, [1, 0, 3, 2]]
    low = np.append(-np.inf, np.nextafter(bounds, np.inf))
    return _FeatureBins(low, np.append(bounds, np.inf), spans, {})


def _patched(part: _FeatureBins, irregular: Ints, sides: Bools) -> _FeatureBins:
    """`part`, in which the `irregular` splits take these sides: a row for each bin."""
    patch, spans = _from_sides(sides), part.spans.copy()
    spans[irregular] = patch.spans
    tables = {int(irregular[position]): table for position, table in patch.tables.items()}
    return part._replace(spans=spans, tables=tables)


def with_sums_mixed(preprocessing: Preprocessing, splits: Splits) -> Preprocessing:
    """To a split, an input that adds up several features is as mixed as their ratio."""
    sources = preprocessing.sources()
    inputs = np.flatnonzero(
        (sources.getnnz(axis=0) > 1) & np.isin(range(preprocessing.n_inputs), splits.input)
    )
    if not len(inputs):
        return preprocessing
    if sources[:, inputs].getnnz(axis=0).max() == sources.shape[0]:
        raise NotCompilable("its trees split on mixtures of features, such as principal components")
    return preprocessing.with_mixed(inputs, sources[:, inputs].toarray())


def with_mixed_columns(
    layout: Layout, preprocessing: Preprocessing, readers: Sequence[tuple[Splits, int]]
) -> Layout:
    """With one more number after the features for each mixed input. See `TreeModel.readers`."""
    if not preprocessing.interactions:
        return layout
    d = len(layout.bin_start) - 2
    parts = [_part_of(layout, at, layout.splits[:, 0] == at) for at in range(d)]
    is_fixed = layout.splits[:, 0] == d
    firsts = np.cumsum([(0, 0), *((len(splits), n) for splits, n in readers)], axis=0)
    for source in preprocessing.mixed_inputs.tolist():
        reader = firsts[:, 1].searchsorted(source, "right") - 1
        splits, (first_split, first_input) = readers[reader][0], firsts[reader]
        which = np.flatnonzero(splits.input == source - first_input)
        parts.append((first_split + which, _input_part(splits, which)))
        is_fixed[first_split + which] = False
    return _assembled(layout.nodes, [*parts, _part_of(layout, d, is_fixed)])


def _input_part(splits: Splits, which: Ints) -> _FeatureBins:
    """The bins of an input's own values, and a last one for NaN."""
    if (splits.subset[which] >= 0).any():
        raise NotCompilable("it takes an interaction of features as a category")
    thresholds = np.append(splits.threshold[which], splits.blank_ends)
    with np.errstate(over="ignore"):
        edges = turning_point(thresholds, splits)
    is_left = splits.as_compared(edges) <= thresholds
    bounds = np.unique(np.where(is_left, edges, np.nextafter(edges, -np.inf)))
    _check_size(len(bounds) * len(which))
    low = np.concatenate([[-np.inf], np.nextafter(bounds, np.inf), [np.nan]])
    sides = splits.sides(low[:, None].repeat(len(which), axis=1), which)
    return _from_sides(sides)._replace(low=low, high=np.append(bounds, [np.inf, np.nan]))


def _part_of(layout: Layout, feature: int, is_kept: Bools) -> tuple[Ints, _FeatureBins]:
    which = np.flatnonzero(is_kept)
    start, end = layout.bin_start[feature : feature + 2]
    masks = enumerate(layout.splits[which, 1].tolist())
    tables = {at: layout.masks[mask:][: end - start] > 0 for at, mask in masks if mask >= 0}
    spans = layout.splits[which, 2:] - start
    return which, _FeatureBins(layout.bin_low[start:end], layout.bin_high[start:end], spans, tables)


def _level_inputs(splits: Splits, prober: Prober, owner: Ints) -> dict[int, Floats]:
    """For each input that comes from levels, its value at each of them."""
    n_levels = np.append(prober.space.embedding.n_levels, 0)
    used = np.unique(splits.input)
    used = used[n_levels[owner[used]] > 0]
    counts = n_levels[owner[used]]
    _check_size(64 * int(counts.sum()))
    if not len(used):
        return {}
    inputs, codes = np.repeat(used, counts), np.concatenate([np.arange(n) for n in counts])
    values = prober.inputs(owner[inputs], codes.astype(np.float64), inputs)
    return dict(zip(used.tolist(), np.split(values, np.cumsum(counts)[:-1]), strict=True))


def _level_sides(splits: Splits, which: Ints, values: dict[int, Floats], n_levels: int) -> Bools:
    _check_size(n_levels * len(which))
    sides = np.zeros((max(n_levels, 1), len(which)), dtype=bool)
    for source, at in groups_of(splits.input[which]):
        sides[:, at] = splits.sides(values[source][:, None].repeat(len(at), axis=1), which[at])
    return sides


def _from_sides(sides: Bools) -> _FeatureBins:
    """The part in which bin i holds the code i alone, and takes the sides in row i."""
    bins = np.arange(len(sides))[:, None]
    firsts = [np.where(side, bins, len(sides)).min(axis=0) for side in (~sides, sides)]
    lasts = [np.where(side, bins, -1).max(axis=0) for side in (~sides, sides)]
    mixed = np.flatnonzero((firsts[0] < lasts[1]) & (firsts[1] < lasts[0]))
    codes = np.arange(len(sides), dtype=np.float64)
    tables = {position: sides[:, position] for position in mixed.tolist()}
    return _FeatureBins(codes, codes, np.column_stack([*firsts, *lasts]), tables)


def _check_size(n_bytes: int) -> None:
    if n_bytes > _MAX_MASK_BYTES:
        raise NotCompilable("one of its features has too many levels for so many splits")
