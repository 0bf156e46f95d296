"""Time scfe's ranges beside treecf's regions: `python -m bench.peers.regions`."""

from __future__ import annotations

import argparse
import time
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

import scfe
from bench.clock import Side, in_turns, median, spread, timed
from bench.pages import FIGURES, OUT, count, machine, markdown, refresh
from bench.peers.case import Case
from bench.peers.cases import catalogue
from bench.peers.environments import PEERS, ensure, runners
from bench.peers.frames import to_frame

TREECF = PEERS["treecf"]._replace(
    adapter="bench.peers.with_treecf_regions", settings=("fast", "maximal")
)
_CASES = "boston-boosting", "loans-forest", "loans-boosting"
_HEADINGS = [
    *("Case", "scfe's call, ms a row", "Of which ranges", "treecf's fast regions"),
    *("Its maximal ones", "Ranges, times as fast as those", "The whole call, likewise"),
]


def scfe_side(case: Case, model: Any, ranges: bool) -> Side:
    """It gives the CPU seconds a row."""
    limits = scfe.Constraints(
        immutable=[case.names[at] for at in case.immutable],
        increase_only=[case.names[at] for at in case.increase_only],
    )
    explainer = scfe.Explainer(model, constraints=limits, infer=False, n_threads=1, ranges=ranges)
    explainer.fit(to_frame(case, case.train), case.labels)
    rows = to_frame(case, case.rows)
    side = timed(lambda: explainer.explain(rows, case.targets), time.process_time)
    side()
    return lambda: side() / len(rows)


def line(name: str, python: Path, n_rows: int, rounds: int) -> list[str]:
    case, model = catalogue(None, None)[name](2000)
    ours = [scfe_side(case, model, ranges) for ranges in (True, False)]
    with runners(TREECF, python, case.take(slice(n_rows))) as theirs:
        whole, without, fast, maximal = 1e3 * in_turns(*ours, *theirs.values(), rounds=rounds)
    ranges = (whole - without).clip(whole / 100)  # a smaller difference is lost in the noise
    times = map(median, (whole, ranges, fast, maximal))
    return [name, *times, spread(maximal / ranges), spread(maximal / whole)]


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.peers.regions", description=__doc__)
    parser.add_argument("--rows", type=count, default=12, help="that treecf widens (default: 12)")
    parser.add_argument("--rounds", type=count, default=3, help="default: 3")
    parser.add_argument("--envs", type=Path, default=OUT / "envs", help="the peers' environments")
    parser.add_argument("--docs", action="store_true", help="also refresh bench/README.md")
    arguments = parser.parse_args()
    python = ensure(TREECF, arguments.envs)
    with threadpool_limits(1):
        lines = [line(name, python, arguments.rows, arguments.rounds) for name in _CASES]
    text = f"{markdown(_HEADINGS, lines)}\n\nMeasured on {machine()}; {TREECF.package}."
    print(text)
    if arguments.docs:
        refresh(FIGURES, {"regions": text}, OUT)


if __name__ == "__main__":
    main()
