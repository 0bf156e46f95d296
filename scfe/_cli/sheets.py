"""Read a table file: its encoding, its header, and its cells, which in a text file stay text."""

from __future__ import annotations

import codecs
import csv
import io
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scfe._cli.text import listing, name_key
from scfe._libraries import optional_module
from scfe._models.adapter import Schema
from scfe._results.wording import counted

_BYTE_ORDER_MARKS = {  # UTF-32's little-endian mark starts with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a spreadsheet or a zip archive",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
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

Records = Iterator[tuple[int, list[str]]]  # each with the line on which it starts


@dataclass(frozen=True)
class Sheet:
    """One file's table, and where each row is in the file."""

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
    text = _decode(content, path, encoding, schema.words())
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
        if cells == header:  # a repeated header, where files were concatenated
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
    # A space is tried as the separator only if the model has names: any title has spaces too.
    for rank, separator in enumerate(_SEPARATORS if keys else _SEPARATORS[:-1]):
        with suppress(ValueError):
            top = _records(text[:_MOST_CHARACTERS], path, separator, strict=False)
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


def _decode(content: bytes, path: Path, encoding: str | None, words: Sequence[str]) -> str:
    """Unicode is recognised. Other files are in `encoding`, or one that spells `words` right."""
    for start, kind in _NOT_TEXT.items():
        if content.startswith(start):
            raise ValueError(f"{path} is {kind}. Save the table as CSV or Parquet.")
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
