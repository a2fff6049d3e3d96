"""A layer of the convolutional network that runs on the grid of patches."""

import numpy as np

from priorfield.kernels.compile import kernel
from priorfield.kernels.products import add_products, aligned_zeros, every
from priorfield.support.arrays import Array


@kernel
def residual_convolution(context: Array, taps: Array, offset: Array, reach: int) -> Array:
    """`context` plus a 3x3 convolution of its positive part, with zeros beyond its edges."""
    planes, rows, columns, features = context.shape
    line = (columns + 2 * reach) * features
    padded, matrix = (
        aligned_zeros(rows + 2 * reach, line, taps),
        aligned_zeros(len(taps), features, taps),
    )
    matrix += taps
    corners = every(line, rows)[:, None] + every(features, columns)
    steps = every(reach * line, 3)[:, None, None] + every(reach * features, 3)[:, None]
    steps = steps + every(1, features)
    ones, targets = np.ones(rows * columns, taps.dtype), every(features, rows * columns)
    out = context.copy()
    for plane in range(planes):
        for row in range(rows):
            values, inner = context[plane, row].ravel(), padded[row + reach, reach * features :]
            for n in range(values.size):
                inner[n] = max(values[n], taps.dtype.type(0))
        add_products(padded, corners, steps, matrix, offset, ones, out[plane], targets)
    return out
