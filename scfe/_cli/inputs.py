"""A command's tables, in the types that its model turns out to take."""

from __future__ import annotations

import re
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from scfe._cli.model_files import naming_model
from scfe._cli.sheets import Sheet
from scfe._cli.tables import Tables, make_tables
from scfe._cli.text import listing
from scfe._infer.unread import tied_columns
from scfe._models.adapter import Schema
from scfe._models.oracle import Oracle
from scfe._tables import as_table
from scfe._typing import Bools


class Inputs(NamedTuple):
    """The files, read as far as that needs no types."""

    schema: Schema
    training: Sheet
    rows: Sheet  # the training table again, for a command that has no others
    peers: Sheet | None  # the reference rows of `scfe reasons`
    related: list[Any]  # the columns to read, even if the model does not


def typed_tables(
    inputs: Inputs, oracle: Oracle, settings: dict[str, Any], arguments: Namespace
) -> tuple[Tables, Any, Any]:
    """The tables, the training rows that the model takes, and any reference rows."""
    schema, training, rows, peers, related = inputs
    continuous = settings.get("continuous", ())
    read = partial(
        make_tables,
        training,
        schema=schema,
        label=settings.get("label"),
        decimal=arguments.decimal,
        percent=arguments.percent,
        categorical=settings.get("categorical", ()),
        levels=arguments.levels or (),
        continuous=() if isinstance(continuous, bool) else continuous,
        related=related,
    )
    if settings.get("infer", True):
        read = partial(read, related=[*related, *_tied(read, schema, training, rows, related)])
    tables = read(rows)
    try:
        known = _usable_training_rows(oracle, tables.training, training, arguments.model)
    except ValueError:
        # A user's own step does not say whether it takes "$5" or 5, so the text was tried first.
        read = partial(read, signed_numbers=True)
        tables = read(rows)
        known = _usable_training_rows(oracle, tables.training, training, arguments.model)
    left_out = _refused_empty_records(oracle, tables, rows)
    if left_out.any():
        tables = read(rows.without(left_out))
        tables.rows.index = np.flatnonzero(~left_out)
    if peers is None:
        return tables, known, None
    peers = peers.without(peers.empty_records())
    reference = read(peers).rows
    with naming_lines(peers, reference.index):
        oracle.judge(as_table(reference[list(tables.training)]))
    return tables, known, reference


def _tied(
    read: Callable[..., Tables], schema: Schema, training: Sheet, rows: Sheet, related: list[Any]
) -> list[str]:
    """The columns that the model ignores and `fit` will not. Others stay as they are written."""
    names = [schema.names[at] for at in schema.unused] if schema.names else []
    unread = [name for name in names if None not in (training.find(name), rows.find(name))]
    if not unread:
        return []
    try:
        frame = read(training, related=[*related, *unread]).training
    except ValueError:  # they need not be readable as numbers, or as anything
        return []
    places = [at for at, name in enumerate(frame) if name in unread and name not in related]
    return [frame.columns[at] for at in sorted(tied_columns(as_table(frame), places))]


def _usable_training_rows(oracle: Oracle, frame: Any, sheet: Sheet, model: Path) -> Any:
    """Prepare the oracle, and leave out the rows with a missing cell that the model refuses.

    People often drop such rows to train, and yet keep them in the file.
    """
    missing = frame.isna()
    incomplete = missing.any(axis=1)
    sample = frame if incomplete.all() else frame[~incomplete]
    with naming_lines(sheet, sample.index), naming_model(model):
        oracle.prepare(as_table(sample))
    if _can_judge(oracle, frame[incomplete]):
        return frame
    needed = []  # a model may fill in or drop some columns, and not others
    for name in frame.columns[missing.any()]:
        probe = sample.head(1).copy()
        probe[name] = frame[name][missing[name]].head(1).set_axis(probe.index)
        if not _can_judge(oracle, probe):
            needed.append(name)
    refused = missing[needed].any(axis=1)
    if refused.any():
        warnings.warn(
            f"{sheet.place(refused.argmax())}: the model takes no missing cells in "
            f"{listing(needed)}, so training rows that have them are left out "
            f"({refused.sum():,} of {len(frame):,}).",
            stacklevel=1,
        )
    return frame[~refused]


def _can_judge(oracle: Oracle, frame: Any) -> bool:
    try:
        oracle.judge(as_table(frame))
    except (ValueError, TypeError):
        return False
    return True


def _refused_empty_records(oracle: Oracle, tables: Tables, sheet: Sheet) -> Bools:
    """The empty records, which spreadsheets often add, if the model cannot judge them."""
    empty = sheet.empty_records()
    if not empty.any():
        return empty
    if _can_judge(oracle, tables.rows.loc[empty, list(tables.training)]):
        fate, left_out = "are explained as rows of missing cells", np.zeros_like(empty)
    else:
        fate, left_out = "get no advice, since the model takes no missing cells", empty
    warnings.warn(
        f"{sheet.place(int(empty.argmax()))}: records with only empty fields {fate} "
        f"({empty.sum():,} of {len(empty):,}).",
        stacklevel=1,
    )
    return left_out


@contextmanager
def naming_lines(sheet: Sheet, rows: Sequence[int]) -> Iterator[None]:
    """Add the file and the line to an error that names a row by its position."""
    try:
        yield
    except ValueError as error:
        named = re.search(r"\b[Rr]ow (\d+)\b", str(error))
        if named is None or int(named[1]) >= len(rows):
            raise
        message = str(error).replace(named[0], f"{named[0][:3]} {rows[int(named[1])]}", 1)
        raise ValueError(f"{sheet.place(rows[int(named[1])])}: {message}") from error
