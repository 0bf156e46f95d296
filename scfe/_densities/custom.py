"""A density of the user's own."""

from __future__ import annotations

from abc import abstractmethod
from copy import deepcopy
from typing import Any, Protocol, runtime_checkable

import numpy as np

from scfe._densities.base import SAMPLE_SIZE, ClassDensity, DensityContext
from scfe._solver.arrays import values_and_gradients
from scfe._solver.terms import NATURAL_WEIGHT, CallbackDensity, Term, greatest_curvature
from scfe._typing import Floats

_PROBES = 256  # rows at which the curvature is measured: more is safer, and slows `fit`


@runtime_checkable
class Density(Protocol):
    """A measure of how typical a row is, in scaled units. It is copied for each class."""

    def fit(self, rows: Floats) -> Any:
        """Learn from one class's rows, of shape (n, d)."""

    def value_and_grad(self, X: Floats) -> tuple[Floats, Floats]:
        """The value (n,) and the gradient (n, d) at each row. Higher is more typical."""


class PythonDensity(ClassDensity):
    """A q̂ that the solver has to call back for."""

    @abstractmethod
    def _evaluate(self, points: Floats) -> tuple[Floats, Floats]:
        """Its values and gradients."""

    def log_density(self, points: Floats, factual_codes: Floats) -> Floats:
        return self._evaluate(points)[0] if len(points) else np.empty(0)

    def term(self, *, exact: bool) -> Term:
        return CallbackDensity(lambda points, _: self._evaluate(points))


class CustomDensity(PythonDensity):
    """Calls the user's density on scaled but uncentred rows, and estimates its curvature.

    q̂ is the user's value, shifted and scaled to vary as a log density does. The searches'
    tolerances then mean the same, whatever units that value has.
    """

    def __init__(self, density: Density, points: Floats, context: DensityContext) -> None:
        embedding = context.embedding
        self._shift = np.zeros(embedding.density_width)
        self._shift[: embedding.n_ranked] = (embedding.centre / embedding.scale)[
            ~embedding.is_category
        ]
        self._density = deepcopy(density)
        self._density.fit(points + self._shift)
        self._level = 0.0
        values, slopes = self._evaluate(points[:SAMPLE_SIZE])
        curvature = greatest_curvature(
            lambda at: self._evaluate(at)[1], points[:_PROBES], context.unit, context.seed
        )
        slope = float(np.median(np.abs(slopes).max(axis=1)))
        scale = max(curvature * context.unit**2, slope * context.unit) or float(np.ptp(values))
        self._level, self.scale = float(np.median(values)), scale or 1.0
        self.reference = np.sort((values - self._level) / self.scale)
        curvature = curvature / self.scale or 1 / context.unit**2
        self.curvature = np.full(points.shape[1], curvature)
        self.natural_weight = NATURAL_WEIGHT / curvature

    def _evaluate(self, points: Floats) -> tuple[Floats, Floats]:
        result = self._density.value_and_grad(points + self._shift)
        name = f"{type(self._density).__name__}.value_and_grad"
        value, gradient = values_and_gradients(name, result, points.shape)
        if not (np.isfinite(value).all() and np.isfinite(gradient).all()):
            raise ValueError(f"{name} returned NaN or infinity. Work with logarithms throughout.")
        return (value - self._level) / self.scale, gradient / self.scale
