"""MLflow: a pyfunc model decides, and the model inside it gives its form and its probabilities."""

from __future__ import annotations

from typing import Any

import numpy as np

from scfe._libraries import is_instance
from scfe._models.adapter import Adapter
from scfe._models.pipelines import Parts, unwrap

_SHARED = ("classes_", "feature_names_in_", "n_features_in_", "predict_proba", "decision_function")


class _Classifier:
    """A pyfunc model has only `predict`, which gives labels or, if saved so, probabilities."""

    def __init__(self, wrapper: Any, raw: Any) -> None:
        self.wrapper, self.raw = wrapper, raw

    def __getattr__(self, name: str) -> Any:
        if name not in _SHARED:
            raise AttributeError(name)
        return getattr(self.raw, name)

    def predict(self, data: Any) -> Any:
        said, classes = np.asarray(self.wrapper.predict(data)), np.asarray(self.raw.classes_)
        return classes[said.argmax(axis=1)] if said.shape[1:] == classes.shape else said


def _raw_model(wrapper: Any) -> Any:
    """None where the model is the user's own code."""
    try:
        return wrapper.get_raw_model()
    except (NotImplementedError, AttributeError):
        return None


class MLflowAdapter(Adapter):
    name = "MLflow"

    def owns(self, model: Any) -> bool:
        return isinstance(model, _Classifier) or is_instance(model, "mlflow.pyfunc", "PyFuncModel")

    def as_estimator(self, model: Any) -> Any:
        raw = None if isinstance(model, _Classifier) else _raw_model(model)
        return _Classifier(model, raw) if hasattr(raw, "classes_") else model

    def inner(self, estimator: Any) -> Parts | None:
        raw = estimator.raw if isinstance(estimator, _Classifier) else _raw_model(estimator)
        return None if raw is None else unwrap(raw)
