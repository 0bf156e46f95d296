"""How a density responds to one change of a row."""

from __future__ import annotations

import numpy as np

from scfe._densities.mixture import Mixture
from scfe._features.embedding import SLOT
from scfe._problem.task import Task
from scfe._search.trees.moves import Moves
from scfe._typing import Bools, Floats, Ints

_REACH = 1.0  # of the two probes on a number, in scaled units
_MOST_PROBES = 48  # on the choices of one feature
_COORDINATES_AT_ONCE = 100_000
_USUAL_PRECISIONS = (1e-6, 16.0)  # for which float32 is enough


def survey(task: Task, centres: Floats) -> Terrain:
    """The terrain of the task's density around one row of codes for each of its rows."""
    mixture = getattr(task.objective.density, "mixture", None)
    low, high = _USUAL_PRECISIONS
    if mixture and isinstance(mixture.precisions, float) and low < mixture.precisions < high:
        return _KernelTerrain(task, centres, mixture)
    return Terrain(task, centres)


class Terrain:
    """Any density, measured by probes around each row's centre."""

    def __init__(self, task: Task, centres: Floats) -> None:
        self._task, self._centres = task, centres
        self._embedding = task.objective.embedding
        self._points = self._embedding.density_points(centres)
        self._heights = self._height(self._points, task.codes)

    def _height(self, points: Floats, old: Floats) -> Floats:
        density = self._task.objective.density
        assert density is not None
        return np.asarray(density.log_density(points, old))

    def _moved(self, rows: Ints, features: Ints, codes: Floats) -> Floats:
        """The centres' points, each with one feature changed. An ordinal may fall between ranks."""
        embedding, points = self._embedding, self._points[rows]
        at = np.flatnonzero(~embedding.is_category[features])
        scaled = (codes[at] - embedding.centre[features[at]]) / embedding.scale[features[at]]
        points[at, embedding.coordinate[features[at]]] = scaled
        for levels, height in ((self._centres[rows, features], 0.0), (codes, SLOT)):
            at = np.flatnonzero(embedding.is_category[features] & (levels >= 0))
            points[at, embedding.first_slot[features[at]] + levels[at].astype(np.intp)] = height
        return points

    def _gains(self, features: Ints, codes: Floats) -> Floats:
        """q̂'s rise when column j of `codes` replaces feature j of `features`, where it may."""
        gains = np.zeros(codes.shape)
        probed = self._task.box.movable[:, features] & (codes != self._centres[:, features])
        all_rows, all_columns = np.nonzero(probed)
        size = max(1, _COORDINATES_AT_ONCE // self._embedding.width)
        for start in range(0, len(all_rows), size):
            if self._task.overdue:
                break
            rows, columns = all_rows[start : start + size], all_columns[start : start + size]
            trials = self._moved(rows, features[columns], codes[rows, columns])
            with np.errstate(invalid="ignore"):
                rises = self._height(trials, self._task.codes[rows]) - self._heights[rows]
            gains[rows, columns] = np.nan_to_num(rises, nan=0).clip(-1e12, 1e12)
        return gains

    def parabolas(self, features: Ints) -> tuple[Floats, Floats]:
        """q̂'s rise as curvature·δ² + slope·δ, with δ from the row itself. It never curves up."""
        scale, centres = self._embedding.scale[features], self._centres[:, features]
        ends = np.hstack([centres + _REACH * scale, centres - _REACH * scale])
        up, down = np.hsplit(self._gains(np.tile(features, 2), ends), 2)
        curvature = np.minimum((up + down) / (2 * _REACH**2), 0)
        shift = np.nan_to_num((centres - self._task.codes[:, features]) / scale)
        return curvature, (up - down) / (2 * _REACH) - 2 * curvature * shift

    def level_gains(self, moves: Moves) -> Floats:
        """q̂'s rise for each choice of a category, from the row's own level."""
        features, gains = moves.choice_feature, np.zeros((len(moves.codes), len(moves.choice_code)))
        categories = np.flatnonzero(self._embedding.is_category)
        probed = np.flatnonzero(self._embedding.is_category[features] & self._is_common(moves))
        codes = np.broadcast_to(moves.choice_code[probed], (len(gains), len(probed)))
        gains[:, probed] = self._gains(features[probed], codes)
        for feature in categories[np.diff(moves.choice_start)[categories] > _MOST_PROBES]:
            rare = np.setdiff1d(np.flatnonzero(features == feature), probed)
            gains[:, rare] = gains[:, features == feature].min(axis=1, keepdims=True)
        staying = np.zeros(moves.codes.shape)
        staying[:, categories] = self._gains(categories, moves.codes[:, categories])
        return np.asarray(gains - staying[:, features])

    def _is_common(self, moves: Moves) -> Bools:
        """Which choices are among those that the target's rows hold most often."""
        common = np.ones(len(moves.choice_code), dtype=bool)
        for feature in np.flatnonzero(np.diff(moves.choice_start) > _MOST_PROBES):
            start, end = moves.choice_start[feature : feature + 2]
            counts = (self._task.target_rows[:, feature, None] == moves.choice_code[start:end]).sum(
                0
            )
            common[start + np.argsort(-counts, kind="stable")[_MOST_PROBES:]] = False
        return common


class _KernelTerrain(Terrain):
    """A KDE, whose gradient gives the effect of every change of level at once."""

    def __init__(self, task: Task, centres: Floats, mixture: Mixture) -> None:
        self._mixture = mixture
        super().__init__(task, centres)

    def _height(self, points: Floats, old: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return self._mixture.evaluate(points.astype(np.float32), threads=1)[0].astype(float)

    def level_gains(self, moves: Moves) -> Floats:
        embedding, features = self._embedding, moves.choice_feature
        gains = np.zeros((len(moves.codes), len(features)))
        choices = np.flatnonzero(embedding.is_category[features])
        if not len(choices):
            return gains
        features, precision = features[choices], float(self._mixture.precisions)
        # The gradient points to the kernels' weighted mean, whose slots hold each level's share.
        mean = self._points + self._mixture.evaluate(self._points, threads=1)[1] / precision
        shares, held = np.nan_to_num(mean / SLOT).clip(0, 1), self._centres[:, features]

        def share(levels: Floats) -> Floats:
            slots = embedding.first_slot[features] + np.fmax(levels, 0).astype(np.intp)
            return np.where(levels >= 0, np.take_along_axis(shares, slots, axis=1), 0.0)

        def rise(levels: Floats) -> Floats:
            """Kernels of the new level come 1 nearer in squared distance, and the old recede."""
            factor = share(levels) * np.expm1(precision / 2) + share(held) * np.expm1(
                -precision / 2
            )
            filled = (levels >= 0).astype(float) - (held >= 0)
            rises = np.log1p(factor) - precision / 4 * filled
            return np.asarray(np.where(levels == held, 0, rises))

        levels = np.broadcast_to(moves.choice_code[choices], held.shape)
        gains[:, choices] = rise(levels) - rise(moves.codes[:, features])
        return gains
