"""Suppressing rings, which are stripes in the sinogram."""

import numpy as np
from scipy import ndimage

from priorfield.support.arrays import Array
from priorfield.support.threads import parallel_map

_WIDTH = 9  # detectors; stripes up to half as wide are found


def suppress_rings(sinogram: Array, centre: float) -> Array:
    """Remove stripes from (views, slices, detectors) in place. Returns which detectors work.

    A layer of a centred cylinder makes a stripe too, but on both sides of the axis. So only what
    has no mirror image is removed.
    """
    detectors = np.arange(sinogram.shape[-1])

    def clean(n: int) -> Array:
        views = sinogram[:: len(sinogram) // 256 + 1, n]
        # On a slope a median filter returns every value as it is, so the slopes go first.
        level = views - ndimage.gaussian_filter1d(views, _WIDTH / 2, mode="nearest")
        excess = level - ndimage.median_filter(level, (1, _WIDTH), mode="nearest")
        quarter = len(views) // 4
        stripes = np.sort(excess, axis=0)[quarter : len(views) - quarter].mean(axis=0)
        mirrored = [
            np.interp(2 * centre - detectors + shift, detectors, stripes, 0, 0)
            for shift in (-1, 0, 1)
        ]
        matched = np.max(np.sign(stripes) * mirrored, axis=0).clip(0)
        matched *= matched > 4 * np.median(np.abs(stripes))  # small ones match by chance
        faults = np.sign(stripes) * (np.abs(stripes) - 2 * matched).clip(0)
        sinogram[:, n] -= faults.astype(sinogram.dtype)
        # A dead or erratic detector differs from its neighbours by more than an offset.
        unrest = np.abs(excess - stripes).mean(axis=0)
        around = ndimage.percentile_filter(unrest, 70, 2 * _WIDTH + 1)
        return unrest <= 5 * around + 0.003 * np.abs(views).max()

    return np.array(list(parallel_map(clean, range(sinogram.shape[1]))))
