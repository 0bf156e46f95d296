"""The flags of each command."""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import Any, NoReturn

from scfe import __version__
from scfe._cli.commands import COMMANDS, Command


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

    own = {name: _add_command(commands, name, command) for name, command in COMMANDS.items()}
    add = own["reasons"].add_argument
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
    add = own["audit"].add_argument
    add("--by", nargs="+", action="extend", metavar="COLUMN", help="columns of ROWS to group by")
    add(
        "--reference-group",
        nargs="+",
        metavar="LEVEL",
        help="the group to compare with, by its level in each --by column (default: the largest)",
    )
    add = own["actions"].add_argument
    add("--n-actions", type=int, metavar="N", help="the most actions (default: 4)")
    return parser


def _add_command(commands: Any, name: str, command: Command) -> Any:
    """Add the flags that commands share, and return the group for its own."""
    usage = " ".join(f"scfe {name} MODEL TRAINING {command.last} [options]".split())
    parser = commands.add_parser(
        name, help=command.summary, description=command.description, usage=usage, allow_abbrev=False
    )
    parser.set_defaults(rows=None, result=None, config=None)
    own = parser.add_argument_group(f"for {name} alone")
    _add_files(parser, command)
    if command.takes_options:
        _add_goal(parser, command.has_rows)
    _add_limits(parser)
    if command.takes_options:
        _add_search(parser, command.has_rows)
    _add_reading(parser)
    return own


def _add_files(parser: argparse.ArgumentParser, command: Command) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a skops, booster or ONNX file")
    training = "the training table (CSV, .xlsx, Parquet), or a file from scfe fit"
    add("training", type=Path, metavar="TRAINING", help=training)
    if command.has_rows:
        add("rows", type=Path, metavar="ROWS", help="the rows to explain: CSV, .xlsx, Parquet")
    if command.last == "RESULT":
        result = "a .json file from scfe explain, or to_json"
        add("result", type=Path, metavar="RESULT", help=result)
    *others, last = command.formats
    output = f"a {', '.join(others)} or {last} file" if others else f"a {last} file"
    is_needed = command.last == "-o FILE"
    add("-o", "--output", type=Path, metavar="FILE", required=is_needed, help=f"{output} to write")
    if command.takes_options:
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
