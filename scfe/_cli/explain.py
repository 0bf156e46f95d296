"""`scfe explain`: a file of advice."""

from __future__ import annotations

import sys
from argparse import Namespace
from dataclasses import replace
from typing import Any

from scfe._cli.job import ROWS_SHOWN, prepare
from scfe._cli.output import under_own_headings, write_table, writing
from scfe._cli.settings import EXPLAIN, pick
from scfe._cli.tables import Tables
from scfe._cli.text import Spellings, find_column, find_label, name_key
from scfe._results.explanations import Explanations
from scfe._results.frames import flat_table, free_name
from scfe._results.letter import Wording
from scfe._results.record import PROVED, Record, changes_by_feature, range_ends
from scfe._results.sentences import sentences
from scfe._results.wording import as_text


def run(arguments: Namespace) -> None:
    job = prepare(arguments)
    explainer, rows, headings = job.explainer, job.tables.rows, job.tables.headings
    letter = _letter(job.settings, job.tables, explainer.classes_)
    if letter:  # find a misspelt column before the work, not after
        letter.check(_respelled(explainer.explain(rows.iloc[:0], job.target)._record, headings))
    with job.naming_lines():
        options = pick(job.settings, EXPLAIN)
        result = explainer.explain(rows, job.target, progress=sys.stderr.isatty(), **options)

    records = [_respelled(record, headings) for record in result._records]
    if arguments.output:
        with writing(arguments.output):
            if arguments.output.suffix.lower() == ".json":
                result.to_json(arguments.output)  # under the model's names, for it to read again
            else:
                write_table(_advice(records, letter, job.tables), arguments.output)
    _report(Explanations(records[0], records[1:]), arguments, letter)


def _advice(records: list[Record], letter: Wording | None, tables: Tables) -> Any:
    table = flat_table(records, letter)
    if records[0].ranges is not None:
        texts = [text for row in zip(*map(_range_texts, records), strict=True) for text in row]
        table.insert(len(table.columns) - 1, free_name("ranges", table.columns), texts)
    return under_own_headings(table, tables)


def _range_texts(record: Record) -> list[str]:
    """One for each row, such as "loan: 1100 to 20500; years: 3 to 41"."""
    assert record.ranges is not None
    parts: list[list[str]] = [[] for _ in range(len(record))]
    for move in changes_by_feature(record):
        rows, is_proved = record.changes.rows[move.entries], record.ranges[move.entries, PROVED]
        for row, low, high, flag in zip(rows, *range_ends(record, move), is_proved, strict=True):
            if flag >= 0:
                text = f"{move.feature.name}: {as_text(low)} to {as_text(high)}"
                parts[row].append(text if flag else f"{text} (sampled)")
    return ["; ".join(texts) for texts in parts]


def _respelled(record: Record, headings: dict[Any, str]) -> Record:
    """The record, for sentences and a summary that name each feature as the file of rows does."""
    features = tuple(replace(f, name=headings.get(f.name, f.name)) for f in record.features)
    sentinels = record.options.get("sentinels") or {}
    sentinels = {headings.get(name, name): codes for name, codes in sentinels.items()}
    return replace(record, features=features, options=record.options | {"sentinels": sentinels})


def _letter(settings: dict[str, Any], tables: Tables, classes: Any) -> Wording | None:
    """The file's wording, with its columns as the rows spell them, and the model's classes."""
    if "wording" not in settings:
        return None
    given = dict(settings["wording"])
    columns = Spellings((tables.headings.get(name, name) for name in tables.rows), name_key)
    for key in given.keys() & {"names", "levels", "formats", "phrases"}:
        given[key] = {find_column(name, columns): words for name, words in given[key].items()}
    if isinstance(given.get("outcome"), dict) and classes is not None:
        given["outcome"] = {find_label(t, classes): words for t, words in given["outcome"].items()}
    return Wording.read(**given)


def _report(result: Explanations, arguments: Namespace, letter: Wording | None) -> None:
    if arguments.output is None:
        texts = sentences(result._record.head(ROWS_SHOWN), letter)
        for row, text in zip(result.factuals.index, texts, strict=False):
            print(f"Row {row}: {text}")
        if len(result) > ROWS_SHOWN:
            print(
                f"... and {len(result) - ROWS_SHOWN:,} more. Give --output FILE to keep them all."
            )
        print()
    print(result.summary())
    if arguments.output:
        print(f"\nWrote {arguments.output}.")
