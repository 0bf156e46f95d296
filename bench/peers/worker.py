"""Runs inside a peer's environment: `python -m bench.peers.worker JOB RESULT`."""

from __future__ import annotations

import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import sklearn

from bench.peers import timing
from bench.peers.case import load, save


def main(job_path: Path, result_path: Path) -> None:
    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)  # quicker model calls
    job = load(job_path)
    case = job["case"]
    np.testing.assert_allclose(
        case.probabilities(case.rows), job["probabilities"], atol=1e-9, err_msg="another model"
    )
    adapter = import_module(f"bench.peers.{job['adapter']}")
    results = {
        setting: timing.run(adapter.fit(case, setting), case, job["limit"])
        for setting in job["settings"]
    }
    save(results, result_path)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
