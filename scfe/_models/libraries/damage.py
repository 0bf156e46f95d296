"""The check on a booster's trees from a file, whose indices the library follows unchecked."""

from __future__ import annotations

import numpy as np

from scfe._typing import Ints

_DAMAGED = "one of its trees is damaged."


def check_inputs(inputs: Ints, n_inputs: int) -> None:
    """Refuse splits that read an absent input."""
    if np.any((inputs < 0) | (inputs >= n_inputs)):
        raise ValueError(_DAMAGED)


def check_splits(children: Ints, n_nodes: int, inputs: Ints, n_inputs: int) -> None:
    """Also refuse splits that lead out of a tree or round in a circle."""
    check_inputs(inputs, n_inputs)
    # With one parent for each node and none for the root, no path from the root returns.
    if np.any((children <= 0) | (children >= n_nodes)) or len(np.unique(children)) < len(children):
        raise ValueError(_DAMAGED)
