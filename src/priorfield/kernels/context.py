"""A layer of the convolutional network that runs on the grid of patches."""

import numpy as np

from priorfield.kernels.compile import kernel
from priorfield.kernels.products import add_products, aligned_zeros
from priorfield.support.arrays import Array


@kernel
def _fill_positive(plane: Array, margin: int, padded: Array) -> None:
    for row in range(plane.shape[0]):
        inner = padded[row + margin, margin * plane.shape[2] :]
        values = plane[row].ravel()
        for n in range(values.size):
            inner[n] = max(values[n], plane.dtype.type(0))


def residual_convolution(context: Array, taps: Array, offset: Array, reach: int) -> Array:
    """`context` plus a 3x3 convolution of its positive part, with zeros beyond its edges."""
    _, rows, columns, features = context.shape
    line = (columns + 2 * reach) * features
    padded = aligned_zeros(rows + 2 * reach, line, taps)
    matrix = aligned_zeros(len(taps), features, taps)
    matrix[:] = taps
    down, across = (
        step * np.arange(count, dtype=np.uint64)
        for step, count in ((line, rows), (features, columns))
    )
    corners, targets = (
        np.add.outer(down, across).ravel(),
        features * np.arange(rows * columns, dtype=np.uint64),
    )
    steps = np.dot((reach * line, reach * features, 1), np.indices((3, 3, features)).reshape(3, -1))
    steps, ones, out = steps.astype(np.uint64), np.ones(rows * columns, taps.dtype), context.copy()
    for plane, total in zip(context, out, strict=True):
        _fill_positive(plane, reach, padded)
        add_products(
            padded, corners, steps, matrix, offset, ones, total.reshape(-1, features), targets
        )
    return out
