"""Models that belong to no library: a function, and the user's own `scfe.models.Model`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from scfe._goal import ClassGoal, Goal
from scfe._libraries import is_frame, is_pandas
from scfe._models import NotCompilable
from scfe._models.adapter import Adapter, GradientRequest, MarginAndGrad
from scfe._models.eval_mode import evaluating
from scfe._models.head import Perceptron, finite
from scfe._models.libraries.sklearn import SklearnAdapter
from scfe._models.oracle import Call, Oracle
from scfe._models.outputs import Outputs, Reading
from scfe._tables.table import Table
from scfe._typing import Floats


def _is_function(model: Any) -> bool:
    """Whether to call the model itself. An estimator that is also callable is asked to predict."""
    is_estimator = hasattr(model, "fit") or hasattr(model, "classes_")
    return callable(model) and not (is_estimator and hasattr(model, "predict"))


class FunctionAdapter(Adapter):
    never_compiled = "the model is a function, which scfe can only call"

    def owns(self, model: Any) -> bool:
        return _is_function(model)

    def oracle(self, model: Any, output: str) -> Oracle:
        return Oracle(FunctionCall(model), Reading(output))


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

    def read_network(self, estimator: Any, oracle: Oracle) -> tuple[Perceptron, str]:
        raise NotCompilable("it supplies its own gradients")

    def gradients(self, estimator: Any, request: GradientRequest) -> tuple[MarginAndGrad, str]:
        if request.oracle.classes is None or request.has_threshold:
            raise NotCompilable("its own margin says which class wins, and nothing more")
        like = request.example()
        if not (is_frame(like) or hasattr(like, "new_tensor")):
            like = np.empty((0, *np.shape(like)[1:]))
        clause = f"{type(estimator).__name__} supplies its own gradients"
        return OwnGradients(estimator, like[:0]), clause


@dataclass(frozen=True)
class OwnGradients:
    """Calls `margin_and_grad` on rows in the form that `predict` gets, and checks the result."""

    model: Any
    template: Any  # the training table, without rows

    def __call__(self, inputs: Floats, goal: Goal) -> tuple[Floats, Floats]:
        assert isinstance(goal, ClassGoal)
        with evaluating(self.model):
            result = self.model.margin_and_grad(self._like_template(inputs.copy()), int(goal.index))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError("The model's margin_and_grad must return a pair: (margin, gradient).")
        margins, gradients = (
            np.array(np.asarray(part.detach().cpu() if hasattr(part, "detach") else part), float)
            for part in result
        )
        n_rows = len(inputs)
        shapes = inputs.shape, (n_rows, *self.template.shape[1:])
        if margins.shape not in ((n_rows,), (n_rows, 1)) or gradients.shape not in shapes:
            raise ValueError(
                f"The model's margin_and_grad returned shapes {margins.shape} and "
                f"{gradients.shape}. It must return {(n_rows,)} and {inputs.shape}."
            )
        return finite(margins.ravel(), np.ascontiguousarray(gradients.reshape(inputs.shape)))

    def _like_template(self, inputs: Floats) -> Any:
        template = self.template
        if is_pandas(template):
            return type(template)(inputs, columns=template.columns, copy=False)
        if is_frame(template):
            frame = nw.from_native(template, eager_only=True)
            return nw.from_numpy(inputs, frame.columns, backend=frame.implementation).to_native()
        inputs = inputs.reshape(len(inputs), *template.shape[1:])
        return template.new_tensor(inputs) if hasattr(template, "new_tensor") else inputs
