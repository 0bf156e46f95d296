"""Run scfe beside reachml and treecf, on a credit table with rules between its features."""

from __future__ import annotations

import argparse
import sys
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from bench.pages import DOCS, OUT, machine, markdown, refresh
from bench.peers import timing
from bench.peers.case import Case
from bench.peers.environments import PEERS, Peer, PeerFailed, ensure, run_peer
from bench.peers.relations import credit, with_scfe
from bench.peers.relations.scores import least_distances, proved, score

_REACHML_NEEDS = "numpy~=2.1.3", "pandas~=2.2.3", "h5py~=3.12.1", "matplotlib~=3.10.0"
_REACHML_NEEDS += "prettytable~=3.14.0", "tqdm~=4.67.1", "pyscipopt", "cplex", "docplex"
_PEERS = {
    "reachml": Peer(
        "reachml", "reachml==0.2.0a1", "relations.with_reachml", _REACHML_NEEDS, ("CPLEX",)
    ),
    "treecf": PEERS["treecf"]._replace(adapter="relations.with_treecf"),
}
_REACHML = "reachml, CPLEX"
_PLAIN = ", no relations"
_ROUNDS = 2
_LARGE_CALL = 1000  # rows, all different
_MOST_SECONDS_A_ROW = 30
_HEADINGS = "Model", "Method", "Usable", "Break a rule", "Refused", "Missed", "Proved", "Wrongly"
_HEADINGS += "Distance ÷ least", "ms a row", "Times as fast as reachml"
_HEADINGS += (f"The same at {_LARGE_CALL:,} rows a call",)


class Run(NamedTuple):
    answers: np.ndarray
    ms_a_row: float
    large_ms_a_row: float | None


def take(case: Case, rows: Any) -> Case:
    return replace(case, rows=case.rows[rows], targets=case.targets[rows])


def measure(case: Case, model: Any, rows: int, pythons: dict[Peer, Path]) -> dict[str, Run]:
    """The sides take turns. In a round, scfe answers every row, and each peer its next share."""
    small, large = take(case, slice(rows)), take(case, slice(_LARGE_CALL))
    ours = {
        f"scfe, {setting}{suffix}": with_scfe.fit(case, model, setting, relations=not suffix)
        for setting in with_scfe.SETTINGS
        for suffix in ("", _PLAIN)
    }
    calls, large_seconds, shares = defaultdict(list), defaultdict(list), defaultdict(list)
    for share in np.array_split(np.arange(rows), min(_ROUNDS, rows)):
        for name, method in ours.items():
            calls[name].append(timing.run(method, small, np.inf))
            table, start = method.prepare(large.rows), time.process_time()
            method.explain(table, large.targets)
            large_seconds[name].append(time.process_time() - start)
        for peer, python in pythons.items():
            limit = _MOST_SECONDS_A_ROW * len(share)
            for setting, run in run_peer(peer, python, take(case, share), limit).items():
                if len(run["answers"]) < len(share):
                    raise PeerFailed(f"{peer.title} took over {_MOST_SECONDS_A_ROW} s a row")
                shares[f"{peer.title}, {setting}"].append(run)
    runs = {}
    for name, done in calls.items():
        ms = 1e3 * np.mean([run["seconds"] for run in done]) / rows
        runs[name] = Run(done[0]["answers"], ms, 1e3 * np.mean(large_seconds[name]) / _LARGE_CALL)
    for name, done in shares.items():
        ms = 1e3 * sum(run["seconds"] for run in done) / rows
        runs[name] = Run(np.vstack([run["answers"] for run in done]), ms, None)
    return runs


def describe(case: Case, runs: dict[str, Run]) -> tuple[list[list[Any]], str]:
    """A line of the table for each method, and a paragraph on the case."""
    least, lines, reachml = least_distances(case), [], runs.get(_REACHML)
    for name, run in runs.items():
        *counts, ratio = score(case, run.answers, least)
        cells = ["" if ratio is None else f"{ratio:.3f}", f"{run.ms_a_row:,.2f}"]
        for ms in run.ms_a_row, run.large_ms_a_row:
            cells.append(f"{reachml.ms_a_row / ms:,.1f}" if reachml and ms else "")
        lines.append([case.kind, name, *counts, *cells])
    stuck = np.isinf(least).sum()
    notes = [f"With the {case.kind} model, {stuck} of {len(least)} rows have no recourse."]
    if reachml:
        agreed = proved(reachml.answers) == proved(runs["scfe, distance"].answers)
        notes.append(f"scfe and reachml agree on whether it exists for {agreed.sum()} rows.")
    for setting in with_scfe.SETTINGS:
        run, plain = runs[f"scfe, {setting}"], runs[f"scfe, {setting}{_PLAIN}"]
        notes.append(
            f'For "{setting}", relations take {run.ms_a_row / plain.ms_a_row:.1f} times as long '
            f"as none, and {run.large_ms_a_row / plain.large_ms_a_row:.1f} times in the large call."
        )
    return lines, " ".join(notes)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.peers.relations", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=credit.KINDS, default=credit.KINDS, help="default: both")
    add("--peers", nargs="*", choices=_PEERS, default=list(_PEERS), help="default: both")
    add("--rows", type=int, default=24, metavar="N", help="refused rows a model (default: 24)")
    add("--envs", type=Path, default=OUT / "envs", metavar="FOLDER", help="the peers' environments")
    add("--docs", action="store_true", help="also refresh docs/benchmarks.md")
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
                runs = measure(case, model, arguments.rows, suited)
                more, note = describe(take(case, slice(arguments.rows)), runs)
                lines += more
                notes.append(note)
    except PeerFailed as error:
        sys.exit(f"A peer failed ({error}). Leave it out with --peers.")
    measured = "; ".join([f"Measured on {machine()}", *(peer.package for peer in pythons)])
    report = "\n\n".join([markdown(_HEADINGS, lines), *notes, f"{measured}."])
    print(report)
    if arguments.docs:
        refresh(DOCS / "benchmarks.md", {"relations": report}, OUT)


if __name__ == "__main__":
    main()
