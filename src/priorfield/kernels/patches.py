"""Moving patches between a flat image and the rows of a matrix."""

import numpy as np

from priorfield.kernels.compile import kernel
from priorfield.support.arrays import Array


@kernel
def gather(image: Array, origins: Array, offsets: Array) -> Array:
    """Row `s` is the patch `P_s x`. Unsigned indices spare Numba its check for negative ones."""
    patches = np.empty((origins.size, offsets.size), image.dtype)
    for s in range(origins.size):
        origin = origins[s]
        for j in range(offsets.size):
            patches[s, j] = image[origin + offsets[j]]
    return patches


@kernel
def scatter(patches: Array, origins: Array, offsets: Array, image: Array) -> None:
    """The adjoint of `gather`, added to `image`."""
    for s in range(origins.size):
        origin = origins[s]
        for j in range(offsets.size):
            image[origin + offsets[j]] += patches[s, j]


@kernel
def softened(x: np.float32) -> np.float32:
    """Positive, and near `exp(x)` for a small `x`, but quicker and never huge."""
    larger = abs(x) + np.sqrt(np.float32(1) + x * x)
    return larger if x > 0 else np.float32(1) / larger


@kernel
def credit(noise: Array, row: int, size: int, per_limit: np.float32) -> np.float32:
    """The share of that row which counts as noise."""
    excess = np.float32(0)
    for j in range(size):
        excess += (noise[row, j] * per_limit) ** 2
    return np.float32(1) / max(excess, np.float32(1)) ** 2


@kernel
def scatter_votes(
    residuals: Array,
    noise: Array,
    factors: Array,
    window: Array,
    bends: Array,
    limit: float,
    origins: Array,
    offsets: Array,
    out: Array,
) -> None:
    """Add each patch's weighted change to `out[:, 0]`, and its weight to `out[:, 1]`.

    A patch's weights are its vote times the `window`, times the `softened` row of any `bends`.
    The rows of `factors` are the votes, then `a` and `b` in the change `a residuals - b noise`.
    Noise with an RMS above `limit` cannot be noise. It comes from a patch unlike any that the prior
    has seen, so it is scaled towards 0 and the patch is left nearly as it is.
    """
    real = noise.dtype.type
    per_limit = real(1 / (limit * np.sqrt(offsets.size)))
    weights, changes = np.empty_like(window), np.empty_like(window)
    for s in range(origins.size):
        origin, vote, a = origins[s], factors[0, s], factors[1, s]
        b = factors[2, s] * credit(noise, s, offsets.size, per_limit)
        for j in range(offsets.size):
            weights[j] = vote * window[j] * (softened(bends[s, j]) if len(bends) else real(1))
            changes[j] = weights[j] * (a * residuals[s, j] - b * noise[s, j])
        for j in range(offsets.size):
            out[origin + offsets[j], 0] += changes[j]
            out[origin + offsets[j], 1] += weights[j]


@kernel
def shrink_detail(patches: Array, divisors: Array) -> None:
    """Divide each patch's departures from its own mean."""
    real = patches.dtype.type
    for s in range(patches.shape[0]):
        patch = patches[s]
        mean, factor = patch.sum() / real(patch.size), real(1) / divisors[s]
        for j in range(patch.size):
            patch[j] = mean + factor * (patch[j] - mean)
