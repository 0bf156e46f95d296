"""The training rows of each target: their density, and a few of them to start searches from."""

from __future__ import annotations

import warnings
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scfe._densities.base import SAMPLE_SIZE, BuiltInDensity, ClassDensity, DensityContext
from scfe._densities.custom import CustomDensity
from scfe._engine.settings import Settings
from scfe._goal import Goal, Range
from scfe._limits import MAX_DENSITY_CELLS
from scfe._memo import Memo
from scfe._tables.table import groups_of
from scfe._typing import Bools, Floats

_LEAST_TARGET_ROWS, _TARGET_ROWS = 8, 504  # kept of each target, for searches to start from
_REGRESSION_ROWS = 16 * SAMPLE_SIZE  # kept, since the Range comes only with the rows to explain
_MOST_KEPT_ROWS = 32 * SAMPLE_SIZE  # in the densities that are remembered for Ranges
_MOST_EXACT_RANGES = 16  # in a call with more, Ranges that hold much the same rows share a density
_STEPS_IN_RANGE = 4  # a shared density's ends are rounded to at most this fraction of its rows


class Population(NamedTuple):
    target_rows: Floats
    density: ClassDensity | None


def rows_needed(groups: NDArray[Any], has_classes: bool, settings: Settings, width: int) -> Bools:
    """Which training rows, of all in random order, the populations are made of."""
    if _takes_every_row(settings):
        return np.ones(len(groups), dtype=bool)
    if not has_classes:
        return np.arange(len(groups)) < _REGRESSION_ROWS
    most = _TARGET_ROWS if settings.density is None else SAMPLE_SIZE
    is_needed = np.zeros(len(groups), dtype=bool)
    for _, members in groups_of(groups):
        is_needed[members[: min(most, max(MAX_DENSITY_CELLS // width, _LEAST_TARGET_ROWS))]] = True
    return is_needed


def _takes_every_row(settings: Settings) -> bool:
    return getattr(settings.density, "exact", False) is True


class Populations:
    """`codes` are training rows in random order, so that any first ones are a fair sample.

    `groups` holds each one's class position, or its prediction for a regressor.
    """

    def __init__(
        self,
        codes: Floats,
        groups: NDArray[Any],
        classes: NDArray[Any] | None,
        settings: Settings,
        context: DensityContext,
    ) -> None:
        self._settings, self._context, self._classes = settings, context, classes
        self._exact = _takes_every_row(settings)
        self._known: list[Population] = []  # for each class
        self._by_ranks: dict[tuple[int, int], ClassDensity | None] = {}
        self._rows_by_range = Memo()  # a search keeps what it prepares for one array of them
        if classes is None:
            self._codes, self._values = codes, groups
            self._rising = np.argsort(self._values, kind="stable")
        else:
            for at in range(len(classes)):
                members = np.flatnonzero(groups == at)
                density = self._density(codes, members)
                self._known.append(Population(self._target_rows(codes, members), density))

    def without_density(self, settings: Settings) -> Populations:
        """The same rows, for settings that have no density."""
        other = copy(self)
        other._settings, other._by_ranks = settings, {}
        other._known = [population._replace(density=None) for population in self._known]
        return other

    @property
    def _affordable(self) -> int:
        return max(MAX_DENSITY_CELLS // self._context.embedding.width, 1)

    def _target_rows(self, codes: Floats, members: NDArray[Any]) -> Floats:
        count = min(_TARGET_ROWS, max(self._affordable // 16, _LEAST_TARGET_ROWS))
        return np.asarray(codes[members[:count]])

    def _density(self, codes: Floats, members: NDArray[Any]) -> ClassDensity | None:
        density = self._settings.density
        if density is None or not len(members):
            return None
        kept = members if self._exact else members[: min(SAMPLE_SIZE, self._affordable)]
        points = self._context.embedding.density_points(codes[kept])
        if isinstance(density, BuiltInDensity):
            return density._for_class(points, self._context)
        return CustomDensity(density, points, self._context)

    def of(self, goal: Goal, n_goals: int = 1) -> Population:
        """The population of one of a call's `n_goals` goals."""
        key = goal if isinstance(goal, Range) else int(goal.index)
        population = self._within(key, n_goals) if isinstance(key, Range) else self._known[key]
        if population.density is None and self._settings.density is not None:
            self._report_empty(key)
        return population

    def _within(self, goal: Range, n_goals: int) -> Population:
        inside = np.flatnonzero((goal.low <= self._values) & (self._values <= goal.high))
        start = int(np.count_nonzero(self._values < goal.low))
        ranks = start, start + len(inside)
        # A floor is a promise about the Range's own rows.
        is_exact = self._exact or self._settings.min_plausibility is not None
        if n_goals > _MOST_EXACT_RANGES and not is_exact:
            ranks = _rounded(*ranks, len(self._values))
        known = self._by_ranks  # it is replaced and never changed, so threads may share it
        if ranks not in known:
            density = self._density(self._codes, np.sort(self._rising[slice(*ranks)]))
            most = len(self._values) if self._exact else SAMPLE_SIZE
            if sum(min(stop - start, most) for start, stop in known) > _MOST_KEPT_ROWS:
                known = {}
            self._by_ranks = known = known | {ranks: density}
        target_rows = self._rows_by_range.get(goal, self._target_rows, self._codes, inside)
        return Population(target_rows, known[ranks])

    def _report_empty(self, key: int | Range) -> None:
        name = key if self._classes is None else self._classes.tolist()[key]
        fault = f"No training row belongs to the target {name!r}, so it has no density"
        if self._settings.min_plausibility is not None:
            raise ValueError(f"{fault} for min_plausibility. Fit on rows that include some.")
        warnings.warn(f"{fault}: its answers are the closest, typical or not.", stacklevel=2)


def _rounded(start: int, stop: int, n_rows: int) -> tuple[int, int]:
    """Ranks on a grid whose step is a power of two, so that similar spans become the same."""
    step = 1 << max(((stop - start) // _STEPS_IN_RANGE).bit_length() - 1, 0)
    last = n_rows if stop == n_rows else min(round(stop / step) * step, n_rows)
    return round(start / step) * step, last
