from scfe._models.trees.layout import Layout
from scfe._models.trees.model import RowBins
from scfe._models.trees.scores import MarginTrees
from scfe._search.exact.additive import AdditiveProblem
from scfe._search.exact.kernel import KeptChoices, KernelMenus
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
def fill_holds(
    layout: Layout,
    trees: MarginTrees,
    bins: RowBins,
    last_bins: Ints,
    required: float,
    most_boxes: int,
    holds: Bools,
) -> None: ...
