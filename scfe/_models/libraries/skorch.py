"""skorch: a net is read as the module that it holds."""

from __future__ import annotations

from typing import Any

import numpy as np

from scfe._libraries import keeps_methods_of
from scfe._models.adapter import Adapter
from scfe._models.head import Decision
from scfe._models.pipelines import Parts

# The methods through which a row goes on its way to the module and back.
_PREDICTING = (
    "predict",
    "predict_proba",
    "forward_iter",
    "evaluation_step",
    "infer",
    "get_dataset",
    "get_iterator",
)


class _Classifier:
    """The net's `predict` decides. Its loader takes rows one by one, so probabilities skip it."""

    def __init__(self, net: Any) -> None:
        self.net, self.classes_ = net, net.classes_

    def predict(self, data: Any) -> Any:
        return self.net.predict(data)

    def predict_proba(self, data: Any) -> Any:
        # Rows of more axes, such as images, need the loader's small batches.
        if not isinstance(data, np.ndarray) or data.ndim != 2:
            return self.net.predict_proba(data)
        output = self.net.evaluation_step((data, None), training=False)
        scores = output[0] if isinstance(output, tuple) else output
        return self.net._get_predict_nonlinearity()(scores)


class SkorchAdapter(Adapter):
    name = "skorch"
    package = "skorch"

    def owns(self, model: Any) -> bool:
        return isinstance(model, _Classifier) or super().owns(model)

    def as_estimator(self, model: Any) -> Any:
        is_classifier = getattr(model, "initialized_", False) and hasattr(model, "classes_")
        return _Classifier(model) if is_classifier and self.inner(model) else model

    def inner(self, estimator: Any) -> Parts | None:
        estimator = estimator.net if isinstance(estimator, _Classifier) else estimator
        is_usual = keeps_methods_of(estimator, "skorch", *_PREDICTING)
        if not is_usual or estimator.predict_nonlinearity not in ("auto", None):
            return None
        cut = getattr(estimator, "threshold", 0.5)
        decision = None if cut == 0.5 else Decision("predict_proba", float(cut), 1)
        return Parts((), estimator.module_, decision)
