from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from typing_extensions import disjoint_base

from scfe._typing import Bools, Floats, Ints

@disjoint_base
class Run:
    def __new__(
        cls, groups: Sequence[Any], forced: Bools, max_changes: int, precision: np.dtype[Any]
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
def best_results(groups: Sequence[tuple[Floats, Floats]], count: int) -> tuple[Floats, Floats]: ...
def promising(
    results: tuple[Floats, Floats],
    rows_array: Ints,
    score_array: Floats,
    squared_costs: Floats,
    is_listed_array: Bools,
    gain: float,
) -> Bools: ...
def without_moves(best_array: Floats, count: int, and_all: bool) -> tuple[Floats, Bools, Bools]: ...
def single_moves(
    centre_array: Floats,
    steps_array: Floats,
    lower_array: Floats,
    upper_array: Floats,
    slopes_array: Floats,
    count: int,
) -> tuple[Floats, Bools, Bools]: ...
def shifted_on_grids(
    best_array: Floats,
    steps_array: Floats,
    lower_array: Floats,
    upper_array: Floats,
    held_array: Bools,
    count: int,
    share: float,
    on_grid: float,
) -> tuple[Floats, Bools, Bools]: ...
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
    own_array: Floats,
    unit_array: Floats,
    lower_array: Floats,
    upper_array: Floats,
) -> Floats: ...
def swapped(
    results: tuple[Floats, Floats],
    swaps_array: Floats,
    squared_costs: Floats,
    is_listed_array: Bools,
    gain: float,
    count: int,
) -> tuple[Floats, Bools, Bools]: ...
def newcomers(
    results: tuple[Floats, Floats],
    earlier: tuple[Floats, Floats],
    squared_costs: Floats,
    is_listed_array: Bools,
    gain: float,
) -> Bools | None: ...
def moves(
    delta_array: Floats,
    own_array: Floats,
    unit_array: Floats,
    lower_array: Floats,
    upper_array: Floats,
    is_single: bool,
) -> tuple[Ints, Ints, Floats]: ...
