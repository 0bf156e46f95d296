"""The peers, each in a virtual environment of its own, since their pins clash."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from typing import Any, NamedTuple

import sklearn

from bench.peers.case import Case, load, save
from bench.peers.cases import KINDS

_ROOT = Path(__file__).resolve().parents[2]
_POOLS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"
_GRACE = 60  # seconds for imports, fitting and a last slow call


class Peer(NamedTuple):
    title: str
    package: str
    adapter: str  # its module, in bench.peers
    needs: tuple[str, ...]  # installed in place of its own list, so that nothing brings CUDA
    settings: tuple[str, ...]
    kinds: tuple[str, ...] = KINDS


PEERS = {
    "nice": Peer(
        "NICE", "nicex==0.2.3", "with_nice", ("numpy<2", "pandas<2"), ("proximity", "sparsity")
    ),
    "dice": Peer(
        "DiCE",
        "dice-ml==0.12",
        "with_dice",
        ("pandas>=2,<3", "jsonschema", "raiutils", "tqdm"),
        ("random",),
    ),
    "treecf": Peer(
        "treecf", "treecf==0.3.2", "with_treecf", (), ("genetic", "exact"), ("forest", "boosting")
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


def run_peer(peer: Peer, python: Path, case: Case, limit: float) -> dict[str, dict[str, Any]]:
    """The peer's answers and time, for each of its settings."""
    settings = peer.settings
    job = {"adapter": peer.adapter, "settings": settings, "case": case, "limit": limit}
    with tempfile.TemporaryDirectory() as folder:
        job_path, result_path = Path(folder, "job"), Path(folder, "result")
        save(job | {"probabilities": case.probabilities(case.rows)}, job_path)
        command = [python, "-m", "bench.peers.worker", job_path, result_path]
        _call(command, timeout=_GRACE + 3 * limit * len(settings))
        return load(result_path)


def _call(command: list[Any], timeout: float | None = None) -> None:
    one_thread = os.environ | dict.fromkeys(_POOLS, "1")
    try:
        done = subprocess.run(
            command, cwd=_ROOT, env=one_thread, capture_output=True, text=True, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise PeerFailed(f"stopped after {timeout:.0f} s") from None
    if done.returncode:
        print(done.stderr[-2000:], file=sys.stderr)
        raise PeerFailed(done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}")
