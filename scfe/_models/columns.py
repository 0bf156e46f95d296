"""Which of a table's columns a model ignores, and which it treats as categories."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion

from scfe._models.inputs import InputAdapter
from scfe._models.libraries import adapter_of
from scfe._models.pipelines import (
    ENCODERS,
    Parts,
    branches,
    is_selector,
    keeps_columns,
    union_branches,
    unwrap,
)
from scfe._tables.table import Table

# For each column inside a pipeline, the table's column that it still stands for, if any.
Sources = list[int | None]


def inspect_columns(model: Any, table: Table) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The positions of the columns that a fitted model drops, and of those that it encodes."""
    trace = _Trace(InputAdapter.of(unwrap(model), table))
    ignored = tuple(c for c in range(table.n_columns) if c not in trace.used)
    return ignored, tuple(sorted(c for c in trace.encoded if c is not None))


def used_columns(inputs: InputAdapter) -> set[int]:
    """The positions of the columns that reach the model."""
    return {column for column in _Trace(inputs).used if column is not None}


class _Trace:
    """Follows the table's columns through the steps, to find which are read and which encoded."""

    def __init__(self, inputs: InputAdapter) -> None:
        self.used: set[int | None] = set()
        self.encoded: set[int | None] = set()
        self._model(inputs.parts, [None if column < 0 else column for column in inputs.columns])

    def _model(self, parts: Parts, sources: Sources) -> None:
        steps, estimator, _ = parts
        sources = self._steps(steps, sources)
        adapter = adapter_of(estimator)
        members = adapter.members(estimator)
        for member in members:
            self._model(unwrap(member), sources)
        if not members:
            self.used.update(sources)
            self.encoded.update(_pick(sources, adapter.categorical_inputs(estimator)))

    def _steps(self, steps: Iterable[Any], sources: Sources) -> Sources:
        for step in steps:
            sources = self._step(step, sources)
        return sources

    def _step(self, step: Any, sources: Sources) -> Sources:
        """The sources of a step's outputs. Those past the end of the list have none."""
        if isinstance(step, ColumnTransformer):
            return self._branches(step, sources)
        if keeps_columns(step):
            return sources
        if type(step) is FeatureUnion:
            for branch in union_branches(step):
                self.used.update(self._steps(branch, sources))
            return []
        self.used.update(sources)
        if isinstance(step, ENCODERS):
            self.encoded.update(sources)
        if type(step) is SimpleImputer:  # it drops the columns that had no values
            return _pick(sources, [i for i, fill in enumerate(step.statistics_) if fill == fill])
        return _pick(sources, step.get_support(indices=True)) if is_selector(step) else []

    def _branches(self, step: Any, sources: Sources) -> Sources:
        outputs: Sources = [None] * max(span.stop for span in step.output_indices_.values())
        for name, branch, inputs in branches(step):
            start = step.output_indices_[name].start
            found = self._steps(branch, _pick(sources, inputs))
            outputs[start : start + len(found)] = found
        return outputs


def _pick(sources: Sources, positions: Any) -> Sources:
    return [sources[i] if i < len(sources) else None for i in np.asarray(positions, dtype=int)]
