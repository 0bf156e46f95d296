"""Prints what options cost on large models, and scfe beside an exact solver and a greedy pick."""

from __future__ import annotations

from threadpoolctl import threadpool_limits

from bench import pages
from bench.production import actions, optimum, options

PARTS = {"production": options.report, "optimum": optimum.report, "actions": actions.report}


def main() -> None:
    arguments = pages.make_parser("python -m bench.production", __doc__, PARTS).parse_args()
    with threadpool_limits(1):
        pages.publish(PARTS, arguments)


if __name__ == "__main__":
    main()
