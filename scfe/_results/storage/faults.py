"""Errors that say where in a result file the fault lies."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_JSON_NAMES = {
    dict: "an object",
    list: "a list",
    str: "text",
    int: "a whole number",
    float: "a fraction",
    bool: "true or false",
    type(None): "null",
}


class Damage(ValueError):
    def __init__(self, fault: str, place: tuple[str, ...] = ()) -> None:
        super().__init__(f"{'.'.join(place)}: {fault}" if place else fault)
        self.fault, self.place = fault, place


@contextmanager
def inside(place: str) -> Iterator[None]:
    """Blame `place` for whatever goes wrong while it is read."""
    try:
        yield
    except Damage as damage:
        raise Damage(damage.fault, (place, *damage.place)) from damage.__cause__
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # NumPy, pandas and Polars each refuse in many ways of their own
        raise Damage(str(error).partition("\n")[0][:200] or repr(error), (place,)) from error


def field(node: Any, key: str, *kinds: type) -> Any:
    """`node[key]`, which must exist and have one of the types `kinds`, if any are given."""
    expect([node], dict)
    if key not in node:
        raise Damage(f"{key!r} is missing")
    if kinds:
        with inside(key):
            expect([node[key]], *kinds)
    return node[key]


def expect(values: list[Any], *kinds: type) -> list[Any]:
    """`values`, each of which must have exactly one of the types `kinds`."""
    if set(map(type, values)) <= set(kinds):
        return values
    wrong = next(value for value in values if type(value) not in kinds)
    wanted = " or ".join(_JSON_NAMES.get(kind, kind.__name__) for kind in kinds)
    raise Damage(f"expected {wanted}, not {wrong!r:.60}")


def one_of(name: Any, known: dict[str, Any]) -> Any:
    if not isinstance(name, str) or name not in known:
        raise Damage(f"{name!r:.60} is not one of {', '.join(known)}")
    return known[name]


@contextmanager
def storing(what: str) -> Iterator[None]:
    """Name `what` if it holds something that the format has no place for."""
    try:
        yield
    except TypeError as error:
        raise TypeError(
            f"Cannot store {what} as JSON: {error}. Convert it to text or numbers, "
            "and explain again."
        ) from error
