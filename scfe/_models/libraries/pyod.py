"""PyOD's outlier detectors, which give an outlier the label 1 and list no classes."""

from __future__ import annotations

from typing import Any

import numpy as np

from scfe._models.adapter import Adapter


class PyODAdapter(Adapter):
    name = "PyOD"
    package = "pyod"

    def classes(self, estimator: Any) -> Any:
        return np.array([0, 1])
