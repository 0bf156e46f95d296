"""The trees of a CatBoost model, from its JSON form.

A split compares a number with a border, a level with one level, or a *CTR* with a border. A CTR is
a statistic of the training rows that share a row's levels of one or more categories, and perhaps
its sides of some other splits. So every split is a table of sides with an axis for each thing that
it reads, and a tree is a table of leaves over the axes of all its splits.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scfe._models.adapter import CategorySplit, Tree
from scfe._models.libraries.lookups import Branch, Test, by_levels, lookup_of, oblivious
from scfe._rows import mask_of
from scfe._typing import Bools, Floats, Ints

# A CTR's key starts at 0, and each of its elements turns it into M·(key + M·element), modulo 2⁶⁴.
_M, _WORD = 0x4906BA494954CB65, 1 << 64
_NO_KEY = _WORD - 1  # marks an empty place in a hash table
# Past these sizes, splits are simplified. Larger ones follow more models exactly, and slow `fit`.
_MOST_CELLS, _MOST_TREE_CELLS = 500_000, 8_000_000  # of the table of one split, and of one tree
# The trees that combine categories each get an equal share of this budget. A large one may also
# take a part of what is left of a second such budget.
_ALL_CELLS, _ALL_PATHS, _ALL_LEAVES = 60_000_000, 60_000, 600_000
_PART_OF_SPARE = 1 / 8

# An axis is a category's input, or a test with two sides. The last cell of a category's axis is for
# all the levels that the model does not know.
Axis = int | Test
Keys = NDArray[np.uint64]


@dataclass(frozen=True, eq=False)
class _Split:
    axes: tuple[Axis, ...]
    goes_right: Bools
    n_rows: Floats  # that training put in each cell
    is_exact: bool = True

    @cached_property
    def simpler(self) -> _Split:
        """The split without one axis that sends the most training rows the same way."""
        votes = np.where(self.goes_right, 1.0, -1.0) * (self.n_rows + 1e-6)
        axis = max(range(votes.ndim), key=lambda axis: np.abs(votes.sum(axis)).sum())
        axes, sides = self.axes[:axis] + self.axes[axis + 1 :], votes.sum(axis) > 0
        is_same = bool((np.expand_dims(sides, axis) == self.goes_right).all())
        return _Split(axes, sides, self.n_rows.sum(axis), self.is_exact and is_same)


class _Counts(NamedTuple):
    """What training counted for each key, and a last row of zeros for any other key."""

    keys: Keys
    counts: Floats
    denominator: int


class TreeReader:
    """`n_simplified` counts the trees that `trees` could not give exactly."""

    def __init__(self, model: dict[str, Any]) -> None:
        self._model, info = model, model["features_info"]
        self._numbers = {f["feature_index"]: f for f in info.get("float_features", ())}
        self._categories = {
            f["feature_index"]: f["flat_feature_index"]
            for f in info.get("categorical_features", ())
        }
        self._counts = {name: _counts(table) for name, table in model.get("ctr_data", {}).items()}
        self._elements = {ctr["identifier"]: ctr["elements"] for ctr in info.get("ctrs", ())}
        self._levels: dict[int, Ints] = {}  # by input: their hashes, as signed numbers
        self._places: dict[str, Ints | None] = {}
        self._splits = list(_all_splits(info))
        self._read: dict[int, _Split] = {}
        self._spare, self.n_simplified = 1.0, 0
        self._find_levels()

    def trees(self) -> list[Tree]:
        if "trees" in self._model:
            return [self._nested(root) for root in self._model["trees"]]
        trees = self._model["oblivious_trees"] or []
        splits = [[self._split(split) for split in tree["splits"] or ()] for tree in trees]
        n_joint = sum(any(len(split.axes) > 1 for split in some) for some in splits)
        return [
            self._oblivious(some, np.array(tree["leaf_values"], float), 1 / max(n_joint, 1))
            for tree, some in zip(trees, splits, strict=True)
        ]

    # Splits

    def _axis(self, element: dict[str, Any]) -> Axis:
        if "border" in element:
            feature = self._numbers[element["float_feature_index"]]
            nan_is_high = feature["has_nans"] and feature["nan_value_treatment"] == "AsTrue"
            border = float(np.float32(element["border"]))
            return Test(feature["flat_feature_index"], border, not nan_is_high)
        at = self._categories[element["cat_feature_index"]]
        return _is_among(at, [element["value"]]) if "value" in element else at

    def _values(self, axis: Axis) -> Ints:
        """What each known cell of an axis adds to a key."""
        return np.arange(2) if isinstance(axis, Test) else self._levels.get(axis, np.zeros(0, int))

    def _size(self, axis: Axis) -> int:
        return len(self._values(axis)) + isinstance(axis, int)

    def _find_levels(self) -> None:
        """Solve the keys for the levels' hashes, which the model does not list.

        A key is linear in its elements. Given the others, one element is a 64-bit number that fits
        in 32 bits only if they are right. A combination extends a shorter one by one category.
        """
        for name, elements in sorted(self._elements.items(), key=lambda entry: len(entry[1])):
            axes, keys = list(map(self._axis, elements)), self._counts[name].keys
            known = self._levels if len(axes) > 1 else {}  # a category's own CTRs may differ
            new = [i for i, a in enumerate(axes) if isinstance(a, int) and a not in known]
            if len(new) != 1:
                continue
            values = [np.zeros(1, int) if i in new else self._values(a) for i, a in enumerate(axes)]
            if len(axes) > 1 and len(keys) * math.prod(map(len, values)) > _MOST_TREE_CELLS:
                continue
            inverse = np.uint64(pow(_M, new[0] - len(axes) - 1, _WORD))
            solved = ((keys[:, None] - _keys(values).ravel()) * inverse).view(np.int64)
            at = self._categories[elements[new[0]]["cat_feature_index"]]
            self._levels[at] = np.union1d(
                self._values(at), solved[solved == solved.astype(np.int32)]
            )

    def _places_of(self, name: str, axes: tuple[Axis, ...]) -> Ints | None:
        """Each cell's row of a CTR's counts, or None if there are too many cells to list."""
        if name not in self._places:
            keys, places = self._counts[name].keys, None
            if len(axes) == 1 or math.prod(map(self._size, axes)) <= _MOST_CELLS:
                wanted = _keys(list(map(self._values, axes)))
                places = np.searchsorted(keys, wanted)
                places[np.append(keys, np.uint64(_NO_KEY))[places] != wanted] = len(keys)
                unknown = [(0, int(isinstance(axis, int))) for axis in axes]
                places = np.pad(places, unknown, constant_values=len(keys))
            self._places[name] = places
        return self._places[name]

    def _split(self, split: dict[str, Any]) -> _Split:
        index = split["split_index"]
        if index not in self._read:
            ctr, element = self._splits[index]
            self._read[index] = (
                _Split((self._axis(element),), np.array([False, True]), np.ones(2))
                if ctr is None
                else self._ctr_split(ctr, element["border"])
            )
        return self._read[index]

    def _ctr_split(self, ctr: dict[str, Any], border: float) -> _Split:
        table, axes = self._counts[ctr["identifier"]], tuple(map(self._axis, ctr["elements"]))
        values, n_rows = _ctr_values(ctr, table)
        sides, places = values > np.float32(border), self._places_of(ctr["identifier"], axes)
        if places is None:
            return _Split((), np.array(2 * n_rows[sides].sum() > n_rows.sum()), np.ones(()), False)
        # A key that no cell reaches has a level that was not found.
        is_reached = mask_of(places, len(sides))
        return _Split(axes, sides[places], n_rows[places], bool(is_reached[:-1].all()))

    def _test(self, split: _Split) -> Test:
        """A split of at most one axis, as a test that sends rows the same way."""
        (axis,), sides = split.axes or (0,), split.goes_right
        if sides.all() or not sides.any():
            return Test(0, -math.inf if sides.all() else math.inf, not sides.all())
        if isinstance(axis, int):
            return _is_among(axis, self._levels[axis][sides[:-1] != sides[-1]], bool(sides[-1]))
        return axis

    # Trees

    def _nested(self, root: dict[str, Any]) -> Tree:
        """A tree grown depthwise or by loss. Only training on a GPU combines categories there."""
        leaves: list[Any] = []
        are_exact = []

        def branch(node: dict[str, Any]) -> Branch:
            if "value" in node:
                leaves.append(node["value"])
                return len(leaves) - 1
            split = self._split(node["split"])
            while len(split.axes) > 1:
                split = split.simpler
            are_exact.append(split.is_exact)
            left, right = branch(node["left"]), branch(node["right"])
            return self._test(split), *((right, left) if _is_reversed(split) else (left, right))

        lookup = lookup_of(branch(root))
        self.n_simplified += not all(are_exact)
        return lookup.tree(np.array(leaves, dtype=np.float64).reshape(len(leaves), -1))

    def _oblivious(self, splits: list[_Split], values: Floats, share: float) -> Tree:
        """A tree in which split i sets bit i of the leaf's number."""
        leaves = values.reshape(2 ** len(splits), -1)
        while (tree := self._within_limits(splits, leaves, share)) is None:
            widest = max(splits, key=lambda split: (len(split.axes) > 1, split.goes_right.size))
            splits = [split.simpler if split is widest else split for split in splits]
        self.n_simplified += not all(split.is_exact for split in splits)
        return tree

    def _within_limits(self, splits: list[_Split], leaves: Floats, share: float) -> Tree | None:
        """A tree that asks for the combined categories' levels first, and then all other tests."""
        joint = [axis for split in splits if len(split.axes) > 1 for axis in split.axes]
        categories = list(dict.fromkeys(axis for axis in joint if isinstance(axis, int)))
        tables = [
            (split.axes, split.goes_right)
            if len(split.axes) != 1
            or isinstance(split.axes[0], Test)
            or split.axes[0] in categories
            else ((self._test(split),), np.array([False, True]))
            for split in splits
        ]
        tests = list(dict.fromkeys(a for axes, _ in tables for a in axes if isinstance(a, Test)))
        axes: list[Axis] = [*categories, *tests]
        shape, n_sides = tuple(map(self._size, axes)), 2 ** len(tests)
        allowed = share + _PART_OF_SPARE * self._spare
        if joint and math.prod(shape) > min(_MOST_TREE_CELLS, allowed * _ALL_CELLS):
            return None
        leaf = np.zeros(shape, dtype=np.int32)
        for bit, (own, sides) in enumerate(tables):
            order = [axes.index(axis) for axis in own]
            spread = [size if at in order else 1 for at, size in enumerate(shape)]
            leaf += sides.transpose(np.argsort(order)).reshape(spread).astype(np.int32) << bit
        lookup = oblivious(tests)
        if categories:
            all_paths = min(_ALL_PATHS, _ALL_LEAVES / n_sides)
            ends: list[Ints] = []
            root = self._through_levels(categories, leaf, ends, int(allowed * all_paths))
            used = max(leaf.size / _ALL_CELLS, len(ends) / all_paths)
            self._spare = max(0.0, self._spare - max(0.0, used - share))
            if root is None:
                return None
            lookup, leaf = lookup_of(root).then(lookup, n_sides), np.array(ends)
        return lookup.tree(leaves[leaf.ravel()])

    def _through_levels(
        self, categories: Sequence[int], leaf: Ints, ends: list[Ints], most: int
    ) -> Branch | None:
        """Branch on the table's first axes. `ends` gathers the rest, for at most `most` paths."""
        if not categories:
            ends.append(leaf)
            return len(ends) - 1 if len(ends) <= most else None
        alike: dict[bytes, list[int]] = {}
        for cell in reversed(range(len(leaf))):
            alike.setdefault(leaf[cell].tobytes(), []).append(cell)
        hashes, groups = (self._values(categories[0]) % 2**32).tolist(), []
        for cells in reversed(alike.values()):  # the group of the unknown levels comes last
            below = self._through_levels(categories[1:], leaf[cells[0]], ends, most)
            if below is None:
                return None
            groups.append(([hashes[cell] for cell in cells if cell < len(hashes)], below))
        return by_levels(categories[0], groups, hashed=True)


def _is_among(at: int, hashes: Any, go_left: bool = False) -> Test:
    codes = tuple(sorted(int(level) % 2**32 for level in hashes))
    return Test(at, missing_left=not go_left, levels=CategorySplit(codes, go_left, hashed=True))


def _is_reversed(split: _Split) -> bool:
    """Whether simplifying has left a test whose left side goes right."""
    sides = split.goes_right
    return any(isinstance(axis, Test) for axis in split.axes) and bool(sides[0] and not sides[1])


def _all_splits(info: dict[str, Any]) -> Iterator[tuple[dict[str, Any] | None, dict[str, Any]]]:
    """What each `split_index` stands for: its CTR, if it has one, and its border or its level."""
    for feature in info.get("float_features", ()):
        for border in feature["borders"] or ():
            yield None, {"float_feature_index": feature["feature_index"], "border": border}
    for feature in info.get("categorical_features", ()):
        for value in feature.get("values") or ():
            yield None, {"cat_feature_index": feature["feature_index"], "value": value}
    for ctr in info.get("ctrs", ()):
        for border in ctr["borders"] or ():
            yield ctr, {"border": border}


def _counts(table: dict[str, Any]) -> _Counts:
    entries, stride = table["hash_map"], table["hash_stride"]
    keys = np.array(list(map(int, entries[::stride])), dtype=np.uint64)
    counts = np.array([entries[at::stride] for at in range(1, stride)], dtype=np.float64).T
    order = np.argsort(keys)[: np.count_nonzero(keys != np.uint64(_NO_KEY))]
    counts = np.vstack([counts[order], np.zeros(stride - 1)])
    return _Counts(keys[order], counts, table["counter_denominator"])


def _keys(values: Sequence[Ints]) -> Keys:
    """The key of every combination of the elements' values."""
    factor = np.uint64(_M)

    def extended(keys: Keys, more: Ints) -> Keys:
        return np.asarray(factor * (keys[..., None] + factor * more.astype(np.uint64)))

    return reduce(extended, values, np.zeros((), dtype=np.uint64))


def _ctr_values(ctr: dict[str, Any], table: _Counts) -> tuple[Floats, Floats]:
    """A CTR at each row of its counts, in CatBoost's float32, and the training rows behind each."""
    kind, counts, target = ctr["ctr_type"], table.counts, ctr["target_border_idx"]
    n_rows = total = counts.sum(axis=1)
    if kind in ("Counter", "FeatureFreq"):
        good, total = n_rows, np.full(len(counts), table.denominator)
    elif kind.endswith("MeanValue"):
        good, total, n_rows = counts[:, 0], counts[:, 1], counts[:, 1]
    else:
        good = counts[:, target] if kind == "Buckets" else counts[:, target + 1 :].sum(axis=1)
    names = "prior_numerator", "prior_denomerator", "shift", "scale"
    prior, prior_total, shift, scale = (np.float32(ctr[name]) for name in names)
    with np.errstate(all="ignore"):
        share = (good.astype(np.float32) + prior) / (total.astype(np.float32) + prior_total)
    return (share + shift) * scale, n_rows


def check_model(model: dict[str, Any]) -> None:
    """Raise `ValueError` if a model from a file has an index that CatBoost would follow astray."""
    try:
        sound = _is_sound(model)
    except (LookupError, TypeError, AttributeError):
        sound = False
    if not sound:
        raise ValueError("it is damaged.")


def _is_sound(model: dict[str, Any]) -> bool:
    info, widths = model["features_info"], set()
    splits: list[dict[str, Any]] = []
    numbers, categories = info.get("float_features", []), info.get("categorical_features", [])
    for tree in model.get("oblivious_trees") or ():
        widths.add(len(tree["leaf_values"]) / 2 ** len(tree["splits"] or ()))
        splits += tree["splits"] or ()
    nodes = list(model.get("trees", ()))
    for node in nodes:  # which grows as it is read
        if "value" in node:
            widths.add(np.size(node["value"]))
        else:
            splits.append(node["split"])
            nodes += node["left"], node["right"]
    bias, n_splits = model.get("scale_and_bias", [1, None])[1], len(list(_all_splits(info)))
    places = sorted(feature["flat_feature_index"] for feature in numbers + categories)
    return (
        len(widths | ({len(bias)} if bias else set())) == 1
        and all(width >= 1 and width % 1 == 0 for width in widths)
        and all(0 <= split["split_index"] < n_splits for split in splits)
        and places == list(range(len(places)))
        and all(
            feature["feature_index"] == at
            for features in (numbers, categories)
            for at, feature in enumerate(features)
        )
        and all(ctr["identifier"] in model["ctr_data"] for ctr in info.get("ctrs", ()))
        and all(
            table["hash_stride"] > 1 and len(table["hash_map"]) % table["hash_stride"] == 0
            for table in (model.get("ctr_data") or {}).values()
        )
    )
