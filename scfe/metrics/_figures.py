"""What an `Evaluator` returns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from scfe._typing import Bools, Floats


@dataclass(frozen=True, eq=False)
class Scores:
    """One figure for each row, as `Evaluator.score` returns them.

    Attributes
    ----------
    valid : array of bool
        Whether the model gives the counterfactual its target. Constraints play no part in this.
    l2 : array of float
        The distance in scaled units, without costs. A change of category counts 1.
    l0 : array of float
        The number of changed features.
    lof : array of float
        The local outlier factor among the target's training rows. About 1 is typical.
    violations : array of float
        The number of features that break a constraint.

    All but `valid` are NaN for a row that is not valid.
    """

    valid: Bools
    l2: Floats
    l0: Floats
    lof: Floats
    violations: Floats

    def summary(self) -> dict[str, float]:
        """`validity`, as a share of all rows, and each other figure's mean over the valid ones.

        Each has its standard deviation (ddof 0) beside it, under a name such as `l2_std`.
        """
        figures = {name: getattr(self, name) for name in ("l2", "l0", "lof", "violations")}
        return _means({"validity": self.valid.astype(np.float64), **figures})


@dataclass(frozen=True, eq=False)
class Stability:
    """How answers respond to one size of input shift, as `Evaluator.stability` returns it.

    Attributes
    ----------
    size : float
        The shift that was asked for.
    shift : array of float
        How far each row really moved, after rounding and clipping to the training range.
    distance : array of float
        The distance between each row's old and new counterfactual. NaN unless both are valid.
    """

    size: float
    shift: Floats
    distance: Floats

    def summary(self) -> dict[str, float]:
        """`size`, the share of rows `compared`, and means and deviations as in `Scores.summary`."""
        compared = ~np.isnan(self.distance)
        figures = {"compared": compared * 1.0, "shift": self.shift, "distance": self.distance}
        return {"size": self.size, **_means(figures)}


def _means(figures: dict[str, Floats]) -> dict[str, float]:
    means = {}
    for name, values in figures.items():
        known = values[~np.isnan(values)]
        means[name] = float(known.mean()) if len(known) else np.nan
        means[f"{name}_std"] = float(known.std()) if len(known) else np.nan
    return means
