"""Read a table file: its encoding, its header, and its cells, which in a text file stay text."""

from __future__ import annotations

import codecs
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
from scfe._libraries import optional_module
from scfe._models.adapter import Schema
from scfe._results.wording import counted
from scfe._typing import Bools

_BYTE_ORDER_MARKS = {  # UTF-32's little-endian mark starts with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_NOT_TEXT = {
    b"\xd0\xcf\x11\xe0": "an .xls spreadsheet, or has a password",
    b"\x1f\x8b": "compressed",
}
_LEGACY_ENCODINGS = (
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"),
    *("cp932", "gb18030", "cp949", "cp950", "cp874", "mac_roman", "cp850", "cp866"),
)
# How much of a file is examined to find its encoding and its header.
_MOST_BYTES, _MOST_WORDS, _MOST_LINES, _MOST_CHARACTERS = 200, 100, 1000, 10_000_000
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


def read_sheet(path: Path, schema: Schema, encoding: str | None) -> Sheet:
    content = path.read_bytes()
    if content.startswith(b"PAR1"):
        return _read_parquet(path, content)
    if content.startswith(b"PK\x03\x04"):
        return _read_worksheet(path, read_workbook(path, content), schema)
    text = _decode(content, path, encoding, schema.words())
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
    found = [
        (count, title, row)
        for title, grid in grids.items()
        for row, cells in islice(grid.items(), _HEADER_WITHIN)
        if (count := _count_names(cells.values(), keys, schema.width))
    ]
    if not found:
        raise _no_header(path, schema)
    most, title, first = max(found, key=lambda header: header[0])
    if others := {other: None for count, other, _ in found if count == most and other != title}:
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
                if count := _count_names(cells, keys, schema.width):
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


def _decode(content: bytes, path: Path, encoding: str | None, words: Sequence[str]) -> str:
    """Unicode is recognised. Other files are in `encoding`, or one that spells `words` right."""
    for start, kind in _NOT_TEXT.items():
        if content.startswith(start):
            raise ValueError(f"{path} is {kind}. Save it as CSV, .xlsx or Parquet.")
    certain = _unicode_form(content)
    if certain is None:
        with suppress(UnicodeDecodeError):
            return content.decode("utf-8")
    encoding = (
        certain or encoding or _encoding_of_words(content, words) or _guess_encoding(content, path)
    )
    try:
        return content.decode(encoding)
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not known. Try cp1252, say.") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line} is not {encoding} text. Save it as UTF-8.") from None


def _unicode_form(content: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if content.startswith(mark):
            return encoding
    start = content[:_MOST_BYTES]  # unmarked UTF-16 has a zero beside every ASCII letter
    for encoding, high_bytes in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2])):
        if high_bytes.count(0) > len(high_bytes) / 2:
            return encoding
    return None


def _encoding_of_words(content: bytes, words: Sequence[str]) -> str | None:
    """The encoding in which the file holds the most of `words` that are not ASCII."""
    non_ascii = [word for word in words if not word.isascii()][:_MOST_WORDS]
    counts = {}
    for encoding in _LEGACY_ENCODINGS if non_ascii else ():
        with suppress(UnicodeDecodeError):
            text = content.decode(encoding)
            counts[encoding] = sum(word in text for word in non_ascii)
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def _guess_encoding(content: bytes, path: Path) -> str:
    detector = optional_module("charset_normalizer", "cli")
    # ASCII lines fit every encoding, and would outweigh the few that tell them apart.
    non_ascii = b"\n".join(
        [line for line in content.splitlines() if not line.isascii()][:_MOST_LINES]
    )
    matches = list(detector.from_bytes(non_ascii, cp_isolation=list(_LEGACY_ENCODINGS)))
    if not matches:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8, or give --encoding.")
    clean = [match for match in matches if match.chaos <= matches[0].chaos]
    western = any("cp1252" in match.could_be_from_charset for match in clean)
    encoding = "cp1252" if western else str(matches[0].encoding)
    warnings.warn(
        f"{path} is not UTF-8, and was read as {encoding}. If that is wrong, give --encoding.",
        stacklevel=1,
    )
    return encoding
