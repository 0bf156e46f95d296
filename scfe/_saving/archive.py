"""A zip of one JSON document, and of the arrays that it names."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from io import BytesIO
from typing import Any, TypeVar
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

import numpy as np
from numpy.typing import NDArray

from scfe._limits import MAX_SAVED_BYTES, MAX_SAVED_JSON_BYTES, check_limit
from scfe._storage.documents import KindOfFile, dumps, read_document
from scfe._storage.files import replacing
from scfe._storage.tables import StoredArray
from scfe._storage.values import Damage

T = TypeVar("T")

_KIND_OF_FILE = KindOfFile("scfe explainer", "a saved scfe explainer", newest_format=1)
_DOCUMENT = "explainer.json"


def write_archive(path: str | os.PathLike[str], document: dict[str, Any]) -> None:
    arrays: dict[str, bytes] = {}

    def write_array(array: NDArray[Any]) -> dict[str, str]:
        name, content = f"arrays/{len(arrays)}.npy", BytesIO()
        np.save(content, array, allow_pickle=False)
        arrays[name] = content.getvalue()
        return {"$array": name}

    text = dumps(_KIND_OF_FILE.heading() | document, write_array)
    members = {_DOCUMENT: text.encode(), **arrays}
    sizes = {name: len(content) for name, content in members.items()}
    _check_sizes(sizes, "the explainer", "Fit it on fewer rows.")
    with replacing(path) as file, ZipFile(file, "w") as archive:
        for name, content in members.items():
            # A bare ZipInfo has a fixed date, so the same explainer gives the same bytes.
            archive.writestr(ZipInfo(name), content, ZIP_DEFLATED)


def is_archive(path: str | os.PathLike[str]) -> bool:
    """Whether a file is a saved explainer, sound or not. It reads nothing from a pipe."""
    if os.fspath(path).lower().endswith(".scfe"):
        return True
    if os.path.isfile(path):
        with suppress(BadZipFile), ZipFile(path) as archive:
            return _DOCUMENT in archive.namelist()
    return False


def read_archive(path: str | os.PathLike[str], read: Callable[[dict[str, Any]], T]) -> T:
    """`read` of the document. Any fault in the file is a ValueError."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be the name of a file, not {path!r:.60}.")
    source = os.fspath(path)
    with open(path, "rb") as file:
        try:
            archive = ZipFile(file)
            archive.getinfo(_DOCUMENT)
        except Exception as error:  # zipfile refuses a damaged file in many ways
            raise ValueError(
                f"{source} is damaged, or is not a saved scfe explainer, which is a zip with "
                f"{_DOCUMENT} that Explainer.save or scfe fit has written."
            ) from error
        unread = {member.filename: member.file_size for member in archive.infolist()}
        _check_sizes(unread, source, "Is it the right file?")
        try:
            text = _unpacked(archive, unread, _DOCUMENT)
        except Damage as damage:
            raise ValueError(f"{source} is damaged: {damage}.") from damage.__cause__

        def with_array(node: dict[str, Any]) -> Any:
            if "$array" not in node:
                return node
            return StoredArray(partial(_read_array, archive, unread, node["$array"]))

        return read_document(text, source, _KIND_OF_FILE, read, with_array)


def _check_sizes(sizes: Mapping[str, int], source: str, advice: str) -> None:
    check_limit(sum(sizes.values()), MAX_SAVED_BYTES, f"unpacked bytes in {source}", advice)
    check_limit(sizes[_DOCUMENT], MAX_SAVED_JSON_BYTES, f"bytes of JSON in {source}", advice)


def _unpacked(archive: ZipFile, unread: dict[str, int], name: str) -> bytes:
    """Each member is read once, and no further than its stated size. That bounds the memory."""
    if name not in unread:
        raise Damage(f"{name!r:.60} is missing, or is named twice")
    try:
        with archive.open(name) as member:
            return member.read(unread.pop(name) + 1)
    except Exception as error:
        raise Damage(f"{name} cannot be unpacked: {error}") from error


def _read_array(archive: ZipFile, unread: dict[str, int], name: str) -> NDArray[Any]:
    try:
        return np.lib.format.read_array(BytesIO(_unpacked(archive, unread, name)))
    except MemoryError as error:
        raise Damage(f"{name} states a size that it does not have") from error
