"""One timed pass of whichever scfe is on the path: `python against_pass.py JOB`.

It imports nothing from `bench`, since another checkout brings a `bench` of its own.
"""

from __future__ import annotations

import json
import pickle
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from threadpoolctl import threadpool_limits

import scfe
from scfe import _core

_WEIGHT = 3
_SAMPLE = 1000  # rows to score


def _measure(options: dict[str, Any], problem: tuple[Any, ...]) -> dict[str, float]:
    model, X, y, bounds, rows = problem
    box = scfe.Constraints(bounds=bounds)
    explainer = scfe.Explainer(model, max_changes=2, scale=None, constraints=box, n_threads=1)
    explainer.set_params(density=scfe.KDE(1.0), density_weight=_WEIGHT, **options).fit(X, y)
    # The whole batch, or the first case would also time the process's first use of its memory.
    explainer.explain(rows)
    start = time.process_time()
    answers = explainer.explain(rows).counterfactuals
    seconds = time.process_time() - start

    labels = model.predict(answers)
    valid = labels != model.predict(rows)
    at = np.flatnonzero(valid)[:_SAMPLE]
    members = y == labels[at, None]
    exponents = cdist(answers[at], X, "sqeuclidean") / -2
    heights = logsumexp(exponents, 1, members / members.sum(axis=1, keepdims=True))
    values = np.square(answers[at] - rows[at]).sum(axis=1) - _WEIGHT * heights
    return {"seconds": seconds, "valid_percent": 100 * valid.mean(), "objective": values.mean()}


def main(job: Path) -> None:
    switches, problems = pickle.loads(job.read_bytes())
    # They switch features off, so a build from before a feature needs none.
    known = {key: switches[key] for key in switches.keys() & scfe.Explainer(None).get_params()}
    with threadpool_limits(1):
        cases = [_measure(known, problem) for problem in problems]
    files = [scfe.__file__, _core.__file__]
    print(json.dumps({"version": scfe.__version__, "files": files, "cases": cases}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
