"""How a table's columns reach a model."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer

from scfe._libraries import comes_from, is_pandas, optional_module
from scfe._models.adapter import Adapter
from scfe._models.libraries import adapter_of
from scfe._models.pipelines import Parts, branches
from scfe._tables.table import Table
from scfe._typing import Floats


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
