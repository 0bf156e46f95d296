"""Measuring the preprocessing.

If the steps add up over features, the change that one cell makes to the prober's base row is the
change that it makes to any row. That is then checked on other rows, input by input.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from scfe._features.embedding import SLOT
from scfe._features.feature import Changes, Feature
from scfe._features.space import FeatureSpace
from scfe._libraries import is_frame, is_pandas
from scfe._models import NotCompilable
from scfe._models.columns import InputAdapter
from scfe._models.curves import Curve, most_knots, tabulate
from scfe._models.libraries import adapter_of
from scfe._models.pipelines import is_columnwise, leaves, numeric_parameters, runs_own_code
from scfe._models.preprocessing import Preprocessing, joined_interactions
from scfe._models.probing import Prober, probing
from scfe._models.tracing import used_columns
from scfe._models.trials import TABLE_TOLERANCE, Measured, Trial, Trials, rows_where
from scfe._rows import evenly_spaced, ragged
from scfe._tables import as_table
from scfe._tables.table import Table
from scfe._typing import Bools, Floats, Ints

_UNSEEN_GAP = 1_000_003  # puts a made-up numeric level far from every real one
_CONTEXTS, _SOURCE_ROUNDS = 48, 4  # rows in which each feature is changed alone, and how often
_MEASUREMENTS = 3  # each with the training rows that the last got wrong
_FEW_FEATURES = 16  # whose tables are quick to make


def measure_preprocessing(
    input_adapter: InputAdapter, space: FeatureSpace, sample: Table, train: Table | None = None
) -> Preprocessing:
    """Measure the steps and check the result, or raise `NotCompilable`.

    The model can score all of `sample`. A result that may prove anything holds on all of `train`.
    """
    missed: Ints = np.empty(0, dtype=np.intp)
    for _ in range(_MEASUREMENTS):
        preprocessing, trials = _measure(input_adapter, space, sample, train, missed)
        if not _must_hold_on_every_row(preprocessing):
            return preprocessing
        with probing():
            misfits = trials.misfit_rows(preprocessing)
        if not len(misfits):
            return preprocessing
        missed = np.append(missed, misfits)
    raise NotCompilable("its steps treat a few training rows otherwise than the rest")


def misfit_rows(preprocessing: Preprocessing, rows: Table) -> Ints:
    """Some of the rows on which a preprocessing that may prove anything is wrong, if any are."""
    if not _must_hold_on_every_row(preprocessing):
        return np.empty(0, dtype=np.intp)
    with probing():
        prober = Prober(
            preprocessing.transform, preprocessing.space, rows, preprocessing.base_codes
        )
        trials = Trials(prober, rows, False, np.empty(0, dtype=np.intp))
        return trials.misfit_rows(preprocessing, even_if_tried=True)


def _must_hold_on_every_row(preprocessing: Preprocessing) -> bool:
    may_prove = not (preprocessing.runs_own_code or preprocessing.interactions)
    return may_prove and not is_columnwise(preprocessing.input_adapter.parts.steps)


def _measure(
    input_adapter: InputAdapter,
    space: FeatureSpace,
    sample: Table,
    train: Table | None,
    missed: Ints,
) -> tuple[Preprocessing, Trials]:
    """`missed` are rows of `train` that an earlier measurement got wrong."""
    steps = input_adapter.parts.steps

    def transform(rows: Table) -> Floats:
        return input_adapter.as_numbers(space.for_model(rows))

    with probing():
        prober = Prober(transform, space, sample)
        trials = Trials(prober, train if train and steps else sample, runs_own_code(steps), missed)
        return _fitted_to(trials, input_adapter, prober), trials


def _fitted_to(trials: Trials, input_adapter: InputAdapter, prober: Prober) -> Preprocessing:
    space, steps = prober.space, input_adapter.parts.steps
    if not steps:
        preprocessing = _affine(input_adapter, prober.around(_base_codes(space, space.low)))
        if trials.misfits(preprocessing, Trial(trials.training, trials.training)).any():
            raise NotCompilable("it does not read its inputs as the table's own numbers")
        return preprocessing
    # Numbers that a step may treat specially, as an imputer does its `missing_values`.
    markers = np.unique([0.0, *numeric_parameters(steps)])
    with suppress(Exception):  # steps that are not affine may refuse the ends of the ranges
        lowest = prober.around(_base_codes(space, space.low))
        preprocessing = _affine(input_adapter, lowest)
        holds_beyond = not trials.misfits(preprocessing, trials.beyond_range(lowest, markers)).any()
        if holds_beyond and not any(
            trials.misfits(preprocessing, t).any() for t in trials.within_range
        ):
            return preprocessing

    # Tables are slow to make. These calls raise first, for too many columns or too many mixed.
    most_knots(prober)
    if len(space.features) > _FEW_FEATURES:
        rows, mixed = trials.plainly_mixed()
        joined_interactions(trials.sources(rows, mixed), mixed)
    middle = prober.around(_base_codes(space, _medians(space, trials.training.codes)))
    preprocessing = _tabulated(input_adapter, middle, trials, markers)
    misfits = [trials.misfits(preprocessing, trial) for trial in trials.within_range]
    if any(wrong.any() for wrong in misfits):
        return _with_interactions(preprocessing, trials, misfits)
    return _with_blanks(preprocessing, middle, trials)


def _base_codes(space: FeatureSpace, numbers: Floats) -> Floats:
    """These codes for the numbers, and a level that some row holds for each other feature."""
    codes = numbers.astype(np.float64)
    for feature in np.flatnonzero(~space.embedding.is_number).tolist():
        codes[feature] = next(iter(space.seen[feature]), np.nan)
    return codes


def _medians(space: FeatureSpace, codes: Floats) -> Floats:
    codes = np.where(np.isnan(codes).all(axis=0), space.low, codes)
    return np.asarray(np.nanquantile(codes, 0.5, axis=0, method="lower"))


def _affine(input_adapter: InputAdapter, prober: Prober) -> Preprocessing:
    preprocessing = _assembled(input_adapter, prober, _number_rows(prober), ())
    if not (np.isfinite(preprocessing.matrix.data).all() and np.isfinite(prober.base_inputs).all()):
        raise NotCompilable("it reads one of the training table's values as missing")
    return preprocessing


def _tabulated(
    input_adapter: InputAdapter, prober: Prober, trials: Trials, markers: Floats
) -> Preprocessing:
    """Tabulate each number's effect. Its straight parts go in the matrix, the rest in a curve."""
    embedding = prober.space.embedding
    numbers = sparse.lil_matrix((embedding.n_ranked, prober.n_inputs))
    curves = []
    for table in tabulate(prober, trials.training.codes, markers, trials.spread):
        inputs, slopes, curve = table.split()
        at = table.feature
        numbers[embedding.coordinate[at], inputs] = slopes * embedding.scale[at]
        if curve is not None:
            curves.append(curve)
    preprocessing = _assembled(input_adapter, prober, numbers.tocsr(), tuple(curves))
    # What is not finite fails the check as 0, and so is left to the steps.
    for values in (preprocessing.matrix.data, preprocessing.intercept):
        values[~np.isfinite(values)] = 0
    return preprocessing


def _assembled(
    input_adapter: InputAdapter, prober: Prober, number_rows: Any, curves: tuple[Curve, ...]
) -> Preprocessing:
    space = prober.space
    matrix = sparse.vstack([number_rows, _level_rows(input_adapter, prober)], format="csr")
    matrix.eliminate_zeros()
    at_base = np.asarray(space.embedding.points(prober.base_codes[None]) @ matrix)[0]
    in_features = {column for feature in space.features for column in feature.columns}
    return Preprocessing(
        space,
        input_adapter,
        matrix,
        intercept=prober.base_inputs - at_base,
        has_fixed_columns=bool(used_columns(input_adapter) - in_features),
        base_codes=prober.base_codes,
        runs_own_code=runs_own_code(input_adapter.parts.steps),
        curves=curves,
    )


def _with_interactions(
    preprocessing: Preprocessing, trials: Trials, misfits: list[Bools]
) -> Preprocessing:
    """Find the features that each misfit input follows, in the rows where it showed."""
    mixed = np.flatnonzero(np.vstack(misfits).any(axis=0))
    contexts = []
    for trial, is_wrong in zip(trials.within_range, misfits, strict=True):
        contexts += rows_where(trial, is_wrong)
    sources = preprocessing.sources()[:, mixed].toarray()
    for _ in range(_SOURCE_ROUNDS):
        for rows in contexts:
            picks = np.resize(evenly_spaced(len(rows.codes), _CONTEXTS), _CONTEXTS)
            sources |= trials.sources(rows.take(picks), mixed)
        contexts = []
        for interaction in joined_interactions(sources, mixed):
            contexts += trials.moved_by_others(interaction.features, interaction.inputs)
        if not contexts:
            return preprocessing.with_mixed(mixed, sources)
    raise NotCompilable("its steps give other inputs for the same cells, or mix them too rarely")


def _with_blanks(preprocessing: Preprocessing, prober: Prober, trials: Trials) -> Preprocessing:
    """Store the offsets of missing cells if they add up, which saves a search calling the steps."""
    rows, codes, theirs = trials.training
    has_blanks = np.isnan(codes).any(axis=0) & prober.storable.can_be_blank
    has_blanks[list(preprocessing.space.sentinels)] = False
    features = np.flatnonzero(has_blanks)
    if not len(features) or preprocessing.has_fixed_columns:
        return preprocessing
    with suppress(Exception):
        probes = prober.single_changes(features, np.full(len(features), np.nan))
        blanked = Measured.of(probes, prober)
        offsets = blanked.inputs - preprocessing.inputs(blanked.codes)
        quicker = replace(preprocessing, blanks=dict(zip(features.tolist(), offsets, strict=True)))
        stored = quicker.offsets(rows, codes)
        assert stored is not None
        ours = preprocessing.inputs(codes) + stored
        if (np.abs(ours - theirs) <= trials.allowed(preprocessing, codes)).all():
            return quicker
    return preprocessing


def _number_rows(prober: Prober) -> Any:
    """The matrix's rows for numbers, and for ordinals' ranks (all 0). The base is the lowest."""
    space, embedding = prober.space, prober.space.embedding
    features = np.flatnonzero(embedding.is_number)
    shape = embedding.n_ranked, prober.n_inputs
    if not len(features):
        return sparse.csr_matrix(shape)
    # A constant column moves to 0 or 1, which any dtype can hold.
    other = np.where(space.low == 0, 1.0, 0.0)
    codes = np.where(space.high > space.low, space.high, other)[features]
    highest = Measured.of(prober.probe(features, codes), prober)
    moves = (highest.codes[0] - prober.base_codes) / embedding.scale
    effect = highest.inputs[0] - prober.base_inputs
    owners = _owners(prober, features, codes, effect)
    if owners is None:
        effects = prober.effects(features, codes).tocoo()
        owners, inputs, values = features[effects.row], effects.col, effects.data
    else:
        inputs = np.flatnonzero(effect)
        owners, values = owners[inputs], effect[inputs]
    rows = embedding.coordinate[owners]
    return sparse.csr_matrix((values / moves[owners], (rows, inputs)), shape=shape)


def _owners(prober: Prober, features: Ints, codes: Floats, effect: Floats) -> Ints | None:
    """The feature that each input depends on, or None if one depends on several.

    Probe b changes the features whose position has bit b set. So the probes in which an input
    changes spell its feature's position in binary, and their complements leave it alone.
    """
    bits = 1 << np.arange(max(1, int(features.max()).bit_length()))
    is_set = (bits[:, None] & features) > 0
    rows, moved = np.nonzero(np.vstack([is_set, ~is_set]))
    probes = prober.probes(2 * len(bits), Changes(rows, features[moved], codes[moved]))
    effects = prober.transform(probes) - prober.base_inputs
    of_set, of_clear = np.split(effects, 2)
    size = np.abs(effects).max() + np.abs(prober.base_inputs).max()
    if not (np.abs(of_set + of_clear - effect) <= TABLE_TOLERANCE * size).all():
        raise NotCompilable("it reads a training value as missing, or mixes features")
    n_moved = np.count_nonzero([of_set, of_clear], axis=0)
    if (n_moved != np.where(effect != 0, 1, 0)).any():
        return None
    return np.asarray(np.where(of_set != 0, bits[:, None], 0).sum(axis=0))


def _level_rows(input_adapter: InputAdapter, prober: Prober) -> Any:
    """The matrix's rows for the levels."""
    space, embedding = prober.space, prober.space.embedding
    features = np.flatnonzero(~embedding.is_number)
    features = features[np.argsort(embedding.first_slot[features], kind="stable")]
    places, levels = ragged(embedding.n_levels[features])
    if not len(levels):
        return sparse.csr_matrix((0, prober.n_inputs))
    owners, codes = features[places], levels.astype(np.float64)
    # A level may be declared and yet be in no row. The steps are free to refuse that one.
    is_held = np.concatenate(
        [np.isin(np.arange(embedding.n_levels[at]), space.seen[at]) for at in features.tolist()]
    )
    held = prober.effects(owners[is_held], codes[is_held])
    declared = prober.effects(owners[~is_held], codes[~is_held], may_refuse=True)
    effects = _placed(held, is_held) + _placed(declared, ~is_held)
    return (effects - _unseen_effects(input_adapter, prober, features)[places]) / SLOT


def _unseen_effects(input_adapter: InputAdapter, prober: Prober, features: Ints) -> Any:
    """For each feature, what an unseen level adds to the base row, if the steps take one."""
    space = prober.space
    if not any(map(_takes_unseen_levels, leaves(input_adapter.parts.steps))):
        return sparse.csr_matrix((len(features), prober.n_inputs))
    is_asked = np.array([not space.is_group(at) for at in features])
    asked = [space.features[at] for at in features[is_asked]]

    def run(part: slice) -> Floats:
        rows = space.for_model(prober.base.take(np.zeros(part.stop - part.start, np.intp)))
        return input_adapter.as_numbers(_with_unseen_levels(rows, asked[part]))

    return _placed(prober.effects_of(run, len(asked), may_refuse=True), is_asked)


def _placed(rows: Any, mask: Bools) -> Any:
    """A sparse matrix that has these rows where `mask` is true, and zeros elsewhere."""
    entries = rows.tocoo()
    places = np.flatnonzero(mask)[entries.row], entries.col
    return sparse.csr_matrix((entries.data, places), shape=(len(mask), rows.shape[1]))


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
