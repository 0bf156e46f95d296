"""Features as the solver's variables, and codes as its δ."""

from __future__ import annotations

import numpy as np

from scfe import _starts
from scfe._features.embedding import Embedding
from scfe._rules.box import Box, Domain
from scfe._solver.problem import ON_GRID, Batch, Variables
from scfe._typing import Floats


class Axes:
    """A category, an ordinal and a number with allowed values each become a listed variable."""

    def __init__(self, embedding: Embedding, domain: Domain) -> None:
        levels = {
            j: choices if embedding.is_number[j] else np.arange(embedding.n_levels[j], dtype=float)
            for j, choices in sorted(domain.choices.items())
        }
        self._listed_numbers = {j: codes for j, codes in levels.items() if embedding.is_number[j]}
        is_listed = domain.choice_list.is_listed
        n_levels = np.zeros(len(is_listed), np.int64)
        n_levels[is_listed] = [len(codes) for codes in levels.values()]
        self._first_level = np.cumsum(n_levels) - n_levels
        self._level_codes = np.concatenate([np.empty(0), *levels.values()])
        owners = np.arange(len(is_listed)).repeat(n_levels)
        allowed = [np.isin(codes, domain.choices[j]) for j, codes in levels.items()]
        self.variables = Variables(
            width=embedding.width,
            density_width=embedding.density_width,
            coordinate=embedding.coordinate,
            first_slot=embedding.first_slot,
            grid=domain.step / embedding.scale,
            unit=np.where(is_listed, 1, embedding.scale),
            n_levels=n_levels,
            positions=(self._level_codes - embedding.centre[owners]) / embedding.scale[owners],
            allowed=np.concatenate([np.empty(0, bool), *allowed]),
        )

    def values(self, codes: Floats) -> Floats:
        """Rows in which each listed number has become its level, as other listed features are."""
        if not self._listed_numbers:
            return codes
        values = codes.copy()
        for j, levels in self._listed_numbers.items():
            below = levels.searchsorted(codes[:, j], "left")
            not_above = levels.searchsorted(codes[:, j], "right")
            values[:, j] = (below + not_above - 1) / 2
        return values

    def in_deltas(self, box: Box, values: Floats) -> tuple[Floats, Floats, Floats]:
        """The `lower`, `upper` and `anchors` of a `Batch` with these `values`."""
        lower, upper, variables = self.values(box.lower), self.values(box.upper), self.variables
        return _starts.in_deltas(
            values, lower, upper, variables.unit, box.step, variables.is_listed, ON_GRID
        )

    def moved(
        self, codes: Floats, box: Box, batch: Batch, delta: Floats, is_single: bool
    ) -> Floats:
        """The rows after `delta`, which may be from float32, in values that their columns hold."""
        variables = self.variables
        rows, features, new = _starts.moves(
            delta, box.own, variables.unit, batch.lower, batch.upper, is_single
        )
        if variables.n_listed:
            at = variables.is_listed[features].nonzero()[0]
            cells = rows[at], features[at]
            levels = np.rint(delta[cells] + batch.anchors[cells]).astype(int)
            new[at] = self._level_codes[self._first_level[features[at]] + levels]
        moved = codes.copy()
        moved[rows, features] = box.snap(features, rows, new)
        return moved
