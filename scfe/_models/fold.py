"""The fold: a pipeline's steps as a sum over features, from codes to the estimator's inputs.

It is measured by running the user's own steps on probes: copies of one base row with some cells
changed. If the steps add up over features, the change that one cell makes to the base row is the
change that it makes to any row. That is then checked on other rows, input by input.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from scfe._features.embedding import SLOT
from scfe._features.feature import Changes, Feature, Kind
from scfe._features.space import FeatureSpace
from scfe._libraries import is_frame, is_pandas
from scfe._models import NotCompilable
from scfe._models.columns import InputAdapter, used_columns
from scfe._models.curves import Curve, Tabulation, most_knots, tabulate
from scfe._models.libraries import adapter_of
from scfe._models.pipelines import leaves, runs_own_code
from scfe._models.probing import CELLS, Measured, Steps, Trial, missing_or_unseen, some
from scfe._rows import slices
from scfe._tables import as_table
from scfe._tables.table import Table
from scfe._typing import Bools, Floats, Ints

_TOLERANCE = 1e-4  # of an input's size; steps may work in float32
_TABLE_TOLERANCE = 1e-3  # of an input's standard deviation, for a sum of curves
_FLOAT32_ROUNDING = 1e-6  # relative: about eight units in float32's last place
_UNSEEN_GAP = 1_000_003  # puts a made-up numeric level far from every real one
# The exact search samples the joint moves of a mixture's features, and more would thin the sample.
_MOST_MIXED = 5
_CONTEXTS, _SOURCE_ROUNDS = 48, 4  # rows in which each feature is changed alone, and how often
_FEW_FEATURES = 16  # whose tables are quick to make
_MOST_NAMED = 3  # features in `Fold.description`


class Mixture(NamedTuple):
    """Inputs that are no sum over features, and the features that they follow.

    They have no table. A search gets their values from the steps themselves.
    """

    features: Ints
    inputs: Ints


@dataclass(frozen=True)
class Fold:
    """inputs = `embedding.points(codes)` @ `matrix` + `intercept` + curves + a row's `offsets`.

    A slot is the one-hot coordinate of a level. An ordinal acts through its slots, and not through
    its rank. If the steps accept an unseen level, a category whose slots are all 0 maps to what
    they make of one, so a row's offsets stay right when it moves from there to a known level.
    """

    space: FeatureSpace
    input_adapter: InputAdapter
    matrix: Any  # scipy.sparse CSR, (embedding.width, n_inputs)
    intercept: Floats
    has_fixed_columns: bool  # whether it takes a column that is no feature, such as an encoded ID
    base_codes: Floats  # of a row that the steps take
    runs_own_code: bool = False  # which may do anything between the probes
    curves: tuple[Curve, ...] = ()
    mixtures: tuple[Mixture, ...] = ()  # no two share a feature
    blanks: Mapping[int, Floats] = field(default_factory=dict)  # some missing cells' offsets

    @property
    def n_inputs(self) -> int:
        return len(self.intercept)

    @property
    def is_affine(self) -> bool:
        return not (self.curves or self.mixtures)

    @cached_property
    def mixed_inputs(self) -> Ints:
        return np.concatenate([np.zeros(0, np.intp), *(each.inputs for each in self.mixtures)])

    @cached_property
    def has_slopes(self) -> Bools:
        """The features that gradients can follow: those in no mixture, and with no jump."""
        smooth = np.ones(len(self.space.features), dtype=bool)
        smooth[[curve.feature for curve in self.curves if len(curve.jumps)]] = False
        for mixture in self.mixtures:
            smooth[mixture.features] = False
        return smooth

    @cached_property
    def is_binned(self) -> Bools:
        """The numbers that act through their jumps alone."""
        binned = np.zeros(len(self.space.features), dtype=bool)
        binned[[curve.feature for curve in self.curves]] = True
        binned[[curve.feature for curve in self.curves if not curve.is_staircase]] = False
        for mixture in self.mixtures:
            binned[mixture.features] = False
        coordinates = self.space.embedding.coordinate[binned]
        binned[binned] = self.matrix.getnnz(axis=1)[coordinates] == 0
        return binned

    @property
    def is_exact(self) -> bool:
        """Whether it is the steps themselves, in the training range. If not, it proves nothing."""
        return bool(self.is_exact_within(self.space.low[None], self.space.high[None])[0])

    def is_exact_within(self, low: Floats, high: Floats, for_splits: bool = False) -> Bools:
        """`is_exact` for each row's range of codes. Splits need only the curves' crossings."""
        exact = np.full(len(low), not (self.mixtures or self.runs_own_code))
        for curve in self.curves:
            least, most = curve.ordered_range if for_splits else curve.exact_range
            exact &= ~((low[:, curve.feature] < least) | (high[:, curve.feature] > most))
        return exact

    def description(self, for_splits: bool = False) -> str:
        """A clause for `search_`."""

        def names(features: Sequence[int]) -> str:
            named = ", ".join(repr(self.space.features[at].name) for at in features[:_MOST_NAMED])
            n_more = len(features) - _MOST_NAMED
            return f"{named} and {n_more} more" if n_more > 0 else named

        binned = [curve.feature for curve in self.curves if curve.is_staircase]
        bent = [curve.feature for curve in self.curves if not curve.is_staircase]
        parts = [
            f"{kind} of {names(at)}" for kind, at in (("bins", binned), ("curves", bent)) if at
        ]
        parts += [f"inputs computed from {names(each.features.tolist())}" for each in self.mixtures]
        clause = "the steps before it fold" + (f", with {'; '.join(parts)}" if parts else "")
        if self.is_exact_within(self.space.low[None], self.space.high[None], for_splits)[0]:
            return clause
        return f"{clause}. That form is measured, so it guides the search and proves nothing"

    def transform(self, rows: Table) -> Floats:
        """What the final estimator receives, from the user's own steps, dense and in float64."""
        if not len(rows):
            return np.empty((0, self.n_inputs))
        return self.input_adapter.as_numbers(self.space.for_model(rows))

    def on_curve(self, curve: Curve, codes: Floats) -> Floats:
        """A curve's values for rows. As in a point, a missing cell lies at the centre."""
        column = codes[:, curve.feature]
        return curve.at(np.nan_to_num(column, nan=self.space.embedding.centre[curve.feature]))

    def inputs(self, codes: Floats) -> Floats:
        """The inputs of rows, without their offsets."""
        inputs = np.asarray(self.space.embedding.points(codes) @ self.matrix + self.intercept)
        for curve in self.curves:
            inputs[:, curve.inputs] += self.on_curve(curve, codes)
        return inputs

    def offsets(self, rows: Table, codes: Floats) -> Floats | None:
        """What mixtures and missing, unseen and fixed cells add, or None if there are none."""
        is_odd = missing_or_unseen(self.space, codes)
        always = self.has_fixed_columns or bool(self.mixtures)
        if not (always or is_odd.any()):
            return None
        offsets = np.zeros((len(codes), self.n_inputs))
        for feature, offset in self.blanks.items():
            offsets[is_odd[:, feature]] += offset
            is_odd[:, feature] = False
        if len(special := np.flatnonzero(is_odd.any(axis=1) | always)):
            offsets[special] = self.transform(rows.take(special)) - self.inputs(codes[special])
        return offsets

    def with_jumps(self, offsets: Floats | None, codes: Floats) -> Floats | None:
        """Add to rows' `offsets`, in place, the curves of features that gradients leave alone."""
        for curve in self.curves:
            if not self.has_slopes[curve.feature]:
                offsets = np.zeros((len(codes), self.n_inputs)) if offsets is None else offsets
                offsets[:, curve.inputs] += self.on_curve(curve, codes)
        return offsets

    def sources(self) -> Any:
        """A sparse (features, inputs), true where the matrix or a curve joins the two."""
        embedding, entries = self.space.embedding, self.matrix.tocoo()
        feature_at = np.empty(embedding.width, dtype=np.int64)
        feature_at[: embedding.n_ranked] = np.flatnonzero(~embedding.is_category)
        for feature in np.flatnonzero(~embedding.is_number):
            feature_at[embedding.first_slot[feature] :][: embedding.n_levels[feature]] = feature
        owners = [np.full(len(curve.inputs), curve.feature) for curve in self.curves]
        features = np.concatenate([feature_at[entries.row], *owners])
        inputs = np.concatenate([entries.col, *(curve.inputs for curve in self.curves)])
        shape = len(self.space.features), self.n_inputs
        return sparse.csc_matrix((np.ones(len(inputs), bool), (features, inputs)), shape=shape)

    def with_mixed(self, inputs: Ints, sources: Bools) -> Fold:
        """The fold in which these inputs too are mixed. `sources` is (features, those inputs)."""
        follows, already = _sources_of(self.mixtures, len(sources))
        inputs = np.append(already, inputs)
        mixtures = _joined(np.hstack([follows, sources]), inputs)
        is_kept = ~np.isin(np.arange(self.n_inputs), inputs)
        matrix = sparse.csr_matrix(self.matrix @ sparse.diags(is_kept.astype(np.float64)))
        matrix.eliminate_zeros()
        curves = tuple(
            replace(curve, inputs=curve.inputs[kept], values=curve.values[:, kept])
            for curve in self.curves
            if (kept := is_kept[curve.inputs]).any()
        )
        return replace(self, matrix=matrix, curves=curves, mixtures=mixtures)


def side_by_side_parts(folds: Sequence[Fold]) -> tuple[tuple[Curve, ...], tuple[Mixture, ...]]:
    """The curves and mixtures of a fold that gives the inputs of each of these in turn."""
    starts = np.cumsum([0, *(fold.n_inputs for fold in folds)])
    shifted = list(zip(folds, starts.tolist(), strict=False))
    curves = [replace(c, inputs=c.inputs + at) for fold, at in shifted for c in fold.curves]
    mixtures = [Mixture(m.features, m.inputs + at) for fold, at in shifted for m in fold.mixtures]
    return tuple(curves), _joined(*_sources_of(mixtures, len(folds[0].space.features)))


def _sources_of(mixtures: Sequence[Mixture], n_features: int) -> tuple[Bools, Ints]:
    """Which features each of their inputs follows, and those inputs."""
    inputs = np.concatenate([np.zeros(0, np.intp), *(each.inputs for each in mixtures)])
    follows = np.zeros((n_features, len(inputs)), dtype=bool)
    for mixture in mixtures:
        follows[np.ix_(mixture.features, np.isin(inputs, mixture.inputs))] = True
    return follows, inputs


def _joined(sources: Bools, inputs: Ints) -> tuple[Mixture, ...]:
    """One mixture for each set of inputs that shared features join."""
    if not len(inputs):
        return ()
    links = sparse.csr_matrix(sources)
    blocks: Any = [[None, links], [links.T, None]]
    _, labels = connected_components(sparse.bmat(blocks))
    of_features, of_inputs = np.split(labels, [len(sources)])
    mixtures = tuple(
        Mixture(np.flatnonzero(of_features == label), inputs[of_inputs == label])
        for label in np.unique(of_inputs)
    )
    if (most := max((len(each.features) for each in mixtures), default=0)) > _MOST_MIXED:
        raise NotCompilable(f"its steps mix {most} features, and scfe can follow {_MOST_MIXED}")
    return mixtures


@contextmanager
def probing() -> Iterator[None]:
    """Made-up rows are no concern of the user's: their warnings and errors stay here."""
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            yield
    except NotCompilable:
        raise
    except Exception as error:  # each library refuses a value in its own way
        said = str(error).partition("\n")[0]
        raise NotCompilable(f"its inputs are not numbers for every value ({said})") from error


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
            fold = _Prober(input_adapter, space, sample).affine_fold()
            if check.misfits(fold, Trial(steps.training, steps.training)).any():
                raise NotCompilable("it does not read its inputs as the table's own numbers")
            return fold
        with suppress(Exception):  # steps that are not affine may refuse the ends of the ranges
            fold = _Prober(input_adapter, space, sample).affine_fold()
            if not any(check.misfits(fold, t).any() for t in check.trials_for_affine()):
                return fold
        return _measured_fold(steps, check)


def _measured_fold(steps: Steps, check: _Check) -> Fold:
    """Tabulate each number's effect. An input that then fails the check is mixed."""
    space = steps.space
    most_knots(steps)
    if len(space.features) > _FEW_FEATURES:  # give up on a large mixture before the tables are made
        rows, mixed = steps.plainly_mixed()
        _joined(steps.sources(rows, mixed), mixed)
    codes = np.where(np.isnan(steps.training.codes).all(axis=0), space.low, steps.training.codes)
    middle = np.nanquantile(codes, 0.5, axis=0, method="lower")
    prober = _Prober(steps.input_adapter, space, steps.sample, middle)

    def effects(features: Ints, codes: Floats) -> Any:
        return prober.one_at_a_time(features, codes, np.zeros(len(codes), dtype=bool))

    tables = tabulate(steps, effects, check.spread, prober.base_inputs)
    fold = prober.tabulated_fold(tables)
    misfits = [check.misfits(fold, trial) for trial in steps.trials]
    mixed = np.flatnonzero(np.vstack(misfits).any(axis=0))
    if not len(mixed):
        return _with_blanks(fold, prober, check)

    # A mixture that shows in few rows is traced in those rows.
    contexts = [
        some(side, np.flatnonzero(wrong.any(axis=1)))
        for trial, wrong in zip(steps.trials, misfits, strict=True)
        for side in trial
        if wrong.any()
    ]
    sources = fold.sources()[:, mixed].toarray()
    for _ in range(_SOURCE_ROUNDS):
        for rows in contexts:
            picks = np.linspace(0, len(rows.codes) - 1, _CONTEXTS).astype(np.intp)
            sources |= steps.sources(some(rows, picks), mixed)
        contexts = [
            rows
            for each in _joined(sources, mixed)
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
        is_odd = missing_or_unseen(fold.space, trial.before.codes).any(axis=1, keepdims=True)
        return np.asarray(
            ~(stays & (is_odd | fold.has_fixed_columns | (np.abs(before) <= allowed)))
        )


class _Prober:
    """Measures the fold's matrix, a block of its rows at a time."""

    def __init__(
        self,
        input_adapter: InputAdapter,
        space: FeatureSpace,
        sample: Table,
        numbers: Floats | None = None,  # of the base row, if not the lowest
    ) -> None:
        self.input_adapter, self.space, self.embedding = input_adapter, space, space.embedding
        features = np.arange(len(space.features))
        low, self.probe_codes = np.array(
            [_two_codes(space, int(feature)) for feature in features]
        ).T
        if numbers is not None:
            low = np.where(self.embedding.is_number, numbers, low)
        features = features[~np.isnan(low)]  # a category with no levels stays missing
        changes = Changes(np.zeros_like(features), features, low[features])
        self.base = space.decode(sample.slice(0, 1), changes)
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

    def _run(self, rows: Table) -> Floats:
        return self.input_adapter.as_numbers(self.space.for_model(rows))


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
