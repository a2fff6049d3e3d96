"""The command line. Each command is a module."""

import sys
import warnings
from collections.abc import Sequence

from cyclopts import App

from priorfield.cli import deblur, demo, denoise, inpaint, inspect, reconstruct, train
from priorfield.cli.console import FAULTS, command_line

app = App(
    name="priorfield",
    help="Learn a Markov random field prior from your own images, and restore images with it.",
    suppress_keyboard_interrupt=False,
)
for command in (
    denoise.denoise,
    deblur.deblur,
    inpaint.inpaint,
    reconstruct.reconstruct,
    train.train,
    inspect.inspect,
    demo.demo,
):
    app.command(command)


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    command_line.set(["priorfield", *arguments])
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(
                f"priorfield: {message}", file=sys.stderr
            )
            app(arguments)
    except FAULTS as error:
        sys.exit(f"priorfield: {str(error) or 'out of memory'}")
    except (KeyboardInterrupt, SystemError) as error:
        if not _is_interrupt(error):
            raise
        print("priorfield: interrupted", file=sys.stderr)
        sys.exit(130)


def _is_interrupt(error: BaseException | None) -> bool:
    """Numba wraps one that arrives as a kernel returns."""
    return isinstance(error, KeyboardInterrupt) or bool(error and _is_interrupt(error.__cause__))
