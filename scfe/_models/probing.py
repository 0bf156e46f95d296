"""Measure a fold by running the user's own steps on made-up rows.

The steps are known to add up over features, so the change that one cell makes to a base row is
the change that it makes to any row. No encoder's attributes need be read.
"""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from scipy import sparse

from scfe._models.errors import NotFoldable
from scfe._models.feed import Feed
from scfe._models.fold import Fold, odd_cells, run_steps
from scfe._models.steps import MIXERS, check_foldable, leaves, takes_unseen_levels
from scfe._models.unseen import with_unseen_levels
from scfe._space.embedding import SLOT
from scfe._space.feature import Changes, Feature, Kind
from scfe._space.space import FeatureSpace
from scfe._space.table import Table
from scfe._typing import Floats, Ints

_CELLS = 2_000_000  # in one batch of probes
_TOLERANCE = 1e-4  # of an input's size; steps may work in float32


def build_fold(feed: Feed, space: FeatureSpace, sample: Table) -> Fold:
    """Fold the steps and check the result on a sample of training rows, or raise `NotFoldable`."""
    check_foldable(feed.parts.steps)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Found unknown categories")
        try:
            prober = _Prober(feed, space, sample)
            fold = prober.fold()
            _confirm(fold, sample, prober.base_codes)
        except (ValueError, TypeError) as error:
            said = str(error).partition("\n")[0]
            raise NotFoldable(f"its inputs are not numbers for every level ({said})") from error
    return fold


class _Prober:
    def __init__(self, feed: Feed, space: FeatureSpace, sample: Table) -> None:
        self.feed, self.space, self.embedding = feed, space, space.embedding
        features = np.arange(len(space.features))
        low, self.far = np.array([_ends(feature) for feature in space.features]).T
        changes = Changes(np.zeros_like(features), features, low)
        self.base = space.decode(sample.slice(0, 1), changes)
        self.base_codes = space.encode(self.base)[0]
        self.base_inputs = self._run(self.base)[0]

    def fold(self) -> Fold:
        matrix = sparse.vstack([self._numbers(), self._slots()], format="csr")
        matrix.eliminate_zeros()
        if not (np.isfinite(matrix.data).all() and np.isfinite(self.base_inputs).all()):
            raise NotFoldable("it reads one of the training table's values as missing")
        at_base = self.embedding.points(self.base_codes[None]) @ matrix
        return Fold(self.space, self.feed, matrix, self.base_inputs - np.asarray(at_base)[0])

    def _numbers(self) -> Any:
        """The matrix's rows for the ranked coordinates."""
        features = np.flatnonzero(self.embedding.is_number)
        shape = self.embedding.n_ranked, len(self.base_inputs)
        if not len(features):
            return sparse.csr_matrix(shape)
        far = self._changed(1, Changes(np.zeros_like(features), features, self.far[features]))
        moves = (self.space.encode(far)[0] - self.base_codes) / self.embedding.scale
        if any(type(step) in MIXERS for step in leaves(self.feed.parts.steps)):
            effects = self._one_at_a_time(features, self.far[features]).tocoo()
            owners, outputs, values = features[effects.row], effects.col, effects.data
        else:
            effect = self._run(far)[0] - self.base_inputs
            outputs = np.flatnonzero(effect)
            owners, values = self._owners(features)[outputs], effect[outputs]
        rows = self.embedding.coordinate[owners]
        return sparse.csr_matrix((values / moves[owners], (rows, outputs)), shape=shape)

    def _owners(self, features: Ints) -> Ints:
        """The number that each input follows. Probe b moves those whose position has bit b set."""
        bits = 1 << np.arange(max(1, int(features.max()).bit_length()))
        rows, moved = np.nonzero(bits[:, None] & features)
        changes = Changes(rows, features[moved], self.far[features[moved]])
        return np.asarray(bits @ (self._run(self._changed(len(bits), changes)) != self.base_inputs))

    def _slots(self) -> Any:
        """The matrix's rows for the levels."""
        features = np.flatnonzero(~self.embedding.is_number)
        features = features[np.argsort(self.embedding.first_slot[features], kind="stable")]
        sizes = self.embedding.n_levels[features]
        if not sizes.sum():
            return sparse.csr_matrix((0, len(self.base_inputs)))
        levels = np.concatenate([np.arange(size, dtype=np.float64) for size in sizes])
        owners = np.repeat(features, sizes)
        return (self._one_at_a_time(owners, levels) - self._unseen(features)[owners]) / SLOT

    def _unseen(self, features: Ints) -> Any:
        """For each feature, what an unseen level adds to the base row, if the steps take one."""
        effects = sparse.lil_matrix((len(self.base_codes), len(self.base_inputs)))
        if not takes_unseen_levels(self.feed.parts.steps):
            return effects.tocsr()
        single = [int(f) for f in features if len(self.space.features[f].columns) == 1]
        groups = [
            single[start : start + self._batch] for start in range(0, len(single), self._batch)
        ]
        while groups:
            group = groups.pop()
            rows = self.space.for_model(self.base.take(np.zeros(len(group), dtype=np.intp)))
            try:
                rows = with_unseen_levels(rows, [self.space.features[f] for f in group])
                effect = run_steps(self.feed, rows) - self.base_inputs
            except (ValueError, TypeError):  # some encoder refuses: find out for which features
                if len(group) > 1:
                    groups += [group[::2], group[1::2]]
                continue
            effects[group] = np.where(np.isfinite(effect), effect, 0)
        return effects.tocsr()

    def _one_at_a_time(self, features: Ints, codes: Floats) -> Any:
        """What each of these cells adds to the base row's inputs."""
        parts = []
        for start in range(0, len(features), self._batch):
            part = slice(start, start + self._batch)
            size = len(features[part])
            rows = self._changed(size, Changes(np.arange(size), features[part], codes[part]))
            parts.append(sparse.csr_matrix(self._run(rows) - self.base_inputs))
        return sparse.vstack(parts, format="csr")

    @property
    def _batch(self) -> int:
        return max(1, _CELLS // max(len(self.base_inputs), self.base.n_columns))

    def _changed(self, n_rows: int, changes: Changes) -> Table:
        return self.space.decode(self.base.take(np.zeros(n_rows, dtype=np.intp)), changes)

    def _run(self, rows: Table) -> Floats:
        return run_steps(self.feed, self.space.for_model(rows))


def _ends(feature: Feature) -> tuple[float, float]:
    """A feature's code in the base row, and another that its dtype can hold."""
    if feature.kind is not Kind.NUMBER:
        return (0.0, 0.0) if feature.levels else (np.nan, np.nan)
    if feature.high > feature.low:
        return feature.low, feature.high
    return feature.low, 0.0 if feature.low else 1.0


def _confirm(fold: Fold, sample: Table, base_codes: Floats) -> None:
    """Compare on real rows, with their gaps filled so that no offset hides a fault."""
    n_rows = max(2, _CELLS // max(fold.n_inputs, fold.space.embedding.width))
    sample = sample.slice(0, min(len(sample), n_rows))
    rows, features = np.nonzero(odd_cells(fold.space, fold.space.encode(sample)))
    sample = fold.space.decode(sample, Changes(rows, features, base_codes[features]))
    theirs, ours = fold.transform(sample), fold.linear(fold.space.encode(sample))
    size = np.abs(theirs).max(axis=0) + np.abs(fold.intercept)
    if not (np.abs(ours - theirs) <= _TOLERANCE * size + 1e-6 * size.max()).all():
        raise NotFoldable("its folded steps disagree with the original on training rows")
