"""Last lines that are no rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from scfe._cli.columns import ColumnType
from scfe._cli.numbers import is_number
from scfe._cli.sheets import Sheet
from scfe._cli.spelling import name_key

_TOTALS = {"total", "totals", "grandtotal", "sum", "total:", "totals:"}
_FEWEST_TO_SUM = 4  # rows; fewer can add up to the next by chance


def refuse_notes(sheet: Sheet, types: dict[int, ColumnType]) -> None:
    """A spreadsheet pads a total or a footnote to full width, where it could pass for a row."""
    last = len(sheet.columns[0]) - 1
    if sheet.separator is None or last < 0:
        return
    cells = [column.iloc[last].strip() for column in sheet.columns]
    filled = [at for at, text in enumerate(cells) if text]
    if not filled:
        return
    first = filled[0]
    if first in types and cells[first] in types[first].levels:
        return
    if name_key(cells[first]) in _TOTALS:
        raise ValueError(f"{sheet.place(last)} looks like a row of totals. Remove it.")
    if len(filled) == 1 and len(cells) > 2 and not is_number(cells[first]):
        raise ValueError(f"{sheet.place(last)} looks like a note, not a row. Remove it.")


def refuse_sums(sheet: Sheet, numbers: Sequence[Any]) -> None:
    """Totals under another name, or none: a last row that sums every column that it fills."""
    last = len(sheet.columns[0]) - 1
    if sheet.separator is None or last < _FEWEST_TO_SUM:
        return
    filled = [column for column in numbers if column.notna()[last] and column[last] != 0]
    if len(filled) > 1 and all(
        np.count_nonzero(column[:last]) >= _FEWEST_TO_SUM
        and np.isclose(column[:last].sum(), column[last], rtol=1e-6)
        for column in filled
    ):
        raise ValueError(f"{sheet.place(last)} looks like a row of totals. Remove it.")
