"""Run scfe beside NICE, DiCE and treecf, on the same models and rows."""

from __future__ import annotations

import argparse
import json
import platform
import sys
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import sklearn
from threadpoolctl import threadpool_limits

import scfe
from bench.pages import DOCS, OUT, machine, refresh
from bench.peers import timing, with_scfe
from bench.peers.case import Case
from bench.peers.cases import Maker, catalogue
from bench.peers.environments import PEERS, PeerFailed, ensure, run_peer
from bench.peers.report import digest, full_report
from bench.peers.scores import Scorer, against_fastest


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench.peers", description=__doc__)
    add = parser.add_argument
    add("--cases", nargs="+", metavar="PATTERN", help="such as 'loans-*' '*-mlp' (default: all)")
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="default: all")
    add("--tables", type=Path, metavar="FOLDER", help="holding german.data or adult.data, from UCI")
    add("--frozen", type=Path, metavar="FOLDER", help="of .npz files, each a network and its rows")
    add("--rows", type=int, metavar="N", help="most rows a case (default: 50, or all if frozen)")
    add("--limit", type=float, default=3.0, metavar="SECONDS", help="for one method on one case")
    add("--envs", type=Path, default=OUT / "envs", metavar="FOLDER", help="the peers' environments")
    add("--json", type=Path, default=OUT / "peers.json", metavar="FILE", help="where results go")
    add("--docs", action="store_true", help="also refresh docs/benchmarks.md")
    return parser


def choose_cases(parser: argparse.ArgumentParser, arguments: Any) -> dict[str, Maker]:
    makers = catalogue(arguments.tables, arguments.frozen)
    for folder, prefixes in ((arguments.tables, ("german", "adult")), (arguments.frozen, "frozen")):
        if folder and not any(name.startswith(prefixes) for name in makers):
            parser.error(f"{folder} holds no file that this benchmark knows")
    patterns = arguments.cases or ["*"]
    for pattern in patterns:
        if not any(fnmatch(name, pattern) for name in makers):
            parser.error(f"no case matches {pattern!r}; there are {', '.join(makers)}")
    return {name: make for name, make in makers.items() if any(fnmatch(name, p) for p in patterns)}


def compare(case: Case, model: Any, pythons: dict[str, Path], limit: float) -> dict[str, list[Any]]:
    scorer, ours, peers, failures = Scorer(case), [], [], []
    for setting in with_scfe.SETTINGS:
        method = with_scfe.fit(case, model, setting)
        scored = scorer.score(f"scfe, {setting}", **timing.run(method, case, limit))
        ours.append(replace(scored, bulk_ms_a_row=timing.bulk_ms_a_row(method, case)))
    for name, python in pythons.items():
        peer = PEERS[name]
        title = peer.title
        try:
            runs = run_peer(peer, python, case, limit) if case.kind in peer.kinds else {}
        except PeerFailed as error:
            failures.append({"method": title, "error": str(error)})
            continue
        peers += [scorer.score(f"{title}, {setting}", **run) for setting, run in runs.items()]
    return {
        "scores": [scored.means() for scored in ours + peers],
        "ratios": [ratio for scored in ours if (ratio := against_fastest(scored, peers))],
        "failures": failures,
    }


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_args()
    if arguments.rows is not None and arguments.rows < 1:
        parser.error("--rows must be at least 1")
    makers = choose_cases(parser, arguments)
    try:
        pythons = {name: ensure(PEERS[name], arguments.envs) for name in arguments.peers}
    except PeerFailed as error:
        parser.error(f"a peer did not install ({error}); leave it out with --peers")
    results: dict[str, Any] = {"scores": [], "ratios": [], "failures": []}
    results["versions"] = [f"scfe=={scfe.__version__}", f"scikit-learn=={sklearn.__version__}"]
    results["versions"] += [PEERS[name].package for name in pythons]
    results["platform"], results["limit_seconds"] = platform.platform(), arguments.limit
    arguments.json.parent.mkdir(parents=True, exist_ok=True)
    with threadpool_limits(1):
        for done, (name, make) in enumerate(makers.items()):
            print(f"[{done + 1}/{len(makers)}] {name}", file=sys.stderr)
            case, model = make(arguments.rows)
            for part, records in compare(case, model, pythons, arguments.limit).items():
                results[part] += [{"case": name} | record for record in records]
            arguments.json.write_text(json.dumps(results, indent=1))
    print(full_report(results))
    if arguments.docs:
        measured = f"Measured on {machine()}; {', '.join(results['versions'][1:])}."
        refresh(DOCS / "benchmarks.md", {"peers": f"{digest(results)}\n\n{measured}"}, OUT)
    return bool(results["failures"])


if __name__ == "__main__":
    sys.exit(main())
