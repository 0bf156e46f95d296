"""Give each of the model's columns one type and one spelling, in both tables."""

from __future__ import annotations

import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from scfe._cli.numbers import MISSING, NumberReader, is_blank, is_number
from scfe._cli.schema import Schema
from scfe._cli.sheets import Sheet
from scfe._cli.spelling import Spellings, level_key, listing

_TRUTH = {"true": True, "false": False}
_EXACT_INTEGERS = 2**53


class Holds(Enum):
    NUMBERS = auto()
    TRUTHS = auto()
    TEXT = auto()
    AS_IS = auto()  # a column that the model drops, or a Parquet type of another kind


@dataclass(frozen=True)
class ColumnType:
    holds: Holds
    levels: Sequence[Any] = ()


def is_text(cells: Any) -> bool:
    return pd.api.types.infer_dtype(cells) in ("string", "empty")


def column_type(schema: Schema, column: int, cells: Any, categorical: bool) -> ColumnType:
    """What the model says that a column holds, or else what its training cells suggest."""
    if column in schema.unused:
        return ColumnType(Holds.AS_IS)
    if column in schema.levels:
        levels = [level for level in schema.levels[column] if not pd.isna(level)]
        return ColumnType(_holds(levels), levels)
    if not is_text(cells):
        values = cells.dropna().unique().tolist()
        return ColumnType(_holds(values), values if _holds(values) is Holds.TEXT else ())
    counts = {text: count for text, count in cells.value_counts().items() if not is_blank(text)}
    half = sum(counts.values()) / 2
    # A few bad cells must not turn a column of truths or numbers into levels.
    truths = sum(count for text, count in counts.items() if text.strip().casefold() in _TRUTH)
    if truths > half and not (categorical and truths < 2 * half):
        return ColumnType(Holds.TRUTHS)
    if column in schema.numbers:
        return ColumnType(Holds.NUMBERS)
    words = sum(count for text, count in counts.items() if not is_number(text))
    if words <= (0 if categorical else half):
        return ColumnType(Holds.NUMBERS)
    return ColumnType(Holds.TEXT, sorted(set(map(_plain, cells.dropna().unique())) - MISSING))


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip()


def _holds(values: Sequence[Any]) -> Holds:
    if values and all(isinstance(value, bool) for value in values):
        return Holds.TRUTHS
    if all(isinstance(value, Real) for value in values):
        return Holds.NUMBERS
    return Holds.TEXT if any(isinstance(value, str) for value in values) else Holds.AS_IS


def typed_columns(
    sheet: Sheet, types: dict[int, ColumnType], decimal: str | None
) -> dict[int, Any]:
    """The sheet's columns at the keys of `types`. Parquet's own types are kept."""
    columns = {at: sheet.columns[at] for at in types}
    texts = [at for at in types if is_text(columns[at])]
    numbers = NumberReader(sheet, [at for at in texts if types[at].holds is Holds.NUMBERS], decimal)
    for at in texts:
        if types[at].holds is Holds.NUMBERS:
            columns[at] = pd.Series(numbers.read(at))
        elif types[at].holds is Holds.TRUTHS:
            columns[at] = _truths(sheet, at)
        elif types[at].holds is Holds.TEXT:
            columns[at] = _levels(sheet, at, types[at].levels)
        if len(columns[at]) > 1 and columns[at].isna().all():
            warnings.warn(f"{sheet.path}: column {sheet.header[at]!r} is empty.", stacklevel=1)
    return columns


def is_whole(numbers: Any) -> bool:
    """Whether a column of floats holds only whole numbers and missing cells."""
    present = numbers.dropna()
    return bool(((present % 1 == 0) & (present.abs() < _EXACT_INTEGERS)).all())


def _truths(sheet: Sheet, at: int) -> Any:
    codes, texts = pd.factorize(sheet.columns[at].fillna(""))
    spellings = _TRUTH | {"1": True, "0": False}
    values = [np.nan if is_blank(text) else spellings.get(level_key(text)) for text in texts]
    if None in values:
        raise ValueError(f"{sheet.cell(at, codes == values.index(None))} is not true or false.")
    return pd.Series(np.array(values)[codes] if values else [], dtype=None if values else bool)


def _levels(sheet: Sheet, at: int, levels: Sequence[Any]) -> Any:
    codes, texts = pd.factorize(sheet.columns[at].fillna(""))
    spellings = Spellings(levels)
    values, unknown = np.empty(len(texts), dtype=object), []
    for code, text in enumerate(texts):
        level = spellings.find(text)
        # A cell that says None or NA is missing, unless a level is spelled just so.
        if text.strip() in MISSING and str(level).strip() != text.strip():
            level = np.nan
        elif level is None:
            level = _plain(text)
            unknown.append(code)
        values[code] = level
    if unknown:
        others = f" Nor is {listing(values[unknown[1:]])}." if unknown[1:] else ""
        warnings.warn(
            f"{sheet.cell(at, codes == unknown[0])} is not among the levels that the model "
            f"was fitted on ({listing(levels)}).{others}",
            stacklevel=1,
        )
    return pd.Series(values[codes], dtype=object)
