"""Splits a batch into blocks of bounded memory, and shares them among threads."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")

_MOST_ROWS = 2048
_MOST_CELLS = 1 << 17


def run_blocks(
    work: Callable[[slice, int], T], n_rows: int, width: int, threads: int, progress: bool
) -> list[T]:
    size = max(16, min(_MOST_ROWS, _MOST_CELLS // width))
    blocks = [slice(first, min(first + size, n_rows)) for first in range(0, max(n_rows, 1), size)]
    return [work(block, threads) for block in blocks]
