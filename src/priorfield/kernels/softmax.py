"""An exponential and a softmax that vectorise, in float32 or float64."""

from typing import Any

import numpy as np

from priorfield.kernels.compile import kernel
from priorfield.support.arrays import Array


@kernel
def exp_below_zero(x: Any, real: Any) -> Any:
    """It is `exp(x / 64)^64`, within 1e-11 in float64, and stops falling at -40."""
    t = max(x, real(-40)) * real(1 / 64)
    e = real(1 / 24) + t * (real(1 / 120) + t * real(1 / 720))
    e = real(1) + t * (real(1) + t * (real(1 / 2) + t * (real(1 / 6) + t * e)))
    for _ in range(6):
        e *= e
    return e


@kernel
def softmax(logits: Array) -> None:
    """Turn each column of `logits` into weights."""
    real = logits.dtype.type
    classes, columns = logits.shape
    peak, total = np.empty(columns, real), np.empty(columns, real)
    for s in range(columns):
        peak[s], total[s] = logits[0, s], 0
    for k in range(classes):
        for s in range(columns):
            peak[s] = max(peak[s], logits[k, s])
    for k in range(classes):
        for s in range(columns):
            logits[k, s] = exp_below_zero(logits[k, s] - peak[s], real)
            total[s] += logits[k, s]
    for s in range(columns):
        total[s] = real(1) / total[s]
    for k in range(classes):
        for s in range(columns):
            logits[k, s] *= total[s]
