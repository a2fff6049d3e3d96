"""A running median of a few values."""

import numpy as np

from priorfield.kernels.compile import kernel
from priorfield.support.arrays import Array

_RUN = 1024  # places at a time, so that the sort stays in the fastest cache


@kernel
def medians(values: Array, side: int, step: int, out: Array) -> None:
    """`out[n]` is that of `values[n + step k]` for `k` below an odd `side`. All are flat."""
    lanes = np.empty((side, _RUN), values.dtype)
    for start in range(0, out.size, _RUN):
        own = out[start : start + _RUN]
        for k in range(side):
            _copy(values[start + k * step :], lanes[k, : own.size])
        # Half of a bubble sort, on all the places at once.
        for last in range(side - 1, side // 2 - 1, -1):
            for k in range(last):
                _order(lanes[k], lanes[k + 1])
        _copy(lanes[side // 2], own)


@kernel
def _order(low: Array, high: Array) -> None:
    for n in range(low.size):
        one, other = low[n], high[n]
        low[n], high[n] = np.minimum(one, other), np.maximum(one, other)  # min does not vectorise


@kernel
def _copy(source: Array, target: Array) -> None:
    """Numba's assignment to a slice is several times as slow."""
    for n in range(target.size):
        target[n] = source[n]
