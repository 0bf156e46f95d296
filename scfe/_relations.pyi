from collections.abc import Sequence
from typing import Self

from typing_extensions import disjoint_base

from scfe._problem.task import Task
from scfe._rules.box import ChoiceList
from scfe._rules.rule import Column
from scfe._search.exact.blocks import RelatedBlock
from scfe._search.exact.menus import MenuSize, Options, Window
from scfe._search.separable import SeparableCosts
from scfe._typing import Bools, Floats, Ints

@disjoint_base
class Memory: ...

def held(column: Column, values: Floats) -> Floats: ...

@disjoint_base
class Formula:
    def __new__(
        cls,
        steps: Ints,
        numbers: Floats,
        features: Ints,
        always: bool = False,
        column: Column | None = None,
    ) -> Self: ...
    def values(self, old: Floats, new: Floats) -> Floats: ...
    def reads_missing(self, old: Floats, new: Floats) -> Bools: ...
    def fails(self, old: Floats, new: Floats) -> Bools: ...
    def broken(self, old: Floats, new: Floats) -> Bools: ...
    def holds(self, old: Floats, low: Floats, high: Floats) -> Bools: ...
    def span(self, old: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]: ...
    def follow(self, old: Floats, new: Floats) -> tuple[Floats, Bools]: ...
    def enter_span(self, old: Floats, low_codes: Floats, high_codes: Floats) -> None: ...

def option_totals(
    task: Task,
    given_costs: SeparableCosts,
    options: Options,
    marks_array: Ints,
    is_kind_array: Bools,
) -> tuple[Floats, Floats, Ints, Ints]: ...
def row_costs(task: Task, given_costs: SeparableCosts, new_codes: Floats) -> Floats: ...

@disjoint_base
class MenuBuilder:
    def __new__(cls, related: Sequence[RelatedBlock], block_of: Ints, n_blocks: int) -> Self: ...
    def build(
        self,
        task: Task,
        costs: SeparableCosts,
        room: Floats,
        window: Window,
        size: MenuSize,
        lists: ChoiceList,
        thresholds: ChoiceList,
        rises: Floats | None,
        needs_more: Bools,
        gaps: Floats,
    ) -> tuple[tuple[Ints, Ints, Ints, Ints, Floats], Bools, Bools]: ...
