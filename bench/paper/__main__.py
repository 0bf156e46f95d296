"""Train the models, run the S-CFE paper's experiments, and write their tables and pictures."""

from __future__ import annotations

import argparse
import time
from importlib.util import find_spec
from pathlib import Path

from tqdm import tqdm

from bench.pages import BENCH, OUT, machine, refresh
from bench.paper import cases, figures, tables
from bench.paper.methods import Methods

PARTS = {
    "tables": tables.tables,
    "cancer": tables.cancer,
    "linear": tables.linear,
    "gaussians": figures.gaussians,
    "penalties": figures.penalties,
    "shifts": figures.shifts,
    "digits": tables.digits,
    "digit-shifts": figures.digit_shifts,
}
_PAGE = BENCH / "paper" / "README.md"
_NEED_TORCH = ("digits", "digit-shifts")


def main(arguments: list[str] | None = None) -> None:
    options = _parse(arguments)
    methods = Methods(cases.QUICK if options.quick else cases.FULL)
    options.out.mkdir(parents=True, exist_ok=True)
    texts = {}
    for part in (bar := tqdm(options.only, unit="part")):
        bar.set_description(part)
        start = time.perf_counter()
        texts[part] = PARTS[part](methods, options.out)
        if "ms a row" in texts[part]:
            texts[part] += f"\n\nTimed on {machine()}."
        (options.out / f"{part}.md").write_text(texts[part] + "\n", encoding="utf-8")
        tqdm.write(f"\n## {part} ({time.perf_counter() - start:.0f} s)\n\n{texts[part]}")
    if options.docs:
        refresh(_PAGE, texts, options.out)
    print(f"\nWritten to {options.out}" + (f" and {_PAGE}" if options.docs else ""))


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.paper", description=__doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--quick", action="store_true", help="a few rows, to check that it runs")
    mode.add_argument("--docs", action="store_true", help="also refresh bench/paper/README.md")
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, default=list(PARTS), help="the parts to run"
    )
    parser.add_argument("--out", type=Path, default=OUT / "paper", help="default: bench/out/paper")
    options = parser.parse_args(arguments)
    if set(options.only) & set(_NEED_TORCH) and find_spec("torch") is None:
        others = " ".join(part for part in PARTS if part not in _NEED_TORCH)
        parser.error(f"the digits need PyTorch. Install it, or pass --only {others}")
    return options


if __name__ == "__main__":
    main()
