"""Sparse, plausible counterfactual explanations."""

from __future__ import annotations

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING, Any

from scfe._binary import check_binary

if TYPE_CHECKING:
    import scfe.baselines as baselines  # noqa: F401
    import scfe.metrics as metrics  # noqa: F401
    import scfe.models as models  # noqa: F401
    import scfe.plot as plot  # noqa: F401
    import scfe.prox as prox  # noqa: F401
    import scfe.solver as solver  # noqa: F401
    from scfe._actions import shared_actions
    from scfe._audit import audit
    from scfe._densities.gmm import GMM
    from scfe._densities.gravity import Gravity
    from scfe._densities.kde import KDE
    from scfe._explainer.explainer import Explainer, load
    from scfe._goal import Range
    from scfe._penalties import Lp, LpBall
    from scfe._results.explanations import Explanation, Explanations
    from scfe._robust import Robust
    from scfe._rules.constraints import Constraints
    from scfe._suggest import suggest_constraints

__version__ = "0.1.0"
__all__ = [
    "GMM",
    "KDE",
    "Constraints",
    "Explainer",
    "Explanation",
    "Explanations",
    "Gravity",
    "Lp",
    "LpBall",
    "Range",
    "Robust",
    "audit",
    "load",
    "shared_actions",
    "suggest_constraints",
]

# In a clone's root the checkout shadows the installed package, which has the compiled modules.
__path__ = extend_path(__path__, __name__)
check_binary()

# Names load on first use, so that `import scfe.prox` needs NumPy alone.
_HOMES = {
    "Constraints": "_rules.constraints",
    "Explainer": "_explainer.explainer",
    "Explanation": "_results.explanations",
    "Explanations": "_results.explanations",
    "GMM": "_densities.gmm",
    "Gravity": "_densities.gravity",
    "KDE": "_densities.kde",
    "Lp": "_penalties",
    "LpBall": "_penalties",
    "Range": "_goal",
    "Robust": "_robust",
    "audit": "_audit",
    "load": "_explainer.explainer",
    "shared_actions": "_actions",
    "suggest_constraints": "_suggest",
}
_SUBMODULES = ("baselines", "metrics", "models", "plot", "prox", "solver")


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBMODULES, "__version__"])
