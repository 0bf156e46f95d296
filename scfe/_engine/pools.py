"""Holds other libraries' thread pools to one thread while scfe's own threads call the model."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController


@lru_cache(maxsize=1)
def _controller(n_modules: int) -> Any:
    """Finding the libraries takes milliseconds, and only an import can add one."""
    return ThreadpoolController()


def _limit(api: str) -> Any:
    return _controller(len(sys.modules)).select(user_api=api).limit(limits=1)


def serial_openmp() -> Any:
    """OpenMP's limit belongs to the calling thread."""
    return _limit("openmp")


class _SharedLimit:
    """BLAS has one limit for the process, so the last call to leave restores it."""

    def __init__(self) -> None:
        self._lock, self._users, self._held = threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._held.enter_context(_limit("blas"))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._held.close()

    def renew_lock(self) -> None:
        self._lock = threading.Lock()


serial_blas = _SharedLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=serial_blas.renew_lock)
