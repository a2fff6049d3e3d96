"""Mending hot and dead pixels, in an image that is known to have some.

A small network tells them from beads, stars and corners. `recipes/outlier_network.py` trains it.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter, minimum_filter, uniform_filter

from priorfield.kernels.spikes import odd_ones
from priorfield.noise.model import NoiseModel
from priorfield.support.arrays import Array

WEIGHTS = Path(__file__).with_name("outliers.npz")
_SIDE = 25  # of the region that shows how common outliers are, and the range of the scene
REACH = _SIDE // 2 + 2
_BEYOND_NOISE = 3.0  # standard deviations
_BLATANT = 3.0  # a pixel's height over the range of its neighbours
_PATCH = np.delete(np.indices((5, 5)).reshape(2, -1), 12, axis=1)


class Suspects(NamedTuple):
    """Pixels that are far from the median of their neighbours, and beyond most of those."""

    places: tuple[Array, ...]
    medians: Array
    units: Array
    """How much the neighbours differ, with the sign of the pixel's departure from them."""
    features: Array
    """None changes with a gain or an offset."""

    @classmethod
    def of(cls, plane: Array, noise: NoiseModel) -> Suspects:
        padded = np.pad(plane, 2, "reflect")
        medians, ranges = odd_ones(padded[1:-1, 1:-1].copy())
        heights = plane.astype(np.float64) - medians
        spreads = np.sqrt(noise.variance(medians)) + noise.gain / 2
        is_suspect = np.abs(heights) > _BEYOND_NOISE * spreads
        rows, columns = places = np.nonzero(is_suspect)
        is_blatant = is_suspect & (np.abs(heights) > _BLATANT * ranges)
        counts = [
            np.rint(uniform_filter(np.float32(one), _SIDE)[places] * _SIDE**2) - one[places]
            for one in (is_blatant & (heights > 0), is_blatant & (heights < 0), is_suspect)
        ]
        heights = heights[places]
        ends = [extreme(medians, _SIDE)[places] for extreme in (minimum_filter, maximum_filter)]
        around = np.c_[padded[rows[:, None] + _PATCH[0], columns[:, None] + _PATCH[1]], *ends]
        around = around - medians[places][:, None].astype(np.float64)
        units = np.copysign(ranges[places] + spreads[places], heights) + heights / 1e6
        features = np.c_[
            np.arcsinh(2 * around / units[:, None]).clip(-6, 6),
            np.log(heights / units).clip(max=8),
            np.abs(spreads[places] / units),
            np.log1p(np.transpose(counts)) / 2,
            heights > 0,
        ]
        return cls(places, medians[places], units, features.astype(np.float32))


def judge(weights: Mapping[str, Any], features: Any) -> Any:
    """The log-odds that each is faulty, and the `units` from the median to its true value."""
    for layer in range(len(weights) // 2):
        features = features.clip(0) if layer else features
        features = features @ weights[f"{layer}.own"] + weights[f"{layer}.bias"]
    return features.T


@cache
def _shipped() -> dict[str, Array]:
    with np.load(WEIGHTS) as file:
        return dict(file)


def without_outliers(values: Array, noise: NoiseModel) -> Array:
    values = values.astype(np.float32, order="C")
    for plane in values.reshape(-1, *values.shape[-2:]):
        places, medians, units, features = Suspects.of(plane, noise)
        odds, steps = judge(_shipped(), features)
        plane[places] = np.where(odds > 0, medians + steps * units, plane[places])
    return values
