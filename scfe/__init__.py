"""Sparse, plausible counterfactual explanations."""

from __future__ import annotations

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `import scfe.prox` needs NumPy alone.
_HOMES = {
    "Constraints": "_space.constraints",
    "Explainer": "_explainer",
    "Explanation": "_results.explanation",
    "Explanations": "_results.explanations",
    "GMM": "_densities.gmm",
    "Gravity": "_densities.gravity",
    "KDE": "_densities.kde",
    "Lp": "_penalties",
    "LpBall": "_penalties",
    "Range": "_goal",
}
_SUBMODULES = ("baselines", "metrics", "models", "plot", "prox")


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
