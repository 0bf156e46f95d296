"""The levels that a booster's file does not tie to a column, or does not hold at all.

A booster reads a category by its position among the levels, so a wrong list or order would change
its predictions in silence. What the files do not settle, the user is asked for.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from scfe._cli.text import (
    BOOLEANS,
    Spellings,
    is_blank,
    level_key,
    listing,
    name_key,
    split_unit,
    to_number,
)
from scfe._models.adapter import Schema
from scfe._results.wording import counted
from scfe._typing import Bools


def place_levels(
    schema: Schema, cells: Mapping[int, Any], names: Sequence[str], declared: Collection[int]
) -> Schema:
    """`schema`, with each of its `unplaced_levels` given to a column of the training `cells`.

    LightGBM keeps one list for each column of pandas' category dtype, in column order. Those need
    not be its categorical features.
    """
    lists = schema.unplaced_levels
    if not lists:
        return schema
    may_own, may_own_declared = np.zeros((2, len(lists), schema.width), dtype=bool)
    for column, values in cells.items():
        ends = schema.ranges.get(column)
        fitting = [at for at, levels in enumerate(lists) if _are_codes(ends, levels)]
        held = _keys_held(values) if fitting else set()
        for at in fitting:
            may_own[at, column] = _shows_levels(held, lists[at], ends)
            may_own_declared[at, column] = column in declared or values.dtype == "category"
    columns = _only_order(may_own) or _only_order(may_own_declared)
    if columns is None:
        fitting_names = [name for at, name in enumerate(names) if may_own[:, at].any()]
        hint = f" They could be among {listing(fitting_names)}." if fitting_names else ""
        raise ValueError(
            f"The model does not say which {counted(len(lists), 'column')} had pandas' category "
            f"dtype.{hint} Name exactly those with --categorical."
        )
    return replace(
        schema,
        levels=dict(zip(columns, lists, strict=True)),
        categories=set(columns),
        numbers=set(range(schema.width)) - set(columns),
        coded=schema.coded - set(columns),
    )


def _are_codes(ends: tuple[float, float] | None, levels: Sequence[Any]) -> bool:
    """Whether the least and the greatest number that reached the model can be levels' positions."""
    return ends is None or all(end % 1 == 0 and 0 <= end < len(levels) for end in ends)


def _shows_levels(held: set[Any], levels: Sequence[Any], ends: tuple[float, float] | None) -> bool:
    """Whether a column holds only these levels, or else the last one that the model met in it."""
    keys = [_key(level) for level in levels]
    if ends is None:
        return not held.isdisjoint(keys)
    return held <= set(keys) or keys[int(ends[1])] in held


def _only_order(may_own: Bools) -> list[int] | None:
    """A column for each row of `may_own`, from left to right, if there is just one such choice."""
    n_lists, width = may_own.shape
    leftmost = _leftmost(may_own)
    rightmost = [width - 1 - column for column in reversed(_leftmost(may_own[::-1, ::-1]))]
    return leftmost if len(leftmost) == n_lists and leftmost == rightmost else None


def _leftmost(may_own: Bools) -> list[int]:
    """The first column that each row can take after the last row's. It is short if one has none."""
    columns: list[int] = []
    for column in range(may_own.shape[1]):
        if len(columns) < len(may_own) and may_own[len(columns), column]:
            columns.append(column)
    return columns


def _keys_held(cells: Any) -> set[Any]:
    return {_key(cell) for cell in cells.dropna().unique() if not is_blank(str(cell))}


def _key(value: object) -> float | str:
    """The same for a level and for any way to write it in a cell."""
    text = split_unit(str(value))[0]
    for decimal in ("point", "comma"):
        number = to_number(text, decimal)
        if number is not None and not math.isnan(number):
            return number
    key = level_key(value)
    return float(BOOLEANS[key]) if key in BOOLEANS else key


def with_given_levels(
    schema: Schema, cells: Mapping[int, Any], names: Sequence[str], given: Sequence[Sequence[str]]
) -> Schema:
    """`schema`, with levels for each category that XGBoost stored none for.

    Each of `given` is a column's name and then its levels, as `--levels` takes them.
    """
    lacking = schema.categories - schema.coded - set(schema.levels)
    levels = dict(schema.levels)
    spellings = Spellings(names, name_key)
    for name, *texts in given:
        column = next((at for at in lacking if names[at] == spellings.find(name)), None)
        if column is None:
            raise ValueError(f"--levels names {name!r}, which is no category that lacks levels.")
        levels[column] = _typed_levels(name, texts, cells[column])
    for column in sorted(lacking & set(cells)):
        if column not in levels and cells[column].dtype != "category":
            raise ValueError(
                f"The model's file does not give the levels of {names[column]!r}. List them in the "
                f"order of its category dtype in training: --levels {names[column]!r} FIRST SECOND "
                "... Or give TRAINING as Parquet, with the column in that dtype."
            )
    return replace(schema, levels=levels)


def _typed_levels(name: str, texts: Sequence[str], cells: Any) -> list[Any]:
    """The levels as whole numbers if they all are, or else in the type of the training `cells`."""
    keys = [_key(text) for text in texts]
    if len(set(texts)) < len(texts) or not _keys_held(cells) <= set(keys):
        raise ValueError(f"--levels must list each level of {name!r} once, and leave none out.")
    if all(re.fullmatch(r"0|-?[1-9][0-9]*", text) for text in texts):
        return [int(text) for text in texts]
    values = cells.dropna().unique().tolist()
    typed = {_key(value): value for value in values if not isinstance(value, str)}
    return [typed.get(key, text) for key, text in zip(keys, texts, strict=True)]
