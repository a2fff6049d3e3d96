"""The commands. Each is a module."""

from cyclopts import App

from priorfield.cli import deblur, demo, denoise, inpaint, inspect, reconstruct, train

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
