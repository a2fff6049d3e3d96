"""From a loss's slopes in the results of the estimator's kernels, those in their inputs.

Only the few classes that a patch belongs to pass any slope on, so these cost no more than the
kernels themselves.
"""

import numpy as np

from priorfield.kernels.classification import BLOCK, fill_features
from priorfield.kernels.compile import kernel
from priorfield.kernels.patches import credit, softened
from priorfield.kernels.products import add_products, aligned_zeros, every
from priorfield.support.arrays import Array


@kernel
def softmax(count: int, members: Array, weights: Array, cutoff: float, slopes: Array) -> Array:
    """In the logits of those entries."""
    means, peaks = np.zeros(count, weights.dtype), np.zeros(count, weights.dtype)
    largest, in_logits = np.zeros(count, np.int64), np.empty_like(weights)
    for entry, member in enumerate(members):
        means[member] += weights[entry] * slopes[entry]
        if weights[entry] > peaks[member]:
            peaks[member], largest[member] = weights[entry], entry
    for entry, member in enumerate(members):
        share = weights[entry] + peaks[member] * cutoff / (1 - cutoff)
        in_logits[entry] = share * (slopes[entry] - means[member])
    # Every logit is measured from its patch's largest.
    for entry, slope in enumerate(in_logits.copy()):
        in_logits[largest[members[entry]]] -= slope
    return in_logits


@kernel
def logits(
    rank: int,
    starts: Array,
    members: Array,
    slopes: Array,
    coordinates: Array,
    activations: Array,
    coefficients: Array,
    levels: Array,
    level_coefficients: Array,
) -> tuple[Array, Array, Array, Array, Array]:
    """In the last five arrays. `coordinates` are (patches, size)."""
    (count, size), (classes, length) = coordinates.shape, coefficients.shape
    in_coordinates, in_activations = np.zeros_like(coordinates), np.empty_like(activations)
    in_coefficients, in_levels = np.zeros_like(coefficients), np.zeros((2, classes), slopes.dtype)
    own, in_own = np.zeros((size, BLOCK), slopes.dtype), np.zeros((size, BLOCK), slopes.dtype)
    columns = np.zeros((length, BLOCK), slopes.dtype)
    features, in_features = (
        np.empty((BLOCK, length), slopes.dtype),
        np.empty((BLOCK, length), slopes.dtype),
    )
    first_activation, entries = length - activations.shape[1], starts[:-1].copy()
    for first in range(0, count, BLOCK):
        rows = min(BLOCK, count - first)
        _transpose(coordinates[first : first + rows], own)
        fill_features(own, rank, columns)
        _transpose(columns, features)
        features[:rows, first_activation:] = activations[first : first + rows]
        in_features[:], in_own[:] = 0, 0
        for k in range(classes):
            while entries[k] < starts[k + 1] and members[entries[k]] < first + BLOCK:
                s, slope = np.uint64(members[entries[k]] - first), slopes[entries[k]]
                for j in range(length):
                    in_coefficients[k, j] += slope * features[s, j]
                for j in range(length):
                    in_features[s, j] += slope * coefficients[k, j]
                gap = own[0, s] - levels[k]
                in_own[0, s] += 2 * slope * level_coefficients[k] * gap
                in_levels[0, k] -= 2 * slope * level_coefficients[k] * gap
                in_levels[1, k] += slope * gap * gap
                entries[k] += 1
        in_activations[first : first + rows] = in_features[:rows, first_activation:]
        _transpose(in_features, columns)
        _through_features(own, rank, columns, in_own)
        _transpose(in_own, in_coordinates[first : first + rows])
    return in_coordinates, in_activations, in_coefficients, in_levels[0], in_levels[1]


@kernel
def _transpose(source: Array, target: Array) -> None:
    """As much as both have room for."""
    for i in range(min(source.shape[1], target.shape[0])):
        for j in range(min(source.shape[0], target.shape[1])):
            target[i, j] = source[j, i]


@kernel
def _through_features(coordinates: Array, rank: int, slopes: Array, out: Array) -> None:
    size, row = len(coordinates), 0
    for i in range(size):
        for j in range(i, max(rank, i + 1)):
            for s in range(BLOCK):
                out[i, s] += slopes[row, s] * coordinates[j, s]
            for s in range(BLOCK):
                out[j, s] += slopes[row, s] * coordinates[i, s]
            row += 1
    for i in range(size):
        for s in range(BLOCK):
            out[i, s] += slopes[row + i, s]


@kernel
def average(
    starts: Array, members: Array, weights: Array, values: Array, slopes: Array
) -> tuple[Array, Array]:
    """In the weights and the values."""
    in_weights, in_values = np.empty_like(weights), np.zeros_like(values)
    for k in range(len(values)):
        for entry in range(starts[k], starts[k + 1]):
            member, weight, total = members[entry], weights[entry], weights.dtype.type(0)
            for j in range(values.shape[1]):
                total += slopes[member, j] * values[k, j]
            for j in range(values.shape[1]):
                in_values[k, j] += weight * slopes[member, j]
            in_weights[entry] = total
    return in_weights, in_values


@kernel
def blend(
    patches: Array,
    starts: Array,
    members: Array,
    weights: Array,
    matrices: Array,
    offsets: Array,
    slopes: Array,
) -> tuple[Array, Array, Array, Array]:
    """In the patches, the weights, the matrices and the offsets."""
    (classes, size, width), most = matrices.shape, np.diff(starts).max()
    in_patches, in_weights = np.zeros_like(patches), np.empty_like(weights)
    in_matrices = aligned_zeros(classes * size, width, patches).reshape(matrices.shape)
    in_offsets, zeros, ones = (
        np.zeros_like(offsets),
        0 * offsets[0],
        np.ones(most + size, slopes.dtype),
    )
    products, weighted = aligned_zeros(most, width, slopes), aligned_zeros(most, width, slopes)
    transposed, across, down = (
        aligned_zeros(width, width, slopes),
        every(1, size),
        every(width, most + size),
    )
    for k in range(classes):
        own = members[starts[k] : starts[k + 1]]
        if len(own) == 0:
            continue
        _transpose(matrices[k], transposed)
        products[: len(own)] = 0
        add_products(
            slopes, own * np.uint64(width), across, transposed, zeros, ones, products, down
        )
        for i, member in enumerate(own):
            weight, total = weights[starts[k] + i], weights.dtype.type(0)
            for j in range(size):
                total += products[i, j] * patches[member, j] + slopes[member, j] * offsets[k, j]
            for j in range(size):
                in_patches[member, j] += weight * products[i, j]
            for j in range(size):
                weighted[i, j] = weight * slopes[member, j]
            for j in range(size):
                in_offsets[k, j] += weighted[i, j]
            in_weights[starts[k] + i] = total
        add_products(
            patches, across, own * np.uint64(size), weighted, zeros, ones, in_matrices[k], down
        )
    return in_patches, in_weights, in_matrices, in_offsets


@kernel
def scatter_votes(
    limit: float,
    origins: Array,
    offsets: Array,
    slopes: Array,
    residuals: Array,
    noise: Array,
    factors: Array,
    window: Array,
    bends: Array,
) -> tuple[Array, Array, Array, Array, Array]:
    """In the last five arrays, as if the `limit` scaled the noise by a constant."""
    real, size = noise.dtype.type, offsets.size
    per_limit = real(1 / (limit * np.sqrt(size)))
    in_residuals, in_noise = np.empty_like(residuals), np.zeros_like(noise)
    in_factors, in_window, in_bends = np.empty_like(factors), 0 * window, np.empty_like(bends)
    in_changes, in_weights, bent = (
        np.empty_like(window),
        np.empty_like(window),
        np.ones_like(window),
    )
    for s in range(origins.size):
        vote, a, share = factors[0, s], factors[1, s], credit(noise, s, size, per_limit)
        b, in_vote, in_a, in_b = factors[2, s] * share, real(0), real(0), real(0)
        for j in range(size):
            place = origins[s] + offsets[j]
            in_changes[j], in_weights[j] = slopes[place, 0], slopes[place, 1]
        for j in range(size * (len(bends) > 0)):
            bent[j] = softened(bends[s, j])
        for j in range(size):
            in_weights[j] += in_changes[j] * (a * residuals[s, j] - b * noise[s, j])
            in_weights[j] *= bent[j]
            in_changes[j] *= vote * window[j] * bent[j]
        for j in range(size):
            in_vote += in_weights[j] * window[j]
            in_a += in_changes[j] * residuals[s, j]
            in_b -= in_changes[j] * noise[s, j]
        for j in range(size):
            in_residuals[s, j], in_noise[s, j] = a * in_changes[j], -b * in_changes[j]
        for j in range(size):
            in_window[j] += vote * in_weights[j]
        for j in range(size * (len(bends) > 0)):
            in_bends[s, j] = in_weights[j] * vote * window[j] / np.sqrt(real(1) + bends[s, j] ** 2)
        in_factors[0, s], in_factors[1, s], in_factors[2, s] = in_vote, in_a, share * in_b
    return in_residuals, in_noise, in_factors, in_window, in_bends


@kernel
def noise_filters(
    covariances: Array, factors: Array, whitening: Array, filters: Array, slopes: Array
) -> tuple[Array, Array]:
    """In the covariances and the factors. `whitening` is the inverse of the noise's covariance."""
    in_covariances, in_factors = np.empty_like(covariances), np.empty_like(factors)
    inverse, half = np.empty_like(whitening), np.empty_like(whitening)
    is_white = (whitening == np.eye(len(whitening))).all()
    for k in range(len(factors)):
        np.dot(slopes[k], filters[k].T, half)
        own = filters[k] if is_white else np.dot(filters[k], whitening, inverse)
        np.dot(own, half, in_covariances[k])
        found, covariance, total = in_covariances[k].ravel(), covariances[k].ravel(), 0 * factors[k]
        for n in range(found.size):
            total -= found[n] * covariance[n]
        for n in range(found.size):
            found[n] *= -factors[k]
        in_factors[k] = total
    return in_covariances, in_factors
