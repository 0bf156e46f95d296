from collections.abc import Callable
from typing import Self

from typing_extensions import disjoint_base

from scfe._solver.tiles import TileFormat
from scfe._typing import Floats, Ints

SOURCE_DIGEST: str
KDE_ROWS_PANEL: int
SWAPS_DROPPED: int
SWAPS_KEPT: int
SWAPS_SIZE: int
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
    def project_groups(
        self,
        z: Floats,
        weights: Floats,
        lower: Floats,
        upper: Floats,
        groups: Ints,
        out: Floats,
        power: int,
        max_changes: int,
        work: float,
        most_work: float,
        threads_for: Callable[[float], int],
    ) -> None: ...
    def nearest(
        self, queries: Floats, transposed: Floats, biases: Floats, out: Ints, threads: int
    ) -> None: ...
    def fma_peak(self, repeats: int) -> int: ...

@disjoint_base
class KdeRows:
    def __new__(
        cls,
        table: KernelTable,
        numbers: Floats,
        slots: Floats,
        norms: Floats,
        first_slot: Ints,
        precision: float,
    ) -> Self: ...
    def evaluate(
        self,
        points: Floats,
        values: Floats,
        shares: Floats | None,
        probed: Floats | None,
        probe: float,
    ) -> None: ...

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
    def margins(
        self, points: Floats, offsets: Floats | None, outputs: Floats | None = None
    ) -> tuple[Floats, Floats]: ...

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
        n_dense: int,
        slots: Ints,
        pairs: Ints,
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
        keeps_bound: bool = False,
    ) -> None: ...

@disjoint_base
class SwapsStage(CompiledStage):
    def __init__(self, problem: ProblemData, network: NetworkStage) -> None: ...

@disjoint_base
class TileLayout:
    def __new__(cls, fields: dict[str, int]) -> Self: ...

@disjoint_base
class Tiles:
    def __new__(cls, format: TileFormat, n_starts: int, threads: int | None) -> Self: ...
    @property
    def format(self) -> TileFormat: ...
    @property
    def threads(self) -> int | None: ...
    @property
    def n_starts(self) -> int: ...
    def add(self, stage: CompiledStage, work: float) -> None: ...
    def scatter(self, field: str, rows: Floats, index: Ints | None = None) -> None: ...
    def gather(
        self, field: str, rows: Floats, index: Ints | None = None, is_last: bool = False
    ) -> None: ...
    def have_stopped(self) -> bool: ...
