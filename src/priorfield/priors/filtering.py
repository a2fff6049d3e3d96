"""One pass of a widened mixture over an image: the posterior mean of each patch, averaged."""

import functools

import numpy as np

from priorfield.arrays import Array, Shape
from priorfield.patches import Grid, Tile
from priorfield.priors.schedule import Pass
from priorfield.priors.widening import Widening

_CUTOFF = 0.03  # smaller class weights make no visible difference
_LARGEST_NOISE = 2.0  # the RMS of the noise in one patch, in standard deviations


def _window(patch: Shape, channels: int, taper: float) -> Array:
    profiles = [
        np.exp(-((((np.arange(side) + 0.5) / side - 0.5) / taper) ** 2) / 2) for side in patch
    ]
    return np.repeat(functools.reduce(np.multiply.outer, profiles), channels).astype(np.float32)


def filter_patches(
    x: Array, grid: Grid, patch: Shape, means: Array, widening: Widening, width: float, step: Pass
) -> Array:
    """`x` less the noise, of standard deviation `width`, that the patches of `grid` find in it."""
    classify = widening.classifier(width, step.temperature)
    filters = widening.noise_filters(width)
    means = means.astype(np.float32)
    window = _window(patch, means.shape[1] // np.prod(patch), step.taper)
    posterior_variances = (1 - widening.noise_shares(width)).sum(axis=1, keepdims=True)
    class_votes = (1 + posterior_variances) ** np.float32(-step.vote)

    def find_noise(tile: Tile) -> Array:
        patches = tile.gather(x, np.float32)
        memberships, _ = classify(patches, _CUTOFF)
        noise = memberships.blend(patches, means, filters)
        votes = memberships.average(len(patches), class_votes).ravel()
        return tile.scatter_votes(noise, votes, window, _LARGEST_NOISE * width)

    sums = grid.assemble(grid.map(find_noise), np.float32, depth=(2,))
    return x - sums[..., 0] / (sums[..., 1] + np.finfo(np.float32).tiny)
