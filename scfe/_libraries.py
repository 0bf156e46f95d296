"""Other libraries: loading the optional ones, and telling their objects without loading them."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Any


def optional_module(module: str, extra: str) -> Any:
    """Import an optional library, or say which extra brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}. Install it, or install scfe with its '{extra}' extra."
        ) from error


def is_instance(thing: object, module: str, *classes: str) -> bool:
    """`isinstance` that imports nothing: an object's own library is already loaded."""
    library = sys.modules.get(module)
    return isinstance(thing, tuple(getattr(library, name, ()) for name in classes))


def comes_from(thing: object, library: str) -> bool:
    """Whether `thing`'s class, or one of its bases, belongs to `library`."""
    return any(cls.__module__.partition(".")[0] == library for cls in type(thing).__mro__)


def defining_class(kind: type, *methods: str) -> type | None:
    """The nearest of `kind` and its bases to define one of `methods`. It shows an override."""
    return next((base for base in kind.__mro__ if vars(base).keys() & set(methods)), None)
