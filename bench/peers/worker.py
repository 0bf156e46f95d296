"""Runs inside a peer's environment: `python -m bench.peers.worker JOB RESULT`.

Each line of its input names a setting. It does one pass with that, saves the result, and replies
with an empty line.
"""

from __future__ import annotations

import os
import sys
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import sklearn

from bench.peers import timing
from bench.peers.case import load, save


def main(job_path: Path, result_path: Path) -> None:
    replies = os.dup(1)
    os.dup2(2, 1)  # what a peer prints, even from C, must not pass for a reply
    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)  # quicker model calls
    job = load(job_path)
    case = job["case"]
    np.testing.assert_allclose(
        case.probabilities(case.rows), job["probabilities"], atol=1e-9, err_msg="another model"
    )
    adapter = import_module(job["adapter"])

    @cache
    def fitted(setting: str) -> timing.Method:
        return timing.warmed(adapter.fit(case, setting), case)

    for line in sys.stdin:
        save(timing.run(fitted(line.strip()), case, job["limit"]), result_path)
        os.write(replies, b"\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
