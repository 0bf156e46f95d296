"""Find the columns for lists of levels that a model stores without saying whose they are.

LightGBM keeps one list for each column of pandas' category dtype, in column order. Those need not
be its categorical features. But it also keeps the range of the numbers that it saw in each column,
and for such a column these are positions in the list. The training cells show which reading fits.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from scfe._cli.text import BOOLEANS, is_blank, level_key, listing, split_unit, to_number
from scfe._models.adapter import Schema
from scfe._typing import Floats

_MOST_VALUES = 1000  # the commonest of a column, which are enough to compare readings
_TIE = 1e-6  # less than any difference in the share of cells that fit


def place_levels(
    schema: Schema, cells: Mapping[int, Any], names: Sequence[str], declared: Collection[int]
) -> Schema:
    """`schema`, with each of its `unplaced_levels` given to a column of the training `cells`."""
    lists = schema.unplaced_levels
    if not lists:
        return schema
    gains = np.full((len(lists), schema.width), -np.inf)
    spelled = [{_key(level): code for code, level in enumerate(levels)} for levels in lists]
    for column, values in cells.items():
        low, high = schema.ranges.get(column, (-math.inf, math.inf))
        whole = column not in schema.ranges or (low >= 0 and low % 1 == high % 1 == 0)
        counts = values.value_counts().head(_MOST_VALUES if whole else 0)
        filled = [(_key(cell), n) for cell, n in counts.items() if not is_blank(str(cell))]
        total = max(sum(n for _, n in filled), 1)
        as_numbers = sum(n for key, n in filled if isinstance(key, float) and low <= key <= high)
        known = column in declared or values.dtype == "category"
        for at, codes in enumerate(spelled):
            if whole and (column not in schema.ranges or high < len(lists[at])):
                as_levels = sum(n for key, n in filled if low <= codes.get(key, math.nan) <= high)
                gains[at, column] = (as_levels - as_numbers) / total + _TIE * known

    # By default LightGBM's categorical features are the category columns, so they win a tie.
    usual = np.isin(np.arange(schema.width), list(schema.coded))
    columns = _best_columns(gains + usual * _TIE / (len(lists) + 1))
    # A choice is in doubt if breaking ties to the left or to the right gives another.
    slope = np.arange(schema.width) * _TIE / (schema.width * len(lists) + 1)
    doubtful = {
        column
        for other in (_best_columns(gains + slope), _best_columns(gains - slope))
        for levels, *pair in zip(lists, columns, other, strict=True)
        if pair[0] != pair[1] and levels != list(range(len(levels)))
        for column in pair
    }
    if doubtful:
        warnings.warn(
            f"The model does not say which of {listing(names[c] for c in sorted(doubtful))} had "
            f"pandas' category dtype. Its levels went to {listing(names[c] for c in columns)}. "
            "Name the columns that had that dtype with --categorical.",
            stacklevel=1,
        )
    return replace(
        schema,
        levels=dict(zip(columns, lists, strict=True)),
        categories=set(columns),
        numbers=set(range(schema.width)) - set(columns),
        coded=schema.coded - set(columns),
    )


def _key(value: object) -> float | str:
    """The same for a level and for any way to write it in a cell."""
    text = split_unit(str(value))[0]
    for decimal in ("point", "comma"):
        if (number := to_number(text, decimal)) is not None and not math.isnan(number):
            return number
    key = level_key(value)
    return float(BOOLEANS[key]) if key in BOOLEANS else key


def _best_columns(gains: Floats) -> list[int]:
    """A column for each row of `gains`, from left to right, with the greatest sum."""
    totals = gains.copy()
    for at in range(1, len(totals)):
        totals[at, 0] = -np.inf
        totals[at, 1:] += np.maximum.accumulate(totals[at - 1])[:-1]
    if not np.isfinite(totals[-1].max()):
        raise ValueError("The model's lists of levels fit none of its columns. Is it damaged?")
    columns = [gains.shape[1]]
    for row in totals[::-1]:
        columns.append(int(row[: columns[-1]].argmax()))
    return columns[:0:-1]
