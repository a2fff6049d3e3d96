"""The E-step of a Gaussian mixture: from patches to sparse class weights, sorted by class."""

from typing import Any

import numpy as np
from numba import boolean
from numba.extending import intrinsic

from priorfield.kernels.compile import kernel
from priorfield.kernels.products import add_product, aligned_zeros
from priorfield.kernels.softmax import exp_below_zero
from priorfield.support.arrays import Array

BLOCK = 64  # patches at a time: their features stay in the cache, and a mask has a bit for each


@intrinsic
def _lowest_bit(_, mask):  # type: ignore[no-untyped-def]
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], context.get_constant_generic(builder, boolean, True))

    return mask(mask), generate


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
def _fill_levels(logits: Array, own: Array, levels: Array, coefficients: Array) -> None:
    """The square of a patch's `own` level would cancel badly, so it is centred for each class."""
    for k in range(len(levels)):
        level, coefficient = levels[k], coefficients[k]
        for s in range(BLOCK):
            logits[k, s] = coefficient * (own[s] - level) * (own[s] - level)


@kernel
def _append_weights(
    logits: Array, peaks: Array, cutoff: float, places: Array, weights: Array, ends: Array
) -> None:
    """From entry `ends[0]` on: the columns in which each class counts, and its weights there.

    Each loses `cutoff` times its column's largest, so that small ones fade to 0 without a jump.
    """
    real, end = logits.dtype.type, np.uint64(ends[0])
    least, totals = real(np.log(cutoff)), np.zeros(BLOCK, logits.dtype)
    for k in range(len(logits)):
        mask = np.uint64(0)
        for s in range(BLOCK):
            mask |= np.uint64(logits[k, s] - peaks[s] >= least) << np.uint64(s)
        while mask:
            s = _lowest_bit(mask)  # type: ignore[call-arg]
            places[end], weights[end] = s, logits[k, s] - peaks[s]
            mask, end = mask & (mask - np.uint64(1)), end + np.uint64(1)
        ends[k + 1] = end
    own, columns = weights[ends[0] : ends[-1]], places[ends[0] : ends[-1]]
    for n in range(len(own)):
        own[n] = max(exp_below_zero(own[n], real) - real(cutoff), real(0))
    for n in range(len(own)):
        totals[columns[n]] += own[n]
    for n in range(len(own)):
        own[n] /= totals[columns[n]]


@kernel
def _sorted_by_class(ends: Array, places: Array, weights: Array) -> tuple[Array, Array, Array]:
    """From entries that are sorted by block, with a row of `ends` for each."""
    (blocks, classes), end = ends[:, 1:].shape, np.uint64(0)
    total = ends[-1, -1] if blocks else 0
    starts = np.zeros(classes + 1, np.int64)
    members, moved = np.empty(total, np.uint32), np.empty(total, weights.dtype)
    for k in range(classes):
        for block in range(blocks):
            for entry in range(np.uint64(ends[block, k]), np.uint64(ends[block, k + 1])):
                members[end], moved[end] = block * BLOCK + places[entry], weights[entry]
                end += np.uint64(1)
        starts[k + 1] = end
    return starts, members, moved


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
    log_densities: Array,
) -> tuple[Array, Array, Array]:
    """A logit is linear in the features of the patch's coordinates in `basis`.

    `log_densities` is filled in, unless it is empty.
    """
    real, (count, size), (classes, length) = patches.dtype.type, patches.shape, coefficients.shape
    ends = np.zeros(((count + BLOCK - 1) // BLOCK, classes + 1), np.int64)
    # Memory is only taken up as it is written.
    places, weights = np.empty(count * classes, np.uint8), np.empty(count * classes, real)
    centred, coordinates = aligned_zeros(size, BLOCK, patches), aligned_zeros(size, BLOCK, patches)
    features, logits = aligned_zeros(length, BLOCK, patches), aligned_zeros(classes, BLOCK, patches)
    last_features = features[length - activations.shape[1] :]
    peaks, totals = np.empty(BLOCK, real), np.empty(BLOCK, real)
    for block in range(len(ends)):
        first = block * BLOCK
        rows = min(BLOCK, count - first)
        for s in range(rows):
            for j in range(size):
                centred[j, s] = patches[first + s, j] - centre[j]
            for j in range(activations.shape[1]):
                last_features[j, s] = activations[first + s, j]
        coordinates[:] = 0
        add_product(basis, centred, coordinates)
        fill_features(coordinates, rank, features)
        _fill_levels(logits, coordinates[0], levels, level_coefficients)
        add_product(coefficients, features, logits)
        peaks[:], totals[:] = -np.inf, 0
        for k in range(classes):
            for s in range(BLOCK):
                peaks[s] = max(peaks[s], logits[k, s])
        peaks[rows:] = np.nan  # so that no class counts there
        ends[block, 0] = ends[block - 1, -1] if block else 0
        _append_weights(logits, peaks, cutoff, places, weights, ends[block])
        if len(log_densities):
            for k in range(classes):
                for s in range(BLOCK):
                    totals[s] += exp_below_zero(logits[k, s] - peaks[s], real)
            for s in range(rows):
                log_densities[first + s] = peaks[s] + np.log(totals[s])
    return _sorted_by_class(ends, places, weights)
