from scfe._models.form import Boxes
from scfe._models.network import FirstEffects
from scfe._models.trees.layout import Layout
from scfe._models.trees.model import RowBins
from scfe._models.trees.scores import MarginTrees
from scfe._search.exact.additive import AdditiveProblem
from scfe._search.exact.kernel import KeptChoices, KernelMenus
from scfe._search.exact.planes import PlaneProblem
from scfe._search.separable import SeparableCosts
from scfe._search.trees.kernel import KeptRows, KernelRows, NodeBudget
from scfe._typing import Bools, Floats, Ints

def search(
    layout: Layout,
    trees: MarginTrees,
    rows: KernelRows,
    costs: SeparableCosts,
    budget: NodeBudget,
    kept: KeptRows,
) -> None: ...
def choose_for_trees(
    layout: Layout,
    trees: MarginTrees,
    bins: RowBins,
    menus: KernelMenus,
    kept: KeptChoices,
    per_call: int,
    threads: int,
) -> None: ...
def choose_for_network(
    layers: list[tuple[Floats, Floats, int, float]],
    soft: bool,
    sums: Floats,
    menus: KernelMenus,
    kept: KeptChoices,
    per_call: int,
    threads: int,
) -> None: ...
def bound_additive(problem: AdditiveProblem, bounds: Floats, codes: Floats) -> None: ...
def fill_scores(layout: Layout, trees: MarginTrees, bins: RowBins, scores: Floats) -> None: ...
def add_rises(
    layout: Layout, trees: MarginTrees, bins: RowBins, may_change: Bools, start: Ints, rises: Floats
) -> None: ...
def check_forest_boxes(
    layout: Layout,
    trees: MarginTrees,
    bins: RowBins,
    codes: Floats,
    required: float,
    boxes: Boxes,
    budget: int,
) -> None: ...
def check_network_boxes(
    layers: list[tuple[Floats, Floats, int, float]],
    soft: bool,
    effects: FirstEffects,
    codes: Floats,
    sums: Floats,
    required: Floats,
    boxes: Boxes,
    budget: int,
) -> None: ...
def search_by_planes(
    layers: list[tuple[Floats, Floats, int, float]],
    soft: bool,
    effects: FirstEffects,
    starts: Floats,
    sums: Floats,
    required: Floats,
    problem: PlaneProblem,
    codes: Floats,
    outcomes: Ints,
) -> None: ...
