"""The values that features hold together in the training rows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from scfe._features.space import FeatureSpace
from scfe._rules.rule import Combination
from scfe._typing import Floats

# Of a larger training table, only the levels and the columns that `fit` knows it needs are kept.
_MOST_CELLS = 4_000_000


class TrainingCodes:
    """The training rows, kept for `combinations` and `fillable`, which `explain` may be given."""

    def __init__(self, space: FeatureSpace, codes: Floats, needed: Iterable[int | None]) -> None:
        self._space, self._known = space, dict[tuple[int, ...], Combination]()
        self._medians: dict[int, float] = {}
        self.n_rows = len(codes)
        self._why_absent = f"fit keeps no numbers of a training table of over {_MOST_CELLS:,} cells"
        if codes.size <= _MOST_CELLS:
            self._columns = dict(enumerate(codes.T))
        else:
            # float32 holds every level's code.
            self._columns = {at: codes[:, at].astype(np.float32) for at in space.seen}
            self._columns |= {at: codes[:, at].copy() for at in needed if at is not None}

    def restore(
        self, n_rows: int, medians: dict[int, float], seen: dict[tuple[int, ...], Floats]
    ) -> None:
        """Take what was known of all `n_rows`, of which these codes may be only a sample."""
        if n_rows != self.n_rows:
            self.n_rows, self._columns = n_rows, {}
            self._why_absent = "a saved explainer holds only a sample of the training rows"
        self._medians = medians
        for key, rows in seen.items():
            self._add_combination(key, rows)

    def medians(self) -> dict[int, float]:
        """All that can be known."""
        return {at: self.median(at) for at in sorted({*self._columns, *self._medians})}

    def _column(self, at: int, option: str) -> Floats:
        if at not in self._columns:
            raise ValueError(
                f"{option} names {self._space.features[at].name!r}, but {self._why_absent}. Give "
                "this constraint to the Explainer instead."
            )
        return np.asarray(self._columns[at], dtype=np.float64)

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
            columns = np.column_stack([self._column(at, "combinations") for at in key])
            self._add_combination(key, np.unique(np.nan_to_num(columns, nan=np.inf), axis=0))
        return self._known[key]

    def _add_combination(self, key: tuple[int, ...], seen: Floats) -> None:
        names = ", ".join(str(self._space.features[at].name) for at in key)
        self._known[key] = Combination(f"the combinations of {names}", key, seen)
