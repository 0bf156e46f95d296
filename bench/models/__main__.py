"""Prints what compiles, what it can prove, and its time beside a plain Pipeline's."""

from __future__ import annotations

import argparse

from threadpoolctl import threadpool_limits

from bench.models.kinds import KINDS
from bench.models.table import ROWS, for_manual, report
from bench.pages import BENCH, FIGURES, OUT, refresh


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.models", description=__doc__)
    scope = parser.add_mutually_exclusive_group()
    scope.add_argument("--only", nargs="+", choices=KINDS, default=list(KINDS))
    scope.add_argument("--docs", action="store_true", help="also refresh both pages")
    parser.add_argument("--rows", type=int, default=ROWS, help="how many to explain")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        text = report(arguments.only, arguments.rows)
    print(text)
    if arguments.docs:
        refresh(BENCH.parent / "docs" / "models.md", {"models": for_manual()}, OUT)
        refresh(FIGURES, {"models": text}, OUT)


if __name__ == "__main__":
    main()
