"""Freeze one build's statuses, distances and proofs, or compare this build's with them."""

from __future__ import annotations

import argparse
import json
import re
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import scfe
from bench.answers.cases import Case, all_cases

_MOST_GROWTH = 0.01  # of the mean distance
_COUNTS = "valid", "found", "optimal", "infeasible"


def answers_of(case: Case) -> dict[str, Any]:
    """One entry for each answer, alternatives included."""
    model, X, y = case.model()
    options = dict(case.options)
    count = options.pop("n_counterfactuals", 1)
    explainer = scfe.Explainer(model, infer=False, n_threads=1, **options).fit(X, y)
    start = time.process_time()
    first = explainer.explain(X[y != 1][: case.n_rows], case.target, n_counterfactuals=count)
    seconds = time.process_time() - start
    ranks = [first, *first.alternatives]
    return {
        "seconds": seconds,
        "status": [str(status) for rank in ranks for status in rank.status],
        "distance": [float(distance) for rank in ranks for distance in rank.distance],
        "optimal": [bool(optimal) for rank in ranks for optimal in rank.optimal],
    }


def counts_of(answers: dict[str, Any]) -> np.ndarray:
    status = np.array(answers["status"])
    valid = ~np.isin(status, ["not_found", "infeasible"])
    return np.sum([valid, status == "found", answers["optimal"], status == "infeasible"], axis=1)


def growth(old: dict[str, Any], new: dict[str, Any]) -> float:
    """Of the mean distance, over the rows that have the same kind of answer in both."""
    before, after = np.array(old["distance"]), np.array(new["distance"])
    both = (np.array(old["status"]) == new["status"]) & (before > 0)
    return float(after[both].sum() / before[both].sum() - 1) if both.any() else 0.0


def compare(frozen: dict[str, Any], now: dict[str, Any]) -> bool:
    """Print each case that differs, and the totals. True if the totals are no worse."""
    totals, growths = np.zeros((2, len(_COUNTS)), dtype=int), []
    for name, new in now.items():
        old = frozen[name]
        counts = np.array([counts_of(old), counts_of(new)])
        totals += counts
        growths.append(growth(old, new))
        is_slower = new["seconds"] > 1.5 * old["seconds"] + 0.02
        if (counts[0] != counts[1]).any() or abs(growths[-1]) > _MOST_GROWTH / 2 or is_slower:
            print(_line(name, counts, growths[-1], old["seconds"], new["seconds"]))
    seconds = [sum(build[name]["seconds"] for name in now) for build in (frozen, now)]
    print(_line(f"All {len(now)} cases", totals, float(np.mean(growths)), *seconds))
    return bool((totals[1] >= totals[0]).all() and np.mean(growths) <= _MOST_GROWTH)


def _line(name: str, counts: np.ndarray, growth: float, before: float, after: float) -> str:
    pairs = zip(_COUNTS, *counts, strict=True)
    figures = [f"{what} {old}" + (f" → {new}" if old != new else "") for what, old, new in pairs]
    return f"{name}: {', '.join(figures)}, distance {growth:+.2%}, {before:.2f} → {after:.2f} s"


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.answers", description=__doc__)
    parser.add_argument("action", choices=["freeze", "compare"])
    parser.add_argument("file", type=Path)
    parser.add_argument("-k", default="", help="only the cases whose names match this pattern")
    asked = parser.parse_args(arguments)
    cases = [case for case in all_cases() if re.search(asked.k, case.name)]
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        now = {case.name: answers_of(case) for case in cases}
    if asked.action == "freeze":
        asked.file.write_text(json.dumps(now), encoding="utf-8")
        return 0
    return 0 if compare(json.loads(asked.file.read_text(encoding="utf-8")), now) else 1


if __name__ == "__main__":
    sys.exit(main())
