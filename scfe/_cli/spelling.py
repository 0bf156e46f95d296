"""Match text as people type it to the model's own spelling."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any

from scfe._tables import names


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
