"""This build's throughput against another's. Each pass is a new process."""

from __future__ import annotations

import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bench import clock
from bench.pages import markdown
from bench.paper.cases import AS_PUBLISHED, Case
from bench.throughput.end_to_end import ROWS, jittered

_SCRIPT = Path(__file__).with_name("against_pass.py")
_HEADINGS = "Data", "µs a row", "The other's", "Times as fast"
_HEADINGS += "Valid % (other's)", "Mean objective (other's)"


class _Build:
    """A side whose pass times every case."""

    def __init__(self, path: Sequence[Path | str], job: Path) -> None:
        self._path, self._job = [str(Path(folder).resolve()) for folder in path], job
        self.passes: list[dict[str, Any]] = []

    def __call__(self) -> float:
        # -P keeps the script's own folder off the path.
        command = [sys.executable, "-P", _SCRIPT, self._job]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(self._path)}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"The scfe in {self._path[0]} failed:\n{done.stderr[-2000:]}")
        self.passes.append(json.loads(done.stdout.splitlines()[-1]))
        for file in self.passes[-1]["files"]:
            if not any(Path(file).resolve().is_relative_to(folder) for folder in self._path):
                raise RuntimeError(f"{file} was loaded, which is in none of {self._path}")
        return sum(case["seconds"] for case in self.passes[-1]["cases"])

    def figures(self, case: int, key: str) -> np.ndarray:
        return np.array([each["cases"][case][key] for each in self.passes])


def _name(folder: Path, version: str) -> str:
    if not (folder / ".git").exists():
        return f"scfe {version}"
    command = ["git", "-C", folder, "describe", "--always", "--dirty"]
    return f"scfe {version} at {subprocess.check_output(command, text=True).strip()}"


def report(
    cases: Sequence[Case], folders: Sequence[Path], n_rows: int = ROWS, rounds: int = clock.ROUNDS
) -> str:
    problems = [(c.model, c.X, c.y, c.bounds, jittered(c, n_rows)) for c in cases]
    with tempfile.TemporaryDirectory() as scratch:
        job = Path(scratch, "job")
        job.write_bytes(pickle.dumps((AS_PUBLISHED, problems)))
        other, own = _Build(folders, job), _Build(sys.path, job)
        clock.in_turns(other, own, rounds=rounds)
    lines = []
    for at, case in enumerate(cases):
        ours, theirs = (build.figures(at, "seconds") / n_rows for build in (own, other))
        times = clock.median(1e6 * ours), clock.median(1e6 * theirs), clock.spread(theirs / ours)
        quality = [
            f"{own.figures(at, key)[0]:{form}} ({other.figures(at, key)[0]:{form}})"
            for key, form in (("valid_percent", ".1f"), ("objective", ".3f"))
        ]
        lines.append([case.name, *times, *quality])
    name = _name(folders[0], other.passes[0]["version"])
    return f"{markdown(_HEADINGS, lines)}\n\nThe other build is {name}."
