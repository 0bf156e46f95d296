"""The public explainer, and the guard on its pickles.

A pickle names scfe's private classes, so it suits only the code that wrote it. Pickles of every
version name this module, which must therefore keep its name and `unpickled`.
"""

from __future__ import annotations

import hashlib
from functools import cache
from pathlib import Path
from typing import Any

from scfe import __version__

_OTHER_VERSION = (
    "This explainer was pickled by another version of scfe, and cannot be opened. Fit it again, "
    "and keep it with explainer.save(path): scfe.load(path, model) opens that in every later one."
)


@cache
def code_stamp() -> str:
    """It differs between any two states of the code, even under one version number."""
    digest = hashlib.sha256(__version__.encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py"), key=Path.as_posix):
        digest.update(path.read_text("utf-8").encode())
    return digest.hexdigest()


def unpickled(kind: type, stamp: str) -> Any:
    """An empty explainer. pickle calls this before it reads any of the state."""
    if stamp != code_stamp():
        raise ValueError(_OTHER_VERSION)
    return object.__new__(kind)


def __getattr__(name: str) -> Any:
    if name == "Explainer":  # what a pickle without a stamp asks for
        raise ValueError(_OTHER_VERSION)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
