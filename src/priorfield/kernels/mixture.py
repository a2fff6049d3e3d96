"""The E-step of a Gaussian mixture, and sums weighted by its result.

Few classes matter for any patch, so the weights are sparse and sorted by class: entries
`starts[k]:starts[k + 1]` of `members` and `weights` belong to class `k`. Each class then costs one
matrix product over its own members.
"""

import numpy as np

from priorfield.kernels.compile import kernel
from priorfield.kernels.products import add_product, add_products, aligned_zeros, every
from priorfield.kernels.softmax import softmax
from priorfield.support.arrays import Array

BLOCK = 64  # patches at a time: their features stay in the cache
_MEMBERS = 192  # of one class at a time, for BLAS


@kernel
def fill_features(coordinates: Array, rank: int, features: Array) -> None:
    """Products of the first `rank` coordinates, squares of the rest, the coordinates, and 1."""
    size = coordinates.shape[0]
    row = 0
    for i in range(size):
        for j in range(i, max(rank, i + 1)):
            for s in range(BLOCK):
                features[row, s] = coordinates[i, s] * coordinates[j, s]
            row += 1
    for i in range(size):
        for s in range(BLOCK):
            features[row + i, s] = coordinates[i, s]
    for s in range(BLOCK):
        features[row + size, s] = 1


@kernel
def class_weights(
    patches: Array,
    activations: Array,
    centre: Array,
    basis: Array,
    rank: int,
    coefficients: Array,
    levels: Array,
    level_coefficients: Array,
    cutoff: float,
) -> tuple[Array, Array]:
    """Dense weights (blocks, classes, BLOCK), and each patch's log-density.

    A logit is linear in the features of the patch's coordinates in `basis`. The square of the
    first coordinate, the patch's level, would cancel badly, so it is centred for each class.
    """
    real = patches.dtype.type
    count, size = patches.shape
    classes, feature_count = coefficients.shape
    blocks = (count + BLOCK - 1) // BLOCK
    weights = aligned_zeros(blocks * classes, BLOCK, patches).reshape(blocks, classes, BLOCK)
    log_densities = np.empty((blocks, BLOCK), real)
    centred = aligned_zeros(size, BLOCK, patches)
    coordinates = aligned_zeros(basis.shape[0], BLOCK, patches)
    features = aligned_zeros(feature_count, BLOCK, patches)
    last_features = features[feature_count - activations.shape[1] :]
    for block in range(blocks):
        for s in range(min(BLOCK, count - block * BLOCK)):
            for j in range(size):
                centred[j, s] = patches[block * BLOCK + s, j] - centre[j]
            for j in range(activations.shape[1]):
                last_features[j, s] = activations[block * BLOCK + s, j]
        coordinates[:] = 0
        add_product(basis, centred, coordinates)
        fill_features(coordinates, rank, features)
        logits = weights[block]
        for k in range(classes):
            level, coefficient = levels[k], level_coefficients[k]
            for s in range(BLOCK):
                gap = coordinates[0, s] - level
                logits[k, s] = coefficient * gap * gap
        add_product(coefficients, features, logits)
        softmax(logits, cutoff, log_densities[block])
    return weights, log_densities


@kernel
def compress(dense: Array, count: int) -> tuple[Array, Array, Array]:
    """The sparse form of weights (blocks, classes, patches), for the first `count` patches."""
    blocks, classes, width = dense.shape
    occupied = np.empty((blocks, classes), np.int32)
    entries = 0
    for block in range(blocks):
        for k in range(classes):
            found = np.int32(0)
            for s in range(width):
                found += np.int32(dense[block, k, s] > 0)
            occupied[block, k] = found
            entries += int(found)
    starts = np.empty(classes + 1, np.int64)
    members = np.empty(entries + 1, np.uint32)
    weights = np.empty(entries + 1, dense.dtype)
    starts[0] = 0
    end = np.uint64(0)
    for k in range(classes):
        for block in range(blocks):
            if occupied[block, k]:
                # Writing always and advancing sometimes avoids a branch that cannot be predicted.
                for s in range(min(width, count - block * width)):
                    members[end] = block * width + s
                    weights[end] = dense[block, k, s]
                    end += np.uint64(dense[block, k, s] > 0)
        starts[k + 1] = end
    return starts, members[:end], weights[:end]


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
