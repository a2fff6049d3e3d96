"""Suppressing rings, which are stripes in the sinogram.

A layer of a centred cylinder makes a stripe too, but on both sides of the axis. So only what has no
mirror image is removed.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import ndimage

from priorfield.images.fill import fill_lines
from priorfield.support.arrays import Array
from priorfield.support.threads import parallel_map
from priorfield.tomography.bands import remove_bands, steps_beyond_slopes
from priorfield.tomography.beam import Beam
from priorfield.tomography.projections import binned
from priorfield.tomography.strays import running_median

_WIDTH = 9  # detectors; thin stripes are up to half as wide
_SIDE = 384  # the most pixels across the image in which bands are checked
_DARKEST = 6.0  # a line integral; larger ones are in some other unit
_COARSER, _FEWEST = (3, 9), 160  # binnings, and the detectors that each must leave
_GROUPS = 8  # of views, whose disagreement shows how far the object passes for a stripe
_CERTAIN = 3.0  # standard errors


def suppress_rings(sinogram: Array, centres: Array, beams: Callable[[int, float], Beam]) -> Array:
    """Remove stripes from (views, rows, detectors) in place. Returns which detectors work.

    The views are in the order of their angles. `beams` gives theirs, for a binning and a centre.
    """
    factor = math.ceil(sinogram.shape[-1] / _SIDE)

    is_complete = not beams(factor, centres[0]).coverage.lacks_wedge

    def clean(n: int) -> Array:
        def picture(views: Array) -> Array:
            coarse = binned(views[:, None], 1, factor).swapaxes(0, 1)
            return beams(factor, centres[n]).filtered_back_projection(coarse, "hann")[0]

        stripes, works = _thin_stripes(row := sinogram[:, n], centres[n])
        # With a wedge missing, FBP has streaks enough to hide a band's.
        if is_complete and remove_bands(row, works, centres[n], picture):
            stripes, works = _thin_stripes(row, centres[n])
        row -= stripes
        # A median leaves the wider part of the gains, which many detectors have room to show.
        for step in (one for one in _COARSER if len(works) >= one * _FEWEST):
            coarse = binned(fill_lines(row, np.broadcast_to(works, row.shape))[:, None], 1, step)[
                :, 0
            ]
            stripes, _ = _thin_stripes(coarse, (centres[n] + 0.5) / step - 0.5)
            row -= np.interp(
                (np.arange(len(works)) + 0.5) / step - 0.5, range(len(stripes)), stripes
            )
        return works

    return np.array(list(parallel_map(clean, range(sinogram.shape[1]))))


def _thin_stripes(sinogram: Array, centre: float) -> tuple[Array, Array]:
    """Each detector's offset, and whether it works."""
    detectors, views = np.arange(sinogram.shape[-1]), sinogram[:: len(sinogram) // 256 + 1]

    def mirrored(values: Array) -> Array:
        return np.interp(
            2 * centre - detectors, detectors, ndimage.maximum_filter1d(values, 3), 0, 0
        )

    # On a slope a median filter returns every value as it is, so the slopes go first.
    level = np.cumsum(np.pad(steps_beyond_slopes(views), [(0, 0), (1, 0)]), axis=1)
    excess, quarter = level - running_median(level, -1, _WIDTH), len(views) // 4
    excess[:, [0, 1, -2, -1]] = 0  # with neighbours on one side only, a slope passes for a stripe
    stripes = np.sort(excess, axis=0)[quarter : len(views) - quarter].mean(axis=0)
    groups = [np.median(one, axis=0) for one in np.array_split(excess, min(_GROUPS, len(excess)))]
    # For normal errors, the median of the squares is 0.45 of their mean.
    variances = np.median((groups - stripes) ** 2, axis=0) / 0.45 / _GROUPS
    usual = max(np.median(stripes**2) / 0.45 - np.median(variances), 0)
    chance = _CERTAIN**2 * (usual + np.median(variances))
    # What also stands out on the other side of the axis is the object's.
    alike = np.where(stripes > 0, mirrored(stripes), mirrored(-stripes)).clip(0)
    doubts = ndimage.uniform_filter1d(variances, 3) + (
        2 * alike**2 + mirrored(variances) - chance
    ).clip(0)
    # Where the other side is off the detector, a tube's wall shows by the step that is under it.
    profile = running_median(views.mean(axis=0), 0, _WIDTH)
    bends = np.abs(np.diff(np.pad(profile, 1, "edge"), 2))
    walls = ndimage.maximum_filter1d(bends, 2 * _WIDTH + 1) - 2 * _CERTAIN * np.median(bends)
    doubts += (mirrored(np.ones(len(detectors))) == 0) * (_CERTAIN * walls.clip(0)) ** 2
    # Wiener's rule, for gains that differ a little everywhere and a lot in a few detectors.
    power = usual + np.maximum(stripes**2 - _CERTAIN**2 * doubts, 0)
    stripes *= power / (power + doubts + 1e-30)
    # A dead or erratic detector differs from its neighbours by more than an offset.
    unrest = np.abs(excess - np.median(excess, axis=0)).mean(axis=0)
    # One with the wrong dark level is off in proportion to the darkness.
    around = views - excess
    darkness = np.exp((around - around.max()) * min(1, _DARKEST / (np.ptp(around) + 1e-30)))
    one, other = (part - part.mean(axis=0) for part in (excess, darkness))
    explained = np.mean(one * other, axis=0) ** 2 / (other.var(axis=0) + 1e-30)
    drifts = np.sqrt(explained) * (np.ptp(np.log(darkness), axis=0) > 1)

    def stands_out(sizes: Array) -> Array:
        near = ndimage.percentile_filter(sizes, 70, 2 * _WIDTH + 1)
        opposite = mirrored(sizes) * (np.abs(detectors - centre) > 1.5)
        return sizes > np.maximum(5 * near, 3 * opposite) + 0.003 * np.abs(views).max()

    return stripes, ~(stands_out(unrest) | (stands_out(drifts) & (2 * explained > one.var(axis=0))))
