from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from typing_extensions import disjoint_base

from scfe._solver.problem import Batch
from scfe._typing import Bools, Floats, Ints

_Results = tuple[Floats, Floats]
_Starts = tuple[Floats, Bools, Bools]

@disjoint_base
class Run:
    def __new__(
        cls,
        groups: Sequence[Any],
        forced: Bools,
        any_forced: bool,
        max_changes: int,
        precision: np.dtype[Any],
    ) -> Self: ...
    @property
    def delta(self) -> Floats: ...
    @property
    def ranks(self) -> Floats: ...
    def parts(self, size: int) -> list[tuple[Ints, Floats, Floats, Ints]]: ...
    def finish(self, best: Floats, score: Floats) -> None: ...

def side_by_side(matrices: Sequence[Floats | Bools], precision: np.dtype[Any]) -> Floats: ...
def are_within(
    own_array: Floats,
    lower_array: Floats,
    upper_array: Floats,
    forced_array: Bools,
    centres: Floats,
    reaches: Floats,
    share: float,
) -> Bools: ...
def best_results(groups: Sequence[_Results], count: int) -> _Results: ...
def promising(given: _Results, rows_array: Ints, score_array: Floats, gain: float) -> Bools: ...
def without_moves(given: _Results, count: int, and_all: bool) -> _Starts: ...
def single_moves(
    centre_array: Floats,
    steps_array: Floats,
    lower_array: Floats,
    upper_array: Floats,
    slopes_array: Floats,
    count: int,
) -> _Starts: ...
def shifted_on_grids(
    best_array: Floats,
    steps_array: Floats,
    lower_array: Floats,
    upper_array: Floats,
    held_array: Bools,
    count: int,
    share: float,
    on_grid: float,
) -> _Starts: ...
def in_deltas(
    own_array: Floats,
    lower_array: Floats,
    upper_array: Floats,
    unit_array: Floats,
    step_array: Floats,
    listed: Bools,
    on_grid: float,
) -> tuple[Floats, Floats, Floats]: ...
def towards(
    ends_array: Floats,
    picks_array: Ints,
    rows_array: Ints,
    batch: Batch,
    unit_array: Floats,
    precision: np.dtype[Any],
) -> Floats: ...
def swapped(
    given: _Results, swaps_array: Floats, is_listed_array: Bools, gain: float, count: int
) -> _Starts: ...
def newcomers(given: _Results, earlier_results: _Results, gain: float) -> Bools: ...
def moves(
    delta_array: Floats,
    own_array: Floats,
    unit_array: Floats,
    lower_array: Floats,
    upper_array: Floats,
    is_single: bool,
) -> tuple[Ints, Ints, Floats]: ...
