"""The check on trees from a file, whose indices the library follows unchecked."""

from __future__ import annotations

import numpy as np

from scfe._typing import Ints

_DAMAGED = "one of its trees is damaged."


def check_positions(positions: Ints, count: int) -> None:
    """Refuse splits that read an absent input, or an absent set of levels."""
    if np.any((positions < 0) | (positions >= count)):
        raise ValueError(_DAMAGED)


def check_splits(children: Ints, n_nodes: int, inputs: Ints, n_inputs: int) -> None:
    """Also refuse splits that lead out of a tree or round in a circle."""
    check_positions(inputs, n_inputs)
    nodes = np.append(children, 0)
    check_positions(nodes, n_nodes)
    # With one parent for each node and none for the root, no path from the root returns.
    if len(np.unique(nodes)) < len(nodes):
        raise ValueError(_DAMAGED)
