"""Rays that disagree with the rest: zingers, and dim or dropped views.

Whatever is in the object shows in the neighbouring views too, and has the same mass in each. A ray
is a stray only if it fails on both counts, so wires, beads and cracks keep their rays.
"""

import math

import numpy as np
from scipy.ndimage import binary_dilation, maximum_filter1d, uniform_filter1d
from scipy.special import ndtri

from priorfield.images.fill import fill_lines
from priorfield.images.median import running_median
from priorfield.noise.level import level_between_views
from priorfield.support.arrays import Array

_CERTAIN = 5.0  # standard deviations, which noise exceeds in one ray of a million
_ALONE = 2.5  # times the largest residual that most neighbouring views have there
_HARMLESS = 0.004  # of the sinogram's range
_WIDTHS = 1, 5, 25  # detectors, over which residuals are averaged
_NEIGHBOURS = np.array([-3, -2, -1, 1, 2, 3])
_ALIASED = 0.3  # of the views' motion, by which their means may differ
_FITTED = 4  # an estimate places an edge to within this part of its step
_FEWEST_VIEWS = 8
_SPILL = 2  # detectors
_HIT = 2 * _SPILL + 1
_SPARSE = 10  # detectors for each view
_ABRUPT = 0.9  # of a zinger's height, in one step
_BURST = 7  # the most bad views in a row
_SPOILT = 0.2  # a view with this share of strays has no sound ray


def ray_noise(values: Array, weights: Array) -> float:
    """The standard deviation at a weight of 1, from the steps along and between views."""
    blurred = level_between_views(values, weights, np.arange(len(values)))
    values, weights = (one[:: one.size // 30_011 + 1] for one in (values, weights))
    least = np.minimum(np.minimum(weights[..., 2:], weights[..., :-2]), weights[..., 1:-1])
    steps = np.abs(np.diff(values, 2) * np.sqrt(least / 6))[least > 0]
    return max(float(np.median(steps) / ndtri(0.75)), blurred) if steps.size else 0.0


def evident_strays(y: Array, weights: Array) -> Array:
    """Those that show without an image. The views are first, in the order of their angles."""
    judge = _Judge(y := fill_lines(y, weights > 0), weights, 1)
    from_views, from_detectors = (y - running_median(y, axis) for axis in (0, -1))
    # Far apart views differ too much to show a zinger, but its neighbours in its own view do.
    spikes = judge.outstanding(from_detectors, from_views, 1)
    if y.shape[-1] > _SPARSE * len(y):
        # A crack that is seen edge-on shows in one view alone too, but the optics have blurred it.
        steps = maximum_filter1d(np.abs(np.diff(y, prepend=y[..., :1])), _HIT + 1)
        spikes &= steps > _ABRUPT * maximum_filter1d(np.abs(from_detectors), _HIT)
    # Where the object moves steadily the median is exact, so its motion sets the scale too.
    motion = np.abs(np.diff(y, axis=0, append=y[-1:]))
    return judge.strays(from_views, y, spikes * from_detectors, motion)


def strays(y: Array, residual: Array, weights: Array) -> Array:
    """By the `residual` from an estimate's projections."""
    judge = _Judge(fill_lines(y, weights > 0), weights, _FITTED)
    residual = np.where(weights > 0, residual, 0)
    spikes = judge.outstanding(residual, residual, 1)
    return judge.strays(residual, residual, spikes * residual)


def flicker(means: Array, motions: Array, least: float) -> Array:
    """By how much each view's mean stands out from its neighbours', or 0 where it does not.

    `motions` are the mean changes to the next view. Where those are large, the detectors sample
    sharp edges by chance, and means differ.
    """
    if len(means) < _FEWEST_VIEWS:
        return np.zeros_like(means)
    jumps = means - running_median(means, 0, 2 * min(len(means) // _FEWEST_VIEWS + 1, _BURST) + 1)
    usual = np.median(np.abs(np.diff(means, axis=0)), axis=0)
    most = _CERTAIN * usual + _ALIASED * running_median(motions, 0, 11) + least
    return jumps * (np.abs(jumps) > most)


class _Judge:
    def __init__(self, y: Array, weights: Array, steep: float) -> None:
        """On an edge, a real residual is at most 1 / `steep` of the step."""
        self._steep = steep
        self._y, self._is_known = y, weights > 0
        with np.errstate(divide="ignore"):
            self._limits = np.float32(_CERTAIN * ray_noise(y, weights) + 1e-30) / np.sqrt(weights)
        some = y.flat[:: y.size // 9973 + 1][self._is_known.flat[:: y.size // 9973 + 1]]
        self._least = _HARMLESS * float(np.ptp(np.quantile(some, [0.01, 0.99]))) if some.size else 0
        # How far a point at the rim moves between the views of a full turn.
        self._reach = math.ceil(math.pi * y.shape[-1] / len(y)) + 1

    def strays(
        self, residual: Array, steady: Array, spikes: Array, motion: Array | float = 0.0
    ) -> Array:
        """Every sound view of `steady` has about the same sum, with or without its `spikes`."""
        motions = np.broadcast_to(motion, steady.shape).mean(axis=-1, keepdims=True)
        plain, spared = (
            flicker(one.mean(axis=-1, keepdims=True), motions, self._least) != 0
            for one in (steady, steady - spikes)
        )
        found = (spikes != 0) | (plain & spared)
        for width in _WIDTHS:
            rest = np.where(found | ~self._is_known, 0, residual)
            found |= self.outstanding(rest, rest, width, motion)
        # A hit adds counts to the next detectors too, where it can pass for a part of an edge.
        is_bright = residual < -np.maximum(self._limits, self._least)
        along = np.ones((1,) * (found.ndim - 1) + (3,))
        found |= binary_dilation(found & is_bright, along, _SPILL, is_bright)
        return self._is_known & (found | (found.mean(axis=-1, keepdims=True) > _SPOILT))

    def outstanding(
        self, residual: Array, masses: Array, width: int, motion: Array | float = 0.0
    ) -> Array:
        """`masses` is a residual in which a real thing that was predicted blurred sums to 0."""
        sizes = np.abs(uniform_filter1d(residual, width) if width > 1 else residual)
        found = (sizes > self._limits / width**0.5) & (sizes > self._least)
        if len(sizes) < _FEWEST_VIEWS or not found.any():
            return np.zeros_like(found)
        unrest, half = np.maximum(sizes, motion), self._reach + width // 2
        places = np.nonzero(found)
        for reach in (0, half):  # most fail on their own detector, which is quick to see
            nearby = _windows(unrest, _neighbours(places, len(sizes)), reach).max(axis=-1)
            is_alone = sizes[places] > _ALONE * np.sort(nearby, axis=0)[len(_NEIGHBOURS) // 2]
            places = tuple(one[is_alone] for one in places)
        own, mass = sizes[places], np.abs(_windows(masses, places, half).sum(axis=-1))
        # A straight edge is sharp in one view alone, where its rays lie between their neighbours.
        before, here, after = _windows(self._y, places, width + 2)[:, :: width + 2].T
        beyond = np.maximum(here - np.maximum(before, after), np.minimum(before, after) - here)
        is_edge = (beyond < own / 2) & (np.abs(after - before) > self._steep * own)
        is_edge &= (places[-1] > 0) & (places[-1] < sizes.shape[-1] - 1)
        found[:] = False
        found[places] = (mass > width * own / 2) & ~is_edge
        return found


def _neighbours(places: tuple[Array, ...], views: int) -> tuple[Array, ...]:
    others = places[0] + _NEIGHBOURS[:, None]
    # At either end of the scan, views farther along stand in.
    others += (len(_NEIGHBOURS) + 1) * ((others < 0).astype(int) - (others >= views))
    return others, *places[1:]


def _windows(values: Array, places: tuple[Array, ...], reach: int) -> Array:
    """The values within `reach` of each place along its view, on a new last axis."""
    *lines, detectors = (one[..., None] for one in places)
    return values[*lines, (detectors + np.arange(-reach, reach + 1)).clip(0, values.shape[-1] - 1)]
