"""Measure a fold by running the user's own steps on made-up rows.

The steps are known to add up over features, so the change that one cell makes to a base row is
the change that it makes to any row. No encoder's attributes need be read.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from scfe._features.embedding import SLOT
from scfe._features.feature import Changes, Kind
from scfe._features.space import FeatureSpace
from scfe._models.columns import used_columns
from scfe._models.errors import NotFoldable
from scfe._models.feed import Feed
from scfe._models.fold import Fold, odd_cells, run_steps
from scfe._models.steps import MIXERS, check_foldable, leaves, takes_unseen_levels
from scfe._models.unseen import with_unseen_levels
from scfe._tables.table import Table
from scfe._typing import Bools, Floats, Ints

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
            _confirm(fold, prober.plain_rows(sample))
        except (ValueError, TypeError) as error:
            said = str(error).partition("\n")[0]
            raise NotFoldable(f"its inputs are not numbers for every level ({said})") from error
    return fold


class _Prober:
    def __init__(self, feed: Feed, space: FeatureSpace, sample: Table) -> None:
        self.feed, self.space, self.embedding = feed, space, space.embedding
        features = np.arange(len(space.features))
        low, self.far = np.array([_ends(space, int(feature)) for feature in features]).T
        features = features[~np.isnan(low)]  # a category with no levels stays missing
        changes = Changes(np.zeros_like(features), features, low[features])
        self.base = space.decode(sample.slice(0, 1), changes)
        self.base_codes = space.encode(self.base)[0]
        self.base_inputs = self._run(self.base)[0]

    def fold(self) -> Fold:
        matrix = sparse.vstack([self._numbers(), self._slots()], format="csr")
        matrix.eliminate_zeros()
        if not (np.isfinite(matrix.data).all() and np.isfinite(self.base_inputs).all()):
            raise NotFoldable("it reads one of the training table's values as missing")
        at_base = self.embedding.points(self.base_codes[None]) @ matrix
        intercept = self.base_inputs - np.asarray(at_base)[0]
        fixed = used_columns(self.feed).difference(*(f.columns for f in self.space.features))
        return Fold(self.space, self.feed, matrix, intercept, bool(fixed))

    def plain_rows(self, sample: Table) -> Table:
        """Real rows, with the base row's cells wherever an offset would hide a fault."""
        n_rows = max(2, _CELLS // max(len(self.base_inputs), self.embedding.width))
        codes = self.space.encode(sample.slice(0, n_rows))
        rows, features = np.nonzero(~odd_cells(self.space, codes))
        return self._changed(len(codes), Changes(rows, features, codes[rows, features]))

    def _numbers(self) -> Any:
        """The matrix's rows for the ranked coordinates."""
        features = np.flatnonzero(self.embedding.is_number)
        shape = self.embedding.n_ranked, len(self.base_inputs)
        if not len(features):
            return sparse.csr_matrix(shape)
        far = self._changed(1, Changes(np.zeros_like(features), features, self.far[features]))
        moves = (self.space.encode(far)[0] - self.base_codes) / self.embedding.scale
        if any(type(step) in MIXERS for step in leaves(self.feed.parts.steps)):
            optional = np.zeros(len(features), dtype=bool)
            effects = self._one_at_a_time(features, self.far[features], optional).tocoo()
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
        owners = np.repeat(features, sizes)
        levels = [np.arange(size, dtype=np.float64) for size in sizes]
        # A level may be declared and yet be in no row. The steps are free to refuse that one.
        seen = (self.space.seen[feature] for feature in features.tolist())
        held = list(map(np.isin, levels, seen))
        effects = self._one_at_a_time(owners, np.concatenate(levels), ~np.concatenate(held))
        return (effects - self._unseen(features)[owners]) / SLOT

    def _unseen(self, features: Ints) -> Any:
        """For each feature, what an unseen level adds to the base row, if the steps take one."""
        features = features[[not self.space.is_group(feature) for feature in features]]
        if not takes_unseen_levels(self.feed.parts.steps):
            features = features[:0]

        def run(group: Ints) -> Floats:
            rows = self.space.for_model(self.base.take(np.zeros_like(group)))
            rows = with_unseen_levels(rows, [self.space.features[f] for f in group])
            return run_steps(self.feed, rows)

        return self._effects(run, features, len(self.base_codes), optional=True)

    def _one_at_a_time(self, features: Ints, codes: Floats, optional: Bools) -> Any:
        """What each of these cells adds to the base row's inputs."""

        def run(group: Ints) -> Floats:
            changes = Changes(np.arange(len(group)), features[group], codes[group])
            return self._run(self._changed(len(group), changes))

        needed = self._effects(run, np.flatnonzero(~optional), len(codes), optional=False)
        return needed + self._effects(run, np.flatnonzero(optional), len(codes), optional=True)

    def _effects(
        self, run: Callable[[Ints], Floats], probes: Ints, n_rows: int, *, optional: bool
    ) -> Any:
        """A sparse matrix with each probe's effect in its row: none if it is optional and fails."""
        size = max(1, _CELLS // max(len(self.base_inputs), self.base.n_columns))
        groups = [probes[start : start + size] for start in range(0, len(probes), size)]
        entries = [(np.empty(0), probes[:0], probes[:0])]
        while groups:
            group = groups.pop()
            try:
                effects = run(group) - self.base_inputs
            except (ValueError, TypeError):
                if not optional:
                    raise
                groups += np.array_split(group, 2) if len(group) > 1 else []
                continue
            rows, columns = np.nonzero(np.nan_to_num(effects) if optional else effects)
            entries.append((effects[rows, columns], group[rows], columns))
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        return sparse.csr_matrix((values, (rows, columns)), shape=(n_rows, len(self.base_inputs)))

    def _changed(self, n_rows: int, changes: Changes) -> Table:
        return self.space.decode(self.base.take(np.zeros(n_rows, dtype=np.intp)), changes)

    def _run(self, rows: Table) -> Floats:
        return run_steps(self.feed, self.space.for_model(rows))


def _ends(space: FeatureSpace, position: int) -> tuple[float, float]:
    """A feature's code in the base row and, for a number, another that its dtype can hold."""
    feature = space.features[position]
    if feature.kind is not Kind.NUMBER:
        return next(iter(space.seen[position]), np.nan), np.nan
    if feature.high > feature.low:
        return feature.low, feature.high
    return feature.low, 0.0 if feature.low else 1.0


def _confirm(fold: Fold, sample: Table) -> None:
    theirs, ours = fold.transform(sample), fold.linear(fold.space.encode(sample))
    size = np.abs(theirs).max(axis=0) + np.abs(fold.intercept)
    # A step that works in float32 loses more on a column that lies far from 0.
    embedding = fold.space.embedding
    reach = (np.abs(embedding.centre) / embedding.scale)[~embedding.is_category]
    rounding = 1e-6 * (size.max() + reach @ abs(fold.matrix[: embedding.n_ranked]))
    if not (np.abs(ours - theirs) <= _TOLERANCE * size + rounding).all():
        raise NotFoldable("its folded steps disagree with the original on training rows")
