"""The training rows of each target: their density, and a few of them to start searches from."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scfe._densities.base import SAMPLE_SIZE, BuiltInDensity, ClassDensity, DensityContext
from scfe._densities.custom import CustomDensity
from scfe._engine.settings import Settings
from scfe._goal import Goal, Range
from scfe._limits import MAX_DENSITY_CELLS
from scfe._typing import Floats

_TARGET_ROWS = 504  # kept of each target, for searches to start from
_REGRESSION_ROWS = 16 * SAMPLE_SIZE  # kept, since the Range comes only with the rows to explain
_MOST_RANGES = 32


class Population(NamedTuple):
    target_rows: Floats
    density: ClassDensity | None


class Populations:
    """`groups` holds each training row's class position, or its prediction for a regressor."""

    def __init__(
        self,
        codes: Floats,
        groups: NDArray[Any],
        classes: NDArray[Any] | None,
        settings: Settings,
        context: DensityContext,
    ) -> None:
        self._settings, self._context, self._classes = settings, context, classes
        self._exact = getattr(settings.density, "exact", False) is True
        # In random order, any first rows are a fair sample.
        order = np.random.default_rng(context.seed).permutation(len(codes))
        self._known: dict[int | Range, Population] = {}
        if classes is None:
            order = order if self._exact else order[:_REGRESSION_ROWS]
            self._codes, self._values = codes[order], groups[order]
        else:
            shuffled = groups[order]
            for at in range(len(classes)):
                self._known[at] = self._population(codes, order[shuffled == at])

    def _population(self, codes: Floats, members: NDArray[Any]) -> Population:
        density, embedding = self._settings.density, self._context.embedding
        affordable = max(MAX_DENSITY_CELLS // embedding.width, 1)
        target_rows = codes[members[: min(_TARGET_ROWS, max(affordable // 16, 8))]]
        if density is None or not len(members):
            return Population(target_rows, None)
        kept = members if self._exact else members[: min(SAMPLE_SIZE, affordable)]
        points = embedding.density_points(codes[kept])
        if isinstance(density, BuiltInDensity):
            return Population(target_rows, density._for_class(points, self._context))
        return Population(target_rows, CustomDensity(density, points, self._context))

    def of(self, goal: Goal) -> Population:
        key = goal if isinstance(goal, Range) else int(goal.index)
        population = self._known.get(key)
        if population is None:
            assert isinstance(key, Range)
            inside = np.flatnonzero((key.low <= self._values) & (self._values <= key.high))
            population = self._population(self._codes, inside)
            known = self._known if len(self._known) < _MOST_RANGES else {}
            self._known = known | {key: population}
        if population.density is None and self._settings.density is not None:
            self._report_empty(key)
        return population

    def _report_empty(self, key: int | Range) -> None:
        name = key if self._classes is None else self._classes.tolist()[key]
        fault = f"No training row belongs to the target {name!r}, so it has no density"
        if self._settings.min_plausibility is not None:
            raise ValueError(f"{fault} for min_plausibility. Fit on rows that include some.")
        warnings.warn(f"{fault}: its answers are the closest, typical or not.", stacklevel=2)
