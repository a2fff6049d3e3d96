"""The command line. Each command is a module."""

import sys
from collections.abc import Sequence

from cyclopts import App

from priorfield.cli import deblur, demo, denoise, inpaint, inspect, train

app = App(
    name="priorfield",
    help="Learn a Markov random field prior from your own images, and restore images with it.",
)
for command in (
    denoise.denoise,
    deblur.deblur,
    inpaint.inpaint,
    train.train,
    inspect.inspect,
    demo.demo,
):
    app.command(command)


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        app(arguments)
    except (ValueError, OSError, MemoryError) as error:
        sys.exit(f"priorfield: {error or 'out of memory'}")
