"""Turns a request to terminate into an exception, so that half-written output is cleared away."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def _exit(number: int) -> None:
    raise SystemExit(128 + number)


@contextmanager
def handling(
    numbers: Iterable[int] = ENDINGS, react: Callable[[int], None] = _exit
) -> Iterator[None]:
    """Only those signals that the program neither handles nor ignores, as `nohup` does."""
    defaults = signal.SIG_DFL, signal.default_int_handler
    is_main = threading.current_thread() is threading.main_thread()
    free = [number for number in numbers if is_main and signal.getsignal(number) in defaults]
    before = [signal.signal(number, lambda number, _: react(number)) for number in free]
    try:
        yield
    finally:
        for number, handler in zip(free, before, strict=True):
            signal.signal(number, handler)
