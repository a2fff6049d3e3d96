"""A layer of the convolutional network that runs on the grid of patches."""

import numpy as np

from priorfield.kernels.compile import kernel
from priorfield.support.arrays import Array


@kernel
def residual_convolution(context: Array, taps: Array, offset: Array, reach: int) -> Array:
    """`context` plus a 3x3 convolution of its positive part, with zeros beyond its edges."""
    planes, rows, columns, features = context.shape
    out = np.empty_like(context)
    around = np.empty((columns, 9 * features), context.dtype)
    for plane in range(planes):
        for row in range(rows):
            for tap in range(9):
                i, shift = row + (tap // 3 - 1) * reach, (tap % 3 - 1) * reach
                first = np.uint64(tap * features)
                for column in range(columns):
                    if 0 <= i < rows and 0 <= column + shift < columns:
                        j = np.uint64(column + shift)
                        for f in range(np.uint64(features)):
                            value = context[plane, np.uint64(i), j, f]
                            around[column, first + f] = max(value, context.dtype.type(0))
                    else:
                        for f in range(np.uint64(features)):
                            around[column, first + f] = 0
            np.dot(around, taps, out[plane, row])
            for column in range(columns):
                for f in range(features):
                    out[plane, row, column, f] += context[plane, row, column, f] + offset[f]
    return out
