"""A running median of a few values, several times as fast as SciPy's."""

import math

import numpy as np

from priorfield.kernels.median import medians
from priorfield.support.arrays import Array


def running_median(values: Array, axis: int, side: int = 7) -> Array:
    """Of an odd `side`, with the ends mirrored."""
    axis %= values.ndim
    margins = [(side // 2 * (one == axis),) * 2 for one in range(values.ndim)]
    padded = np.ascontiguousarray(np.pad(values, margins, "reflect"))
    found, step = np.empty_like(padded), math.prod(values.shape[axis + 1 :])
    medians(padded.ravel(), side, step, found.ravel()[: padded.size - (side - 1) * step])
    return found[tuple(map(slice, values.shape))]
