"""Filtering a stack by Gaussians that it supplies itself, one for each neighbourhood.

Patches that span several planes are grouped by how alike they are in a first estimate, the pilot.
The pilot also gives each group its covariance, as in the second step of non-local Bayes.
"""

import itertools
import math

import numpy as np

from priorfield.estimator.engine import NUMBA
from priorfield.images.patches import Tile
from priorfield.kernels.groups import find_noise, nearest
from priorfield.support.arrays import Array, Shape
from priorfield.support.threads import parallel_map

SIDE = 4
"""Of a patch, and of the step between the patches that lead groups."""
SEARCH = 3
_MEMBERS = 60
_GAIN = 1.25  # a pilot has lost some of the detail
_TRUST = 0.5  # in the noisy patches' mean, against the pilot's
_FAINT = 0.05  # of the noise's variance; a group with less detail has half that trust
_TAPER = 0.27  # as in `Pass`
_LEADERS = 6, 8, 8  # in a box, along each axis


def patch_for(planes: int) -> Shape:
    """In a thin stack it is shallow, to leave room for a search."""
    return min(max(planes // 2, 2), SIDE), SIDE, SIDE


def _leaders(size: int, side: int, lag: int) -> Array:
    return np.unique(np.arange(-(lag % side), size, side).clip(0, size - side))


def filter_groups(y: Array, pilot: Array, spreads: Array, noise: Array, lag: int) -> Array:
    """For (planes, rows, columns), whose noise has the covariance `noise` over a patch once it is
    divided by its `spreads`. A `lag` moves the grid of leaders back."""
    patch = patch_for(len(y))
    places = (np.indices(patch).reshape(3, -1).T + 0.5) / patch - 0.5
    window = np.exp(-(places**2).sum(axis=1) / (2 * _TAPER**2), dtype=np.float32)
    noise, runs = noise.astype(np.float32), []
    for size, side, most in zip(y.shape, patch, _LEADERS, strict=True):
        leaders = _leaders(size, side, lag)
        runs.append(np.array_split(leaders, math.ceil(len(leaders) / most)))

    def filter_box(leaders: tuple[Array, ...]) -> tuple[Tile, Array, Array]:
        starts = tuple(
            np.arange(max(axis[0] - SEARCH, 0), min(axis[-1] + SEARCH, size - side) + 1)
            for axis, size, side in zip(leaders, y.shape, patch, strict=True)
        )
        tile, led = (Tile(own, (), patch, (1, 1, 1), -1) for own in (starts, leaders))
        clean, noisy = (NUMBA.gather(tile, image, "float32") for image in (pilot, y))
        cells = [axis - own[0] for axis, own in zip(leaders, starts, strict=True)]
        corners = np.stack(np.meshgrid(*cells, indexing="ij"), axis=-1).reshape(-1, 3)
        members = min(_MEMBERS, math.prod(min(count, SEARCH + 1) for count in tile.counts))
        groups = nearest(clean, np.array(tile.counts), corners, SEARCH, members)
        own = NUMBA.gather(led, spreads, "float32")
        sums, counts = find_noise(clean, noisy, groups, own, noise, _GAIN, _TRUST, _FAINT)
        return (
            tile,
            NUMBA.scatter(tile, sums * window),
            NUMBA.scatter(tile, counts[:, None] * window),
        )

    removed, weights = np.zeros((2, *y.shape), np.float32)
    for tile, found, weight in parallel_map(filter_box, list(itertools.product(*runs))):
        removed[tile.box] += found
        weights[tile.box] += weight
    return y - removed / weights
