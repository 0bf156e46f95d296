"""Load a saved model, and ask it about its columns. The file's first bytes tell its format."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import pandas as pd

from scfe._libraries import optional_module
from scfe._limits import MAX_FEATURES, check_limit
from scfe._models.adapter import Schema
from scfe._models.libraries import ADAPTERS, adapter_of, inner_parts
from scfe._models.tracing import inspect_columns
from scfe._tables import as_table

# skops files and pickles can hold any library's models. Other formats belong to an adapter.
_SKOPS_START = b"PK\x03\x04"  # a zip archive
_PICKLE_SUFFIXES = {".pkl", ".pickle", ".joblib"}
# A plain pickle, then joblib's compressors: zlib, gzip, bz2, xz and lzma.
_PICKLE_STARTS = b"\x80", b"\x78", b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x5d\x00"
_SIGNATURE_BYTES = 64
_LONGEST_CAUSE = 200  # characters of a loader's own message
# Parts of ordinary fitted pipelines that skops does not list. None reads a file or runs code.
_TRUSTED_TYPES = [
    r"numpy\.dtype | collections\.OrderedDict | functools\.partial",
    *(adapter.trusted_types for adapter in ADAPTERS if adapter.trusted_types),
]


def load_model(path: Path, trusted: Sequence[str] = (), allow_pickle: bool = False) -> Any:
    with path.open("rb") as file:
        start = file.read(_SIGNATURE_BYTES)
    owner = next((each for each in ADAPTERS if each.owns_file(start)), None)
    if start.startswith(_SKOPS_START):
        model = _load_skops(path, trusted)
    elif owner is not None:
        with _reading(path, owner.file_format):
            model = owner.load(path)
    elif start.startswith(_PICKLE_STARTS) or path.suffix.lower() in _PICKLE_SUFFIXES:
        model = _load_pickle(path, allow_pickle)
    else:
        formats = ", ".join(each.name for each in ADAPTERS if each.file_format)
        raise ValueError(
            f"{path} is not a skops, {formats}, pickle or joblib file. "
            "The order is: MODEL TRAINING ROWS."
        )
    if not hasattr(model, "predict"):
        raise TypeError(f"{path} holds a {type(model).__name__}, not a model that can predict.")
    return model


def schema_of(model: Any) -> Schema:
    """What a fitted model remembers of its training table."""
    parts = inner_parts(model)
    adapter = adapter_of(parts.first)
    width = adapter.n_inputs(parts.first)
    if width is None:
        return Schema(None, 0)
    check_limit(width, MAX_FEATURES, "columns", "Explain a model of fewer inputs.")
    schema = Schema(adapter.input_names(parts.first), width)
    adapter.fill_schema(parts, schema)
    no_rows = pd.DataFrame(columns=schema.names or range(width))
    schema.unused = set(inspect_columns(model, as_table(no_rows)).ignored)
    return schema


def with_original_names(schema: Schema, model: Any, header: Sequence[str]) -> Schema:
    """`schema`, with the training table's names where the model's library altered them."""
    if schema.names is None:
        return schema
    adapter = adapter_of(inner_parts(model).first)
    original = {adapter.stored_name(heading): heading for heading in header}
    return replace(schema, names=[original.get(name, name) for name in schema.names])


def also_read_by(schema: Schema, other: Schema) -> Schema:
    """`schema`, in which a column that only a further model reads has the type that it takes."""
    if other.names is None or schema.names is None:
        places = {at: at for at in schema.unused}
    else:
        theirs = {name: at for at, name in enumerate(other.names)}
        places = {at: theirs[name] for at in schema.unused if (name := schema.names[at]) in theirs}
    read = {at: place for at, place in places.items() if place not in other.unused}
    levels = {at: other.levels[place] for at, place in read.items() if place in other.levels}
    return replace(schema, unused=schema.unused - set(read), levels=schema.levels | levels)


@contextmanager
def naming_model(path: Path) -> Iterator[None]:
    """A damaged model may load, and then raise anything when it is first used."""
    try:
        yield
    except Exception as error:
        plain = isinstance(error, ValueError | TypeError | ImportError)
        cause = str(error).partition("Stack trace:")[0] if plain else repr(error)
        raise ValueError(f"{path}: {cause}") from error


@contextmanager
def _reading(path: Path, form: str) -> Iterator[None]:
    """Loaders raise all sorts of things on a damaged file."""
    try:
        yield
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:_LONGEST_CAUSE] or type(error).__name__
        raise ValueError(f"{path} cannot be read as {form}: {cause}") from error


def _load_skops(path: Path, trusted: Sequence[str]) -> Any:
    skops = optional_module("skops.io", "cli")
    content = path.read_bytes()
    with _reading(path, "a skops file"):
        doubtful = skops.get_untrusted_types(data=content)
    refused = [name for name in doubtful if not _is_trusted(name) and name not in trusted]
    if refused:
        raise ValueError(
            f"{path} holds types that could run code. If you trust the file and these types, "
            f"add: --trust {' '.join(refused)}"
        )
    with _reading(path, "a skops file"):
        for text in _stored_strings(content):
            for adapter in ADAPTERS:
                adapter.check_stored(text)
        model = skops.loads(content, trusted=doubtful)
        for part in _parts(model, set()):
            for adapter in ADAPTERS:
                adapter.check_loaded(part)
    return model


def _stored_strings(content: bytes) -> list[str]:
    """The strings in a skops file, which keeps each as JSON in a node of its schema."""
    strings = []

    def note(node: dict[str, Any]) -> None:
        if node.get("__loader__") == "JsonNode":
            strings.append(json.loads(node["content"]))

    with ZipFile(BytesIO(content)) as archive:
        json.loads(archive.read("schema.json"), object_hook=note)
    return [value for value in strings if isinstance(value, str)]


def _is_trusted(type_name: str) -> bool:
    return any(re.fullmatch(pattern, type_name, re.VERBOSE) for pattern in _TRUSTED_TYPES)


def _parts(value: Any, seen: set[int]) -> Iterator[Any]:
    """`value`, and every object inside it."""
    if id(value) in seen:
        return
    seen.add(id(value))
    yield value
    inside: Any
    if isinstance(value, np.ndarray):
        inside = value.flat if value.dtype == object else ()
    elif isinstance(value, list | tuple):
        inside = value
    else:
        inside = (value if isinstance(value, dict) else getattr(value, "__dict__", {})).values()
    for part in inside:
        yield from _parts(part, seen)


def _load_pickle(path: Path, allowed: bool) -> Any:
    if not allowed:
        raise ValueError(
            f"{path} looks like a pickle or joblib file, which runs code when loaded. "
            "If you trust it, add --allow-pickle."
        )
    import joblib

    with _reading(path, "a pickle or joblib file"):
        return joblib.load(path)
