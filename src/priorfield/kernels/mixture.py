"""Sums over the classes of a Gaussian mixture, weighted by the result of its E-step.

Few classes matter for any patch, so the weights are sparse and sorted by class: entries
`starts[k]:starts[k + 1]` of `members` and `weights` belong to class `k`. Each class then costs one
matrix product over its own members.
"""

import numpy as np

from priorfield.kernels.compile import kernel
from priorfield.kernels.products import add_products, aligned_zeros, every
from priorfield.support.arrays import Array

_MEMBERS = 192  # of one class at a time, for BLAS


@kernel
def _fill_deviations(
    patches: Array, members: Array, factors: Array, mean: Array, out: Array
) -> None:
    for i in range(members.size):
        patch, factor = patches[members[i]], factors[i]
        for j in range(mean.size):
            out[i, j] = factor * (patch[j] - mean[j])


@kernel
def blend(
    patches: Array, starts: Array, members: Array, weights: Array, matrices: Array, offsets: Array
) -> Array:
    """For each patch `z`, the sum over classes of `w_k (z M_k + b_k)`."""
    count, size = patches.shape
    blended = aligned_zeros(count, offsets.shape[1], patches)
    sources, targets = members * np.uint64(size), members * np.uint64(offsets.shape[1])
    steps = every(1, size)
    for k in range(offsets.shape[0]):
        own = slice(starts[k], starts[k + 1])
        add_products(
            patches,
            sources[own],
            steps,
            matrices[k],
            offsets[k],
            weights[own],
            blended,
            targets[own],
        )
    return blended


@kernel
def add_moments(
    patches: Array,
    starts: Array,
    members: Array,
    weights: Array,
    means: Array,
    classes: Array,
    sums: Array,
) -> None:
    """For each of `classes`, add up `w [z - mu, 1]' [z - mu, 1]`.

    Centring on the class's own mean keeps float32 accurate at any offset.
    """
    size = means.shape[1]
    deviations = np.empty((_MEMBERS, size + 1), patches.dtype)
    product = np.empty((size + 1, size + 1), patches.dtype)
    for k in classes:
        for first in range(starts[k], starts[k + 1], _MEMBERS):
            last = min(first + _MEMBERS, starts[k + 1])
            rows = last - first
            for i in range(rows):
                deviations[i, size] = np.sqrt(weights[first + i])
            _fill_deviations(
                patches, members[first:last], deviations[:, size], means[k], deviations
            )
            np.dot(deviations[:rows].T, deviations[:rows], product)
            total, addend = sums[k].ravel(), product.ravel()
            for i in range(total.size):
                total[i] += addend[i]


@kernel
def average(count: int, starts: Array, members: Array, weights: Array, values: Array) -> Array:
    """For each of `count` patches, the sum over classes of `w_k values[k]`."""
    averages = np.zeros((count, values.shape[1]), values.dtype)
    for k in range(values.shape[0]):
        row = values[k]
        for entry in range(starts[k], starts[k + 1]):
            total, weight = averages[members[entry]], weights[entry]
            for j in range(row.size):
                total[j] += weight * row[j]
    return averages
