"""Read a file's header and cells, before any cell of a text file has a type."""

from __future__ import annotations

import csv
import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scfe._cli.decoding import decode
from scfe._cli.schema import Schema
from scfe._cli.spelling import listing, name_key
from scfe._results.wording import counted

_SEPARATORS = ",", ";", "\t", "|", " "
_HEADER_WITHIN = 100  # records from the top

Records = Iterator[tuple[int, list[str]]]  # each with the line on which it starts


@dataclass(frozen=True)
class Sheet:
    path: Path
    header: list[str]
    columns: list[Any]  # pandas Series, numbered from 0
    separator: str | None = None  # None for Parquet, whose cells have types
    lines: Sequence[int] = ()

    def place(self, row: int) -> str:
        """Where a row is, for a message."""
        where = f"line {self.lines[row]}" if self.separator else f"row {row + 1}"
        return f"{self.path}, {where}"

    def cell(self, column: int, among: Any) -> str:
        """The place and text of the first cell that the mask `among` picks, for a message."""
        row = int(among.argmax())
        return f"{self.place(row)}, column {self.header[column]!r}: {self.columns[column][row]!r}"


def read_sheet(path: Path, schema: Schema, encoding: str | None) -> Sheet:
    content = path.read_bytes()
    if content.startswith(b"PAR1"):
        return _read_parquet(path, content)
    text = decode(content, path, encoding, schema.words())
    separator, header_line = _find_header(text, path, schema)
    records = (record for record in _records(text, path, separator) if record[0] >= header_line)
    _, header = next(records)
    width = max(position for position, name in enumerate(header) if name.strip()) + 1
    lines, rows = [], []
    for line, cells in records:
        if len(cells) < width or any(map(str.strip, cells[len(header) :])):
            raise ValueError(
                f"{path}, line {line} has {counted(len(cells), 'cell')}, but the header has "
                f"{width}. Remove it if it is a note, or quote any cell that holds {separator!r}."
            )
        if cells == header:  # files were joined
            continue
        if any(map(str.strip, cells[width:])):
            raise ValueError(f"{path}, line {line} has a cell beyond the last named column.")
        lines.append(line)
        rows.append(tuple(map(sys.intern, cells[:width])))  # most cells repeat
    table = np.array(rows, dtype=object).reshape(len(rows), width)
    named = [position for position in range(width) if header[position].strip()]
    columns = [pd.Series(table[:, position], dtype=object) for position in named]
    return Sheet(path, [header[position] for position in named], columns, separator, lines)


def _read_parquet(path: Path, content: bytes) -> Sheet:
    try:
        frame = pd.read_parquet(io.BytesIO(content))
    except (ValueError, OSError) as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from error
    unnamed = all(name is None or name in frame for name in frame.index.names)
    frame = frame.reset_index(drop=unnamed)
    return Sheet(path, list(map(str, frame)), [column for _, column in frame.items()])


def _records(text: str, path: Path, separator: str, strict: bool = True) -> Records:
    """The records that are not blank."""
    stream = io.StringIO(text, newline="")
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line} has a stray or unclosed quote ({error}).") from None


def _find_header(text: str, path: Path, schema: Schema) -> tuple[str, int]:
    """The separator and line that give the most of the model's columns."""
    keys = set(map(name_key, schema.names or ()))
    found = []
    # Only names can show that spaces are separators, and not part of a title.
    for rank, separator in enumerate(_SEPARATORS if keys else _SEPARATORS[:-1]):
        with suppress(ValueError):
            top = _records(text[:10_000_000], path, separator, strict=False)
            for line, cells in islice(top, _HEADER_WITHIN):
                if count := _count_names(cells, keys, schema.width):
                    found.append((-count, line, rank))
    if not text.strip():
        raise ValueError(f"{path} is empty.")
    if not found:
        columns = f"the model's columns ({listing(schema.names)})" if schema.names else "columns"
        raise ValueError(f"{path} has no header that names {columns}. Give a CSV or Parquet table.")
    _, line, rank = min(found)
    return _SEPARATORS[rank], line


def _count_names(cells: list[str], keys: set[str], width: int) -> int:
    named = set(map(name_key, cells)) - {""}
    if keys:
        return len(named & keys)
    return min(len(named), width) if width else sum(name[0].isalpha() for name in named)
