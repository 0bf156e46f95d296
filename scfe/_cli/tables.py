"""The training table and the rows to explain, as frames that the model takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from scfe._cli.columns import ColumnType, Holds, column_type, is_text, is_whole, typed_columns
from scfe._cli.footers import refuse_notes, refuse_sums
from scfe._cli.numbers import is_number
from scfe._cli.schema import Schema
from scfe._cli.sheets import Sheet
from scfe._cli.spelling import Spellings, listing, name_key


@dataclass(frozen=True)
class Tables:
    training: Any  # the model's columns alone
    rows: Any  # in the file's order, with its other columns too
    label_at: int | None  # the label column's position in the training sheet
    whole: list[str]  # columns of whole numbers, even where missing cells keep them in floats


def make_tables(
    training: Sheet,
    rows: Sheet,
    schema: Schema,
    *,
    label: str | None = None,
    decimal: str | None = None,
    categorical: Sequence[str] = (),
) -> Tables:
    label_at = None if label is None else _find_label_column(training, str(label))
    names = schema.names or _names_by_position(training, schema, label_at)
    in_training, in_rows = (_locate(sheet, names, schema) for sheet in (training, rows))
    if label_at in in_training.values():
        raise ValueError(f"--label {label} is one of the model's inputs, not its label.")
    if not len(training.columns[0]):
        raise ValueError(f"{training.path} has a header, but no rows.")
    shared = [column for column in in_training if column in in_rows]
    declared = set(map(name_key, categorical))
    types = {}
    for column in shared:
        cells = training.columns[in_training[column]]
        types[column] = column_type(schema, column, cells, name_key(names[column]) in declared)
    known = _model_columns(training, in_training, types, decimal)
    asked = _model_columns(rows, in_rows, types, decimal)

    whole = []
    for column in shared:
        old, new = known[column], asked[column]
        if column in schema.categories or old.dtype == "category":
            old, new = _as_categories(old, new, types[column].levels)
        elif types[column].holds is Holds.NUMBERS:
            from_text = is_text(training.columns[in_training[column]])
            if old.dtype.kind in "iu" or (from_text and is_whole(old)):
                whole.append(names[column])
                old, new = _integers(old), _integers(new)
        known[column], asked[column] = old, new
    return Tables(
        training=pd.DataFrame({names[column]: known[column] for column in shared}),
        rows=_with_other_columns(rows, {in_rows[c]: (names[c], asked[c]) for c in shared}),
        label_at=label_at,
        whole=whole,
    )


def _find_label_column(sheet: Sheet, label: str) -> int:
    name = Spellings(sheet.header, name_key).find(label)
    if name is None:
        raise ValueError(f"{sheet.path} has no column {label!r}: only {listing(sheet.header, 30)}.")
    return sheet.header.index(name)


def _names_by_position(sheet: Sheet, schema: Schema, label_at: int | None) -> list[str]:
    """For a model that was fitted on an array, the training table's own names."""
    names = [name.strip() for at, name in enumerate(sheet.header) if at != label_at]
    counted = names == list(map(str, range(len(names))))  # as pandas names an array's columns
    if sum(map(is_number, names)) > len(names) / 2 and not counted:
        raise ValueError(f"{sheet.path} starts with numbers. Add a header that names its columns.")
    if schema.width not in (0, len(names)):
        hint = " If one is the label, name it with --label." if label_at is None else ""
        raise ValueError(
            f"The model has no column names and takes {schema.width} columns in order, "
            f"but {sheet.path} gives {len(names)}.{hint}"
        )
    return names


def _locate(sheet: Sheet, names: Sequence[str], schema: Schema) -> dict[int, int]:
    """For each of the model's columns, its position in the sheet. Unused ones may be absent."""
    spellings = Spellings(names, name_key)
    claims: dict[str | None, list[int]] = {}
    for at, heading in enumerate(sheet.header):
        claims.setdefault(spellings.find(heading), []).append(at)
    found, absent = {}, []
    for column, name in enumerate(names):
        loose = claims.get(name, [])
        places = [at for at in loose if sheet.header[at] == name] or loose
        if len(places) > 1:
            raise ValueError(f"{sheet.path} has {len(places)} columns called {name!r}. Keep one.")
        if places:
            found[column] = places[0]
        elif schema.names is None or column not in schema.unused:
            absent.append(name)
    if absent:
        others = listing(sheet.header[at] for at in claims.get(None, ()))
        raise ValueError(
            f"{sheet.path} lacks the model's column{'s' * (len(absent) > 1)} {listing(absent)}."
            + (f" It also has {others}." if others else "")
        )
    return found


def _model_columns(
    sheet: Sheet, places: dict[int, int], types: dict[int, ColumnType], decimal: str | None
) -> dict[int, Any]:
    wanted = {places[column]: kind for column, kind in types.items()}
    refuse_notes(sheet, wanted)
    typed = typed_columns(sheet, wanted, decimal)
    refuse_sums(sheet, [typed[at] for at in wanted if wanted[at].holds is Holds.NUMBERS])
    return {column: typed[places[column]] for column in types}


def _integers(numbers: Any) -> Any:
    exact = numbers.dtype == np.float64 and not numbers.hasnans and is_whole(numbers)
    return numbers.astype(np.int64) if exact else numbers


def _as_categories(known: Any, asked: Any, levels: Sequence[Any]) -> tuple[Any, Any]:
    """Without the model's levels, they are sorted, as pandas would have them."""
    if known.dtype != "category":
        known = _widened(known, pd.CategoricalDtype(levels or sorted(known.dropna().unique())))
    return known, _widened(asked, known.dtype)


def _widened(cells: Any, like: Any) -> Any:
    """`cells` in the category dtype `like`, with more levels so that no cell is lost."""
    levels = dict.fromkeys([*like.categories, *cells.dropna().unique()])
    return cells.astype(object).astype(pd.CategoricalDtype(list(levels), ordered=like.ordered))


def _with_other_columns(sheet: Sheet, typed: dict[int, tuple[str, Any]]) -> Any:
    """The sheet's other columns, such as an ID, stay as they were written."""
    taken, columns = {name for name, _ in typed.values()}, {}
    for at, heading in enumerate(sheet.header):
        name, cells = typed.get(at, (heading.strip(), sheet.columns[at]))
        while at not in typed and (name in columns or name in taken):
            name += "_"
        columns[name] = cells
    return pd.DataFrame(columns)
