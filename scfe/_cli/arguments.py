"""The commands and their flags."""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import Any, NoReturn

from scfe import __version__


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See '{self.prog} --help'.")


def make_parser() -> argparse.ArgumentParser:
    # Abbreviations are off: a script that used one would break when a similar flag is added.
    parser = _Parser(
        prog="scfe", description="Sparse, plausible counterfactuals.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"scfe {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser(
        "demo",
        help="train a small network on the Wine data, and explain it",
        description="Train a small network on scikit-learn's Wine data, and explain test rows.",
    ).set_defaults(model=None, output=None)

    def add_command(name: str, last: str, summary: str, description: str, formats: str) -> Any:
        """`last` is what follows MODEL and TRAINING."""
        usage = " ".join(f"scfe {name} MODEL TRAINING {last} [options]".split())
        command = commands.add_parser(
            name, help=summary, description=description, usage=usage, allow_abbrev=False
        )
        command.set_defaults(rows=None, result=None, config=None)
        own = command.add_argument_group(f"for {name} alone")
        _add_files(command, name, last, formats)
        if name != "draft":
            _add_goal(command, has_target=last == "ROWS")
        _add_limits(command)
        if name != "draft":
            _add_search(command, has_rows=last == "ROWS")
        _add_reading(command)
        return own.add_argument

    add_command(
        "draft",
        "",
        "show what is assumed of each column, as a file for --config",
        "Write what scfe takes each column for as a TOML file, to edit for --config.",
        ".toml",
    )
    add_command(
        "fit",
        "-o FILE",
        "save an explainer, to use in place of the training table",
        "Fit an explainer, and save it. The file holds samples of the training rows.",
        ".scfe",
    )
    add_command(
        "explain",
        "ROWS",
        "explain the rows of a table with a saved model",
        "For each row, find a small change that gets another answer from the model.",
        ".csv, .parquet or .json",
    )
    add = add_command(
        "reasons",
        "ROWS",
        "rank what holds each refused row back",
        "For each refused row, rank its shortfalls against a reference group.",
        ".csv or .parquet",
    )
    add("--n-reasons", type=int, metavar="N", help="the most for one row (default: 4)")
    add("--reference", metavar="FILE", help="a table, or 'all' (default: rows that only just pass)")
    add(
        "--group",
        dest="groups",
        nargs="+",
        action="append",
        metavar=("NAME", "COLUMN"),
        help="columns that are one reason (may be repeated)",
    )
    add = add_command(
        "audit",
        "ROWS",
        "compare the recourse of groups",
        "Explain every refused row by least cost, and show who has no way out.",
        ".html, .csv, .parquet or .json",
    )
    add("--by", nargs="+", action="extend", metavar="COLUMN", help="columns of ROWS to group by")
    add(
        "--reference-group",
        nargs="+",
        metavar="LEVEL",
        help="the group to compare with, by its level in each --by column (default: the largest)",
    )
    add = add_command(
        "actions",
        "ROWS",
        "find a few actions that help many refused rows",
        "Find a few actions that together help the most refused rows, at the least cost.",
        ".csv or .parquet",
    )
    add("--n-actions", type=int, metavar="N", help="the most actions (default: 4)")
    add_command(
        "check",
        "RESULT",
        "say which answers of a stored result still stand",
        "Judge a stored result by this model, policy and constraints, and repeat its proofs.",
        ".csv or .parquet",
    )
    return parser


def _add_files(parser: argparse.ArgumentParser, command: str, last: str, formats: str) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a skops, booster or ONNX file")
    training = "the training table (CSV, .xlsx, Parquet), or a file from scfe fit"
    add("training", type=Path, metavar="TRAINING", help=training)
    if last == "ROWS":
        add("rows", type=Path, metavar=last, help="the rows to explain: CSV, .xlsx, Parquet")
    if last == "RESULT":
        add("result", type=Path, metavar=last, help="a .json file from scfe explain, or to_json")
    output = f"a {formats} file to write"
    add("-o", "--output", type=Path, metavar="FILE", required=command == "fit", help=output)
    if command != "draft":
        add("--config", type=Path, metavar="FILE", help="a TOML file of constraints and options")


def _add_goal(parser: argparse.ArgumentParser, has_target: bool) -> None:
    add = parser.add_argument_group("what the model should say").add_argument
    add("--threshold", type=float, metavar="P", help="the least probability of the target")
    if has_target:
        add("--target", metavar="LABEL", help="a class (default: each row's likeliest other class)")
        add("--at-least", type=float, metavar="VALUE", help="a regressor's lowest prediction")
        add("--at-most", type=float, metavar="VALUE", help="a regressor's highest prediction")

    add = parser.add_argument_group("what an answer must withstand").add_argument
    add("--robust-probability", type=float, metavar="P", help="the probability that it must reach")
    add("--robust-tolerance", type=float, metavar="SHARE", help="how far each move may be off")
    add(
        "--robust-models",
        type=Path,
        nargs="+",
        action="extend",
        metavar="MODEL",
        help="further model files that must agree",
    )


def _add_limits(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what may change").add_argument
    add("--infer", action=argparse.BooleanOptionalAction, help="whether names and patterns count")
    for flag, meaning in {
        "--immutable": "never change",
        "--mutable": "alone may change",
        "--increase-only": "may only rise",
        "--decrease-only": "may only fall",
        "--fillable": "may be given a value where they have none",
        "--categorical": "hold codes, not quantities",
    }.items():
        add(flag, nargs="+", action="extend", metavar="COLUMN", help=f"columns that {meaning}")
    add(
        "--sentinels",
        type=_sentinel,
        nargs="*",
        action="extend",
        metavar="[COLUMN=]CODE",
        help="numbers that are no amounts, such as -9 (alone: there are none)",
    )
    add(
        "--continuous",
        nargs="*",
        action="extend",
        metavar="COLUMN",
        help="columns that may get more decimals than they have (alone: all but integers)",
    )

    add = parser.add_argument_group("rules between columns (each may be repeated)").add_argument
    add("--policy", action="append", metavar="FORMULA", help="a condition of the decision itself")
    add("--rule", dest="rules", action="append", metavar="FORMULA", help="a condition on answers")
    add(
        "--derived",
        type=_derived,
        action="append",
        metavar="NAME=FORMULA",
        help="a column that follows others",
    )
    add(
        "--combination",
        dest="combinations",
        nargs="+",
        action="append",
        metavar="COLUMN",
        help="columns that must hold values that one training row holds",
    )


def _add_search(parser: argparse.ArgumentParser, has_rows: bool) -> None:
    add = parser.add_argument_group("the search").add_argument
    add("--max-changes", type=_max_changes, metavar="N", help="most features changed, or 'fewest'")
    add("--density", choices=("kde", "gmm", "knn", "none"), help="what is typical (default: kde)")
    add("--min-plausibility", type=float, metavar="Q", help="a floor on density, as a quantile")
    add("--prune", action=argparse.BooleanOptionalAction, help="whether each change must be needed")
    add("--ranges", action=argparse.BooleanOptionalAction, help="whether to find values' ranges")
    add("--effort", type=float, metavar="TIMES", help="multiplies the work allowed (default: 1)")
    if has_rows:
        add("--n-counterfactuals", type=int, metavar="N", help="answers for each row (default: 1)")
        add("--time-limit", type=float, metavar="SECONDS", help="for the whole search")
    add("--n-threads", type=int, metavar="N", help="default: all cores")


def _add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading the files").add_argument
    add("--label", metavar="COLUMN", help="the training table's column of true classes")
    add("--decimal", choices=("point", "comma"), help="the decimal mark, where 1,234 is ambiguous")
    add("--percent", choices=("fraction", "number"), help="whether 12%% means 0.12 or 12")
    for flag, meaning in {
        "--encoding": "of a CSV table (default: utf-8)",
        "--sheet": "of a workbook that holds several tables",
    }.items():
        add(
            flag,
            type=_for_table,
            action="append",
            default=[],
            metavar="[TABLE=]NAME",
            help=f"{meaning}. TABLE is training, rows or reference (default: all)",
        )
    add(
        "--levels",
        nargs="+",
        action="append",
        metavar=("COLUMN", "LEVEL"),
        help="a category's levels in order, if the model lacks them (may be repeated)",
    )
    add("--trust", nargs="+", action="extend", metavar="TYPE", help="more types for skops to load")
    add("--allow-pickle", action="store_true", help="load a pickle or joblib file, which runs code")


def _derived(text: str) -> tuple[str, str]:
    match = re.fullmatch(r"\s*(?:`([^`]+)`|([^=`]*[^=`\s]))\s*=(?!=)\s*(\S.*)", text, re.DOTALL)
    if match is None:
        raise argparse.ArgumentTypeError(f"give NAME=FORMULA, such as 'total=a + b', not {text!r}")
    return match[1] or match[2], match[3]


def _for_table(text: str) -> tuple[str | None, str]:
    """The table that a flag is for, or None for all, and the flag's value."""
    table, equals, value = text.partition("=")
    if equals and table.lower() in ("training", "rows", "reference"):
        return table.lower(), value
    return None, text


def _sentinel(text: str) -> tuple[str | None, float]:
    column, equals, code = text.rpartition("=")
    try:
        return column.strip() if equals else None, float(code)
    except ValueError:
        fault = f"give a number or COLUMN=NUMBER, such as -9 or months=-9, not {text!r}"
        raise argparse.ArgumentTypeError(fault) from None


def _max_changes(text: str) -> int | str:
    if text == "fewest":
        return text
    try:
        return int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"give a whole number or 'fewest', not {text!r}") from None
