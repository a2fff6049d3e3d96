"""The command line. Nothing large is imported before Ctrl-C can be answered in one line."""

import signal
import sys
import threading
import warnings
from collections.abc import Sequence

from priorfield import signals

_RETRY = 0.1  # seconds


def main(arguments: Sequence[str] | None = None) -> None:
    received: list[int] = []

    def stop(number: int) -> None:
        received.append(number)
        raise KeyboardInterrupt

    def stop_again(lost: "sys.UnraisableHookArgs") -> None:
        """An interrupt that lands in a destructor or a callback from C goes no further."""
        if received and lost.exc_type is KeyboardInterrupt:
            timer = threading.Timer(_RETRY, signal.raise_signal, received[:1])
            timer.daemon = True
            timer.start()
        else:
            usual_hook(lost)

    usual_hook, sys.unraisablehook = sys.unraisablehook, stop_again
    try:
        with signals.handling([signal.SIGINT, *signals.ENDINGS], stop):
            _run(sys.argv[1:] if arguments is None else arguments)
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
    from priorfield.cli.console import FAULTS, command_line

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
