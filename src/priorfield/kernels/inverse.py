"""Inverting many small matrices, for which LAPACK spends most of its time on overheads."""

import numpy as np

from priorfield.kernels.compile import kernel
from priorfield.kernels.products import LANES, add_product, add_products, aligned_zeros, every
from priorfield.support.arrays import Array

_PANEL = 8  # pivots at a time, so that most of the work is in products


@kernel
def _workspace(like: Array) -> Array:
    """A matrix of whole vectors."""
    size = like.shape[-1]
    return aligned_zeros(size, (size + LANES - 1) // LANES * LANES, like)


@kernel
def _eliminate_within(panel: Array, first: int, row: Array) -> float:
    """Gauss-Jordan among a few rows, whose pivots are in the columns from `first`."""
    log_determinant = 0.0
    for n in range(len(panel)):
        pivot = first + n
        log_determinant += np.log(panel[n, pivot])
        reciprocal = panel.dtype.type(1) / panel[n, pivot]
        panel[n, pivot] = 1
        for j in range(len(row)):
            row[j] = panel[n, j] * reciprocal
        for i in range(len(panel)):
            factor = panel[i, pivot]
            for j in range(len(row)):
                panel[i, j] -= factor * row[j]
            panel[i, pivot] = -factor * reciprocal
        for j in range(len(row)):
            panel[n, j] = row[j]
    return log_determinant


@kernel
def invert_in_place(work: Array) -> float:
    """A positive definite matrix needs no pivoting. Gives the log-determinant."""
    (size, width), log_determinant = work.shape, 0.0
    room, factors = aligned_zeros(_PANEL + 2, width, work), np.empty((size, _PANEL), work.dtype)
    starts, steps, targets = every(_PANEL, size), every(1, _PANEL), every(width, size)
    ones = np.ones(size, work.dtype)
    for first in range(0, size, _PANEL):
        count = min(_PANEL, size - first)
        panel = room[:count]
        for n in range(count):
            for j in range(width):
                panel[n, j], work[first + n, j] = work[first + n, j], 0
        log_determinant += _eliminate_within(panel, first, room[-2])
        for i in range(size):
            for n in range(count):
                factors[i, n], work[i, first + n] = (i == first + n) - work[i, first + n], 0
        add_products(factors, starts, steps[:count], panel, room[-1], ones, work, targets)
    return log_determinant


@kernel
def invert(matrices: Array) -> tuple[Array, Array]:
    """Inverses and log-determinants."""
    count, size, _ = matrices.shape
    inverses = np.empty((count, size, size), matrices.dtype)
    log_determinants = np.zeros(count, matrices.dtype)
    work = _workspace(matrices)
    for k in range(count):
        for i in range(size):
            for j in range(size):
                work[i, j] = matrices[k, i, j]
        log_determinants[k] = invert_in_place(work)
        for i in range(size):
            for j in range(size):
                inverses[k, i, j] = work[i, j]
    return inverses, log_determinants


@kernel
def noise_filters(covariances: Array, factors: Array, noise: Array) -> Array:
    """One class at a time, so that all of its steps work in the cache."""
    count, size, _ = covariances.shape
    filters = aligned_zeros(count * size, size, noise).reshape(count, size, size)
    work = _workspace(noise)
    padded, product = _workspace(noise), _workspace(noise)
    is_white = True
    for i in range(size):  # whole-array expressions would take seconds to compile
        for j in range(size):
            padded[i, j] = noise[i, j]
            is_white &= noise[i, j] == (i == j)
    for k in range(count):
        for i in range(size):
            for j in range(size):
                work[i, j] = factors[k] * covariances[k, i, j] + noise[i, j]
        invert_in_place(work)
        if not is_white:
            product[:] = 0
            add_product(work, padded, product)
        found = work if is_white else product
        for i in range(size):
            for j in range(size):
                filters[k, i, j] = found[i, j]
    return filters
