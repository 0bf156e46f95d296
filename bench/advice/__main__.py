"""Prints what pruning costs in time, and how often answers survive slips and refits."""

from __future__ import annotations

from threadpoolctl import threadpool_limits

from bench import pages
from bench.advice import pruning, survival

PARTS = {"pruning": pruning.report, "survival": survival.report}


def main() -> None:
    arguments = pages.make_parser("python -m bench.advice", __doc__, PARTS).parse_args()
    with threadpool_limits(1):
        pages.publish(PARTS, arguments)


if __name__ == "__main__":
    main()
