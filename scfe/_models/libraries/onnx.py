"""ONNX: a graph that onnxruntime runs. onnx_graph.py reads its weights and its trees."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scfe._features.space import FeatureSpace
from scfe._libraries import is_instance, optional_module
from scfe._memo import Memo
from scfe._models import NotCompilable
from scfe._models.adapter import Adapter, Opened, Schema
from scfe._models.head import Perceptron
from scfe._models.libraries.onnx_graph import Graph
from scfe._models.oracle import Oracle
from scfe._models.outputs import are_probabilities
from scfe._models.pipelines import Parts
from scfe._models.stack import Stack
from scfe._rows import slices
from scfe._tables import as_table
from scfe._tables.storage import missing_cells
from scfe._typing import Floats

_DTYPES = {"float": "float32", "double": "float64", "string": "object"}  # the others are NumPy's


class _Input(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]  # None for a size that it leaves open

    @property
    def width(self) -> int | None:
        sizes = self.shape[1:]
        return None if None in sizes else int(np.prod(np.array(sizes, dtype=np.int64)))


class OnnxModel:
    """A graph as an estimator, whose `predict` gives its first output. A session has no graph."""

    def __init__(self, source: Any, is_known: bool = False) -> None:
        self._source, self._memo = source, Memo()
        self.is_known = is_known  # as a step: whether its operators can be measured exactly

    @property
    def graph(self) -> Graph | None:
        is_session = is_instance(self._source, "onnxruntime", "InferenceSession")
        return None if is_session else self._memo.get("graph", Graph, self._source)

    @property
    def session(self) -> Any:
        return (
            self._source
            if self.graph is None
            else self._memo.get("session", _session, self._source)
        )

    @property
    def inputs(self) -> list[_Input]:
        return self._memo.get("inputs", _inputs, self.session)

    def predict(self, data: Any) -> Any:
        return self._run(data, 0)

    def transform(self, data: Any) -> Floats:
        cells = self._run(data, 0)
        return np.asarray(cells, dtype=np.float64).reshape(len(cells), -1)

    def _run(self, data: Any, output: int) -> Any:
        feed, name = self._feed(data), self.session.get_outputs()[output].name
        n_rows, size = len(next(iter(feed.values()))), self.inputs[0].shape[0]
        parts = []
        for part in slices(n_rows, size or n_rows):  # an export may fix the size of a batch
            n = part.stop - part.start
            batch = {
                key: np.resize(cells[part], (size, *cells.shape[1:])) if size else cells
                for key, cells in feed.items()
            }
            try:
                (result,) = self.session.run([name], batch)
            except Exception as error:  # its own classes have no common base
                raise ValueError(f"onnxruntime refused the rows: {error}") from error
            parts.append(np.asarray(result)[:n])
        return np.concatenate(parts)

    def _feed(self, data: Any) -> dict[str, NDArray[Any]]:
        """Each input takes the next columns."""
        table, feed, start = as_table(data), {}, 0
        for given in self.inputs:
            columns = range(start, start + (given.width or table.n_columns - start))
            start = columns.stop
            if given.dtype == object:
                texts = [
                    np.where(missing_cells(table.column(at)), "", table.column(at))
                    for at in columns
                ]
                cells = np.column_stack(texts).astype(str).astype(object)
            else:
                part = table if len(columns) == table.n_columns else table.select(np.array(columns))
                cells = part.to_floats()
                if given.dtype.kind != "f" and (cells != np.rint(cells)).any():
                    raise ValueError(f"The input {given.name!r} takes only whole numbers.")
            shape = table.row_shape if given.width is None else given.shape[1:]
            feed[given.name] = cells.astype(given.dtype).reshape(len(table), *shape)
        return feed


class _Labelling(OnnxModel):
    """Its first output is a label, and its second has a column for each class."""

    @property
    def classes_(self) -> Any:
        return None if self.graph is None else self.graph.labels()

    def _columns(self, data: Any) -> Floats:
        found = self._run(data, 1)
        if found.dtype == object:  # ZipMap's dicts are in the order of their keys
            keys = found[0] if self.classes_ is None else self.classes_.tolist()
            found = [[row[key] for key in keys] for row in found]
        return np.asarray(found, dtype=np.float64)


class _WithProbabilities(_Labelling):
    def predict_proba(self, data: Any) -> Floats:
        columns = self._columns(data)
        if not are_probabilities(columns):
            raise ValueError("The graph's second output is no probability.")
        return columns


class _WithScores(_Labelling):
    def decision_function(self, data: Any) -> Floats:
        return self._columns(data)


def _session(proto: Any) -> Any:
    runtime = optional_module("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1  # scfe has its own threads, and sums then round alike
    options.log_severity_level = 4  # a refusal is raised, and need not be printed too
    try:
        return runtime.InferenceSession(
            proto.SerializeToString(), options, ["CPUExecutionProvider"]
        )
    except Exception as error:
        raise ValueError(f"onnxruntime cannot load the graph: {error}") from error


def _inputs(session: Any) -> list[_Input]:
    found = []
    for given in session.get_inputs():
        kind = re.fullmatch(r"tensor\((\w+)\)", given.type)
        if kind is None or not given.shape:
            raise TypeError(
                f"The graph's input {given.name!r} is no tensor with a line for each row."
            )
        shape = tuple(size if isinstance(size, int) and size > 0 else None for size in given.shape)
        found.append(_Input(given.name, np.dtype(_DTYPES.get(kind[1], kind[1])), shape))
    return found


def _is_file(model: Any) -> bool:
    return isinstance(model, str | os.PathLike) and os.fspath(model).lower().endswith(".onnx")


class OnnxAdapter(Adapter):
    name = "ONNX"
    file_signatures = (b"\x08",)  # the tag of its first field, the version of the format
    file_format = "an ONNX model"

    def owns(self, model: Any) -> bool:
        is_object = is_instance(model, "onnx", "ModelProto") or isinstance(model, OnnxModel)
        return is_object or is_instance(model, "onnxruntime", "InferenceSession") or _is_file(model)

    def load(self, path: Path) -> Any:
        return self.as_estimator(optional_module("onnx", "onnx").load(path, "protobuf"))

    def as_estimator(self, model: Any) -> Any:
        if _is_file(model):
            return self.load(Path(model))
        if isinstance(model, OnnxModel):
            return model
        plain = OnnxModel(model)
        kinds = [output.type for output in plain.session.get_outputs()]
        if len(kinds) == 1:
            return plain
        if len(kinds) > 2 or not re.fullmatch(r"tensor\((string|u?int\d+|bool)\)", kinds[0]):
            raise ValueError(
                f"The graph has {len(kinds)} outputs, which are not a label and its scores. Pass a "
                "function that returns the one to explain."
            )
        has_scores = plain.graph is not None and plain.graph.gives_raw_scores()
        labelling = (_WithScores if has_scores else _WithProbabilities)(model)
        labelling._memo = plain._memo  # which holds the session
        return labelling

    def input_names(self, estimator: Any) -> list[str] | None:
        inputs = estimator.inputs
        is_by_column = len(inputs) > 1 and all(each.width == 1 for each in inputs)
        return [self.stored_name(each.name) for each in inputs] if is_by_column else None

    def stored_name(self, name: str) -> str:
        return re.sub(r"\W", "_", name).lstrip("_")  # skl2onnx makes identifiers of them

    def n_inputs(self, estimator: Any) -> int | None:
        widths = [each.width for each in estimator.inputs]
        return None if None in widths else sum(widths)

    def known_levels(self, estimator: Any) -> list[tuple[int | None, Sequence[Any]]]:
        if estimator.graph is None:
            return []
        return list(
            estimator.graph.levels(
                {each.name: each.width or 0 for each in estimator.inputs}
            ).items()
        )

    def categorical_inputs(self, estimator: Any) -> list[int]:
        return [at for at, _ in self.known_levels(estimator) if at is not None]

    def fill_schema(self, parts: Parts, schema: Schema) -> None:
        dtypes = [each.dtype for each in parts.first.inputs for _ in range(each.width)]
        for at, dtype in enumerate(dtypes):
            (schema.texts if dtype.kind == "O" else schema.numbers).add(at)
        known = self.known_levels(parts.first)
        schema.levels |= {at: list(levels) for at, levels in known if at in schema.texts}

    def opened(self, estimator: Any, sample: Callable[[], Any], space: FeatureSpace) -> Opened:
        graph = estimator.graph
        if graph is None:
            raise NotCompilable("a session does not show its graph. Pass the model or its file")
        source, core = graph.core(
            is_single=all(each.dtype != np.float64 for each in estimator.inputs)
        )
        steps = graph.up_to(source)
        return Opened(core, None if steps is None else OnnxModel(*steps))

    def read_network(self, estimator: Any, oracle: Oracle) -> tuple[Perceptron, str]:
        if isinstance(estimator, Stack):
            return estimator.perceptron(oracle.reading), "the graph is a plain stack of layers"
        return estimator, "the graph is linear"
