"""What the baselines share: an `Explainer` whose search is the hinge's."""

from __future__ import annotations

from dataclasses import replace
from inspect import signature
from typing import Any

from scfe._checks import non_negative
from scfe._engine.fitted import Fitted
from scfe._explainer.explainer import Explainer
from scfe._penalties import Lp
from scfe._problem.search import SearchContext
from scfe._search.gradient.search import GradientSearch
from scfe._tables.table import Table
from scfe.baselines._hinge import HingeOptions, HingeSearch


class Baseline(Explainer):
    """A subclass lists its own parameters. The rest of `Explainer`'s keep their defaults."""

    l1_weight: float
    initial_weight: float
    n_rounds: int
    n_steps: int

    def save(self, path: Any) -> None:
        """Only a `scfe.Explainer` can be saved."""
        raise TypeError(f"Only a scfe.Explainer can be saved, and not a {type(self).__name__}.")

    def _options(self) -> dict[str, Any]:
        defaults = {name: p.default for name, p in signature(Explainer).parameters.items()}
        penalty = Lp(1, non_negative("l1_weight", self.l1_weight))
        as_published = {"prune": False, "continuous": True, "infer": False}
        return defaults | super()._options() | {"penalty": penalty, "density": None} | as_published

    def _learn(self, options: dict[str, Any], train: Table, y: Any) -> Fitted:
        hinge = HingeOptions(self.initial_weight, self.n_rounds, self.n_steps)
        fitted, name = super()._learn(options, train, y), type(self).__name__
        (route,) = fitted.routes
        gradient = next((s for s in route.searches if isinstance(s, GradientSearch)), None)
        if gradient is None:
            raise TypeError(
                f"{name} needs gradients, and this model has none ({route.why}). Pass a linear "
                "model, a perceptron, a PyTorch module or a scfe.models.Model, or use "
                "scfe.Explainer, which takes any model."
            )
        # No other search takes over a row that keeps failing: each answer is the method's own.
        search = self._search(gradient.context, hinge, fitted, train)
        route = route._replace(searches=(search,), why=f"{name} on {route.why}")
        return replace(fitted, routes=(route,))

    def _search(
        self, context: SearchContext, hinge: HingeOptions, fitted: Fitted, train: Table
    ) -> HingeSearch:
        return HingeSearch(context, hinge)
