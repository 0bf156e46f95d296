"""The work list's entries: which rows to search or check, and under which limits."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Final, NamedTuple

import numpy as np

from scfe._rows import take
from scfe._typing import Bools, Floats, Ints


class Kind:
    """What a job does. These are ints, which NumPy compares several times as fast as enums."""

    SEARCH: Final = 0
    FILL: Final = 1  # check the row with missing cells at their medians, and no other change
    SHORTEN: Final = 2  # check `start`, which is the row's answer without its needless changes
    IMPROVE: Final = 3  # search near `start`
    PROVE: Final = 4  # seek a lower bound that proves `start` to be the best


class Fill:
    """What a job does with a missing cell."""

    EMPTY: Final = 0
    MEDIAN: Final = 1
    MOVED: Final = 2  # it starts at the median, and must move on


class Jobs(NamedTuple):
    """One entry a job. Rows rise, and repeat only among jobs that fill cells."""

    rows: Ints

    # Jobs that agree in these are run together.
    kind: Ints
    search: Ints  # a position in the plan's searches
    is_robust: Bools  # whether it asks for what `Robust` does, or for the model's decision alone
    tolerance: Floats  # that the search allows for. The judge always asks for the whole of it
    cap: Ints  # on changes
    on_grid: Bools  # whether numbers keep to their columns' decimals
    calls: Floats  # the most rows to send a black box, or infinity for its own choice
    effort: Floats
    is_draft: Bools  # whether the form judges its answer, in the model's place
    is_unrounded: Bools  # if so, it only checks `start`: a search's answer that rounding spoilt

    frozen: Bools  # (n, d): the features that it may not move
    fill: Ints | None  # (n, d), if the constraints let any cell be filled
    start: Floats  # (n, d)
    clearance: Floats  # as in `Requirement`

    # What the jobs before it have shown.
    failed_cap: Ints  # the highest cap that gave no answer
    n_tries: Ints  # of this search, at other clearances
    follows_refusal: Bools  # the model has refused an answer that a search called valid
    bracket: Any  # on the clearance, for a form that is only close to its model: see `Guide`

    def but(self, **columns: Any) -> Jobs:
        """The same jobs with other values in some columns. One value serves all jobs."""
        changed = {}
        for name, values in columns.items():
            changed[name] = np.empty_like(getattr(self, name))
            changed[name][...] = values
        return self._replace(**changed)

    def where(self, chosen: Bools | Ints) -> Jobs:
        return take(self, chosen)

    @property
    def n_filled(self) -> Ints:
        if self.fill is None:
            return np.zeros(len(self.rows), dtype=np.int64)
        return np.count_nonzero(self.fill, axis=1)  # type: ignore[no-any-return]

    def batches(self) -> Iterator[Jobs]:
        """The jobs, in groups that one call of a search can take."""
        if len(self.rows) == 1:
            yield self
            return
        shared = [self.kind, self.search, self.is_robust, self.tolerance, self.cap, self.on_grid]
        shared += [self.calls, self.effort, self.is_draft, self.is_unrounded]
        if self.fill is not None:
            shared += [self.n_filled, np.count_nonzero(self.fill == Fill.MEDIAN, axis=1)]
        settings, is_left = np.array(shared), np.ones(len(self.rows), dtype=bool)
        while is_left.any():
            first = is_left.argmax()
            is_alike = (settings == settings[:, [first]]).all(axis=0)
            yield self if is_alike.all() else self.where(is_alike)
            is_left &= ~is_alike
