"""Read columns of text as numbers: their decimal marks, and their currency and percent signs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from scfe._cli.sheets import Sheet
from scfe._cli.text import DECIMAL_MARKS, is_blank, is_number, split_unit, to_number
from scfe._cli.workbooks import StoredNumber
from scfe._typing import Floats


@dataclass(frozen=True)
class Notation:
    """What --decimal and --percent say."""

    decimal: str | None = None
    percent: str | None = None


class NumberReader:
    """Reads one sheet's columns of text. Where 1,234 is ambiguous, other columns may settle it."""

    def __init__(self, sheet: Sheet, columns: Sequence[int], notation: Notation) -> None:
        self._sheet, self._columns, self._notation = sheet, columns, notation

    def read(self, column: int, signs: set[str]) -> Floats:
        """`signs` has the signs that the column showed in other files, and gains this file's."""
        codes, texts = pd.factorize(self._written(column))
        parts = [split_unit(text) for text in texts]
        numbers = self._plain_numbers(column, texts, [digits for digits, _ in parts])
        for code, (_, sign) in enumerate(parts):
            if sign and signs - {sign}:
                raise ValueError(
                    f"{self._cell(column, texts[code])} is in {sign}, but other cells of that "
                    f"column are in {min(signs)}. Convert them to one unit."
                )
            if sign:
                signs.add(sign)
            if sign == "%":
                numbers[code] = self._percentage(column, texts[code], float(numbers[code]))
        return self._with_stored(column, numbers[codes])

    def _written(self, column: int) -> Any:
        """The cells, with a blank for each that a workbook holds as a number."""
        cells = self._sheet.columns[column].fillna("")
        return cells if self._sheet.separator else cells.mask(_is_stored(cells), "")

    def _with_stored(self, column: int, numbers: Floats) -> Floats:
        if self._sheet.separator:
            return numbers
        cells = self._sheet.columns[column]
        stored = _is_stored(cells)
        numbers[stored] = [
            self._percentage(column, cell, float(cell[:-1])) if cell.endswith("%") else cell.value
            for cell in cells[stored]
        ]
        return numbers

    def _percentage(self, column: int, text: str, number: float) -> float:
        fraction = float(Decimal(repr(number)).scaleb(-2))  # 1.1 / 100 is not 0.011
        if self._notation.percent is None:
            raise ValueError(
                f"{self._cell(column, text)} could be {fraction:g} or {number:g}. "
                "Give --percent fraction or --percent number."
            )
        return fraction if self._notation.percent == "fraction" else number

    def _plain_numbers(self, column: int, texts: Any, digits: list[str]) -> Floats:
        readings = _readings(digits)
        if not readings:
            raise self._unreadable(column, dict(zip(texts, digits, strict=True)))
        if len(readings) == 1:
            return next(iter(readings.values()))
        point, comma = readings.values()
        differ = np.flatnonzero((point != comma) & ~np.isnan(point))
        if not len(differ):
            return point
        text = texts[differ[0]]
        decimal = self._notation.decimal or self._shown_elsewhere
        if decimal is None and self._sheet.separator == "," and "," not in text:
            decimal = "point"
        if decimal is None:
            raise ValueError(
                f"{self._cell(column, text)} could be {point[differ[0]]:g} or "
                f"{comma[differ[0]]:g}. Give --decimal point or --decimal comma."
            )
        return readings[decimal]

    @cached_property
    def _shown_elsewhere(self) -> str | None:
        """The mark of the columns that can be read in one way only, if they agree."""
        shown: set[str] = set()
        for column in self._columns:
            readings = _readings([split_unit(text)[0] for text in self._written(column).unique()])
            if len(readings) == 1:
                shown.update(readings)
        return shown.pop() if len(shown) == 1 else None

    def _unreadable(self, column: int, digits: dict[str, str]) -> ValueError:
        for text in digits:
            if not is_number(digits[text]) and not is_blank(text):
                return ValueError(
                    f"{self._cell(column, text)} is not a finite number. "
                    "Write a plain number, or leave the cell empty."
                )
        misfits = (
            [text for text in digits if to_number(digits[text], mark) is None]
            for mark in DECIMAL_MARKS
        )
        return ValueError(
            f"{self._cell(column, min(misfits, key=len)[0])} has another decimal mark "
            "than the rest of its column."
        )

    def _cell(self, column: int, text: str) -> str:
        return self._sheet.cell(column, self._sheet.columns[column] == text)


def _is_stored(cells: Any) -> Any:
    return np.array([isinstance(cell, StoredNumber) for cell in cells], dtype=bool)


def _readings(texts: Sequence[str]) -> dict[str, Floats]:
    """The numbers, under each decimal mark that fits all the texts."""
    readings: dict[str, Floats] = {}
    for decimal in DECIMAL_MARKS:
        numbers = []
        for text in texts:
            number = to_number(text, decimal)
            if number is None:
                break
            numbers.append(number)
        else:
            readings[decimal] = np.array(numbers, dtype=np.float64)
    return readings
