"""The values that features hold together in the training rows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from scfe._features.space import FeatureSpace
from scfe._rules.expression import Columns, any_changed
from scfe._typing import Bools, Floats, Ints

# Of a larger training table, only the levels and the columns that `fit` knows it needs are kept.
_MOST_CELLS = 4_000_000


class Combination:
    """If one of `features` changes, together they must hold a row of `seen`."""

    def __init__(self, text: str, features: Sequence[int], seen: Floats) -> None:
        self.text, self.features = text, tuple(features)
        self._seen = dict(zip(features, _comparable(seen).T, strict=True))
        self._indexes: dict[tuple[int, ...], list[tuple[Floats, Ints]]] = {}

    def values(self, feature: int) -> Floats:
        """Every code that the feature can change to."""
        values = np.unique(self._seen[feature])
        return np.asarray(values[np.isfinite(values)])

    def broken(self, old: Columns, new: Columns, among: Iterable[int] | None = None) -> Bools:
        """The rows that break it. With `among`, only those of its features are compared."""
        features = self.features if among is None else tuple(sorted({*among} & {*self.features}))
        is_seen: Any = True
        key: Any = 0
        for at, (values, keys) in zip(features, self._index(features), strict=True):
            digit, has_value = _find(values, _comparable(new[at]))
            key, has_key = _find(keys, key * len(values) + digit)
            is_seen = is_seen & has_value & has_key
        return np.asarray(any_changed(features, old, new) & ~is_seen)

    def _index(self, features: tuple[int, ...]) -> list[tuple[Floats, Ints]]:
        """For each feature in turn: its values, and a key for each tuple of values so far."""
        if features not in self._indexes:
            index: list[tuple[Floats, Ints]] = []
            key: Any = 0
            for at in features:
                values, digit = np.unique(self._seen[at], return_inverse=True)
                keys, key = np.unique(key * len(values) + digit, return_inverse=True)
                index.append((values, keys))
            self._indexes[features] = index
        return self._indexes[features]


def _comparable(codes: Floats) -> Floats:
    """A missing cell matches a missing cell."""
    return np.where(np.isnan(codes), np.inf, codes)


def _find(rising: Floats | Ints, wanted: Floats | Ints) -> tuple[Ints, Bools]:
    at = np.minimum(np.searchsorted(rising, wanted), len(rising) - 1)
    return at, rising[at] == wanted


class TrainingCodes:
    """The training rows, kept for `combinations` and `fillable`, which `explain` may be given."""

    def __init__(self, space: FeatureSpace, codes: Floats, needed: Iterable[int | None]) -> None:
        self._space, self._known = space, dict[tuple[int, ...], Combination]()
        self._medians: dict[int, float] = {}
        if codes.size <= _MOST_CELLS:
            self._columns: dict[int, Floats] | Floats = codes.T
        else:
            # float32 holds every level's code.
            self._columns = {at: codes[:, at].astype(np.float32) for at in space.seen}
            self._columns |= {at: codes[:, at].copy() for at in needed if at is not None}

    def _column(self, at: int, option: str) -> Floats:
        try:
            return np.asarray(self._columns[at], dtype=np.float64)
        except KeyError:
            raise ValueError(
                f"{option} names {self._space.features[at].name!r}, but fit keeps no numbers of a "
                f"training table of over {_MOST_CELLS:,} cells. Give this constraint to the "
                "Explainer instead."
            ) from None

    def median(self, at: int) -> float:
        """The middle of a feature's training values, or its commonest level if it is a category."""
        if at not in self._medians:
            column = self._column(at, "fillable")
            values = column[~np.isnan(column)]
            if self._space.embedding.is_category[at]:
                counts = np.bincount(values[values >= 0].astype(int), minlength=1)
                values = np.array([counts.argmax()])
            self._medians[at] = float(np.median(values)) if len(values) else 0.0
        return self._medians[at]

    def combination(self, features: Sequence[int]) -> Combination:
        key = tuple(sorted(set(features)))
        if key not in self._known:
            names = [self._space.features[at].name for at in key]
            columns = np.column_stack([self._column(at, "combinations") for at in key])
            text = f"the combinations of {', '.join(map(str, names))}"
            self._known[key] = Combination(text, key, np.unique(_comparable(columns), axis=0))
        return self._known[key]
