"""A density that is fitted to one target class, as the searches use it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from scfe._densities.mixture import Mixture
from scfe._features.embedding import Embedding
from scfe._kernels.block import Block, Stage
from scfe._typing import Floats

SAMPLE_SIZE = 8192  # rows of a class that stand for a larger one

# Fills in one term of a step: by a compiled stage to run, or in Python, returning no stage.
Term = Callable[[Block], list[Stage]]


class DensityContext(NamedTuple):
    """What a density may know of the whole training set."""

    embedding: Embedding
    unit: float  # the root of the mean feature variance, in scaled units
    seed: int


class ClassDensity(ABC):
    """q̂ on the points of an `Embedding`."""

    natural_weight: float  # the default τ
    curvature: Floats  # for each coordinate, a bound on how fast q̂ can bend down
    ceiling: float = math.inf
    mixture: Mixture | None = None
    reference: Floats | None = None  # q̂ on the class's rows, sorted; None if it is no density

    @abstractmethod
    def log_density(self, points: Floats, factual_codes: Floats) -> Floats:
        """q̂ at each point, in float64."""

    @abstractmethod
    def term(self, dtype: DTypeLike, *, exact: bool) -> Term:
        """What fills a block's `height` and `height_grad`. Unless `exact`, a summary may."""

    def work(self, *, exact: bool) -> int:
        """About how many vector operations that term takes on each tile."""
        return 0

    def centres(self, factual_codes: Floats) -> Floats:
        """What each row's `centre` field must hold."""
        return np.empty((len(factual_codes), 0))

    def floor(self, quantile: float) -> float:
        assert self.reference is not None
        return float(np.quantile(self.reference, quantile))

    def plausibility(self, heights: Floats) -> Floats:
        """The inverse of `floor`."""
        assert self.reference is not None
        return np.interp(heights, self.reference, np.linspace(0, 1, len(self.reference)))


class MixtureDensity(ClassDensity):
    """A KDE or a GMM. `guide` is a cheaper mixture that may steer the search in its place."""

    mixture: Mixture

    def __init__(self, mixture: Mixture, guide: Mixture, reference: Floats, weight: float) -> None:
        self.mixture, self._guide, self.reference = mixture, guide, np.sort(reference)
        self.natural_weight, self.curvature = weight, mixture.curvature()
        self.ceiling = mixture.ceiling

    def log_density(self, points: Floats, factual_codes: Floats) -> Floats:
        return self.mixture.evaluate(points, threads=1)[0]

    def term(self, dtype: DTypeLike, *, exact: bool) -> Term:
        stages = [(self.mixture if exact else self._guide).stage(dtype)]
        return lambda _: stages

    def work(self, *, exact: bool) -> int:
        return (self.mixture if exact else self._guide).work
