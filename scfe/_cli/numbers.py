"""Read numbers written with a decimal point or a decimal comma, and never guess which."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from scfe._cli.sheets import Sheet
from scfe._typing import Floats

# What pandas reads as missing, since most models were fitted on what it read.
MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>"}) | frozenset(
    {"NaN", "nan", "-NaN", "-nan", "NULL", "null", "None"}
)
_NO_NUMBER = {text.casefold() for text in MISSING} | {"?"}
_MARKS = {"point": ".", "comma": ","}
# Full-width forms, narrow spaces and the minus sign. Unicode's NFKC would also make 10² into 102.
_PLAIN = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}
_PLAIN |= str.maketrans("\u00a0\u2009\u202f−", "   -")


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:(?P<group>[{other} '’])\d{{3}})+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?", re.ASCII)


_PATTERNS = {"point": _pattern(".", ","), "comma": _pattern(",", ".")}


def is_blank(text: str) -> bool:
    return text.strip().casefold() in _NO_NUMBER


def to_number(text: str, decimal: str) -> float | None:
    """NaN for a missing cell, and None for text that is no finite number."""
    text = text.strip() if text.isascii() else text.translate(_PLAIN).strip()
    match = _PATTERNS[decimal].fullmatch(text)
    if match is None:
        return math.nan if is_blank(text) else None
    if match["group"]:
        text = text.replace(match["group"], "")
    try:
        number = float(text.replace(_MARKS[decimal], "."))
    except ValueError:  # two kinds of thousands mark
        return None
    return number if math.isfinite(number) else None


def is_number(text: str) -> bool:
    return not is_blank(text) and any(to_number(text, decimal) is not None for decimal in _MARKS)


class NumberReader:
    """Reads one sheet's columns of text. Where one is ambiguous, the others may settle it."""

    def __init__(self, sheet: Sheet, columns: Sequence[int], decimal: str | None) -> None:
        self._sheet, self._columns, self._decimal = sheet, columns, decimal

    def read(self, column: int) -> Floats:
        codes, texts = pd.factorize(self._sheet.columns[column].fillna(""))
        readings = _readings(texts)
        if not readings:
            raise self._unreadable(column, texts)
        if len(readings) == 1:
            return np.asarray(next(iter(readings.values()))[codes])
        point, comma = readings.values()
        differ = np.flatnonzero((point != comma) & ~np.isnan(point))
        if not len(differ):
            return np.asarray(point[codes])
        text = texts[differ[0]]
        decimal = self._decimal or self._shown_elsewhere
        if decimal is None and self._sheet.separator == "," and "," not in text:
            decimal = "point"
        if decimal is None:
            raise ValueError(
                f"{self._cell(column, text)} could be {point[differ[0]]:g} or "
                f"{comma[differ[0]]:g}. Give --decimal point or --decimal comma."
            )
        return np.asarray(readings[decimal][codes])

    @cached_property
    def _shown_elsewhere(self) -> str | None:
        """The mark of the columns that can be read in one way only, if they agree."""
        shown: set[str] = set()
        for column in self._columns:
            readings = _readings(self._sheet.columns[column].dropna().unique())
            if len(readings) == 1:
                shown.update(readings)
        return shown.pop() if len(shown) == 1 else None

    def _unreadable(self, column: int, texts: Any) -> ValueError:
        for text in texts:
            if not is_number(text) and not is_blank(text):
                return ValueError(
                    f"{self._cell(column, text)} is not a finite number. "
                    "Write a plain number, or leave the cell empty."
                )
        misfits = ([text for text in texts if to_number(text, mark) is None] for mark in _MARKS)
        return ValueError(
            f"{self._cell(column, min(misfits, key=len)[0])} has another decimal mark "
            "than the rest of its column."
        )

    def _cell(self, column: int, text: str) -> str:
        return self._sheet.cell(column, self._sheet.columns[column] == text)


def _readings(texts: Sequence[str]) -> dict[str, Floats]:
    """The numbers, under each decimal mark that fits all the texts."""
    readings: dict[str, Floats] = {}
    for decimal in _MARKS:
        numbers = []
        for text in texts:
            if (number := to_number(text, decimal)) is None:
                break
            numbers.append(number)
        else:
            readings[decimal] = np.array(numbers, dtype=np.float64)
    return readings
