"""Pipelines on the generated loans, and applicants whom they refuse."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

import scfe
from bench.peers.cases import catalogue, fit_briefly, loans
from bench.peers.frames import to_frame

KINDS = {"linear": "Linear", "mlp": "Network", "boosting": "Booster"}


class Lender(NamedTuple):
    model: Any
    X: pd.DataFrame
    y: np.ndarray

    @classmethod
    def train(cls, kind: str) -> Lender:
        case, model = catalogue(None, None)[f"loans-{kind}"](None)
        return cls(model, to_frame(case, case.train), case.labels)

    def refused(self, n_rows: int) -> pd.DataFrame:
        """New applicants, all different."""
        rows = loans(4 * n_rows).X
        return rows[self.model.predict(rows) == 0].head(n_rows)

    def refit(self, seed: int) -> Any:
        """The same Pipeline from another seed, on a bootstrap sample of the training rows."""
        rows = np.random.default_rng(seed).integers(len(self.X), size=len(self.X))
        model = clone(self.model).set_params(classify__random_state=seed)
        return fit_briefly(model, self.X.iloc[rows], self.y[rows])

    def explainer(self, **options: Any) -> scfe.Explainer:
        return scfe.Explainer(self.model, infer=False, n_threads=1, **options).fit(self.X, self.y)
