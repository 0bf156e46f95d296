"""Run a command in a child process, so that a crash in native code becomes an error.

A library can abort or overflow the stack on a damaged model, as it loads or at any later call.
Python cannot catch either within the process.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

_LAST_STATUS = 255  # Windows reports a crash as a larger one
_SECONDS_TO_STOP = 1.0


def run_in_worker(command: Callable[[], int], model: Path) -> int:
    """The exit status of `command`. Call this before any library has started threads."""
    # Forking keeps the shell's open files, such as <(zcat rows.csv.gz).
    context: Any = multiprocessing.get_context("spawn" if sys.platform == "win32" else "fork")
    worker = context.Process(target=_work, args=(command,))
    worker.start()
    try:
        worker.join()
    except KeyboardInterrupt:
        worker.join(_SECONDS_TO_STOP)  # Ctrl-C reaches the worker too, but `kill -INT` does not
        if worker.is_alive():
            os.kill(worker.pid, signal.SIGINT)
            worker.join()
        raise
    status = int(worker.exitcode)
    if 0 <= status <= _LAST_STATUS:
        return status
    cause = signal.strsignal(-status) if status < 0 else f"status {status:#x}"
    raise ValueError(
        f"The run with {model} crashed ({cause}). Most likely that file is damaged or too deeply "
        "nested, or else memory ran out."
    )


def _work(command: Callable[[], int]) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    sys.exit(command())


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
