"""A pipeline's steps as a sum over features, from codes to the estimator's inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from scfe._features.space import FeatureSpace
from scfe._models import NotCompilable
from scfe._models.columns import InputAdapter
from scfe._models.curves import Curve
from scfe._models.probing import missing_or_unseen
from scfe._rows import mask_of
from scfe._tables.names import listing
from scfe._tables.table import Table
from scfe._typing import Bools, Floats, Ints

# The exact search samples the joint moves of an interaction's features. More would thin the sample.
_MOST_MIXED = 5
_MOST_NAMED = 3  # features in `Preprocessing.description`


class Interaction(NamedTuple):
    """Inputs that are no sum over features, and the features that they follow.

    They have no table. A search gets their values from the steps themselves.
    """

    features: Ints
    inputs: Ints


@dataclass(frozen=True)
class Preprocessing:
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
    interactions: tuple[Interaction, ...] = ()  # no two share a feature
    blanks: Mapping[int, Floats] = field(default_factory=dict)  # some missing cells' offsets
    further_adapters: tuple[InputAdapter, ...] = ()  # whose inputs follow those of the first

    @classmethod
    def side_by_side(cls, parts: Sequence[Preprocessing]) -> Preprocessing:
        """The preprocessing that gives the inputs of each of these in turn."""
        if len(parts) == 1:
            return parts[0]
        curves: list[Curve] = []
        mixed_inputs: list[Ints] = []
        adapters: list[InputAdapter] = []
        start = 0
        for preprocessing in parts:
            curves += [
                replace(curve, inputs=curve.inputs + start) for curve in preprocessing.curves
            ]
            mixed_inputs.append(preprocessing.mixed_inputs + start)
            adapters += [preprocessing.input_adapter, *preprocessing.further_adapters]
            start += preprocessing.n_inputs
        sources = np.hstack([preprocessing.mixed_sources for preprocessing in parts])
        return replace(
            parts[0],
            matrix=sparse.hstack([preprocessing.matrix for preprocessing in parts], format="csr"),
            intercept=np.concatenate([preprocessing.intercept for preprocessing in parts]),
            has_fixed_columns=any(preprocessing.has_fixed_columns for preprocessing in parts),
            runs_own_code=any(preprocessing.runs_own_code for preprocessing in parts),
            curves=tuple(curves),
            interactions=joined_interactions(sources, np.concatenate(mixed_inputs)),
            blanks={},
            further_adapters=tuple(adapters[1:]),
        )

    @property
    def n_inputs(self) -> int:
        return len(self.intercept)

    @property
    def is_affine(self) -> bool:
        return not (self.curves or self.interactions)

    @cached_property
    def mixed_inputs(self) -> Ints:
        """To the exact search, each of these is one more column after the features."""
        return np.concatenate([np.zeros(0, np.intp), *(each.inputs for each in self.interactions)])

    @property
    def mixed_sources(self) -> Bools:
        """(features, `mixed_inputs`): the features that each follows."""
        sources = np.zeros((len(self.space.features), len(self.mixed_inputs)), dtype=bool)
        for features, inputs in self.interactions:
            sources[np.ix_(features, np.isin(self.mixed_inputs, inputs))] = True
        return sources

    @cached_property
    def is_mixed(self) -> Bools:
        """The features that are in an interaction."""
        return np.asarray(self.mixed_sources.any(axis=1))

    @cached_property
    def has_slopes(self) -> Bools:
        """The features that gradients can follow: those in no interaction, and with no jump."""
        smooth = ~self.is_mixed
        smooth[[curve.feature for curve in self.curves if len(curve.jumps)]] = False
        return smooth

    @cached_property
    def is_binned(self) -> Bools:
        """The numbers that act through their jumps alone."""
        binned = mask_of([curve.feature for curve in self.curves], len(self.space.features))
        binned[[curve.feature for curve in self.curves if not curve.is_staircase]] = False
        binned &= ~self.is_mixed
        coordinates = self.space.embedding.coordinate[binned]
        binned[binned] = self.matrix.getnnz(axis=1)[coordinates] == 0
        return binned

    @property
    def is_exact(self) -> bool:
        """Whether it is the steps themselves, in the training range. If not, it proves nothing."""
        return bool(self.is_exact_within(self.space.low[None], self.space.high[None])[0])

    def is_exact_within(self, low: Floats, high: Floats, for_splits: bool = False) -> Bools:
        """`is_exact` for each row's range of codes. Splits need only the curves' crossings."""
        exact = np.full(len(low), not (self.interactions or self.runs_own_code))
        for curve in self.curves:
            least, most = curve.ordered_range if for_splits else curve.exact_range
            exact &= ~((low[:, curve.feature] < least) | (high[:, curve.feature] > most))
        return exact

    def description(self, for_splits: bool = False) -> str:
        """A clause for `search_`."""

        def names(features: Sequence[int]) -> str:
            return listing([self.space.features[at].name for at in features], _MOST_NAMED)

        binned = [curve.feature for curve in self.curves if curve.is_staircase]
        bent = [curve.feature for curve in self.curves if not curve.is_staircase]
        parts = [
            f"{kind} of {names(at)}" for kind, at in (("bins", binned), ("curves", bent)) if at
        ]
        parts += [
            f"inputs computed from {names(each.features.tolist())}" for each in self.interactions
        ]
        clause = "the steps before it fold" + (f", with {'; '.join(parts)}" if parts else "")
        if self.is_exact_within(self.space.low[None], self.space.high[None], for_splits)[0]:
            return clause
        return f"{clause}. That form is measured, so it guides the search and proves nothing"

    def transform(self, rows: Table) -> Floats:
        """What the final estimator receives, from the user's own steps, dense and in float64."""
        if not len(rows):
            return np.empty((0, self.n_inputs))
        return self.run_steps(self.space.for_model(rows))

    def run_steps(self, table: Table) -> Floats:
        """`transform`, for a table that is already as the model gets it."""
        inputs = self.input_adapter.as_numbers(table)
        if not self.further_adapters:
            return inputs
        return np.hstack([inputs, *(each.as_numbers(table) for each in self.further_adapters)])

    def on_curve(self, curve: Curve, codes: Floats) -> Floats:
        """A curve's values for rows. As in a point, a missing cell lies at the centre."""
        column = codes[:, curve.feature]
        return curve.at(np.nan_to_num(column, nan=self.space.embedding.centre[curve.feature]))

    def inputs(self, codes: Floats) -> Floats:
        """The inputs of rows, without their offsets."""
        points = self.space.embedding.points(codes)
        inputs = np.asarray((self._transposed @ points.T).T + self.intercept)
        for curve in self.curves:
            inputs[:, curve.inputs] += self.on_curve(curve, codes)
        return inputs

    @cached_property
    def _transposed(self) -> Any:
        """SciPy would make it anew for each product from the left, which takes longer than that."""
        return self.matrix.T

    def offsets(self, rows: Table, codes: Floats) -> Floats | None:
        """What interactions and missing, unseen and fixed cells add, or None if there are none."""
        is_unknown = missing_or_unseen(self.space, codes)
        always = self.has_fixed_columns or bool(self.interactions)
        if not (always or np.count_nonzero(is_unknown)):
            return None
        offsets = np.zeros((len(codes), self.n_inputs))
        for feature, offset in self.blanks.items():
            offsets[is_unknown[:, feature]] += offset
            is_unknown[:, feature] = False
        special = np.flatnonzero(is_unknown.any(axis=1) | always)
        if len(special):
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

    def with_mixed(self, inputs: Ints, sources: Bools) -> Preprocessing:
        """The same, with these inputs mixed too. `sources` is (features, those inputs)."""
        inputs = np.append(self.mixed_inputs, inputs)
        interactions = joined_interactions(np.hstack([self.mixed_sources, sources]), inputs)
        is_kept = ~np.isin(np.arange(self.n_inputs), inputs)
        matrix = sparse.csr_matrix(self.matrix @ sparse.diags(is_kept.astype(np.float64)))
        matrix.eliminate_zeros()
        curves = []
        for curve in self.curves:
            kept = is_kept[curve.inputs]
            if kept.any():
                curves.append(
                    replace(curve, inputs=curve.inputs[kept], values=curve.values[:, kept])
                )
        return replace(self, matrix=matrix, curves=tuple(curves), interactions=interactions)


def joined_interactions(sources: Bools, inputs: Ints) -> tuple[Interaction, ...]:
    """One interaction for each set of inputs that shared features join."""
    if not len(inputs):
        return ()
    links = sparse.csr_matrix(sources)
    blocks: Any = [[None, links], [links.T, None]]
    _, labels = connected_components(sparse.bmat(blocks))
    of_features, of_inputs = np.split(labels, [len(sources)])
    interactions = tuple(
        Interaction(np.flatnonzero(of_features == label), inputs[of_inputs == label])
        for label in np.unique(of_inputs)
    )
    most = max((len(each.features) for each in interactions), default=0)
    if most > _MOST_MIXED:
        raise NotCompilable(f"its steps mix {most} features, and scfe can follow {_MOST_MIXED}")
    return interactions
