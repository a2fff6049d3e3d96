"""Inverting many small matrices, for which LAPACK spends most of its time on overheads."""

import numpy as np

from priorfield.kernels.compile import kernel
from priorfield.support.arrays import Array


@kernel
def invert(matrices: Array) -> tuple[Array, Array]:
    """Inverses and log-determinants by Gauss-Jordan; positive definite ones need no pivoting."""
    count, size, _ = matrices.shape
    inverses = np.empty((count, size, size), matrices.dtype)
    log_determinants = np.zeros(count, matrices.dtype)
    width = (size + 15) // 16 * 16  # whole vectors
    work, pivot_row = np.zeros((size, width), matrices.dtype), np.empty(width, matrices.dtype)
    for k in range(count):
        for i in range(size):
            for j in range(size):
                work[i, j] = matrices[k, i, j]
        for pivot in range(size):
            log_determinants[k] += np.log(work[pivot, pivot])
            reciprocal = matrices.dtype.type(1) / work[pivot, pivot]
            work[pivot, pivot] = 1
            for j in range(width):
                pivot_row[j] = work[pivot, j] * reciprocal
            for i in range(size):
                factor = work[i, pivot]
                for j in range(width):
                    work[i, j] -= factor * pivot_row[j]
                work[i, pivot] = -factor * reciprocal
            for j in range(width):
                work[pivot, j] = pivot_row[j]
        for i in range(size):
            for j in range(size):
                inverses[k, i, j] = work[i, j]
    return inverses, log_determinants
