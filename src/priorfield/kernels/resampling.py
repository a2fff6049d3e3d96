"""Weighted sums along the middle axis of (outer, length, inner)."""

import numpy as np

from priorfield.kernels.compile import kernel
from priorfield.support.arrays import Array


@kernel
def _add(total: Array, weight: float, line: Array) -> None:
    for j in range(len(line)):
        total[j] += weight * line[j]


@kernel
def resample(values: Array, places: Array, weights: Array) -> Array:
    """`out[:, i] = sum_t weights[i, t] values[:, places[i, t]]`."""
    outer, _, inner = values.shape
    out = np.zeros((outer, len(places), inner), values.dtype)
    for n in range(outer):
        for i in range(places.shape[0]):
            for t in range(places.shape[1]):
                _add(out[n, i], weights[i, t], values[n, places[i, t]])
    return out


@kernel
def resample_adjoint(values: Array, places: Array, weights: Array, length: int) -> Array:
    outer, _, inner = values.shape
    out = np.zeros((outer, length, inner), values.dtype)
    for n in range(outer):
        for i in range(places.shape[0]):
            for t in range(places.shape[1]):
                _add(out[n, places[i, t]], weights[i, t], values[n, i])
    return out
