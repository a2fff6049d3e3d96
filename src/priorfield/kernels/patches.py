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
def scatter_votes(
    residuals: Array,
    noise: Array,
    factors: Array,
    window: Array,
    limit: float,
    origins: Array,
    offsets: Array,
    out: Array,
) -> None:
    """Add each patch's weighted change to `out[:, 0]`, and its weight to `out[:, 1]`.

    The rows of `factors` are the votes, then `a` and `b` in the change `a residuals - b noise`.
    Noise with an RMS above `limit` cannot be noise. It comes from a patch unlike any that the prior
    has seen, so it is scaled towards 0 and the patch is left nearly as it is.
    """
    real = noise.dtype.type
    per_limit = real(1 / (limit * np.sqrt(offsets.size)))
    for s in range(origins.size):
        excess = real(0)
        for j in range(offsets.size):
            excess += (noise[s, j] * per_limit) ** 2
        origin, vote, a = origins[s], factors[0, s], factors[1, s]
        b = factors[2, s] / max(excess, real(1)) ** 2
        for j in range(offsets.size):
            weight = vote * window[j]
            out[origin + offsets[j], 0] += weight * (a * residuals[s, j] - b * noise[s, j])
            out[origin + offsets[j], 1] += weight


@kernel
def shrink_detail(patches: Array, divisors: Array) -> None:
    """Divide each patch's departures from its own mean."""
    real = patches.dtype.type
    for s in range(patches.shape[0]):
        patch = patches[s]
        mean, factor = patch.sum() / real(patch.size), real(1) / divisors[s]
        for j in range(patch.size):
            patch[j] = mean + factor * (patch[j] - mean)
