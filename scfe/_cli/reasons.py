"""`scfe reasons`: a table of what holds each refused row back."""

from __future__ import annotations

import math
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import pandas as pd

from scfe._checks import whole_number
from scfe._cli.job import ROWS_SHOWN, prepare
from scfe._cli.output import with_ids, write_table, writing
from scfe._cli.settings import with_model_names
from scfe._cli.tables import Tables
from scfe._cli.text import Spellings, name_key
from scfe._results.wording import (
    as_text,
    counted,
    feature_name,
    percent,
    short_number,
    text_table,
    unquoted,
)


def run(arguments: Namespace) -> None:
    job = prepare(arguments)
    settings = with_model_names(job.settings, Spellings(job.tables.training, name_key))
    n = whole_number("n_reasons", settings.get("n_reasons", 4), least=1)
    groups = settings.get("groups")
    with job.naming_lines():
        table = job.explainer.reasons(
            job.tables.rows, job.target, n=n, reference=job.reference, groups=groups
        )
    table["reason"] = table["reason"].map(lambda name: job.tables.headings.get(name, name))

    rows = table["row"].unique()
    if arguments.output:
        with writing(arguments.output):
            write_table(_for_file(table, job.tables), arguments.output)
    elif len(rows):
        print(_as_text(table[table["row"].isin(rows[:ROWS_SHOWN])]))
        if len(rows) > ROWS_SHOWN:
            more = counted(len(rows) - ROWS_SHOWN, "more row")
            print(f"... and {more}. Give --output FILE to keep them all.")
        print()
    print(f"Reasons for {len(rows):,} of {counted(len(job.tables.rows), 'row')}.")
    if arguments.output:
        print(f"\nWrote {arguments.output}.")


def _for_file(reasons: Any, tables: Tables) -> Any:
    others = [name for name in tables.rows if name not in tables.read]
    for name in ("value", "typical"):  # a file's column has one type
        if reasons[name].dtype == object:
            reasons[name] = [None if cell is None else as_text(cell) for cell in reasons[name]]
    ids = tables.rows.loc[reasons["row"], others].rename(columns=tables.headings)
    return with_ids(reasons, ids)


def _as_text(table: Any) -> str:
    shown: dict[str, Callable[[Any], str]] = {
        "reason": feature_name,
        "shortfall": lambda size: "" if math.isinf(size) else short_number(size),
        "actionable": lambda so: "yes" if so else "no",
        "responsiveness": lambda share: percent(share, 0),
        "value": _cell,
        "typical": _cell,
    }
    columns = [map(shown.get(name, str), table[name]) for name in table]
    return text_table(list(table), list(zip(*columns, strict=True)))


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.6g}" if isinstance(value, float) and value % 1 else unquoted(value)
