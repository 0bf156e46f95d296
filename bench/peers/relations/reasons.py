"""Time reasons and an audit on the credit table, beside reachml's responsiveness scores."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

import scfe
from bench.pages import DOCS, OUT, machine, markdown, refresh
from bench.peers.environments import PeerFailed, ensure, run_peer
from bench.peers.frames import to_frame
from bench.peers.relations import credit, with_scfe
from bench.peers.relations.__main__ import _PEERS, take

_REACHML = _PEERS["reachml"]._replace(adapter="relations.reachml_scores")
_MOST_SECONDS_A_ROW = 30
_HEADINGS = "Model", "Task", "Rows a call", "ms a row", "Times as fast as reachml"


def ms_a_row(call: Callable[[], Any], rows: int) -> float:
    start = time.process_time()
    call()
    return 1e3 * (time.process_time() - start) / rows


def measure(kind: str, rows: int, peer_rows: int, python: Path | None) -> list[list[Any]]:
    case, model = credit.make(kind)
    explainer = with_scfe.explainer(case, model, "defaults", relations=True)
    refused, everyone = to_frame(case, case.rows[:rows]), to_frame(case, case.train[: 2 * rows])
    explainer.reasons(refused.head(1), 1)  # warm-up
    few, bands = refused.head(peer_rows), everyone["age"] < 45
    tasks = [
        ("`reasons`", len(few), lambda: explainer.reasons(few, 1)),
        ("`reasons`", len(refused), lambda: explainer.reasons(refused, 1)),
        ("`audit`", len(everyone), lambda: scfe.audit(explainer, everyone, 1, by=bands)),
    ]
    times = [(task, count, ms_a_row(call, count)) for task, count, call in tasks]
    theirs = None
    if python is not None:
        limit = _MOST_SECONDS_A_ROW * len(few)
        (run,) = run_peer(_REACHML, python, take(case, slice(len(few))), limit).values()
        theirs = 1e3 * run["seconds"] / len(run["answers"])
        times.append(("reachml's responsiveness scores", len(few), theirs))
    lines = []
    for task, count, ms in times:
        ratio = f"{theirs / ms:,.1f}" if theirs and task == "`reasons`" else ""
        lines.append([kind, task, f"{count:,}", f"{ms:,.2f}", ratio])
    return lines


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.peers.relations.reasons", description=__doc__)
    add = parser.add_argument
    add("--rows", type=int, default=2000, metavar="N", help="in the large call (default: 2000)")
    add("--peer-rows", type=int, default=24, metavar="N", help="for reachml (default: 24)")
    add("--no-peer", action="store_true", help="leave reachml out")
    add("--envs", type=Path, default=OUT / "envs", metavar="FOLDER", help="the peers' environments")
    add("--docs", action="store_true", help="also refresh docs/benchmarks.md")
    arguments = parser.parse_args()
    if not 1 <= arguments.peer_rows <= arguments.rows:
        parser.error("--peer-rows must be from 1 to --rows")
    try:
        python = None if arguments.no_peer else ensure(_REACHML, arguments.envs)
        with threadpool_limits(1):
            sizes = arguments.rows, arguments.peer_rows
            lines = [line for kind in credit.KINDS for line in measure(kind, *sizes, python)]
    except PeerFailed as error:
        sys.exit(f"reachml failed ({error}). Leave it out with --no-peer.")
    peer = "" if python is None else f"; {_REACHML.package}"
    report = f"{markdown(_HEADINGS, lines)}\n\nMeasured on {machine()}{peer}."
    print(report)
    if arguments.docs:
        refresh(DOCS / "benchmarks.md", {"reasons": report}, OUT)


if __name__ == "__main__":
    main()
