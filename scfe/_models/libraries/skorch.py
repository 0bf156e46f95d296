"""skorch: a net is read as the module that it holds."""

from __future__ import annotations

from typing import Any

from scfe._libraries import defining_class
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


class SkorchAdapter(Adapter):
    name = "skorch"
    package = "skorch"

    def inner(self, estimator: Any) -> Parts | None:
        owner = defining_class(type(estimator), *_PREDICTING)
        is_usual = owner is not None and owner.__module__.startswith("skorch.")
        if not is_usual or estimator.predict_nonlinearity not in ("auto", None):
            return None
        cut = getattr(estimator, "threshold", 0.5)
        decision = None if cut == 0.5 else Decision("predict_proba", float(cut), 1)
        return Parts((), estimator.module_, decision)
