"""Read a table file: its header, and its cells, which in a text file stay text."""

from __future__ import annotations

import csv
import io
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scfe._cli.text import Spellings, listing, name_key
from scfe._cli.workbooks import read_workbook
from scfe._libraries import optional_module
from scfe._limits import MAX_FEATURES, check_limit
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
_SHEETS_SHOWN = 30
_LONGEST_SHOWN = 80  # characters of a cell in a message

Records = Iterator[tuple[int, list[str]]]  # each with the line on which it starts


class Source(NamedTuple):
    """A table's file, and what the flags say of it."""

    path: Path
    role: str  # training, rows or reference, as the flags call it
    encoding: str = "utf-8"
    sheet: str | None = None


@dataclass(frozen=True)
class Sheet:
    """One file's table, and where each row is in the file."""

    path: Path
    header: list[str]
    columns: list[Any]  # pandas Series, numbered from 0
    separator: str | None = None  # of a text file
    lines: Sequence[int] | None = None  # None for Parquet, whose cells have types
    unnamed: frozenset[str] = frozenset()  # the headings that stand for blanks, as over an index

    def find(self, name: str) -> int | None:
        """The position of the column that a flag means."""
        heading = Spellings(self.header, name_key).find(name)
        if self.header.count(heading) > 1:
            raise ValueError(f"{self.path} has different columns called {heading!r}. Keep one.")
        return None if heading is None else self.header.index(heading)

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


def read_sheet(source: Source, schema: Schema) -> Sheet:
    content = source.path.read_bytes()
    if content.startswith(b"PAR1"):
        sheet = _read_parquet(source.path, content)
    elif content.startswith(b"PK\x03\x04"):
        sheet = _read_worksheet(source, content, schema)
    else:
        with _long_cells():
            sheet = _read_text(source.path, _decode(content, source), schema)
    return _with_clear_header(sheet, schema)


def _with_clear_header(sheet: Sheet, schema: Schema) -> Sheet:
    """Name the unnamed columns as pandas does, and keep one of identical copies."""
    spellings = Spellings(schema.names or (), name_key)
    header, columns, unnamed = [], [], set()
    earlier: dict[str, list[Any]] = {}
    for at, (heading, cells) in enumerate(zip(sheet.header, sheet.columns, strict=True)):
        if not heading.strip():
            heading = f"Unnamed: {at}"
            unnamed.add(heading)
        namesakes = earlier.setdefault(spellings.find(heading) or heading.strip(), [])
        if not any(map(cells.equals, namesakes)):
            namesakes.append(cells)
            header.append(heading)
            columns.append(cells)
    return replace(sheet, header=header, columns=columns, unnamed=frozenset(unnamed))


def _check_width(path: Path, width: int) -> None:
    check_limit(width, MAX_FEATURES, f"columns in {path}", "Give a table of fewer columns.")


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
    _check_width(path, width)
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
    kept = [at for at in range(width) if header[at].strip() or any(map(str.strip, table[:, at]))]
    columns = [pd.Series(table[:, at], dtype=object) for at in kept]
    return Sheet(path, [header[at] for at in kept], columns, separator, lines)


def _read_worksheet(source: Source, content: bytes, schema: Schema) -> Sheet:
    """The worksheet that --sheet names, or else the only visible one that could be the table."""
    path = source.path
    grids, visible = read_workbook(path, content)
    titles = visible or list(grids)
    if source.sheet is not None:
        titles = [Spellings(grids).find(source.sheet)]
        if titles == [None]:
            raise ValueError(
                f"{path} has no sheet {source.sheet!r}: only {listing(grids, _SHEETS_SHOWN)}. "
                f"Name one with --sheet {source.role}=NAME."
            )
    headers = {}
    for title in titles:
        records = ((row, list(cells.values())) for row, cells in grids[title].items())
        headers[title] = _likeliest_header(records, schema)
    most = max((count for count, _ in headers.values()), default=0)
    if not most:
        raise _no_header(path, schema)
    # A sheet that lacks or misspells a column holds someone's rows all the same.
    title, *others = (title for title, (count, _) in headers.items() if 2 * count > most)
    if others:
        raise ValueError(
            f"{path} has several sheets that could be the table: "
            f"{listing([title, *others], _SHEETS_SHOWN)}. "
            f"Name one, such as --sheet {shlex.quote(f'{source.role}={title}')}."
        )
    grid, (_, first) = grids[title], headers[title]
    used = sorted({column for row, cells in grid.items() if row >= first for column in cells})
    rows = (
        (row, [grid.get(row, {}).get(column, "") for column in used])
        for row in range(first, max(grid) + 1)
    )
    return _make_sheet(path, rows, None)


def _read_parquet(path: Path, content: bytes) -> Sheet:
    parquet = optional_module("pyarrow.parquet", "cli")
    try:
        file = parquet.ParquetFile(io.BytesIO(content))
        _check_width(path, file.metadata.num_columns)
        table = file.read()
        frame = table.to_pandas(integer_object_nulls=True)  # a float would round a long ID
    except (ValueError, OSError) as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from error
    if table.schema.pandas_metadata is None:
        # Other writers list a category's levels as they meet them, which is no model's order.
        for name in frame.select_dtypes("category"):
            if not frame[name].cat.ordered:
                frame[name] = np.asarray(frame[name])
    if frame.index.name is None and frame.index.equals(pd.RangeIndex(len(frame))):
        frame = frame.reset_index(drop=True)  # it only counts the rows, as `row` does
    else:
        names = ["" if name is None else name for name in frame.index.names]
        frame = frame.reset_index(names=names, allow_duplicates=True)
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
    if not text.strip():
        raise ValueError(f"{path} is empty.")
    found = []
    # A space is tried as the separator only if the model has names: any title has spaces too.
    for rank, separator in enumerate(_SEPARATORS if schema.names else _SEPARATORS[:-1]):
        top = _records(text[:_MOST_CHARACTERS], path, separator, padded=True, strict=False)
        count, line = _likeliest_header(top, schema)
        found.append((-count, line, rank))
    fewest, line, rank = min(found)
    if not fewest:
        raise _no_header(path, schema)
    return _SEPARATORS[rank], line


def _likeliest_header(records: Records, schema: Schema) -> tuple[int, int]:
    """The most of the model's columns that a record near the top names, and the header's line."""
    keys = {name_key(name) for at, name in enumerate(schema.names or ()) if at not in schema.unused}
    filled = (record for record in records if any(map(str.strip, record[1])))
    counts = {}
    for line, cells in islice(filled, _HEADER_WITHIN):
        counts[line] = _count_names(cells, keys, schema.width)
        if counts[line] == (len(keys) or schema.width) > 0:
            break
    most = max(counts.values(), default=0)
    # Where two tables were joined, a fault in the first header must not make its rows a title.
    least = most // 2 + 1 if keys else most
    return most, next((line for line, count in counts.items() if count >= least), 0)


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


def _decode(content: bytes, source: Source) -> str:
    path, encoding = source.path, source.encoding
    for start, kind in _NOT_TEXT.items():
        if content.startswith(start):
            raise ValueError(f"{path} is {kind}. Save it as CSV, .xlsx or Parquet.")
    advice = f"Give its encoding, such as --encoding {source.role}=cp1252 or {source.role}=utf-16."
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
