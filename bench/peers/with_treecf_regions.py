"""treecf's regions, around its own answers. Finding those answers is not timed."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from bench.peers.case import Case
from bench.peers.timing import Method
from bench.peers.with_treecf import explainer_and_target


def fit(case: Case, setting: str) -> Method:
    explainer, target = explainer_and_target(case)

    @cache
    def answer(row: tuple[float, ...]) -> Any:
        return explainer.explain(np.array(row), target)

    def prepare(rows: np.ndarray) -> list[Any]:
        return [(row, answer(tuple(row))) for row in case.encode(rows)]

    def widen(pairs: list[Any], _: np.ndarray) -> np.ndarray:
        for row, found in pairs:
            if hasattr(found, "x_cf"):
                explainer.recourse_region(row, found.x_cf, target, mode=setting)
        return np.array([[hasattr(found, "x_cf")] for _, found in pairs])

    return Method(widen, 1, prepare)
