"""The command line. Nothing large is imported before Ctrl-C can be answered in one line."""

import signal
import sys
import threading
import warnings
from collections.abc import Sequence

from priorfield.support import signals

_RETRY = 1.0  # seconds


def main(arguments: Sequence[str] | None = None) -> None:
    received: list[int] = []
    timers: list[threading.Timer] = []

    def stop(number: int) -> None:
        """Again and again, since a destructor or a callback from C swallows an exception."""
        received.append(number)
        timers.append(threading.Timer(_RETRY, signal.raise_signal, [number]))
        timers[-1].start()
        raise KeyboardInterrupt

    def unless_interrupt(lost: sys.UnraisableHookArgs) -> None:
        if lost.exc_type is not KeyboardInterrupt:
            usual_hook(lost)

    usual_hook, sys.unraisablehook = sys.unraisablehook, unless_interrupt
    try:
        with signals.handling([signal.SIGINT, *signals.ENDINGS], stop):
            try:
                _run(sys.argv[1:] if arguments is None else arguments)
            finally:
                for timer in timers:
                    timer.cancel()
    except BaseException as error:
        # Imports and Numba turn an interrupt into errors of their own.
        if not received and not isinstance(error, KeyboardInterrupt):
            raise
        number = next(iter(received), signal.SIGINT)
        cause = "interrupted" if number == signal.SIGINT else "terminated"
        print(_line(cause, error), file=sys.stderr)
        sys.exit(128 + number)
    finally:
        sys.unraisablehook = usual_hook


def _run(arguments: Sequence[str]) -> None:
    from priorfield.cli.app import app
    from priorfield.cli.console import command_line
    from priorfield.support.extras import FAULTS

    command_line.set(["priorfield", *arguments])
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(
                f"priorfield: {message}", file=sys.stderr
            )
            app(arguments)
    except FAULTS as error:
        raise SystemExit(_line(str(error) or "out of memory", error)) from None


def _line(cause: str, error: BaseException) -> str:
    return "; ".join([f"priorfield: {cause}", *getattr(error, "__notes__", ())])
