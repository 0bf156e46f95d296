"""optbinning: what a `BinningProcess`, or a `Scorecard` over one, was told of its columns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from scfe._models.adapter import Adapter


class OptBinningAdapter(Adapter):
    name = "optbinning"
    package = "optbinning"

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
