"""Leaves the process's thread pools and warning filters as they were, however threads interleave.

scikit-learn changes both for a moment, and puts back what it found. Of two such changes that
overlap, the second finds the first, and may put it back for good. So scfe's calls count themselves:
the first to come notes the state, and the last to leave restores it.
"""

from __future__ import annotations

import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ContextDecorator, contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import sklearn
from threadpoolctl import ThreadpoolController

_OPENMP_LAYERS = ("openmp", "intel", "gnu")  # a BLAS on one of these follows OpenMP's limit


class ThreadSettings(NamedTuple):
    """The settings that belong to one thread, and that work done on its behalf must share."""

    scikit_learn: dict[str, Any]
    float_errors: dict[str, Any]

    @classmethod
    def current(cls) -> ThreadSettings:
        errors: dict[str, Any] = dict(np.geterr())
        if {"call", "log"} & set(errors.values()):
            errors["call"] = np.geterrcall()
        return cls(sklearn.get_config(), errors)

    @contextmanager
    def applied(self) -> Iterator[None]:
        with sklearn.config_context(**self.scikit_learn), np.errstate(**self.float_errors):
            yield


@lru_cache(maxsize=1)
def _controller(n_modules: int) -> Any:
    """Finding the libraries takes milliseconds, and only an import can add one."""
    return ThreadpoolController()


@lru_cache(maxsize=1)
def _shared_pools(n_modules: int) -> list[Any]:
    """The BLAS libraries that have one limit for the whole process."""
    return [
        pool
        for pool in _controller(n_modules).lib_controllers
        if pool.user_api == "blas" and getattr(pool, "threading_layer", None) not in _OPENMP_LAYERS
    ]


def _resize(sizes: list[tuple[Any, int]]) -> None:
    # threadpoolctl 3.8 ignores all other threads once one has resized OpenBLAS, until that thread
    # leaves a `with` block. This block limits nothing, and lets another thread undo the change.
    if sizes:
        with _controller(len(sys.modules)).select(user_api=[]).limit():
            for pool, size in sizes:
                pool.set_num_threads(size)


class _RunningCalls:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: list[tuple[int, bool]] = []  # each one's thread, and its `serial_blas`
        self._sizes: list[tuple[Any, int]] = []
        self._filters: Any = None  # the list that `warnings` used, whose entries were `_entries`
        self._entries: list[Any] = []
        self._overlapped = False  # whether several threads have run since the state was noted

    def enter(self, serial_blas: bool) -> None:
        call = threading.get_ident(), serial_blas
        with self._lock:
            if self._calls:
                self._overlapped |= any(thread != call[0] for thread, _ in self._calls)
            else:
                self._note()
            self._calls.append(call)
        if not serial_blas:
            return
        try:
            with self._lock:
                _resize([(pool, 1) for pool, _ in self._sizes if pool.num_threads != 1])
        except BaseException:
            self.leave(serial_blas)
            raise

    def leave(self, serial_blas: bool) -> None:
        with self._lock:
            self._calls.remove((threading.get_ident(), serial_blas))
            self._restore(serial_blas)

    def _note(self) -> None:
        self._sizes = [(pool, pool.num_threads) for pool in _shared_pools(len(sys.modules))]
        self._filters, self._entries = warnings.filters, list(warnings.filters)
        self._overlapped = False

    def _restore(self, was_serial: bool) -> None:
        # What changed while one thread ran alone was no accident, and stays.
        may_have_raced = self._overlapped and not self._calls
        if may_have_raced or (was_serial and not any(serial for _, serial in self._calls)):
            _resize([(pool, size) for pool, size in self._sizes if pool.num_threads == 1 != size])
        if may_have_raced:
            self._filters[:] = self._entries
            warnings.filters = self._filters

    def after_fork(self) -> None:
        """Only the thread that forked lives on, so the other threads' calls have ended."""
        self._lock, calls = threading.Lock(), self._calls
        self._calls = [call for call in calls if call[0] == threading.get_ident()]
        if calls:
            self._restore(any(serial for _, serial in calls))


_running = _RunningCalls()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_running.after_fork)


class restoring(ContextDecorator):
    """Surrounds a call that may run scikit-learn. It may also hold BLAS to one thread."""

    def __init__(self, *, serial_blas: bool = False) -> None:
        self._serial_blas = serial_blas

    def __enter__(self) -> None:
        _running.enter(self._serial_blas)

    def __exit__(self, *_: object) -> None:
        _running.leave(self._serial_blas)


@contextmanager
def one_thread() -> Iterator[None]:
    """Holds BLAS and OpenMP to one thread. OpenMP's limit belongs to the calling thread."""
    openmp = _controller(len(sys.modules)).select(user_api="openmp")
    with restoring(serial_blas=True), openmp.limit(limits=1):
        yield
