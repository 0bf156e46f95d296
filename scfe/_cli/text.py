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
BOOLEANS = {"true": True, "false": False}
DECIMAL_MARKS = {"point": ".", "comma": ","}
# Turns full-width characters, narrow spaces and the minus sign into ASCII. Unicode's NFKC would do
# so too, but would also make 10² into 102.
_TO_ASCII = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}
_TO_ASCII |= str.maketrans("\u00a0\u2009\u202f−", "   -")


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:(?P<group>[{other} '’])\d{{3}})+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?", re.ASCII)


_PATTERNS = {"point": _pattern(".", ","), "comma": _pattern(",", ".")}


_SIGNS = (
    "".join(sign for sign in map(chr, range(0x2100)) if unicodedata.category(sign) == "Sc")
    + "\uffe0\uffe1\uffe5\uffe6"
)
_UNIT = rf"(?:[A-Z]{{0,3}}[{_SIGNS}]|%)"  # with a country's letters, as in R$ and US$
_UNIT_FIRST = re.compile(rf"(?P<sign>[+-]?) ?(?P<unit>{_UNIT}) *(?P<number>.+)")
_UNIT_LAST = re.compile(rf"(?P<sign>)(?P<number>.*[\d.,)]) ?(?P<unit>{_UNIT})")


def split_unit(text: str) -> tuple[str, str]:
    """The number in `text` and its currency or percent sign, or else `text` and no sign."""
    plain = _in_ascii(text)
    inner = _unbracketed(plain)
    match = _UNIT_FIRST.fullmatch(inner) or _UNIT_LAST.fullmatch(inner)
    if match is None:
        return text, ""
    digits = _unbracketed(match["number"])
    # Accountants put a negative amount in brackets, with the sign inside or outside.
    number = "-" * ((inner != plain) + (digits != match["number"])) + match["sign"] + digits
    return (number, match["unit"]) if is_number(number) else (text, "")


def _in_ascii(text: str) -> str:
    return (text if text.isascii() else text.translate(_TO_ASCII)).strip()


def _unbracketed(text: str) -> str:
    return text[1:-1].strip() if text.startswith("(") and text.endswith(")") else text


def is_blank(text: str) -> bool:
    return text.strip().casefold() in _NO_NUMBER


def to_number(text: str, decimal: str) -> float | None:
    """NaN for a missing cell, and None for text that is no finite number."""
    text = _in_ascii(text)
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


def tidied(text: str) -> str:
    """`text` without padding, and in one Unicode form."""
    return unicodedata.normalize("NFC", str(text)).strip()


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


def find_column(name: Any, columns: Spellings) -> Any:
    """The column that a flag or a setting means, or else `name`, for the library to judge."""
    found = columns.find(str(name))
    return name if found is None else found


def find_label(text: str, classes: Iterable[Any]) -> Any:
    """The class that `text` stands for, or None. 1, 1.0 and true are the same class."""
    classes = list(classes)
    spelled = Spellings(classes).find(text)
    if spelled is not None:
        return spelled
    try:
        number = float(BOOLEANS.get(level_key(text), text))
    except ValueError:
        return None
    return next((label for label in classes if label == number), None)


def listing(values: Iterable[Any], most: int = 6) -> str:
    """A few values for a message, each as the text that a file or a flag would hold."""
    return names.listing([str(value) for value in values], most)
