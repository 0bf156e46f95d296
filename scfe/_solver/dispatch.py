"""How a kernel runs: on which instruction set, and on how many threads."""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from scfe import _core

# Vector operations below which a parallel region costs more than it saves. On busy cores, one
# region can lose a scheduler's whole time slice, so this stands for a few milliseconds of work.
_LEAST_PARALLEL_WORK = 10_000_000
MOST_WORK = 200_000_000  # vector operations between two chances for Ctrl-C
_PF_FORKNOEXEC = 0x40


def instruction_set() -> str:
    """The widest that the processor has, unless the environment's SCFE_SIMD names another."""
    name = _core.chosen_instruction_set() or _core.INSTRUCTION_SETS[-1]
    if name not in _core.INSTRUCTION_SETS:
        known = ", ".join(_core.INSTRUCTION_SETS)
        raise ValueError(f"SCFE_SIMD is {name!r}, but this machine and build have only: {known}.")
    return name


def kernels(dtype: Any) -> _core.KernelTable:
    return _table(_core.chosen_instruction_set(), dtype)


@cache
def _table(_chosen: str, dtype: Any) -> _core.KernelTable:
    return _table_of(instruction_set(), np.dtype(dtype).itemsize)


_table_of = cache(_core.KernelTable)  # one object, however its dtype is named


def _born_of_fork() -> bool:
    """Whether Linux says so, for a child that imports scfe only after the fork."""
    try:
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
        return bool(int(fields[6]) & _PF_FORKNOEXEC)
    except (OSError, ValueError, IndexError):
        return False


# libgomp hangs in a forked child once any library in the parent has used it.
_first_pid = None if _born_of_fork() else os.getpid()


def available_threads(requested: int | None = None) -> int:
    """`requested`, or else OpenMP's limit, which other libraries can change at any time."""
    if os.getpid() != _first_pid:
        return 1
    return requested or _core.max_threads() or 1


def threads_for(work: float, threads: int | None = None) -> int:
    """The threads to give a kernel of about `work` vector operations."""
    return available_threads(threads) if work >= _LEAST_PARALLEL_WORK else 1
