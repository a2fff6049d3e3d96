"""The E-step of a Gaussian mixture, and sums weighted by its result.

Few classes matter for any patch, so the weights are sparse and sorted by class: entries
`starts[k]:starts[k + 1]` of `members` and `weights` belong to class `k`. Each class then costs one
matrix product over its own members.
"""

import numpy as np

from priorfield.kernels.compile import kernel
from priorfield.kernels.softmax import softmax
from priorfield.support.arrays import Array

BLOCK = 192  # patches at a time: their features stay in the cache


@kernel
def _fill_features(coordinates: Array, rank: int, features: Array) -> None:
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
    weights = np.empty((blocks, classes, BLOCK), real)
    log_densities = np.empty((blocks, BLOCK), real)
    centred = np.empty((BLOCK, size), real)
    coordinates = np.empty((basis.shape[0], BLOCK), real)
    features = np.zeros((feature_count, BLOCK), real)
    last_features = features[feature_count - activations.shape[1] :]
    for block in range(blocks):
        for s in range(BLOCK):
            patch = patches[min(block * BLOCK + s, count - 1)]
            for j in range(size):
                centred[s, j] = patch[j] - centre[j]
        np.dot(basis, centred.T, coordinates)
        _fill_features(coordinates, rank, features)
        for s in range(min(BLOCK, count - block * BLOCK)):
            for j in range(activations.shape[1]):
                last_features[j, s] = activations[block * BLOCK + s, j]
        logits = weights[block]
        np.dot(coefficients, features, logits)
        for k in range(classes):
            level, coefficient = levels[k], level_coefficients[k]
            for s in range(BLOCK):
                gap = coordinates[0, s] - level
                logits[k, s] += coefficient * gap * gap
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
    patches: Array, starts: Array, members: Array, weights: Array, means: Array, matrices: Array
) -> Array:
    """For each patch `z`, the sum over classes of `w_k (z - mu_k) M_k`."""
    size = patches.shape[1]
    blended = np.zeros(patches.shape, patches.dtype)
    deviations = np.empty((BLOCK, size), patches.dtype)
    products = np.empty((BLOCK, size), patches.dtype)
    for k in range(means.shape[0]):
        for first in range(starts[k], starts[k + 1], BLOCK):
            last = min(first + BLOCK, starts[k + 1])
            rows = last - first
            _fill_deviations(
                patches, members[first:last], weights[first:last], means[k], deviations
            )
            np.dot(deviations[:rows], matrices[k], products[:rows])
            for i in range(rows):
                total = blended[members[first + i]]
                for j in range(size):
                    total[j] += products[i, j]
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
    deviations = np.empty((BLOCK, size + 1), patches.dtype)
    product = np.empty((size + 1, size + 1), patches.dtype)
    for k in classes:
        for first in range(starts[k], starts[k + 1], BLOCK):
            last = min(first + BLOCK, starts[k + 1])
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


@kernel
def blend_gradients(
    patches: Array,
    starts: Array,
    members: Array,
    weights: Array,
    means: Array,
    matrices: Array,
    slopes: Array,
) -> tuple[Array, Array, Array, Array]:
    """From a loss's `slopes` in `blend`'s result, those in its four arrays of real numbers."""
    size = patches.shape[1]
    in_patches, in_means = np.zeros_like(patches), np.zeros_like(means)
    in_weights, in_matrices = np.empty_like(weights), np.zeros_like(matrices)
    deviations = np.empty((BLOCK, size), patches.dtype)
    gathered, products = np.empty_like(deviations), np.empty_like(deviations)
    outer = np.empty((size, size), patches.dtype)
    for k in range(means.shape[0]):
        for first in range(starts[k], starts[k + 1], BLOCK):
            rows = min(BLOCK, starts[k + 1] - first)
            for i in range(rows):
                for j in range(size):
                    deviations[i, j] = patches[members[first + i], j] - means[k, j]
                for j in range(size):
                    gathered[i, j] = slopes[members[first + i], j]
            np.dot(gathered[:rows], matrices[k].T, products[:rows])
            for i in range(rows):
                member, weight, total = (
                    members[first + i],
                    weights[first + i],
                    weights.dtype.type(0),
                )
                for j in range(size):
                    total += products[i, j] * deviations[i, j]
                in_weights[first + i] = total
                for j in range(size):
                    in_patches[member, j] += weight * products[i, j]
                for j in range(size):
                    in_means[k, j] -= weight * products[i, j]
                for j in range(size):
                    deviations[i, j] *= weight
            np.dot(deviations[:rows].T, gathered[:rows], outer)
            for i in range(size):
                for j in range(size):
                    in_matrices[k, i, j] += outer[i, j]
    return in_patches, in_weights, in_means, in_matrices
