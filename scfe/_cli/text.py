"""Read text as people type it: names in any spelling, and numbers with either decimal mark."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any

from scfe._tables import names

# What pandas reads as missing, since most models were fitted on what it read.
MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>"}) | frozenset(
    {"NaN", "nan", "-NaN", "-nan", "NULL", "null", "None"}
)
_NO_NUMBER = {text.casefold() for text in MISSING} | {"?"}
DECIMAL_MARKS = {"point": ".", "comma": ","}
# Turns full-width characters, narrow spaces and the minus sign into ASCII. Unicode's NFKC would do
# so too, but would also make 10² into 102.
_TO_ASCII = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}
_TO_ASCII |= str.maketrans("\u00a0\u2009\u202f−", "   -")


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:(?P<group>[{other} '’])\d{{3}})+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?", re.ASCII)


_PATTERNS = {"point": _pattern(".", ","), "comma": _pattern(",", ".")}


def is_blank(text: str) -> bool:
    return text.strip().casefold() in _NO_NUMBER


def to_number(text: str, decimal: str) -> float | None:
    """NaN for a missing cell, and None for text that is no finite number."""
    text = text.strip() if text.isascii() else text.translate(_TO_ASCII).strip()
    match = _PATTERNS[decimal].fullmatch(text)
    if match is None:
        return math.nan if is_blank(text) else None
    if match["group"]:
        text = text.replace(match["group"], "")
    try:
        number = float(text.replace(DECIMAL_MARKS[decimal], "."))
    except ValueError:  # two kinds of thousands mark
        return None
    return number if math.isfinite(number) else None


def is_number(text: str) -> bool:
    return not is_blank(text) and any(
        to_number(text, decimal) is not None for decimal in DECIMAL_MARKS
    )


def level_key(value: object) -> str:
    """The same for texts that differ in case, spacing, Unicode form or a final period."""
    text = " ".join(unicodedata.normalize("NFKC", str(value)).casefold().split())
    return "".join(filter(str.isprintable, text)).removesuffix(".")


def name_key(value: object) -> str:
    """The same for monthly_charges, MonthlyCharges and 'Monthly charges'."""
    return re.sub(r"[ _.\-]", "", level_key(value))


class Spellings:
    """Known values, found by their text: exactly, or else loosely if only one fits."""

    def __init__(self, values: Iterable[Any], key: Callable[[object], str] = level_key) -> None:
        self._key = key
        self._exact = {str(value): value for value in values}
        self._loose: dict[str, list[Any]] = {}
        for value in self._exact.values():
            self._loose.setdefault(key(value), []).append(value)

    def find(self, text: str) -> Any:
        """The value that `text` stands for, or None."""
        for form in (text, text.strip()):
            if form in self._exact:
                return self._exact[form]
        close = self._loose.get(self._key(text), [])
        return close[0] if len(close) == 1 else None


def find_label(text: str, classes: Iterable[Any]) -> Any:
    """The class that `text` stands for, or None. 1, 1.0 and true are the same class."""
    classes = list(classes)
    spelled = Spellings(classes).find(text)
    if spelled is not None:
        return spelled
    try:
        number = float({"true": "1", "false": "0"}.get(level_key(text), text))
    except ValueError:
        return None
    return next((label for label in classes if label == number), None)


def listing(values: Iterable[Any], most: int = 6) -> str:
    """A few values for a message, each as the text that a file or a flag would hold."""
    return names.listing([str(value) for value in values], most)
