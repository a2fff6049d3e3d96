"""Turns a request to terminate into an exception, so that half-written output is cleared away."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def _exit(number: int) -> None:
    raise SystemExit(128 + number)


def _is_main() -> bool:
    """Only that thread gets signals."""
    return threading.current_thread() is threading.main_thread()


@contextmanager
def _replacing(numbers: list[int], react: Callable[[int], None]) -> Iterator[None]:
    before = [signal.signal(number, lambda number, _: react(number)) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)


def handling(
    numbers: Iterable[int] = ENDINGS, react: Callable[[int], None] = _exit
) -> AbstractContextManager[None]:
    """Only those signals that the program neither handles nor ignores, as `nohup` does."""
    defaults = signal.SIG_DFL, signal.default_int_handler
    return _replacing([n for n in numbers if _is_main() and signal.getsignal(n) in defaults], react)


@contextmanager
def deferred() -> Iterator[None]:
    """For clearing up, which an interrupt would leave half done."""
    received: list[int] = []
    handled = [n for n in (signal.SIGINT, *ENDINGS) if _is_main() and callable(signal.getsignal(n))]
    try:
        with _replacing(handled, received.append):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])
