"""The fold: a pipeline's steps as one affine map, from scaled points to the estimator's inputs.

It is measured by running the user's own steps on probes: copies of one base row with some cells
changed. The steps are known to add up over features, so the change that one cell makes to the base
row is the change that it makes to any row. No encoder's attributes need be read.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.preprocessing import OneHotEncoder

from scfe._features.embedding import SLOT
from scfe._features.feature import UNSEEN, Changes, Feature, Kind
from scfe._features.space import FeatureSpace
from scfe._libraries import is_frame, is_pandas
from scfe._models import NotCompilable
from scfe._models.columns import InputAdapter, used_columns
from scfe._models.pipelines import PROJECTIONS, check_foldable, leaves, takes_unseen_levels
from scfe._rows import slices
from scfe._tables import as_table
from scfe._tables.table import Table
from scfe._typing import Bools, Floats, Ints

_CELLS = 2_000_000  # in one batch of probes
_TOLERANCE = 1e-4  # of an input's size; steps may work in float32
_FLOAT32_ROUNDING = 1e-6  # relative: about eight units in float32's last place
_UNSEEN_GAP = 1_000_003  # puts a made-up numeric level far from every real one


@dataclass(frozen=True)
class Fold:
    """inputs = `embedding.points(codes)` @ `matrix` + `intercept`, plus a row's `offsets`.

    A slot is the one-hot coordinate of a level. An ordinal acts through its slots, and not through
    its rank. If the steps accept an unseen level, a category whose slots are all 0 maps to what
    they make of one, so a row's offsets stay right when it moves from there to a known level.
    """

    space: FeatureSpace
    input_adapter: InputAdapter
    matrix: Any  # scipy.sparse CSR, (embedding.width, n_inputs)
    intercept: Floats
    has_fixed_columns: bool  # whether it takes a column that is no feature, such as an encoded ID

    @property
    def n_inputs(self) -> int:
        return len(self.intercept)

    def transform(self, rows: Table) -> Floats:
        """What the final estimator receives, from the user's own steps, dense and in float64."""
        if not len(rows):
            return np.empty((0, self.n_inputs))
        return self.input_adapter.as_numbers(self.space.for_model(rows))

    def linear(self, codes: Floats) -> Floats:
        """The inputs of rows, without their offsets."""
        return np.asarray(self.space.embedding.points(codes) @ self.matrix + self.intercept)

    def offsets(self, rows: Table, codes: Floats) -> Floats | None:
        """What missing, unseen and fixed cells add to the inputs, or None if there are none."""
        special = np.flatnonzero(
            _missing_or_unseen(self.space, codes).any(axis=1) | self.has_fixed_columns
        )
        if not len(special):
            return None
        offsets = np.zeros((len(codes), self.n_inputs))
        offsets[special] = self.transform(rows.take(special)) - self.linear(codes[special])
        return offsets


def _missing_or_unseen(space: FeatureSpace, codes: Floats) -> Bools:
    """Which cells are missing, or hold an unseen level."""
    return np.asarray(np.isnan(codes) | ((codes == UNSEEN) & ~space.embedding.is_number))


def build_fold(input_adapter: InputAdapter, space: FeatureSpace, sample: Table) -> Fold:
    """Fold the steps and check the result on some training rows, or raise `NotCompilable`."""
    check_foldable(input_adapter.parts.steps)
    try:
        prober = _Prober(_without_warnings(input_adapter), space, sample)
        fold = prober.fold()
        _confirm(fold, prober.complete_rows(sample))
    except (ValueError, TypeError) as error:
        said = str(error).partition("\n")[0]
        raise NotCompilable(f"its inputs are not numbers for every level ({said})") from error
    return replace(fold, input_adapter=input_adapter)


def _without_warnings(input_adapter: InputAdapter) -> InputAdapter:
    """The same steps, or a copy whose encoders do not warn of the probes' unseen levels."""

    def warns(step: Any) -> bool:
        if type(step) is not OneHotEncoder or step.handle_unknown == "error":
            return False
        return step.handle_unknown == "warn" or step.drop is not None

    parts = input_adapter.parts
    if not any(map(warns, leaves(parts.steps))):
        return input_adapter
    steps = deepcopy(parts.steps)
    for encoder in filter(warns, leaves(steps)):
        encoder.drop = None  # once it is fitted, this decides only whether it warns
        if encoder.handle_unknown == "warn":
            encoder.handle_unknown = "infrequent_if_exist"
    return replace(input_adapter, parts=parts._replace(steps=steps))


class _Prober:
    """Measures the fold's matrix, a block of its rows at a time."""

    def __init__(self, input_adapter: InputAdapter, space: FeatureSpace, sample: Table) -> None:
        self.input_adapter, self.space, self.embedding = input_adapter, space, space.embedding
        features = np.arange(len(space.features))
        low, self.probe_codes = np.array(
            [_two_codes(space, int(feature)) for feature in features]
        ).T
        features = features[~np.isnan(low)]  # a category with no levels stays missing
        changes = Changes(np.zeros_like(features), features, low[features])
        self.base = space.decode(sample.slice(0, 1), changes)
        self.base_codes = space.encode(self.base)[0]
        self.base_inputs = self._run(self.base)[0]

    def fold(self) -> Fold:
        matrix = sparse.vstack([self._numbers(), self._slots()], format="csr")
        matrix.eliminate_zeros()
        if not (np.isfinite(matrix.data).all() and np.isfinite(self.base_inputs).all()):
            raise NotCompilable("it reads one of the training table's values as missing")
        at_base = self.embedding.points(self.base_codes[None]) @ matrix
        intercept = self.base_inputs - np.asarray(at_base)[0]
        fixed = used_columns(self.input_adapter).difference(
            *(f.columns for f in self.space.features)
        )
        return Fold(self.space, self.input_adapter, matrix, intercept, bool(fixed))

    def complete_rows(self, sample: Table) -> Table:
        """Real rows that need no offsets: missing, unseen and fixed cells are the base row's."""
        n_rows = max(2, _CELLS // max(len(self.base_inputs), self.embedding.width))
        codes = self.space.encode(sample.slice(0, n_rows))
        rows, features = np.nonzero(~_missing_or_unseen(self.space, codes))
        return self._changed(len(codes), Changes(rows, features, codes[rows, features]))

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
        if any(type(step) in PROJECTIONS for step in leaves(self.input_adapter.parts.steps)):
            optional = np.zeros(len(features), dtype=bool)
            effects = self._one_at_a_time(features, self.probe_codes[features], optional).tocoo()
            owners, outputs, values = features[effects.row], effects.col, effects.data
        else:
            effect = self._run(far)[0] - self.base_inputs
            outputs = np.flatnonzero(effect)
            owners, values = self._owners(features)[outputs], effect[outputs]
        rows = self.embedding.coordinate[owners]
        return sparse.csr_matrix((values / moves[owners], (rows, outputs)), shape=shape)

    def _owners(self, features: Ints) -> Ints:
        """The feature that each input depends on, from a logarithmic number of probes.

        Probe b changes the features whose position has bit b set. So the probes in which an input
        changes spell its feature's position in binary.
        """
        bits = 1 << np.arange(max(1, int(features.max()).bit_length()))
        rows, moved = np.nonzero(bits[:, None] & features)
        changes = Changes(rows, features[moved], self.probe_codes[features[moved]])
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
        if not takes_unseen_levels(self.input_adapter.parts.steps):
            features = features[:0]

        def run(group: Ints) -> Floats:
            rows = self.space.for_model(self.base.take(np.zeros_like(group)))
            rows = _with_unseen_levels(rows, [self.space.features[f] for f in group])
            return self.input_adapter.as_numbers(rows)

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
        """Each probe's effect, as a row of a sparse matrix. An optional one that fails has none."""
        size = _CELLS // max(len(self.base_inputs), self.base.n_columns)
        groups = [probes[part] for part in slices(len(probes), size)]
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
        return self.input_adapter.as_numbers(self.space.for_model(rows))


def _two_codes(space: FeatureSpace, position: int) -> tuple[float, float]:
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
    rounding = _FLOAT32_ROUNDING * (size.max() + reach @ abs(fold.matrix[: embedding.n_ranked]))
    if not (np.abs(ours - theirs) <= _TOLERANCE * size + rounding).all():
        raise NotCompilable("its folded steps disagree with the original on training rows")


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
