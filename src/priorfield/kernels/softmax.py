"""A softmax that vectorises, in float32 or float64."""

import numpy as np

from priorfield.kernels.compile import kernel
from priorfield.support.arrays import Array


@kernel
def softmax(logits: Array, cutoff: float, log_sums: Array) -> None:
    """Turn each column of `logits` into weights, and store its log-sum-exp in `log_sums`.

    Each weight loses `cutoff` times the column's largest, so that small ones fade to 0 without a
    jump. The rest sum to 1.
    """
    real = logits.dtype.type
    classes, columns = logits.shape
    peak = np.empty(columns, real)
    total = np.empty(columns, real)
    kept = np.empty(columns, real)
    for s in range(columns):
        peak[s], total[s], kept[s] = logits[0, s], 0, 0
    for k in range(classes):
        for s in range(columns):
            peak[s] = max(peak[s], logits[k, s])
    for k in range(classes):
        for s in range(columns):
            # np.exp does not vectorise. This is exp(t)^64, within 1e-11 in float64.
            t = max(logits[k, s] - peak[s], real(-40)) * real(1 / 64)
            e = real(1 / 24) + t * (real(1 / 120) + t * real(1 / 720))
            e = real(1) + t * (real(1) + t * (real(1 / 2) + t * (real(1 / 6) + t * e)))
            for _ in range(6):
                e *= e
            total[s] += e
            e = e - real(cutoff) if e >= real(cutoff) else real(0)
            kept[s] += e
            logits[k, s] = e
    for s in range(columns):
        log_sums[s] = peak[s] + np.log(total[s])
        kept[s] = real(1) / kept[s]
    for k in range(classes):
        for s in range(columns):
            logits[k, s] *= kept[s]
