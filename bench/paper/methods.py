"""Each method, fitted to a case. The baselines choose their weights on training rows."""

from __future__ import annotations

import time
from itertools import product
from typing import Any, NamedTuple

import numpy as np

import scfe
from bench.paper.cases import AS_PUBLISHED, Case, Effort, Rows
from scfe.baselines import CEM, DCFE

SCFE = ("KDE", "GMM", "k-NN")
BASELINES = ("DCFE", "CEM", "CEM, one way")


class Measured(NamedTuple):
    result: scfe.Explanations
    figures: dict[str, float]  # those of `Scores.summary`, and `lof_median`
    seconds: float


def measure(explainer: scfe.Explainer, case: Case, rows: Rows) -> Measured:
    start = time.perf_counter()
    result = explainer.explain(rows.X, rows.target)
    seconds = time.perf_counter() - start
    scores = case.evaluator.score(rows.X, result.counterfactuals, rows.target)
    median = float(np.median(scores.lof[scores.valid])) if scores.valid.any() else np.nan
    return Measured(result, scores.summary() | {"lof_median": median}, seconds)


class Methods:
    """Fits each method once for each case."""

    def __init__(self, effort: Effort) -> None:
        self.effort = effort
        self._fitted: dict[tuple[int, str], scfe.Explainer] = {}

    def fitted(self, case: Case, method: str) -> scfe.Explainer:
        key = id(case), method  # cases are cached, so they outlive this
        if key not in self._fitted:
            make = self._tuned if method in BASELINES else _scfe
            self._fitted[key] = make(case, method)
        return self._fitted[key]

    def baseline(self, case: Case, method: str, **weights: float) -> scfe.Explainer:
        options: dict[str, Any] = {"one_way": True} if method == "CEM, one way" else {}
        rounds, steps = self.effort.digit_hinge if case.name == "MNIST" else self.effort.hinge
        options |= {"n_rounds": rounds, "n_steps": steps}
        kind = DCFE if method == "DCFE" else CEM
        return kind(case.model, **case.options, **options, **weights).fit(case.X, case.y)

    def _tuned(self, case: Case, method: str) -> scfe.Explainer:
        """The weights with the most valid answers, and then the least ℓ2 × ℓ0 × LOF."""

        def rank(explainer: scfe.Explainer) -> tuple[float, float]:
            figures = measure(explainer, case, case.tuning).figures
            return -figures["validity"], figures["l2"] * figures["l0"] * figures["lof"]

        l1_weights, pulls = self.effort.l1_weights, self.effort.pulls
        if case.name == "MNIST":  # a smaller grid, since each try is dear
            l1_weights, pulls = self.effort.digit_l1_weights, (0.5,)
        grid = [{"l1_weight": weight} for weight in l1_weights]
        if method == "DCFE":
            grid = [point | {"density_weight": pull} for point, pull in product(grid, pulls)]
        return min((self.baseline(case, method, **point) for point in grid), key=rank)


def _scfe(case: Case, method: str) -> scfe.Explainer:
    densities = {
        "KDE": "kde",
        "GMM": scfe.GMM(case.n_components),
        "k-NN": "knn",
        "No density": None,
    }
    options = {"max_changes": case.max_changes, "density": densities[method], **AS_PUBLISHED}
    return scfe.Explainer(case.model, **case.options, **options).fit(case.X, case.y)
