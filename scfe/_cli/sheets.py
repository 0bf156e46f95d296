"""Read a table file: its header, and its cells, which in a text file stay text."""

from __future__ import annotations

import csv
import io
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scfe._cli.text import listing, name_key
from scfe._cli.workbooks import Grid, read_workbook
from scfe._models.adapter import Schema
from scfe._results.wording import counted
from scfe._typing import Bools

_NOT_TEXT = {
    b"\xd0\xcf\x11\xe0": "an .xls spreadsheet, or has a password",
    b"\x1f\x8b": "compressed",
}
_MOST_CHARACTERS = 10_000_000  # that are examined to find the header
_SEPARATORS = ",", ";", "\t", "|", " "
_HEADER_WITHIN = 100  # records from the top
_LONGEST_CELL = 2**31 - 1  # the most that the csv module allows on every platform
_LONGEST_SHOWN = 80  # characters of a cell in a message

Records = Iterator[tuple[int, list[str]]]  # each with the line on which it starts


@dataclass(frozen=True)
class Sheet:
    """One file's table, and where each row is in the file."""

    path: Path
    header: list[str]
    columns: list[Any]  # pandas Series, numbered from 0
    separator: str | None = None  # of a text file
    lines: Sequence[int] | None = None  # None for Parquet, whose cells have types

    def place(self, row: int) -> str:
        """Where a row is, for a message."""
        number = row + 1 if self.lines is None else self.lines[row]
        return f"{self.path}, {'line' if self.separator else 'row'} {number}"

    def cell(self, column: int, among: Any) -> str:
        """The place and text of the first cell that the mask `among` picks, for a message."""
        row = int(among.argmax())
        shown = repr(self.columns[column][row])
        shown = shown if len(shown) <= _LONGEST_SHOWN else f"{shown[:_LONGEST_SHOWN]}..."
        return f"{self.place(row)}, column {self.header[column]!r}: {shown}"

    def empty_records(self) -> Bools:
        """The rows of a text file or workbook that hold nothing at all."""
        empty = np.full(len(self.columns[0]), self.lines is not None)
        for column in self.columns:
            empty[empty] = [not text.strip() for text in column[empty]]
        return empty

    def without(self, rows: Bools) -> Sheet:
        if not rows.any():
            return self
        columns = [column[~rows].reset_index(drop=True) for column in self.columns]
        return replace(self, columns=columns, lines=np.array(self.lines)[~rows].tolist())


def read_sheet(path: Path, schema: Schema, encoding: str) -> Sheet:
    content = path.read_bytes()
    if content.startswith(b"PAR1"):
        return _read_parquet(path, content)
    if content.startswith(b"PK\x03\x04"):
        return _read_worksheet(path, read_workbook(path, content), schema)
    text = _decode(content, path, encoding)
    with _long_cells():
        return _read_text(path, text, schema)


@contextmanager
def _long_cells() -> Iterator[None]:
    before = csv.field_size_limit(_LONGEST_CELL)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _read_text(path: Path, text: str, schema: Schema) -> Sheet:
    separator, header_line = _find_header(text, path, schema)

    def records(padded: bool) -> Records:
        return _records(text, path, separator, padded=padded, first_line=header_line)

    # Spaces after a separator are text, unless the header has them too, or they precede a quote.
    with suppress(ValueError):
        later = [name for name in next(records(padded=False))[1][1:] if name]
        if separator != " " and not (later and all(name.startswith(" ") for name in later)):
            return _make_sheet(path, records(padded=False), separator)
    return _make_sheet(path, records(padded=True), separator)


def _make_sheet(path: Path, records: Records, separator: str | None) -> Sheet:
    """The first record is the header."""
    _, header = next(records)
    width = max(position for position, name in enumerate(header) if name.strip()) + 1
    lines, rows = [], []
    for line, cells in records:
        if len(cells) < width and not any(map(str.strip, cells)):  # a blank line
            continue
        if len(cells) < width or any(map(str.strip, cells[len(header) :])):
            raise ValueError(
                f"{path}, line {line} has {counted(len(cells), 'cell')}, but the header has "
                f"{width}. Remove it if it is a note, or quote any cell that holds {separator!r}."
            )
        if cells == header:  # a repeated header, where files were concatenated
            continue
        if any(map(str.strip, cells[width:])):
            place = f"{'line' if separator else 'row'} {line}"
            raise ValueError(f"{path}, {place} has a cell beyond the last named column.")
        lines.append(line)
        # Most cells repeat. A workbook shares its texts already.
        rows.append(tuple(map(sys.intern, cells[:width]) if separator else cells[:width]))
    table = np.array(rows, dtype=object).reshape(len(rows), width)
    named = [position for position in range(width) if header[position].strip()]
    columns = [pd.Series(table[:, position], dtype=object) for position in named]
    return Sheet(path, [header[position] for position in named], columns, separator, lines)


def _read_worksheet(path: Path, grids: dict[str, Grid], schema: Schema) -> Sheet:
    """The worksheet whose header gives the most of the model's columns."""
    keys = set(map(name_key, schema.names or ()))
    found = []
    for title, grid in grids.items():
        for row, cells in islice(grid.items(), _HEADER_WITHIN):
            count = _count_names(cells.values(), keys, schema.width)
            if count:
                found.append((count, title, row))
    if not found:
        raise _no_header(path, schema)
    most, title, first = max(found, key=lambda header: header[0])
    others = {other: None for count, other, _ in found if count == most and other != title}
    if others:
        warnings.warn(
            f"{path}: sheet {title!r} was read, and not {listing(others)}, which could be the "
            "table too. To read another, put it first.",
            stacklevel=1,
        )
    grid = grids[title]
    used = sorted({column for row, cells in grid.items() if row >= first for column in cells})
    records = (
        (row, [grid.get(row, {}).get(column, "") for column in used])
        for row in range(first, max(grid) + 1)
    )
    return _make_sheet(path, records, None)


def _read_parquet(path: Path, content: bytes) -> Sheet:
    try:
        frame = pd.read_parquet(io.BytesIO(content))
    except (ValueError, OSError) as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from error
    unnamed = all(name is None or name in frame for name in frame.index.names)
    frame = frame.reset_index(drop=unnamed)
    return Sheet(path, list(map(str, frame)), [column for _, column in frame.items()])


def _records(
    text: str, path: Path, separator: str, *, padded: bool, strict: bool = True, first_line: int = 1
) -> Records:
    stream = islice(io.StringIO(text, newline=""), first_line - 1, None)
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=padded, strict=strict)
    line = first_line
    try:
        for cells in reader:
            yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise ValueError(f"{path}, line {line} has a stray or unclosed quote ({error}).") from None


def _find_header(text: str, path: Path, schema: Schema) -> tuple[str, int]:
    """The separator and line that give the most of the model's columns."""
    keys = set(map(name_key, schema.names or ()))
    found = []
    # A space is tried as the separator only if the model has names: any title has spaces too.
    for rank, separator in enumerate(_SEPARATORS if keys else _SEPARATORS[:-1]):
        with suppress(ValueError):
            top = _records(text[:_MOST_CHARACTERS], path, separator, padded=True, strict=False)
            filled = (record for record in top if any(map(str.strip, record[1])))
            for line, cells in islice(filled, _HEADER_WITHIN):
                count = _count_names(cells, keys, schema.width)
                if count:
                    found.append((-count, line, rank))
    if not text.strip():
        raise ValueError(f"{path} is empty.")
    if not found:
        raise _no_header(path, schema)
    _, line, rank = min(found)
    return _SEPARATORS[rank], line


def _no_header(path: Path, schema: Schema) -> ValueError:
    columns = f"the model's columns ({listing(schema.names)})" if schema.names else "columns"
    return ValueError(
        f"{path} has no header that names {columns}. Give a CSV, .xlsx or Parquet table."
    )


def _count_names(cells: Iterable[str], keys: set[str], width: int) -> int:
    named = set(map(name_key, cells)) - {""}
    if keys:
        return len(named & keys)
    return min(len(named), width) if width else sum(name[0].isalpha() for name in named)


def _decode(content: bytes, path: Path, encoding: str) -> str:
    for start, kind in _NOT_TEXT.items():
        if content.startswith(start):
            raise ValueError(f"{path} is {kind}. Save it as CSV, .xlsx or Parquet.")
    advice = "Give its encoding, such as --encoding cp1252 or --encoding utf-16."
    try:
        text = content.decode(encoding)
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not known. Try cp1252, say.") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line} is not {encoding} text. {advice}") from None
    if "\0" in text[:2]:  # UTF-16 without its mark decodes as anything, with zeros between letters
        raise ValueError(f"{path} is not {encoding} text. {advice}")
    return text.removeprefix("\N{BYTE ORDER MARK}")
