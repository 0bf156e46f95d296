"""The user's own model, as the judge of every row."""

from __future__ import annotations

from typing import Any

from scfe._libraries import is_instance
from scfe._models.boosters import BoosterOracle, is_booster
from scfe._models.estimator_oracle import EstimatorOracle
from scfe._models.judging import Oracle
from scfe._models.output_oracle import FunctionOracle
from scfe._models.pytorch import ModuleOracle
from scfe._models.verdict import Verdict

__all__ = ["Oracle", "Verdict", "make_oracle"]

_OUTPUTS = ("auto", "logits", "probabilities", "value")


def make_oracle(model: Any, model_output: str = "auto") -> Oracle:
    """The oracle for any model that scfe takes. Call its `prepare` before `judge`."""
    if not isinstance(model_output, str) or model_output not in _OUTPUTS:
        raise ValueError(f"model_output must be one of {_OUTPUTS}, not {model_output!r}.")
    if isinstance(model, type):
        raise TypeError(f"model is the class {model.__name__}. Pass a fitted instance of it.")
    if is_instance(model, "torch.nn", "Module") and not hasattr(model, "margin_and_grad"):
        return ModuleOracle(model, model_output)
    if is_booster(model):
        return BoosterOracle(model, model_output)
    is_estimator = hasattr(model, "fit") or hasattr(model, "classes_")
    if hasattr(model, "predict") and (is_estimator or not callable(model)):
        return EstimatorOracle(model, model_output)
    if getattr(model, "refit", None) is False:
        raise ValueError(f"The {type(model).__name__} kept no model. Fit it with refit=True.")
    if callable(model):
        return FunctionOracle(model, "probabilities" if model_output == "auto" else model_output)
    raise TypeError(
        f"model is a {type(model).__name__}, which cannot predict. Pass a fitted estimator or "
        "Pipeline, a Booster, a PyTorch module, a scfe.models.Model or a function."
    )
