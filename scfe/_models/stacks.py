"""Several networks side by side: their folds as one fold, and their layers as one network."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from scfe._limits import MAX_WEIGHTS
from scfe._models import NotCompilable
from scfe._models.fold import Fold, side_by_side_parts
from scfe._models.head import Layer, merged
from scfe._tables.table import Table
from scfe._typing import Floats


@dataclass(frozen=True, kw_only=True)
class StackedFold(Fold):
    """The inputs of each of `folds` in turn. `input_adapter` is the first one's."""

    folds: tuple[Fold, ...]

    @classmethod
    def of(cls, folds: Sequence[Fold]) -> Fold:
        if len(folds) == 1:
            return folds[0]
        return cls(
            folds[0].space,
            folds[0].input_adapter,
            sparse.hstack([fold.matrix for fold in folds], format="csr"),
            np.concatenate([fold.intercept for fold in folds]),
            any(fold.has_fixed_columns for fold in folds),
            folds[0].base_codes,
            any(fold.runs_own_code for fold in folds),
            *side_by_side_parts(folds),
            folds=tuple(folds),
        )

    def transform(self, rows: Table) -> Floats:
        return np.hstack([fold.transform(rows) for fold in self.folds])


def side_by_side(networks: Sequence[Sequence[Layer]]) -> list[Layer]:
    """Layers that take each network's inputs in turn, and give each one's outputs in turn.

    A shallower network's outputs are carried through the further layers. This raises
    `NotCompilable` if one layer would need two activations, or would distort what it carries.
    """
    stacks = [merged(layers) for layers in networks]
    hidden = [(layer.activation, layer.leak) for layer in max(stacks, key=len)[:-1]]
    for stack in stacks:
        for activation, leak in hidden[len(stack) - 1 :]:
            stack[-1:] = _carried(stack[-1], activation, leak)
    depths = list(zip(*stacks, strict=True))
    if any(len({(layer.activation, layer.leak) for layer in layers}) > 1 for layers in depths):
        raise NotCompilable("its members have different activations")
    if len(stacks) > 1 and any(activation == "gaussian" for activation, _ in hidden):
        raise NotCompilable("a Gaussian unit would read the other members' inputs too")
    shapes = [np.sum([layer.weights.shape for layer in layers], axis=0) for layers in depths]
    if sum(shape.prod() for shape in shapes) > MAX_WEIGHTS:
        raise NotCompilable(f"its members would take over {MAX_WEIGHTS:,} weights side by side")
    return [
        layers[0]._replace(
            weights=block_diag(*(layer.weights for layer in layers)),
            biases=np.concatenate([layer.biases for layer in layers]),
        )
        for layers in depths
    ]


def _carried(last: Layer, activation: str, leak: float) -> list[Layer]:
    """Two layers that do what `last` does, by relu(x) − relu(−x) = (1 + leak) x."""
    if (last.activation, activation) != ("identity", "relu") or leak == -1:
        raise NotCompilable("its members have different activations")
    n = len(last.biases)
    both = np.hstack([np.eye(n), -np.eye(n)])
    return [
        Layer(last.weights @ both, last.biases @ both, activation, leak),
        Layer(both.T / (1 + leak), np.zeros(n)),
    ]
