from typing import Self

from typing_extensions import disjoint_base

from scfe._typing import Bools, Floats, Ints

def keys(rows_array: Ints, codes: Floats) -> Ints: ...

@disjoint_base
class HashTable:
    def __new__(cls, width: int) -> Self: ...
    def store(self, keys_array: Ints, values_array: Floats) -> None: ...
    def recall(self, keys_array: Ints) -> Floats: ...
    def unseen(self, keys_array: Ints) -> Ints: ...

def cheapest_moves(
    segments_array: Floats,
    starts: Ints,
    forced_array: Bools,
    needs: Floats,
    low_logs: Floats,
    high_logs: Floats,
    cap: int,
    interpolate: bool,
    n_bisections: int,
) -> tuple[Ints, Floats]: ...
