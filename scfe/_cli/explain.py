"""`scfe explain`: from a saved model and two tables to a file of advice."""

from __future__ import annotations

import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from scfe._cli import settings as keys
from scfe._cli.labels import choose_target, training_labels
from scfe._cli.model_files import load_model
from scfe._cli.output import check_output, write_output
from scfe._cli.schema import schema_of
from scfe._cli.sheets import Sheet, read_sheet
from scfe._cli.spelling import Spellings, name_key
from scfe._cli.tables import Tables, make_tables
from scfe._explainer import Explainer
from scfe._models.oracle import Oracle, make_oracle
from scfe._results.explanations import Explanations
from scfe._rules.constraints import Constraints
from scfe._tables import as_table

_SHOWN = 5


def run(arguments: Namespace) -> None:
    if arguments.output:
        inputs = arguments.model, arguments.training, arguments.rows, arguments.config
        check_output(arguments.output, filter(None, inputs))
    settings = keys.read_settings(arguments)
    model = load_model(arguments.model, arguments.trust or (), arguments.allow_pickle)
    oracle, schema = make_oracle(model), schema_of(model)
    training = read_sheet(arguments.training, schema, arguments.encoding)
    rows = read_sheet(arguments.rows, schema, arguments.encoding)
    tables = make_tables(
        training,
        rows,
        schema,
        label=settings.get("label"),
        decimal=arguments.decimal,
        categorical=settings.get("categorical", ()),
    )

    known = _rows_that_it_takes(oracle, tables.training, training)
    target = choose_target(settings, oracle.classes)
    labels = None
    if tables.label_at is not None and oracle.classes is not None:
        labels = training_labels(training, tables.label_at, oracle.classes)
    with _naming_lines(training, known.index):
        explainer = _make_explainer(model, settings, tables)
        explainer.fit(known, None if labels is None else labels[known.index])
    with _naming_lines(rows, tables.rows.index):
        options = keys.pick(settings, keys.EXPLAIN)
        result = explainer.explain(tables.rows, target, progress=sys.stderr.isatty(), **options)

    if arguments.output:
        write_output(result, arguments.output)
    _report(result, arguments)


def _rows_that_it_takes(oracle: Oracle, frame: Any, sheet: Sheet) -> Any:
    """Prepare the oracle. People often drop incomplete rows to train, but not from the file."""
    incomplete = frame.isna().any(axis=1)
    sample = frame if incomplete.all() else frame[~incomplete]
    with _naming_lines(sheet, sample.index):
        try:
            oracle.prepare(as_table(sample))
        except (LookupError, AttributeError) as error:  # the user's own step, or an old pickle
            raise ValueError(f"The model fails on {sheet.path}, with {error!r}.") from error
    try:
        oracle.judge(as_table(frame[incomplete]))
    except ValueError:
        warnings.warn(
            f"{sheet.place(incomplete.argmax())}: the model takes no missing cells, so training "
            f"rows that have them are left out ({incomplete.sum():,} of {len(frame):,}).",
            stacklevel=1,
        )
        return sample
    return frame


def _make_explainer(model: Any, settings: dict[str, Any], tables: Tables) -> Explainer:
    names = Spellings(tables.training, name_key)
    settings = settings | {"integer": [*settings.get("integer", ()), *tables.whole]}
    for key, columns in keys.pick(settings, keys.COLUMN_LISTS).items():
        settings[key] = [names.find(str(column)) or column for column in columns]
    constraints = Constraints(**keys.pick(settings, keys.CONSTRAINTS))
    return Explainer(model, constraints=constraints, **keys.pick(settings, keys.EXPLAINER))


@contextmanager
def _naming_lines(sheet: Sheet, rows: Sequence[int]) -> Iterator[None]:
    """The library counts rows from 0. The user has a file open, so say where in it."""
    try:
        yield
    except ValueError as error:
        named = re.search(r"\b[Rr]ow (\d+)\b", str(error))
        if named is None or int(named[1]) >= len(rows):
            raise
        message = str(error).replace(named[0], f"{named[0][:3]} {rows[int(named[1])]}", 1)
        raise ValueError(f"{sheet.place(rows[int(named[1])])}: {message}") from error


def _report(result: Explanations, arguments: Namespace) -> None:
    if arguments.output is None:
        for row, explanation in enumerate(result[:_SHOWN]):
            print(f"Row {row}: {explanation}")
        if len(result) > _SHOWN:
            print(f"... and {len(result) - _SHOWN:,} more. Give --output FILE to keep them all.")
        print()
    print(result.summary())
    if arguments.output:
        print(f"\nWrote {arguments.output}.")
