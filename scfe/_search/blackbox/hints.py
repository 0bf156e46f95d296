"""What the training rows suggest before the model is asked anything."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scfe._features.embedding import Embedding
from scfe._typing import Floats, Ints

_SAMPLE_CELLS = 1 << 22
_MOST_ROWS = 5000
_N_QUANTILES = 65


def thinned(rows: Floats, most: int) -> Floats:
    """At most `most` of the rows, evenly spread."""
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(np.int64)]


class Training(NamedTuple):
    """A summary of the training rows."""

    quantiles: Floats  # (d, q), of each feature's distinct values
    mean: Floats  # in the embedding's coordinates

    @classmethod
    def of(cls, codes: Floats, embedding: Embedding) -> Training:
        sample = _sample(codes, embedding)
        # Distinct values, since a column of mostly zeros has its thresholds among the rest.
        values = np.sort(sample, axis=0)
        values[1:][values[1:] == values[:-1]] = np.nan
        values.sort(axis=0)
        last = np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0)
        ranks = np.rint(np.linspace(0, 1, _N_QUANTILES)[:, None] * last).astype(np.int64)
        quantiles = np.nan_to_num(np.take_along_axis(values, ranks, axis=0)).T
        return cls(np.ascontiguousarray(quantiles), embedding.points(sample).mean(axis=0))

    def between(self, start: Floats, end: Floats, fractions: Floats) -> Floats:
        """Training values at `fractions` of the way from start to end, by rank: (n, d, k)."""
        first, last = ((self.quantiles < edge[..., None]).sum(axis=-1) for edge in (start, end))
        ranks = np.rint(first[..., None] + fractions * (last - first)[..., None] - 0.5)
        ranks = np.clip(ranks, 0, _N_QUANTILES - 1).astype(np.int64)
        values = self.quantiles[np.arange(len(self.quantiles))[:, None], ranks]
        low, high = np.minimum(start, end), np.maximum(start, end)
        return np.asarray(np.clip(values, low[..., None], high[..., None]))


class Pull:
    """How the target's rows differ from the rest: a guess at which moves help."""

    def __init__(self, training: Training, anchors: Floats, embedding: Embedding) -> None:
        self._embedding = embedding
        self._shift = np.zeros(embedding.width)
        if len(anchors):
            self._shift = embedding.points(_sample(anchors, embedding)).mean(axis=0) - training.mean
        # In units of each feature's range, whatever scale the user chose.
        spread = np.ptp(training.quantiles, axis=1) / embedding.scale
        ranked = ~embedding.is_category
        self._shift[: embedding.n_ranked] /= np.where(spread > 0, spread, 1)[ranked]

    def __call__(self, features: Ints, old: Floats, new: Floats) -> Floats:
        """The promise of each move, from about −1 to 1. The arguments broadcast."""
        embedding = self._embedding
        along = self._shift[embedding.coordinate[features]] * np.sign(np.nan_to_num(new - old))
        across = self._level(features, new) - self._level(features, old)
        return np.where(embedding.is_category[features], across, along)

    def _level(self, features: Ints, codes: Floats) -> Floats:
        known = self._embedding.is_category[features] & (codes >= 0)
        slots = np.where(known, self._embedding.first_slot[features] + codes, 0).astype(np.int64)
        return np.where(known, self._shift[slots], 0)


def _sample(codes: Floats, embedding: Embedding) -> Floats:
    return thinned(codes, min(max(_SAMPLE_CELLS // max(embedding.width, 1), 32), _MOST_ROWS))
