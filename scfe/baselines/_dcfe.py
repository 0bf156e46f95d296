"""A reconstruction of DCFE."""

from __future__ import annotations

from typing import Any

from scfe._densities.gravity import Gravity
from scfe._rules.constraints import Constraints
from scfe.baselines._base import Baseline


class DCFE(Baseline):
    """A reconstruction of density-based counterfactuals (Zhang et al., 2023).

    The method's exact definition could not be obtained, so this may differ from its authors'. It
    minimises c·hinge + ‖δ‖² + β‖δ‖₁ + τ‖x − G‖², where G is that of `scfe.Gravity`. Each row's c
    is sought as in `CEM`. `fit` and `explain` are those of `scfe.Explainer`.

    Parameters
    ----------
    model : object
        A model with gradients.
    l1_weight : float, default 1
        β.
    density_weight : float, default 0.5
        τ.
    n_neighbors : int, default 3
        The target rows that place G.
    initial_weight, n_rounds, n_steps
        As in `CEM`.
    threshold, scale, constraints, model_output, n_threads
        As in `scfe.Explainer`.
    """

    def __init__(
        self,
        model: Any,
        *,
        l1_weight: float = 1.0,
        density_weight: float = 0.5,
        n_neighbors: int = 3,
        initial_weight: float = 10.0,
        n_rounds: int = 10,
        n_steps: int = 200,
        threshold: float | None = None,
        scale: Any = "std",
        constraints: Constraints | None = None,
        model_output: str = "auto",
        n_threads: int | None = None,
    ) -> None:
        self.model = model
        self.l1_weight = l1_weight
        self.density_weight = density_weight
        self.n_neighbors = n_neighbors
        self.initial_weight = initial_weight
        self.n_rounds = n_rounds
        self.n_steps = n_steps
        self.threshold = threshold
        self.scale = scale
        self.constraints = constraints
        self.model_output = model_output
        self.n_threads = n_threads

    def _options(self) -> dict[str, Any]:
        return super()._options() | {"density": Gravity(self.n_neighbors)}
