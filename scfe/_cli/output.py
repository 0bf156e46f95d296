"""Write the answers to a file. A failed write leaves no partial file."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from scfe._cli.tables import Tables
from scfe._cli.text import is_number
from scfe._results.frames import free_name
from scfe._results.wording import listed
from scfe._storage.files import replacing

_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # with their full-width forms


def check_output(path: Path, inputs: Iterable[Path], formats: Sequence[str]) -> None:
    """Refuse a bad output path before the work, not after."""
    if path.exists() and any(path.samefile(given) for given in inputs):
        raise ValueError(f"--output {path} is also an input. Choose another name.")
    if path.suffix.lower() not in formats:
        raise ValueError(f"--output {path} must end in {listed(formats, 'or')}.")
    if path.exists() and not path.is_file():
        raise ValueError(f"--output {path} is not an ordinary file. Choose another name.")
    if not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        raise ValueError(f"--output {path} is in a folder that is missing or read-only.")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the file in any failure."""
    try:
        yield
    except (OSError, ValueError, TypeError, NotImplementedError) as error:  # the last is Arrow's
        cause = getattr(error, "strerror", None) or error
        raise ValueError(f"{path} cannot be written: {cause}.") from error


def under_own_headings(table: Any, tables: Tables) -> Any:
    """`row`, the columns of the file of rows as it spells them, and then ours, which come last."""
    theirs = [tables.headings.get(name, name) for name in tables.rows]
    ours = [free_name(name, theirs) for name in table.columns[len(theirs) :]]
    return table.set_axis(theirs + ours, axis=1).reset_index(names=free_name("row", theirs))


def with_ids(table: Any, ids: Any) -> Any:
    """After `row`, the columns of its rows that the model does not read. Any could be the ID."""
    ours = table.rename(columns=lambda name: free_name(name, ids.columns))
    return pd.concat([ours.iloc[:, :1], ids.set_axis(ours.index), ours.iloc[:, 1:]], axis=1)


def write_table(table: Any, path: Path) -> None:
    with replacing(path) as file:
        if path.suffix.lower() == ".csv":
            _escape_table(table).to_csv(file, index=False, lineterminator="\r\n")
        else:
            table.to_parquet(file, index=False)


def _escape_table(table: Any) -> Any:
    columns = {}
    for position, (_, cells) in enumerate(table.items()):
        if cells.dtype.kind not in "biufmM":
            # Not `map`, which would make floats of long integers beside a missing cell.
            cells = pd.Series([_escape_formula(cell) for cell in cells], cells.index, object)
        columns[position] = cells
    return pd.DataFrame(columns).set_axis(list(map(_escape_formula, table)), axis=1)


def _escape_formula(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    if not isinstance(cell, str):
        return cell
    risky = cell.startswith(("\t", "\r")) or cell.lstrip().startswith(_FORMULA_STARTS)
    return f"'{cell}" if risky and not is_number(cell) else cell
