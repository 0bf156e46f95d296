"""Run scfe beside NICE, DiCE and treecf, on the same models and rows."""

from __future__ import annotations

import argparse
import json
import sys
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import sklearn
from threadpoolctl import threadpool_limits

from bench.clock import ROUNDS
from bench.pages import FIGURES, OUT, count, machine, refresh
from bench.peers.cases import Maker, catalogue
from bench.peers.compare import bulk, compare
from bench.peers.environments import PEERS, PeerFailed, ensure
from bench.peers.report import digest, full_report, merge
from bench.peers.timing import BULK_ROWS, SMALL_ROWS


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench.peers", description=__doc__)
    add = parser.add_argument
    add("--cases", nargs="+", metavar="PATTERN", help="such as 'loans-*' '*-mlp' (default: all)")
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="default: all")
    add("--tables", type=Path, metavar="FOLDER", help="holding german.data or adult.data, from UCI")
    add("--frozen", type=Path, metavar="FOLDER", help="of .npz files, each a network and its rows")
    add("--rows", type=count, metavar="N", help="most rows a case (default: 50, or all if frozen)")
    add("--rounds", type=count, default=ROUNDS, metavar="N", help=f"default: {ROUNDS}")
    add("--limit", type=float, metavar="SECONDS", help="for one pass of a peer (default: none)")
    add("--envs", type=Path, default=OUT / "envs", metavar="FOLDER", help="the peers' environments")
    add("--json", type=Path, default=OUT / "peers.json", metavar="FILE", help="where results go")
    add("--merge", nargs="+", type=Path, metavar="FILE", help="report these results; run nothing")
    add("--docs", action="store_true", help="also refresh bench/README.md")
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


def run(parser: argparse.ArgumentParser, arguments: Any) -> dict[str, Any]:
    makers = choose_cases(parser, arguments)
    peers = [peer for name, peer in PEERS.items() if name in arguments.peers]
    try:
        pythons = {peer: ensure(peer, arguments.envs) for peer in peers}
    except PeerFailed as error:
        parser.error(f"a peer did not install ({error}); leave it out with --peers")
    versions = [f"scikit-learn=={sklearn.__version__}", *(peer.package for peer in peers)]
    setup = {"machine": machine(), "versions": versions}
    setup |= {"rows": arguments.rows, "limit": arguments.limit}
    results: dict[str, Any] = {"setup": setup, "scores": [], "ratios": [], "failures": []}
    arguments.json.parent.mkdir(parents=True, exist_ok=True)
    limit = arguments.limit or float("inf")
    with threadpool_limits(1):
        for done, (name, make) in enumerate(makers.items()):
            print(f"[{done + 1}/{len(makers)}] {name}", file=sys.stderr)
            every, model = make(max(BULK_ROWS, arguments.rows or 0))
            n_rows = arguments.rows or (None if name.startswith("frozen") else SMALL_ROWS)
            case, large = every.take(slice(n_rows)), bulk(every)
            try:
                parts = compare(case, large, model, pythons, limit, arguments.rounds)
            except PeerFailed as error:
                parts = {"failures": [{"method": "A peer's later pass", "error": str(error)}]}
            for part, records in parts.items():
                results[part] += [{"case": name} | record for record in records]
            arguments.json.write_text(json.dumps(results, indent=1))
    return results


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_args()
    if arguments.merge:
        try:
            results = merge([json.loads(path.read_text()) for path in arguments.merge])
        except (OSError, ValueError) as error:
            parser.error(f"cannot merge: {error}")
        except (KeyError, TypeError):
            parser.error("cannot merge: a file does not hold this benchmark's results")
    else:
        results = run(parser, arguments)
    print(full_report(results))
    if arguments.docs:
        refresh(FIGURES, {"peers": digest(results)}, OUT)
    return bool(results["failures"])


if __name__ == "__main__":
    sys.exit(main())
