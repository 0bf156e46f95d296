"""Which instruction set the kernels use."""

from __future__ import annotations

import os
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from scfe import _core

_table = cache(_core.Table)


def instruction_set() -> str:
    """The widest that the processor has, unless the environment's SCFE_SIMD names another."""
    name = os.environ.get("SCFE_SIMD") or _core.INSTRUCTION_SETS[-1]
    if name not in _core.INSTRUCTION_SETS:
        known = ", ".join(_core.INSTRUCTION_SETS)
        raise ValueError(f"SCFE_SIMD is {name!r}, but this machine and build have only: {known}.")
    return name


def kernels(dtype: DTypeLike) -> _core.Table:
    return _table(instruction_set(), np.dtype(dtype).itemsize)
