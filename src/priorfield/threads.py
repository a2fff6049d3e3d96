"""Serial kernels on a pool of threads, with BLAS held to one thread.

Callers fix how work is divided and add results in order, so no result depends on the number of
threads. No pool outlives its call, which keeps forking safe.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_limit: ContextVar[int | None] = ContextVar("threads", default=None)


@functools.cache
def _controller() -> ThreadpoolController:
    import scipy.linalg.cython_blas  # noqa: F401  (Numba's BLAS must be loaded to be found)

    # Freeing one large block teaches glibc to keep smaller ones, and not to fault them in anew.
    np.empty(30 << 20, np.uint8)
    return ThreadpoolController()


class _SerialBlas:
    """BLAS has one setting for the whole process: the first user sets it, the last restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._restore = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._restore.enter_context(_controller().limit(limits=1, user_api="blas"))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._restore.close()

    def renew_lock(self) -> None:
        self._lock = threading.Lock()


_serial_blas = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_serial_blas.renew_lock)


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
        with _serial_blas:
            yield
    finally:
        _limit.reset(token)


def parallel_map(work: Callable[[Item], Outcome], items: Sequence[Item]) -> Iterator[Outcome]:
    """`map`, in order, on the threads allowed."""
    threads = min(thread_count(), len(items))
    with _serial_blas:
        if threads <= 1:
            yield from map(work, items)
            return
        pool = ThreadPoolExecutor(threads)
        try:
            yield from pool.map(work, items)
        finally:
            pool.shutdown(cancel_futures=True)
