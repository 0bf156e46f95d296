"""Models that belong to no library: a function, and the user's own `scfe.models.Model`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.special import logit

from scfe._features.space import FeatureSpace
from scfe._goal import ClassGoal, Goal
from scfe._libraries import is_frame, is_pandas
from scfe._models import NotCompilable
from scfe._models.adapter import Adapter, GradientRequest, MarginAndGrad, Opened
from scfe._models.eval_mode import evaluating
from scfe._models.head import Head, Perceptron, finite
from scfe._models.layers import backpropagate
from scfe._models.libraries.sklearn import SklearnAdapter
from scfe._models.oracle import Call, Oracle
from scfe._models.outputs import Outputs, Reading, as_columns, for_each_class
from scfe._models.verdict import log_odds
from scfe._tables import as_table
from scfe._tables.table import Table
from scfe._typing import Floats

_STEP = 0.01  # as a share of the margin: long enough to outlast the rounding of float32


def _is_function(model: Any) -> bool:
    """Whether to call the model itself. An estimator that is also callable is asked to predict."""
    is_estimator = hasattr(model, "fit") or hasattr(model, "classes_")
    return callable(model) and not (is_estimator and hasattr(model, "predict"))


class FunctionAdapter(Adapter):
    def owns(self, model: Any) -> bool:
        return _is_function(model)

    def oracle(self, model: Any, output: str) -> Oracle:
        return Oracle(FunctionCall(model), Reading(output))

    def opened(self, estimator: Any, sample: Callable[[], Any], space: FeatureSpace) -> Opened:
        raise NotCompilable("it is a function, which scfe can only call")


@dataclass
class FunctionCall(Call):
    function: Any

    def __call__(self, table: Table) -> Outputs:
        with evaluating(self.function):
            return Outputs(len(table), self.function(table.copy().native))


class OwnModelAdapter(SklearnAdapter):
    """An estimator with `margin_and_grad`, which is used even if scfe could read its weights."""

    tree_readers = Adapter.tree_readers

    def owns(self, model: Any) -> bool:
        return hasattr(model, "margin_and_grad") and not _is_function(model)

    def opened(self, estimator: Any, sample: Callable[[], Any], space: FeatureSpace) -> Opened:
        rows = _Rows.like(sample(), space)
        if not rows.levels:
            return Opened((estimator, rows))
        if not all(rows.levels.values()):
            raise NotCompilable("some of its inputs are neither numbers nor levels")
        try:
            estimator.margin_and_grad(sample(), 0)
        except Exception as error:
            raise NotCompilable(
                "its margin_and_grad fails on columns that are not numbers"
            ) from error
        return Opened((estimator, rows), rows)

    def read_network(self, estimator: Any, oracle: Oracle) -> tuple[Perceptron, str]:
        raise NotCompilable("it supplies its own gradients")

    def gradients(self, estimator: Any, request: GradientRequest) -> tuple[MarginAndGrad, str]:
        model, rows = estimator
        if request.decision is not None:
            raise NotCompilable("its own margin knows nothing of its wrapper's cut")
        head = (
            Head(1, "identity", spread=request.spread) if request.oracle.classes is None else None
        )
        return OwnGradients(model, rows, head), f"{type(model).__name__} supplies its own gradients"


@dataclass(frozen=True)
class _Rows:
    """Between rows as the model takes them and numbers, in which text is a level's position."""

    template: Any  # some such rows, with none left
    levels: dict[Any, tuple[Any, ...]]  # of each column that holds no numbers

    @classmethod
    def like(cls, rows: Any, space: FeatureSpace) -> _Rows:
        if not is_frame(rows):
            is_tensor = hasattr(rows, "new_tensor")
            return cls(rows[:0].clone() if is_tensor else np.empty((0, *np.shape(rows)[1:])), {})
        table = as_table(rows)
        known = {feature.name: feature.levels for feature in space.features}
        storages = zip(table.names or (), table.storages, strict=True)
        levels = {name: known.get(name, ()) for name, each in storages if not each.is_numeric}
        return cls(table.take(np.empty(0, np.intp)).native, levels)

    def transform(self, data: Any) -> Floats:
        table, columns = as_table(data), []
        for at, name in enumerate(table.names or ()):
            if name in self.levels:
                places = {level: place for place, level in enumerate(self.levels[name])}
                columns.append([places.get(cell, -1) for cell in table.column(at).tolist()])
            else:
                columns.append(table.select(np.array([at])).to_floats()[:, 0].tolist())
        return np.array(columns, dtype=np.float64).T

    def of(self, inputs: Floats) -> Any:
        """New rows, whose numbers are float64."""
        template, inputs = self.template, inputs.copy()
        if not is_frame(template):
            inputs = inputs.reshape(len(inputs), *template.shape[1:])
            return template.new_tensor(inputs) if hasattr(template, "new_tensor") else inputs
        like = nw.from_native(template, eager_only=True)
        if is_pandas(template):
            frame = nw.from_native(type(template)(inputs, columns=template.columns, copy=False))
        else:
            frame = nw.from_numpy(inputs, like.columns, backend=like.implementation)
        for name, levels in self.levels.items():
            cells = [(*levels, None)[round(code)] for code in frame[name].to_list()]
            column = nw.new_series(name, cells, like.schema[name], backend=like.implementation)
            frame = frame.with_columns(column)
        return frame.to_native()


@dataclass(frozen=True)
class OwnGradients(MarginAndGrad):
    """Calls `margin_and_grad` on rows in the form that `predict` gets, and checks the result."""

    model: Any
    rows: _Rows
    head: Head | None  # of a regressor, whose margin is its prediction

    def __call__(self, inputs: Floats, goal: Goal) -> tuple[Floats, Floats]:
        if self.head is not None:
            values, gradients = self._own(inputs, 0)
            layer, soft = self.head.shortfalls(goal)
            margins, slopes = backpropagate([layer], soft, values[:, None])
            return margins, slopes * gradients
        assert isinstance(goal, ClassGoal)
        index = int(goal.index)
        margins, gradients = self._own(inputs, index)
        if goal.threshold is None:
            return margins, gradients
        # The log-odds rise with the margin, at a rate that a short step along its gradient shows.
        rise = _STEP * np.maximum(np.abs(margins), _STEP)
        steepness = np.maximum((gradients**2).sum(axis=1), 1e-300)
        odds = self._log_odds(inputs, index)
        gain = self._log_odds(inputs + (rise / steepness)[:, None] * gradients, index) - odds
        rate = np.where(gain > 0, gain / rise, 1.0)
        return finite(odds - log_odds(goal.threshold), rate[:, None] * gradients)

    def _log_odds(self, inputs: Floats, index: int) -> Floats:
        with evaluating(self.model):
            columns = as_columns(self.model.predict_proba(self.rows.of(inputs)), len(inputs))
        return np.asarray(logit(for_each_class(columns)[:, index].clip(1e-300, 1 - 1e-16)))

    def _own(self, inputs: Floats, index: int) -> tuple[Floats, Floats]:
        with evaluating(self.model):
            result = self.model.margin_and_grad(self.rows.of(inputs), index)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError("The model's margin_and_grad must return a pair: (margin, gradient).")
        margins, gradients = (
            np.array(np.asarray(part.detach().cpu() if hasattr(part, "detach") else part), float)
            for part in result
        )
        n_rows = len(inputs)
        shapes = inputs.shape, (n_rows, *self.rows.template.shape[1:])
        if margins.shape not in ((n_rows,), (n_rows, 1)) or gradients.shape not in shapes:
            raise ValueError(
                f"The model's margin_and_grad returned shapes {margins.shape} and "
                f"{gradients.shape}. It must return {(n_rows,)} and {inputs.shape}."
            )
        gradients = np.ascontiguousarray(gradients.reshape(inputs.shape))
        if self.rows.levels:  # text has no slope, whatever the model puts there
            gradients[:, [name in self.rows.levels for name in self.rows.template.columns]] = 0
        return finite(margins.ravel(), gradients)
