"""Reads the user's TOML files, with errors that name the file."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Callable
from typing import Any, TypeVar

from scfe._limits import MAX_CONSTRAINTS_BYTES, check_limit

T = TypeVar("T")


def read_toml(path: str | os.PathLike[str], build: Callable[[dict[str, Any]], T]) -> T:
    """`build` of the file's content. A fault in either is a ValueError."""
    with open(path, "rb") as file:
        content = file.read(MAX_CONSTRAINTS_BYTES + 1)
    try:
        check_limit(len(content), MAX_CONSTRAINTS_BYTES, "bytes or more", "Is it the right file?")
        return build(tomllib.loads(content.decode("utf-8-sig")))
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not valid TOML: {error}.") from error
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{path}: {error}") from error
