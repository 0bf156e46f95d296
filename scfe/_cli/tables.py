"""The training table and the rows to explain, as frames that the model takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from scfe._cli.columns import ColumnType, Holds, column_type, is_text, is_whole, typed_columns
from scfe._cli.numbers import is_number
from scfe._cli.schema import Schema
from scfe._cli.sheets import Sheet
from scfe._cli.spelling import Spellings, listing, name_key

_TOTALS = {"total", "totals", "grandtotal", "sum", "total:", "totals:"}
_FEWEST_TO_SUM = 4  # rows; fewer can add up to the next by chance


@dataclass(frozen=True)
class Tables:
    training: Any  # the model's columns alone
    rows: Any  # in the file's order, with its other columns too
    label_at: int | None  # the label column's position in the training sheet
    whole: list[str]  # columns of whole numbers that missing cells keep in floats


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
    declared = set(map(name_key, categorical))
    types = {
        column: column_type(
            schema, column, training.columns[at], name_key(names[column]) in declared
        )
        for column, at in in_training.items()
    }
    known = _model_columns(training, in_training, types, len(names), decimal)
    asked = _model_columns(rows, in_rows, types, len(names), decimal)

    whole = []
    for column, at in in_training.items():
        if column in schema.categories or known[column].dtype == "category":
            if known[column].dtype != "category":
                levels = types[column].levels or sorted(known[column].dropna().unique())
                known[column] = _categories(known[column], pd.CategoricalDtype(levels))
            asked[column] = _categories(asked[column], known[column].dtype)
        elif types[column].holds is Holds.NUMBERS:
            from_text = is_text(training.columns[at])
            if from_text and is_whole(known[column]):
                whole.append(names[column])
                known[column] = _integers(known[column])
            if names[column] in whole or known[column].dtype.kind in "iu":
                asked[column] = _integers(asked[column])
    return Tables(
        training=pd.DataFrame(dict(zip(names, known, strict=True))),
        rows=_with_other_columns(rows, in_rows, names, asked),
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
        elif column not in schema.unused:
            absent.append(name)
    if absent:
        others = listing(sheet.header[at] for at in claims.get(None, ()))
        raise ValueError(
            f"{sheet.path} lacks the model's column{'s' * (len(absent) > 1)} {listing(absent)}."
            + (f" It also has {others}." if others else "")
        )
    return found


def _model_columns(
    sheet: Sheet,
    places: dict[int, int],
    types: dict[int, ColumnType],
    width: int,
    decimal: str | None,
) -> list[Any]:
    wanted = {at: types.get(column, ColumnType(Holds.AS_IS)) for column, at in places.items()}
    _refuse_notes(sheet, wanted)
    typed = typed_columns(sheet, wanted, decimal)
    _refuse_sums(sheet, [typed[at] for at in wanted if wanted[at].holds is Holds.NUMBERS])
    blank = pd.Series([""] * len(sheet.columns[0]), dtype=object)
    return [typed[places[column]] if column in places else blank for column in range(width)]


def _refuse_notes(sheet: Sheet, types: dict[int, ColumnType]) -> None:
    """A spreadsheet pads a total or a footnote to full width, where it could pass for a row."""
    last = len(sheet.columns[0]) - 1
    if sheet.separator is None or last < 0:
        return
    cells = [column.iloc[last].strip() for column in sheet.columns]
    filled = [at for at, text in enumerate(cells) if text]
    if not filled:
        return
    first = filled[0]
    if first in types and cells[first] in types[first].levels:
        return
    if name_key(cells[first]) in _TOTALS:
        raise ValueError(f"{sheet.place(last)} looks like a row of totals. Remove it.")
    if len(filled) == 1 and len(cells) > 2 and not is_number(cells[first]):
        raise ValueError(f"{sheet.place(last)} looks like a note, not a row. Remove it.")


def _refuse_sums(sheet: Sheet, numbers: Sequence[Any]) -> None:
    """Totals under another name, or none: a last row that sums every column that it fills."""
    last = len(sheet.columns[0]) - 1
    if sheet.separator is None or last < _FEWEST_TO_SUM:
        return
    filled = [column for column in numbers if column.notna()[last] and column[last] != 0]
    if len(filled) > 1 and all(
        np.count_nonzero(column[:last]) >= _FEWEST_TO_SUM
        and np.isclose(column[:last].sum(), column[last], rtol=1e-6)
        for column in filled
    ):
        raise ValueError(f"{sheet.place(last)} looks like a row of totals. Remove it.")


def _integers(numbers: Any) -> Any:
    exact = numbers.dtype == np.float64 and not numbers.hasnans and is_whole(numbers)
    return numbers.astype(np.int64) if exact else numbers


def _categories(cells: Any, like: Any) -> Any:
    """`cells` in the category dtype `like`, widened so that no cell is lost."""
    levels = dict.fromkeys([*like.categories, *sorted(cells.dropna().unique(), key=str)])
    return cells.astype(object).astype(pd.CategoricalDtype(list(levels), ordered=like.ordered))


def _with_other_columns(
    sheet: Sheet, places: dict[int, int], names: Sequence[str], typed: Sequence[Any]
) -> Any:
    """The sheet's other columns, such as an ID, stay as they were written."""
    model_column = {at: column for column, at in places.items()}
    columns = {}
    for at, heading in enumerate(sheet.header):
        if at in model_column:
            columns[names[model_column[at]]] = typed[model_column[at]]
            continue
        name = heading.strip()
        while name in columns or name in names:
            name += "_"
        columns[name] = sheet.columns[at]
    absent = {name: typed[column] for column, name in enumerate(names) if column not in places}
    return pd.DataFrame(columns | absent)
