"""`scfe reasons`: a table of what holds each refused row back."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from typing import Any

from scfe._checks import whole_number
from scfe._cli.job import ROWS_SHOWN, prepare
from scfe._cli.output import write_table, writing
from scfe._cli.settings import with_model_names
from scfe._cli.text import Spellings, name_key
from scfe._results.wording import counted, feature_name, percent, short_number, text_table


def run(arguments: Namespace) -> None:
    job = prepare(arguments, (".csv", ".parquet"))
    settings = with_model_names(job.settings, Spellings(job.tables.training, name_key))
    n = whole_number("n_reasons", settings.get("n_reasons", 4), least=1)
    reference = settings.get("reference")
    if isinstance(reference, Path):
        reference = job.read_more(reference)
    with job.naming_lines():
        table = job.explainer.reasons(
            job.tables.rows, job.target, n=n, reference=reference, groups=settings.get("groups")
        )
    table["row"] = job.positions[table["row"].to_numpy(int)]

    rows = table["row"].unique()
    if arguments.output:
        with writing(arguments.output):
            write_table(table, arguments.output)
    elif len(rows):
        print(_as_text(table[table["row"].isin(rows[:ROWS_SHOWN])]))
        if len(rows) > ROWS_SHOWN:
            more = counted(len(rows) - ROWS_SHOWN, "more row")
            print(f"... and {more}. Give --output FILE to keep them all.")
        print()
    print(f"Reasons for {len(rows):,} of {counted(len(job.positions), 'row')}.")
    if arguments.output:
        print(f"\nWrote {arguments.output}.")


def _as_text(table: Any) -> str:
    lines = [
        [
            *(str(row), str(rank), feature_name(reason), short_number(shortfall)),
            *("yes" if actionable else "no", percent(share, 0)),
        ]
        for row, rank, reason, shortfall, actionable, share in table.itertuples(index=False)
    ]
    return text_table(list(table), lines)
