"""`scfe audit`: which groups have no way out, as tables or as a page."""

from __future__ import annotations

import sys
from argparse import Namespace
from typing import Any

from scfe._audit import run_audit
from scfe._cli.job import prepare
from scfe._cli.output import write_table, writing
from scfe._cli.settings import pick
from scfe._cli.text import tidied
from scfe._tables.names import suggestion


def run(arguments: Namespace) -> None:
    job = prepare(arguments)
    rows, path = job.tables.rows, arguments.output
    by = {}  # each column's name for the model, and its heading in the file
    for given in job.settings.get("by", ()):
        at = job.sheet.find(str(given))
        if at is None:
            hint = suggestion(given, job.sheet.header)
            raise ValueError(
                f"by names {given!r}, which is not a column of {arguments.rows}. {hint}"
            )
        name = rows.columns[at]
        by[name] = job.sheet.header[at].strip()
        if name not in job.tables.read and rows[name].dtype.kind == "O":
            rows[name] = rows[name].map(_group_label)
    options = pick(job.settings, ["time_limit"]) | {"progress": sys.stderr.isatty()}
    with job.naming_lines():
        reference = job.settings.get("reference_group")
        keys, wording = list(by) or None, job.plain_names(by)
        result = run_audit(job.explainer, rows, job.target, keys, reference, wording, **options)
    if by:
        groups = result._groups
        groups.columns = {by[name]: column for name, column in groups.columns.items()}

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
