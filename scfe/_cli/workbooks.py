"""The cells of an .xlsx workbook, as the text that a CSV file would hold."""

from __future__ import annotations

import io
import re
import warnings
from datetime import datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any

from scfe._libraries import optional_module

Grid = dict[int, dict[int, str]]  # the filled cells, by row and then column, both from 1

_LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')  # the parts of a number format that are text
_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-F])_")


class StoredNumber(str):
    """The text of a cell that holds a number, which therefore needs no decimal mark guessed."""

    value: float


def read_workbook(path: Path, content: bytes) -> tuple[dict[str, Grid], list[str]]:
    """The worksheets by title, and the titles of the visible ones that have cells."""
    openpyxl = optional_module("openpyxl", "cli")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions that saving would lose
            results, formulas = (
                openpyxl.load_workbook(io.BytesIO(content), data_only=only, keep_links=False)
                for only in (True, False)
            )
        grids = {sheet.title: _grid(sheet, formulas[sheet.title]) for sheet in results.worksheets}
    except Exception as error:  # zip, XML and openpyxl raise all sorts of things
        raise ValueError(
            f"{path} cannot be read as .xlsx ({error}). Save the table as .xlsx, CSV or Parquet."
        ) from error
    shown = [title for title in grids if grids[title] and results[title].sheet_state == "visible"]
    return grids, shown


def _grid(results: Any, formulas: Any) -> Grid:
    grid: Grid = {}
    # `iter_rows` would create every cell up to the last formatted one, which can be billions.
    for (row, column), cell in results._cells.items():
        text = _text(cell)
        if cell.value is None and cell.data_type == "n":
            # A formula with no saved result must not pass for a missing cell.
            formula = formulas.cell(row, column).value
            text = str(getattr(formula, "text", formula) or "")
        if text:
            grid.setdefault(row, {})[column] = text
    for merged in results.merged_cells.ranges:
        if text := grid.get(merged.min_row, {}).get(merged.min_col, ""):
            for row in range(merged.min_row, merged.max_row + 1):
                # A value spans its rows. Where nothing else is in a row, the cell is only tall.
                if row in grid:
                    grid[row][merged.min_col] = text
    return dict(sorted(grid.items()))


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return _ESCAPED_CONTROL.sub(lambda code: chr(int(code[1], 16)), value)
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    text, form = repr(value).removesuffix(".0"), _LITERALS.sub("", cell.number_format)
    if "%" in form:
        text = f"{Decimal(text).scaleb(2):f}%"
    elif set(form) == {"0"} and text.isdecimal():  # a code that is shown with leading zeros
        text = text.zfill(len(form))
    number = StoredNumber(text)
    number.value = float(value)
    return number
