"""Prints throughput, latency, scaling and closeness to the optimum. Run it on an idle machine."""

from __future__ import annotations

from pathlib import Path

from bench import pages
from bench.paper.cases import FULL, TABLES, Case, table
from bench.throughput import against, chart, closeness, end_to_end, kernels, one_row, paths, scaling

_PICTURE = "images/throughput.png"


def _timed_cases() -> list[Case]:
    return [table(name, FULL) for name in ("Housing", "Wine")]


def _end_to_end() -> str:
    speeds = [speed for case in _timed_cases() for speed in end_to_end.measure(case)]
    chart.draw(speeds, pages.OUT / _PICTURE)
    return f"{end_to_end.report(speeds)}\n\n![Speed against the yardstick]({_PICTURE})"


PARTS = {
    "hardware": lambda: f"Measured on {pages.machine()}.",
    "end-to-end": _end_to_end,
    "closeness": lambda: closeness.report([table(name, FULL) for name in TABLES]),
    "one-row": lambda: one_row.report(table("Housing", FULL)),
    "kernels": lambda: kernels.report(table("Housing", FULL)),
    "paths": paths.report,
    "scaling": lambda: scaling.report(table("Housing", FULL)),
}


def main() -> None:
    parser = pages.make_parser("python -m bench.throughput", __doc__, PARTS)
    about = "only compare with another scfe: the folders that hold it and its binaries"
    parser.add_argument("--against", nargs="+", type=Path, metavar="FOLDER", help=about)
    arguments = parser.parse_args()
    if not arguments.against:
        pages.publish(PARTS, arguments)
    elif (arguments.against[0] / "scfe" / "__init__.py").exists():
        print(against.report(_timed_cases(), arguments.against))
    else:
        parser.error(f"{arguments.against[0]} holds no package scfe")


if __name__ == "__main__":
    main()
