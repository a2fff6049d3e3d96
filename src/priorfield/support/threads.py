"""Serial kernels on a pool of threads, with BLAS held to one thread.

Callers fix how work is divided and add results in order, so no result depends on the number of
threads. No pool outlives its call, which keeps forking safe.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

_limit: ContextVar[int | None] = ContextVar("threads", default=None)


class SharedSetting:
    """A setting of the whole process: the first thread to enter makes it, the last undoes it."""

    def __init__(self, make: Callable[[], Callable[[], object]]) -> None:
        """`make` changes the setting, and returns the function that changes it back."""
        self._make, self._users = make, 0
        self._renew_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew_lock)

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._undo = self._make()
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._undo()

    def _renew_lock(self) -> None:
        self._lock = threading.Lock()


@functools.cache
def _blas_libraries() -> tuple[list[Any], list[Any]]:
    """Those with one limit for the process, and those with one for each thread."""
    import scipy.linalg.cython_blas  # noqa: F401  (Numba's BLAS must be loaded to be found)

    # Freeing one large block teaches glibc to keep smaller ones, and not to fault them in anew.
    np.empty(30 << 20, np.uint8)
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    local = [
        one
        for one in libraries
        if one.internal_api == "mkl"
        or (one.internal_api, getattr(one, "threading_layer", None)) == ("openblas", "openmp")
    ]
    return [one for one in libraries if one not in local], local


def _set_limits(libraries: list[Any], limits: list[int]) -> None:
    for library, limit in zip(libraries, limits, strict=True):
        library.set_num_threads(limit)
        # From threadpoolctl 3.8, a limit otherwise obeys only the thread that set it first.
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


def _make_serial(libraries: list[Any]) -> Callable[[], None]:
    before = [library.num_threads for library in libraries]
    _set_limits(libraries, [1] * len(libraries))
    return functools.partial(_set_limits, libraries, before)


def _make_this_thread_serial() -> Callable[[], None]:
    return _make_serial(_blas_libraries()[1])


_serial_process = SharedSetting(lambda: _make_serial(_blas_libraries()[0]))


@contextmanager
def _serial_blas() -> Iterator[None]:
    with _serial_process:
        undo = _make_this_thread_serial()
        try:
            yield
        finally:
            undo()


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _limit.get() or cores or 1


@contextmanager
def using_threads(threads: int | None = None) -> Iterator[None]:
    """Run the block on at most `threads` threads; `None` keeps the present limit."""
    if threads is not None and threads < 1:
        raise ValueError(f"threads must be at least 1, but is {threads}")
    token = _limit.set(threads or _limit.get())
    try:
        with _serial_blas():
            yield
    finally:
        _limit.reset(token)


def _start_worker() -> None:
    _limit.set(1)  # the pool has all the threads already
    _make_this_thread_serial()


def parallel_map[Item, Outcome](
    work: Callable[[Item], Outcome], items: Sequence[Item]
) -> Iterator[Outcome]:
    """`map`, in order, on the threads allowed."""
    threads = min(thread_count(), len(items))
    with _serial_blas():
        if threads <= 1:
            yield from map(work, items)
            return
        pool = ThreadPoolExecutor(threads, initializer=_start_worker)
        try:
            yield from pool.map(work, items)
        finally:
            pool.shutdown(cancel_futures=True)
