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


def loaded_class(dotted_name: str) -> Any:
    """A class, or (), of which nothing is an instance, if its module has not been imported."""
    module, _, name = dotted_name.rpartition(".")
    return getattr(sys.modules.get(module), name, ())


def is_instance(thing: object, module: str, *classes: str) -> bool:
    """`isinstance` that imports nothing: an object's own library is already loaded."""
    return isinstance(thing, tuple(loaded_class(f"{module}.{name}") for name in classes))


def is_pandas(data: object) -> bool:
    return is_instance(data, "pandas", "DataFrame")


def is_frame(data: object) -> bool:
    """Whether `data` is a data frame of any library."""
    # Imported late, since `scfe --help` loads this module and needs no library.
    return bool(import_module("narwhals.stable.v2").dependencies.is_into_dataframe(data))


def comes_from(thing: object, library: str) -> bool:
    """Whether `thing`'s class, or one of its bases, belongs to `library`."""
    return any(cls.__module__.partition(".")[0] == library for cls in type(thing).__mro__)


def defining_class(kind: type, *methods: str) -> type | None:
    """The first class in `kind`'s method resolution order that defines one of `methods`."""
    return next((base for base in kind.__mro__ if vars(base).keys() & set(methods)), None)


def keeps_methods_of(thing: object, library: str, *methods: str) -> bool:
    """Whether `thing` has these methods from `library`, with none replaced by a subclass."""
    owner = defining_class(type(thing), *methods)
    return owner is not None and owner.__module__.startswith(f"{library}.")
