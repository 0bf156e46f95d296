"""A JSON document that says what it holds, and in which format."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeVar

from numpy.typing import NDArray

from scfe import __version__
from scfe._storage.values import Damage, field

T = TypeVar("T")


class KindOfFile(NamedTuple):
    content: str
    noun: str  # for messages
    newest_format: int

    def heading(self, version: str = __version__) -> dict[str, Any]:
        return {"content": self.content, "format": self.newest_format, "scfe_version": version}


def dumps(document: dict[str, Any], write_array: Callable[[NDArray[Any]], Any]) -> str:
    """Strict JSON, with `write_array` of each array of numbers."""
    return json.dumps(document, allow_nan=False, separators=(",", ":"), default=write_array)


def read_document(
    text: str | bytes,
    source: str,
    kind: KindOfFile,
    read: Callable[[dict[str, Any]], T],
    object_hook: Callable[[dict[str, Any]], Any] | None = None,
) -> T:
    """`read` of the document. Any fault is a ValueError that calls the text `source`."""
    document = _parse(text, source, object_hook)
    if not isinstance(document, dict) or document.get("content") != kind.content:
        raise ValueError(f'{source} is not {kind.noun}: it lacks "content": "{kind.content}".')
    number = document.get("format")
    if type(number) is int and number > kind.newest_format:
        raise ValueError(
            f"{source} has format {number}, from scfe {document.get('scfe_version')}, but scfe "
            f"{__version__} reads up to format {kind.newest_format}. Upgrade scfe to open it."
        )
    try:
        if field(document, "format", int) < 1:
            raise Damage(f"there is no format {number}")
        return read(document)
    except Damage as damage:
        raise ValueError(f"{source} is damaged: {damage}.") from damage.__cause__


def _parse(text: str | bytes, source: str, object_hook: Any) -> Any:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a JSON value")

    if not text.strip():
        raise ValueError(f"{source} is empty.")
    try:
        return json.loads(text, parse_constant=refuse, object_hook=object_hook)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{source} is cut short or is not JSON: {error}.") from error
