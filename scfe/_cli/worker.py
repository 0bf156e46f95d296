"""Run a command in a child process, so that a crash or a signal ends it cleanly.

A library can abort or overflow the stack on a damaged model, which Python cannot catch. It can also
delay an interrupt, swallow it, or turn it into another error. So the parent runs no library: it
waits, kills the worker on a signal, and removes what the worker left half written.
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
_SIGNALLED = 128  # a shell reports this plus the signal's number
_SECONDS_BETWEEN_LOOKS = 0.05


def run_in_worker(command: Callable[[], int], model: Path | None, output: Path | None) -> int:
    """The exit status of `command`. Call this before any library has started threads."""
    stops = _stop_signals()
    received: list[int] = []
    for number in stops:
        signal.signal(number, lambda number, _: received.append(number))
    # Forking keeps the shell's open files, such as <(zcat rows.csv.gz).
    context: Any = multiprocessing.get_context("spawn" if sys.platform == "win32" else "fork")
    worker = context.Process(target=_work, args=(command, output))
    worker.start()
    while worker.is_alive() and not received:
        worker.join(_SECONDS_BETWEEN_LOOKS)
    for number in stops:  # a second Ctrl-C must not cut the exit short
        signal.signal(number, signal.SIG_IGN)
    worker.kill()
    worker.join()

    status = -received[0] if received else int(worker.exitcode)
    if 0 <= status <= _LAST_STATUS:
        return status
    _remove_draft(output, worker.pid)
    if -status in stops:
        return _SIGNALLED - status
    cause = signal.strsignal(-status) if status < 0 else f"status {status:#x}"
    suspect = f" Most likely {model} is damaged or too deeply nested, or else memory ran out."
    raise ValueError(f"The run crashed ({cause}).{suspect if model else ''}")


def _stop_signals() -> list[int]:
    """Those that ask a command to stop, less any that `nohup` or the shell has turned off."""
    names = "SIGINT", "SIGTERM", "SIGHUP"
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


def _work(command: Callable[[], int], output: Path | None) -> None:
    for number in _stop_signals():
        signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, args=(output,), daemon=True).start()
    sys.exit(command())


def _end_with_parent(output: Path | None) -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    _remove_draft(output, os.getpid())
    os._exit(1)


def _remove_draft(output: Path | None, process: int) -> None:
    """The temporary file that `_storage.files.replacing` names after the process that writes it."""
    if output is not None:
        for draft in output.resolve().parent.glob(f".scfe-{process}-*.tmp"):
            draft.unlink(missing_ok=True)
