"""The peers, each in a virtual environment of its own, since their pins clash."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import threading
import venv
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import sklearn

from bench.peers.case import Case, load, save
from bench.peers.cases import KINDS
from bench.peers.timing import Runner

_ROOT = Path(__file__).resolve().parents[2]
_POOLS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"
_GRACE = 60  # seconds for imports, fitting and a last slow call
_MOST_SECONDS_A_ROW = 30  # past which a peer is taken to hang


class Peer(NamedTuple):
    title: str
    package: str
    adapter: str  # its module
    needs: tuple[str, ...]  # installed in place of its own list, so that nothing brings CUDA
    settings: tuple[str, ...]
    kinds: tuple[str, ...] = KINDS


PEERS = {
    "nice": Peer(
        "NICE",
        "nicex==0.2.3",
        "bench.peers.with_nice",
        ("numpy<2", "pandas<2"),
        ("proximity", "sparsity"),
    ),
    "dice": Peer(
        "DiCE",
        "dice-ml==0.12",
        "bench.peers.with_dice",
        ("pandas>=2,<3", "jsonschema", "raiutils", "tqdm"),
        ("random",),
    ),
    "treecf": Peer(
        "treecf",
        "treecf==0.3.2",
        "bench.peers.with_treecf",
        (),
        ("genetic", "exact"),
        ("forest", "boosting"),
    ),
}


class PeerFailed(Exception):
    """A peer could not be installed, crashed or overran."""


def ensure(peer: Peer, folder: Path) -> Path:
    """The peer's interpreter. Its environment is made on first use, or when the pins change."""
    home = folder.resolve() / peer.title.lower()
    python = home / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    needs = [f"scikit-learn=={sklearn.__version__}", *peer.needs]  # the same fitted models
    stamp, pins = home / "pins.txt", "\n".join([sys.version, peer.package, *needs])
    if not stamp.exists() or stamp.read_text() != pins:
        print(f"Installing {peer.package} in {home}", file=sys.stderr)
        venv.create(home, with_pip=True)
        _call([python, "-m", "pip", "install", "--quiet", *needs])
        _call([python, "-m", "pip", "install", "--quiet", "--no-deps", peer.package])
        stamp.write_text(pins)
    return python


@contextmanager
def runners(
    peer: Peer, python: Path, case: Case, limit: float = float("inf")
) -> Iterator[dict[str, Runner]]:
    """A side for each of the peer's settings. Their process waits, idle, between passes."""
    job = {"adapter": peer.adapter, "case": case, "limit": limit}
    patience = _GRACE + min(3 * limit, _MOST_SECONDS_A_ROW * len(case.rows))
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        job_path, result_path = Path(folder, "job"), Path(folder, "result")
        save(job | {"probabilities": case.probabilities(case.rows)}, job_path)
        worker = subprocess.Popen(
            # Unbuffered, so that the log ends with an error and not with what was printed earlier.
            [python, "-u", "-m", "bench.peers.worker", job_path, result_path],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd=_ROOT,
            env=os.environ | dict.fromkeys(_POOLS, "1"),
        )

        def one_pass(setting: str) -> dict[str, Any]:
            watch = threading.Timer(patience, worker.kill)
            watch.start()
            try:
                with suppress(OSError):  # it has died, and its log says why
                    worker.stdin.write(f"{setting}\n".encode())
                if worker.stdout.readline():
                    return load(result_path)
                if watch.finished.wait(0.1):
                    raise PeerFailed(f"stopped after {patience:.0f} s")
                raise _failure(worker.wait(), Path(log.name).read_text(errors="replace"))
            finally:
                watch.cancel()

        with worker:
            try:
                yield {f"{peer.title}, {s}": Runner(partial(one_pass, s)) for s in peer.settings}
            finally:
                worker.kill()


def _call(command: list[Any]) -> None:
    done = subprocess.run(command, cwd=_ROOT, capture_output=True, text=True)
    if done.returncode:
        raise _failure(done.returncode, done.stderr)


def _failure(status: int, log: str) -> PeerFailed:
    print(log[-2000:], file=sys.stderr)
    return PeerFailed(log.strip().rpartition("\n")[2] or f"status {status}")
