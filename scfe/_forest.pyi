from scfe._models.trees.layout import Layout
from scfe._models.trees.scores import MarginTrees
from scfe._search.trees.kernel import KeptRows, KernelRows, NodeBudget, SeparableCosts

def search(
    layout: Layout,
    trees: MarginTrees,
    rows: KernelRows,
    costs: SeparableCosts,
    budget: NodeBudget,
    kept: KeptRows,
) -> None: ...
