"""Measuring the fold.

The user's own steps are run on probes: copies of one base row with some cells
changed. If the steps add up over features, the change that one cell makes to the base row is the
change that it makes to any row. That is then checked on other rows, input by input.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from scfe._features.embedding import SLOT
from scfe._features.feature import Changes, Feature, Kind
from scfe._features.space import FeatureSpace
from scfe._libraries import is_frame, is_pandas
from scfe._models import NotCompilable
from scfe._models.columns import InputAdapter, used_columns
from scfe._models.curves import Curve, Tabulation, most_knots, tabulate
from scfe._models.fold import Fold, joined_interactions
from scfe._models.libraries import adapter_of
from scfe._models.pipelines import leaves, runs_own_code
from scfe._models.probing import CELLS, Measured, Steps, Trial, missing_or_unseen, probing
from scfe._rows import evenly_spaced, slices
from scfe._tables import as_table
from scfe._tables.table import Table
from scfe._typing import Bools, Floats, Ints

_TOLERANCE = 1e-4  # of an input's size; steps may work in float32
_TABLE_TOLERANCE = 1e-3  # of an input's standard deviation, for a sum of curves
_FLOAT32_ROUNDING = 1e-6  # relative: about eight units in float32's last place
_UNSEEN_GAP = 1_000_003  # puts a made-up numeric level far from every real one
_CONTEXTS, _SOURCE_ROUNDS = 48, 4  # rows in which each feature is changed alone, and how often
_FEW_FEATURES = 16  # whose tables are quick to make


def build_fold(
    input_adapter: InputAdapter, space: FeatureSpace, sample: Table, train: Table | None = None
) -> Fold:
    """Measure the steps and check the result, or raise `NotCompilable`.

    The model can score all of `sample`. With `train`, the check meets rarer rows too.
    """
    has_steps = bool(input_adapter.parts.steps)
    with probing():
        steps = Steps(input_adapter, space, sample, train if train and has_steps else sample)
        check = _Check(steps)
        if not has_steps:
            fold = _Prober(steps).affine_fold()
            if check.misfits(fold, Trial(steps.training, steps.training)).any():
                raise NotCompilable("it does not read its inputs as the table's own numbers")
            return fold
        with suppress(Exception):  # steps that are not affine may refuse the ends of the ranges
            fold = _Prober(steps).affine_fold()
            if not any(check.misfits(fold, t).any() for t in check.trials_for_affine()):
                return fold
        return _measured_fold(steps, check)


def _measured_fold(steps: Steps, check: _Check) -> Fold:
    """Tabulate each number's effect. An input that then fails the check is mixed."""
    space = steps.space
    # Tables are slow to make. These calls raise first, for too many columns or too many mixed.
    most_knots(steps)
    if len(space.features) > _FEW_FEATURES:
        rows, mixed = steps.plainly_mixed()
        joined_interactions(steps.sources(rows, mixed), mixed)
    codes = np.where(np.isnan(steps.training.codes).all(axis=0), space.low, steps.training.codes)
    middle = np.nanquantile(codes, 0.5, axis=0, method="lower")
    prober = _Prober(steps, middle)

    def effects(features: Ints, codes: Floats) -> Any:
        return prober.one_at_a_time(features, codes, np.zeros(len(codes), dtype=bool))

    tables = tabulate(steps, effects, check.spread, prober.base_inputs)
    fold = prober.tabulated_fold(tables)
    misfits = [check.misfits(fold, trial) for trial in steps.trials]
    mixed = np.flatnonzero(np.vstack(misfits).any(axis=0))
    if not len(mixed):
        return _with_blanks(fold, prober, check)

    # An interaction that shows in few rows is traced in those rows.
    contexts = [
        side.take(np.flatnonzero(wrong.any(axis=1)))
        for trial, wrong in zip(steps.trials, misfits, strict=True)
        for side in trial
        if wrong.any()
    ]
    sources = fold.sources()[:, mixed].toarray()
    for _ in range(_SOURCE_ROUNDS):
        for rows in contexts:
            picks = evenly_spaced(len(rows.codes), _CONTEXTS)
            sources |= steps.sources(rows.take(picks), mixed)
        contexts = [
            rows
            for each in joined_interactions(sources, mixed)
            for rows in steps.moved_by_others(
                np.isin(range(len(sources)), each.features), each.inputs
            )
        ]
        if not contexts:
            return fold.with_mixed(mixed, sources)
    raise NotCompilable("its steps give other inputs for the same cells, or mix them too rarely")


def _with_blanks(fold: Fold, prober: _Prober, check: _Check) -> Fold:
    """Store the offsets of missing cells if they add up, which saves a search calling the steps."""
    steps, space = check.steps, fold.space
    is_missing = np.isnan(steps.training.codes)
    features: list[int] = list(
        filter(steps.can_be_blank, np.flatnonzero(is_missing.any(axis=0)).tolist())
    )
    features = [at for at in features if at not in space.sentinels]
    if not features or fold.has_fixed_columns:
        return fold
    n = len(features)
    with suppress(Exception):
        changes = Changes(np.arange(n), np.array(features), np.full(n, np.nan))
        blanked = steps.measure(space.decode(prober.base.take(np.zeros(n, np.intp)), changes))
        offsets = blanked.inputs - fold.inputs(blanked.codes)
        quicker = replace(fold, blanks=dict(zip(features, offsets, strict=True)))
        rows, codes, theirs = steps.training
        stored = quicker.offsets(rows, codes)
        assert stored is not None
        ours = fold.inputs(codes) + stored
        if (np.abs(ours - theirs) <= check.allowed(fold, codes)).all():
            return quicker
    return fold


class _Check:
    """Compares a fold with the steps."""

    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        inputs = np.ma.masked_invalid(steps.training.inputs)
        self._size = np.abs(inputs).max(axis=0).filled(0)
        self.spread: Floats = inputs.std(axis=0).filled(0)
        self.spread[self.spread == 0] = 1
        # The user's own step may bend or mix a column slightly, compared to its distance from 0.
        is_own = runs_own_code(steps.input_adapter.parts.steps)
        self._unit = self.spread if is_own else self._size

    def trials_for_affine(self) -> Iterator[Trial]:
        yield self.steps.beyond()
        yield from self.steps.trials

    def allowed(self, fold: Fold, codes: Floats) -> Floats:
        embedding, weights = fold.space.embedding, abs(fold.matrix)
        terms = np.abs(embedding.points(codes)) @ weights
        # A step that works in float32 loses more on a column that lies far from 0.
        reach = (np.abs(embedding.centre) / embedding.scale)[~embedding.is_category]
        rounding = _FLOAT32_ROUNDING * (self._size + reach @ weights[: embedding.n_ranked])
        outside = np.fmax(fold.space.low - codes, codes - fold.space.high) / self.steps.spans
        growth = 1 + np.nan_to_num(outside * embedding.is_number).max(axis=1, initial=0)[:, None]
        allowed = _TOLERANCE * (self._unit + terms) + rounding * growth
        return np.asarray(allowed + _TABLE_TOLERANCE * self.spread * bool(fold.curves))

    def misfits(self, fold: Fold, trial: Trial) -> Bools:
        """(rows, inputs): where a row has offsets that it should not have, or that do not stay."""

        def offsets(side: Measured) -> Floats:
            return side.inputs - fold.inputs(side.codes)

        before, after = map(offsets, trial)
        allowed = sum(self.allowed(fold, side.codes) for side in trial)
        stays = (np.abs(after - before) <= allowed) | (np.isnan(before) & np.isnan(after))
        is_unknown = missing_or_unseen(fold.space, trial.before.codes).any(axis=1, keepdims=True)
        return np.asarray(
            ~(stays & (is_unknown | fold.has_fixed_columns | (np.abs(before) <= allowed)))
        )


class _Prober:
    """Measures the fold's matrix, a block of its rows at a time."""

    def __init__(self, steps: Steps, numbers: Floats | None = None) -> None:
        """`numbers` are the base row's. By default each is the lowest in training."""
        self.space = space = steps.space
        self.input_adapter, self.embedding = steps.input_adapter, space.embedding
        self._run = steps.run
        features = np.arange(len(space.features))
        low, self.probe_codes = np.array(
            [_two_codes(space, int(feature)) for feature in features]
        ).T
        if numbers is not None:
            low = np.where(self.embedding.is_number, numbers, low)
        features = features[~np.isnan(low)]  # a category with no levels stays missing
        changes = Changes(np.zeros_like(features), features, low[features])
        self.base = space.decode(steps.sample.slice(0, 1), changes)
        self.base_codes = space.encode(self.base)[0]
        self.base_inputs = self._run(self.base)[0]

    def affine_fold(self) -> Fold:
        fold = self._fold(self._numbers(), ())
        if not (np.isfinite(fold.matrix.data).all() and np.isfinite(self.base_inputs).all()):
            raise NotCompilable("it reads one of the training table's values as missing")
        return fold

    def tabulated_fold(self, tables: Sequence[Tabulation]) -> Fold:
        numbers, curves = sparse.lil_matrix((self.embedding.n_ranked, len(self.base_inputs))), []
        for table in tables:
            inputs, slopes, curve = table.split()
            at = table.feature
            numbers[self.embedding.coordinate[at], inputs] = slopes * self.embedding.scale[at]
            curves += [] if curve is None else [curve]
        fold = self._fold(numbers.tocsr(), tuple(curves))
        # What is not finite fails the check as 0, and so is left to the steps.
        for values in (fold.matrix.data, fold.intercept):
            values[~np.isfinite(values)] = 0
        return fold

    def _fold(self, numbers: Any, curves: tuple[Curve, ...]) -> Fold:
        matrix = sparse.vstack([numbers, self._slots()], format="csr")
        matrix.eliminate_zeros()
        at_base = self.embedding.points(self.base_codes[None]) @ matrix
        intercept = self.base_inputs - np.asarray(at_base)[0]
        fixed = used_columns(self.input_adapter).difference(
            *(f.columns for f in self.space.features)
        )
        given = self.space, self.input_adapter, matrix, intercept, bool(fixed), self.base_codes
        return Fold(*given, runs_own_code(self.input_adapter.parts.steps), curves)

    def _numbers(self) -> Any:
        """The matrix's rows for the coordinates of numbers, and of ordinals' ranks (all 0)."""
        features = np.flatnonzero(self.embedding.is_number)
        shape = self.embedding.n_ranked, len(self.base_inputs)
        if not len(features):
            return sparse.csr_matrix(shape)
        far = self._changed(
            1, Changes(np.zeros_like(features), features, self.probe_codes[features])
        )
        moves = (self.space.encode(far)[0] - self.base_codes) / self.embedding.scale
        effect = self._run(far)[0] - self.base_inputs
        if (owners := self._owners(features, effect)) is None:
            optional = np.zeros(len(features), dtype=bool)
            effects = self.one_at_a_time(features, self.probe_codes[features], optional).tocoo()
            owners, outputs, values = features[effects.row], effects.col, effects.data
        else:
            outputs = np.flatnonzero(effect)
            owners, values = owners[outputs], effect[outputs]
        rows = self.embedding.coordinate[owners]
        return sparse.csr_matrix((values / moves[owners], (rows, outputs)), shape=shape)

    def _owners(self, features: Ints, effect: Floats) -> Ints | None:
        """The feature that each input depends on, or None if one depends on several.

        Probe b changes the features whose position has bit b set. So the probes in which an input
        changes spell its feature's position in binary, and their complements leave it alone.
        """
        bits = 1 << np.arange(max(1, int(features.max()).bit_length()))
        is_set = (bits[:, None] & features) > 0
        rows, moved = np.nonzero(np.vstack([is_set, ~is_set]))
        changes = Changes(rows, features[moved], self.probe_codes[features[moved]])
        effects = self._run(self._changed(2 * len(bits), changes)) - self.base_inputs
        halves, size = np.split(effects, 2), np.abs(effects).max() + np.abs(self.base_inputs).max()
        if not (np.abs(sum(halves) - effect) <= _TABLE_TOLERANCE * size).all():
            raise NotCompilable("it reads a training value as missing, or mixes features")
        ones, zeros = ((half != 0).astype(np.intp) for half in halves)
        return np.asarray(bits @ ones) if (ones + zeros == (effect != 0)).all() else None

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
        effects = self.one_at_a_time(owners, np.concatenate(levels), ~np.concatenate(held))
        return (effects - self._unseen(features)[owners]) / SLOT

    def _unseen(self, features: Ints) -> Any:
        """For each feature, what an unseen level adds to the base row, if the steps take one."""
        features = features[[not self.space.is_group(feature) for feature in features]]
        if not any(map(_takes_unseen_levels, leaves(self.input_adapter.parts.steps))):
            features = features[:0]

        def run(group: Ints) -> Floats:
            rows = self.space.for_model(self.base.take(np.zeros_like(group)))
            rows = _with_unseen_levels(rows, [self.space.features[f] for f in group])
            return self.input_adapter.as_numbers(rows)

        return self._effects(run, features, len(self.base_codes), optional=True)

    def one_at_a_time(self, features: Ints, codes: Floats, optional: Bools) -> Any:
        """What each of these cells adds to the base row's inputs."""

        def run(group: Ints) -> Floats:
            changes = Changes(np.arange(len(group)), features[group], codes[group])
            return self._run(self._changed(len(group), changes))

        needed = self._effects(run, np.flatnonzero(~optional), len(codes), optional=False)
        return needed + self._effects(run, np.flatnonzero(optional), len(codes), optional=True)

    def _effects(
        self, run: Callable[[Ints], Floats], probes: Ints, n_rows: int, *, optional: bool
    ) -> Any:
        """Each probe's effect, as a row of a sparse matrix. An optional one that fails has none."""
        size = CELLS // max(len(self.base_inputs), self.base.n_columns)
        groups = [probes[part] for part in slices(len(probes), size)]
        entries = [(np.empty(0), probes[:0], probes[:0])]
        while groups:
            group = groups.pop()
            try:
                effects = run(group) - self.base_inputs
            except Exception:  # each library refuses a level in its own way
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


def _two_codes(space: FeatureSpace, position: int) -> tuple[float, float]:
    """A feature's code in the base row and, for a number, another that its dtype can hold."""
    feature = space.features[position]
    if feature.kind is not Kind.NUMBER:
        return next(iter(space.seen[position]), np.nan), np.nan
    if feature.high > feature.low:
        return feature.low, feature.high
    return feature.low, 0.0 if feature.low else 1.0


def _takes_unseen_levels(step: Any) -> bool:
    is_encoder = bool(adapter_of(step).categorical_inputs(step))
    return is_encoder and getattr(step, "handle_unknown", None) != "error"


def _with_unseen_levels(rows: Table, features: Sequence[Feature]) -> Table:
    """A copy in which row i has a new level of `features[i]`, in a dtype that can hold it."""
    data: Any = rows.to_floats() if rows.is_sparse else rows.copy().native
    for row, feature in enumerate(features):
        (position,) = feature.columns
        level = _new_level(feature.levels)
        cells = rows.column(position).astype(object if isinstance(level, str) else np.float64)
        cells[row] = level
        if is_pandas(data):
            data.isetitem(position, cells)
        elif is_frame(data):
            frame = nw.from_native(data, eager_only=True)
            name, backend = frame.columns[position], frame.implementation
            data = frame.with_columns(nw.new_series(name, list(cells), backend=backend)).to_native()
        else:
            data = np.asarray(data)
            data = data.astype(cells.dtype if data.dtype.kind in "biuf" else object)
            data[:, position] = cells
    return as_table(data)


def _new_level(levels: Sequence[Any]) -> str | float:
    if levels and all(isinstance(level, Real | np.bool_) for level in levels):
        return 2.0 * max(abs(float(level)) for level in levels) + _UNSEEN_GAP
    return "\N{REPLACEMENT CHARACTER}unseen"
