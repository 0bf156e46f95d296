"""What the benchmarks share: where results go, and how they get into the pages."""

from __future__ import annotations

import argparse
import os
import platform
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import scfe
from scfe._solver.dispatch import instruction_set

BENCH = Path(__file__).resolve().parent
FIGURES, OUT = BENCH / "README.md", BENCH / "out"


def machine() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    processor = named[1] if named else platform.processor() or platform.machine()
    return f"{processor}, {os.cpu_count()} cores, {instruction_set()}, with scfe {scfe.__version__}"


def markdown(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def refresh(page: Path, texts: dict[str, str], out: Path) -> None:
    """Replace each part's section, and copy the pictures that it shows from `out`."""
    content = page.read_text(encoding="utf-8")
    for part, text in texts.items():
        opening, closing = f"<!-- generated: {part} -->\n", "<!-- end -->"
        before, found, rest = content.partition(opening)
        _, closed, after = rest.partition(closing)
        if not (found and closed):
            raise ValueError(f"{page} has no section for {part!r}. Add {opening}{closing}")
        content = f"{before}{opening}{text}\n{closing}{after}"
    for picture in re.findall(r"\]\((images/.+?)\)", "\n".join(texts.values())):
        (page.parent / picture).parent.mkdir(exist_ok=True)
        shutil.copyfile(out / picture, page.parent / picture)
    page.write_text(content, encoding="utf-8")


def make_parser(prog: str, description: str, sections: Iterable[str]) -> argparse.ArgumentParser:
    """With the options that `publish` reads."""
    parser = argparse.ArgumentParser(prog, description=description)
    parser.add_argument("--only", nargs="+", choices=list(sections), help="default: all sections")
    parser.add_argument("--docs", action="store_true", help="also refresh bench/README.md")
    return parser


def publish(parts: Mapping[str, Callable[[], str]], arguments: argparse.Namespace) -> None:
    """Run and print the chosen sections. Each is written as it ends, so a failure loses one."""
    for part in arguments.only or parts:
        start = time.perf_counter()
        text = parts[part]()
        print(f"## {part}\n\n{text}\n", flush=True)
        print(f"[{part} took {time.perf_counter() - start:.0f} s]\n", file=sys.stderr)
        if arguments.docs:
            refresh(FIGURES, {part: text}, OUT)


def count(text: str) -> int:
    """The type of an option such as --rounds."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)
