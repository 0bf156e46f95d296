"""Prints what pruning costs in time, and how often answers survive slips and refits."""

from __future__ import annotations

import argparse

from threadpoolctl import threadpool_limits

from bench.advice import pruning, survival
from bench.pages import DOCS, OUT, refresh

PARTS = {"pruning": pruning.report, "survival": survival.report}


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.advice", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--docs", action="store_true", help="also refresh docs/benchmarks.md")
    arguments, texts = parser.parse_args(), {}
    for part in arguments.only:
        with threadpool_limits(1):
            texts[part] = PARTS[part]()
        print(f"## {part}\n\n{texts[part]}\n", flush=True)
    if arguments.docs:
        refresh(DOCS / "benchmarks.md", texts, OUT)


if __name__ == "__main__":
    main()
