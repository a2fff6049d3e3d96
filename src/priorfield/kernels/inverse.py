"""Inverting many small matrices, for which LAPACK spends most of its time on overheads."""

import numpy as np

from priorfield.kernels.compile import kernel
from priorfield.kernels.products import LANES, add_product, aligned_zeros
from priorfield.support.arrays import Array


@kernel
def _workspace(like: Array) -> tuple[Array, Array]:
    """A matrix and a row, of whole vectors."""
    size = like.shape[-1]
    room = aligned_zeros(size + 1, (size + LANES - 1) // LANES * LANES, like)
    return room[:size], room[size]


@kernel
def _invert_in_place(work: Array, pivot_row: Array) -> float:
    """By Gauss-Jordan; a positive definite matrix needs no pivoting. Gives the log-determinant."""
    (size, width), log_determinant = work.shape, 0.0
    for pivot in range(size):
        log_determinant += np.log(work[pivot, pivot])
        reciprocal = work.dtype.type(1) / work[pivot, pivot]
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
    return log_determinant


@kernel
def invert(matrices: Array) -> tuple[Array, Array]:
    """Inverses and log-determinants."""
    count, size, _ = matrices.shape
    inverses = np.empty((count, size, size), matrices.dtype)
    log_determinants = np.zeros(count, matrices.dtype)
    work, pivot_row = _workspace(matrices)
    for k in range(count):
        for i in range(size):
            for j in range(size):
                work[i, j] = matrices[k, i, j]
        log_determinants[k] = _invert_in_place(work, pivot_row)
        for i in range(size):
            for j in range(size):
                inverses[k, i, j] = work[i, j]
    return inverses, log_determinants


@kernel
def noise_filters(covariances: Array, factors: Array, noise: Array) -> Array:
    """One class at a time, so that all of its steps work in the cache."""
    count, size, _ = covariances.shape
    filters = aligned_zeros(count * size, size, noise).reshape(count, size, size)
    work, pivot_row = _workspace(noise)
    padded, product = _workspace(noise)[0], _workspace(noise)[0]
    is_white = True
    for i in range(size):  # whole-array expressions would take seconds to compile
        for j in range(size):
            padded[i, j] = noise[i, j]
            is_white &= noise[i, j] == (i == j)
    for k in range(count):
        for i in range(size):
            for j in range(size):
                work[i, j] = factors[k] * covariances[k, i, j] + noise[i, j]
        _invert_in_place(work, pivot_row)
        if not is_white:
            product[:] = 0
            add_product(work, padded, product)
        found = work if is_white else product
        for i in range(size):
            for j in range(size):
                filters[k, i, j] = found[i, j]
    return filters
