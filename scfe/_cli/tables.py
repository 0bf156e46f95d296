"""The training table and the rows to explain, with the types and spellings that the model takes."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from scfe._cli.levels import place_levels, with_given_levels
from scfe._cli.numbers import Notation, NumberReader
from scfe._cli.sheets import Sheet
from scfe._cli.text import (
    BOOLEANS,
    MISSING,
    Spellings,
    find_column,
    is_blank,
    is_number,
    level_key,
    listing,
    name_key,
    split_unit,
    tidied,
)
from scfe._models.adapter import Schema

_EXACT_INTEGERS = 2**53  # float64 holds every whole number below this
_TOTALS = {"total", "totals", "grandtotal", "sum", "total:", "totals:"}
_FEWEST_TO_SUM = 4  # rows; fewer can add up to the next by chance
_SUM_TOLERANCE = 1e-6  # relative
_NAMES_SHOWN = 30


class CellType(Enum):
    NUMBERS = auto()
    BOOLEANS = auto()
    TEXT = auto()
    AS_IS = auto()  # a column that the model drops, or a Parquet type of another kind


_WORDS = CellType.TEXT, CellType.BOOLEANS


@dataclass(frozen=True)
class ColumnType:
    cell_type: CellType
    levels: Sequence[Any] = ()
    signs: set[str] = field(default_factory=set)  # the currency or percent sign, once it is met


@dataclass(frozen=True)
class Tables:
    training: Any  # the model's columns, and those that relations name
    rows: Any  # in the file's order, with its other columns too
    label_at: int | None  # the label column's position in the training sheet
    read: frozenset[str]  # the columns that the model or a relation reads; others are as written
    headings: dict[str, str]  # the model's columns as the file of rows spells them


def make_tables(
    training: Sheet,
    rows: Sheet,
    schema: Schema,
    *,
    label: str | None = None,
    decimal: str | None = None,
    percent: str | None = None,
    categorical: Sequence[str] = (),
    levels: Sequence[Sequence[str]] = (),
    continuous: Sequence[str] = (),
    related: Sequence[Any] = (),
    signed_numbers: bool = False,
) -> Tables:
    """`related` are the names in relations, whose columns are read even if the model has none.

    With `signed_numbers`, $5 is a number even where the model does not say what it takes.
    """
    label_at = None if label is None else _find_label_column(training, str(label))
    schema = _with_related(schema, related, training, rows, label_at)
    names = schema.names or _names_by_position(training, schema, label_at)
    in_training, in_rows = (_locate(sheet, names, schema) for sheet in (training, rows))
    if label_at in in_training.values():
        raise ValueError(f"--label {label} is one of the model's inputs, not its label.")
    if not len(training.columns[0]):
        raise ValueError(f"{training.path} has a header, but no rows.")
    shared = [column for column in in_training if column in in_rows]
    spellings = Spellings(names, name_key)
    named = {find_column(name, spellings) for name in categorical}
    declared = {column for column in shared if names[column] in named}
    cells = {column: training.columns[in_training[column]] for column in shared}
    schema = place_levels(schema, cells, names, declared)
    stored = set(schema.levels)
    schema = with_given_levels(schema, cells, names, levels)
    types = {c: _column_type(schema, c, cells[c], c in declared, signed_numbers) for c in shared}
    known = _model_columns(training, in_training, types, Notation(decimal, percent))
    asked = _model_columns(rows, in_rows, types, Notation(decimal, percent))

    floats = {find_column(name, spellings) for name in continuous}
    for column in shared:
        old, new = known[column], asked[column]
        is_numbers = types[column].cell_type is CellType.NUMBERS
        if is_numbers and column in schema.numbers:
            old, new = _without_categories(old), _without_categories(new)
        if column in schema.levels and column not in stored:  # --levels outranks a Parquet dtype
            old = _without_categories(old)
        is_codes = is_numbers and column in schema.coded
        if (column in schema.categories and not is_codes) or old.dtype == "category":
            old, new = _as_categories(old, new, types[column].levels)
        elif is_numbers and names[column] in floats:
            old, new = _floats(old), _floats(new)
        elif is_numbers:
            # Text has no dtype, so this only picks one. The library infers the precision.
            exact = _is_text(cells[column]) or _holds_number_objects(cells[column])
            if old.dtype.kind in "iu" or (exact and _is_whole(old)):
                old, new = _integers(old), _integers(new)
        known[column], asked[column] = old, new
    return Tables(
        training=pd.DataFrame({names[column]: known[column] for column in shared}),
        rows=_with_other_columns(rows, {in_rows[c]: (names[c], asked[c]) for c in shared}),
        label_at=label_at,
        read=frozenset(names[column] for column in shared if column not in schema.unused),
        headings={names[column]: rows.header[in_rows[column]].strip() for column in shared},
    )


def _with_related(
    schema: Schema, related: Sequence[Any], training: Sheet, rows: Sheet, label_at: int | None
) -> Schema:
    """The schema, as if the model also read the columns that relations name."""
    if not related:
        return schema
    names = list(schema.names or _names_by_position(training, schema, label_at))
    n_own, used = len(names), set()
    in_training, in_rows = (Spellings(sheet.header, name_key) for sheet in (training, rows))
    for given in dict.fromkeys(map(str, related)):
        name, heading = Spellings(names, name_key).find(given), in_training.find(given)
        if name is None and heading is None:
            continue  # a group of columns, or a mistake that the library will point at
        if name is None:
            if training.header.index(heading) == label_at:
                raise ValueError(f"A relation names {given!r}, which is the --label column.")
            name = heading.strip()
            names.append(name)
        at = names.index(name)
        used.add(at)
        for sheet, headings in ((training, in_training), (rows, in_rows)):
            if (at >= n_own or at in schema.unused) and headings.find(name) is None:
                raise ValueError(f"{sheet.path} lacks the column {name!r}, which a relation names.")
    return replace(schema, names=schema.names and names, unused=schema.unused - used)


def _find_label_column(sheet: Sheet, label: str) -> int:
    at = sheet.find(label)
    if at is None:
        raise ValueError(
            f"{sheet.path} has no column {label!r}: only {listing(sheet.header, _NAMES_SHOWN)}."
        )
    return at


def _names_by_position(sheet: Sheet, schema: Schema, label_at: int | None) -> list[str]:
    """For a model that was fitted on an array, the training table's own names."""
    headings = [heading for at, heading in enumerate(sheet.header) if at != label_at]
    names = [heading.strip() for heading in headings if heading not in sheet.unnamed]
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
            raise ValueError(
                f"{sheet.path} has {len(places)} columns called {name!r}, which differ. Keep one."
            )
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
    sheet: Sheet, places: dict[int, int], types: dict[int, ColumnType], notation: Notation
) -> dict[int, Any]:
    wanted = {places[column]: kind for column, kind in types.items()}
    _refuse_notes(sheet, wanted)
    typed = _typed_columns(sheet, wanted, notation)
    _refuse_totals(sheet, wanted, typed)
    return {column: typed[places[column]] for column in types}


def _integers(numbers: Any) -> Any:
    exact = numbers.dtype == np.float64 and not numbers.hasnans and _is_whole(numbers)
    return numbers.astype(np.int64) if exact else numbers


def _floats(numbers: Any) -> Any:
    return numbers.astype(np.float64) if numbers.dtype.kind in "iu" else numbers


def _without_categories(cells: Any) -> Any:
    return pd.Series(np.asarray(cells)) if cells.dtype == "category" else cells


def _as_categories(known: Any, asked: Any, levels: Sequence[Any]) -> tuple[Any, Any]:
    """Both columns as categories: of the training cells' own dtype, or else of `levels`."""
    if known.dtype != "category":
        known = _widened(known, pd.CategoricalDtype(levels))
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
        is_text = sheet.lines is not None and at not in typed
        columns[name] = cells.map(str).astype(object) if is_text else cells  # no StoredNumber
    return pd.DataFrame(columns)


# The type of each column


def _is_text(cells: Any) -> bool:
    return pd.api.types.infer_dtype(cells) in ("string", "empty")


def _holds_number_objects(cells: Any) -> bool:
    """Parquet's decimals, and its integers where some are missing."""
    kind = pd.api.types.infer_dtype(cells)
    return cells.dtype == object and kind in ("decimal", "integer")


def _column_type(
    schema: Schema, column: int, cells: Any, categorical: bool, signed: bool
) -> ColumnType:
    """What the model says that a column holds, or else what its training cells suggest."""
    if column in schema.unused:
        return ColumnType(CellType.AS_IS)
    if column in schema.levels:
        levels = [level for level in schema.levels[column] if not pd.isna(level)]
        return ColumnType(_cell_type(levels), levels)
    if _holds_number_objects(cells):
        return ColumnType(CellType.NUMBERS)
    if not _is_text(cells):
        values = cells.dropna().unique().tolist()
        return ColumnType(_cell_type(values), values if _cell_type(values) is CellType.TEXT else ())
    counts = {text: count for text, count in cells.value_counts().items() if not is_blank(text)}
    half = sum(counts.values()) / 2
    # A few bad cells must not turn a column of booleans or numbers into levels.
    booleans = sum(count for text, count in counts.items() if text.strip().casefold() in BOOLEANS)
    if booleans > half and not (categorical and booleans < 2 * half):
        return ColumnType(CellType.BOOLEANS)
    if column in schema.numbers:
        return ColumnType(CellType.NUMBERS)
    plain = {text for text in counts if is_number(split_unit(text)[0] if signed else text)}
    words = sum(count for text, count in counts.items() if text not in plain)
    if column not in schema.texts and words <= (0 if categorical else half):
        return ColumnType(CellType.NUMBERS)
    # A model that knows levels only by their spelling takes no missing one, so NA is a level.
    missing = {""} if column in schema.texts else MISSING
    return ColumnType(CellType.TEXT, sorted(set(map(tidied, cells.dropna().unique())) - missing))


def _cell_type(values: Sequence[Any]) -> CellType:
    if values and all(isinstance(value, bool) for value in values):
        return CellType.BOOLEANS
    if all(isinstance(value, Real) for value in values):
        return CellType.NUMBERS
    return CellType.TEXT if any(isinstance(value, str) for value in values) else CellType.AS_IS


def _typed_columns(
    sheet: Sheet, types: dict[int, ColumnType], notation: Notation
) -> dict[int, Any]:
    """The sheet's columns at the keys of `types`. Parquet's own types are kept."""
    columns = {at: sheet.columns[at] for at in types}
    typed = [at for at in types if types[at].cell_type is not CellType.AS_IS]
    texts = [at for at in typed if _is_text(columns[at])]
    numbers = NumberReader(
        sheet, [at for at in texts if types[at].cell_type is CellType.NUMBERS], notation
    )
    for at in types:
        if types[at].cell_type is CellType.NUMBERS and _holds_number_objects(columns[at]):
            columns[at] = columns[at].astype(np.float64)
    for at in texts:
        if types[at].cell_type is CellType.NUMBERS:
            columns[at] = pd.Series(numbers.read(at, types[at].signs))
        elif types[at].cell_type is CellType.BOOLEANS:
            columns[at] = _booleans(sheet, at)
        elif types[at].cell_type is CellType.TEXT:
            columns[at] = _levels(sheet, at, types[at].levels)
        if len(columns[at]) > 1 and columns[at].isna().all():
            warnings.warn(f"{sheet.path}: column {sheet.header[at]!r} is empty.", stacklevel=1)
    return columns


def _is_whole(numbers: Any) -> bool:
    """Whether a column of floats holds only whole numbers and missing cells."""
    present = numbers.dropna()
    return bool(((present % 1 == 0) & (present.abs() < _EXACT_INTEGERS)).all())


def _booleans(sheet: Sheet, at: int) -> Any:
    codes, texts = pd.factorize(sheet.columns[at].fillna(""))
    spellings = BOOLEANS | {"1": True, "0": False}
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
            level = tidied(text)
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


# Last lines that are totals or notes


def _last_record(sheet: Sheet, types: dict[int, ColumnType]) -> tuple[int, list[str]]:
    """The last row that holds anything, and its filled cells unless the first is a level."""
    rows = np.flatnonzero(~sheet.empty_records())
    if sheet.lines is None or not len(rows):
        return -1, []
    last = int(rows[-1])
    cells = {at: text for at, column in enumerate(sheet.columns) if (text := column[last].strip())}
    first = min(cells)
    is_level = first in types and cells[first] in types[first].levels
    return last, [] if is_level else list(cells.values())


def _refuse_notes(sheet: Sheet, types: dict[int, ColumnType]) -> None:
    """A spreadsheet pads a footnote to full width, where it could pass for a row."""
    last, cells = _last_record(sheet, types)
    if len(cells) == 1 and len(sheet.columns) > 2 and not is_number(split_unit(cells[0])[0]):
        raise ValueError(f"{sheet.place(last)} looks like a note, not a row. Remove it.")


def _refuse_totals(sheet: Sheet, types: dict[int, ColumnType], typed: dict[int, Any]) -> None:
    """The label Sum is not enough to refuse the last row, since it is a surname too."""
    last, cells = _last_record(sheet, types)
    if last < 0:
        return
    numbers = [typed[at] for at in types if types[at].cell_type is CellType.NUMBERS]
    filled = [column for column in numbers if column.notna()[last] and column[last] != 0]
    n_terms = [  # of each number that is the sum of those above it
        int(np.count_nonzero(column[:last].fillna(0)))
        for column in filled
        if np.isclose(column[:last].sum(), column[last], rtol=_SUM_TOLERANCE)
    ]
    is_total = len(n_terms) == len(filled) > 1 and min(n_terms) >= _FEWEST_TO_SUM
    is_labelled = bool(cells) and name_key(cells[0]) in _TOTALS
    if is_labelled:
        words = [typed[at] for at in types if types[at].cell_type in _WORDS]
        lacks_words = len(words) > 1 and all(column.isna()[last] for column in words)
        is_total |= lacks_words or 2 * sum(n > 1 for n in n_terms) >= max(len(filled), 1)
        is_total |= name_key(cells[0]) != "sum"
    if is_total:
        raise ValueError(
            f"{sheet.place(last)} looks like a row of totals. Remove it, or if it is a record, "
            "move it up."
        )
    if is_labelled:
        warnings.warn(
            f"{sheet.place(last)} starts with {cells[0]!r}, but does not add up the rows above, "
            "so it was read as a record.",
            stacklevel=1,
        )
