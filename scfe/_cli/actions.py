"""`scfe actions`: a few actions for many refused rows, and the one that each row takes."""

from __future__ import annotations

import sys
from argparse import Namespace

from scfe._actions import shared_actions
from scfe._checks import whole_number
from scfe._cli.job import prepare
from scfe._cli.output import under_own_headings, write_table, writing
from scfe._limits import MAX_ACTIONS
from scfe._results.frames import free_name
from scfe._tables import as_table


def run(arguments: Namespace) -> None:
    job = prepare(arguments)
    n = whole_number("n_actions", job.settings.get("n_actions", 4), least=1, most=MAX_ACTIONS)
    wording, rows = job.plain_names(job.tables.headings), job.tables.rows
    with job.naming_lines():
        shared = shared_actions(job.explainer, rows, job.target, n=n, progress=sys.stderr.isatty())
    if arguments.output:
        ours = {
            "refused": shared._is_refused,
            "action": shared.action,
            "advice": shared._advice(as_table(rows), wording),
        }
        table = shared.counterfactuals
        table = table.assign(**{free_name(name, table.columns): ours[name] for name in ours})
        with writing(arguments.output):
            write_table(under_own_headings(table, job.tables), arguments.output)
    print(shared._as_text(wording))
    if arguments.output:
        print(f"\nWrote {arguments.output}.")
