"""The explainer's options in a file."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from scfe._densities.gmm import GMM
from scfe._densities.gravity import Gravity
from scfe._densities.kde import KDE
from scfe._penalties import Lp, LpBall
from scfe._robust import Robust
from scfe._rules.constraints import Constraints
from scfe._storage.values import field, inside, one_of, read_value, write_value

# An option that is one of these is stored as its name and its arguments.
_CLASSES: dict[str, type] = {
    "Constraints": Constraints,
    "Robust": Robust,
    "Lp": Lp,
    "LpBall": LpBall,
    "KDE": KDE,
    "GMM": GMM,
    "Gravity": Gravity,
}
_CLASS_NAMES = {kind: name for name, kind in _CLASSES.items()}


def write_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _write_option(name, value) for name, value in options.items() if name != "model"}


def _write_option(name: str, value: Any) -> dict[str, Any]:
    try:
        if type(value) not in _CLASS_NAMES:
            return {"value": write_value(_plain(value))}
        arguments = value.get_params() if hasattr(value, "get_params") else vars(value)
        if isinstance(value, Robust):  # `load` is given them
            arguments = arguments | {"models": ()}
        return {"class": _CLASS_NAMES[type(value)], "arguments": write_value(_plain(arguments))}
    except TypeError as error:
        raise ValueError(
            f"The option {name} cannot be saved, since {error}. A saved explainer holds no code: "
            "use formulas, and scfe's own densities and penalties. Or give such constraints to "
            "explain, and not to the Explainer."
        ) from None


def _plain(value: Any) -> Any:
    """Any mapping as a dict, and any other collection but a tuple as a list."""
    if callable(value):
        raise TypeError(f"it holds the function {getattr(value, '__name__', repr(value))}")
    if hasattr(value, "items"):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        items = [_plain(item) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    return value


def read_options(nodes: dict[str, Any]) -> dict[str, Any]:
    options = {}
    for name, node in nodes.items():
        with inside(name):
            if "class" in node:
                arguments = read_value(field(node, "arguments", dict))
                options[name] = one_of(node["class"], _CLASSES)(**arguments)
            else:
                options[name] = read_value(field(node, "value"))
    return options
