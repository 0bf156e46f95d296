"""How a table's columns reach a model, which it ignores, and which it treats as categories."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import _safe_indexing

from scfe._libraries import comes_from, is_frame, is_pandas, optional_module
from scfe._models.adapter import Adapter
from scfe._models.libraries import adapter_of, tree_class
from scfe._models.pipelines import (
    Parts,
    branches,
    is_selector,
    keeps_columns,
    pipeline_parts,
    union_branches,
    unwrap,
)
from scfe._rows import evenly_spaced
from scfe._tables import as_table
from scfe._tables.table import Table
from scfe._typing import Floats, Ints

# For each column inside a pipeline, the table's column that it still stands for, if any.
Sources = list[int | None]
# Gives some training rows as they are at that place in the pipeline. It is seldom called.
Rows = Callable[[], Any]

_SAMPLE_ROWS = 1000
_LEAST_REPEATS = 8  # with fewer repeated values, two columns could group the rows alike by chance


@dataclass(frozen=True)
class InputAdapter:
    """Gives a table the column order and the container that a model was fitted on.

    `columns` has the table's position of each of the model's inputs. It is −1 for one that the
    table lacks, which a ColumnTransformer allows of the columns that it drops.
    """

    parts: Parts
    columns: tuple[int, ...]
    select: bool = False  # whether to pick `columns` out of a frame
    strip: bool = False  # whether to turn a frame into an array

    @classmethod
    def of(cls, parts: Parts, table: Table) -> InputAdapter:
        """Match `table` to the model's inputs, by name if both have names, or raise."""
        first, everything = parts.first, tuple(range(table.n_columns))
        known = adapter_of(first).input_names(first)
        if known is not None and table.names is not None:
            columns = _positions(list(map(str, known)), table.names, first)
            select = columns != everything and not isinstance(first, ColumnTransformer)
            return cls(parts, columns, select=select)
        width = len(known) if known is not None else adapter_of(first).n_inputs(first)
        if len(table.row_shape) == 1 and width not in (None, table.n_columns):
            raise ValueError(
                f"The model was fitted on {width} features, but X has {table.n_columns}. "
                "Pass the columns that the model takes, without the label."
            )
        # A scikit-learn estimator that was fitted on an array warns if it is given names.
        nameless = width is not None and comes_from(first, "sklearn")
        strip = nameless and all(isinstance(name, str) for name in table.names or [0])
        return cls(parts, everything, strip=strip)

    @cached_property
    def _adapters(self) -> tuple[Adapter, Adapter]:
        return adapter_of(self.parts.first), adapter_of(self.parts.estimator)

    def for_model(self, table: Table) -> Any:
        """What the whole model takes: a copy, since a step may work in place."""
        data = (table.select(np.array(self.columns)) if self.select else table).copy().native
        if self.strip:
            data = data.to_numpy(copy=True) if is_pandas(data) else data.to_numpy(writable=True)
        return _adapted(data, self.parts.first, self._adapters[0])

    def for_estimator(self, table: Table) -> Any:
        """What the final estimator takes."""
        data = self.for_model(table)
        for step in self.parts.steps:
            data = step.transform(data)
        return _adapted(data, self.parts.estimator, self._adapters[1])

    def as_numbers(self, table: Table) -> Floats:
        """The numbers that the final estimator works on, dense and in float64."""
        return self._adapters[1].as_numbers(self.for_estimator(table), self.parts.estimator)


def _positions(known: list[str], names: Sequence[Hashable], first: Any) -> tuple[int, ...]:
    labels = map(adapter_of(first).stored_name, map(str, names))
    position = {label: index for index, label in enumerate(labels)}
    needed = known
    if isinstance(first, ColumnTransformer):
        needed = [known[i] for _, _, inputs in branches(first) for i in inputs]
    absent = [name for name in dict.fromkeys(needed) if name not in position]
    if absent:
        raise ValueError(
            f"X lacks {len(absent)} of the columns that the model was fitted on, such as "
            f"{absent[0]!r}. Pass the columns that the model takes."
        )
    return tuple(position.get(name, -1) for name in known)


def _adapted(data: Any, estimator: Any, adapter: Adapter) -> Any:
    """Put `data` in a container that `estimator` takes without a warning or a crash."""
    data = adapter.accepted(data)
    if not isinstance(data, np.ndarray) or data.ndim != 2:
        return data
    names = getattr(estimator, "feature_names_in_", None)
    if names is None or len(names) != data.shape[1]:
        return data
    if "pandas" in sys.modules or find_spec("pandas"):
        return optional_module("pandas", "cli").DataFrame(data, columns=names, copy=False)
    if "polars" in sys.modules:
        return sys.modules["polars"].DataFrame(data, schema=list(names), orient="row")
    return data


def inspect_columns(model: Any, table: Table) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The positions of the columns that a fitted model drops, and of those that it encodes."""
    trace = _Trace(InputAdapter.of(unwrap(model), table), table)
    ignored = tuple(c for c in range(table.n_columns) if c not in trace.used)
    return ignored, tuple(sorted(c for c in trace.encoded if c is not None))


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
        self._table = table
        sources = [None if column < 0 else column for column in inputs.columns]
        self._model(inputs.parts, sources, lambda: inputs.for_model(self._sample))

    @cached_property
    def _sample(self) -> Table:
        assert self._table is not None
        size = min(len(self._table), _SAMPLE_ROWS)
        return self._table.take(evenly_spaced(len(self._table), size))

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
        if hidden and self._table is not None and len(self._table):
            self.encoded.update(self._grouped_alike(rows, hidden))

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
