"""Beam hardening, which makes thick parts seem less dense than thin ones."""

import numpy as np
from scipy import ndimage, optimize

from priorfield.support.arrays import Array
from priorfield.tomography.beam import Beam

_STRONGEST = 4.0  # the correction at most adds this multiple of the deepest line integral


def linearised(y: Array, hardening: float) -> Array:
    return y + np.float32(hardening) * np.maximum(y, 0) ** 2 if hardening else y


def find_hardening(y: Array, beam: Beam) -> float:
    """That which leaves the flattest image between its edges. The `beam` may be a coarse one."""
    plain, squared = (
        ndimage.gaussian_filter(beam.fbp(one, "hann", None), 1, axes=(-2, -1))
        for one in (y, np.maximum(y, 0) ** 2)
    )
    # Only the object counts, since a scanner's air also has its glow and its rings.
    inside = plain > 0.3 * np.quantile(plain, 0.98)
    inside = ndimage.minimum_filter(inside, 9, axes=(-2, -1), mode="constant")
    if not inside.any():
        raise ValueError("no part of the object is thick enough to show hardening; give a number")
    slopes = [np.array(np.gradient(one, axis=(-2, -1)))[:, inside] for one in (plain, squared)]
    means, deepest = [one[inside].mean() for one in (plain, squared)], np.quantile(y, 0.99)

    def roughness(hardening: float) -> float:
        sizes = np.hypot(*(slopes[0] + hardening * slopes[1])) / (means[0] + hardening * means[1])
        return float(np.sqrt(sizes).mean())  # a root, so that real edges count for little

    bounds, options = (0, _STRONGEST / deepest), {"xatol": 1e-4 / deepest}
    return float(optimize.minimize_scalar(roughness, bounds=bounds, options=options).x)
