"""The check on a booster's trees from a file, whose indices the library follows unchecked."""

from __future__ import annotations

import numpy as np

from scfe._typing import Ints


def check_splits(children: Ints, n_nodes: int, inputs: Ints, n_inputs: int) -> None:
    """Refuse splits that lead out of a tree or round in a circle, or read an absent input."""
    # With one parent for each node and none for the root, no path from the root returns.
    if (
        np.any((children <= 0) | (children >= n_nodes))
        or len(np.unique(children)) < len(children)
        or np.any((inputs < 0) | (inputs >= n_inputs))
    ):
        raise ValueError("one of its trees is damaged.")
