"""The command line. Each command is a module."""

import sys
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
        app(arguments)
    except FAULTS as error:
        sys.exit(f"priorfield: {str(error) or 'out of memory'}")
    except KeyboardInterrupt:
        print("priorfield: interrupted", file=sys.stderr)
        sys.exit(130)
