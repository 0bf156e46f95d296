"""Read LightGBM's trees from its text model, which stops at the best round as `predict` does.

It compares in float64, and sends an input left when it is at most the threshold. The categories
that a split lists go left, and a missing category goes right.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from scfe._models.errors import NotFoldable
from scfe._models.feed import booster_of
from scfe._models.trees.ensemble import Members, Reading, Tree, set_bits

_LINKS = {
    **dict.fromkeys(["binary", "cross_entropy", "multiclassova"], "logistic"),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], "exp"),
    **dict.fromkeys(["regression", "regression_l1", "huber", "fair"], "identity"),
    **dict.fromkeys(["quantile", "mape", "lambdarank", "rank_xendcg", "custom"], "identity"),
    "multiclass": "softmax",
}
# A node's decision type: two flags, and then two bits for what it takes as missing.
_CATEGORICAL, _DEFAULT_LEFT = 1, 2
_NOTHING, _ZERO = 0, 1


def read(estimator: Any) -> Reading:
    text = booster_of(estimator).model_to_string().partition("\nend of trees")[0]
    header, *blocks = (_fields(block) for block in text.split("\nTree="))
    objective, *words = header.get("objective", "custom").split()
    options = dict(word.partition(":")[::2] for word in words)
    if objective not in _LINKS or "sqrt" in options:
        raise NotFoldable(f"its objective is {header['objective']!r}")
    n_scores = int(header["num_tree_per_iteration"])
    unit = float(options.get("sigmoid", 1))
    weight = unit * n_scores / max(len(blocks), 1) if "average_output" in header else unit
    trees = [_tree(block, weight, index % n_scores) for index, block in enumerate(blocks)]
    blanks = (0.0,) if any(np.any(tree.takes_blanks) for tree in trees) else ()
    return Reading(trees, np.zeros(n_scores), _LINKS[objective], False, blanks, decision_unit=unit)


def _fields(block: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in block.split("\n"))


def _tree(fields: dict[str, str], weight: float, output: int) -> Tree:
    if fields.get("is_linear") == "1":
        raise NotFoldable("its leaves are linear models (linear_tree=True)")
    n_leaves = int(fields["num_leaves"])

    def numbers(name: str, dtype: type = np.int64) -> NDArray[Any]:
        return np.array(fields.get(name, "").split(), dtype=dtype)

    def then_leaves(inner: NDArray[Any], fill: int = 0) -> NDArray[Any]:
        return np.concatenate([inner, np.full(n_leaves, fill, dtype=inner.dtype)])

    def children(name: str) -> NDArray[Any]:
        child = numbers(name)
        return then_leaves(np.where(child < 0, n_leaves - 1 + ~child, child), -1)

    kind, threshold = numbers("decision_type"), numbers("threshold", np.float64)
    is_categorical, missing = (kind & _CATEGORICAL) > 0, (kind >> 2) & 3
    # A split that knows no missing values reads NaN as 0.
    missing_left = np.where(missing == _NOTHING, threshold >= 0, (kind & _DEFAULT_LEFT) > 0)
    bit_sets = np.split(numbers("cat_threshold"), numbers("cat_boundaries")[1:])
    members = {
        node: Members(set_bits(bit_sets[int(threshold[node])]), go_left=True)
        for node in np.flatnonzero(is_categorical).tolist()
    }
    values = np.concatenate([np.zeros(n_leaves - 1), weight * numbers("leaf_value", np.float64)])
    return Tree(
        left=children("left_child"),
        right=children("right_child"),
        input=then_leaves(numbers("split_feature")),
        threshold=then_leaves(threshold),
        missing_left=then_leaves(missing_left & ~is_categorical),
        values=values[:, None],
        members=members,
        output=output,
        takes_blanks=then_leaves((missing == _ZERO) & ~is_categorical),
    )
