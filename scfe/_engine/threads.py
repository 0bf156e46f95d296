"""Splits a batch into blocks of bounded memory, and shares them among threads.

Given enough rows, each thread takes whole blocks and runs their kernels serially. That also
overlaps the model's check and the Python between steps, and no thread waits for another on busy
cores. Other libraries' pools are held to one thread meanwhile. A smaller batch is one block, whose
kernels use OpenMP where the work repays it.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, nullcontext
from typing import Any, TypeVar

import numpy as np
from tqdm.auto import tqdm

from scfe._problem.task import Cancellation
from scfe._process import ThreadSettings, one_thread, restoring

T = TypeVar("T")

_MOST_ROWS, _LEAST_ROWS = 16_384, 32
_MOST_CELLS = 1 << 18
_LEAST_SHARE = 256  # rows that repay a thread
_HALF_OF_KEPT_BYTES = 31 << 20  # glibc ignores an array of over 32 MB


def split(n_rows: int, width: int, workers: int) -> list[slice]:
    """Blocks of equal size, and if it is worth it as many for each worker."""
    count = -(-n_rows // max(_LEAST_ROWS, min(_MOST_ROWS, _MOST_CELLS // width)))
    if n_rows >= workers * _LEAST_SHARE:
        count += -count % workers
    count = max(count, 1)
    return [slice(n_rows * i // count, n_rows * (i + 1) // count) for i in range(count)]


def run_blocks(
    work: Callable[[slice, int], T],
    blocks: list[slice],
    threads: int,
    side_by_side: bool,
    cancelled: Cancellation,
    progress: bool,
) -> list[T]:
    """`work(block, threads)` for each block, in order."""
    # The model's small products gain nothing from BLAS's threads, which spin on between calls.
    is_large = side_by_side and (len(blocks) > 1 or blocks[-1].stop >= _LEAST_SHARE)
    if blocks[-1].stop >= _LEAST_ROWS:
        _keep_freed_memory()
    if len(blocks) == 1 and not progress:
        with restoring(serial_blas=is_large):
            return [work(blocks[0], threads)]
    if side_by_side and threads > 1 and len(blocks) > 1:
        results = _in_threads(work, blocks, threads, cancelled)
    else:
        results = (work(block, threads) for block in blocks)
    done = []
    bar: Any = tqdm(total=blocks[-1].stop, unit="row") if progress else nullcontext()
    with bar, restoring(serial_blas=is_large), closing(results):
        for block, result in zip(blocks, results, strict=True):
            done.append(result)
            if progress:
                bar.update(block.stop - block.start)
    return done


def _keep_freed_memory() -> None:
    """Spare a block's many temporary arrays the page faults, which can take a quarter of its time.

    glibc hands unused memory back to the system once there is twice as much as the largest array
    that was ever freed. This array is never written, so it takes no memory and hardly any time.
    """
    np.empty(_HALF_OF_KEPT_BYTES, np.uint8)


def _in_threads(
    work: Callable[[slice, int], T], blocks: list[slice], threads: int, cancelled: Cancellation
) -> Generator[T, None, None]:
    settings = ThreadSettings.current()

    def alone(block: slice) -> T:
        with one_thread(), settings.applied():
            return work(block, 1)

    with ThreadPoolExecutor(threads, "scfe") as pool:
        try:
            for future in [pool.submit(alone, block) for block in blocks]:
                while not wait([future], timeout=0.1).done:  # Windows takes no Ctrl-C in a wait
                    pass
                yield future.result()
        except BaseException:
            cancelled.is_set = True
            pool.shutdown(cancel_futures=True)
            raise
