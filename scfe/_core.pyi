from collections.abc import Callable
from typing import Self

from typing_extensions import disjoint_base

from scfe._typing import Floats, Ints

SOURCE_DIGEST: str
INSTRUCTION_SETS: tuple[str, ...]

def max_threads() -> int: ...
def chosen_instruction_set() -> str: ...

@disjoint_base
class KernelTable:
    def __new__(cls, instruction_set: str, itemsize: int) -> Self: ...
    @property
    def lanes(self) -> int: ...
    def prox(
        self,
        name: str,
        z: object,
        lower: object,
        upper: object,
        out: object,
        power: int,
        size: float,
        max_changes: int,
        work: float,
        most_work: float,
        threads_for: Callable[[float], int],
    ) -> Floats | None: ...
    def nearest(
        self, queries: Floats, transposed: Floats, biases: Floats, out: Ints, threads: int
    ) -> None: ...
    def fma_peak(self, repeats: int) -> int: ...

@disjoint_base
class CompiledStage: ...

@disjoint_base
class NetworkStage(CompiledStage):
    def __init__(
        self,
        table: KernelTable,
        layers: tuple[tuple[Floats, Floats, Floats, int, float], ...],
        soft: bool,
        has_offsets: bool,
        curves: tuple[tuple[int, Floats, Floats], ...] = (),
    ) -> None: ...

@disjoint_base
class MixtureStage(CompiledStage):
    def __init__(
        self,
        table: KernelTable,
        form: str,
        centres: Floats,
        biases: Floats,
        precisions: Floats | float,
        transposed: Floats | None,
        first_self: int,
    ) -> None: ...

class GravityStage(CompiledStage):
    def __init__(self, table: KernelTable, width: int) -> None: ...

@disjoint_base
class ProblemData:
    def __init__(
        self,
        table: KernelTable,
        *,
        features: Ints,
        squared_costs: Floats,
        grids: Floats,
        hash_weights: Floats,
        positions: Floats,
        allowed: Floats,
        curvature: Floats,
        width: int,
        max_changes: int,
        power: int,
        penalty: float,
        radius: float | None,
        density_weight: float,
        floor: float | None,
        floor_clearance: float,
        unit: float,
    ) -> None: ...

@disjoint_base
class ProblemStage(CompiledStage):
    def __init__(
        self,
        problem: ProblemData,
        name: str,
        kind: int = 0,
        length: float = 1,
        overshoot: float = 0,
        momentum: float = 0,
        memory: float = 0,
        growth: float = 1,
        tolerance: float = 0,
    ) -> None: ...

@disjoint_base
class Tiles:
    def __new__(
        cls, table: KernelTable, layout: dict[str, int], memory: Floats, n_starts: int
    ) -> Self: ...
    def transfer(
        self, copies: tuple[tuple[int, Floats, Ints | None], ...], outward: bool
    ) -> None: ...
    def run(self, stages: tuple[CompiledStage, ...], only_active: bool, threads: int) -> None: ...
    def any_active(self) -> bool: ...
