"""A running median of a few values, several times as fast as SciPy's."""

import math
from typing import Literal

import numpy as np

from priorfield.kernels.median import medians
from priorfield.support.arrays import Array


def running_median(
    values: Array, axis: int, side: int = 7, ends: Literal["reflect", "edge"] = "reflect"
) -> Array:
    """Of an odd `side`. With `ends="edge"`, whatever only rises or falls stays as it is."""
    axis %= values.ndim
    margins = [(side // 2 * (one == axis),) * 2 for one in range(values.ndim)]
    padded = np.ascontiguousarray(np.pad(values, margins, ends))
    found, step = np.empty_like(padded), math.prod(values.shape[axis + 1 :])
    medians(padded.ravel(), side, step, found.ravel()[: padded.size - (side - 1) * step])
    return found[tuple(map(slice, values.shape))]
