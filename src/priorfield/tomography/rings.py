"""Suppressing rings, which are stripes in the sinogram.

A layer of a centred cylinder makes a stripe too, but on both sides of the axis. So only what has no
mirror image is removed.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import ndimage

from priorfield.images.fill import fill_lines
from priorfield.images.median import running_median
from priorfield.support.arrays import Array
from priorfield.support.threads import parallel_map
from priorfield.tomography.bands import remove_bands, steps_beyond_slopes
from priorfield.tomography.beam import Beam
from priorfield.tomography.projections import binned

_WIDTH = 9  # detectors; thin stripes are up to half as wide
_SIDE = 384  # the most pixels across the image in which bands are checked
_DARKEST = 6.0  # a line integral; larger ones are in some other unit
_COARSER, _FEWEST = (3, 9), 160  # binnings, and the detectors that each must leave
_GROUPS = 8  # of views, whose disagreement shows how far the object passes for a stripe
_EDGE_ON = 1 / 6  # of the views: the object's own edges stand still for about 30 degrees
_MEDIAN_SQUARE = 0.45  # of a normal error, over its variance
_CERTAIN = 3.0  # standard errors


def suppress_rings(sinogram: Array, centres: Array, beams: Callable[[int, float], Beam]) -> Array:
    """Remove stripes from (views, rows, detectors) in place. Returns which detectors work.

    The views are in the order of their angles. `beams` gives theirs, for a binning and a centre.
    """
    factor = math.ceil(sinogram.shape[-1] / _SIDE)
    is_complete = not beams(factor, centres[0]).coverage.lacks_wedge

    def clean(n: int) -> Array:
        def picture(views: Array) -> Array:
            coarse = _binned(views, factor)[None]
            return beams(factor, centres[n]).filtered_back_projection(coarse, "hann")[0]

        thin = _Thin(row := sinogram[:, n], centres[n])
        # With a wedge missing, FBP has streaks enough to hide a band's.
        if is_complete and remove_bands(row, thin.works, centres[n], picture):
            thin = _Thin(row, centres[n])
        works = thin.works
        row -= thin.offsets()
        # A median leaves the wider part of the gains, which many detectors have room to show.
        for step in (one for one in _COARSER if len(works) >= one * _FEWEST):
            coarse = _binned(fill_lines(row, np.broadcast_to(works, row.shape)), step)
            offsets = _Thin(coarse, (centres[n] + 0.5) / step - 0.5).offsets()
            places = (np.arange(len(works)) + 0.5) / step - 0.5
            row -= np.interp(places, range(len(offsets)), offsets)
        return works

    return np.array(list(parallel_map(clean, range(sinogram.shape[1]))))


def _binned(views: Array, factor: int) -> Array:
    return binned(views[:, None], 1, factor)[:, 0]


class _Thin:
    """The thin stripes in (views, detectors)."""

    def __init__(self, sinogram: Array, centre: float) -> None:
        self._views, self._centre = sinogram[:: len(sinogram) // 256 + 1], centre
        self._detectors = np.arange(sinogram.shape[-1])
        # On a slope a median filter returns every value as it is, so the slopes go first.
        level = np.cumsum(np.pad(steps_beyond_slopes(self._views), [(0, 0), (1, 0)]), axis=1)
        self._excess = level - running_median(level, -1, _WIDTH, "edge")
        self._excess[:, [0, 1, -2, -1]] = 0  # at the ends, a slope passes for a stripe

    def _mirrored(self, values: Array) -> Array:
        """The largest near each detector's mirror image, or 0 if that is off the detector."""
        places, largest = 2 * self._centre - self._detectors, ndimage.maximum_filter1d(values, 3)
        return np.interp(places, self._detectors, largest, 0, 0)

    def offsets(self) -> Array:
        """By Wiener's rule, for gains that differ a little everywhere and a lot in a few places."""
        excess, quarter = self._excess, len(self._excess) // 4
        stripes = np.sort(excess, axis=0)[quarter : len(excess) - quarter].mean(axis=0)
        groups = [np.median(one, 0) for one in np.array_split(excess, min(_GROUPS, len(excess)))]
        variances = np.median((groups - stripes) ** 2, axis=0) / _MEDIAN_SQUARE / _GROUPS
        usual = max(np.median(stripes**2) / _MEDIAN_SQUARE - np.median(variances), 0)
        # What also stands out on the other side of the axis is the object's.
        alike = np.where(stripes > 0, self._mirrored(stripes), self._mirrored(-stripes)).clip(0)
        chance = _CERTAIN**2 * (usual + np.median(variances))
        opposite = (2 * alike**2 + self._mirrored(variances) - chance).clip(0)
        doubts = ndimage.uniform_filter1d(variances, 3) + opposite + self._walls() ** 2
        power = usual + np.maximum(stripes**2 - _CERTAIN**2 * doubts, 0)
        return (stripes * power / (power + doubts + 1e-30)).astype(excess.dtype)

    def _walls(self) -> Array:
        """Where the other side is off the detector, a tube's wall shows by the step under it."""
        profile = running_median(self._views.mean(axis=0), 0, _WIDTH)
        bends = np.abs(np.diff(np.pad(profile, 1, "edge"), 2))
        walls = ndimage.maximum_filter1d(bends, 2 * _WIDTH + 1) - 2 * _CERTAIN * np.median(bends)
        return (self._mirrored(np.ones(len(walls))) == 0) * _CERTAIN * walls.clip(0)

    @cached_property
    def works(self) -> Array:
        """A dead or erratic detector differs from its neighbours by more than an offset."""
        excess, around = self._excess, self._views - self._excess
        unrest = np.abs(excess - np.median(excess, axis=0)).mean(axis=0)
        # One with the wrong dark level is off in proportion to the darkness.
        depths = (around - around.max()) * min(1, _DARKEST / (np.ptp(around) + 1e-30))
        one, other = (part - part.mean(axis=0) for part in (excess, np.exp(depths)))
        explained = np.mean(one * other, axis=0) ** 2 / (other.var(axis=0) + 1e-30)
        # A plate that is seen edge-on does the same, but only in a few views.
        is_shaded = np.quantile(depths, 1 - _EDGE_ON, axis=0) > depths.min(axis=0) + 1
        is_dark = self._stands_out(np.sqrt(explained) * is_shaded)
        return ~(self._stands_out(unrest) | (is_dark & (2 * explained > one.var(axis=0))))

    def _stands_out(self, sizes: Array) -> Array:
        near = ndimage.percentile_filter(sizes, 70, 2 * _WIDTH + 1)
        opposite = self._mirrored(sizes) * (np.abs(self._detectors - self._centre) > 1.5)
        return sizes > np.maximum(5 * near, 3 * opposite) + 0.003 * np.abs(self._views).max()
