"""Read a TOML file within limits on its size and on the depth of its keys."""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Callable
from typing import Any, TypeVar

from scfe._limits import MAX_CONSTRAINTS_BYTES, MAX_KEY_PARTS, check_limit

T = TypeVar("T")

# Closing quotes are optional, so that an unclosed string is scanned only once.
_STRING_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]++|\\.|"(?!""))*+"{0,5}'
    r"|'''(?:[^']++|'(?!''))*+'{0,5}"
    r'|"(?:[^"\\\n]++|\\.)*+"?'
    r"|'[^'\n]*+'?"
    r"|#[^\n]*+",
    re.DOTALL,
)
_DOTTED = re.compile(r"\.(?:[^.=,\n]*+\.)++")  # a number or a time has one dot at most


def read_toml(path: str | os.PathLike[str], build: Callable[[dict[str, Any]], T]) -> T:
    """`build` of the file's content. A fault in either is a ValueError."""
    with open(path, "rb") as file:
        content = file.read(MAX_CONSTRAINTS_BYTES + 1)
    try:
        check_limit(len(content), MAX_CONSTRAINTS_BYTES, "bytes or more", "Is it the right file?")
        text = content.decode("utf-8-sig")
        _check_keys(text)
        return build(tomllib.loads(text))
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not valid TOML: {error}.") from error
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{path}: {error}") from error


def _check_keys(text: str) -> None:
    """tomllib's time and memory grow with the square of the number of parts in a dotted key."""
    for key in _DOTTED.finditer(_STRING_OR_COMMENT.sub("", text)):
        advice = "Put quotes around a name that holds dots."
        check_limit(key[0].count(".") + 1, MAX_KEY_PARTS, "parts in a dotted key", advice)
