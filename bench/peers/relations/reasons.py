"""Time reasons and an audit on the credit table, beside reachml's responsiveness scores."""

from __future__ import annotations

import argparse
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

import scfe
from bench import clock
from bench.pages import FIGURES, OUT, count, machine, markdown, refresh
from bench.peers.environments import PeerFailed, ensure, runners
from bench.peers.frames import to_frame
from bench.peers.relations import credit, with_scfe
from bench.peers.relations.__main__ import _PEERS, ROUNDS

_REACHML = _PEERS["reachml"]._replace(adapter="bench.peers.relations.reachml_scores")
_HEADINGS = "Model", "Task", "Rows a call", "ms a row", "Times as fast as reachml"


def measure(
    kind: str, rows: int, peer_rows: int, rounds: int, python: Path | None
) -> list[list[Any]]:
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
    sides = [clock.timed(call, time.process_time) for _, _, call in tasks]
    with ExitStack() as stack:
        if python is not None:
            peer = runners(_REACHML, python, case.take(slice(len(few))))
            sides += stack.enter_context(peer).values()
        ms = 1e3 * clock.in_turns(*sides, rounds=rounds)
    lines = []
    for (task, n_rows, _), total in zip(tasks, ms, strict=False):
        ratio = clock.spread(ms[-1] * n_rows / total) if python and task == "`reasons`" else ""
        lines.append([kind, task, f"{n_rows:,}", clock.median(total / n_rows), ratio])
    if python is not None:  # its side counts seconds a row
        lines.append([kind, "reachml's responsiveness scores", len(few), clock.median(ms[-1]), ""])
    return lines


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.peers.relations.reasons", description=__doc__)
    add = parser.add_argument
    add("--rows", type=int, default=2000, metavar="N", help="in the large call (default: 2000)")
    add("--peer-rows", type=int, default=24, metavar="N", help="for reachml (default: 24)")
    add("--rounds", type=count, default=ROUNDS, metavar="N", help=f"default: {ROUNDS}")
    add("--no-peer", action="store_true", help="leave reachml out")
    add("--envs", type=Path, default=OUT / "envs", metavar="FOLDER", help="the peers' environments")
    add("--docs", action="store_true", help="also refresh bench/README.md")
    arguments = parser.parse_args()
    if not 1 <= arguments.peer_rows <= arguments.rows:
        parser.error("--peer-rows must be from 1 to --rows")
    try:
        python = None if arguments.no_peer else ensure(_REACHML, arguments.envs)
        with threadpool_limits(1):
            sizes = arguments.rows, arguments.peer_rows, arguments.rounds
            lines = [line for kind in credit.KINDS for line in measure(kind, *sizes, python)]
    except PeerFailed as error:
        sys.exit(f"reachml failed ({error}). Leave it out with --no-peer.")
    peer = "" if python is None else f"; {_REACHML.package}"
    report = f"{markdown(_HEADINGS, lines)}\n\nMeasured on {machine()}{peer}."
    print(report)
    if arguments.docs:
        refresh(FIGURES, {"reasons": report}, OUT)


if __name__ == "__main__":
    main()
