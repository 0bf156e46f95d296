"""Keeps what one call has prepared for the next."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")

_ABSENT: Any = object()
_MOST_ENTRIES = 32  # more saves preparing things again, and holds on to their memory


class Memo:
    """Values by key. When it is full it starts afresh, and a copy or a pickle of it is empty.

    Threads may share it, since two that miss the same key only do the work twice. So a value must
    not be changed once it is made.
    """

    def __init__(self) -> None:
        self._entries: dict[Hashable, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()

    def get(self, key: Hashable, make: Callable[..., T], *arguments: Any) -> T:
        """The value under `key`, which is `make(*arguments)` if there is none yet."""
        value: T = self._entries.get(key, _ABSENT)
        if value is _ABSENT:
            value = make(*arguments)
            if len(self._entries) >= _MOST_ENTRIES:
                self._entries = {}
            self._entries[key] = value
        return value
