"""How the commands on a saved model differ. Each one runs the module of its name."""

from __future__ import annotations

from typing import NamedTuple

_TABLES = ".csv", ".parquet"


class Command(NamedTuple):
    summary: str
    description: str
    formats: tuple[str, ...]  # the suffixes of the files that it can write
    last: str = "ROWS"  # what follows MODEL and TRAINING
    takes_options: bool = True  # a file of them, a goal and those of the search
    needs_target: bool = True  # if it has ROWS
    needs_density: bool = True
    fits_read_columns: bool = False  # alone, since the rows that come later may lack the others

    @property
    def has_rows(self) -> bool:
        return self.last == "ROWS"


COMMANDS = {
    "draft": Command(
        "show what is assumed of each column, as a file for --config",
        "Write what scfe takes each column for as a TOML file, to edit for --config.",
        (".toml",),
        last="",
        takes_options=False,
        needs_density=False,
    ),
    "fit": Command(
        "save an explainer, to use in place of the training table",
        "Fit an explainer, and save it. The file holds samples of the training rows.",
        (".scfe",),
        last="-o FILE",
        fits_read_columns=True,
    ),
    "explain": Command(
        "explain the rows of a table with a saved model",
        "For each row, find a small change that gets another answer from the model.",
        (*_TABLES, ".json"),
        needs_target=False,
    ),
    "reasons": Command(
        "rank what holds each refused row back",
        "For each refused row, rank its shortfalls against a reference group.",
        _TABLES,
    ),
    "audit": Command(
        "compare the recourse of groups",
        "Explain every refused row by least cost, and show who has no way out.",
        (".html", *_TABLES, ".json"),
    ),
    "actions": Command(
        "find a few actions that help many refused rows",
        "Find a few actions that together help the most refused rows, at the least cost.",
        _TABLES,
    ),
    "check": Command(
        "say which answers of a stored result still stand",
        "Judge a stored result by this model, policy and constraints, and repeat its proofs.",
        _TABLES,
        last="RESULT",
        needs_density=False,
        fits_read_columns=True,
    ),
}
