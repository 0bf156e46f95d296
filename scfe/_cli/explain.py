"""`scfe explain`: a file of advice."""

from __future__ import annotations

import sys
from argparse import Namespace
from typing import Any

from scfe._cli.job import ROWS_SHOWN, prepare
from scfe._cli.output import write_output
from scfe._cli.settings import EXPLAIN, pick
from scfe._cli.tables import Tables
from scfe._cli.text import Spellings, find_column, find_label, name_key
from scfe._results.explanations import Explanations
from scfe._results.letter import Wording
from scfe._results.sentences import sentences
from scfe._typing import Ints


def run(arguments: Namespace) -> None:
    job = prepare(arguments, (".csv", ".parquet", ".json"))
    explainer, rows = job.explainer, job.tables.rows
    letter = _letter(job.settings, job.tables, explainer.classes_)
    if letter:  # find a misspelt column before the work, not after
        letter.check(explainer.explain(rows.iloc[:0], job.target)._record)
    with job.naming_lines():
        options = pick(job.settings, EXPLAIN)
        result = explainer.explain(rows, job.target, progress=sys.stderr.isatty(), **options)

    if arguments.output:
        write_output(result, arguments.output, job.positions, letter)
    _report(result, arguments, job.positions, letter)


def _letter(settings: dict[str, Any], tables: Tables, classes: Any) -> Wording | None:
    """The file's wording, with its columns and classes as the model spells them."""
    if "wording" not in settings:
        return None
    given, columns = dict(settings["wording"]), Spellings(tables.rows, name_key)
    for key in given.keys() & {"names", "levels", "formats"}:
        given[key] = {find_column(name, columns): words for name, words in given[key].items()}
    if isinstance(given.get("outcome"), dict) and classes is not None:
        given["outcome"] = {find_label(t, classes): words for t, words in given["outcome"].items()}
    return Wording.read(**given)


def _report(
    result: Explanations, arguments: Namespace, positions: Ints, letter: Wording | None
) -> None:
    if arguments.output is None:
        texts = sentences(result._record.head(ROWS_SHOWN), letter)
        for row, text in zip(positions, texts, strict=False):
            print(f"Row {row}: {text}")
        if len(result) > ROWS_SHOWN:
            print(
                f"... and {len(result) - ROWS_SHOWN:,} more. Give --output FILE to keep them all."
            )
        print()
    print(result.summary())
    if arguments.output:
        print(f"\nWrote {arguments.output}.")
