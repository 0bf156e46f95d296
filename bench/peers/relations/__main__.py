"""Run scfe beside reachml and treecf, on a credit table with rules between its features."""

from __future__ import annotations

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from bench import clock
from bench.pages import FIGURES, OUT, count, machine, markdown, refresh
from bench.peers.case import Case
from bench.peers.environments import PEERS, Peer, PeerFailed, ensure, runners
from bench.peers.relations import credit, with_scfe
from bench.peers.relations.scores import least_distances, proved, score
from bench.peers.timing import Runner

_REACHML_NEEDS = "numpy~=2.1.3", "pandas~=2.2.3", "h5py~=3.12.1", "matplotlib~=3.10.0"
_REACHML_NEEDS += "prettytable~=3.14.0", "tqdm~=4.67.1", "pyscipopt", "cplex", "docplex"
_PEERS = {
    "reachml": Peer(
        "reachml",
        "reachml==0.2.0a1",
        "bench.peers.relations.with_reachml",
        _REACHML_NEEDS,
        ("CPLEX",),
    ),
    "treecf": PEERS["treecf"]._replace(adapter="bench.peers.relations.with_treecf"),
}
_REACHML = "reachml, CPLEX"
_PLAIN = ", no relations"
ROUNDS = 3  # a pass of reachml takes a quarter of a minute
_LARGE_CALL = 1000  # rows, all different
_HEADINGS = "Model", "Method", "Usable", "Break a rule", "Refused", "Missed", "Proved", "Wrongly"
_HEADINGS += "Distance ÷ least", "ms a row", "Times as fast as reachml"
_HEADINGS += (f"The same at {_LARGE_CALL:,} rows a call",)


class Run(NamedTuple):
    answers: np.ndarray
    ms_a_row: np.ndarray  # in each round
    large_ms_a_row: np.ndarray | None


def measure(
    case: Case, model: Any, rows: int, pythons: dict[Peer, Path], rounds: int
) -> dict[str, Run]:
    """In each round, every method answers every row."""
    small, large = case.take(slice(rows)), case.take(slice(_LARGE_CALL))
    ours = {
        f"scfe, {setting}{suffix}": with_scfe.fit(case, model, setting, relations=not suffix)
        for setting in with_scfe.SETTINGS
        for suffix in ("", _PLAIN)
    }
    large_calls = {name: Runner.of(method, large) for name, method in ours.items()}
    calls = {name: Runner.of(method, small) for name, method in ours.items()}
    with ExitStack() as stack:
        for peer, python in pythons.items():
            calls |= stack.enter_context(runners(peer, python, small))
        sides = [*large_calls.values(), *calls.values()]
        ms = dict(zip(sides, 1e3 * clock.in_turns(*sides, rounds=rounds), strict=True))
    return {
        name: Run(side.first["answers"], ms[side], ms.get(large_calls.get(name)))
        for name, side in calls.items()
    }


def describe(case: Case, runs: dict[str, Run]) -> tuple[list[list[Any]], str]:
    """A line of the table for each method, and a paragraph on the case."""
    least, lines, reachml = least_distances(case), [], runs.get(_REACHML)
    for name, run in runs.items():
        *counts, ratio = score(case, run.answers, least)
        cells = ["" if ratio is None else f"{ratio:.3f}", clock.median(run.ms_a_row)]
        for ms in run.ms_a_row, run.large_ms_a_row:
            compared = reachml and run is not reachml and ms is not None
            cells.append(clock.spread(reachml.ms_a_row / ms) if compared else "")
        lines.append([case.kind, name, *counts, *cells])
    stuck = np.isinf(least).sum()
    notes = [f"With the {case.kind} model, {stuck} of {len(least)} rows have no recourse."]
    if reachml:
        agreed = proved(reachml.answers) == proved(runs["scfe, distance"].answers)
        notes.append(f"scfe and reachml agree on whether it exists for {agreed.sum()} rows.")
    for setting in with_scfe.SETTINGS:
        run, plain = runs[f"scfe, {setting}"], runs[f"scfe, {setting}{_PLAIN}"]
        small = clock.spread(run.ms_a_row / plain.ms_a_row)
        large = clock.spread(run.large_ms_a_row / plain.large_ms_a_row)
        notes.append(
            f'For "{setting}", relations take {small} as long as none, '
            f"and {large} in the large call."
        )
    return lines, " ".join(notes)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.peers.relations", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=credit.KINDS, default=credit.KINDS, help="default: both")
    add("--peers", nargs="*", choices=_PEERS, default=list(_PEERS), help="default: both")
    add("--rows", type=int, default=24, metavar="N", help="refused rows a model (default: 24)")
    add("--rounds", type=count, default=ROUNDS, metavar="N", help=f"default: {ROUNDS}")
    add("--envs", type=Path, default=OUT / "envs", metavar="FOLDER", help="the peers' environments")
    add("--docs", action="store_true", help="also refresh bench/README.md")
    arguments = parser.parse_args()
    if not 1 <= arguments.rows <= _LARGE_CALL:
        parser.error(f"--rows must be from 1 to {_LARGE_CALL}")
    lines, notes = [], []
    try:
        pythons = {_PEERS[name]: ensure(_PEERS[name], arguments.envs) for name in arguments.peers}
        with threadpool_limits(1):
            for kind in arguments.models:
                print(f"credit-{kind}", file=sys.stderr)
                case, model = credit.make(kind)
                suited = {peer: python for peer, python in pythons.items() if kind in peer.kinds}
                runs = measure(case, model, arguments.rows, suited, arguments.rounds)
                more, note = describe(case.take(slice(arguments.rows)), runs)
                lines += more
                notes.append(note)
    except PeerFailed as error:
        sys.exit(f"A peer failed ({error}). Leave it out with --peers.")
    measured = "; ".join([f"Measured on {machine()}", *(peer.package for peer in pythons)])
    report = "\n\n".join([markdown(_HEADINGS, lines), *notes, f"{measured}."])
    print(report)
    if arguments.docs:
        refresh(FIGURES, {"relations": report}, OUT)


if __name__ == "__main__":
    main()
