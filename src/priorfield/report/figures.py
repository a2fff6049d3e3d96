"""Matplotlib figures. None of them opens a window; call `savefig` on the result."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike


def plot_images(
    images: Mapping[str, ArrayLike],
    limits: tuple[float, float] | None = None,
    columns: int | None = None,
) -> Figure:
    """Titled images side by side. Grey ones have the same black and white `limits`."""
    arrays = {title: np.asarray(image) for title, image in images.items()}
    first = next(iter(arrays.values()))
    black, white = limits or np.nanquantile(first, [0.005, 0.995])
    columns = columns or len(arrays)
    rows = -(-len(arrays) // columns)
    height = 4.6 * first.shape[0] / first.shape[1] + 0.3
    figure = Figure((4.6 * columns, height * rows), layout="constrained")
    for index, (title, array) in enumerate(arrays.items(), start=1):
        axes = figure.add_subplot(rows, columns, index)
        axes.imshow(array, cmap="gray", vmin=black, vmax=white)
        axes.set_title(title, parse_math=False)
        axes.set_axis_off()
    return figure
