"""optbinning: what a `BinningProcess` was told of its columns, and the model in a `Scorecard`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from scfe._libraries import loaded_class
from scfe._models.adapter import Adapter
from scfe._models.pipelines import Parts, unwrap


class _Binning:
    """The step with which a Scorecard's `predict` starts."""

    is_known = True

    def __init__(self, scorecard: Any) -> None:
        self._scorecard, self.binning_process_ = scorecard, scorecard.binning_process_

    def transform(self, data: Any) -> Any:
        card = self._scorecard
        return card._transform(data, None, card._metric_special, card._metric_missing)


class OptBinningAdapter(Adapter):
    name = "optbinning"
    package = "optbinning"

    def owns(self, model: Any) -> bool:
        return isinstance(model, _Binning) or super().owns(model)

    def inner(self, estimator: Any) -> Parts | None:
        if (
            type(estimator) is not loaded_class("optbinning.Scorecard")
            or estimator.estimator_ is None
        ):
            return None
        inner = unwrap(estimator.estimator_)
        return inner._replace(steps=(_Binning(estimator), *inner.steps))

    def categorical_inputs(self, estimator: Any) -> list[int]:
        return [at for at, binning in _binnings(estimator) if binning.dtype == "categorical"]

    def special_codes(self, estimator: Any) -> dict[int, list[float]]:
        found = {}
        for at, binning in _binnings(estimator):
            given = binning.special_codes
            if given is not None and binning.dtype == "numerical":
                groups = given.values() if isinstance(given, Mapping) else [given]
                found[at] = [float(code) for group in groups for code in np.ravel(group)]
        return found

    def input_names(self, estimator: Any) -> list[str] | None:
        process = _process(estimator)
        return None if process is None else list(process.variable_names)

    def classes(self, estimator: Any) -> Any:
        return super().classes(getattr(estimator, "estimator_", estimator))


def _process(estimator: Any) -> Any:
    process = getattr(estimator, "binning_process_", estimator)
    return process if hasattr(process, "variable_names") else None


def _binnings(estimator: Any) -> list[tuple[int, Any]]:
    """Each input's position and its binning."""
    process = _process(estimator)
    if process is None:
        return []
    return list(enumerate(map(process.get_binned_variable, process.variable_names)))
