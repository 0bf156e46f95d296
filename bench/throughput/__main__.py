"""Prints kernel, end-to-end and scaling throughput. Run it on an idle machine."""

from __future__ import annotations

import argparse

from bench.pages import DOCS, OUT, machine, refresh
from bench.paper.cases import FULL, table
from bench.throughput import chart, end_to_end, kernels, paths, scaling

_PICTURE = "images/throughput.png"


def _end_to_end() -> str:
    cases = table("Housing", FULL), table("Wine", FULL)
    speeds = [speed for case in cases for speed in end_to_end.measure(case)]
    chart.draw(speeds, OUT / _PICTURE)
    return f"{end_to_end.report(speeds)}\n\n![Speed against the yardstick]({_PICTURE})"


_PARTS = {
    "hardware": lambda: f"Measured on {machine()}.",
    "end-to-end": _end_to_end,
    "kernels": lambda: kernels.report(table("Housing", FULL)),
    "paths": paths.report,
    "scaling": lambda: scaling.report(table("Housing", FULL)),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.throughput", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=list(_PARTS))
    parser.add_argument("--docs", action="store_true", help="also refresh docs/benchmarks.md")
    arguments, texts = parser.parse_args(), {}
    for part in arguments.only:
        texts[part] = _PARTS[part]()
        print(f"## {part}\n\n{texts[part]}\n", flush=True)
    if arguments.docs:
        refresh(DOCS / "benchmarks.md", texts, OUT)


if __name__ == "__main__":
    main()
