from typing import Any, Self

from typing_extensions import disjoint_base

from scfe._rules.box import ChoiceList, Grid
from scfe._typing import Bools, Floats, Ints

def short(values: Floats, error: Floats | float = 0.0) -> Floats: ...
def rounded(
    values: Floats, numerator: Any, denominator: Any, bits: Any, direction: Any
) -> Floats: ...
def nearest_listed(choices: Floats, values: Floats, direction: Any = 0) -> Floats: ...

@disjoint_base
class LegalValues:
    def __new__(cls, grid: Grid, choice_list: ChoiceList) -> Self: ...
    def snap(
        self,
        lower_array: Floats,
        upper_array: Floats,
        features_array: Ints,
        rows_array: Ints,
        values: Floats,
        direction: Any,
    ) -> Floats: ...
    def with_short_decimals(
        self,
        old_codes: Floats,
        new_codes: Floats,
        lower_array: Floats,
        upper_array: Floats,
        precision_array: Ints,
        most_growth: float,
    ) -> Floats: ...

@disjoint_base
class CellRules:
    def __new__(cls, values: LegalValues, limits: Floats, steps: Floats) -> Self: ...
    def widest(self) -> Floats: ...
    def ends(self, codes: Floats) -> tuple[Floats, Floats]: ...
    def close(
        self, codes: Floats, lower_array: Floats, upper_array: Floats
    ) -> tuple[Bools, Bools, Floats]: ...
    def check(self, old_codes: Floats, new_codes: Floats) -> tuple[Bools, Floats]: ...

def obstacles(
    movable_array: Bools, forced_array: Bools, fillable_array: Bools, max_changes: int, labels: Ints
) -> Ints: ...
