"""Say which row, and which of the user's columns, made a model raise an error."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from scfe._tables.table import Edit, Table

Refusal = Callable[[Table], Exception | None]  # the model's error on some rows, if it has one

_ABOUT_MISSING = re.compile(r"(?i)\b(nans?|na|natype|nonetype|none|null|missing|finite)\b")
_POSITION_IN_STEP = re.compile(r" in column \d+")  # scikit-learn's encoders count their own inputs


def describe_refusal(
    table: Table, first_row: int, refusal: Refusal, accepted: Table | None
) -> str | None:
    """A message on the first row at fault, or None if no row is refused by itself.

    `accepted` is a row that the model is known to take.
    """
    row = _first_refused(table, refusal)
    alone = table.slice(row, row + 1)
    error = refusal(alone)
    if error is None:
        return None
    said = str(error).partition("\n")[0]
    cause = missing_cells(alone) if _ABOUT_MISSING.search(said) else ""
    if not cause:
        column = _quoted_column(alone, said)
        if column is None:
            column = _refused_column(alone, table.slice(0, 1) if row else accepted, refusal)
        if column is not None:
            name = alone.labels[column]
            cause = f". It refuses {alone.column(column).tolist()[0]!r:.60} in feature {name!r}."
    if cause:
        said = _POSITION_IN_STEP.sub("", said)
    return f"The model cannot take row {first_row + row}{cause or '.'} It said: {said}"


def missing_cells(row: Table) -> str:
    """The end of a sentence on one row's missing cells, or nothing if it has none."""
    names = row.labels
    cells = ((name, row.column(position)[0]) for position, name in enumerate(names))
    missing = [repr(name) for name, cell in cells if cell is None or cell != cell]
    if not missing:
        return ""
    return (
        f", which has a missing value (NaN) in feature {', '.join(missing[:5])}. "
        "Fill it in, drop the row, or put an imputer in the model."
    )


def _first_refused(table: Table, refusal: Refusal) -> int:
    start, stop = 0, len(table)
    while stop - start > 1:
        middle = (start + stop) // 2
        if refusal(table.slice(start, middle)) is None:
            start = middle
        else:
            stop = middle
    return start


def _refused_column(row: Table, accepted: Table | None, refusal: Refusal) -> int | None:
    """Bisect for the first cell that is refused even when the later ones are `accepted`'s."""
    if accepted is None or (accepted.names, accepted.n_columns) != (row.names, row.n_columns):
        return None
    zero = np.zeros(1, np.intp)

    def is_refused(n_kept: int) -> bool:
        columns = range(n_kept, row.n_columns)
        mixed = row.edited({c: Edit(zero, accepted.column(c), zero) for c in columns})
        return refusal(mixed) is not None

    try:
        if is_refused(0):
            return None
        low, high = 0, row.n_columns
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if is_refused(middle) else (middle, high)
    except Exception:  # the row's dtypes may not hold the other's cells: keep the first error
        return None
    return low


def _quoted_column(row: Table, said: str) -> int | None:
    """The one column whose text the model's message quotes."""
    cells = (row.column(position).tolist()[0] for position in range(row.n_columns))
    quoted = [at for at, cell in enumerate(cells) if isinstance(cell, str) and repr(cell) in said]
    return quoted[0] if len(quoted) == 1 else None
