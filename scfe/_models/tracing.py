"""What a fitted model declares of a table's columns, found by following each through its steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import _safe_indexing

from scfe._libraries import is_frame
from scfe._models.columns import InputAdapter
from scfe._models.libraries import adapter_of, inner_parts, tree_class
from scfe._models.pipelines import (
    Parts,
    branches,
    fill_values,
    is_selector,
    keeps_columns,
    pipeline_parts,
    union_branches,
    unwrap,
)
from scfe._tables import as_table
from scfe._tables.storage import is_missing
from scfe._tables.table import Table
from scfe._typing import Ints

# For each column inside a pipeline, the table's column that it still stands for, if any.
Sources = list[int | None]
# Gives some training rows as they are at that place in the pipeline. It is seldom called.
Rows = Callable[[], Any]

_SAMPLE_ROWS = 1000
_LEAST_REPEATS = 8  # with fewer repeated values, two columns could group the rows alike by chance


class ModelColumns(NamedTuple):
    """Each goes by the columns' positions."""

    ignored: tuple[int, ...]
    encoded: tuple[int, ...]  # which it takes for categories
    levels: dict[int, list[Any]]  # that it knows, and the table lacks
    special_codes: dict[int, list[float]]
    directions: dict[int, int]  # +1 where its output can only rise with the column, and −1 fall


def inspect_columns(model: Any, table: Table) -> ModelColumns:
    trace = _Trace(InputAdapter.of(inner_parts(model), table), table)
    return ModelColumns(
        ignored=tuple(column for column in range(table.n_columns) if column not in trace.used),
        encoded=tuple(sorted(column for column in trace.encoded if column is not None)),
        levels=_absent_levels(table, trace.level_lists, trace.fill_values),
        special_codes=trace.special_codes,
        directions={column: way for column, way in trace.directions.items() if way},
    )


def _absent_levels(
    table: Table, lists: list[tuple[int | None, Sequence[Any]]], fill_values: set[Any]
) -> dict[int, list[Any]]:
    """A list of no known column is taken for that of a text column whose levels it just covers."""
    placed = {column: levels for column, levels in lists if column is not None}
    unplaced = sorted((levels for column, levels in lists if column is None), key=len)
    absent = {}
    for column, storage in enumerate(table.storages if lists else ()):
        may_be_unplaced = unplaced and storage.kind in ("text", "category", "object")
        if column not in placed and not may_be_unplaced:
            continue
        try:
            held = set(table.distinct(column)[1])
        except TypeError:  # its cells are no levels
            continue
        known = placed.get(column) or next((each for each in unplaced if held <= set(each)), ())
        further = [
            each for each in known if not (each in held or each in fill_values or is_missing(each))
        ]
        if further and not held.isdisjoint(known):  # or else a step has altered them on the way
            absent[column] = further
    return absent


def used_columns(inputs: InputAdapter) -> set[int]:
    """The positions of the columns that reach the model."""
    return {column for column in _Trace(inputs).used if column is not None}


class _Trace:
    """Follows the table's columns through the steps, to find which are read and which encoded.

    A step that scfe does not know hides where its outputs came from. If one of those is then
    encoded, it stands for the column of `table` that groups the rows in the same way.
    """

    def __init__(self, inputs: InputAdapter, table: Table | None = None) -> None:
        self.used: set[int | None] = set()
        self.encoded: set[int | None] = set()
        self.level_lists: list[tuple[int | None, Sequence[Any]]] = []
        self.fill_values: set[Any] = set()  # levels that steps make up, such as "missing"
        self.special_codes: dict[int, list[float]] = {}
        self.directions: dict[int, int] = {}
        self._table = table
        sources = [None if column < 0 else column for column in inputs.columns]
        self._model(inputs.parts, sources, lambda: inputs.for_model(self._sample))

    @cached_property
    def _sample(self) -> Table:
        assert self._table is not None
        return self._table.thinned(_SAMPLE_ROWS)

    def _model(self, parts: Parts, sources: Sources, rows: Rows) -> None:
        steps, estimator, _ = parts
        sources, rows = self._steps(steps, sources, rows)
        members = adapter_of(estimator).members(estimator)
        for member in members:
            self._model(unwrap(member), sources, rows)
        if not members:
            self._read(estimator, sources, rows)
            for inner, inputs in _inner_models(estimator):
                self._model(inner, *_narrowed(estimator, inputs, sources, rows))

    def _read(self, reader: Any, sources: Sources, rows: Rows) -> None:
        self.used.update(sources)
        positions = adapter_of(reader).categorical_inputs(reader)
        found = _pick(sources, positions)
        self.encoded.update(found)
        hidden = [at for at, source in zip(positions, found, strict=True) if source is None]
        if self._table is not None and len(self._table):
            self.encoded.update(self._grouped_alike(rows, hidden) if hidden else ())
            self._note_declarations(reader, sources)

    def _note_declarations(self, reader: Any, sources: Sources) -> None:
        adapter, source_of = adapter_of(reader), dict(enumerate(sources))
        for at, levels in adapter.known_levels(reader):
            self.level_lists.append((None if at is None else source_of.get(at), levels))
        self.fill_values.update(fill_values(reader))
        for at, codes in adapter.special_codes(reader).items():
            column = source_of.get(at)
            if column is not None:
                self.special_codes.setdefault(column, []).extend(codes)
        for at, way in adapter.monotone_inputs(reader).items():
            column = source_of.get(at)
            if column is not None:  # an ensemble's members may disagree
                self.directions[column] = way if self.directions.get(column, way) == way else 0

    def _grouped_alike(self, rows: Rows, positions: list[int]) -> list[int]:
        sample = self._sample
        try:
            received = as_table(rows())
            groupings = [received.distinct(position)[0] for position in positions]
        except (ValueError, TypeError, LookupError, AttributeError):
            return []  # if the model refuses the rows, the oracle says so, and names the cause
        return [
            column
            for column, storage in enumerate(sample.storages)
            if storage.is_numeric and _is_one_of(sample.distinct(column)[0], groupings)
        ]

    def _steps(self, steps: Iterable[Any], sources: Sources, rows: Rows) -> tuple[Sources, Rows]:
        for step in steps:
            sources, rows = self._step(step, sources, rows), _transformed(step, rows)
        return sources, rows

    def _step(self, step: Any, sources: Sources, rows: Rows) -> Sources:
        """The sources of a step's outputs. Those past the end of the list have none."""
        if isinstance(step, ColumnTransformer):
            return self._branches(step, sources, rows)
        if keeps_columns(step):
            return sources
        if type(step) is FeatureUnion:
            for branch in union_branches(step):
                self.used.update(self._steps(branch, sources, rows)[0])
            return []
        self._read(step, sources, rows)
        if type(step) is SimpleImputer:  # it drops the columns that had no values
            return _pick(sources, [i for i, fill in enumerate(step.statistics_) if fill == fill])
        return _pick(sources, step.get_support(indices=True)) if is_selector(step) else []

    def _branches(self, step: Any, sources: Sources, rows: Rows) -> Sources:
        outputs: Sources = [None] * max(span.stop for span in step.output_indices_.values())
        for name, branch, inputs in branches(step):
            start = step.output_indices_[name].start
            found, _ = self._steps(branch, *_narrowed(step, inputs, sources, rows))
            outputs[start : start + len(found)] = found
        return outputs


def _inner_models(model: Any) -> Iterator[tuple[Parts, Any]]:
    """The fitted models inside any other ensemble or wrapper, each with its inputs' positions."""
    width = getattr(model, "n_features_in_", None)
    if not width or tree_class(model):
        return
    if isinstance(model, Pipeline):  # a subclass that has its own way to predict
        yield pipeline_parts(model), range(width)
        return
    members = getattr(model, "estimators_", [getattr(model, "estimator_", None)])
    shared = model.get_support(indices=True) if is_selector(model) else range(width)
    subsets = getattr(model, "estimators_features_", None)
    for at, member in enumerate(members if isinstance(members, list | tuple) else ()):
        inputs = shared if subsets is None else subsets[at]
        if getattr(member, "n_features_in_", None) == len(inputs):
            yield unwrap(member), inputs


def _transformed(step: Any, rows: Rows) -> Rows:
    return cache(lambda: step.transform(deepcopy(rows())))  # a step may work in place


def _narrowed(owner: Any, inputs: Any, sources: Sources, rows: Rows) -> tuple[Sources, Rows]:
    """The sources and the rows of some of `owner`'s inputs."""

    def narrow() -> Any:
        data, names = rows(), getattr(owner, "feature_names_in_", None)
        by_name = is_frame(data) and names is not None
        return _safe_indexing(data, [names[i] if by_name else i for i in inputs], axis=1)  # type: ignore[index]

    return _pick(sources, inputs), narrow


def _is_one_of(grouping: Ints, others: list[Ints]) -> bool:
    """Whether rows share a value in `grouping` just where they do in one of `others`."""
    present = grouping >= 0  # an imputer may have filled in the rest
    ours = grouping[present]
    n_groups = len(np.unique(ours))
    if not 1 < n_groups <= len(ours) - _LEAST_REPEATS:
        return False
    return any(
        len(np.unique(theirs)) == n_groups == len(np.unique(theirs * len(grouping) + ours))
        for theirs in (other[present] for other in others if len(other) == len(grouping))
    )


def _pick(sources: Sources, positions: Any) -> Sources:
    return [sources[i] if i < len(sources) else None for i in np.asarray(positions, dtype=int)]
