"""`scfe audit`: which groups have no way out, as tables or as a page."""

from __future__ import annotations

import sys
from argparse import Namespace
from typing import Any

from scfe._audit import run_audit
from scfe._cli.job import prepare
from scfe._cli.output import write_table, writing
from scfe._cli.settings import pick
from scfe._cli.text import Spellings, find_column, name_key, tidied
from scfe._tables.names import suggestion


def run(arguments: Namespace) -> None:
    job = prepare(arguments, (".html", ".csv", ".parquet", ".json"))
    rows, path = job.tables.rows, arguments.output
    columns = Spellings(rows, name_key)
    by = list(dict.fromkeys(find_column(name, columns) for name in job.settings.get("by", ())))
    for name in by:
        if name not in rows:
            hint = suggestion(name, list(rows))
            raise ValueError(
                f"by names {name!r}, which is not a column of {arguments.rows}. {hint}"
            )
        if name not in job.tables.read and rows[name].dtype.kind == "O":
            rows[name] = rows[name].map(_group_label)
    options = pick(job.settings, ["time_limit"]) | {"progress": sys.stderr.isatty()}
    with job.naming_lines():
        result = run_audit(job.explainer, rows, job.target, by or None, **options)

    if path:
        with writing(path):
            if path.suffix.lower() == ".html":
                result.to_html(path)
            elif path.suffix.lower() == ".json":
                result.explanations.to_json(path)
            else:
                write_table(result.groups, path)
    print(result)
    if path:
        print(f"\nWrote {path}.")


def _group_label(cell: Any) -> Any:
    """Padding must not split a group, and a blank is missing."""
    return (tidied(cell) or None) if isinstance(cell, str) else cell
