"""The gradients of the user's own `scfe.models.Model`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from scfe._goal import ClassGoal, Goal
from scfe._models.feed import is_frame, is_pandas
from scfe._models.head import finite
from scfe._typing import Floats


@dataclass(frozen=True)
class OwnGradients:
    """Calls `margin_and_grad` on rows in the form that `predict` gets, and checks the result."""

    model: Any
    template: Any  # the training table, without rows

    def __call__(self, inputs: Floats, goal: Goal) -> tuple[Floats, Floats]:
        assert isinstance(goal, ClassGoal)
        result = self.model.margin_and_grad(self._dressed(inputs.copy()), int(goal.index))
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

    def _dressed(self, inputs: Floats) -> Any:
        template = self.template
        if is_pandas(template):
            return type(template)(inputs, columns=template.columns, copy=False)
        if is_frame(template):
            frame = nw.from_native(template, eager_only=True)
            return nw.from_numpy(inputs, frame.columns, backend=frame.implementation).to_native()
        inputs = inputs.reshape(len(inputs), *template.shape[1:])
        return template.new_tensor(inputs) if hasattr(template, "new_tensor") else inputs
